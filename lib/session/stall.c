/* Data that can never get through fails, rather than break link after link: memory that cannot be
 * touched, and bytes at which the link always breaks, as when a firewall dislikes them. */
#include <inttypes.h>
#include <stdio.h>

#include "session/internal.h"

/* Random faults, even on nine links in ten, almost never stop so many in a row at one byte. */
enum { STALLS_MAX = 200 };
/* Enough that short chunks share a system call, and little enough to hold the lock for. */
enum { PROBE_AHEAD = 1 << 20 };

bool transfer_probe(struct session *session, struct transfer *transfer, uint64_t end)
{
    const uint64_t from = transfer->probed;
    if (end <= from || transfer->own_memory)
        return true;
    transfer->probed = MIN(transfer->length, MAX(end, from + PROBE_AHEAD));
    const enum probe probe = transfer->is_sink ? PROBE_WRITE : PROBE_READ;
    if (probe_span(&session->all->base->prober, transfer->span, from, transfer->probed, probe))
        return true;
    session->all->up->failed(peer_of(session), transfer, WEFT_ERR_BUFFER,
                             probe_phrase(transfer->span.parts, probe).text);
    return false;
}

bool source_take_lead(struct session *session, struct transfer *source)
{
    if (source->stalls < STALLS_MAX) {
        session->chunk_epoch = session->epoch;
        session->before_chunks = session->sent;
        source->leads = true;
        return true;
    }
    struct phrase why;
    snprintf(why.text, sizeof why.text,
             "%d links in a row broke at byte %" PRIu64 ". Look for a firewall or a proxy that "
             "cuts connections.",
             STALLS_MAX, source->contiguous);
    session->all->up->failed(peer_of(session), source, WEFT_ERR_SYSTEM, why.text);
    return false;
}

/* A frame's sends have completed and cannot fail alone, so this costs the peer. Like any other
 * path that does not work, it gets peer_timeout. */
static void count_log_stall(struct session *session, uint32_t resume)
{
    const uint32_t now = (uint32_t)(clock_now() / SECOND);
    const bool lacks = number_before(resume, session->sent);
    if (!lacks || resume != session->stalled_frame)
        session->log_stalls = 0;
    if (session->log_stalls == 0)
        session->stalled_since = now;
    session->stalled_frame = resume;
    session->log_stalls += lacks && session->log_stalls < STALLS_MAX;
    if (session->log_stalls == STALLS_MAX &&
        (now - session->stalled_since) * SECOND > session->all->base->settings.peer_timeout)
        session_fail(session, WEFT_ERR_PEER_LOST,
                     "lost %s: at least %d links in a row broke at the same message. Look "
                     "for a firewall or a proxy that cuts connections.",
                     session_name(session).text, STALLS_MAX);
}

/* Only the transfer that was next in line is blamed. source_start() clears its count if the sink
 * has got further. */
void stalls_count(struct session *session, uint32_t resume)
{
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_node);
        if (transfer->leads && !number_before(resume, session->before_chunks))
            transfer->stalls++;
        transfer->leads = false;
    }
    count_log_stall(session, resume);
}
