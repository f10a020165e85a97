/* What a service needs of weft.h, across processes, over any provider. See --help. */
#include "control.h"

unsigned share_ports(unsigned count)
{
    if (me != 0)
        return (unsigned)hear_number(0);
    const unsigned first = reserve_ports(count);
    for (uint32_t rank = 1; rank < ranks; rank++)
        tell_number(rank, first);
    return first;
}

weft_peer add_server(weft_endpoint *endpoint, const char *host, unsigned port)
{
    char name[64];
    weft_peer peer;
    (void)snprintf(name, sizeof name, "%s:%u", host, port);
    CHECK_OK(weft_peer_add(endpoint, name, &peer));
    return peer;
}

weft_counts counts_of(weft_endpoint *endpoint, weft_peer peer)
{
    weft_counts counts = WEFT_COUNTS_INIT;
    CHECK_OK(weft_counters(endpoint, peer, &counts));
    return counts;
}

int cancel_now(struct op *op)
{
    CHECK_OK(weft_cancel(ep, op));
    while (!op->done)
        CHECK(poll_events(0) > 0);
    if (op->buffer)
        memset(op->buffer, BLANK, op->length);
    return op->event.status;
}

int main(int argc, char **argv)
{
    static const struct test_case *const groups[] = {
        cancel_cases, deadline_cases, bound_cases,     lifecycle_cases,
        mesh_cases,   barrier_cases,  observing_cases, NULL,
    };
    return harness_main(argc, argv, groups);
}
