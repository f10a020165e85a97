/* What a gateway and its clients say to each other. docs/wire-format.md gives the layouts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    RELAY_VERSION = 1,
    RELAY_NAME_SIZE = 16,
    RELAY_NONCE_SIZE = 16,
    RELAY_TAG_SIZE = 16,
    RELAY_KEY_SIZE = 32,
    RELAY_HEADER = 12,
    RELAY_HEAD_MAX = RELAY_HEADER + RELAY_NAME_SIZE,
    RELAY_PIECE_MAX = 256 << 10,
    RELAY_BASE_WINDOW = 32 << 10, /* each direction of a stream starts with this, and keeps it */
};

/* The gateway sends one, the client answers with its tag, and the gateway with its own. */
struct relay_greeting {
    uint8_t magic[8];
    uint8_t version;
    uint8_t nonce[RELAY_NONCE_SIZE];
    uint8_t tag[RELAY_TAG_SIZE];
};

enum relay_role { RELAY_CLIENT = 1, RELAY_GATEWAY = 2 };

enum relay_kind {
    RELAY_NAME = 1,   /* the client can be reached by this name */
    RELAY_OPEN = 2,   /* a stream to that name, or from some client */
    RELAY_OPENED = 3, /* the gateway has passed it on */
    RELAY_DATA = 4,   /* `value` bytes follow */
    RELAY_CREDIT = 5, /* so many more may be sent */
    RELAY_YIELD = 6,  /* so many will not be */
    RELAY_CLOSE = 7,
};

/* A close's value. */
enum relay_end { RELAY_ORDERLY = 0, RELAY_ABRUPT = 1, RELAY_NOBODY = 2, RELAY_FULL = 3 };

struct relay_frame {
    uint64_t stream; /* drawn at random by the client that opens it */
    enum relay_kind kind;
    uint32_t value; /* 24 bits */
    const uint8_t *name;
};

struct relay_parser {
    bool trusted; /* the greetings are over */
    uint8_t head[sizeof(struct relay_greeting)];
    uint32_t have;
    uint32_t data_left;
    uint64_t stream; /* of that data */
};

/* Each returns false to end the connection. */
struct relay_handlers {
    bool (*greeting)(void *self, const struct relay_greeting *greeting);
    bool (*frame)(void *self, const struct relay_frame *frame);
    bool (*data)(void *self, uint64_t stream, const uint8_t *bytes, size_t length);
};

/* Data is passed on as it comes, so nothing but a head is ever held. */
bool relay_parse(struct relay_parser *parser, const uint8_t *bytes, size_t length,
                 const struct relay_handlers *handlers, void *self);
/* Returns the length. */
size_t relay_write_head(const struct relay_frame *frame, uint8_t head[RELAY_HEAD_MAX]);

void relay_derive_key(const char *setting, uint8_t key[RELAY_KEY_SIZE]);
/* With a fresh nonce and no tag. */
struct relay_greeting relay_greet(void);
void relay_sign(struct relay_greeting *own, const struct relay_greeting *other,
                enum relay_role role, const uint8_t key[RELAY_KEY_SIZE]);
/* Whether `other` was signed in `role`, as an answer to `own`. */
bool relay_verify(const struct relay_greeting *other, const struct relay_greeting *own,
                  enum relay_role role, const uint8_t key[RELAY_KEY_SIZE]);

/* For tsearch(), over structs that begin with a stream's number. */
int relay_by_number(const void *left, const void *right);
