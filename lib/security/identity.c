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

_Static_assert(BOX_OVERHEAD == crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES &&
                   TLS_PSK_SIZE == crypto_secretbox_KEYBYTES,
               "a box is a nonce and libsodium's");

void address_box(const uint8_t secret[SECRET_SIZE], const uint8_t *address, size_t length,
                 struct writer *out)
{
    uint8_t key[TLS_PSK_SIZE], box[BOX_OVERHEAD + ADDRESS_BYTES_MAX];
    tls_derive_psk("weft introduction", secret, SECRET_SIZE, key);
    randombytes_buf(box, crypto_secretbox_NONCEBYTES);
    crypto_secretbox_easy(box + crypto_secretbox_NONCEBYTES, address, length, box, key);
    write_bytes(out, box, BOX_OVERHEAD + length);
}

size_t address_unbox(const struct identity *self, struct reader box,
                     uint8_t address[ADDRESS_BYTES_MAX])
{
    uint8_t key[TLS_PSK_SIZE];
    tls_derive_psk("weft introduction", self->secret, SECRET_SIZE, key);
    return box.left > BOX_OVERHEAD && box.left <= BOX_OVERHEAD + ADDRESS_BYTES_MAX &&
                   crypto_secretbox_open_easy(address, box.at + crypto_secretbox_NONCEBYTES,
                                              box.left - crypto_secretbox_NONCEBYTES, box.at,
                                              key) == 0
               ? box.left - BOX_OVERHEAD
               : 0;
}
