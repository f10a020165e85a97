/* The shortcuts that bursts take, which must change no outcome. */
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
    exchange_with(other);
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

const struct test_case shortcut_cases[] = {
    CASE(a_mixed_burst_finds_its_receives, 2),
    {0},
};
