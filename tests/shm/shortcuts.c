/* The shortcuts that bursts and tight loops take, which must change no outcome. */
#include "harness.h"

enum { MESSAGES = 300 };

static uint32_t channel_of(size_t i)
{
    return i / 50 % 2;
}

static size_t length_of(size_t i)
{
    return i % 41;
}

static bool has_immediate(size_t i)
{
    return i % 11 == 0;
}

static bool is_received_late(size_t i)
{
    return i % 13 == 0;
}

static struct op *start_one(size_t i)
{
    if (me == 0)
        return start_send(1, channel_of(i), i, length_of(i),
                          OPTIONS(.flags = has_immediate(i) ? WEFT_IMMEDIATE : 0, .immediate = i));
    const size_t capacity = i % 7 == 0 ? length_of(i) / 2 : length_of(i);
    return start_recv(i % 5 ? 0 : WEFT_ANY_PEER, channel_of(i), i, capacity, NULL);
}

static void send_burst(void)
{
    struct op *ops[MESSAGES];
    meet_polling();
    for (size_t i = 0; i < MESSAGES; i++)
        ops[i] = start_one(i);
    for (size_t i = 0; i < MESSAGES; i++)
        finish_send(ops[i]);
}

/* Other channels, flags, short buffers and missing receives each interrupt a run of plain ones. */
static void a_mixed_burst_finds_its_receives(void)
{
    struct op *ops[MESSAGES];
    greet(other);
    if (me == 0) {
        send_burst();
        return;
    }
    for (size_t i = 0; i < MESSAGES; i++)
        ops[i] = is_received_late(i) ? NULL : start_one(i);
    meet_polling();
    await(ops[MESSAGES - 2]);
    for (size_t i = 0; i < MESSAGES; i++) {
        struct op *const op = ops[i] ? ops[i] : start_one(i);
        finish_recv(op, 0, i, length_of(i));
        CHECK_EQ(op->event.channel, channel_of(i));
        CHECK_EQ(op->event.value, has_immediate(i) ? i : 0);
    }
}

/* Sockets are looked at only when that is due, by the same time as timers are run. */
static void the_first_poll_after_a_pause_knows_the_time(void)
{
    enum { DIALLERS = 6, TIGHT_POLLS = 20000 };
    weft_endpoint *const busy = open_endpoint("keeper=off"), *diallers[DIALLERS];
    weft_event event;
    for (size_t i = 0; i < DIALLERS; i++) {
        for (size_t poll = 0; poll < TIGHT_POLLS + i; poll++)
            CHECK_OK(weft_poll(busy, NULL, 0, 0));
        const uint64_t links = counter(busy, "links");
        diallers[i] = open_endpoint("keeper=off close_timeout=10ms");
        const weft_peer peer = add_endpoint(diallers[i], busy);
        CHECK_OK(weft_irecv(diallers[i], peer, 0, 1, NULL, 0, NULL, NULL));
        UNTIL(counter(diallers[i], "links") == 1, weft_poll(diallers[i], &event, 1, 1));
        nap_ms(25); /* longer than any tick of the coarse clock */
        CHECK_OK(weft_poll(busy, NULL, 0, 0));
        CHECK_EQ(counter(busy, "links"), links + 1);
    }
    for (size_t i = 0; i < DIALLERS; i++)
        CHECK_OK(weft_close(diallers[i]));
    CHECK_OK(weft_close(busy));
}

const struct test_case shortcut_cases[] = {
    CASE(a_mixed_burst_finds_its_receives, 2),
    CASE(the_first_poll_after_a_pause_knows_the_time, 1, CASE_BARE),
    {0},
};
