/* Checking a session's frames, passing their records up in order, and acking them. */
#include "session/internal.h"

enum { FRAME_OVERHEAD = 512 }; /* what keeping a frame may cost its sender, beyond the length */

/* An ack normally rides on another frame. Without the timer, a sender that has fallen idle would
 * keep its replay log for ever. */
static void on_ack_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    struct sessions *const all = CONTAINER_OF(timer, struct sessions, ack_timer);
    while (!list_empty(&all->owing_acks)) {
        struct session *const session =
            CONTAINER_OF(list_shift(&all->owing_acks), struct session, ack_node);
        if (session->ack_owed > 0) {
            session->ack_owed = ACK_THRESHOLD;
            session_mark_dirty(session);
        }
    }
}

void inbound_init(struct sessions *all)
{
    list_init(&all->owing_acks);
    timer_init(&all->ack_timer, on_ack_timer);
}

static void owe_ack(struct session *session, size_t length)
{
    struct sessions *const all = session->all;
    session->ack_owed = (uint32_t)MIN(session->ack_owed + length + FRAME_OVERHEAD, ACK_THRESHOLD);
    if (session->ack_owed >= ACK_THRESHOLD)
        session_mark_dirty(session);
    if (list_empty(&all->owing_acks))
        timer_by(&all->base->timers, &all->ack_timer, clock_now() + IDLE_DELAY);
    list_append_once(&all->owing_acks, &session->ack_node);
}

bool session_on_record(struct session *session, struct record *record)
{
    if (record->type == RECORD_COPY)
        return sink_on_copy_record(session, record);
    if (record->type != RECORD_GOODBYE)
        return record->type >= RECORD_FIRST_OPTIONAL;
    if (session->link)
        frame_post(session, FRAME_ACK);
    session_fail(session, WEFT_ERR_PEER_LEFT,
                 "%s has left: it closed its endpoint, or removed this one.",
                 session_name(session).text);
    return true;
}

/* After our goodbye, only the peer's own matters. */
COLD static bool look_for_goodbye(struct session *session, const uint8_t *bytes, size_t length)
{
    struct reader frame = {bytes, length, false};
    for (struct record record; frame.left > 0;) {
        if (!record_read(&frame, &record))
            return false;
        if (record.type == RECORD_GOODBYE)
            return session_on_record(session, &record);
    }
    return true;
}

static bool on_records(struct session *session, const uint8_t *head, size_t length)
{
    const uint32_t number = load32(head + FRAME_NUMBER_AT);
    if (!link_is_direct(session->link))
        owe_ack(session, length);
    if (number != session->expected)
        return number_before(number, session->expected);
    session->expected++;
    return session->said_goodbye
               ? look_for_goodbye(session, head + FRAME_HEADER, length - FRAME_HEADER)
               : session->all->up->records(peer_of(session), head + FRAME_HEADER,
                                           length - FRAME_HEADER);
}

NOINLINE static bool on_other_frame(struct session *session, struct link *link, const uint8_t *head,
                                    size_t length)
{
    if (frame_kind(head) == FRAME_CHUNK)
        return sink_on_chunk(link, head, length);
    if (link != session->link)
        return false;
    if (frame_kind(head) == FRAME_EVICT)
        session_evict(session, EVICT_AGREE);
    else if (frame_kind(head) == FRAME_EVICT_AGREED)
        connection_evict(session->connection);
    else if (frame_kind(head) == FRAME_ACK && (head[FRAME_FLAGS_AT] & ACK_WANTED))
        owe_ack(session, ACK_THRESHOLD);
    else
        return frame_kind(head) == FRAME_ACK;
    return true;
}

static bool on_frame(struct session *session, struct link *link, const uint8_t *head, size_t length)
{
    if (length < FRAME_HEADER || load32(head + FRAME_EPOCH_AT) != session->epoch)
        return false;
    if (UNLIKELY(session->heard_epoch != session->epoch) && link_is_direct(link))
        session_mark_dirty(session); /* for log_settle_direct() */
    session->heard_epoch = session->epoch;
    const uint32_t ack = load32(head + FRAME_ACK_AT);
    session->heard_by_peer |= ack != 0;
    log_acknowledge(session, ack);
    if (!session->link)
        return true;
    if (frame_kind(head) == FRAME_RECORDS && link == session->link)
        return on_records(session, head, length);
    return on_other_frame(session, link, head, length);
}

FLATTEN void inbound_frame(struct link *link, const uint8_t *head, size_t length)
{
    if (frame_kind(head) < FRAME_RECORDS ? !connection_control_frame(link, head, length)
                                         : !on_frame(session_of(link), link, head, length))
        session_fail_protocol(session_of(link));
}
