/* A session's state: reading it, and the steps that change it without sending anything. */
#include <stdio.h>

#include "session/internal.h"

enum session_state session_state(const struct session *session)
{
    return session->state;
}

int session_status(const struct session *session)
{
    return session->status;
}

const char *session_why(const struct session *session)
{
    return session->why ? session->why : weft_strerror(session->status);
}

uint32_t session_epoch(const struct session *session)
{
    return session->epoch;
}

uint32_t session_eager_limit(const struct session *session)
{
    return session->eager_limit;
}

bool session_is_self(const struct session *session)
{
    return connection_is_self(session->connection);
}

bool session_has_link(const struct session *session)
{
    return session->link != NULL;
}

void session_identify(const struct session *session, weft_peer_report *report)
{
    connection_identify(session->connection, report);
    if (session->number < session->all->ranks)
        report->rank = session->number;
}

struct phrase session_name(const struct session *session)
{
    weft_peer_report peer;
    struct guid guid;
    session_identify(session, &peer);
    memcpy(guid.bytes, peer.guid, GUID_SIZE);
    const bool known = !guid_is_blank(&guid), ranked = peer.rank != WEFT_NO_RANK;
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    text_add(&text, "%s %u", ranked ? "rank" : "peer", ranked ? peer.rank : session->number);
    if (known || peer.host[0])
        text_add(&text, " (%s%s%s)", peer.host, peer.host[0] && known ? ", " : "",
                 known ? guid_phrase(&guid).text : "");
    return phrase;
}

void session_fail(struct session *session, int status, const char *format, ...)
{
    va_list arguments;
    if (session->state >= SESSION_ENDING)
        return;
    va_start(arguments, format);
    if (vasprintf(&session->why, format, arguments) < 0)
        session->why = NULL;
    va_end(arguments);
    session->state = SESSION_ENDING;
    session->status = status;
    connection_close(session->connection);
    session_mark_dirty(session);
}

void session_abort(struct session *session)
{
    session_fail(session, WEFT_ERR_CANCELED, "%s was aborted.", session_name(session).text);
}

void session_fail_memory(struct session *session)
{
    session_fail(session, WEFT_ERR_PEER_LOST, "gave up %s: this process is out of memory.",
                 session_name(session).text);
}

void session_fail_protocol(struct session *session)
{
    session_fail(
        session, WEFT_ERR_PEER_LOST,
        "lost %s: it sent something that makes no sense. Look for memory corruption in it, "
        "or for a proxy that alters the stream.",
        session_name(session).text);
}

void session_connect(struct session *session, bool to_send)
{
    if (session->state > SESSION_CONNECTING)
        return;
    session->state = SESSION_CONNECTING;
    if (to_send)
        connection_connect(session->connection);
    else
        connection_expect(session->connection);
}

void session_finish_closing(struct session *session)
{
    session_fail(session, WEFT_OK, "%s was removed.", session_name(session).text);
}

static void on_close_timeout(struct timer *timer, uint64_t now)
{
    struct session *const session = CONTAINER_OF(timer, struct session, close_timer);
    struct base *const base = session->all->base;
    const uint64_t waited = running_clock_read(&session->close_clock);
    if (waited < base->settings.close_timeout) {
        timer_by(&base->timers, timer,
                 now + MIN(RUNNING_TICK, base->settings.close_timeout - waited));
        return;
    }
    /* What a direct link has taken arrives even after it is closed. A goodbye that still waits is
     * behind unread messages, for which `linger` sets no limit. */
    if (session->all->base->settings.linger && session->said_goodbye && session->unlogged) {
        if (list_empty(&session->log))
            session_finish_closing(session);
        return;
    }
    session_fail(session, WEFT_ERR_TIMEOUT,
                 "%s did not take what was sent to it within close_timeout (%s). Have it receive "
                 "everything first, or raise close_timeout.",
                 session_name(session).text,
                 duration_phrase(session->all->base->settings.close_timeout).text);
}

/* With `linger`, unfinished work has no timeout. Failure detection still notices a dead peer. */
void session_close(struct session *session)
{
    struct base *const base = session->all->base;
    const bool busy = !list_empty(&session->log) || !list_empty(&session->pending_flows) ||
                      session->all->up->busy(peer_of(session));
    session->closing = true;
    session_mark_dirty(session);
    if (session->state == SESSION_ENDING)
        return;
    timer_init(&session->close_timer, on_close_timeout);
    session->close_clock = (struct running_clock){0, clock_now()};
    if (!(base->settings.linger && busy))
        timer_by(&base->timers, &session->close_timer,
                 clock_now() + MIN(RUNNING_TICK, base->settings.close_timeout));
}
