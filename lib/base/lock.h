/* A spin lock that costs one atomic operation, where a mutex costs two. Nobody sleeps while holding
 * it, so waiters need no wakeup. All zeros is a free lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/hints.h"

struct lock {
    atomic_bool taken;
    atomic_uint waiters;
    atomic_uint starving; /* waiters that have begun to sleep between tries */
    uint32_t overtakings; /* how often it was taken ahead of a waiter; the holder's */
};

NOINLINE void lock_take_contended(struct lock *lock);

/* Takes it ahead of all others, unless `wait` returns false between two tries. */
bool lock_take_while(struct lock *lock, bool (*wait)(void));

/* Takes it with no atomic operation, for the only thread that uses it. */
static inline void lock_mark(struct lock *lock)
{
    atomic_store_explicit(&lock->taken, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
}

/* A holder that spins should release the lock when this is true. */
static inline bool lock_is_wanted(const struct lock *lock)
{
    return atomic_load_explicit(&lock->waiters, memory_order_relaxed) > 0;
}

static inline bool lock_try(struct lock *lock)
{
    return !atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);
}

static inline void lock_take(struct lock *lock)
{
    if (UNLIKELY(lock_is_wanted(lock) || !lock_try(lock)))
        lock_take_contended(lock);
}

static inline void lock_release(struct lock *lock)
{
    atomic_store_explicit(&lock->taken, false, memory_order_release);
}
