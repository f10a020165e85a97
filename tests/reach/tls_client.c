/* The TLS of a gateway's client, for gateway.py: Python has no pre-shared keys before 3.13. Each
 * function returns how many bytes it made, or 0. */
#include <sodium.h>
#include <stdlib.h>

#include "security/tls.h"

struct tls *client_begin(const uint8_t *psk);
int client_step(struct tls *tls, const uint8_t *flight, int length, uint8_t *made);
int client_seal(struct tls *tls, const uint8_t *head, int length, uint8_t *made);
int client_open(struct tls *tls, const uint8_t *record, int length, uint8_t *made);
int client_checksum(const uint8_t *nonce, const uint8_t *flight, int length, uint8_t *made);

static struct sealer *sealer;

struct tls *client_begin(const uint8_t *psk)
{
    struct tls *const tls = calloc(1, sizeof *tls);
    sealer = sealer ? sealer : sealer_create();
    if (!tls || !sealer)
        abort();
    memcpy(tls->psk, psk, TLS_PSK_SIZE);
    if (!tls_begin(tls, true))
        abort();
    return tls;
}

int client_step(struct tls *tls, const uint8_t *flight, int length, uint8_t *made)
{
    struct writer out = {made, TLS_FLIGHT_MAX, 0, false};
    const struct reader in = {flight, (size_t)length, false};
    return tls_step(tls, in, &out) == TLS_OK ? (int)out.length : 0;
}

int client_seal(struct tls *tls, const uint8_t *head, int length, uint8_t *made)
{
    return (int)tls_seal(sealer, &tls->sending, TLS_DATA, head, (size_t)length, made);
}

int client_open(struct tls *tls, const uint8_t *record, int length, uint8_t *made)
{
    const bool authentic = length >= TLS_HEADER &&
                           tls_record_length(&tls->receiving, record) == (size_t)length &&
                           tls_open(sealer, &tls->receiving, record, (size_t)length, made);
    return authentic ? length - (int)tls_overhead(&tls->receiving) : 0;
}

int client_checksum(const uint8_t *nonce, const uint8_t *flight, int length, uint8_t *made)
{
    crypto_shorthash(made, flight, (size_t)length, nonce);
    return crypto_shorthash_BYTES;
}
