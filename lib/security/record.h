/* Sealing and opening TLS 1.3 records (RFC 8446, section 5) without libssl, as kernel TLS does.
 * They may be four times as long as TLS's, and their type is in the header and not inside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum cipher { CIPHER_NONE = 0, CIPHER_AES_128_GCM = 1, CIPHER_AEGIS_128L = 2 };

enum tls_type { TLS_DATA = 23, TLS_CONTROL = 24 };

enum {
    TLS_SECRET_SIZE = 32,
    TLS_HEADER = 5,
    TLS_OVERHEAD_MAX = TLS_HEADER + 32,
    TLS_RECORD_MAX = 64 << 10,
    TLS_PLAINTEXT_MAX = TLS_RECORD_MAX - 64,
    /* Both ends then change keys, well before GCM's limit of 2^24.5 records of 16 KiB. */
    TLS_RECORDS_PER_KEY = 1 << 20,
};

struct key_material {
    uint8_t secret[TLS_SECRET_SIZE]; /* from which the next key comes */
    uint8_t key[16], iv[16];
};

/* One direction of a connection. */
struct traffic_keys {
    enum cipher cipher;
    uint32_t sequence;
    struct key_material material;
};

/* OpenSSL's working state, which all connections of one thread or one lock share. */
struct sealer;

/* NULL if OpenSSL cannot start, or without memory. */
struct sealer *sealer_create(void);
void sealer_destroy(struct sealer *sealer);

const char *cipher_name(enum cipher cipher);
/* Whether this build has AEGIS, and the CPU runs it fast. */
bool cipher_has_aegis(void);

/* Derives the key and the IV from the secret. */
bool traffic_keys_derive(struct sealer *sealer, struct traffic_keys *keys);

/* By how much a record is longer than its plaintext. */
static inline size_t tls_overhead(const struct traffic_keys *keys)
{
    return keys->cipher == CIPHER_AEGIS_128L ? TLS_OVERHEAD_MAX : TLS_HEADER + 16;
}

/* The length of the whole record that has this header, or 0 if there is no such record. */
static inline size_t tls_record_length(const struct traffic_keys *keys,
                                       const uint8_t header[TLS_HEADER])
{
    const size_t length = TLS_HEADER + (size_t)(header[3] << 8 | header[4]);
    const bool valid = (header[0] == TLS_DATA || header[0] == TLS_CONTROL) && header[1] == 3 &&
                       header[2] == 3 && length >= tls_overhead(keys) &&
                       length - tls_overhead(keys) <= TLS_PLAINTEXT_MAX;
    return valid ? length : 0;
}

/* Writes the next record, of up to TLS_PLAINTEXT_MAX bytes. Returns its length, or 0 on failure. */
size_t tls_seal(struct sealer *sealer, struct traffic_keys *keys, enum tls_type type,
                const void *plaintext, size_t length, uint8_t *record);
/* Opens the next record, whose `length` is from tls_record_length(). If it is not authentic, this
 * returns false and leaves zeros in `plaintext`. */
bool tls_open(struct sealer *sealer, struct traffic_keys *keys, const uint8_t *record,
              size_t length, void *plaintext);
