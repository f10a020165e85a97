/* The handshake as bytes in and bytes out: hello, welcome, proof, or else a refusal. */
#pragma once

#include "path/frame.h"
#include "path/identity.h"

enum { TAG_SIZE = 16, REFUSAL_TEXT_SIZE = 96 };

/* What each side tells the other about itself and their session. */
struct terms {
    uint32_t epoch;       /* of the last link that carried the session; 0 if none has */
    uint32_t resume;      /* the next frame number that it expects */
    uint32_t eager_limit; /* which also sets the credit that it starts each channel with */
    char host[HOST_NAME_SIZE];
};

enum refusal_reason {
    REFUSAL_NONE = 0,
    REFUSAL_GARBLED = 1, /* never sent: strangers get no answer */
    REFUSAL_VERSION = 2,
    REFUSAL_FEATURE = 3,
    REFUSAL_WRONG_PEER = 4,
    REFUSAL_KEY = 5,
    REFUSAL_BUSY = 6, /* it has a newer session with the dialler */
};

struct refusal {
    enum refusal_reason reason;
    uint8_t oldest, newest;       /* the other side's wire versions */
    char text[REFUSAL_TEXT_SIZE]; /* the feature's name */
};

struct handshake {
    struct guid guid; /* the other side's; blank while a server is dialled by name */
    struct terms terms;
    uint8_t public_key[KEY_SIZE];
    uint8_t secret[SECRET_SIZE];
    uint8_t session_key[KEY_SIZE];
    uint8_t transcript[KEY_SIZE]; /* a hash of all that was said so far */
};

/* The dialler. It sets `guid` and `secret` first. */
void hello_write(struct handshake *handshake, const struct identity *self,
                 const struct terms *terms, struct writer *out);
struct refusal welcome_read(struct handshake *handshake, const struct identity *self,
                            const uint8_t *head, size_t length);
void proof_write(const struct handshake *handshake, struct writer *out);
struct refusal refusal_read(const uint8_t *head, size_t length);

/* The acceptor. It spends nothing on a hello whose sender does not know the secret. */
struct refusal hello_read(struct handshake *handshake, const struct identity *self,
                          const uint8_t *head, size_t length);
bool welcome_write(struct handshake *handshake, const struct identity *self,
                   const struct terms *terms, struct writer *out);
bool proof_read(const struct handshake *handshake, const uint8_t *head, size_t length);
void refusal_write(const struct refusal *refusal, struct writer *out);
