/* A clock for timeouts, which leaves out the time during which this process was stopped. The kernel
 * has none. So its user never sleeps for longer than a tick, and a longer gap counts as two. */
#pragma once

#include "base/clock.h"

#define RUNNING_TICK (100 * MILLISECOND)

struct running_clock {
    uint64_t time, read_at;
};

static inline uint64_t running_clock_read(struct running_clock *clock)
{
    const uint64_t now = clock_now(), gap = now - clock->read_at;
    clock->time += gap < 2 * RUNNING_TICK ? gap : 2 * RUNNING_TICK;
    clock->read_at = now;
    return clock->time;
}

/* How many milliseconds to sleep before the next reading; 0 only once the deadline has passed. */
static inline int running_clock_sleep_ms(struct running_clock *clock, uint64_t deadline)
{
    const uint64_t now = running_clock_read(clock), left = now < deadline ? deadline - now : 0;
    return (int)(((left < RUNNING_TICK ? left : RUNNING_TICK) + MILLISECOND - 1) / MILLISECOND);
}
