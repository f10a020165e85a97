/* A TLS 1.3 handshake by libssl, with a pre-shared key and X25519, as bytes in and bytes out. It
 * has three flights, and the first is the initiator's. Its keys then go to record.h. */
#pragma once

#include "base/bytes.h"
#include "security/record.h"

enum { TLS_PSK_SIZE = 32, TLS_BINDING_SIZE = 32, TLS_FLIGHT_MAX = 512 };

enum tls_result { TLS_OK = 0, TLS_WRONG_KEY = 1, TLS_FAILED = 2 };

/* Zero it first, and do not move it before tls_end(). */
struct tls {
    struct ssl_st *ssl;
    uint8_t psk[TLS_PSK_SIZE];
    /* Ready after the step that takes the other's first flight. The acceptor may send from then on,
     * but it must receive nothing before its second step. */
    struct traffic_keys sending, receiving;
};

/* Derives the pre-shared key from a secret. Each use has its own `purpose`, of up to 64 bytes. */
void tls_derive_psk(const char *purpose, const void *secret, size_t length,
                    uint8_t psk[TLS_PSK_SIZE]);
/* Set `psk` first. False without memory. */
bool tls_begin(struct tls *tls, bool initiates);
/* Takes the other side's next flight, whole, and appends this side's to `out`. Each side has two
 * steps: the initiator's first takes nothing, and the acceptor's second writes nothing. */
enum tls_result tls_step(struct tls *tls, struct reader flight, struct writer *out);
/* The channel binding of RFC 9266, from when the keys are ready. */
bool tls_binding(const struct tls *tls, uint8_t binding[TLS_BINDING_SIZE]);
/* Frees libssl's state, if there is any. The traffic keys stay. */
void tls_end(struct tls *tls);
