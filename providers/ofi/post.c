/* What sends and copies share: the outcome of posting an operation, and asking for progress. */
#include "ofi.h"

/* Long enough that the program's next call usually comes before the progress thread wakes. */
#define PROGRESS_DELAY MILLISECOND

void request_progress(struct ofi *ofi)
{
    if (!ofi->armed)
        return;
    ofi->armed = false;
    ofi->last_work = clock_now();
    ofi->core->progress_by(ofi->core, ofi->last_work + PROGRESS_DELAY);
}

void link_wait(struct ofi_link *link)
{
    list_append_once(&link->ofi->waiting, &link->waiting_node);
}

void link_fail(struct ofi_link *link, int error, const char *cause)
{
    if (link->state != LINK_OPEN)
        return;
    link->state = LINK_FAILED;
    link->error = error;
    link->cause = cause;
    link_wait(link);
}

/* The fabric may be refusing only this peer, so only this link pauses. */
static void back_off(struct ofi_link *link)
{
    const uint64_t now = clock_now();
    if (!link->refused_since)
        link->refused_since = now;
    link->retry_at = now + pause_after(now - link->refused_since);
    link_wait(link);
}

bool rail_posted(struct rail *rail, ssize_t result, enum purpose purpose, struct copy *copy)
{
    struct ofi_link *const link = rail->link;
    if (result == 0) {
        struct packet *const packet = next_packet(rail);
        packet->rail = rail;
        packet->purpose = purpose;
        packet->copy = copy;
        rail->endpoint->free_count--;
        rail->endpoint->abandoned += link->state == LINK_ENDED;
        rail->in_flight++;
        link->in_flight++;
        link->refused_since = link->retry_at = 0;
    } else if (result == -FI_EAGAIN) {
        back_off(link);
    } else {
        link->close_packet = 0;
        link_fail(link, errno_of((int)-result), "libfabric refused a packet");
    }
    return result == 0;
}
