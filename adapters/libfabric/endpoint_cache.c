/* Keeping btl/ofi's address from one MPI session to the next.
 *
 * Open MPI 5.0 opens a new endpoint for each session, but its launcher goes on handing out the
 * first address. So the weft endpoint stays open between the two, and is closed at exit. */
#include "adapter.h"

static weft_endpoint *_Atomic cached;

/* Drops the messages that arrived meanwhile: they were meant for the closed endpoint. */
weft_endpoint *endpoint_cache_take(void)
{
    weft_endpoint *const weft = atomic_exchange(&cached, NULL);
    weft_event stale;
    while (weft &&
           weft_probe(weft, WEFT_ANY_PEER, CHANNEL_UNTAGGED, WEFT_ANY_TAG, NULL, 0, &stale) > 0)
        weft_recv(weft, stale.peer, CHANNEL_UNTAGGED, WEFT_ANY_TAG, NULL, 0, NULL);
    return weft;
}

static void close_cached(void)
{
    if (weft_close(atomic_exchange(&cached, NULL)) != WEFT_OK)
        print_last_error();
}

static void close_cached_at_exit(void)
{
    (void)atexit(close_cached);
}

/* Afterwards weft holds none of the endpoint's memory. */
static void end_operations(struct endpoint *endpoint)
{
    weft_deregister(endpoint->weft, OWN_ADDRESS_KEY);
    for (struct operation *at; (at = TAILQ_LAST(&endpoint->transmits, operations));)
        endpoint_await(endpoint, at);
    for (struct operation *at; (at = TAILQ_LAST(&endpoint->receives, operations));) {
        at->canceled = true;
        weft_cancel(endpoint->weft, at);
        endpoint->held_receives -= at->held;
        if (at->peer_closed || at->held)
            operation_free(endpoint, at);
        else
            endpoint_await(endpoint, at);
    }
}

weft_endpoint *endpoint_cache_store(struct endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, close_cached_at_exit);
    end_operations(endpoint);
    return atomic_exchange(&cached, endpoint->weft);
}
