/* In place of libssl's handshake and libsodium's signatures, which would take most of the time.
 * Both sides still agree on fresh keys, and still notice a changed byte. The records are real. */
#include <openssl/crypto.h>
#include <sodium.h>

#include "security/openssl.h"
#include "security/security.h"
#include "simulator.h"

enum { NONCE = 8, TAG = 8 };

OSSL_LIB_CTX *openssl_library(void)
{
    return OSSL_LIB_CTX_get0_global_default();
}

void tls_derive_psk(const char *purpose, const void *secret, size_t length,
                    uint8_t psk[TLS_PSK_SIZE])
{
    crypto_generichash(psk, TLS_PSK_SIZE, secret, length, (const uint8_t *)purpose,
                       strlen(purpose));
}

/* `ssl` only marks the initiator, and `psk` goes on to hold a hash of all flights so far. */
bool tls_begin(struct tls *tls, bool initiates)
{
    tls->ssl = initiates ? (struct ssl_st *)tls : NULL;
    return true;
}

static void absorb(struct tls *tls, const uint8_t nonce[NONCE])
{
    crypto_generichash(tls->psk, TLS_PSK_SIZE, nonce, NONCE, tls->psk, TLS_PSK_SIZE);
}

static void derive(const struct tls *tls, struct traffic_keys *keys, uint8_t side)
{
    keys->cipher = CIPHER_AES_128_GCM;
    crypto_generichash((uint8_t *)&keys->material, sizeof keys->material, &side, 1, tls->psk,
                       TLS_PSK_SIZE);
}

enum tls_result tls_step(struct tls *tls, struct reader flight, struct writer *out)
{
    const bool initiates = tls->ssl, first = initiates ? !flight.at : !tls->sending.cipher;
    uint8_t nonce[NONCE];
    if (!initiates && !first)
        return flight.left == TAG && memcmp(flight.at, tls->psk, TAG) == 0 ? TLS_OK : TLS_FAILED;
    if (flight.at && flight.left != NONCE + TAG)
        return TLS_FAILED;
    if (flight.at) {
        absorb(tls, flight.at);
        if (memcmp(flight.at + NONCE, tls->psk, TAG) != 0)
            return initiates ? TLS_FAILED : TLS_WRONG_KEY;
    }
    if (first) {
        randombytes_buf(nonce, NONCE);
        absorb(tls, nonce);
        write_bytes(out, nonce, NONCE);
    }
    write_bytes(out, tls->psk, TAG);
    if (flight.at) {
        derive(tls, &tls->sending, initiates);
        derive(tls, &tls->receiving, !initiates);
    }
    return TLS_OK;
}

bool tls_binding(const struct tls *tls, uint8_t binding[TLS_BINDING_SIZE])
{
    memcpy(binding, tls->psk, TLS_BINDING_SIZE);
    return true;
}

void tls_end(struct tls *tls)
{
    (void)tls;
}

int crypto_sign_keypair(unsigned char *pk, unsigned char *sk)
{
    randombytes_buf(sk, PRIVATE_KEY_SIZE);
    memcpy(pk, sk, PUBLIC_KEY_SIZE);
    return 0;
}

int crypto_sign_detached(unsigned char *sig, unsigned long long *siglen_p, const unsigned char *m,
                         unsigned long long mlen, const unsigned char *sk)
{
    if (siglen_p)
        *siglen_p = crypto_sign_BYTES;
    return crypto_generichash(sig, crypto_sign_BYTES, m, mlen, sk, PUBLIC_KEY_SIZE);
}

int crypto_sign_verify_detached(const unsigned char *sig, const unsigned char *m,
                                unsigned long long mlen, const unsigned char *pk)
{
    uint8_t expected[crypto_sign_BYTES];
    crypto_sign_detached(expected, NULL, m, mlen, pk);
    return memcmp(sig, expected, sizeof expected) == 0 ? 0 : -1;
}
