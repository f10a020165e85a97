/* The protocol between a gateway and its clients. docs/wire-format.md gives the layouts. */
#pragma once

#include <sys/socket.h>

#include "base/frame.h"
#include "security/tls.h"

enum {
    RELAY_VERSION = 2,
    RELAY_NAME_SIZE = 16,
    RELAY_NONCE_SIZE = 16,
    RELAY_HELLO_SIZE = 41, /* in every version, so that both ends can name a mismatch */
    RELAY_HEADER = FRAME_PREFIX + 8 + 4, /* with a stream and a value */
    RELAY_HEAD_MAX = RELAY_HEADER + RELAY_NAME_SIZE,
    RELAY_RECORD_MAX = RELAY_HEAD_MAX + TLS_OVERHEAD_MAX,
    RELAY_PAYLOAD_MAX = 256 << 10,
    RELAY_ADDRESS_TEXT_SIZE = 64,
    RELAY_BASE_WINDOW = 32 << 10, /* a stream's first and smallest window, each way */
};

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

struct relay_handlers {
    void (*write)(void *owner, const void *bytes, size_t length); /* a hello */
    void (*authenticated)(void *owner);
    /* These two return false to end the connection. */
    bool (*frame)(void *owner, const struct relay_frame *frame);
    bool (*data)(void *owner, uint64_t stream, const uint8_t *bytes, size_t length);
};

/* What all connections of one gateway or one client share. */
struct relay_keyring {
    uint8_t key[TLS_PSK_SIZE];
    struct sealer *sealer;
};

/* One end of a connection. Set the first three, and zero the rest. */
struct relay_wire {
    const struct relay_keyring *keyring;
    const struct relay_handlers *handlers;
    void *owner;

    bool is_gateway;
    bool authenticated;              /* the hellos are over */
    uint8_t version;                 /* the other end's */
    uint8_t nonce[RELAY_NONCE_SIZE]; /* the gateway's */
    struct tls tls;

    uint8_t gathered[RELAY_HELLO_SIZE + TLS_FLIGHT_MAX]; /* a hello or a record */
    uint32_t have;
    uint32_t data_left;
    uint64_t stream; /* of that data */
};

/* handshake.c */
/* False if OpenSSL cannot start. Close it even then. */
bool relay_keyring_open(struct relay_keyring *keyring, const char *setting);
void relay_keyring_close(struct relay_keyring *keyring);
/* The gateway speaks first. */
void relay_greet(struct relay_wire *wire);
/* As far as its first bytes tell, or 0 if they are no hello. */
size_t relay_hello_length(const uint8_t *hello, size_t have);
int relay_take_hello(struct relay_wire *wire, const uint8_t *hello, size_t length);
void relay_wire_end(struct relay_wire *wire);

/* protocol.c */
/* Passes data on as it comes. Returns 0, or why the connection must end: EPROTONOSUPPORT for
 * another version, EKEYREJECTED for another key, EBADMSG for altered bytes, EPROTO or ENOMEM. */
int relay_parse(struct relay_wire *wire, const uint8_t *bytes, size_t length);
/* Writes a head as the next record, which must be sent. Returns its length, or 0 on failure. */
size_t relay_seal_head(struct relay_wire *wire, const struct relay_frame *frame,
                       uint8_t record[RELAY_RECORD_MAX]);

/* For tsearch(), over structs that begin with a stream's number. */
int relay_by_number(const void *left, const void *right);

/* Writes IPV4:PORT or [IPV6]:PORT. */
void relay_format_address(const struct sockaddr *address, char text[RELAY_ADDRESS_TEXT_SIZE]);
