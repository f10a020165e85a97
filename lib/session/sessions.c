/* Opening and closing the session layer, and the calls that reach it from below. */
#include "session/internal.h"

enum { BASE_RTS = 256, MAX_WINDOW_RTS = 8192, MAX_WINDOW_BYTES = 2 << 20 };

static struct phrase on_name(const struct contact *contact)
{
    return session_name(session_of_contact(contact));
}

static void set_limits(struct session *session)
{
    const uint64_t limit =
        MIN(session->all->base->settings.eager_limit, session->contact.eager_limit);
    const uint64_t unit = limit + MESSAGE_OVERHEAD;
    session->eager_limit = (uint32_t)limit;
    session->limits[CREDIT_BYTES] = (struct credit_limits){unit, 2 * unit, MAX_WINDOW_BYTES};
    session->limits[CREDIT_RTS] = (struct credit_limits){1, BASE_RTS, MAX_WINDOW_RTS};
}

/* At least an ack goes at once, which shows the peer that this side uses the new link. */
static void on_attached(struct contact *contact, uint32_t resume)
{
    struct session *const session = session_of_contact(contact);
    const bool first = session->state != SESSION_OPEN;
    if (first)
        set_limits(session);
    session->state = SESSION_OPEN;
    session->retry_pending = true;
    session->ack_owed = ACK_THRESHOLD;
    session_mark_dirty(session);
    log_rewind(session);
    session->all->up->attached(peer_of(session), first);
    log_acknowledge(session, resume);
    transfers_resume(session);
}

static void on_detaching(struct contact *contact)
{
    struct session *const session = session_of_contact(contact);
    transfers_suspend(session);
    session->unfenced_puts = 0;
    session->evict_step = EVICT_NONE;
    session->all->up->detaching(peer_of(session), contact->link->handle->abilities & WEFT_FENCES);
}

/* A peer closes the link in good order once it has read our goodbye. */
static void on_broken(struct contact *contact)
{
    struct session *const session = session_of_contact(contact);
    const bool delivered = (contact->breakage == 0 && !contact->parked && !session->unsent) ||
                           list_empty(&session->log);
    if (session->said_goodbye && delivered)
        session_finish_closing(session);
    session_mark_dirty(session);
}

static void on_unreachable(struct contact *contact, int status, const char *why)
{
    struct session *const session = session_of_contact(contact);
    if (session->said_goodbye)
        session_finish_closing(session);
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
    return !list_empty(&session->pending_flows) || session->all->up->awaited(peer_of(session));
}

static bool on_evict(struct contact *contact, bool force)
{
    struct session *const session = session_of_contact(contact);
    const bool in_use = !list_empty(&session->log) || !list_empty(&session->transfers);
    if (contact->link->out.blocked || (in_use && !force))
        return false;
    session_evict(session, EVICT_REQUEST);
    return true;
}

/* Sends complete here, since by the next flush the link may have gone, which would fail them. */
static void on_writable(struct link *link)
{
    if (link == link->contact->link)
        log_note_written(session_of(link), false);
    session_mark_dirty(session_of(link));
}

static void on_copied(struct link *link, uint64_t token, int error)
{
    link->provider->why[0] = '\0';
    session_of(link)->all->up->copied(peer_of(session_of(link)), token, error);
}

int sessions_open(struct base *base, const struct session_events *up, void *owner,
                  struct sessions **opened)
{
    static const struct path_events events = {
        .find = table_find,
        .by_rank = table_by_rank,
        .newcomer = table_newcomer,
        .name = on_name,
        .attached = on_attached,
        .detaching = on_detaching,
        .broken = on_broken,
        .in_bulk = on_in_bulk,
        .awaited = on_awaited,
        .park = on_evict,
        .copied = on_copied,
        .unreachable = on_unreachable,
        .frame = inbound_frame,
        .place = sink_place,
        .landed = sink_landed,
        .writable = on_writable,
    };
    struct sessions *const all = *opened = pool_allocate(&base->pool, sizeof *all);
    if (!all)
        return FAIL_MEMORY();
    all->base = base;
    all->up = up;
    all->owner = owner;
    all->flushes = 1;
    all->pools[CREDIT_BYTES].size = base->settings.eager_memory;
    all->pools[CREDIT_RTS].size = base->settings.max_envelopes;
    list_init(&all->dirty);
    inbound_init(all);
    return index_init(&all->unused, &base->pool) ? path_open(&all->path, base, &events)
                                                 : FAIL_MEMORY();
}

struct path *sessions_path(struct sessions *all)
{
    return &all->path;
}

void sessions_shutdown(struct sessions *all)
{
    all->path.closing = true;
}

void sessions_close(struct sessions *all)
{
    if (!all)
        return;
    path_close(&all->path);
    table_destroy(all);
    pool_release(&all->base->pool, all, sizeof *all);
}
