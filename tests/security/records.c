/* The record layer agrees with libssl's, and opens nothing that has been altered. */
#include <openssl/ssl.h>
#include <sodium.h>

#include "../unit/unit.h"
#include "security/tls.h"

enum { HANDSHAKE_TYPE = 22, LIBSSL_MAX = 16384 };

static struct sealer *sealer;
static struct tls client, server;
static uint8_t text[TLS_RECORD_MAX], record[TLS_RECORD_MAX], opened[TLS_RECORD_MAX];

/* Those of libssl's own records, which weft does not use. */
static struct traffic_keys libssl_client, libssl_server;

static void take_secret(const SSL *ssl, const char *line)
{
    (void)ssl;
    const char *const hex = strrchr(line, ' ') + 1;
    struct traffic_keys *const keys = *line == 'C' ? &libssl_client : &libssl_server;
    if (!strstr(line, "_TRAFFIC_SECRET_0 "))
        return;
    keys->cipher = CIPHER_AES_128_GCM;
    sodium_hex2bin(keys->material.secret, TLS_SECRET_SIZE, hex, strlen(hex), NULL, NULL, NULL);
    assert_true(traffic_keys_derive(sealer, keys));
}

static int shake_hands(void **state)
{
    (void)state;
    uint8_t bytes[TLS_FLIGHT_MAX];
    struct reader flight = {NULL, 0, false};
    client = server = (struct tls){.psk = "the same"};
    sealer = sealer_create();
    assert_true(sealer && tls_begin(&client, true) && tls_begin(&server, false));
    SSL_CTX_set_keylog_callback(SSL_get_SSL_CTX(client.ssl), take_secret);
    for (int step = 0; step < 4; step++) {
        struct writer out = {bytes, sizeof bytes, 0, false};
        assert_int_equal(tls_step(step % 2 ? &server : &client, flight, &out), TLS_OK);
        flight = (struct reader){memcpy(record, bytes, out.length), out.length, false};
    }
    randombytes_buf_deterministic(text, sizeof text, (uint8_t[randombytes_SEEDBYTES]){0});
    return 0;
}

static int end(void **state)
{
    (void)state;
    tls_end(&client);
    tls_end(&server);
    sealer_destroy(sealer);
    return 0;
}

/* TLS has its type after the plaintext, where weft has none, so the test adds it. */
static void give_to_libssl(struct traffic_keys *keys, const void *bytes, size_t length,
                           uint8_t type)
{
    memcpy(opened, bytes, length);
    opened[length] = type;
    const int sealed = (int)tls_seal(sealer, keys, TLS_DATA, opened, length + 1, record);
    assert_int_equal(BIO_write(SSL_get_rbio(server.ssl), record, sealed), sealed);
}

static void libssl_reads(struct traffic_keys *keys, size_t length)
{
    give_to_libssl(keys, text, length, TLS_DATA);
    memset(opened, 0, length);
    assert_int_equal(SSL_read(server.ssl, opened, sizeof opened), length);
    assert_memory_equal(opened, text, length);
}

TEST(libssl_reads_our_records_across_a_change_of_keys)
{
    static const uint8_t key_update[] = {24, 0, 0, 1, 0};
    struct traffic_keys keys = libssl_client;
    for (int i = 0; i < 300; i++)
        libssl_reads(&keys, i ? 1 + random_below(LIBSSL_MAX) : LIBSSL_MAX);
    give_to_libssl(&keys, key_update, sizeof key_update, HANDSHAKE_TYPE);
    keys.sequence = TLS_RECORDS_PER_KEY;
    libssl_reads(&keys, 100);
    libssl_reads(&keys, 200);
    assert_int_equal(keys.sequence, 2);
}

TEST(we_read_the_records_of_libssl)
{
    struct traffic_keys keys = libssl_server;
    for (int i = 0; i < 300; i++) {
        const int length = 1 + (int)random_below(TLS_FLIGHT_MAX);
        assert_int_equal(SSL_write(server.ssl, text, length), length);
        const int sealed = BIO_read(SSL_get_wbio(server.ssl), record, sizeof record);
        assert_int_equal(tls_record_length(&keys, record), sealed);
        assert_true(tls_open(sealer, &keys, record, (size_t)sealed, opened));
        assert_memory_equal(opened, text, (size_t)length);
        assert_int_equal(opened[length], TLS_DATA);
    }
}

TEST(both_ends_take_the_best_cipher_and_each_way_has_its_own_key)
{
    const enum cipher best = cipher_has_aegis() ? CIPHER_AEGIS_128L : CIPHER_AES_128_GCM;
    assert_true(client.sending.cipher == best && server.sending.cipher == best);
    assert_memory_equal(&client.sending, &server.receiving, sizeof client.sending);
    assert_memory_equal(&client.receiving, &server.sending, sizeof client.sending);
    assert_memory_not_equal(client.sending.material.key, client.receiving.material.key,
                            sizeof client.sending.material.key);
    assert_int_equal(SSL_get_negotiated_group(client.ssl), NID_X25519);
}

static bool opens(struct traffic_keys keys, size_t length)
{
    return tls_record_length(&keys, record) == length &&
           tls_open(sealer, &keys, record, length, opened);
}

TEST(no_bit_of_a_record_can_change_and_none_can_come_twice_or_early)
{
    enum { LENGTH = 70 };
    const size_t length = tls_seal(sealer, &client.sending, TLS_DATA, text, LENGTH, record);
    assert_null(memmem(record, length, text, 8));
    for (size_t bit = 0; bit < 8 * length; bit++) {
        record[bit / 8] ^= 1 << bit % 8;
        assert_false(opens(server.receiving, length));
        assert_true(sodium_is_zero(opened, LENGTH) || bit / 8 < TLS_HEADER);
        record[bit / 8] ^= 1 << bit % 8;
    }
    assert_false(opens(client.receiving, length));
    assert_true(tls_open(sealer, &server.receiving, record, length, opened));
    assert_memory_equal(opened, text, LENGTH);
    assert_false(opens(server.receiving, length));
    tls_seal(sealer, &client.sending, TLS_DATA, text, LENGTH, record);
    tls_seal(sealer, &client.sending, TLS_DATA, text, LENGTH, record);
    assert_false(opens(server.receiving, length));
}

TEST(both_ends_change_keys_at_the_same_record)
{
    const struct traffic_keys first = client.sending;
    client.sending.sequence = server.receiving.sequence = TLS_RECORDS_PER_KEY - 2;
    for (size_t length = TLS_PLAINTEXT_MAX; length > TLS_PLAINTEXT_MAX - 4; length--) {
        const size_t sealed = tls_seal(sealer, &client.sending, TLS_DATA, text, length, record);
        assert_int_equal(tls_record_length(&server.receiving, record), sealed);
        assert_true(tls_open(sealer, &server.receiving, record, sealed, opened));
        assert_memory_equal(opened, text, length);
    }
    assert_memory_not_equal(first.material.key, client.sending.material.key,
                            sizeof first.material.key);
    assert_memory_not_equal(first.material.iv, client.sending.material.iv,
                            sizeof first.material.iv);
}

#define SHAKEN(name) cmocka_unit_test_setup_teardown(name, shake_hands, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SHAKEN(libssl_reads_our_records_across_a_change_of_keys),
        SHAKEN(we_read_the_records_of_libssl),
        SHAKEN(both_ends_take_the_best_cipher_and_each_way_has_its_own_key),
        SHAKEN(no_bit_of_a_record_can_change_and_none_can_come_twice_or_early),
        SHAKEN(both_ends_change_keys_at_the_same_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
