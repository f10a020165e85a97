/* Before the process exits: getting what a session has sent acked, without ending the session. */
#include <errno.h>

#include "session/internal.h"

static bool can_post(const struct session *session)
{
    return session->link && !link_is_direct(session->link) && !link_is_blocked(session->link) &&
           !connection_is_evicted(session->connection);
}

/* Whether an operation at either end has completed, or will, by one of the frame's records. */
static bool completes_something(const struct frame *frame)
{
    struct reader rest = {frame->bytes + FRAME_HEADER, frame->length - FRAME_HEADER, false};
    for (struct record record; record_read(&rest, &record);)
        if (record.type == RECORD_EAGER || record.type == RECORD_PUT || record.type == RECORD_FIN ||
            record.type == RECORD_REPLY || record.type == RECORD_BARRIER)
            return true;
    return false;
}

bool session_is_drained(const struct session *session)
{
    LIST_EACH (node, &session->log)
        if (completes_something(CONTAINER_OF(node, struct frame, node)))
            return false;
    return true;
}

/* The mark changes with each frame and each link. If it repeats, the ack only comes later. */
void session_request_ack(struct session *session)
{
    const uint16_t mark = (uint16_t)(session->sent + session->epoch);
    if (session->ack_requested == mark || !can_post(session))
        return;
    session->ack_requested = mark;
    frame_post(session, FRAME_ACK | ACK_WANTED << 8);
}

void session_send_ack(struct session *session)
{
    if (session->ack_owed > 0 && can_post(session))
        frame_post(session, FRAME_ACK);
}

/* A direct link cannot be replaced without loss, but all that it has taken outlasts its end. */
void session_abandon_link(struct session *session, bool only_if_blocked)
{
    struct link *links[RAILS_MAX + 1];
    if (!session->link)
        return;
    bool blocked = link_is_blocked(session->link);
    for (size_t i = connection_bulk_links(session->connection, links); i-- > 0;)
        blocked |= link_is_blocked(links[i]);
    if (only_if_blocked && !blocked)
        return;
    if (link_is_direct(session->link))
        session_fail(session, WEFT_ERR_CANCELED, "this process is exiting.");
    else
        link_fail(session->link, ECANCELED);
}
