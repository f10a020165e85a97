/* One-shot timers, run by whichever thread makes progress. They form a pairing heap, so starting
 * one takes constant time, and no part has to scan its objects for those that are due. */
#pragma once

#include "base/clock.h"
#include "base/hints.h"
#include "base/list.h"

struct timer {
    struct list siblings, children;
    uint64_t due; /* NEVER while it is stopped */
    void (*run)(struct timer *timer, uint64_t now);
};

struct timers {
    struct list roots;
    uint64_t due; /* no later than any timer's */
};

/* Time during which this process was stopped counts for no timeout. Nothing announces a stop, so
 * whatever waits wakes this often, and takes a late wakeup for one. */
#define STOP_CHECK_INTERVAL (250 * MILLISECOND)

static inline uint64_t time_stopped(uint64_t due, uint64_t now)
{
    return now > due && now - due > STOP_CHECK_INTERVAL / 2 ? now - due : 0;
}

void timers_init(struct timers *timers);
void timer_init(struct timer *timer, void (*run)(struct timer *, uint64_t));
/* The timer will run once, at `due` or at an earlier time that is already set. */
void timer_by(struct timers *timers, struct timer *timer, uint64_t due);
/* Needed before its memory is freed. */
void timer_stop(struct timers *timers, struct timer *timer);
NOINLINE void timers_expire(struct timers *timers, uint64_t now);

/* A timer that is set during this call runs in a later one. */
static inline void timers_run(struct timers *timers, uint64_t now)
{
    if (now >= timers->due)
        timers_expire(timers, now);
}
