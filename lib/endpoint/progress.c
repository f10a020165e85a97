/* One round of progress: the time, direct messages, the engine, and the handlers. */
#include "endpoint/endpoint.h"

enum { MESSAGES_AT_ONCE = 256 };

/* Changes every few milliseconds, and is cheaper to read than the clock. */
static uint64_t current_tick(const weft_endpoint *endpoint)
{
    struct timespec coarse;
    if (LIKELY(endpoint->locking))
        return atomic_load_explicit(&endpoint->thread.ticks, memory_order_relaxed);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    return (uint64_t)coarse.tv_sec * SECOND + (uint64_t)coarse.tv_nsec;
}

/* Threads without the lock may undo each other's count, which only allows a few more reuses. */
static bool reuse_time(weft_endpoint *endpoint, uint64_t tick)
{
    const uint32_t left = atomic_load_explicit(&endpoint->reuses_left, memory_order_relaxed);
    if (UNLIKELY(left == 0 || tick != atomic_load_explicit(&endpoint->tick, memory_order_relaxed)))
        return false;
    atomic_store_explicit(&endpoint->reuses_left, left - 1, memory_order_relaxed);
    return true;
}

/* Reading the clock costs more than polling shared memory, so such polls reuse the last reading.
 * The number of reuses doubles while polls are frequent, and is reset when a full poll is due. A
 * new tick ends the reuse, in case the program has stopped polling. With sleepers there is no
 * reuse, since an event loop must see its timer expire. */
uint64_t endpoint_time(weft_endpoint *endpoint)
{
    const uint64_t tick = current_tick(endpoint);
    if (LIKELY(!endpoint->sleepers && providers_use_only_memory(endpoint->providers) &&
               reuse_time(endpoint, tick)))
        return endpoint->now;
    endpoint->now = clock_now();
    endpoint->reuses = providers_full_poll_is_due(endpoint->providers, endpoint->now)
                           ? 0
                           : MIN(2 * endpoint->reuses + 1, POLLS_PER_CLOCK_READ);
    atomic_store_explicit(&endpoint->tick, tick, memory_order_relaxed);
    atomic_store_explicit(&endpoint->reuses_left, endpoint->reuses, memory_order_relaxed);
    return endpoint->now;
}

/* A program may poll after every few instructions of its own, and the lock's exchange would wait
 * for their cache misses. But a message that ends the watch waits for the lock. So a watch begins
 * only with a fresh reading of the clock, which a short wait for a reply seldom includes. */
void endpoint_note_idle(weft_endpoint *endpoint)
{
    if (atomic_load_explicit(&endpoint->reuses_left, memory_order_relaxed) == endpoint->reuses &&
        !endpoint->sleepers && !engine_has_events(endpoint->engine))
        endpoint_watch(endpoint, providers_watch(endpoint->providers));
}

/* `watched` is read again, since another thread may just have taken a message, and queued the event
 * that this poll should return. */
bool endpoint_is_idle(weft_endpoint *endpoint)
{
    const struct provider *const watched = atomic_load(&endpoint->watched);
    return UNLIKELY(watched) && provider_is_idle(watched) &&
           atomic_load(&endpoint->watched) == watched && !atomic_load(&endpoint->woken) &&
           reuse_time(endpoint, current_tick(endpoint));
}

static void run_handler(weft_endpoint *endpoint, const struct active_call *call)
{
    endpoint->handling = true;
    endpoint->handler_thread = this_thread();
    endpoint_unlock(endpoint);
    call->run(endpoint, &call->event, call->data);
    endpoint_lock(endpoint);
    endpoint->handling = false;
    endpoint->handled++;
    /* The progress thread may have found a handler running, and gone to sleep. */
    endpoint->must_rearm = true;
}

void endpoint_run_handlers(weft_endpoint *endpoint, bool async_only)
{
    struct engine *const engine = endpoint->engine;
    struct active_call call;
    for (size_t i = 0; i < MESSAGES_AT_ONCE && active_begin(engine, async_only, &call); i++) {
        run_handler(endpoint, &call);
        active_end(engine, &call);
    }
    /* Do not hold the handlers' replies for a later poll. */
    engine_flush(engine);
}

/* A receiver that was waiting returns with its first message. Looking for a second would wait for
 * another cache line, which the sender most likely holds. */
static unsigned take_messages(weft_endpoint *endpoint)
{
    struct providers *const providers = endpoint->providers;
    struct weft_message message;
    unsigned taken = 0;
    for (struct link *link; (link = providers_peek(providers, &message));) {
        struct active_call call;
        if (engine_take_message(endpoint->engine, link, &message, !endpoint->handling, &call)) {
            const void **const pin = providers_pin(providers);
            *pin = call.data;
            run_handler(endpoint, &call);
            *pin = NULL;
        } else if (!endpoint->leader && !engine_has_events(endpoint->engine)) {
            endpoint->caught_up = false; /* this poll has nothing to return yet */
        }
        if (++taken == MESSAGES_AT_ONCE || endpoint->caught_up)
            break;
    }
    endpoint->caught_up = taken == 0;
    return taken;
}

FLATTEN NOINLINE static bool poll_engine(weft_endpoint *endpoint, uint64_t now)
{
    const bool worked = engine_progress(endpoint->engine, now);
    if (!active_is_ready(endpoint->engine, false) || endpoint->handling)
        return worked;
    endpoint_run_handlers(endpoint, false);
    return true;
}

enum polled endpoint_poll(weft_endpoint *endpoint, uint64_t now)
{
    const uint32_t polls = atomic_load_explicit(&endpoint->polls, memory_order_relaxed);
    atomic_store_explicit(&endpoint->polls, polls + 1, memory_order_relaxed);
    endpoint->now = now;
    endpoint->must_rearm = true;
    const unsigned taken = take_messages(endpoint);
    if (taken < MESSAGES_AT_ONCE && engine_skip_progress(endpoint->engine, now))
        return taken > 0 ? POLLED_WORK : POLLED_IDLE;
    return poll_engine(endpoint, now) || taken > 0 ? POLLED_WORK : POLLED_NOTHING;
}
