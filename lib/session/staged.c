/* A source in GPU memory sends its chunks from host memory, into which the GPU reads ahead. */
#include "session/internal.h"

/* Pieces for each channel: enough that the link never waits for the GPU. */
enum { READ_AHEAD = 4 };

bool staged_is_ready(const struct transfer *source)
{
    return !source->gpu || gpu_staged(source->gpu, source->done).iov_len > 0;
}

void staged_free_sent(struct session *session, struct transfer *source)
{
    if (!gpu_has_spent(source->gpu, source->done))
        return;
    connection_disown(session->connection, source);
    gpu_free_spent(source->gpu, source->done);
}

bool staged_read_ahead(struct flow *flow)
{
    struct transfer *const first = first_source(flow);
    size_t left = READ_AHEAD;
    staged_free_sent(flow->session, first); /* which may fail the link, and so empty the flow */
    LIST_EACH (node, &flow->sources) {
        struct transfer *const source = CONTAINER_OF(node, struct transfer, flow_node);
        if (!source->gpu || left == 0)
            break;
        const size_t held =
            gpu_read_ahead(source->gpu, source->done, source->length, left, source == first);
        left -= MIN(held, left);
    }
    return !list_empty(&flow->sources) && staged_is_ready(first);
}
