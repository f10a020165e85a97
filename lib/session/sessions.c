/* Opening and closing the session layer, and the calls that reach it from below. */
#include "session/internal.h"

enum { BASE_RTS = 256, MAX_WINDOW_RTS = 8192, MAX_WINDOW_BYTES = 2 << 20 };

static struct phrase on_name(const void *session)
{
    return session_name(session);
}

static struct session_status on_status(const void *owner)
{
    const struct session *const session = owner;
    return (struct session_status){
        .expected = session->expected,
        .heard_epoch = session->heard_epoch,
        .rank = session->number < session->all->ranks ? session->number : WEFT_NO_RANK,
        .in_bulk = !list_empty(&session->transfers),
        .awaited =
            !list_empty(&session->pending_flows) || session->all->up->awaited(peer_of(session)),
        .heard_by_peer = session->heard_by_peer,
        .leaving = session->said_goodbye,
    };
}

static struct connection *on_by_number(void *sessions, weft_peer number)
{
    return sessions_connection(sessions, number);
}

static uint32_t on_count(const void *sessions)
{
    return sessions_count(sessions);
}

static void set_limits(struct session *session, uint32_t peer_eager_limit)
{
    const uint32_t limit =
        (uint32_t)MIN(session->all->base->settings.eager_limit, peer_eager_limit);
    const uint32_t unit = limit + MESSAGE_OVERHEAD;
    session->eager_limit = limit;
    session->limits[CREDIT_BYTES] =
        (struct credit_limits){UINT64_C(2) * unit, unit, MAX_WINDOW_BYTES};
    session->limits[CREDIT_RTS] = (struct credit_limits){BASE_RTS, 1, MAX_WINDOW_RTS};
}

/* At least an ack goes at once, which shows the peer that this side uses the new link. */
static void on_attached(void *owner, struct link *link, uint32_t epoch, uint32_t resume,
                        uint32_t eager_limit)
{
    struct session *const session = owner;
    const bool first = session->state != SESSION_OPEN;
    if (first)
        set_limits(session, eager_limit);
    session->link = link;
    session->epoch = epoch;
    session->state = SESSION_OPEN;
    session->retry_pending = true;
    session->ack_owed = ACK_THRESHOLD;
    session_mark_dirty(session);
    if (!log_rewind(session, resume)) {
        session_fail(session, WEFT_ERR_PEER_LOST,
                     "lost %s: the shared-memory link to it broke with messages on their way. Look "
                     "for a warning in the output of both processes.",
                     session_name(session).text);
        return;
    }
    session->all->up->attached(peer_of(session), first);
    log_acknowledge(session, resume);
    transfers_resume(session);
    stalls_count(session, resume);
}

static void on_detaching(void *owner)
{
    struct session *const session = owner;
    transfers_suspend(session);
    session->unfenced_puts = 0;
    session->evict_step = EVICT_NONE;
    session->all->up->detaching(peer_of(session), link_abilities(session->link) & WEFT_FENCES);
    session->link = session->direct = NULL;
}

/* A peer closes the link in good order once it has read our goodbye. */
static void on_detached(void *owner, bool closed_by_peer)
{
    struct session *const session = owner;
    const bool delivered = (closed_by_peer && !session->unsent) || list_empty(&session->log);
    if (session->said_goodbye && delivered)
        session_finish_closing(session);
    session_mark_dirty(session);
}

static void on_unreachable(void *owner, int status, const char *why)
{
    struct session *const session = owner;
    if (session->said_goodbye)
        session_finish_closing(session);
    else
        session_fail(session, status, "%s", why);
}

static bool on_evict(void *owner, bool force)
{
    struct session *const session = owner;
    const bool in_use = !list_empty(&session->log) || !list_empty(&session->transfers);
    if (link_is_blocked(session->link) || (in_use && !force))
        return false;
    session_evict(session, EVICT_REQUEST);
    return true;
}

/* Sends complete here, since by the next flush the link may have gone, which would fail them. */
static void on_writable(struct link *link)
{
    if (link == session_of(link)->link)
        log_note_written(session_of(link), false);
    session_mark_dirty(session_of(link));
}

static bool on_awaits(struct link *link)
{
    const struct session *const session = session_of(link);
    return !list_empty(&session->log) || !list_empty(&session->transfers) ||
           session->all->up->busy(peer_of(session));
}

static void on_copied(struct link *link, uint64_t token, int error)
{
    session_of(link)->all->up->copied(peer_of(session_of(link)), token, error);
}

int sessions_open(struct base *base, const struct session_events *up, void *owner,
                  struct sessions **opened)
{
    static const struct connect_events events = {
        .find = table_find,
        .by_rank = table_by_rank,
        .by_number = on_by_number,
        .count = on_count,
        .accept = table_accept,
        .merge = table_merge,
        .name = on_name,
        .attached = on_attached,
        .detaching = on_detaching,
        .detached = on_detached,
        .status = on_status,
        .evict = on_evict,
        .unreachable = on_unreachable,
        .data = {.head_max = HEAD_MAX,
                 .payload_kind = FRAME_CHUNK,
                 .frame = inbound_frame,
                 .message = direct_on_message,
                 .place = sink_place,
                 .landed = sink_landed,
                 .writable = on_writable,
                 .awaits = on_awaits,
                 .copied = on_copied},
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
    if (!index_init(&all->unused, &base->pool) || !index_init(&all->aliases, &base->pool))
        return FAIL_MEMORY();
    const int status = connector_open(base, &events, all, &all->connector);
    all->providers = status == WEFT_OK ? connector_providers(all->connector) : NULL;
    return status;
}

struct connector *sessions_connector(struct sessions *all)
{
    return all->connector;
}

void sessions_close(struct sessions *all)
{
    if (!all)
        return;
    connector_close(all->connector);
    table_destroy(all);
    pool_release(&all->base->pool, all, sizeof *all);
}
