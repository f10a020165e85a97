/* The lock excludes, and starves nobody. */
#include "unit.h"

#include <unistd.h>

enum { THREADS = 4, TAKES = 100000 };

static struct lock lock;
static uint64_t count;

static void *take_often(void *tries_first)
{
    for (int i = 0; i < TAKES; i++) {
        if (!tries_first || !lock_try(&lock))
            lock_take(&lock);
        count++;
        lock_release(&lock);
    }
    return NULL;
}

TEST(no_update_is_lost)
{
    pthread_t threads[THREADS];
    /* Held, so that the threads contend from the start. */
    lock_take(&lock);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, take_often, i % 2 ? &lock : NULL), 0);
    while (atomic_load(&lock.waiters) < THREADS)
        sched_yield();
    assert_int_equal(count, 0);
    lock_release(&lock);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(count, THREADS * TAKES);
}

static void *take_once(void *unused)
{
    lock_take(&lock);
    count++;
    lock_release(&lock);
    return unused;
}

/* If the waiter gets no CPU for long, the holder starves too, and may then go first. */
TEST(a_starving_waiter_goes_before_the_holders_next_call)
{
    enum { ROUNDS = 10 };
    int went_first = 0;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t waiter;
        lock_take(&lock);
        count = 0;
        assert_int_equal(pthread_create(&waiter, NULL, take_once, NULL), 0);
        while (atomic_load(&lock.starving) == 0)
            usleep(100);
        lock_release(&lock);
        lock_take(&lock);
        went_first += count == 1;
        lock_release(&lock);
        pthread_join(waiter, NULL);
    }
    assert_true(went_first >= ROUNDS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_update_is_lost),
        cmocka_unit_test(a_starving_waiter_goes_before_the_holders_next_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
