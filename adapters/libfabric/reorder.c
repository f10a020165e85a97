/* Completing btl/ofi's receives in the order that each peer sent them.
 *
 * weft matches messages in order, but a short one can finish before a long one. libfabric allows
 * that, and ob1 then seeks in the receive's datatype. In Open MPI 5.0 that corrupts the data if the
 * fragment starts inside a struct's member. So each message has a sequence number as its tag. */
#include "adapter.h"

static struct sequences *sequences_of(struct endpoint *endpoint, weft_peer peer)
{
    if (peer >= endpoint->sequence_count) {
        const size_t count = 2 * (size_t)peer + 1;
        struct sequences *const all = reallocarray(endpoint->sequences, count, sizeof *all);
        if (!all)
            return NULL;
        while (endpoint->sequence_count < count)
            all[endpoint->sequence_count++] = (struct sequences){0, 0};
        endpoint->sequences = all;
    }
    return &endpoint->sequences[peer];
}

uint64_t reorder_next_tag(struct endpoint *endpoint, weft_peer peer)
{
    struct sequences *const sequences = sequences_of(endpoint, peer);
    return sequences ? ++sequences->sent : 0;
}

/* Receives match in the order posted, so the oldest unfinished one overtakes nothing, whatever its
 * number. That keeps a lost number from blocking the peer. */
static bool try_report(struct endpoint *endpoint, struct operation *receive, bool is_oldest)
{
    struct sequences *const sequences = sequences_of(endpoint, receive->event.peer);
    if (!is_oldest && (!sequences || receive->event.tag != sequences->reported + 1))
        return false;
    if (sequences)
        sequences->reported = receive->event.tag;
    endpoint->held_receives--;
    operation_report(endpoint, receive, &receive->event, NULL);
    operation_free(endpoint, receive);
    return true;
}

void reorder_finish(struct endpoint *endpoint, struct operation *receive, const weft_event *event)
{
    if (event->status == WEFT_OK) {
        receive->held = true;
        receive->event = *event;
        endpoint->held_receives++;
        try_report(endpoint, receive, false);
    } else {
        operation_report(endpoint, receive, event, NULL);
        operation_free(endpoint, receive);
    }
    bool is_oldest = true;
    struct operation *next = TAILQ_FIRST(&endpoint->receives);
    for (size_t unseen = endpoint->held_receives; unseen > 0;) {
        struct operation *const at = next;
        next = TAILQ_NEXT(at, list_node);
        unseen -= at->held;
        if (!at->held || !try_report(endpoint, at, is_oldest))
            is_oldest = false;
    }
}
