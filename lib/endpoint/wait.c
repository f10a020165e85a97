/* Waiting: one call at a time leads, spinning and then sleeping, and the others follow it. */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "endpoint/endpoint.h"

/* Past a round trip on a fast network, the peer may be waiting for this very core. */
#define YIELD_AFTER (25 * MICROSECOND)
#define LONELY_YIELD (3 * MICROSECOND / 2) /* one that takes longer may have let a thread run */
#define LOST_SLICE MILLISECOND             /* and after this, one that computes */
enum { HANDLERS_AT_ONCE = 256, STEPS_PER_TICK = 8, NEAR_STEPS_PER_TICK = 64, CROWD_MEMORY = 8 };

int endpoint_may_block(const weft_endpoint *endpoint)
{
    if (endpoint->handling && pthread_equal(endpoint->handler_thread, pthread_self()))
        return FAIL(WEFT_ERR_STATE, "a handler may not block. Use the non-blocking calls.");
    return WEFT_OK;
}

void endpoint_run_handlers(weft_endpoint *endpoint, bool async_only)
{
    struct engine *const engine = endpoint->engine;
    endpoint->handling = true;
    endpoint->handler_thread = pthread_self();
    struct active_call call;
    for (size_t i = 0; i < HANDLERS_AT_ONCE && active_begin(engine, async_only, &call); i++) {
        endpoint_unlock(endpoint);
        call.run(endpoint, &call.event, call.data);
        endpoint_lock(endpoint);
        active_end(engine, &call);
    }
    endpoint->handling = false;
    endpoint->handled++;
    endpoint->disarmed = true; /* the keeper may have found the handlers busy, and gone to sleep */
    /* Their replies are not part of a burst that a poll will end: this is the poll. */
    engine_flush(engine);
}

static bool step(weft_endpoint *endpoint, uint64_t now)
{
    const uint32_t polls = atomic_load_explicit(&endpoint->polls, memory_order_relaxed);
    atomic_store_explicit(&endpoint->polls, polls + 1, memory_order_relaxed);
    endpoint->last_poll = now;
    endpoint->disarmed = true;
    const bool worked = engine_progress(endpoint->engine, now);
    if (!active_is_ready(endpoint->engine, false) || endpoint->handling)
        return worked;
    endpoint_run_handlers(endpoint, false);
    return true;
}

void endpoint_poll(weft_endpoint *endpoint, uint64_t now)
{
    step(endpoint, now);
}

NOINLINE static void sleep_until(weft_endpoint *endpoint, uint64_t deadline)
{
    struct pollfd watched[1 + PROVIDERS_MAX] = {{endpoint->alarm, POLLIN, 0}};
    eventfd_t rings;
    if (!providers_arm(endpoint->path))
        return;
    for (size_t i = 0; i < endpoint->descriptor_count; i++)
        watched[1 + i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    const uint64_t now = clock_now(), until = MIN(deadline, endpoint->base.timers.due);
    if (until <= now)
        return;
    const struct timespec timeout = timespec_of(until - now);
    endpoint->disarmed = false;
    endpoint->asleep_until = until;
    endpoint->audience++;
    endpoint_unlock(endpoint);
    ppoll(watched, 1 + endpoint->descriptor_count, until == NEVER ? NULL : &timeout, NULL);
    endpoint_lock(endpoint);
    endpoint->asleep_until = 0;
    endpoint->audience--;
    if (watched[0].revents)
        eventfd_read(endpoint->alarm, &rings);
}

/* Reading the clock takes longer than looking at shared memory, so idle steps share a reading. */
static bool spin(weft_endpoint *endpoint, uint64_t now, bool eager)
{
    const struct path *const path = endpoint->path;
    const bool near = now < path->next_sweep && path->busiest->calls.reach == WEFT_BY_GUID;
    unsigned steps = !eager ? 1 : near ? NEAR_STEPS_PER_TICK : STEPS_PER_TICK;
    bool worked = false;
    while (steps-- > 0 && !worked)
        worked = step(endpoint, now);
    return worked;
}

/* Where system calls are slow, a yield takes long with nobody else there. */
static bool was_switched_out(weft_endpoint *endpoint)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    const bool was = usage.ru_nivcsw != endpoint->switches;
    endpoint->switches = usage.ru_nivcsw;
    return was;
}

/* Once others are seen to want this core, a waiting call gives it up without spinning first. But
 * not to one that keeps it, or every message would cost a time slice. */
NOINLINE static void yield_core(weft_endpoint *endpoint)
{
    const bool has_company = lock_is_wanted(&endpoint->lock) || !list_empty(&endpoint->followers);
    if (has_company)
        endpoint_unlock(endpoint);
    const uint64_t before = clock_now();
    sched_yield();
    const uint64_t away = clock_now() - before;
    if (has_company)
        endpoint_lock(endpoint);
    if (away >= LOST_SLICE)
        endpoint->crowded = 0;
    else if (away > LONELY_YIELD && endpoint->crowded < CROWD_MEMORY && was_switched_out(endpoint))
        endpoint->crowded = 2 * CROWD_MEMORY;
    else if (endpoint->crowded > 0)
        endpoint->crowded--;
}

FLATTEN static void lead(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const uint64_t patience = endpoint->base.settings.spin;
    uint64_t now = clock_now(), last_work = now;
    endpoint->leader = waiter;
    atomic_store_explicit(&endpoint->is_led, true, memory_order_relaxed);
    for (;; now = clock_now()) {
        const bool eager = !endpoint->crowded && now - last_work < MIN(patience, YIELD_AFTER);
        const bool worked = spin(endpoint, now, eager);
        if (waiter->ready(endpoint, waiter) || now >= deadline)
            break;
        if (worked)
            last_work = clock_now();
        if (lock_is_wanted(&endpoint->lock) || (!worked && !eager && now - last_work < patience))
            yield_core(endpoint);
        else if (!worked && !eager)
            sleep_until(endpoint, deadline);
        else if (!list_empty(&endpoint->followers) || (worked && endpoint->beacon.epoll >= 0))
            endpoint_publish(endpoint);
        /* While the lock was free, another thread may have done what this call waits for. */
        if (waiter->ready(endpoint, waiter))
            break;
    }
    endpoint->leader = NULL;
    atomic_store_explicit(&endpoint->is_led, false, memory_order_relaxed);
}

/* Returns when it is ready, late, or needed as the leader. */
static void follow(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const struct timespec until = timespec_of(deadline);
    sem_init(&waiter->turn, 0, 0);
    list_append(&endpoint->followers, &waiter->place);
    endpoint->audience++;
    while (endpoint->leader && !waiter->ready(endpoint, waiter) && clock_now() < deadline) {
        waiter->called = false;
        endpoint_unlock(endpoint);
        if (deadline == NEVER)
            sem_wait(&waiter->turn);
        else
            sem_clockwait(&waiter->turn, CLOCK_MONOTONIC, &until);
        endpoint_lock(endpoint);
    }
    endpoint->audience--;
    list_remove(&waiter->place);
    sem_destroy(&waiter->turn);
}

void endpoint_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    if (endpoint->leader) {
        engine_flush(endpoint->engine);
        follow(endpoint, waiter, deadline);
    }
    if (!endpoint->leader && !waiter->ready(endpoint, waiter))
        lead(endpoint, waiter, deadline);
}

static bool awaited_op_is_done(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    (void)endpoint;
    return op_is_done(waiter->op);
}

int endpoint_await(weft_endpoint *endpoint, struct op *op, weft_event *event)
{
    if (!op)
        return FAIL_MEMORY();
    if (!op_is_done(op)) {
        struct waiter waiter = {.ready = awaited_op_is_done, .op = op};
        endpoint_wait(endpoint, &waiter, NEVER);
    }
    return op_collect(endpoint->engine, op, event);
}
