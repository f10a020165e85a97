/* An endpoint's key pair, GUID and secrets. */
#include "security/security.h"

#include <sodium.h>
#include <string.h>
#include <sys/utsname.h>

int identity_create(struct identity *identity, const char *key)
{
    struct utsname system;
    if (sodium_init() < 0 || uname(&system) < 0)
        return FAIL(WEFT_ERR_SYSTEM, "cannot start libsodium.");
    copy_printable(identity->host, sizeof identity->host, system.nodename, strlen(system.nodename));
    crypto_sign_keypair(identity->public_key, identity->private_key);
    identity->guid = guid_of(identity->public_key);
    randombytes_buf(identity->secret, SECRET_SIZE);
    identity->has_key = *key != '\0';
    tls_derive_psk("weft key setting", key, strlen(key), identity->key_psk);
    return WEFT_OK;
}

struct guid guid_of(const uint8_t public_key[PUBLIC_KEY_SIZE])
{
    struct guid guid;
    crypto_generichash(guid.bytes, GUID_SIZE, public_key, PUBLIC_KEY_SIZE, NULL, 0);
    return guid;
}
