/* Checking a session's frames, passing their records up in order, and acknowledging them. */
#include <errno.h>

#include "session/session.h"

/* Acknowledgements ride on other frames. One goes alone only when much is owed, or after this. */
#define ACK_DELAY (40 * MILLISECOND)
enum { FRAME_DEBT = 512 };

static void pay_debts(struct timer *timer, uint64_t now)
{
    (void)now;
    struct sessions *const all = CONTAINER_OF(timer, struct sessions, ack_timer);
    while (!list_empty(&all->in_debt)) {
        struct session *const session =
            CONTAINER_OF(list_shift(&all->in_debt), struct session, debt_place);
        if (session->ack_debt > 0) {
            session->ack_debt = ACK_DEBT_MAX;
            session_touch(session);
        }
    }
}

void inbound_init(struct sessions *all)
{
    list_init(&all->in_debt);
    timer_init(&all->ack_timer, pay_debts);
}

static void owe_ack(struct session *session, size_t length)
{
    struct sessions *const all = session->all;
    session->ack_debt += length + FRAME_DEBT;
    if (session->ack_debt >= ACK_DEBT_MAX)
        session_touch(session);
    if (list_empty(&all->in_debt))
        timer_by(&all->base->timers, &all->ack_timer, clock_now() + ACK_DELAY);
    list_append_once(&all->in_debt, &session->debt_place);
}

bool session_on_record(struct session *session, struct record *record)
{
    if (record->type == RECORD_GOODBYE) {
        if (session->contact.link)
            session_post(session, FRAME_ACK);
        session_fail(session, WEFT_ERR_PEER_LEFT,
                     "%s has left: it closed its endpoint, or removed this one.",
                     session->all->up->name(session).text);
        return true;
    }
    if (record->type >= RECORD_FIRST_OPTIONAL || session->said_goodbye)
        return true;
    if (record->type == RECORD_COPY)
        return copy_on_record(session, record);
    return record->type == RECORD_CREDIT && lane_on_credit(session, record);
}

static bool on_records(struct session *session, const uint8_t *head, size_t length)
{
    const uint32_t number = load32(head + FRAME_NUMBER_AT);
    owe_ack(session, length);
    if (number != session->contact.expected)
        return number_before(number, session->contact.expected);
    session->contact.expected++;
    return session->all->up->records(
        session, (struct reader){head + FRAME_HEADER, length - FRAME_HEADER, false});
}

NOINLINE static bool on_other_frame(struct session *session, struct link *link, const uint8_t *head,
                                    size_t length)
{
    if (head[FRAME_KIND_AT] == FRAME_CHUNK)
        return bulk_on_chunk(link, head, length);
    if (link != session->contact.link)
        return false;
    if (head[FRAME_KIND_AT] == FRAME_PARK) {
        session_park(session, PARK_AGREE);
        return true;
    }
    return head[FRAME_KIND_AT] == FRAME_ACK;
}

static bool on_frame(struct session *session, struct link *link, const uint8_t *head, size_t length)
{
    if (length < FRAME_HEADER || load32(head + FRAME_EPOCH_AT) != session->contact.epoch)
        return false;
    session->contact.heard_epoch = session->contact.epoch;
    session_acknowledged(session, load32(head + FRAME_ACK_AT));
    if (link->state != LINK_LIVE)
        return true;
    if (head[FRAME_KIND_AT] == FRAME_RECORDS && link == session->contact.link)
        return on_records(session, head, length);
    return on_other_frame(session, link, head, length);
}

FLATTEN void inbound_frame(struct link *link, const uint8_t *head, size_t length)
{
    if (head[FRAME_KIND_AT] < FRAME_RECORDS ? !choice_late_frame(link, head, length)
                                            : !on_frame(session_of(link), link, head, length))
        session_fail_garbled(session_of(link));
}
