/* Channels and credit: a receiver with little room neither deadlocks nor stalls other channels. */
#include "cases.h"

enum { FLOOD = 600, STALLED = 1, FREE = 2 };

static struct op *flood[FLOOD];

static size_t size_of(size_t index)
{
    return index % 100 == 99 ? 200 * KIB : 1000 + index;
}

static void start_flood(void)
{
    for (size_t i = 0; i < FLOOD; i++)
        flood[i] = start_send(1, STALLED, i, size_of(i), NULL);
}

static void finish_flood(void)
{
    for (size_t i = 0; i < FLOOD; i++)
        finish_send(flood[i]);
}

/* Proves that the receiver ran out of room: small sends wait for nothing else. */
static void check_flood_is_held_back(void)
{
    while (poll_events(0))
        continue;
    size_t waiting = 0;
    for (size_t i = 0; i < FLOOD; i++)
        waiting += !flood[i]->done && flood[i]->length < 2 * KIB;
    CHECK(waiting > 0);
}

static void pass_a_stalled_channel(void)
{
    if (me == 0) {
        start_flood();
        for (size_t i = 0; i < 100; i++) {
            send_checked(1, FREE, i, i % 50 ? 500 : LARGE);
            recv_checked(1, FREE, i, 500);
        }
        check_flood_is_held_back();
        tell(1, "drain");
        finish_flood();
        return;
    }
    for (size_t i = 0; i < 100; i++) {
        recv_checked(0, FREE, i, i % 50 ? 500 : LARGE);
        send_checked(0, FREE, i, 500);
    }
    hear_polling(0);
    for (size_t i = 0; i < FLOOD; i++)
        finish_recv(start_recv(0, STALLED, WEFT_ANY_TAG, size_of(i), NULL), 0, i, size_of(i));
}

static void a_channel_out_of_memory_holds_up_no_other(void)
{
    pass_a_stalled_channel();
}

static void a_channel_out_of_rts_credit_holds_up_no_other(void)
{
    pass_a_stalled_channel();
}

static void receiving_in_reverse_order_does_not_deadlock(void)
{
    if (me == 0) {
        start_flood();
        exchange_with(1);
        check_flood_is_held_back();
        tell(1, "drain");
        finish_flood();
        return;
    }
    exchange_with(0);
    hear_polling(0);
    for (size_t i = FLOOD; i-- > 0;)
        recv_checked(0, STALLED, i, size_of(i));
}

static void one_sender_can_use_all_the_envelopes(void)
{
    enum { ENVELOPES = 2000 }; /* as its settings say */
    static struct op *sends[ENVELOPES];
    for (size_t i = 0; i < ENVELOPES && me == 0; i++)
        sends[i] = start_send(1, STALLED, i, 1000, NULL);
    for (size_t i = ENVELOPES; i-- > 0;) {
        if (me == 0)
            finish_send(sends[i]);
        else
            recv_checked(0, STALLED, i, 1000);
    }
}

static void credit_comes_back_as_messages_are_received(void)
{
    for (size_t i = 0; i < 2000; i++) {
        if (me == 0)
            send_checked(1, 0, i, 1000);
        else
            recv_checked(0, 0, i, 1000);
    }
    exchange_with(other);
    /* With nothing posted, this returns only if the receiver has room again. */
    if (me == 0)
        send_checked(1, 0, 1, 1000);
    meet_polling();
    if (me == 1)
        recv_checked(0, 0, 1, 1000);
}

static void all_channels_carry_messages_at_once(void)
{
    struct op *sends[WEFT_CHANNELS];
    for (uint32_t channel = 0; channel < WEFT_CHANNELS; channel++)
        sends[channel] = start_send(other, channel, 1, 200 * (size_t)channel, NULL);
    for (uint32_t channel = WEFT_CHANNELS; channel-- > 0;)
        recv_checked(other, channel, 1, 200 * (size_t)channel);
    for (uint32_t channel = 0; channel < WEFT_CHANNELS; channel++)
        finish_send(sends[channel]);
}

const struct test_case channel_cases[] = {
    CASE(a_channel_out_of_memory_holds_up_no_other, 2, .settings = "eager_memory=128KiB"),
    CASE(a_channel_out_of_rts_credit_holds_up_no_other, 2,
         .settings = "max_envelopes=64 eager_memory=0 log=off"),
    CASE(receiving_in_reverse_order_does_not_deadlock, 2, .settings = "eager_memory=128KiB"),
    CASE(one_sender_can_use_all_the_envelopes, 2, .settings = "max_envelopes=2000 eager_memory=0"),
    CASE(credit_comes_back_as_messages_are_received, 2, .settings = "eager_memory=256KiB"),
    CASE(all_channels_carry_messages_at_once, 2),
    {0},
};
