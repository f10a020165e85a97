/* An endpoint takes each side of the stored conversations in turn, so it reads every frame and
 * reproduces it. The lower GUID starts the operations. */
#include <errno.h>

#include "stand_in.h"

#define AT(side, call) (real == (side) ? (void)(call) : (void)0)
#define WITH(bits) (&(weft_options){sizeof(weft_options), bits, .immediate = IMMEDIATE})
#define ON_BOTH_SIDES(name, ...)                                                                   \
    static void name##_script(void);                                                               \
    TEST(name)                                                                                     \
    {                                                                                              \
        for (enum side side = LOW; side <= HIGH; side++) {                                         \
            memset(letters, 'a', sizeof letters);                                                  \
            memset(blank, 0, sizeof blank);                                                        \
            stand_in_attach(side, (struct options){__VA_ARGS__});                                  \
            name##_script();                                                                       \
            stand_in_end();                                                                        \
        }                                                                                          \
    }                                                                                              \
    static void name##_script(void)

enum { CHANNEL = 3, TAG = 7, IMMEDIATE = 0xabcd, SIZE = 8192 };

static _Alignas(uint64_t) char letters[SIZE], blank[SIZE];

static void succeeds(enum weft_event_kind kind)
{
    expect_event(kind, WEFT_OK);
}

static void assert_filled(const char *at, size_t length)
{
    assert_memory_equal(at, letters, length);
    assert_true(at + length == blank + SIZE || at[length] == 0);
}

static weft_event receive(uint32_t channel, uint64_t tag, const char *text)
{
    char got[32] = "";
    OK(weft_irecv(ep, PEER, channel, tag, got, sizeof got - 1, NULL, NULL));
    const weft_event event = expect_event(WEFT_EVENT_RECV, WEFT_OK);
    assert_string_equal(got, text);
    return event;
}

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    assert_true(message->tag == 8 && message->value == IMMEDIATE);
    memcpy(blank, data, message->length);
}

ON_BOTH_SIDES(small_messages_and_a_goodbye, 0)
{
    AT(LOW, OK(weft_send(ep, PEER, CHANNEL, 0x1122334455667788, "hello", 5)));
    pass(LOW, "small.plain");
    AT(HIGH, receive(CHANNEL, 0x1122334455667788, "hello"));

    AT(HIGH, OK(weft_isend(ep, PEER, 4, TAG, "world", 5, WITH(WEFT_IMMEDIATE), NULL)));
    pass(HIGH, "small.immediate");
    AT(HIGH, succeeds(WEFT_EVENT_SEND));
    AT(LOW, assert_int_equal(receive(4, TAG, "world").value, IMMEDIATE));

    OK(weft_set_handler(ep, 255, on_active, NULL));
    AT(LOW, OK(weft_send_active(ep, PEER, 255, 8, &(struct iovec){"handle", 6}, 1,
                                WITH(WEFT_IMMEDIATE), NULL)));
    pass(LOW, "small.active");
    AT(HIGH, assert_string_equal(blank, "handle"));

    AT(LOW, OK(weft_peer_remove(ep, PEER)));
    pass(LOW, "small.goodbye");
    pass(HIGH, "small.acknowledgement");
    AT(HIGH, succeeds(WEFT_EVENT_PEER_LEFT));
}

ON_BOTH_SIDES(credit, 0)
{
    enum { COST = 16 + 256 };
    for (size_t i = 0; i < 3; i++)
        AT(HIGH, OK(weft_irecv(ep, PEER, CHANNEL, TAG, blank + 16 * i, 16, NULL, NULL)));
    AT(LOW, OK(weft_send(ep, PEER, CHANNEL, TAG, letters, 16)));
    pass(LOW, "credit.first");
    AT(LOW, OK(weft_send(ep, PEER, CHANNEL, TAG, letters, 16)));
    pass(LOW, "credit.second");
    for (size_t i = 0; i < 2; i++)
        AT(LOW, OK(weft_isend(ep, PEER, CHANNEL, TAG, letters, 16, NULL, NULL)));
    AT(LOW, expect_silence());

    AT(LOW, set_word("granted", COST));
    pass(HIGH, "credit.grant");
    assert_true(word("granted") >= COST);
    pass(LOW, "credit.third");
    AT(LOW, expect_silence());
    AT(HIGH, assert_filled(blank, 48));
}

static void start_message(size_t length)
{
    AT(LOW, OK(weft_isend(ep, PEER, CHANNEL, TAG, letters, length, NULL, NULL)));
    AT(HIGH, OK(weft_irecv(ep, PEER, CHANNEL, TAG, blank, SIZE, NULL, NULL)));
}

static void finish_message(size_t length)
{
    assert_int_equal(expect_event(real == LOW ? WEFT_EVENT_SEND : WEFT_EVENT_RECV, WEFT_OK).length,
                     length);
    AT(HIGH, assert_filled(blank, length));
}

/* On a link with any ability, nothing is pushed. */
ON_BOTH_SIDES(a_large_message, WEFT_FENCES)
{
    start_message(20);
    pass(LOW, "large.rts");
    pass(HIGH, "large.cts");
    pass(LOW, "large.chunk");
    pass(HIGH, "large.reply");
    finish_message(20);
}

ON_BOTH_SIDES(a_canceled_message, WEFT_FENCES)
{
    weft_event found;
    AT(LOW, OK(weft_isend(ep, PEER, CHANNEL, TAG, letters, 20, NULL, letters)));
    pass(LOW, "large.rts");
    AT(HIGH, assert_int_equal(weft_probe(ep, PEER, CHANNEL, TAG, NULL, 0, &found), 1));
    AT(LOW, OK(weft_cancel(ep, letters)));
    pass(LOW, "cancel");
    AT(LOW, expect_event(WEFT_EVENT_SEND, WEFT_ERR_CANCELED));
    AT(HIGH, assert_int_equal(weft_probe(ep, PEER, CHANNEL, TAG, NULL, 0, &found), 0));
}

ON_BOTH_SIDES(a_pushed_message, 0)
{
    start_message(20);
    pass(LOW, "pushed.rts");
    pass(LOW, "pushed.push");
    pass(HIGH, "pushed.reply");
    finish_message(20);
}

ON_BOTH_SIDES(a_push_that_misses, 0)
{
    AT(LOW, start_message(20));
    pass(LOW, "missed.rts");
    pass(LOW, "missed.push");
    AT(HIGH, start_message(20));
    pass(HIGH, "missed.cts");
    pass(LOW, "missed.chunk");
    pass(HIGH, "missed.reply");
    finish_message(20);
}

ON_BOTH_SIDES(a_zero_copy_message, WEFT_FENCES)
{
    start_message(ZERO_COPY_FROM);
    pass(LOW, "zero_copy.rts");
    pass(HIGH, "zero_copy.cts");
    pass(LOW, "zero_copy.chunk");
    pass(HIGH, "zero_copy.reply");
    pass(LOW, "zero_copy.fin");
    finish_message(ZERO_COPY_FROM);
}

ON_BOTH_SIDES(a_delivered_message, 0)
{
    AT(LOW, OK(weft_isend(ep, PEER, CHANNEL, TAG, "hello", 5, WITH(WEFT_DELIVERED), NULL)));
    pass(LOW, "delivered.small");
    pass(HIGH, "delivered.reply");
    AT(LOW, succeeds(WEFT_EVENT_SEND));
    AT(HIGH, receive(CHANNEL, TAG, "hello"));
}

ON_BOTH_SIDES(a_buffered_message, WEFT_FENCES)
{
    AT(LOW,
       OK(weft_isend(ep, PEER, CHANNEL, TAG, letters, ZERO_COPY_FROM, WITH(WEFT_DELIVERED), NULL)));
    pass(LOW, "buffered.rts");
    pass(HIGH, "zero_copy.cts");
    pass(LOW, "zero_copy.chunk");
    pass(HIGH, "zero_copy.reply");
    pass(LOW, "buffered.fin");
    pass(HIGH, "buffered.reply");
    AT(HIGH, start_message(ZERO_COPY_FROM));
    finish_message(ZERO_COPY_FROM);
}

ON_BOTH_SIDES(a_copied_message, WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_FENCES | WEFT_COPIES_BY_CPU)
{
    start_message(SIZE);
    pass(LOW, "copied.rts");
    pass(HIGH, "copied.cts");
    pass(LOW, "copied.fetch");
    AT(LOW, assert_ptr_equal(end_copy(true, SIZE / 2, SIZE / 2, 0), letters + SIZE / 2));
    AT(HIGH, assert_ptr_equal(end_copy(false, 0, SIZE / 2, 0), blank));
    memcpy(blank, letters, SIZE); /* as the two copies would */
    pass(LOW, "copied.written");
    pass(HIGH, "copied.reply");
    finish_message(SIZE);
}

ON_BOTH_SIDES(a_message_whose_copy_fails, WEFT_CAN_WRITE | WEFT_FENCES)
{
    start_message(20);
    pass(LOW, "uncopied.rts");
    pass(HIGH, "uncopied.cts");
    AT(LOW, end_copy(true, 0, 20, EFAULT));
    pass(LOW, "uncopied.again");
    pass(HIGH, "uncopied.second_cts");
    pass(LOW, "uncopied.chunk");
    pass(HIGH, "uncopied.reply");
    finish_message(20);
}

static weft_key share(char *memory)
{
    weft_key key = word("key");
    AT(HIGH, OK(weft_register(ep, memory, SIZE, WEFT_ACCESS_ALL, NULL, &key)));
    set_word("key", key);
    return key;
}

ON_BOTH_SIDES(small_and_large_puts, 0)
{
    const weft_key key = share(blank);
    AT(LOW, OK(weft_put(ep, PEER, key, 8, "hello", 5, WITH(WEFT_NOTIFY), NULL)));
    pass(LOW, "put.small");
    pass(HIGH, "put.small_reply");
    AT(LOW, succeeds(WEFT_EVENT_PUT));
    AT(HIGH, assert_int_equal(expect_event(WEFT_EVENT_NOTICE, WEFT_OK).value, IMMEDIATE));
    AT(HIGH, assert_string_equal(blank + 8, "hello"));

    AT(LOW, OK(weft_put(ep, PEER, key, 16, letters, 20, NULL, NULL)));
    pass(LOW, "put.large");
    pass(HIGH, "put.cts");
    pass(LOW, "put.chunk");
    pass(HIGH, "put.reply");
    AT(LOW, succeeds(WEFT_EVENT_PUT));
    AT(HIGH, assert_filled(blank + 16, 20));
}

ON_BOTH_SIDES(small_large_and_refused_gets, 0)
{
    const weft_key key = share(letters);
    AT(LOW, OK(weft_get(ep, PEER, key, 8, blank, 4096, NULL, NULL)));
    pass(LOW, "get.small");
    pass(HIGH, "get.small_reply");
    AT(LOW, (succeeds(WEFT_EVENT_GET), assert_filled(blank, 4096)));

    memset(blank, 0, SIZE);
    AT(LOW, OK(weft_get(ep, PEER, key, 8, blank, 4097, NULL, NULL)));
    pass(LOW, "get.large");
    pass(HIGH, "get.chunk");
    pass(LOW, "get.reply");
    AT(LOW, (succeeds(WEFT_EVENT_GET), assert_filled(blank, 4097)));

    AT(LOW, OK(weft_get(ep, PEER, key, SIZE - 2, blank, 5, NULL, NULL)));
    pass(LOW, "get.outside");
    pass(HIGH, "get.refusal");
    AT(LOW, expect_event(WEFT_EVENT_GET, WEFT_ERR_RANGE));
}

ON_BOTH_SIDES(an_atomic, 0)
{
    const uint64_t before = 0x6161616161616161, after = 42;
    const weft_key key = share(letters);
    AT(LOW,
       OK(weft_atomic(ep, PEER, key, 8, WEFT_COMPARE_SWAP64, after, before, NULL, NULL, NULL)));
    pass(LOW, "atomic.request");
    pass(HIGH, "atomic.reply");
    AT(LOW, assert_int_equal(expect_event(WEFT_EVENT_ATOMIC, WEFT_OK).value, before));
    AT(HIGH, assert_memory_equal(letters + 8, &after, sizeof after));
}

ON_BOTH_SIDES(a_grant_and_its_revocation, WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_ONE_SIDED)
{
    const weft_key key = share(blank);
    AT(LOW, OK(weft_put(ep, PEER, key, 8, "hello", 5, NULL, NULL)));
    pass(LOW, "rkey.put");
    pass(HIGH, "rkey.reply");
    if (real == LOW) {
        succeeds(WEFT_EVENT_PUT);
        OK(weft_put(ep, PEER, key, 24, letters, 5, NULL, NULL));
        assert_ptr_equal(end_copy(true, 24, 5, 0), letters);
        succeeds(WEFT_EVENT_PUT);
    }
    AT(HIGH, OK(weft_deregister(ep, key)));
    pass(HIGH, "rkey.revoke");
    AT(LOW, OK(weft_put(ep, PEER, key, 8, "hello", 5, NULL, NULL)));
    pass(LOW, "rkey.stale_put");
    pass(HIGH, "rkey.refusal");
    AT(LOW, expect_event(WEFT_EVENT_PUT, WEFT_ERR_KEY));
}

/* It is for the stand-in, so the endpoint passes it on to where it came from. */
ON_BOTH_SIDES(a_call, 0)
{
    pass(real == LOW ? HIGH : LOW, "call");
    pass(real, "call");
}

static void assert_carried_by(const char *provider)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    OK(weft_peer_info(ep, PEER, &report));
    assert_int_equal(report.state, WEFT_PEER_CONNECTED);
    assert_string_equal(report.provider, provider);
}

TEST(a_probe_and_an_offer)
{
    for (enum side side = LOW; side <= HIGH; side++) {
        stand_in_connect(side, (struct options){.probes = true, .offers = true});
        pass(LOW, "probe");
        pass(HIGH, "echo");
        pass(LOW, "offer");
        pass(HIGH, "answer");
        pass_on(1, LOW, "probe");
        pass_on(1, HIGH, "echo");
        pass_on(1, LOW, "attach");
        assert_carried_by("offered");
        stand_in_end();
    }
}

/* When to send the next two is the sender's own affair, so they are only read. */
TEST(a_rail_and_an_eviction)
{
    memset(blank, 0, SIZE);
    memset(letters, 'a', SIZE);
    stand_in_attach(HIGH, (struct options){0});
    stand_in_connect_rail();
    pass_on(1, LOW, "probe");
    pass_on(1, HIGH, "echo");
    pass_on(1, LOW, "rail");
    start_message(20);
    pass(LOW, "large.rts");
    pass(HIGH, "large.cts");
    pass_on(1, LOW, "large.chunk");
    finish_message(20);

    stand_in_attach(HIGH, (struct options){0});
    pass(LOW, "evict.request");
    expect_disconnect();
    assert_carried_by("dialled");
    stand_in_end();
}

TEST(a_later_record_is_skipped_only_if_its_type_allows)
{
    stand_in_attach(HIGH, (struct options){0});
    pass(LOW, "later.skippable");
    receive(CHANNEL, TAG, "hello");
    pass(LOW, "later.unskippable");
    expect_event(WEFT_EVENT_PEER_LOST, WEFT_ERR_PEER_LOST);
    stand_in_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_messages_and_a_goodbye),
        cmocka_unit_test(credit),
        cmocka_unit_test(a_large_message),
        cmocka_unit_test(a_canceled_message),
        cmocka_unit_test(a_pushed_message),
        cmocka_unit_test(a_push_that_misses),
        cmocka_unit_test(a_zero_copy_message),
        cmocka_unit_test(a_delivered_message),
        cmocka_unit_test(a_buffered_message),
        cmocka_unit_test(a_copied_message),
        cmocka_unit_test(a_message_whose_copy_fails),
        cmocka_unit_test(small_and_large_puts),
        cmocka_unit_test(small_large_and_refused_gets),
        cmocka_unit_test(an_atomic),
        cmocka_unit_test(a_grant_and_its_revocation),
        cmocka_unit_test(a_call),
        cmocka_unit_test(a_probe_and_an_offer),
        cmocka_unit_test(a_rail_and_an_eviction),
        cmocka_unit_test(a_later_record_is_skipped_only_if_its_type_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
