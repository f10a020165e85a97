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

/* ---- Trimming fragments ----
 *
 * In 5.0 and 6.0, btl/ofi sends as many bytes as it allocated, even if ob1 has filled fewer. That
 * happens when the first fragment of an MPI_Bsend would end inside a struct's member. The receiver
 * then takes the surplus for data, and hangs. */

/* The end of btl/ofi's descriptor. It passes `header` to fi_send, and the data follows that. */
struct fragment {
    struct iovec segments[2];
    void *others[4];
    struct {
        uint8_t tag;
        size_t length;
    } header;
};

size_t fragment_trim(const void *buffer, size_t length)
{
    struct fragment *const fragment = container_of(buffer, struct fragment, header);
    const size_t header_size = sizeof fragment->header;
    /* Only what has such a header can have a descriptor before it. */
    if (length <= header_size || (uintptr_t)buffer % _Alignof(struct fragment) != 0 ||
        fragment->header.length != length - header_size ||
        fragment->segments[0].iov_base != fragment + 1)
        return length;
    fragment->header.length = MIN(fragment->header.length, fragment->segments[0].iov_len);
    return header_size + fragment->header.length;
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
