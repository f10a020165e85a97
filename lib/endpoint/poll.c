/* weft_poll(). */
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

static bool has_result(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    return engine_has_events(endpoint->engine) || endpoint->handled != waiter->since ||
           atomic_load(&endpoint->woken);
}

static int take_events(weft_endpoint *endpoint, weft_event *events, size_t capacity, bool waited)
{
    struct engine *const engine = endpoint->engine;
    const size_t count =
        engine_has_events(engine) ? engine_take_events(engine, events, MIN(capacity, INT_MAX)) : 0;
    if (UNLIKELY(atomic_load(&endpoint->woken)) && (waited || endpoint->waiting_polls == 0))
        atomic_store(&endpoint->woken, false);
    if (count == 0 && UNLIKELY(endpoint->event_descriptor.epoll >= 0))
        event_descriptor_clear(endpoint);
    return (int)count;
}

/* A caller that takes queued events one at a time should not pay a system call for each, so
 * then only held sends are flushed, until a full poll is due. Shared memory is always polled. */
static int poll_once(weft_endpoint *endpoint, weft_event *events, size_t capacity)
{
    const bool cheap = providers_use_only_memory(endpoint->providers);
    if (!cheap)
        engine_flush(endpoint->engine);
    const uint64_t now = endpoint_time(endpoint);
    if ((cheap || !engine_has_events(endpoint->engine) ||
         providers_full_poll_is_due(endpoint->providers, now)) &&
        endpoint_poll(endpoint, now) == POLLED_IDLE)
        endpoint_note_idle(endpoint);
    return take_events(endpoint, events, capacity, false);
}

FLATTEN NOINLINE static int wait_for_result(weft_endpoint *endpoint, weft_event *events,
                                            size_t capacity, int timeout_ms)
{
    struct waiter waiter = {.ready = has_result, .since = endpoint->handled};
    if (endpoint_may_block(endpoint) != WEFT_OK)
        return WEFT_ERR_STATE;
    engine_flush(endpoint->engine);
    engine_review_departures(endpoint->engine);
    if (has_result(endpoint, &waiter))
        return poll_once(endpoint, events, capacity);
    const uint64_t deadline = deadline_after(timeout_ms);
    endpoint->waiting_polls++;
    int status;
    do
        status = endpoint_wait(endpoint, &waiter, deadline);
    while (status == WEFT_OK && endpoint->handled == waiter.since &&
           engine_review_departures(endpoint->engine) && !has_result(endpoint, &waiter));
    endpoint->waiting_polls--;
    const int count = take_events(endpoint, events, capacity, true);
    return count == 0 && status == WEFT_ERR_INTERRUPTED ? status : count;
}

FLATTEN int weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    if (!events && capacity > 0)
        return FAIL_NULL("the array of events");
    if (endpoint && timeout_ms == 0 && endpoint_is_idle(endpoint))
        return 0;
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, timeout_ms == 0
                                        ? poll_once(endpoint, events, capacity)
                                        : wait_for_result(endpoint, events, capacity, timeout_ms));
}
