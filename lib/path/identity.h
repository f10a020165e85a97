/* Who an endpoint is. Its GUID is the hash of a fresh public key, so nobody else can claim it. */
#pragma once

#include <stdbool.h>

#include "base/text.h"

enum { GUID_SIZE = 16, SECRET_SIZE = 16, KEY_SIZE = 32, HOST_NAME_SIZE = 64 };

struct guid {
    uint8_t bytes[GUID_SIZE];
};

/* What an endpoint calls itself in a job that weft did not set up. It serves only to name it. */
struct shown_rank {
    uint32_t number : 24, known : 1;
};
enum { RANK_SIZE = 3 };

struct identity {
    struct guid guid;
    uint8_t public_key[KEY_SIZE], private_key[KEY_SIZE];
    uint8_t secret[SECRET_SIZE];     /* admits whoever holds the address */
    uint8_t key_secret[SECRET_SIZE]; /* admits whoever has the `key` setting */
    bool has_key;
    char host[HOST_NAME_SIZE];
    struct shown_rank rank;
};

int identity_create(struct identity *identity, const char *key);

/* The secret that only this endpoint and the owner of `public_key` can compute. */
bool identity_agree(const struct identity *identity, const uint8_t public_key[KEY_SIZE],
                    uint8_t session_key[KEY_SIZE]);

struct guid guid_of(const uint8_t public_key[KEY_SIZE]);
int guid_compare(const struct guid *a, const struct guid *b);
bool guid_is_blank(const struct guid *guid);
struct phrase guid_phrase(const struct guid *guid);
