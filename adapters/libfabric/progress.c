/* Progress: polling weft for an endpoint, or for all that are bound to a queue or counter. */
#include <poll.h>

#include "adapter.h"

enum { EVENTS_AT_ONCE = 64, WATCHED_MAX = 16 };

/* btl/ofi's receives name no source, so it would wait for a lost peer forever. It aborts the job on
 * any failed receive, so one is failed here. If the peer's process has ended, or may have, that is
 * left to the launcher, which knows whether the job can go on without it. */
static void fail_a_receive(struct endpoint *endpoint)
{
    struct operation *at = TAILQ_FIRST(&endpoint->receives);
    if (!strstr(weft_last_error(), ": its process has ended"))
        print_last_error_once(WEFT_ERR_PEER_LOST);
    if (strstr(weft_last_error(), "process has ended"))
        return;
    while (at && weft_cancel(endpoint->weft, at) != WEFT_OK)
        at = TAILQ_NEXT(at, list_node);
    if (at)
        at->canceled = true;
}

/* With directed receives, any operation that needs the lost peer fails and prints the error. So
 * the loss itself is only logged: it is harmless if a disconnected job has crashed. */
static void handle_lost_peer(struct endpoint *endpoint, int status)
{
    if (endpoint->caps & FI_DIRECTED_RECV)
        WARN("%s", weft_last_error());
    else if (endpoint->serves_btl_ofi)
        fail_a_receive(endpoint);
    else
        print_last_error_once(status);
}

static void handle(struct endpoint *endpoint, const weft_event *event)
{
    struct operation *const operation = event->context;
    if (operation) {
        operation->finish(endpoint, operation, event);
    } else if (event->kind == WEFT_EVENT_NOTICE && endpoint->rx_cq) {
        cq_add(endpoint->rx_cq,
               &(struct completion){{.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                     .len = event->length,
                                     .data = event->value}});
    } else if (event->kind == WEFT_EVENT_PEER_LOST) {
        handle_lost_peer(endpoint, event->status);
    }
}

void endpoint_progress(struct endpoint *endpoint)
{
    weft_event events[EVENTS_AT_ONCE];
    /* Bounded, so that a flood cannot keep the caller here. */
    int rounds = 2 * INJECTS_PER_PROGRESS / EVENTS_AT_ONCE, count;
    endpoint->injects_since_progress = 0;
    do {
        count = weft_poll(endpoint->weft, events, EVENTS_AT_ONCE, 0);
        for (int i = 0; i < count; i++)
            handle(endpoint, &events[i]);
    } while (count == EVENTS_AT_ONCE && --rounds > 0);
}

void endpoint_await(struct endpoint *endpoint, const struct operation *operation)
{
    weft_event event = {0};
    int count = 0;
    while (count >= 0 && event.context != operation)
        if ((count = weft_poll(endpoint->weft, &event, 1, WEFT_FOREVER)) > 0)
            handle(endpoint, &event);
}

/* ---- The endpoints that are bound to an object ---- */

static bool is_bound(const struct endpoint *endpoint, const void *object)
{
    bool bound = object == endpoint->tx_cq || object == endpoint->rx_cq || object == endpoint->av;
    for (size_t i = 0; i < DIRECTIONS && !bound; i++)
        bound = object == endpoint->counters[i];
    return bound;
}

int domain_release(struct domain *domain, const void *object)
{
    lock(domain);
    for (struct endpoint *at = LIST_FIRST(&domain->endpoints); at; at = LIST_NEXT(at, list_node))
        if (is_bound(at, object))
            return (int)unlock(domain, -FI_EBUSY);
    unlock(domain, 0);
    domain->references--;
    return 0;
}

void domain_progress(struct domain *domain, const void *object)
{
    for (struct endpoint *at = LIST_FIRST(&domain->endpoints); at; at = LIST_NEXT(at, list_node))
        if (is_bound(at, object))
            endpoint_progress(at);
}

/* Sleeps for a millisecond at most, since another thread may consume weft's events meanwhile. */
bool domain_wait(struct domain *domain, const void *object, uint64_t deadline)
{
    struct pollfd watched[WATCHED_MAX];
    nfds_t count = 0;
    if (timeout_until(deadline) == 0)
        return false;
    for (struct endpoint *at = LIST_FIRST(&domain->endpoints); at; at = LIST_NEXT(at, list_node))
        if (count < WATCHED_MAX && is_bound(at, object))
            watched[count++] = (struct pollfd){weft_descriptor(at->weft), POLLIN, 0};
    unlock(domain, 0);
    poll(watched, count, 1);
    lock(domain);
    return true;
}
