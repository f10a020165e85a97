/* Threads that take the endpoint's lock in each of its ways, to use the same plain memory. */
#include "base/lock.h"

#include <time.h>

#include "scenarios.h"

static struct lock lock;
static unsigned holders;

/* The model lets another thread run at any atomic. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_sched_yield(void);
int __wrap_nanosleep(const struct timespec *duration, struct timespec *left);

int __wrap_sched_yield(void)
{
    return 0;
}

int __wrap_nanosleep(const struct timespec *duration, struct timespec *left)
{
    (void)duration, (void)left;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void prepare(const void *variant)
{
    (void)variant;
    memset(&lock, 0, sizeof lock);
    lock.overtakings = UINT32_MAX; /* so that the first to overtake must give way */
    holders = 0;
}

static void use_and_release(void)
{
    model_check(++holders == 1);
    model_write(&holders);
    lock_is_wanted(&lock);
    holders--;
    lock_release(&lock);
}

static bool always(void)
{
    return true;
}

static void contend(unsigned thread)
{
    for (int round = 0; round < 2; round++) {
        if (thread == 0 && round == 1)
            lock_take_while(&lock, always);
        else
            lock_take(&lock);
        use_and_release();
    }
}

/* The first holds it until the second has given up spinning. */
static void starve(unsigned thread)
{
    if (thread == 1)
        model_sleep(thread);
    else if (thread > 1)
        return;
    lock_take(&lock);
    if (thread == 0)
        model_wake(1);
    while (thread == 0 && atomic_load_explicit(&lock.starving, memory_order_relaxed) == 0)
        continue;
    use_and_release();
}

const struct scenario lock_scenarios[] = {
    {"the_lock_has_one_holder_who_sees_what_the_last_wrote", prepare, contend, NULL},
    {"a_starving_thread_gets_the_lock", prepare, starve, NULL},
    {0},
};
