/* Taking a lock that other threads hold or wait for. */
#include "base/lock.h"

#include <sched.h>
#include <time.h>

enum { CALLS_PER_TURN = 64, YIELDS_BEFORE_SLEEP = 200 };

/* Takes the lock ahead of its waiters, except once in CALLS_PER_TURN. Handing it over at every call
 * would cost a context switch a message. */
static bool overtake(struct lock *lock)
{
    if (atomic_load(&lock->starving) > 0 || !lock_try(lock))
        return false;
    if (++lock->overtakings % CALLS_PER_TURN != 0)
        return true;
    lock_release(lock);
    return false;
}

static bool try_if_free(struct lock *lock)
{
    return !atomic_load(&lock->taken) && lock_try(lock);
}

/* Sleeping lets a holder of lower priority run. A sleeper would miss the short gaps between another
 * thread's calls, so the others leave the lock free for it. */
static void sleep_until_taken(struct lock *lock)
{
    atomic_fetch_add(&lock->starving, 1);
    while (!try_if_free(lock))
        nanosleep(&(struct timespec){0, 1}, NULL); /* as briefly as the kernel allows */
    atomic_fetch_sub(&lock->starving, 1);
}

void lock_take_contended(struct lock *lock)
{
    if (overtake(lock))
        return;
    /* Earlier waiters go first. */
    if (atomic_fetch_add(&lock->waiters, 1) > 0)
        sched_yield();
    for (unsigned yields = 0; atomic_load(&lock->starving) > 0 || !try_if_free(lock); yields++) {
        if (yields == YIELDS_BEFORE_SLEEP) {
            sleep_until_taken(lock);
            break;
        }
        sched_yield();
    }
    atomic_fetch_sub(&lock->waiters, 1);
}

bool lock_take_while(struct lock *lock, bool (*wait)(void))
{
    bool taken;
    atomic_fetch_add(&lock->waiters, 1);
    atomic_fetch_add(&lock->starving, 1);
    while (!(taken = try_if_free(lock)) && wait())
        continue;
    atomic_fetch_sub(&lock->starving, 1);
    atomic_fetch_sub(&lock->waiters, 1);
    return taken;
}
