/* FI_WEFT_BTL_OFI: what Open MPI's btl/ofi needs, and no parameter of Open MPI gives. */
#include "adapter.h"

/* ---- Keeping the address ----
 *
 * Open MPI 5.0 opens a new endpoint for each MPI session, but its launcher goes on handing out the
 * first address. So the weft endpoint stays open between the two, and is closed at exit. */

static weft_endpoint *_Atomic kept;

/* What has arrived meanwhile was meant for the closed endpoint. */
weft_endpoint *kept_take(void)
{
    weft_endpoint *const weft = atomic_exchange(&kept, NULL);
    weft_event stale;
    while (weft && weft_probe(weft, WEFT_ANY_PEER, CHANNEL_UNTAGGED, 0, NULL, 0, &stale) > 0)
        weft_recv(weft, stale.peer, CHANNEL_UNTAGGED, 0, NULL, 0, NULL);
    return weft;
}

static void close_kept(void)
{
    if (weft_close(atomic_exchange(&kept, NULL)) != WEFT_OK)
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

/* ---- Ending the job ----
 *
 * Its receives name no source, so it would wait for a lost peer forever. It aborts on any failed
 * receive, though. A process that has ended is left to the launcher, which knows whether that ends
 * this job. */

void fail_a_receive(struct endpoint *endpoint)
{
    struct operation *at = TAILQ_FIRST(&endpoint->started);
    if (strstr(weft_last_error(), "process has ended"))
        return;
    explain_once(WEFT_ERR_PEER_LOST);
    while (at && (at->direction != RECEIVING || weft_cancel(endpoint->weft, at) != WEFT_OK))
        at = TAILQ_NEXT(at, place);
    if (at)
        at->canceled = true;
}
