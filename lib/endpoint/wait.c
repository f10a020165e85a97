/* Blocking calls: one at a time leads, spinning and then sleeping, and the others follow it. */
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

bool endpoint_sleep(const weft_endpoint *endpoint, int wakeup, bool providers, uint64_t until)
{
    struct pollfd watched[1 + PROVIDERS_MAX] = {{wakeup, POLLIN, 0}};
    const size_t count = providers ? endpoint->descriptor_count : 0;
    const uint64_t now = clock_now();
    const struct timespec timeout = timespec_of(MAX(until, now) - now);
    for (size_t i = 0; i < count; i++)
        watched[1 + i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    ppoll(watched, 1 + count, until == NEVER ? NULL : &timeout, NULL);
    return watched[0].revents;
}

NOINLINE static void sleep_until(weft_endpoint *endpoint, uint64_t deadline)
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
    const bool woken = endpoint_sleep(endpoint, endpoint->wakeup, true, until);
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
            sleep_until(endpoint, deadline);
        else if (!list_empty(&endpoint->followers) ||
                 (worked && endpoint->event_descriptor.epoll >= 0))
            endpoint_notify(endpoint);
        /* While the lock was free, another thread may have done what this call waits for. */
        if (waiter->ready(endpoint, waiter))
            break;
        now = clock_now();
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

/* Returns when the waiter is ready, the deadline has passed, or there is no leader. */
static void follow(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const struct timespec until = timespec_of(deadline);
    sem_init(&waiter->wakeup, 0, 0);
    list_append(&endpoint->followers, &waiter->node);
    endpoint->sleepers++;
    waiter->posted = true;
    poll_in_turns(endpoint, waiter, deadline);
    while (endpoint->leader && !waiter->ready(endpoint, waiter) && clock_now() < deadline) {
        waiter->posted = false;
        endpoint_unlock(endpoint);
        if (deadline == NEVER)
            sem_wait(&waiter->wakeup);
        else
            sem_clockwait(&waiter->wakeup, CLOCK_MONOTONIC, &until);
        endpoint_lock(endpoint);
    }
    endpoint->sleepers--;
    list_remove(&waiter->node);
    sem_destroy(&waiter->wakeup);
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
