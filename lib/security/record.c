/* AES-128-GCM from OpenSSL and AEGIS-128L from libsodium, under TLS 1.3's keys and nonces. */
#include "security/record.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <sodium.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "security/openssl.h"

enum { KEY_SIZE = 16, GCM_NONCE = 12, GCM_TAG = 16, AEGIS_NONCE = 16 };

/* Expanding a key costs as much as a short record, so the last one is kept. */
struct gcm {
    EVP_CIPHER_CTX *context;
    uint8_t key[KEY_SIZE];
};

struct sealer {
    struct gcm sealing, opening;
    EVP_KDF_CTX *kdf;
};

static bool gcm_create(struct gcm *gcm, const EVP_CIPHER *cipher, bool seals)
{
    gcm->context = EVP_CIPHER_CTX_new();
    return gcm->context && EVP_CipherInit_ex2(gcm->context, cipher, gcm->key, NULL, seals, NULL);
}

struct sealer *sealer_create(void)
{
    OSSL_LIB_CTX *const library = openssl_library();
    struct sealer *const sealer = library ? calloc(1, sizeof *sealer) : NULL;
    if (!sealer)
        return NULL;
    EVP_CIPHER *const cipher = EVP_CIPHER_fetch(library, "AES-128-GCM", NULL);
    EVP_KDF *const kdf = EVP_KDF_fetch(library, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    const OSSL_PARAM fixed[] = {
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 6),
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_MODE, "EXPAND_ONLY", 11),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PREFIX, "tls13 ", 6),
        OSSL_PARAM_END,
    };
    sealer->kdf = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
    const bool made = cipher && sealer->kdf && EVP_KDF_CTX_set_params(sealer->kdf, fixed) &&
                      gcm_create(&sealer->sealing, cipher, true) &&
                      gcm_create(&sealer->opening, cipher, false);
    EVP_CIPHER_free(cipher);
    EVP_KDF_free(kdf);
    if (!made)
        sealer_destroy(sealer);
    return made ? sealer : NULL;
}

void sealer_destroy(struct sealer *sealer)
{
    if (!sealer)
        return;
    EVP_CIPHER_CTX_free(sealer->sealing.context);
    EVP_CIPHER_CTX_free(sealer->opening.context);
    EVP_KDF_CTX_free(sealer->kdf);
    sodium_memzero(sealer, sizeof *sealer);
    free(sealer);
}

const char *cipher_name(enum cipher cipher)
{
    static const char *const names[] = {"none", "aes-128-gcm", "aegis-128l"};
    return names[cipher];
}

/* ---- Keys: RFC 8446, sections 7.2 and 7.3 ---- */

static bool expand(struct sealer *sealer, struct traffic_keys *keys, const char *label, uint8_t *to,
                   size_t length)
{
    const OSSL_PARAM input[] = {
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, keys->material.secret, TLS_SECRET_SIZE),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_LABEL, (char *)label, strlen(label)),
        OSSL_PARAM_END,
    };
    return EVP_KDF_derive(sealer->kdf, to, length, input) == 1;
}

static size_t nonce_size(const struct traffic_keys *keys)
{
    return keys->cipher == CIPHER_AEGIS_128L ? AEGIS_NONCE : GCM_NONCE;
}

bool traffic_keys_derive(struct sealer *sealer, struct traffic_keys *keys)
{
    keys->sequence = 0;
    return expand(sealer, keys, "key", keys->material.key, KEY_SIZE) &&
           expand(sealer, keys, "iv", keys->material.iv, nonce_size(keys));
}

static bool next_nonce(struct sealer *sealer, struct traffic_keys *keys, uint8_t nonce[AEGIS_NONCE])
{
    if (keys->sequence == TLS_RECORDS_PER_KEY &&
        !(expand(sealer, keys, "traffic upd", keys->material.secret, TLS_SECRET_SIZE) &&
          traffic_keys_derive(sealer, keys)))
        return false;
    uint8_t *const last = nonce + nonce_size(keys) - 4;
    memcpy(nonce, keys->material.iv, AEGIS_NONCE);
    store32(last, load32(last) ^ __builtin_bswap32(keys->sequence++));
    return true;
}

/* ---- The ciphers ---- */

static bool gcm_run(struct gcm *gcm, const struct traffic_keys *keys, const uint8_t *nonce,
                    const uint8_t *header, const uint8_t *from, size_t length, uint8_t *to)
{
    const bool loaded = ((load64(gcm->key) ^ load64(keys->material.key)) |
                         (load64(gcm->key + 8) ^ load64(keys->material.key + 8))) == 0;
    int written;
    if (!EVP_CipherInit_ex2(gcm->context, NULL, loaded ? NULL : keys->material.key, nonce, -1,
                            NULL))
        return false;
    memcpy(gcm->key, keys->material.key, KEY_SIZE);
    return EVP_CipherUpdate(gcm->context, NULL, &written, header, TLS_HEADER) &&
           EVP_CipherUpdate(gcm->context, to, &written, from, (int)length);
}

static bool gcm_seal(struct gcm *gcm, const struct traffic_keys *keys, const uint8_t *nonce,
                     const uint8_t *plaintext, size_t length, uint8_t *record)
{
    uint8_t *const end = record + TLS_HEADER + length;
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, end, GCM_TAG),
                        OSSL_PARAM_END};
    int written;
    return gcm_run(gcm, keys, nonce, record, plaintext, length, record + TLS_HEADER) &&
           EVP_EncryptFinal_ex(gcm->context, end, &written) &&
           EVP_CIPHER_CTX_get_params(gcm->context, tag);
}

static bool gcm_open(struct gcm *gcm, const struct traffic_keys *keys, const uint8_t *nonce,
                     const uint8_t *record, size_t length, uint8_t *plaintext)
{
    const OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
                                                      (void *)(record + TLS_HEADER + length),
                                                      GCM_TAG),
                              OSSL_PARAM_END};
    int written;
    return gcm_run(gcm, keys, nonce, record, record + TLS_HEADER, length, plaintext) &&
           EVP_CIPHER_CTX_set_params(gcm->context, tag) &&
           EVP_DecryptFinal_ex(gcm->context, plaintext + length, &written);
}

/* libsodium has AEGIS from 1.0.19 on. */
#ifdef crypto_aead_aegis128l_KEYBYTES
_Static_assert(TLS_HEADER + crypto_aead_aegis128l_ABYTES == TLS_OVERHEAD_MAX, "its tag's length");
#define AEGIS(call, ...) (crypto_aead_aegis128l_##call(__VA_ARGS__) == 0)
bool cipher_has_aegis(void)
{
    return crypto_aead_aes256gcm_is_available(); /* it needs the same instructions */
}
#else
#define AEGIS(call, ...) false
bool cipher_has_aegis(void)
{
    return false;
}
#endif

/* ---- Records ---- */

size_t tls_seal(struct sealer *sealer, struct traffic_keys *keys, enum tls_type type,
                const void *plaintext, size_t length, uint8_t *record)
{
    const size_t whole = length + tls_overhead(keys), body = whole - TLS_HEADER;
    const uint8_t header[TLS_HEADER] = {type, 3, 3, (uint8_t)(body >> 8), (uint8_t)body};
    uint8_t nonce[AEGIS_NONCE];
    memcpy(record, header, sizeof header);
    const bool sealed = next_nonce(sealer, keys, nonce) &&
                        (keys->cipher == CIPHER_AEGIS_128L
                             ? AEGIS(encrypt, record + TLS_HEADER, NULL, plaintext, length, record,
                                     TLS_HEADER, NULL, nonce, keys->material.key)
                             : gcm_seal(&sealer->sealing, keys, nonce, plaintext, length, record));
    return sealed ? whole : 0;
}

bool tls_open(struct sealer *sealer, struct traffic_keys *keys, const uint8_t *record,
              size_t length, void *plaintext)
{
    const size_t inside = length - tls_overhead(keys);
    uint8_t nonce[AEGIS_NONCE];
    const bool authentic =
        next_nonce(sealer, keys, nonce) &&
        (keys->cipher == CIPHER_AEGIS_128L
             ? AEGIS(decrypt, plaintext, NULL, NULL, record + TLS_HEADER, length - TLS_HEADER,
                     record, TLS_HEADER, nonce, keys->material.key)
             : gcm_open(&sealer->opening, keys, nonce, record, inside, plaintext));
    if (!authentic)
        memset(plaintext, 0, inside);
    return authentic;
}
