/* A process that exits without weft_close() first delivers what has completed.
 *
 * The program's later exit handlers may still use an endpoint, so this closes none. It runs twice:
 * as an exit handler, while all libraries still work, and as the last destructor. The first run
 * does nothing while an endpoint refers to the program's memory, since that may be dead, or may yet
 * be needed. The second gives such operations up.
 *
 * Both hold the endpoints' locks throughout, so no handler runs and other threads only wait. */
#include <stdlib.h>
#include <unistd.h>

#include "endpoint/endpoint.h"

/* If exit() was called by a signal handler, the lock may be held by this very thread. So all locks
 * together get this many tries, a millisecond apart. */
static unsigned tries_left = 1000;

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}

static bool may_try_again(void)
{
    if (tries_left == 0)
        return false;
    tries_left--;
    pause_briefly();
    return true;
}

/* With keeper=off a call only marks the lock. It is made to take it, and has a moment to see so. */
static bool seize(weft_endpoint *endpoint)
{
    if (endpoint->forked || endpoint->exit.process != getpid())
        return false;
    if (!endpoint->locking) {
        endpoint->locking = true;
        pause_briefly();
    }
    if (!lock_take_while(&endpoint->lock, may_try_again))
        return false;
    endpoint_watch(endpoint, NULL);
    return true;
}

static weft_endpoint *seized_at(struct list *node)
{
    weft_endpoint *const endpoint = CONTAINER_OF(node, weft_endpoint, node);
    return endpoint->exit.seized ? endpoint : NULL;
}

/* Both runs share one close_timeout. */
static bool is_awaited(weft_endpoint *endpoint, uint64_t waited)
{
    struct phrase peer;
    const uint64_t limit = endpoint->base.settings.close_timeout;
    if (engine_drain(endpoint->engine, &peer) || endpoint->exit.gave_up)
        return false;
    endpoint->exit.gave_up = waited >= limit;
    if (endpoint->exit.gave_up)
        LOG(&endpoint->base, WARN,
            "this process exits, but %s has not confirmed all that was sent to it within "
            "close_timeout (%s). Some of it may be lost.",
            peer.text, duration_phrase(limit).text);
    return !endpoint->exit.gave_up;
}

static weft_endpoint *find_awaited(const struct list *endpoints, uint64_t waited)
{
    weft_endpoint *found = NULL;
    LIST_EACH (node, endpoints)
        if (seized_at(node) && is_awaited(seized_at(node), waited))
            found = seized_at(node);
    return found;
}

/* All make progress, since one may be another's peer. */
static void make_progress(const struct list *endpoints, weft_endpoint *awaited, uint64_t now)
{
    bool worked = false;
    LIST_EACH (node, endpoints)
        worked |= seized_at(node) && engine_progress(seized_at(node)->engine, now);
    if (!worked && providers_arm(awaited->providers))
        endpoint_sleep(awaited, -1, true, now + MILLISECOND);
}

static void drain(const struct list *endpoints, bool last)
{
    static uint64_t waited;
    bool borrowed = false;
    LIST_EACH (node, endpoints)
        borrowed |= seized_at(node) && engine_borrows_memory(seized_at(node)->engine);
    weft_endpoint *awaited = find_awaited(endpoints, waited);
    if (!awaited || (borrowed && !last))
        return;
    LIST_EACH (node, endpoints)
        if (borrowed && seized_at(node))
            engine_abandon(seized_at(node)->engine);
    for (uint64_t before = clock_now(); awaited; awaited = find_awaited(endpoints, waited)) {
        make_progress(endpoints, awaited, before);
        const uint64_t now = clock_now();
        waited += now - before - time_stopped(before, now);
        before = now;
    }
}

static void run(bool last)
{
    const struct list *endpoints;
    while (!(endpoints = registry_try_lock()))
        if (!may_try_again())
            return;
    LIST_EACH (node, endpoints) {
        weft_endpoint *const endpoint = CONTAINER_OF(node, weft_endpoint, node);
        endpoint->exit.seized = seize(endpoint);
    }
    drain(endpoints, last);
    LIST_EACH (node, endpoints) {
        if (seized_at(node)) {
            seized_at(node)->must_rearm = true;
            endpoint_unlock(seized_at(node));
        }
    }
    registry_unlock();
}

static void run_first(void)
{
    run(false);
}

/* In a static link, the priority puts it after the program's own destructors. */
__attribute__((destructor(101))) static void run_last(void)
{
    run(true);
}

static void add_handler(void)
{
    (void)atexit(run_first);
}

void endpoint_drain_at_exit(weft_endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_handler);
    endpoint->exit.process = getpid();
}
