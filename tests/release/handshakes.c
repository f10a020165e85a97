/* Stored handshakes are read and reproduced, and those of later releases are met or refused. */
#include <sodium.h>

#include "security/security.h"
#include "stored.h"

enum { INITIATOR_KEY = 0x10, ACCEPTOR_KEY = 0x40, INITIATOR_NONCE = 0x80, ACCEPTOR_NONCE = 0xa0 };
enum { NEWEST_AT = FRAME_PREFIX + 5 };

#define SAID(name) stored("handshakes", name)

static struct identity initiator, acceptor;
static uint8_t head[HANDSHAKE_HEAD_MAX];
static struct writer out = {head, sizeof head, 0, false};

static const struct parameters initiator_parameters = {.session = 0x1122334455667788,
                                                       .epoch = 2,
                                                       .resume = 300,
                                                       .eager_limit = 32768,
                                                       .purpose = PURPOSE_BETTER_ROUTE,
                                                       .probe_mtu = true,
                                                       .providers = "shm,tcp"};

static void make_identity(struct identity *identity, uint8_t first, const char *host)
{
    OK(identity_create(identity, "the key"));
    count_up(identity->private_key, KEY_SIZE, first);
    count_up(identity->secret, SECRET_SIZE, first + KEY_SIZE);
    crypto_scalarmult_base(identity->public_key, identity->private_key);
    identity->guid = guid_of(identity->public_key);
    snprintf(identity->host, sizeof identity->host, "%s", host);
}

static int make_identities(void **state)
{
    (void)state;
    make_identity(&initiator, INITIATOR_KEY, "dialler");
    make_identity(&acceptor, ACCEPTOR_KEY, "acceptor");
    initiator.rank.number = 5;
    initiator.rank.known = true;
    return 0;
}

static struct stored part_of(const char *name, const char *part)
{
    char whole[64];
    snprintf(whole, sizeof whole, "%s.%s", name, part);
    return SAID(whole);
}

static void assert_written(struct stored entry)
{
    assert_int_equal(out.length, entry.length);
    assert_memory_equal(head, entry.bytes, entry.length);
}

static void initiate(const char *name, struct handshake handshake)
{
    const struct stored hello_ack = part_of(name, "hello_ack"), address = SAID("address");
    fix_random_bytes(INITIATOR_NONCE);
    hello_write(&handshake, &initiator, &initiator_parameters, &out);
    assert_written(part_of(name, "hello"));
    assert_int_equal(
        hello_ack_read(&handshake, &initiator, hello_ack.bytes, hello_ack.length).reason,
        REFUSAL_NONE);
    assert_memory_equal(&handshake.guid, &acceptor.guid, GUID_SIZE);
    assert_string_equal(handshake.parameters.host, "acceptor");
    assert_true(handshake.parameters.resume == 400 && !handshake.parameters.probe_mtu);
    memcpy(handshake.address, address.bytes, handshake.address_length = address.length);
    finished_write(&handshake, &out);
    assert_written(part_of(name, "finished"));
}

static void accept_hello(const char *name)
{
    const struct stored hello = part_of(name, "hello"), finished = part_of(name, "finished");
    struct handshake handshake = {0};
    const struct parameters *const heard = &handshake.parameters;
    assert_int_equal(hello_read(&handshake, &acceptor, hello.bytes, hello.length).reason,
                     REFUSAL_NONE);
    assert_true(heard->session == initiator_parameters.session && heard->epoch == 2 &&
                heard->resume == 300 && heard->eager_limit == 32768 && heard->probe_mtu &&
                heard->purpose == PURPOSE_BETTER_ROUTE && heard->rank.number == 5);
    assert_string_equal(heard->host, "dialler");
    assert_string_equal(heard->providers, "shm,tcp");

    struct parameters parameters = initiator_parameters;
    parameters.resume = 400;
    parameters.probe_mtu = false;
    fix_random_bytes(ACCEPTOR_NONCE);
    assert_true(hello_ack_write(&handshake, &acceptor, &parameters, &out));
    assert_written(part_of(name, "hello_ack"));
    assert_true(finished_read(&handshake, finished.bytes, finished.length));
    assert_stored("handshakes", "address", handshake.address, handshake.address_length);
}

static struct handshake to_acceptor(void)
{
    struct handshake handshake = {.guid = acceptor.guid};
    memcpy(handshake.secret, acceptor.secret, SECRET_SIZE);
    return handshake;
}

TEST(a_handshake_by_address_is_read_and_reproduced)
{
    initiate("by_address", to_acceptor());
    accept_hello("by_address");
}

TEST(a_handshake_by_key_is_read_and_reproduced)
{
    struct handshake handshake = {.by_key = true};
    memcpy(handshake.secret, initiator.key_secret, SECRET_SIZE);
    initiate("by_key", handshake);
    accept_hello("by_key");
}

TEST(a_later_release_that_speaks_version_1_is_welcomed)
{
    accept_hello("later");
}

static struct refusal hear(struct stored hello)
{
    return hello_read(&(struct handshake){0}, &acceptor, hello.bytes, hello.length);
}

/* So nobody on the path can lower the versions, or hide a feature that is offered. */
TEST(no_byte_of_a_hello_or_its_ack_can_be_altered)
{
    struct stored hello = SAID("later.hello"), hello_ack = SAID("by_address.hello_ack");
    struct handshake initiating = to_acceptor();
    for (size_t at = 0; at < hello.length; at++) {
        hello.bytes[at] ^= 2;
        assert_int_not_equal(hear(hello).reason, REFUSAL_NONE);
        hello.bytes[at] ^= 2;
    }
    fix_random_bytes(INITIATOR_NONCE);
    hello_write(&initiating, &initiator, &initiator_parameters, &out);
    for (size_t at = 0; at < hello_ack.length; at++) {
        struct handshake handshake = initiating;
        hello_ack.bytes[at] ^= 2;
        assert_int_not_equal(
            hello_ack_read(&handshake, &initiator, hello_ack.bytes, hello_ack.length).reason,
            REFUSAL_NONE);
        hello_ack.bytes[at] ^= 2;
    }
}

/* The acceptor sees a true hello of version 1, and the initiator then finds the transcripts unlike.
 */
TEST(a_holder_of_the_address_cannot_lower_the_versions_either)
{
    const struct stored sent = SAID("later.hello");
    const struct stored hello_acks[] = {SAID("later.hello_ack"), SAID("by_address.hello_ack")};
    assert_true(sent.bytes[NEWEST_AT] == 3 && SAID("by_address.hello").bytes[NEWEST_AT] == 1);
    for (size_t lowered = 0; lowered < 2; lowered++) {
        struct handshake handshake = to_acceptor();
        const struct stored *const hello_ack = &hello_acks[lowered];
        crypto_generichash(handshake.transcript, KEY_SIZE, sent.bytes, sent.length - TAG_SIZE,
                           (uint8_t[KEY_SIZE]){0}, KEY_SIZE);
        assert_int_equal(
            hello_ack_read(&handshake, &initiator, hello_ack->bytes, hello_ack->length).reason,
            lowered ? REFUSAL_KEY : REFUSAL_NONE);
    }
}

static void assert_lacks(struct refusal refusal, const char *feature)
{
    assert_int_equal(refusal.reason, REFUSAL_FEATURE);
    assert_string_equal(refusal.text, feature);
}

TEST(what_a_later_release_requires_is_refused_by_name)
{
    const struct stored feature = SAID("feature.refusal"), later = SAID("later.refusal");
    const struct refusal refusal = hear(SAID("requiring.hello"));
    refusal_write(&refusal, &out);
    assert_written(feature);
    assert_lacks(refusal_read(feature.bytes, feature.length), "encryption");
    assert_lacks(refusal_read(later.bytes, later.length), "certificate");
    assert_lacks(hear(SAID("admission.hello")), "admission 2");
    assert_lacks(hear(SAID("purpose.hello")), "purpose 9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_handshake_by_address_is_read_and_reproduced),
        cmocka_unit_test(a_handshake_by_key_is_read_and_reproduced),
        cmocka_unit_test(a_later_release_that_speaks_version_1_is_welcomed),
        cmocka_unit_test(no_byte_of_a_hello_or_its_ack_can_be_altered),
        cmocka_unit_test(a_holder_of_the_address_cannot_lower_the_versions_either),
        cmocka_unit_test(what_a_later_release_requires_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, make_identities, NULL);
}
