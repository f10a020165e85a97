/* Credit under random traffic on channels that share a pool. */
#include "unit.h"

#include "session/credit.h"

TEST(the_pool_is_never_overdrawn_and_no_sender_waits_in_vain)
{
    const struct credit_limits limits = {.unit = 100, .base = 200, .max_window = 2000};
    struct credit_pool pool = {.size = 4000};
    struct rx_credit channels[8] = {0};
    struct tx_credit senders[COUNT_OF(channels)] = {0};
    size_t refused = 0;
    for (int step = 0; step < 200000; step++) {
        const size_t i = random_below(COUNT_OF(channels));
        struct rx_credit *const channel = &channels[i];
        const uint64_t cost = 1 + random_below(100);
        if (random_below(40) == 0) {
            channel->held = 0;
        } else if (senders[i].spent + cost <= limits.base + senders[i].granted) {
            channel->spent = senders[i].spent += cost;
            channel->held += cost;
        } else {
            assert_true(senders[i].exhausted);
            refused++;
        }
        if (credit_update(channel, &limits, &pool))
            senders[i] = (struct tx_credit){channel->granted, channel->spent, channel->exhausted};
        assert_true(pool.lent <= pool.size);
    }
    assert_true(refused > 0);
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        channels[i].held = 0;
        credit_close(&channels[i], &pool);
    }
    assert_int_equal(pool.lent, 0);
}

/* Sends up to `count` messages that cost 1, and returns how many there was credit for. */
static uint64_t offer(struct rx_credit *channel, const struct credit_limits *limits,
                      struct credit_pool *pool, uint64_t count, bool received)
{
    uint64_t sent = 0;
    for (; sent < count && credit_available(channel, limits) > 0; sent++) {
        channel->spent++;
        channel->held += !received;
        if (credit_is_low(channel, limits))
            credit_update(channel, limits, pool);
    }
    return sent;
}

TEST(one_sender_can_fill_the_pool_and_the_others_go_on)
{
    const struct credit_limits limits = {.unit = 1, .base = 16, .max_window = 1000};
    for (uint64_t size = 100000; size <= 1000000; size *= 10) {
        struct credit_pool pool = {.size = size};
        struct rx_credit stalled = {0}, other = {0};
        assert_int_equal(offer(&stalled, &limits, &pool, 2 * size, false), size + limits.base);
        assert_true(stalled.exhausted);
        assert_int_equal(offer(&other, &limits, &pool, size, true), size);
        assert_int_equal(offer(&other, &limits, &pool, size, false), limits.base);
        assert_int_equal(pool.lent, size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pool_is_never_overdrawn_and_no_sender_waits_in_vain),
        cmocka_unit_test(one_sender_can_fill_the_pool_and_the_others_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
