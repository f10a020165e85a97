/* Polling weft, and handing what arrives and what completes to Open MPI. */
#include "btl.h"

#include <stdatomic.h>

enum { BATCH = 32 };

struct batch {
    int next, count;
    weft_event events[BATCH];
};

/* A callback may wait, by calling progress(), for an event that is later in its own batch. */
static _Thread_local struct batch *unfinished_here;
static struct batch *unfinished_anywhere; /* without threads: faster than thread-local */
static atomic_uint received;              /* only handlers write it, and they run one at a time */

static void on_fragment(weft_endpoint *weft, const weft_event *message, const void *data)
{
    (void)weft;
    if (OPAL_UNLIKELY(!message->peer_context))
        peer_verify(message->peer);
    const mca_btl_base_tag_t tag = (uint8_t)message->tag;
    const mca_btl_active_message_callback_t *const receiver =
        tag < MCA_BTL_TAG_MAX ? &mca_btl_base_active_message_trigger[tag] : NULL;
    if (OPAL_UNLIKELY(!receiver || !receiver->cbfunc))
        abort_job("a peer sent a fragment for a component that this rank has not loaded. "
                  "Give every rank the same MCA parameters.");
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)data, .seg_len = message->length};
#if OMPI_MAJOR_VERSION >= 5
    receiver->cbfunc(&btl.module, &(mca_btl_base_receive_descriptor_t){.des_segments = &segment,
                                                                       .des_segment_count = 1,
                                                                       .tag = tag,
                                                                       .cbdata = receiver->cbdata});
#else
    mca_btl_base_descriptor_t descriptor; /* receivers read no more of it than this */
    descriptor.des_segments = &segment;
    descriptor.des_segment_count = 1;
    receiver->cbfunc(&btl.module, tag, &descriptor, receiver->cbdata);
#endif
    atomic_store_explicit(&received, atomic_load_explicit(&received, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static void dispatch(struct batch *batch)
{
    while (batch->next < batch->count) {
        const weft_event *const event = &batch->events[batch->next++];
        const int status = event->status == WEFT_OK ? OPAL_SUCCESS : OPAL_ERR_UNREACH;
        if (!event->context)
            continue;
        if (event->kind == WEFT_EVENT_SEND)
            send_completed(event->context, status);
        else
            ((struct completion *)event->context)->run(event->context, status);
    }
}

int progress(void)
{
    if (OPAL_UNLIKELY(!btl.weft))
        return 0;
    struct batch **const unfinished =
        opal_using_threads() ? &unfinished_here : &unfinished_anywhere;
    struct batch batch, *const outer = *unfinished;
    if (OPAL_UNLIKELY(outer))
        dispatch(outer);
    const unsigned before = atomic_load_explicit(&received, memory_order_relaxed);
    batch.next = 0;
    batch.count = must(weft_poll(btl.weft, batch.events, BATCH, 0));
    if (batch.count > 0) {
        /* A failed event is always the last of its batch. */
        const weft_event *const last = &batch.events[batch.count - 1];
        if (OPAL_UNLIKELY(last->status != WEFT_OK) && !peer_failure_is_survivable(last->peer))
            abort_job(weft_last_error());
        *unfinished = &batch;
        dispatch(&batch);
        *unfinished = outer;
    }
    return batch.count + (atomic_load_explicit(&received, memory_order_relaxed) != before);
}

void progress_open(void)
{
    must(weft_set_handler(btl.weft, CHANNEL_FRAGMENTS, on_fragment, NULL));
}
