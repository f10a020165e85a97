/* Who passes the handshake, and what somebody between the two sides can do. */
#include <sodium.h>

#include "../unit/unit.h"
#include "security/security.h"

#define KEY "a-key-for-this-test"

struct flight {
    uint8_t bytes[HANDSHAKE_HEAD_MAX];
    struct writer out;
};

static struct sealer *sealer;
static struct identity alice, bob, mallory, stranger;
static struct handshake initiator, acceptor;
static struct flight hello, ack, finished;

static const struct parameters parameters = {.session = 0x1122334455667788,
                                             .epoch = 2,
                                             .resume = 300,
                                             .eager_limit = 32768,
                                             .purpose = PURPOSE_BETTER_ROUTE,
                                             .probe_mtu = true,
                                             .providers = "shm,tcp"};

static struct writer *into(struct flight *flight)
{
    flight->out = (struct writer){flight->bytes, sizeof flight->bytes, 0, false};
    return &flight->out;
}

static void begin(struct handshake *handshake, const struct identity *self)
{
    tls_end(&handshake->tls);
    *handshake = (struct handshake){self, sealer};
}

/* With no `to`, by the key. */
static void say_hello(const struct identity *from, const struct identity *to)
{
    begin(&initiator, from);
    if (to)
        initiator.guid = to->guid;
    assert_true(hello_write(&initiator, to ? to->secret : NULL, into(&hello)));
}

static struct refusal answer_as(const struct identity *self)
{
    begin(&acceptor, self);
    const struct refusal refusal = hello_read(&acceptor, hello.bytes, hello.out.length);
    return refusal.reason == REFUSAL_NONE ? hello_answer(&acceptor, into(&ack)) : refusal;
}

static enum refusal_reason answer(const struct identity *self)
{
    return answer_as(self).reason;
}

static enum refusal_reason finish(const struct parameters *own)
{
    struct address address = {.guid = initiator.self->guid};
    memcpy(address.secret, initiator.self->secret, SECRET_SIZE);
    const struct refusal refusal =
        hello_ack_read(&initiator, ack.bytes, ack.out.length, into(&finished));
    if (refusal.reason == REFUSAL_NONE)
        assert_true(finished_write(&initiator, own, &address, &finished.out));
    return refusal.reason;
}

static struct refusal admit(void)
{
    return finished_read(&acceptor, finished.bytes, finished.out.length);
}

static void assert_hidden(const void *bytes, size_t length)
{
    assert_null(memmem(hello.bytes, hello.out.length, bytes, length));
    assert_null(memmem(ack.bytes, ack.out.length, bytes, length));
    assert_null(memmem(finished.bytes, finished.out.length, bytes, length));
}

TEST(both_sides_learn_who_the_other_is_and_a_listener_does_not)
{
    for (int by_key = 0; by_key < 2; by_key++) {
        const struct parameters *const heard = &acceptor.parameters;
        say_hello(&alice, by_key ? NULL : &bob);
        assert_int_equal(answer(&bob), REFUSAL_NONE);
        assert_true(guid_is_blank(&acceptor.guid));
        assert_int_equal(finish(&parameters), REFUSAL_NONE);
        assert_int_equal(admit().reason, REFUSAL_NONE);
        assert_memory_equal(&initiator.guid, &bob.guid, GUID_SIZE);
        assert_memory_equal(&acceptor.guid, &alice.guid, GUID_SIZE);
        assert_memory_equal(address_secret(acceptor.address), alice.secret, SECRET_SIZE);
        assert_true(heard->session == parameters.session && heard->epoch == 2 &&
                    heard->resume == 300 && heard->eager_limit == 32768 && heard->probe_mtu &&
                    !heard->plain && heard->purpose == PURPOSE_BETTER_ROUTE);
        assert_string_equal(heard->providers, "shm,tcp");
        assert_true(!initiator.tls.ssl && !acceptor.tls.ssl);
        assert_hidden(alice.secret, SECRET_SIZE);
        assert_hidden(bob.secret, SECRET_SIZE);
        assert_hidden(alice.public_key, PUBLIC_KEY_SIZE);
        assert_hidden("shm,tcp", 7);
    }
}

TEST(a_wrong_key_or_secret_or_endpoint_is_named)
{
    struct identity guessed = bob;
    guessed.secret[0] ^= 1;
    say_hello(&stranger, NULL);
    assert_int_equal(answer(&bob), REFUSAL_KEY);
    say_hello(&alice, &guessed);
    assert_int_equal(answer(&bob), REFUSAL_KEY);
    say_hello(&alice, &bob);
    assert_int_equal(answer(&mallory), REFUSAL_WRONG_PEER);
    say_hello(&alice, &alice);
    assert_int_equal(answer(&alice), REFUSAL_WRONG_PEER);
    guessed = stranger;
    guessed.guid = bob.guid;
    say_hello(&guessed, NULL);
    assert_int_equal(answer(&stranger), REFUSAL_KEY); /* having no key admits nobody */
}

/* Mallory holds Bob's address, as every rank of his job does. */
TEST(a_holder_of_the_address_cannot_answer_in_its_name)
{
    struct identity posing = mallory;
    posing.guid = bob.guid;
    memcpy(posing.secret, bob.secret, SECRET_SIZE);
    say_hello(&alice, &bob);
    assert_int_equal(answer(&posing), REFUSAL_NONE);
    assert_int_equal(finish(&parameters), REFUSAL_WRONG_PEER);

    memcpy(posing.public_key, bob.public_key, PUBLIC_KEY_SIZE);
    say_hello(&alice, &bob);
    assert_int_equal(answer(&posing), REFUSAL_NONE);
    assert_int_equal(finish(&parameters), REFUSAL_GARBLED);
}

/* Mallory has a channel with each side, and passes on what Alice has signed in hers. */
TEST(a_proof_from_another_channel_is_refused)
{
    uint8_t alices_binding[TLS_BINDING_SIZE];
    say_hello(&alice, NULL);
    assert_int_equal(answer(&mallory), REFUSAL_NONE);
    memcpy(alices_binding, acceptor.binding, TLS_BINDING_SIZE);

    struct identity posing = mallory;
    posing.guid = alice.guid;
    say_hello(&posing, NULL);
    assert_int_equal(answer(&bob), REFUSAL_NONE);
    assert_int_equal(hello_ack_read(&initiator, ack.bytes, ack.out.length, into(&finished)).reason,
                     REFUSAL_NONE);
    initiator.self = &alice;
    memcpy(initiator.binding, alices_binding, TLS_BINDING_SIZE);
    assert_true(finished_write(&initiator, &parameters, &(struct address){0}, &finished.out));
    assert_int_equal(admit().reason, REFUSAL_GARBLED);
    assert_true(guid_is_blank(&acceptor.guid));
}

TEST(an_initiator_must_prove_the_guid_that_it_claims)
{
    struct identity posing = mallory;
    posing.guid = alice.guid;
    say_hello(&posing, &bob);
    assert_int_equal(answer(&bob), REFUSAL_NONE);
    assert_int_equal(finish(&parameters), REFUSAL_NONE);
    assert_int_equal(admit().reason, REFUSAL_GARBLED);
}

TEST(a_recorded_handshake_cannot_be_played_again)
{
    say_hello(&alice, &bob);
    assert_int_equal(answer(&bob), REFUSAL_NONE);
    assert_int_equal(finish(&parameters), REFUSAL_NONE);
    const struct traffic_keys first = acceptor.tls.sending;
    assert_int_equal(answer(&bob), REFUSAL_NONE);
    assert_memory_not_equal(&first, &acceptor.tls.sending, sizeof first);
    assert_int_equal(admit().reason, REFUSAL_GARBLED);
    say_hello(&alice, &bob);
    assert_int_equal(finish(&parameters), REFUSAL_GARBLED);
}

/* It must not look like a wrong key or another process either, which would end the session. */
TEST(an_altered_hello_is_garbled)
{
    say_hello(&alice, &bob);
    for (size_t at = 0; at < hello.out.length; at++) {
        hello.bytes[at] ^= 2;
        struct refusal refusal = answer_as(&bob);
        if (refusal.reason == REFUSAL_VERSION) {
            refusal_write(&refusal, into(&ack));
            refusal = refusal_read(ack.bytes, ack.out.length);
        }
        assert_int_equal(refusal.reason, REFUSAL_GARBLED);
        hello.bytes[at] ^= 2;
    }
}

TEST(an_altered_refusal_is_garbled)
{
    refusal_write(&(struct refusal){REFUSAL_WRONG_PEER}, into(&ack));
    assert_int_equal(refusal_read(ack.bytes, ack.out.length).reason, REFUSAL_WRONG_PEER);
    for (size_t bit = 0; bit < 8 * ack.out.length; bit++) {
        ack.bytes[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(refusal_read(ack.bytes, ack.out.length).reason, REFUSAL_GARBLED);
        ack.bytes[bit / 8] ^= 1 << bit % 8;
    }
}

/* TLS ignores the version in the header of its first record, which has no meaning. */
TEST(an_altered_hello_ack_or_finished_is_garbled)
{
    enum { FLIGHT_AT = FRAME_PREFIX + 2, STRIDE = 3 };
    for (size_t at = FRAME_KIND_AT;
         at == FRAME_KIND_AT || at < MAX(ack.out.length, finished.out.length); at += STRIDE) {
        for (struct flight *altered = &ack; altered; altered = altered == &ack ? &finished : NULL) {
            say_hello(&alice, &bob);
            assert_int_equal(answer(&bob), REFUSAL_NONE);
            if (altered == &finished)
                assert_int_equal(finish(&parameters), REFUSAL_NONE);
            if (at >= altered->out.length || at == FLIGHT_AT + 1 || at == FLIGHT_AT + 2)
                continue;
            altered->bytes[at] ^= 16;
            assert_int_equal(altered == &ack ? finish(&parameters) : admit().reason,
                             REFUSAL_GARBLED);
        }
    }
}

static struct refusal welcome_with(uint16_t field, const char *value)
{
    struct writer *const out = into(&ack);
    begin(&acceptor, &bob);
    welcome_write(&acceptor, &parameters, out);
    write_number(out, field, 2);
    write_number(out, strlen(value), 2);
    write_bytes(out, value, strlen(value));
    return welcome_read(&initiator, ack.bytes, out->length);
}

TEST(what_a_later_release_offers_is_skipped_and_what_it_requires_is_refused_by_name)
{
    struct parameters later = parameters;
    later.purpose = 9;
    say_hello(&alice, &bob);
    assert_int_equal(answer(&bob), REFUSAL_NONE);
    assert_int_equal(finish(&later), REFUSAL_NONE);
    assert_string_equal(admit().text, "purpose 9");
    assert_int_equal(welcome_with(900, "offered").reason, REFUSAL_NONE);
    const struct refusal refusal = welcome_with(1, "teleport");
    assert_int_equal(refusal.reason, REFUSAL_FEATURE);
    assert_string_equal(refusal.text, "teleport");
}

TEST(a_boxed_address_opens_only_for_its_receiver)
{
    uint8_t address[ADDRESS_BYTES_MAX] = "an address with its secret", opened[ADDRESS_BYTES_MAX];
    address_box(bob.secret, address, sizeof address, into(&hello));
    const struct reader box = {hello.bytes, hello.out.length, false};
    assert_null(memmem(box.at, box.left, "its secret", 10));
    assert_int_equal(address_unbox(&mallory, box, opened), 0);
    assert_int_equal(address_unbox(&bob, box, opened), sizeof address);
    assert_memory_equal(opened, address, sizeof address);
}

static int start(void **state)
{
    (void)state;
    sealer = sealer_create();
    return !sealer || identity_create(&alice, KEY) || identity_create(&bob, KEY) ||
           identity_create(&mallory, KEY) || identity_create(&stranger, "");
}

static int end(void **state)
{
    (void)state;
    tls_end(&initiator.tls);
    tls_end(&acceptor.tls);
    sealer_destroy(sealer);
    return 0;
}

TEST(an_address_without_its_secret_serves_only_where_one_was_published)
{
    struct identity published = bob, rank = bob;
    memset(published.secret, 0, SECRET_SIZE);
    say_hello(&alice, &published);
    assert_int_equal(answer(&bob), REFUSAL_KEY);
    rank.admits_by_guid = true;
    assert_int_equal(answer(&rank), REFUSAL_NONE);
    assert_true(acceptor.only_guid);
    say_hello(&alice, &bob);
    assert_int_equal(answer(&rank), REFUSAL_NONE);
    assert_false(acceptor.only_guid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_learn_who_the_other_is_and_a_listener_does_not),
        cmocka_unit_test(a_wrong_key_or_secret_or_endpoint_is_named),
        cmocka_unit_test(an_address_without_its_secret_serves_only_where_one_was_published),
        cmocka_unit_test(a_holder_of_the_address_cannot_answer_in_its_name),
        cmocka_unit_test(a_proof_from_another_channel_is_refused),
        cmocka_unit_test(an_initiator_must_prove_the_guid_that_it_claims),
        cmocka_unit_test(a_recorded_handshake_cannot_be_played_again),
        cmocka_unit_test(a_boxed_address_opens_only_for_its_receiver),
        cmocka_unit_test(an_altered_hello_is_garbled),
        cmocka_unit_test(an_altered_refusal_is_garbled),
        cmocka_unit_test(an_altered_hello_ack_or_finished_is_garbled),
        cmocka_unit_test(
            what_a_later_release_offers_is_skipped_and_what_it_requires_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, start, end);
}
