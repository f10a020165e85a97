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
        assert_true(channel->borrowed <= pool.size / 4);
    }
    assert_true(refused > 0);
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        channels[i].held = 0;
        credit_close(&channels[i], &pool);
    }
    assert_int_equal(pool.lent, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pool_is_never_overdrawn_and_no_sender_waits_in_vain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
