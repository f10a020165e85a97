/* Blocking calls: one at a time leads, spinning and then sleeping, and the others follow it. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "endpoint/endpoint.h"

/* Longer than a round trip on a fast network. After that, the peer may be waiting for this CPU. */
#define YIELD_AFTER (25 * MICROSECOND)

int endpoint_may_block(const weft_endpoint *endpoint)
{
    if (endpoint->handling && endpoint->handler_thread == this_thread())
        return FAIL(WEFT_ERR_STATE, "a handler may not block. Use the non-blocking calls.");
    return WEFT_OK;
}

/* `waiter` may be NULL. */
static bool sleep_on(const weft_endpoint *endpoint, int wakeup, bool providers, uint64_t until,
                     struct waiter *waiter)
{
    struct pollfd watched[1 + PROVIDERS_MAX] = {{wakeup, POLLIN, 0}};
    const size_t count = providers ? endpoint->descriptor_count : 0;
    const uint64_t now = clock_now();
    const struct timespec timeout = timespec_of(MAX(until, now) - now);
    for (size_t i = 0; i < count; i++)
        watched[1 + i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    if (ppoll(watched, 1 + count, until == NEVER ? NULL : &timeout,
              waiter ? waiter->signals : NULL) < 0 &&
        waiter)
        waiter->signalled = true;
    return watched[0].revents;
}

bool endpoint_sleep(const weft_endpoint *endpoint, int wakeup, bool providers, uint64_t until)
{
    return sleep_on(endpoint, wakeup, providers, until, NULL);
}

NOINLINE static void sleep_until(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    eventfd_t wakeups;
    if (!providers_arm(endpoint->providers))
        return;
    const uint64_t until = MIN(deadline, endpoint->base.timers.due);
    if (until <= clock_now())
        return;
    endpoint->must_rearm = false;
    endpoint->asleep_until = until;
    endpoint->sleepers++;
    endpoint_unlock(endpoint);
    const bool woken = sleep_on(endpoint, endpoint->wakeup, true, until, waiter);
    endpoint_lock(endpoint);
    endpoint->asleep_until = 0;
    endpoint->sleepers--;
    if (woken)
        eventfd_read(endpoint->wakeup, &wakeups);
}

NOINLINE static void yield_cpu(weft_endpoint *endpoint)
{
    const bool lock_is_needed =
        lock_is_wanted(&endpoint->lock) || !list_empty(&endpoint->followers);
    if (lock_is_needed)
        endpoint_unlock(endpoint);
    sched_yield();
    if (lock_is_needed)
        endpoint_lock(endpoint);
}

/* Polls until there is work, or it is time to read the clock again. */
static bool spin(weft_endpoint *endpoint, uint64_t now, bool crowded)
{
    unsigned polls =
        !crowded && providers_use_only_memory(endpoint->providers) ? POLLS_PER_CLOCK_READ : 1;
    bool worked = false;
    while (polls-- > 0 && !worked)
        worked = endpoint_poll(endpoint, now) == POLLED_WORK;
    return worked;
}

/* Without work the leader spins, then yields between polls, and after the `spin` setting sleeps.
 * It yields from the start if a peer or a follower probably needs this CPU. */
FLATTEN static void lead(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const uint64_t sleep_after = endpoint->base.settings.spin;
    uint64_t now = endpoint_time(endpoint), idle_since = NEVER, idle_for = 0;
    endpoint->leader = waiter;
    atomic_store_explicit(&endpoint->has_leader, true, memory_order_relaxed);
    for (;;) {
        const bool crowded = endpoint->oversubscribed || !list_empty(&endpoint->followers);
        const bool yielding = crowded || idle_for >= MIN(sleep_after, YIELD_AFTER);
        const bool worked = spin(endpoint, now, crowded);
        if (waiter->ready(endpoint, waiter) || now >= deadline)
            break;
        if (lock_is_wanted(&endpoint->lock) || (!worked && yielding && idle_for < sleep_after))
            yield_cpu(endpoint);
        else if (!worked && yielding)
            sleep_until(endpoint, waiter, deadline);
        else if (!list_empty(&endpoint->followers) ||
                 (worked && endpoint->event_descriptor.epoll >= 0))
            endpoint_notify(endpoint);
        const uint64_t before = now;
        now = clock_now();
        endpoint->waited += now - before;
        /* While the lock was free, another thread may have done what this call waits for. */
        if (waiter->ready(endpoint, waiter))
            break;
        idle_since = worked ? now : MIN(idle_since, now);
        idle_for = now - idle_since;
    }
    endpoint->leader = NULL;
    atomic_store_explicit(&endpoint->has_leader, false, memory_order_relaxed);
}

/* Waking a thread costs more than a short wait, so a second waiter first polls beside the leader.
 */
static void poll_in_turns(weft_endpoint *endpoint, const struct waiter *waiter, uint64_t deadline)
{
    uint64_t now = clock_now();
    const uint64_t until = MIN(deadline, now + endpoint->base.settings.spin);
    for (; endpoint->leader && now < until; now = clock_now()) {
        endpoint_poll(endpoint, now);
        if (waiter->ready(endpoint, waiter))
            return;
        endpoint_unlock(endpoint);
        sched_yield();
        endpoint_lock(endpoint);
    }
}

static void sleep_as_follower(struct waiter *waiter, uint64_t deadline)
{
    const struct timespec until = timespec_of(deadline);
    sigset_t blocked;
    if (waiter->signals && ppoll(NULL, 0, &(struct timespec){0}, waiter->signals) < 0) {
        waiter->signalled = true;
        return;
    }
    if (waiter->signals)
        pthread_sigmask(SIG_SETMASK, waiter->signals, &blocked);
    if (deadline == NEVER)
        sem_wait(&waiter->wakeup);
    else if (sem_clockwait(&waiter->wakeup, CLOCK_MONOTONIC, &until) < 0 && errno == EINTR)
        waiter->signalled = true;
    if (waiter->signals)
        pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

/* Returns when the waiter is ready, the deadline has passed, or there is no leader. */
static void follow(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const uint64_t began = clock_now();
    sem_init(&waiter->wakeup, 0, 0);
    list_append(&endpoint->followers, &waiter->node);
    endpoint->sleepers++;
    waiter->posted = true;
    poll_in_turns(endpoint, waiter, deadline);
    while (endpoint->leader && !waiter->ready(endpoint, waiter) && clock_now() < deadline) {
        waiter->posted = false;
        endpoint_unlock(endpoint);
        sleep_as_follower(waiter, deadline);
        endpoint_lock(endpoint);
    }
    endpoint->sleepers--;
    list_remove(&waiter->node);
    sem_destroy(&waiter->wakeup);
    endpoint->waited += clock_now() - began;
}

void endpoint_wait_until(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    if (endpoint->leader) {
        engine_flush(endpoint->engine);
        follow(endpoint, waiter, deadline);
    }
    if (!endpoint->leader && !waiter->ready(endpoint, waiter))
        lead(endpoint, waiter, deadline);
}

int endpoint_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    if (UNLIKELY(endpoint->has_deadlines))
        return deadline_wait(endpoint, waiter, deadline);
    endpoint_wait_until(endpoint, waiter, deadline);
    return WEFT_OK;
}

static bool has_changed(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    return engine_changes(endpoint->engine) != waiter->since;
}

int endpoint_await_change(weft_endpoint *endpoint, uint64_t deadline)
{
    struct waiter waiter = {.ready = has_changed, .since = engine_changes(endpoint->engine)};
    const int status = endpoint_wait(endpoint, &waiter, deadline);
    /* A busy endpoint always has changes, so its waits end before any limit does. */
    return status == WEFT_OK && endpoint->has_deadlines ? deadline_check(endpoint, false) : status;
}

/* The writer may take long, so other peers and threads go on meanwhile. */
void endpoint_await_writers(weft_endpoint *endpoint)
{
    const bool worked = engine_progress(endpoint->engine, clock_now());
    endpoint->must_rearm = true;
    endpoint_unlock(endpoint);
    if (!worked)
        endpoint_sleep(endpoint, -1, false, clock_now() + FENCE_INTERVAL);
    endpoint_lock(endpoint);
}

void endpoint_reclaim(weft_endpoint *endpoint, struct iovec memory)
{
    engine_flush(endpoint->engine);
    while (providers_may_write(endpoint->providers, memory) ||
           engine_gpu_may_touch(endpoint->engine, memory))
        endpoint_await_writers(endpoint);
}

void endpoint_cancel(weft_endpoint *endpoint, struct op *op)
{
    endpoint_reclaim(endpoint, op_cancel(endpoint->engine, op));
    while (!op_is_done(op))
        endpoint_await_writers(endpoint);
}

/* `reason` is the wait's failure. It stands, unless canceling came too late. */
COLD static int give_up(weft_endpoint *endpoint, struct op *op, int reason, weft_event *event)
{
    endpoint_cancel(endpoint, op);
    const int status = op_collect(endpoint->engine, op, event);
    if (status == WEFT_OK)
        deadline_keep_wake(endpoint, reason);
    if (status != WEFT_ERR_CANCELED)
        return status;
    if (event)
        event->status = reason;
    return FAIL(reason, "%s: %s",
                reason == WEFT_ERR_TIMEOUT ? "the deadline has passed" : "the call was interrupted",
                weft_last_error());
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
        const int status = endpoint_wait(endpoint, &waiter, NEVER);
        if (UNLIKELY(status != WEFT_OK))
            return give_up(endpoint, op, status, event);
    }
    return op_collect(endpoint->engine, op, event);
}
