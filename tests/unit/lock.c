/* The lock excludes, also while its favour is given and revoked, and starves nobody. */
#include "unit.h"

#include "base/lock.h"
#include "base/timers.h"

enum { ROUNDS = 50, TAKES = 1000 };

static struct lock lock;
static uint64_t count;

static void *take_often(void *unused)
{
    for (int i = 0; i < TAKES; i++) {
        lock_take(&lock);
        count++;
        lock_give(&lock);
    }
    return unused;
}

static void *borrow_often(void *unused)
{
    for (int i = 0; i < TAKES; i++) {
        if (!lock_borrow(&lock, false))
            lock_borrow(&lock, true);
        count++;
        lock_give(&lock);
    }
    return unused;
}

TEST(no_update_is_lost_when_the_favour_is_revoked)
{
    lock_init(&lock);
    lock_allow_favour(&lock);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t taker, borrower;
        take_often(NULL);
        assert_int_equal(atomic_load(&lock.favoured) != 0, lock.may_favour);
        /* Held, so that the others meet the favourite inside. */
        lock_take(&lock);
        assert_int_equal(pthread_create(&taker, NULL, take_often, NULL), 0);
        assert_int_equal(pthread_create(&borrower, NULL, borrow_often, NULL), 0);
        while (!lock_is_wanted(&lock))
            sched_yield();
        assert_int_equal(count, (round * 4 + 1) * TAKES);
        lock_give(&lock);
        take_often(NULL);
        pthread_join(taker, NULL);
        pthread_join(borrower, NULL);
    }
    assert_int_equal(count, ROUNDS * 4 * TAKES);
}

static void *take_once(void *unused)
{
    lock_take(&lock);
    count++;
    lock_give(&lock);
    return unused;
}

/* If the other gets no core, the holder comes to starve too, and may then go first. */
TEST(a_long_wait_ends_the_holders_turn)
{
    lock_init(&lock);
    for (int round = 0; round < 10; round++) {
        pthread_t waiter;
        lock_take(&lock);
        count = 0;
        assert_int_equal(pthread_create(&waiter, NULL, take_once, NULL), 0);
        while (atomic_load(&lock.starving) == 0)
            sched_yield();
        const uint64_t before = clock_now();
        lock_give(&lock);
        lock_take(&lock);
        const bool gave_way = count == 1 || clock_now() - before >= MILLISECOND;
        lock_give(&lock);
        pthread_join(waiter, NULL);
        assert_true(gave_way);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_update_is_lost_when_the_favour_is_revoked),
        cmocka_unit_test(a_long_wait_ends_the_holders_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
