/* The handshake as bytes in and bytes out: hello, welcome, proof, or else a refusal. */
#pragma once

#include "path/address.h"
#include "path/frame.h"

enum { TAG_SIZE = 16, REFUSAL_TEXT_SIZE = 400, PROVIDER_NAMES_SIZE = 128 };

/* Why a link is dialled. */
enum purpose {
    PURPOSE_CARRY = 0,           /* the dialler has no link */
    PURPOSE_BETTER_ROUTE = 1,    /* to return to one that had failed */
    PURPOSE_BETTER_PROVIDER = 2, /* to try the offers again */
    PURPOSE_RAIL = 3,            /* to carry chunks beside the session's link */
    PURPOSE_CALL = 4,            /* to hand over calls, and end */
    PURPOSE_RETURN = 5,          /* as to carry, but for the peer's sake; never sent */
};

/* What each side tells the other about itself and their session. */
struct terms {
    uint64_t session;     /* a number that the lower GUID drew for it; 0 if it has had no link */
    uint32_t epoch;       /* of the last link that carried the session */
    uint32_t resume;      /* the next frame number that it expects */
    uint32_t eager_limit; /* which also sets the credit that it starts each channel with */
    enum purpose purpose;
    bool wary; /* that link went silent, so the next must show that it passes large packets */
    char host[HOST_NAME_SIZE];
    struct shown_rank rank;
    char providers[PROVIDER_NAMES_SIZE]; /* that may carry its data, with commas */
};

enum refusal_reason {
    REFUSAL_NONE = 0,
    REFUSAL_GARBLED = 1, /* never sent: strangers get no answer */
    REFUSAL_VERSION = 2,
    REFUSAL_FEATURE = 3,
    REFUSAL_WRONG_PEER = 4,
    REFUSAL_KEY = 5,
    REFUSAL_BUSY = 6,     /* it has a newer session with the dialler */
    REFUSAL_PROVIDER = 7, /* none may carry the data for both; this and the next follow a proof */
    REFUSAL_GONE = 8,     /* it has ended the session that the other wants to resume */
};

struct refusal {
    enum refusal_reason reason;
    uint8_t oldest, newest;       /* the other side's wire versions */
    char text[REFUSAL_TEXT_SIZE]; /* the feature's name, or why no provider will do */
};

struct handshake {
    struct guid guid; /* the other side's; blank while a server is dialled by name */
    bool by_key;
    struct terms terms;
    uint8_t public_key[KEY_SIZE];
    uint8_t secret[SECRET_SIZE];
    uint8_t session_key[KEY_SIZE];
    bool agreed;                  /* on that key, maybe by an earlier handshake with that GUID */
    uint8_t transcript[KEY_SIZE]; /* a hash of all that was said so far */
    size_t address_length;        /* the dialler's, by which the acceptor can dial it later */
    uint8_t address[ADDRESS_BYTES_MAX];
};

/* The dialler. It sets `guid` and `secret` first, and `address` before the proof. */
void hello_write(struct handshake *handshake, const struct identity *self,
                 const struct terms *terms, struct writer *out);
struct refusal welcome_read(struct handshake *handshake, const struct identity *self,
                            const uint8_t *head, size_t length);
void proof_write(struct handshake *handshake, struct writer *out);
struct refusal refusal_read(const uint8_t *head, size_t length);

/* The acceptor. It spends nothing on a hello whose sender does not know the secret. */
struct refusal hello_read(struct handshake *handshake, const struct identity *self,
                          const uint8_t *head, size_t length);
bool welcome_write(struct handshake *handshake, const struct identity *self,
                   const struct terms *terms, struct writer *out);
bool proof_read(struct handshake *handshake, const uint8_t *head, size_t length);
void refusal_write(const struct refusal *refusal, struct writer *out);
