/* Telling those who sleep on an endpoint what the holder of its lock has changed. */
#include <sys/eventfd.h>

#include "endpoint/endpoint.h"

static void wake_followers(weft_endpoint *endpoint)
{
    bool led = endpoint->leader != NULL;
    LIST_EACH (node, &endpoint->followers) {
        struct waiter *const follower = CONTAINER_OF(node, struct waiter, place);
        const bool ready = follower->ready(endpoint, follower);
        if ((ready || !led) && !follower->called)
            sem_post(&follower->turn);
        follower->called |= ready || !led;
        led |= !ready;
    }
}

static void wake_leader(weft_endpoint *endpoint)
{
    const struct engine *const engine = endpoint->engine;
    if (endpoint->disarmed || engine_needs_flush(engine) ||
        endpoint->base.timers.due < endpoint->asleep_until ||
        (active_is_ready(engine, false) && !endpoint->handling) ||
        endpoint->leader->ready(endpoint, endpoint->leader)) {
        eventfd_write(endpoint->alarm, 1);
        endpoint->asleep_until = 0;
    }
}

void endpoint_publish(weft_endpoint *endpoint)
{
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
