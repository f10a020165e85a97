/* Deadlines. Each part of an endpoint has one timer for all its objects, and whichever thread is
 * moving data runs those that are due. Times are CLOCK_MONOTONIC in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec timespec_of(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

struct timer {
    struct timer *next;
    uint64_t due;
    void (*run)(struct timer *timer, uint64_t now);
};

struct timers {
    struct timer *first;
    uint64_t due; /* no later than any timer's */
};

static inline void timer_init(struct timers *timers, struct timer *timer,
                              void (*run)(struct timer *, uint64_t))
{
    *timer = (struct timer){timers->first, NEVER, run};
    timers->first = timer;
}

/* The timer will run once, by `due` or earlier. */
static inline void timer_by(struct timers *timers, struct timer *timer, uint64_t due)
{
    if (due < timer->due)
        timer->due = due;
    if (due < timers->due)
        timers->due = due;
}

static inline void timers_run(struct timers *timers, uint64_t now)
{
    if (now < timers->due)
        return;
    timers->due = NEVER;
    for (struct timer *timer = timers->first; timer; timer = timer->next) {
        if (timer->due <= now) {
            timer->due = NEVER;
            timer->run(timer, now);
        }
        timer_by(timers, timer, timer->due);
    }
}
