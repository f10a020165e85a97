/* The protocol between a gateway and its clients. docs/wire-format.md gives the layouts. */
#pragma once

#include <sys/socket.h>

#include "base/frame.h"

enum {
    RELAY_VERSION = 2,
    RELAY_NAME_SIZE = 16,
    RELAY_NONCE_SIZE = 16,
    RELAY_TAG_SIZE = 16,
    RELAY_KEY_SIZE = 32,
    RELAY_HEADER = FRAME_PREFIX + 8 + 4, /* with a stream and a value */
    RELAY_HEAD_MAX = RELAY_HEADER + RELAY_NAME_SIZE,
    RELAY_PAYLOAD_MAX = 256 << 10,
    RELAY_ADDRESS_TEXT_SIZE = 64,
    RELAY_BASE_WINDOW = 32 << 10, /* a stream's first and smallest window, each way */
};

/* The gateway sends a hello, the client answers with a signed one, and the gateway signs its own. A
 * hello is not a frame. Every version has this layout, so both ends can name a mismatch. */
struct relay_hello {
    uint8_t magic[8];
    uint8_t version;
    uint8_t nonce[RELAY_NONCE_SIZE];
    uint8_t tag[RELAY_TAG_SIZE];
};

_Static_assert(sizeof(struct relay_hello) >= RELAY_HEAD_MAX, "the parser has room for a head");

enum relay_role { RELAY_CLIENT = 1, RELAY_GATEWAY = 2 };

enum relay_kind {
    RELAY_NAME = 1,   /* the client can be reached by this name; `value` is its own port */
    RELAY_OPEN = 2,   /* a new stream to that name */
    RELAY_OPENED = 3, /* the gateway has passed the RELAY_OPEN on */
    RELAY_DATA = 4,   /* a payload of `value` bytes follows */
    RELAY_CREDIT = 5, /* the receiver of this frame may send `value` more bytes */
    RELAY_YIELD = 6,  /* the sender of this frame returns `value` bytes of credit */
    RELAY_CLOSE = 7,
    RELAY_PING = 8,    /* the gateway sends it back */
    RELAY_MONITOR = 9, /* this connection ends with the client of that name; `value` as above */
};

/* A close's value. */
enum relay_end {
    RELAY_ORDERLY = 0,
    RELAY_ABRUPT = 1,
    RELAY_NOBODY = 2,
    RELAY_FULL = 3,
    RELAY_ENDED = 4, /* nobody has that name, and the process that had it has ended */
};

struct relay_frame {
    uint64_t stream; /* drawn at random by the client that opens it */
    enum relay_kind kind;
    uint32_t value;
    const uint8_t *name;
};

struct relay_parser {
    bool authenticated; /* the hellos are over */
    uint8_t head[sizeof(struct relay_hello)];
    uint32_t have;
    uint32_t data_left;
    uint64_t stream; /* of that data */
};

/* Each returns false to end the connection. */
struct relay_handlers {
    bool (*hello)(void *self, const struct relay_hello *hello);
    bool (*frame)(void *self, const struct relay_frame *frame);
    bool (*data)(void *self, uint64_t stream, const uint8_t *bytes, size_t length);
};

/* Passes data on as it comes, so the parser buffers only a head. */
bool relay_parse(struct relay_parser *parser, const uint8_t *bytes, size_t length,
                 const struct relay_handlers *handlers, void *self);
/* Returns the length. */
size_t relay_write_head(const struct relay_frame *frame, uint8_t head[RELAY_HEAD_MAX]);

void relay_derive_key(const char *setting, uint8_t key[RELAY_KEY_SIZE]);
/* With a fresh nonce and no tag. */
struct relay_hello relay_make_hello(void);
void relay_sign(struct relay_hello *own, const struct relay_hello *other, enum relay_role role,
                const uint8_t key[RELAY_KEY_SIZE]);
/* Whether `other` was signed in `role`, as an answer to `own`. */
bool relay_verify(const struct relay_hello *other, const struct relay_hello *own,
                  enum relay_role role, const uint8_t key[RELAY_KEY_SIZE]);

/* For tsearch(), over structs that begin with a stream's number. */
int relay_by_number(const void *left, const void *right);

/* Writes IPV4:PORT or [IPV6]:PORT. */
void relay_format_address(const struct sockaddr *address, char text[RELAY_ADDRESS_TEXT_SIZE]);
