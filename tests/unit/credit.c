/* Credit under random traffic on channels that share a pool. */
#include "unit.h"

#include "session/credit.h"

TEST(the_pool_is_never_overdrawn_and_no_sender_waits_in_vain)
{
    const struct credit_terms terms = {.unit = 100, .base = 200, .widest = 2000};
    struct credit_pool pool = {.size = 4000};
    struct allowance channels[8] = {0};
    struct budget budgets[COUNT_OF(channels)] = {0};
    size_t refused = 0;
    for (int step = 0; step < 200000; step++) {
        const size_t i = random_below(COUNT_OF(channels));
        struct allowance *const channel = &channels[i];
        const uint64_t cost = 1 + random_below(100);
        if (random_below(40) == 0) {
            channel->held = 0;
        } else if (budget_covers(&budgets[i], &terms, cost)) {
            channel->spent = budgets[i].spent += cost;
            channel->held += cost;
        } else {
            assert_true(budgets[i].dry);
            refused++;
        }
        if (allowance_review(channel, &terms, &pool))
            budgets[i] = (struct budget){channel->granted, channel->spent, channel->dry};
        assert_true(pool.lent <= pool.size);
        assert_true(channel->borrowed <= pool.size / 4);
    }
    assert_true(refused > 0);
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        channels[i].held = 0;
        allowance_close(&channels[i], &pool);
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
