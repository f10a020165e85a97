/* A lock that is free for a thread that has it to itself. One atomic operation would add a third to
 * a batched send, so a thread that takes the lock many times in a row is favoured: it then only
 * marks itself as inside, and whoever else comes pays for a barrier on every thread.
 *
 * Nobody sleeps while holding it, so contenders need no wake-up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/hints.h"

struct lock {
    atomic_uintptr_t favoured; /* a thread, or 0 */
    atomic_bool favourite_inside;
    atomic_bool taken;
    atomic_bool may_favour;
    atomic_uint contenders;
    atomic_uint starving; /* those of them that have waited long */

    /* The holder's. Only one thread is ever favoured, since it may be late to see a change. */
    bool by_favour;
    uintptr_t favourite, last_holder, borrower;
    uint32_t streak, overtakings;
};

void lock_init(struct lock *lock);
/* Nobody is favoured before this. Its first call in a process with threads takes some 10 ms. */
void lock_allow_favour(struct lock *lock);
NOINLINE void lock_take_slowly(struct lock *lock);
/* For a helper thread, which is never favoured. Unless it `insists`, it fails if somebody holds it.
 */
bool lock_borrow(struct lock *lock, bool insists);

/* Older compilers lack the built-in, which spares a call. */
static inline uintptr_t lock_thread(void)
{
#if __GNUC__ >= 11 && (defined __x86_64__ || defined __aarch64__)
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

static inline void lock_take(struct lock *lock)
{
    const uintptr_t self = lock_thread();
    if (LIKELY(atomic_load_explicit(&lock->favoured, memory_order_relaxed) == self)) {
        atomic_store_explicit(&lock->favourite_inside, true, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (LIKELY(atomic_load_explicit(&lock->favoured, memory_order_acquire) == self)) {
            lock->by_favour = true;
            return;
        }
        atomic_store_explicit(&lock->favourite_inside, false, memory_order_release);
    }
    lock_take_slowly(lock);
}

static inline void lock_give(struct lock *lock)
{
    atomic_store_explicit(lock->by_favour ? &lock->favourite_inside : &lock->taken, false,
                          memory_order_release);
}

/* A holder that spins should give the lock up when this is so. */
static inline bool lock_is_wanted(const struct lock *lock)
{
    return atomic_load_explicit(&lock->contenders, memory_order_relaxed) > 0;
}
