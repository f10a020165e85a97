/* An endpoint's key pair, GUID and secrets. */
#include "security/security.h"

#include <sodium.h>
#include <string.h>
#include <sys/utsname.h>

int identity_create(struct identity *identity, const char *key)
{
    static const uint8_t purpose[] = "weft key setting";
    struct utsname system;
    if (sodium_init() < 0 || uname(&system) < 0)
        return FAIL(WEFT_ERR_SYSTEM, "cannot start libsodium.");
    copy_printable(identity->host, sizeof identity->host, system.nodename, strlen(system.nodename));
    crypto_box_keypair(identity->public_key, identity->private_key);
    identity->guid = guid_of(identity->public_key);
    randombytes_buf(identity->secret, SECRET_SIZE);
    identity->has_key = *key != '\0';
    crypto_generichash(identity->key_secret, SECRET_SIZE, (const uint8_t *)key, strlen(key),
                       purpose, sizeof purpose - 1);
    return WEFT_OK;
}

bool identity_agree(const struct identity *identity, const uint8_t public_key[KEY_SIZE],
                    uint8_t shared_key[KEY_SIZE])
{
    static const uint8_t purpose[] = "weft session key";
    uint8_t point[crypto_scalarmult_BYTES];
    if (!sodium_is_zero(shared_key, KEY_SIZE))
        return true;
    if (crypto_scalarmult(point, identity->private_key, public_key) != 0)
        return false;
    crypto_generichash(shared_key, KEY_SIZE, point, sizeof point, purpose, sizeof purpose - 1);
    sodium_memzero(point, sizeof point);
    return true;
}

struct guid guid_of(const uint8_t public_key[KEY_SIZE])
{
    struct guid guid;
    crypto_generichash(guid.bytes, GUID_SIZE, public_key, KEY_SIZE, NULL, 0);
    return guid;
}
