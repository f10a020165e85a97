/* An endpoint's identity, and the handshake that proves it inside TLS. Bytes go in and bytes come
 * out; nothing here does I/O. */
#pragma once

#include "net/net.h"
#include "security/tls.h"

enum {
    WIRE_VERSION = 2,
    PUBLIC_KEY_SIZE = 32,
    PRIVATE_KEY_SIZE = 64,
    HANDSHAKE_HEAD_MAX = 2048,
    REFUSAL_TEXT_SIZE = 400,
    PROVIDER_NAMES_SIZE = 128,
};

enum handshake_frame {
    FRAME_HELLO = 1,
    FRAME_HELLO_ACK = 2,
    FRAME_FINISHED = 3,
    FRAME_REFUSAL = 4,
    FRAME_WELCOME = 15,
};

/* The GUID is the hash of a fresh public key, so nobody else can claim it. */
struct identity {
    struct guid guid;
    uint8_t public_key[PUBLIC_KEY_SIZE], private_key[PRIVATE_KEY_SIZE]; /* Ed25519 */
    uint8_t secret[SECRET_SIZE];   /* admits whoever holds the address */
    uint8_t key_psk[TLS_PSK_SIZE]; /* admits whoever has the `key` setting */
    bool has_key;
    bool admits_by_guid; /* it has published an address without the secret */
    char host[HOST_NAME_SIZE];
    struct display_rank rank;
};

int identity_create(struct identity *identity, const char *key);
struct guid guid_of(const uint8_t public_key[PUBLIC_KEY_SIZE]);

/* An address holds a secret, and a session's link may be plain. So another peer's address is passed
 * on in a box that only opens with the receiver's own `secret`. */
enum { BOX_OVERHEAD = 40 };
void address_box(const uint8_t secret[SECRET_SIZE], const uint8_t *address, size_t length,
                 struct writer *out);
/* Returns the address's length, or 0. */
size_t address_unbox(const struct identity *self, struct reader box,
                     uint8_t address[ADDRESS_BYTES_MAX]);

/* Why the initiator opens a link. */
enum purpose {
    PURPOSE_PRIMARY = 0,         /* its session has no link */
    PURPOSE_BETTER_ROUTE = 1,    /* to fail back to an address that had gone silent */
    PURPOSE_BETTER_PROVIDER = 2, /* to fail back to RDMA, or to leave a gateway */
    PURPOSE_RAIL = 3,            /* to carry bulk data beside the primary link */
    PURPOSE_REQUEST = 4,         /* only to deliver connect-back requests */
    PURPOSE_CONNECT_BACK = 5,    /* the peer asked for a link; sent as PURPOSE_PRIMARY */
};

/* What each side tells the other about itself and their session. */
struct parameters {
    uint64_t session;        /* chosen by the lower GUID; 0 before the first link */
    uint32_t sessions_ended; /* how many of all its sessions have ended unacknowledged */
    uint32_t epoch;          /* how many primary links the session has had */
    uint32_t resume;         /* the next frame number that it expects */
    uint32_t eager_limit;    /* which also sets each channel's first credit */
    enum purpose purpose;
    bool probe_mtu; /* the last link went silent, so this one must first pass a large packet */
    bool plain;     /* encryption=off */
    char host[HOST_NAME_SIZE];
    struct display_rank rank;
    struct process_id process;
    char providers[PROVIDER_NAMES_SIZE]; /* that may carry its data, with commas */
};

enum refusal_reason {
    REFUSAL_NONE = 0,
    REFUSAL_GARBLED = 1, /* never sent: what is not weft gets no answer */
    REFUSAL_VERSION = 2,
    REFUSAL_FEATURE = 3,
    REFUSAL_WRONG_PEER = 4,
    REFUSAL_KEY = 5,
    REFUSAL_BUSY = 6,     /* it has a newer session with the initiator, or the text says why */
    REFUSAL_PROVIDER = 7, /* none may carry data for both; this and the next follow the handshake */
    REFUSAL_GONE = 8,     /* it has ended the session that the other wants to resume */
    REFUSAL_DECLINED = 9, /* its program does not want the initiator as a peer */
    REFUSAL_WAIT = 10,    /* the same, but only for now */
};

struct refusal {
    enum refusal_reason reason;
    uint8_t oldest, newest;       /* the other side's wire versions */
    char text[REFUSAL_TEXT_SIZE]; /* the feature's name, or else why */
};

/* Zero it first, set `self` and `sealer`, and do not move it before tls_end(). */
struct handshake {
    const struct identity *self;
    struct sealer *sealer;
    struct tls tls;
    uint8_t binding[TLS_BINDING_SIZE];
    /* The link will hand over memory. Both proofs say so, or a process could earn that memory by
     * passing the handshake on to the peer's TCP port. */
    bool hands_over;

    /* Of the other side. */
    struct guid guid;    /* blank at an acceptor and at a server's client, until it is proved */
    struct guid claimed; /* in a hello, which may be a replay */
    bool only_guid;      /* the initiator has no secret, so its GUID must admit it */
    size_t client_hello_length;
    uint8_t client_hello[TLS_FLIGHT_MAX];
    struct parameters parameters;
    size_t address_length; /* the initiator's address, so that the acceptor can reconnect */
    uint8_t address[ADDRESS_BYTES_MAX];
};

/* The initiator sets `guid` first. `secret` is from the acceptor's address, where it may be zeros,
 * or NULL to use the setting `key`. False without memory. */
bool hello_write(struct handshake *handshake, const uint8_t *secret, struct writer *out);
/* If the acceptor has proved its GUID, this starts the finished frame in `out`. */
struct refusal hello_ack_read(struct handshake *handshake, const uint8_t *head, size_t length,
                              struct writer *out);
/* Completes that frame. From here on, the link is encrypted. */
bool finished_write(struct handshake *handshake, const struct parameters *parameters,
                    const struct address *own, struct writer *out);
struct refusal welcome_read(struct handshake *handshake, const uint8_t *head, size_t length);
struct refusal refusal_read(const uint8_t *head, size_t length);

/* The acceptor. It does no key agreement for a sender that does not know the secret. */
struct refusal hello_read(struct handshake *handshake, const uint8_t *head, size_t length);
struct refusal hello_answer(struct handshake *handshake, struct writer *out);
/* Unless this is REFUSAL_GARBLED, the initiator has proved its GUID and the link is encrypted. */
struct refusal finished_read(struct handshake *handshake, const uint8_t *head, size_t length);
/* The address that the initiator has sent, if it is valid. */
bool initiator_address(const struct handshake *handshake, struct address *address);
void welcome_write(const struct handshake *handshake, const struct parameters *parameters,
                   struct writer *out);
void refusal_write(const struct refusal *refusal, struct writer *out);
