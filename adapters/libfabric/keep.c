/* FI_WEFT_KEEP_ADDRESS: a closed endpoint's address passes to the process's next endpoint.
 *
 * Open MPI 5 opens a new endpoint for each MPI session, but its launcher goes on handing out the
 * first address. So the weft endpoint stays open between the two, and is closed at exit. */
#include "adapter.h"

static weft_endpoint *_Atomic kept;

weft_endpoint *kept_take(void)
{
    return atomic_exchange(&kept, NULL);
}

static void close_kept(void)
{
    if (weft_close(kept_take()) != WEFT_OK)
        explain();
}

static void close_kept_at_exit(void)
{
    (void)atexit(close_kept);
}

/* Afterwards weft holds none of the endpoint's memory. */
static void end_operations(struct endpoint *endpoint)
{
    weft_deregister(endpoint->weft, OWN_ADDRESS_KEY);
    for (struct operation *at; (at = TAILQ_LAST(&endpoint->started, operations));) {
        if (at->direction == RECEIVING) {
            at->canceled = true;
            weft_cancel(endpoint->weft, at);
        }
        if (at->orphaned)
            operation_free(endpoint, at);
        else
            endpoint_await(endpoint, at);
    }
}

weft_endpoint *kept_store(struct endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, close_kept_at_exit);
    end_operations(endpoint);
    return atomic_exchange(&kept, endpoint->weft);
}
