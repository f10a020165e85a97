/* Taking a lock from under its favoured thread, or from another. */
#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/timers.h"

#define LONG_WAIT MILLISECOND
enum { FAVOUR_AFTER = 256, TURN = 64 };

void lock_init(struct lock *lock)
{
    *lock = (struct lock){0};
}

void lock_allow_favour(struct lock *lock)
{
    lock->may_favour =
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

/* Sleeping in the end lets a holder of lower priority run. */
static void back_off(uint32_t *tries)
{
    enum { YIELDS = 200 };
    if (++*tries < YIELDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){0, 20 * MICROSECOND}, NULL);
}

static bool grab(struct lock *lock)
{
    return !atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);
}

/* After the barrier, either the favourite has seen its favour end, or we see it inside. */
static void end_favour(struct lock *lock)
{
    atomic_fetch_add(&lock->contenders, 1);
    atomic_store(&lock->favoured, 0);
    syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
    for (uint32_t tries = 0; atomic_load(&lock->favourite_inside);)
        back_off(&tries);
    atomic_fetch_sub(&lock->contenders, 1);
}

static void enter(struct lock *lock)
{
    const uintptr_t self = lock_thread();
    if (atomic_load_explicit(&lock->favoured, memory_order_relaxed))
        end_favour(lock);
    lock->by_favour = false;
    lock->streak = lock->last_holder == self ? lock->streak + 1 : 0;
    lock->last_holder = self;
}

static bool grab_if_free(struct lock *lock)
{
    return !atomic_load(&lock->taken) && grab(lock);
}

/* Calls may be long, and a sleeper misses the gaps between them. So after a long wait the others
 * leave the lock free for it. */
static void contend(struct lock *lock)
{
    const uint64_t patient_until = clock_now() + LONG_WAIT;
    uint32_t tries = 0;
    bool starving = false;
    /* Those who were waiting already go first. */
    if (atomic_fetch_add(&lock->contenders, 1) > 0)
        back_off(&tries);
    while ((!starving && atomic_load(&lock->starving) > 0) || !grab_if_free(lock)) {
        if (!starving && clock_now() > patient_until) {
            starving = true;
            atomic_fetch_add(&lock->starving, 1);
        }
        back_off(&tries);
    }
    if (starving)
        atomic_fetch_sub(&lock->starving, 1);
    atomic_fetch_sub(&lock->contenders, 1);
}

/* Handing over at every call would cost a context switch a message, so a turn lasts many calls. */
static bool grab_in_turn(struct lock *lock)
{
    if (!grab(lock))
        return false;
    if (!lock_is_wanted(lock) ||
        (atomic_load(&lock->starving) == 0 && ++lock->overtakings % TURN != 0))
        return true;
    atomic_store_explicit(&lock->taken, false, memory_order_release);
    return false;
}

void lock_take_slowly(struct lock *lock)
{
    if (!grab_in_turn(lock))
        contend(lock);
    enter(lock);
    if (lock->streak >= FAVOUR_AFTER && lock->may_favour && lock->last_holder != lock->borrower &&
        (!lock->favourite || lock->favourite == lock->last_holder)) {
        lock->favourite = lock->last_holder;
        atomic_store_explicit(&lock->favoured, lock->favourite, memory_order_relaxed);
    }
}

bool lock_borrow(struct lock *lock, bool insists)
{
    if (insists)
        contend(lock);
    else if (atomic_load(&lock->favourite_inside) || !grab(lock))
        return false;
    enter(lock);
    lock->borrower = lock->last_holder;
    return true;
}
