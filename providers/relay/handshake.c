/* The hellos, which carry a TLS handshake whose pre-shared key comes from the setting `key`. */
#include <errno.h>
#include <sodium.h>

#include "protocol.h"

enum { MAGIC_SIZE = 8, VERSION_AT = 8, NONCE_AT = 9, LENGTH_AT = 25, REFUSED_AT = 27, SUM_AT = 33 };
_Static_assert(SUM_AT + crypto_shorthash_BYTES == RELAY_HELLO_SIZE &&
                   RELAY_NONCE_SIZE == crypto_shorthash_KEYBYTES,
               "the checksum ends a hello, and the nonce is its key");

static const uint8_t magic[MAGIC_SIZE] = {'w', 'e', 'f', 't', 'g', 'a', 't', 'e'};

bool relay_keyring_open(struct relay_keyring *keyring, const char *setting)
{
    tls_derive_psk("weft gateway key", setting, strlen(setting), keyring->key);
    keyring->sealer = sealer_create();
    return keyring->sealer != NULL;
}

void relay_keyring_close(struct relay_keyring *keyring)
{
    sealer_destroy(keyring->sealer);
    sodium_memzero(keyring, sizeof *keyring);
}

/* It tells a damaged or replayed hello from one with the wrong key, before libssl is asked. */
static uint64_t checksum(const struct relay_wire *wire, const uint8_t *hello, size_t length)
{
    uint8_t sum[crypto_shorthash_BYTES];
    crypto_shorthash(sum, hello + RELAY_HELLO_SIZE, length, wire->nonce);
    return load64(sum);
}

/* The flight, if there is one, is in place behind it. */
static void send_hello(const struct relay_wire *wire, uint8_t *hello, size_t length, bool refuses)
{
    struct writer out = {hello, RELAY_HELLO_SIZE, 0, false};
    write_bytes(&out, magic, sizeof magic);
    write_number(&out, RELAY_VERSION, 1);
    write_bytes(&out, wire->nonce, RELAY_NONCE_SIZE);
    write_number(&out, length, REFUSED_AT - LENGTH_AT);
    write_number(&out, refuses, SUM_AT - REFUSED_AT);
    write_number(&out, checksum(wire, hello, length), crypto_shorthash_BYTES);
    wire->handlers->write(wire->owner, hello, RELAY_HELLO_SIZE + length);
}

void relay_greet(struct relay_wire *wire)
{
    uint8_t hello[RELAY_HELLO_SIZE];
    wire->is_gateway = true;
    randombytes_buf(wire->nonce, sizeof wire->nonce);
    send_hello(wire, hello, 0, false);
}

size_t relay_hello_length(const uint8_t *hello, size_t have)
{
    if (memcmp(hello, magic, MIN(have, sizeof magic)) != 0)
        return 0;
    if (have < RELAY_HELLO_SIZE || hello[VERSION_AT] != RELAY_VERSION)
        return RELAY_HELLO_SIZE;
    const size_t flight = (size_t)hello[LENGTH_AT] | (size_t)hello[LENGTH_AT + 1] << 8;
    return flight <= TLS_FLIGHT_MAX ? RELAY_HELLO_SIZE + flight : 0;
}

/* The gateway's version and nonce go into the key, so nobody can lower the one, and a ClientHello
 * is good for one connection. */
static bool begin(struct relay_wire *wire, uint8_t gateway_version)
{
    uint8_t input[TLS_PSK_SIZE + 1 + RELAY_NONCE_SIZE];
    struct writer out = {input, sizeof input, 0, false};
    write_bytes(&out, wire->keyring->key, TLS_PSK_SIZE);
    write_number(&out, gateway_version, 1);
    write_bytes(&out, wire->nonce, RELAY_NONCE_SIZE);
    tls_derive_psk("weft gateway handshake", input, sizeof input, wire->tls.psk);
    sodium_memzero(input, sizeof input);
    return tls_begin(&wire->tls, !wire->is_gateway);
}

/* Takes the other end's flight, and sends this end's. Each end has two such steps. */
static int step(struct relay_wire *wire, struct reader flight, bool last)
{
    uint8_t hello[RELAY_HELLO_SIZE + TLS_FLIGHT_MAX];
    struct writer out = {hello + RELAY_HELLO_SIZE, TLS_FLIGHT_MAX, 0, false};
    const enum tls_result result = tls_step(&wire->tls, flight, &out);
    if (result != TLS_OK)
        return result == TLS_WRONG_KEY ? EKEYREJECTED : EBADMSG;
    if (out.length > 0)
        send_hello(wire, hello, out.length, false);
    if (last) {
        tls_end(&wire->tls);
        wire->authenticated = true;
        wire->handlers->authenticated(wire->owner);
    }
    return 0;
}

static int take_hello(struct relay_wire *wire, const uint8_t *hello, size_t length)
{
    const struct reader flight = {hello + RELAY_HELLO_SIZE, length - RELAY_HELLO_SIZE, false};
    const bool first = !wire->tls.ssl;
    wire->version = hello[VERSION_AT];
    /* A client answers a gateway of any version, so that the gateway can name the mismatch too. */
    if (first && !wire->is_gateway) {
        memcpy(wire->nonce, hello + NONCE_AT, RELAY_NONCE_SIZE);
        return begin(wire, wire->version) ? step(wire, (struct reader){0}, false) : ENOMEM;
    }
    if (wire->version != RELAY_VERSION)
        return EPROTONOSUPPORT;
    if (memcmp(hello + NONCE_AT, wire->nonce, RELAY_NONCE_SIZE) != 0 ||
        load64(hello + SUM_AT) != checksum(wire, hello, flight.left))
        return EBADMSG;
    if (hello[REFUSED_AT] && flight.left == 0 && !wire->is_gateway)
        return EKEYREJECTED;
    return first && !begin(wire, RELAY_VERSION) ? ENOMEM : step(wire, flight, !first);
}

int relay_take_hello(struct relay_wire *wire, const uint8_t *hello, size_t length)
{
    uint8_t refusal[RELAY_HELLO_SIZE];
    const int error = take_hello(wire, hello, length);
    /* A refusal has no flight, so it gives nothing to test guesses of the key against. */
    if (wire->is_gateway && (error == EKEYREJECTED || error == EPROTONOSUPPORT))
        send_hello(wire, refusal, 0, true);
    return error;
}

void relay_wire_end(struct relay_wire *wire)
{
    tls_end(&wire->tls);
    sodium_memzero(&wire->tls, sizeof wire->tls);
}
