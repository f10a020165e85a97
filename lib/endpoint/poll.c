/* weft_poll(). */
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

/* While events are queued, the providers are asked for more only this often. */
#define FRESH_FOR (20 * MICROSECOND)
#define TIGHT_POLL (MICROSECOND / 7) /* less than any poll with a system call takes */
enum { POLLS_PER_READING = 16 };

/* Reading the clock takes longer than looking at shared memory, so polls in a tight loop share a
 * reading. The coarse clock is cheap, and tells if the caller has been away meanwhile. */
static uint64_t poll_time(weft_endpoint *endpoint)
{
    struct reading *const last = &endpoint->reading;
    struct timespec coarse;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    const uint64_t tick = (uint64_t)coarse.tv_sec * SECOND + (uint64_t)coarse.tv_nsec;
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
    return !list_empty(&endpoint->engine.events) || endpoint->handled != waiter->since ||
           atomic_load(&endpoint->woken);
}

static int poll_locked(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    struct engine *const engine = &endpoint->engine;
    struct waiter waiter = {.ready = has_result, .since = endpoint->handled};
    if (timeout_ms != 0 && endpoint_may_block(endpoint) != WEFT_OK)
        return WEFT_ERR_STATE;
    sessions_pump(&engine->sessions);
    const bool waits = timeout_ms != 0 && !has_result(endpoint, &waiter);
    if (waits) {
        endpoint->waiting_polls++;
        endpoint_wait(endpoint, &waiter, deadline_after(timeout_ms));
        endpoint->waiting_polls--;
    } else {
        const uint64_t now = poll_time(endpoint);
        if (list_empty(&engine->events) || now - endpoint->last_poll > FRESH_FOR)
            endpoint_poll(endpoint, now);
    }
    const size_t count = engine_take_events(engine, events, MIN(capacity, INT_MAX));
    if (atomic_load(&endpoint->woken) && (waits || endpoint->waiting_polls == 0))
        atomic_store(&endpoint->woken, false);
    if (count == 0 && endpoint->beacon.epoll >= 0)
        beacon_clear(endpoint);
    return (int)count;
}

FLAT int weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    const int status =
        events || capacity == 0 ? endpoint_enter(endpoint) : FAIL_NULL("the array of events");
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, poll_locked(endpoint, events, capacity, timeout_ms));
}
