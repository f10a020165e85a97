/* Taking the endpoint's lock, and what has to happen before it is given up. */
#include <sys/eventfd.h>

#include "endpoint/endpoint.h"

/* A call that spins holds the lock, and hands it over when it sees a contender. */
void endpoint_lock_slowly(weft_endpoint *endpoint)
{
    atomic_fetch_add(&endpoint->contenders, 1);
    pthread_mutex_lock(&endpoint->lock);
    atomic_fetch_sub(&endpoint->contenders, 1);
}

void endpoint_refuse(const weft_endpoint *endpoint)
{
    error_set(endpoint ? "this endpoint belongs to the parent process. Open a new one after fork."
                       : "the endpoint is NULL.");
}

static void wake_followers(weft_endpoint *endpoint)
{
    bool led = endpoint->leader != NULL;
    LIST_EACH (node, &endpoint->followers) {
        struct waiter *const follower = OWNER(node, struct waiter, place);
        const bool ready = follower->ready(endpoint, follower);
        if (ready || !led)
            pthread_cond_signal(&follower->turn);
        led |= !ready;
    }
}

static void wake_leader(weft_endpoint *endpoint)
{
    const struct engine *const engine = &endpoint->engine;
    if (endpoint->disarmed || engine_holds_work(engine) ||
        engine->base.timers.due < endpoint->asleep_until ||
        (!list_empty(&engine->active_lanes) && !endpoint->handling) ||
        endpoint->leader->ready(endpoint, endpoint->leader)) {
        eventfd_write(endpoint->alarm, 1);
        endpoint->asleep_until = 0;
    }
}

void endpoint_publish(weft_endpoint *endpoint)
{
    endpoint->changes += endpoint->engine.news;
    endpoint->engine.news = false;
    if (!list_empty(&endpoint->followers))
        wake_followers(endpoint);
    if (endpoint->asleep_until)
        wake_leader(endpoint);
    if (endpoint->beacon.epoll >= 0)
        beacon_publish(endpoint);
    if (endpoint->keeper.running)
        keeper_publish(endpoint);
    endpoint->disarmed = false;
}
