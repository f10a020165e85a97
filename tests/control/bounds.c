/* One peer cannot hurt the others: max_queued, max_active and regions for one peer. */
#include "control.h"

enum { LENGTH = 1000, SENDS = 2000 };

static uint64_t handled;

static void on_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, handled++);
    pattern_check(data, message->length, message->tag);
    expect_carried(message->peer, 0, message->length);
}

static int send_quietly(uint64_t tag)
{
    uint8_t data[LENGTH];
    pattern_fill(data, sizeof data, tag);
    return weft_send_active(ep, 1, 0, tag, &(struct iovec){data, sizeof data}, 1,
                            OPTIONS(WEFT_QUIET), NULL);
}

static void sends_to_a_frozen_peer_stop_at_the_bound(void)
{
    struct region region = region_share(8, WEFT_ACCESS_ALL);
    if (me != 2)
        exchange_with(other);
    if (me == 0) {
        uint64_t sent = 0;
        const uint64_t memory = counts_of(ep, WEFT_ANY_PEER).memory;
        for (int i = 0; i < SENDS; i++)
            sent += send_quietly(sent) == WEFT_OK;
        CHECK_ERROR(send_quietly(sent), WEFT_ERR_FULL, "max_queued is 262144");
        CHECK_STATUS(weft_isend(ep, 1, 0, 0, NULL, 0, NULL, NULL), WEFT_ERR_FULL);
        CHECK_STATUS(weft_put(ep, 1, region.key, 0, NULL, 0, NULL, NULL), WEFT_ERR_FULL);
        const weft_counts counts = counts_of(ep, 1);
        CHECK(counts.queued_bytes >= 256 * KIB && counts.queued_bytes < 260 * KIB);
        CHECK(counts.queued_operations < sent && counts.blocked_ns > 0);
        CHECK_LE(counts.memory, memory + MIB);
        exchange_with(2);
        poll_events(0);
        CHECK_EQ(count_events(WEFT_EVENT_ROOM, 1), 0);
        tell_number(1, sent + 1);
        take_event(WEFT_EVENT_ROOM, 1);
        CHECK_OK(send_quietly(sent));
    } else if (me == 1) {
        const uint64_t sent = hear_number(0);
        CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
        UNTIL(handled == sent, poll_events(100));
    } else {
        exchange_with(0);
    }
    region_end(&region);
    CHECK_EQ(count_events(WEFT_EVENT_ROOM, 1), 0);
}

static void one_message_may_exceed_the_bound(void)
{
    if (me == 0)
        finish_send(start_send(1, 0, 1, LARGE, NULL));
    else
        recv_checked(0, 0, 1, LARGE);
}

static void an_active_message_past_the_limit_is_refused(void)
{
    static const size_t lengths[] = {4097, LARGE, 4096};
    if (me == 1) {
        CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
        UNTIL(handled == 1, poll_events(100));
        CHECK_LE(report_of(ep, 0).bytes_received, 16 * KIB);
        return;
    }
    for (size_t i = 0; i < COUNT(lengths); i++) {
        struct op *const op = op_new();
        op->buffer = pattern_new(op->length = lengths[i], 0);
        CHECK_OK(
            weft_send_active(ep, 1, 0, 0, &(struct iovec){op->buffer, op->length}, 1, NULL, op));
        finish(op, WEFT_EVENT_SEND, op->length > 4096 ? WEFT_ERR_TOO_LONG : WEFT_OK);
        if (op->length > 4096)
            CHECK_TEXT(op->error, "takes active messages of up to 4096 bytes");
    }
}

static void count_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    pattern_check(data, message->length, 0);
    expect_carried(message->peer, 0, message->length);
    handled++;
}

static void channels_without_a_handler_share_one_bound(void)
{
    enum { CHANNELS = 40, SIZE = 256 << 10 };
    if (me == 0) {
        const struct iovec part = {pattern_new(SIZE, 0), SIZE};
        for (uint32_t channel = 0; channel < CHANNELS; channel++)
            CHECK_OK(weft_send_active(ep, 1, channel, 0, &part, 1, OPTIONS(WEFT_QUIET), NULL));
        free(part.iov_base);
        return;
    }
    UNTIL(counts_of(ep, 0).unreceived == CHANNELS, poll_events(1));
    CHECK_LE(counts_of(ep, 0).memory, CHANNELS * SIZE / 2);
    for (uint32_t channel = 0; channel < CHANNELS; channel++)
        CHECK_OK(weft_set_handler(ep, channel, count_message, NULL));
    UNTIL(handled == CHANNELS, poll_events(100));
}

static void a_region_for_one_peer_is_closed_to_the_others(void)
{
    weft_key key;
    if (me == 0) {
        uint8_t *const base = blank_new(LARGE);
        const uint32_t access = WEFT_ACCESS_ALL | WEFT_ACCESS_ONE_PEER;
        weft_memory memory = {sizeof memory, .peer = 7};
        CHECK_ERROR(weft_register(ep, base, 1, access, &memory, &key), WEFT_ERR_ARGUMENT,
                    "no peer 7");
        CHECK_STATUS(weft_register(ep, base, 1, access, NULL, &key), WEFT_ERR_ARGUMENT);
        memory.peer = 1;
        CHECK_STATUS(weft_register(ep, base, 1, WEFT_ACCESS_ALL, &memory, &key), WEFT_ERR_ARGUMENT);
        CHECK_OK(weft_register(ep, base, LARGE, access, &memory, &key));
        tell_number(1, key);
        CHECK_TEXT(hear_polling(1), "done");
        tell_number(2, key);
        CHECK_TEXT(hear_polling(2), "done");
        CHECK_OK(weft_deregister(ep, key));
        pattern_check(base, LARGE, LARGE);
        free(base);
        return;
    }
    key = hear_number(0);
    if (me == 1) {
        finish_put(start_put(0, key, 0, LARGE, NULL));
    } else {
        finish(start_put(0, key, 0, 100, NULL), WEFT_EVENT_PUT, WEFT_ERR_KEY);
        finish(start_get(0, key, 0, LARGE), WEFT_EVENT_GET, WEFT_ERR_KEY);
        finish(start_atomic(0, key, 0, WEFT_ADD64, 1, 0), WEFT_EVENT_ATOMIC, WEFT_ERR_KEY);
    }
    tell(0, "done");
}

const struct test_case bound_cases[] = {
    CASE(sends_to_a_frozen_peer_stop_at_the_bound, 3, 0, NULL, {"max_queued=256K", FROZEN}),
    CASE(one_message_may_exceed_the_bound, 2, 0, "max_queued=1"),
    CASE(an_active_message_past_the_limit_is_refused, 2, 0, NULL, {[1] = "max_active=4K"}),
    CASE(channels_without_a_handler_share_one_bound, 2, 0, "eager_memory=1M"),
    CASE(a_region_for_one_peer_is_closed_to_the_others, 3),
    {0},
};
