/* weft_poll(). */
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

/* While events are queued, the providers are asked for more only this often. */
#define FRESH_FOR (20 * MICROSECOND)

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
    } else if (list_empty(&engine->events) || clock_now() - endpoint->last_poll > FRESH_FOR) {
        endpoint_poll(endpoint);
    }
    const size_t count = engine_take_events(engine, events, MIN(capacity, INT_MAX));
    if (atomic_load(&endpoint->woken) && (waits || endpoint->waiting_polls == 0))
        atomic_store(&endpoint->woken, false);
    if (count == 0 && endpoint->beacon.epoll >= 0)
        beacon_clear(endpoint);
    return (int)count;
}

int weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    const int status =
        events || capacity == 0 ? endpoint_enter(endpoint) : FAIL_NULL("the array of events");
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, poll_locked(endpoint, events, capacity, timeout_ms));
}
