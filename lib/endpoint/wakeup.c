/* Waking the threads that sleep on an endpoint. */
#include <errno.h>
#include <sys/eventfd.h>

#include "endpoint/endpoint.h"

/* Wakes those that are ready and, if there is no leader, one more to take the lead. */
static void wake_followers(weft_endpoint *endpoint)
{
    bool has_leader = endpoint->leader != NULL;
    LIST_EACH (node, &endpoint->followers) {
        struct waiter *const follower = CONTAINER_OF(node, struct waiter, node);
        const bool ready = follower->ready(endpoint, follower);
        if ((ready || !has_leader) && !follower->posted)
            sem_post(&follower->wakeup);
        follower->posted |= ready || !has_leader;
        has_leader |= !ready;
    }
}

static void wake_leader(weft_endpoint *endpoint)
{
    const struct engine *const engine = endpoint->engine;
    if (endpoint->must_rearm || engine_needs_flush(engine) ||
        endpoint->base.timers.due < endpoint->asleep_until ||
        (active_is_ready(engine, false) && !endpoint->handling) ||
        endpoint->leader->ready(endpoint, endpoint->leader)) {
        eventfd_write(endpoint->wakeup, 1);
        endpoint->asleep_until = 0;
    }
}

void endpoint_notify(weft_endpoint *endpoint)
{
    if (!list_empty(&endpoint->followers))
        wake_followers(endpoint);
    if (endpoint->asleep_until)
        wake_leader(endpoint);
    if (endpoint->event_descriptor.epoll >= 0)
        event_descriptor_notify(endpoint);
    if (endpoint->thread.running)
        progress_thread_notify(endpoint);
    endpoint->must_rearm = false;
}

int weft_wake(weft_endpoint *endpoint)
{
    if (!endpoint || endpoint->forked)
        return endpoint_enter(endpoint);
    const int saved = errno;
    atomic_store(&endpoint->woken, true);
    eventfd_write(endpoint->wakeup, 1);
    const int signal = atomic_load(&endpoint->event_descriptor.signal);
    if (signal >= 0)
        eventfd_write(signal, 1);
    errno = saved;
    return WEFT_OK;
}
