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
    return session->contact.epoch;
}

uint32_t session_eager_limit(const struct session *session)
{
    return session->eager_limit;
}

bool session_is_self(const struct session *session)
{
    return contact_is_self(&session->all->path, &session->contact);
}

bool session_has_link(const struct session *session)
{
    return session->contact.link != NULL;
}

uint32_t session_rank(const struct session *session)
{
    const struct shown_rank shown = session->contact.rank;
    if (session->number < session->all->ranks)
        return session->number;
    return shown.known ? shown.number : WEFT_NO_RANK;
}

struct phrase session_name(const struct session *session)
{
    const struct contact *const contact = &session->contact;
    const bool known = !guid_is_blank(&contact->guid);
    const uint32_t rank = session_rank(session);
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    text_add(&text, "%s %u", rank != WEFT_NO_RANK ? "rank" : "peer",
             rank != WEFT_NO_RANK ? rank : session->number);
    if (known || contact->host[0])
        text_add(&text, " (%s%s%s)", contact->host, contact->host[0] && known ? ", " : "",
                 known ? guid_phrase(&contact->guid).text : "");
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
    contact_close(&session->all->path, &session->contact);
    session_mark_dirty(session);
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

void session_start_connecting(struct session *session)
{
    struct path *const path = &session->all->path;
    if (!dial_start(path, &session->contact, PURPOSE_CARRY) &&
        !(pool_spend_reserve(&path->base->pool) &&
          dial_start(path, &session->contact, PURPOSE_CARRY)))
        session_fail_memory(session);
}

void session_connect(struct session *session)
{
    if (session->state != SESSION_IDLE)
        return;
    session->state = SESSION_CONNECTING;
    session_start_connecting(session);
}

void session_finish_closing(struct session *session)
{
    session_fail(session, WEFT_OK, "%s was removed.", session_name(session).text);
}

static void on_close_timeout(struct timer *timer, uint64_t now)
{
    (void)now;
    struct session *const session = CONTAINER_OF(timer, struct session, close_timer);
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
    timer_init(&session->close_timer, on_close_timeout);
    if (!(base->settings.linger && busy))
        timer_by(&base->timers, &session->close_timer, clock_now() + base->settings.close_timeout);
}
