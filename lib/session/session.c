/* A session's life: dialling on first use, attaching a link, the goodbye, and the end. */
#include "session/session.h"

#include <stdlib.h>

enum { WIDEST_BYTES = 2 << 20, WIDEST_ENVELOPES = 8192 };

static struct session *session_of_contact(const struct contact *contact)
{
    return CONTAINER_OF(contact, struct session, contact);
}

void session_init(struct session *session, struct sessions *all)
{
    session->all = all;
    contact_init(&session->contact);
    list_init(&session->transfers);
    list_init(&session->log);
    list_init(&session->tickets);
    list_init(&session->stalled_lanes);
    list_init(&session->bulk_lanes);
    list_init(&session->dirty_place);
    list_init(&session->debt_place);
    list_init(&session->leaving_place);
}

void session_destroy(struct session *session)
{
    contact_destroy(&session->all->path, &session->contact);
    list_remove(&session->dirty_place);
    lanes_destroy(session);
    free(session->why);
}

const char *session_why(const struct session *session)
{
    return session->why ? session->why : weft_strerror(session->status);
}

void session_fail(struct session *session, int status, const char *format, ...)
{
    char why[ERROR_TEXT_MAX];
    struct text text = text_in(why, sizeof why);
    va_list arguments;
    if (session->state >= SESSION_ENDING)
        return;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    session->state = SESSION_ENDING;
    session->status = status;
    session->why = strdup(why);
    contact_close(&session->all->path, &session->contact);
    session_touch(session);
}

void session_fail_memory(struct session *session)
{
    session_fail(session, WEFT_ERR_PEER_LOST, "gave up %s: this process is out of memory.",
                 session->all->up->name(session).text);
}

void session_fail_garbled(struct session *session)
{
    session_fail(
        session, WEFT_ERR_PEER_LOST,
        "lost %s: it sent something that makes no sense. Look for memory corruption in it, "
        "or for a proxy that alters the stream.",
        session->all->up->name(session).text);
}

/* Its links must be gone for good before any buffer is handed back. */
void session_end(struct session *session)
{
    path_reap(&session->all->path);
    session->state = SESSION_ENDED;
    session_drop_log(session);
    list_remove(&session->debt_place);
    list_remove(&session->leaving_place);
    for (struct lane *lane = session->lanes; lane; lane = lane->next)
        for (enum currency currency = 0; currency < CURRENCIES; currency++)
            lane_review(lane, currency);
    if (session->status != WEFT_OK)
        LOG(session->all->base, INFO, "%s", session_why(session));
    session->all->up->ended(session);
}

static void start_dialling(struct session *session)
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
    start_dialling(session);
}

/* After a break it dials even with nothing to say, or the peer's death would go unseen. */
void session_consider_dialling(struct session *session)
{
    struct contact *const contact = &session->contact;
    const bool wanted =
        !contact->parked || !list_empty(&session->log) || !list_empty(&session->transfers);
    if (wanted && !contact->link && !contact->dial)
        start_dialling(session);
}

void session_park(struct session *session, enum park_step step)
{
    step = MAX(step, session->park_step);
    session->park_step = session->unfenced_puts > 0 ? step : PARK_NOTHING;
    if (session->unfenced_puts > 0 || step == PARK_NOTHING)
        return;
    session_post(session, step == PARK_ASK ? FRAME_PARK : FRAME_ACK);
    if (step == PARK_AGREE && session->contact.link)
        carrier_park(&session->all->path, &session->contact);
}

/* ---- Leaving ---- */

static void finish_leaving(struct session *session)
{
    session_fail(session, WEFT_OK, "%s was removed.", session->all->up->name(session).text);
}

void session_leave(struct session *session)
{
    struct sessions *const all = session->all;
    if (session->leaving || session->state >= SESSION_ENDING)
        return;
    session->leaving = true;
    session_touch(session);
    /* Failure detection still ends the wait for a peer that dies. */
    if (all->base->settings.linger &&
        (!list_empty(&session->log) || !list_empty(&session->stalled_lanes) ||
         all->up->busy(session)))
        return;
    session->leave_deadline = clock_now() + all->base->settings.close_timeout;
    list_append(&all->leaving, &session->leaving_place);
    timer_by(&all->base->timers, &all->leave_timer, session->leave_deadline);
}

/* Closing with unread input would reset the link and could lose the last frames, so the one who
 * hears the goodbye closes first. */
void session_consider_goodbye(struct session *session)
{
    const struct dial *const dial = session->contact.dial;
    if (session->said_goodbye || !list_empty(&session->stalled_lanes) ||
        session->all->up->busy(session))
        return;
    if (session->state == SESSION_OPEN &&
        !contact_is_self(&session->all->path, &session->contact)) {
        session_control(session, &(struct record){.type = RECORD_GOODBYE}, NULL, 0,
                        (struct iovec){NULL, 0});
        session->said_goodbye = session->contact.parting = true;
    } else if (!dial || dial_count_links(dial, LINK_PROVEN) == 0) {
        /* With a proven link the peer may count the session as open, and is owed a goodbye. */
        finish_leaving(session);
    }
}

static void expire_leaving(struct timer *timer, uint64_t now)
{
    struct sessions *const all = CONTAINER_OF(timer, struct sessions, leave_timer);
    LIST_EACH (node, &all->leaving) {
        struct session *const session = CONTAINER_OF(node, struct session, leaving_place);
        if (session->leave_deadline > now) {
            timer_by(&all->base->timers, timer, session->leave_deadline);
            return;
        }
        session_fail(
            session, WEFT_ERR_TIMEOUT,
            "%s did not take what was sent to it within close_timeout (%s). Have it receive "
            "everything first, or raise close_timeout.",
            all->up->name(session).text, duration_phrase(all->base->settings.close_timeout).text);
    }
}

/* ---- Calls from the path layer ---- */

static struct contact *on_newcomer(struct path *path)
{
    struct sessions *const all = CONTAINER_OF(path, struct sessions, path);
    struct session *const session = all->up->newcomer(all);
    return session ? &session->contact : NULL;
}

static struct phrase on_name(const struct contact *contact)
{
    const struct session *const session = session_of_contact(contact);
    return session->all->up->name(session);
}

static void set_terms(struct session *session)
{
    const uint64_t limit =
        MIN(session->all->base->settings.eager_limit, session->contact.eager_limit);
    const uint64_t unit = limit + MESSAGE_OVERHEAD;
    session->eager_limit = (uint32_t)limit;
    session->terms[CURRENCY_BYTES] = (struct credit_terms){unit, 2 * unit, WIDEST_BYTES};
    session->terms[CURRENCY_ENVELOPES] = (struct credit_terms){1, BASE_ENVELOPES, WIDEST_ENVELOPES};
}

/* Some frame goes at once, which shows the peer that the link has been taken up. */
static void on_attached(struct contact *contact, uint32_t resume)
{
    struct session *const session = session_of_contact(contact);
    const bool first = session->state != SESSION_OPEN;
    if (first)
        set_terms(session);
    session->state = SESSION_OPEN;
    session->unstall = true;
    session->ack_debt = ACK_DEBT_MAX;
    session_touch(session);
    session_rewind(session);
    session->all->up->attached(session, first);
    session_acknowledged(session, resume);
    bulk_resume_all(session);
}

static void on_detaching(struct contact *contact)
{
    struct session *const session = session_of_contact(contact);
    bulk_suspend_all(session);
    session->unfenced_puts = 0;
    session->park_step = PARK_NOTHING;
    session->all->up->detaching(session);
}

static void on_broken(struct contact *contact)
{
    struct session *const session = session_of_contact(contact);
    const bool heard = (contact->breakage == 0 && !contact->parked && !session->unsent) ||
                       list_empty(&session->log);
    if (session->said_goodbye && heard)
        finish_leaving(session);
    session_touch(session);
}

static void on_unreachable(struct contact *contact, int status, const char *why)
{
    struct session *const session = session_of_contact(contact);
    if (session->said_goodbye)
        finish_leaving(session);
    else
        session_fail(session, status, "%s", why);
}

static bool on_in_bulk(const struct contact *contact)
{
    return !list_empty(&session_of_contact(contact)->transfers);
}

static bool on_awaited(const struct contact *contact)
{
    const struct session *const session = session_of_contact(contact);
    return !list_empty(&session->stalled_lanes) || session->all->up->awaited(session);
}

static bool on_park(struct contact *contact, bool insists)
{
    struct session *const session = session_of_contact(contact);
    const bool in_use = !list_empty(&session->log) || !list_empty(&session->transfers);
    if (contact->link->out.blocked || (in_use && !insists))
        return false;
    session_park(session, PARK_ASK);
    return true;
}

/* By the next pump the link may have gone, and a send that has arrived would count as given up. */
static void on_writable(struct link *link)
{
    if (link == link->contact->link)
        session_note_written(session_of(link));
    session_touch(session_of(link));
}

static void on_copied(struct link *link, uint64_t token, int error)
{
    session_of(link)->all->up->copied(session_of(link), token, error);
}

int sessions_open(struct sessions *all, struct base *base, const struct session_events *up)
{
    static const struct path_events events = {
        .newcomer = on_newcomer,
        .name = on_name,
        .attached = on_attached,
        .detaching = on_detaching,
        .broken = on_broken,
        .in_bulk = on_in_bulk,
        .awaited = on_awaited,
        .park = on_park,
        .copied = on_copied,
        .unreachable = on_unreachable,
        .frame = inbound_frame,
        .place = bulk_place,
        .landed = bulk_landed,
        .writable = on_writable,
    };
    all->base = base;
    all->up = up;
    all->round = 1;
    all->pools[CURRENCY_BYTES].size = base->settings.eager_memory;
    all->pools[CURRENCY_ENVELOPES].size = base->settings.max_envelopes;
    list_init(&all->dirty);
    list_init(&all->leaving);
    timer_init(&all->leave_timer, expire_leaving);
    inbound_init(all);
    return path_open(&all->path, base, &events);
}

void sessions_close(struct sessions *all)
{
    path_close(&all->path);
}
