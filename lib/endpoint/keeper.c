/* The keeper thread: it sends held batches, and moves data once the caller has stayed away for a
 * tick. While the caller polls it watches nothing, or it would wake for every message. */
#include <errno.h>
#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "endpoint/endpoint.h"

#define FAST_TICK MILLISECOND
#define SLOW_TICK (10 * MILLISECOND)

static void nudge(struct keeper *keeper, enum pace pace, uint64_t delay)
{
    const struct itimerspec once = {.it_value = timespec_of(delay)};
    atomic_store_explicit(&keeper->pace, pace, memory_order_relaxed);
    timerfd_settime(keeper->nudge, 0, &once, NULL);
}

void keeper_publish(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    const enum pace pace = atomic_load_explicit(&keeper->pace, memory_order_relaxed);
    if (engine_needs_flush(endpoint->engine)) {
        atomic_store_explicit(&keeper->held, true, memory_order_relaxed);
        if (pace != PACE_FAST)
            nudge(keeper, PACE_FAST, FAST_TICK);
    } else if (pace >= PACE_WATCHING && !endpoint->asleep_until &&
               (pace == PACE_PARKED || endpoint->disarmed ||
                endpoint->base.timers.due < keeper->due)) {
        nudge(keeper, PACE_SLOW, SLOW_TICK);
    }
}

/* What the keeper waits for next, besides a nudge. */
struct vigil {
    bool watches; /* the providers */
    uint64_t until;
};

/* The caller is polling. If it is in a call just now, it will see to its batches itself. */
static struct vigil stand_by(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    const bool held = atomic_exchange(&keeper->held, false);
    const enum pace before = atomic_exchange(&keeper->pace, held ? PACE_FAST : PACE_SLOW);
    keeper->rescued = false;
    if (held && lock_borrow(&endpoint->lock, false)) {
        keeper->rescued = engine_needs_flush(endpoint->engine);
        engine_flush(endpoint->engine);
        endpoint_unlock(endpoint);
    }
    /* A call may have seen the fast pace just before it ended, so one more fast tick follows. */
    return (struct vigil){false,
                          clock_now() + (held || before == PACE_FAST ? FAST_TICK : SLOW_TICK)};
}

static struct vigil take_over(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    struct engine *const engine = endpoint->engine;
    /* A call that waits and is not asleep lacks only a core, and so would the keeper. */
    if (!lock_borrow(&endpoint->lock,
                     !atomic_load_explicit(&endpoint->is_led, memory_order_relaxed)))
        return stand_by(endpoint);
    atomic_store(&keeper->held, false);
    if (endpoint->asleep_until) {
        atomic_store(&keeper->pace, PACE_PARKED);
        endpoint_unlock(endpoint);
        return (struct vigil){false, NEVER};
    }
    if (keeper->rescued && !endpoint->leader)
        engine_note_deserted(engine);
    keeper->rescued = false;
    const uint64_t now = clock_now();
    const bool worked = engine_progress(engine, now);
    const bool handles = !endpoint->handling && active_is_ready(engine, true);
    if (handles)
        endpoint_run_handlers(endpoint, true);
    const bool idle = !worked && !handles && providers_arm(endpoint->path);
    endpoint->disarmed = !idle;
    endpoint->reading.uses_allowed = 0; /* there may be no tick for a long time */
    keeper->due = endpoint->base.timers.due;
    /* With more to do it comes straight back, and until then needs no nudge. */
    atomic_store(&keeper->pace, idle ? PACE_WATCHING : PACE_FAST);
    endpoint_unlock(endpoint);
    return (struct vigil){true, idle ? keeper->due : now};
}

/* False for a nudge that was set again meanwhile: it has nothing to read, and comes later. */
static bool keep_vigil(const weft_endpoint *endpoint, struct vigil vigil)
{
    struct pollfd watched[1 + PROVIDERS_MAX] = {{endpoint->keeper.nudge, POLLIN, 0}};
    const size_t count = vigil.watches ? endpoint->descriptor_count : 0;
    const uint64_t now = clock_now();
    const struct timespec timeout = timespec_of(MAX(vigil.until, now) - now);
    uint64_t expirations;
    for (size_t i = 0; i < count; i++)
        watched[1 + i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    ppoll(watched, 1 + count, vigil.until == NEVER ? NULL : &timeout, NULL);
    return !watched[0].revents || read(watched[0].fd, &expirations, sizeof expirations) > 0;
}

static void *run(void *argument)
{
    weft_endpoint *const endpoint = argument;
    struct vigil vigil = {false, 0};
    uint32_t seen_polls = 0;
    for (;;) {
        if (!keep_vigil(endpoint, vigil))
            continue;
        if (atomic_load(&endpoint->keeper.stopping))
            return NULL;
        const uint32_t polls = atomic_load_explicit(&endpoint->polls, memory_order_relaxed);
        atomic_fetch_add_explicit(&endpoint->keeper.ticks, 1, memory_order_relaxed);
        vigil = polls != seen_polls ? stand_by(endpoint) : take_over(endpoint);
        /* It is slow, so it waits until the caller has begun to move the data itself. */
        if (seen_polls == 0 && polls != 0)
            lock_allow_favour(&endpoint->lock);
        seen_polls = polls;
    }
}

int keeper_start(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    keeper->nudge = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (keeper->nudge < 0)
        return fail_system("set up the keeper thread", errno);
    lock_init(&endpoint->lock);
    endpoint->locking = keeper->running = true;
    const int error = thread_start(&keeper->thread, "weft-keeper", run, endpoint);
    if (!error)
        return WEFT_OK;
    keeper->running = false;
    return FAIL(
        WEFT_ERR_SYSTEM,
        "cannot start the keeper thread: %s. Raise the limit on threads, or set keeper=off.",
        errno_phrase(error).text);
}

void keeper_stop(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    if (!keeper->running)
        return;
    endpoint_lock(endpoint);
    keeper->running = false;
    atomic_store(&keeper->stopping, true);
    nudge(keeper, PACE_FAST, 1);
    endpoint_unlock(endpoint);
    pthread_join(keeper->thread, NULL);
}
