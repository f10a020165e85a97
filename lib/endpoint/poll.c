/* weft_poll(). */
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

/* While events are queued, the providers are asked for more only this often. */
#define FRESH_FOR (20 * MICROSECOND)
#define TIGHT_POLL (MICROSECOND / 7) /* less than any poll with a system call takes */
enum { POLLS_PER_READING = 16 };

/* Changes every few milliseconds, and is cheap to read. */
static uint64_t coarse_tick(const weft_endpoint *endpoint)
{
    struct timespec coarse;
    if (LIKELY(endpoint->locking))
        return atomic_load_explicit(&endpoint->keeper.ticks, memory_order_relaxed);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    return (uint64_t)coarse.tv_sec * SECOND + (uint64_t)coarse.tv_nsec;
}

/* Reading the clock takes longer than looking at shared memory, so polls in a tight loop share a
 * reading. The tick tells if the caller has been away meanwhile. */
static uint64_t poll_time(weft_endpoint *endpoint)
{
    struct reading *const last = &endpoint->reading;
    const uint64_t tick = coarse_tick(endpoint);
    if (last->uses < last->uses_allowed && tick == last->tick && !endpoint->audience) {
        last->uses++;
        return MAX(last->time, endpoint->last_poll);
    }
    const uint64_t now = clock_now();
    const bool tight = now - last->time < last->uses * TIGHT_POLL;
    *last = (struct reading){now, tick, 1, tight ? POLLS_PER_READING : 1};
    return now;
}

static bool has_result(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    return engine_has_events(endpoint->engine) || endpoint->handled != waiter->since ||
           atomic_load(&endpoint->woken);
}

static int hand_out(weft_endpoint *endpoint, weft_event *events, size_t capacity, bool waited)
{
    struct engine *const engine = endpoint->engine;
    const size_t count =
        engine_has_events(engine) ? engine_take_events(engine, events, MIN(capacity, INT_MAX)) : 0;
    if (UNLIKELY(atomic_load(&endpoint->woken)) && (waited || endpoint->waiting_polls == 0))
        atomic_store(&endpoint->woken, false);
    if (count == 0 && UNLIKELY(endpoint->beacon.epoll >= 0))
        beacon_clear(endpoint);
    return (int)count;
}

static int look(weft_endpoint *endpoint, weft_event *events, size_t capacity)
{
    engine_flush(endpoint->engine);
    const uint64_t now = poll_time(endpoint);
    if (!engine_has_events(endpoint->engine) || now - endpoint->last_poll > FRESH_FOR)
        endpoint_poll(endpoint, now);
    return hand_out(endpoint, events, capacity, false);
}

FLATTEN NOINLINE static int wait_for_result(weft_endpoint *endpoint, weft_event *events,
                                            size_t capacity, int timeout_ms)
{
    struct waiter waiter = {.ready = has_result, .since = endpoint->handled};
    if (endpoint_may_block(endpoint) != WEFT_OK)
        return WEFT_ERR_STATE;
    engine_flush(endpoint->engine);
    if (has_result(endpoint, &waiter))
        return look(endpoint, events, capacity);
    endpoint->waiting_polls++;
    endpoint_wait(endpoint, &waiter, deadline_after(timeout_ms));
    endpoint->waiting_polls--;
    return hand_out(endpoint, events, capacity, true);
}

FLATTEN int weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    const int status =
        events || capacity == 0 ? endpoint_enter(endpoint) : FAIL_NULL("the array of events");
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, timeout_ms == 0
                                        ? look(endpoint, events, capacity)
                                        : wait_for_result(endpoint, events, capacity, timeout_ms));
}
