/* Records on a direct link, such as shared memory. Each is one message of the link, with no frame,
 * ack or copy for replay. It still takes a frame number, so that a loss cannot go unseen.
 *
 * A send may bypass the log only while session->direct is set. That is cleared when a frame is
 * queued or the link goes, and set again by the flush that empties the log. */
#include "session/internal.h"

bool session_is_direct(const struct session *session)
{
    return session->direct != NULL;
}

bool session_inject(struct session *session, struct record record, const struct iovec *parts,
                    size_t length)
{
    if (!link_inject(session->direct, record_label(&record), record.word, parts, length))
        return false;
    session->sent = ++session->next_number;
    return true;
}

/* After our goodbye, only the peer's own matters. */
struct peer *session_receive(struct link *link, const struct weft_message *message,
                             struct record *record)
{
    struct session *const session = session_of(link);
    *record = record_of_label(message->label, message->tag,
                              (struct reader){message->data, message->length, false});
    session->expected++;
    session->heard_by_peer = true;
    return LIKELY(!session->said_goodbye) || record->type == RECORD_GOODBYE ? peer_of(session)
                                                                            : NULL;
}

void direct_on_message(struct link *link, const struct weft_message *message)
{
    struct session *const session = session_of(link);
    struct record record;
    struct peer *const peer = session_receive(link, message, &record);
    if (peer && !session->all->up->record(peer, record))
        session_fail_protocol(session);
}

bool sessions_skip_progress(struct sessions *all, uint64_t now)
{
    all->flushes++;
    return providers_are_idle(all->providers, now) && list_empty(&all->dirty) &&
           now < all->base->timers.due;
}
