/* Flushing a session, and deciding which sends are held until the next flush. */
#include "session/internal.h"

enum { LONG_BURST = 8, UNBATCHED_SENDS = 2048 };

/* ---- Flushing ---- */

/* Closing with unread input would reset the link and could lose the last frames. So the side that
 * receives the goodbye closes the link. */
COLD static void consider_goodbye(struct session *session)
{
    if (session->said_goodbye || !list_empty(&session->pending_flows) ||
        session->all->up->busy(peer_of(session)))
        return;
    if (session->state == SESSION_OPEN && !session_is_self(session)) {
        session_control(session, (struct record){.type = RECORD_GOODBYE}, NULL, 0, NO_DATA);
        session->said_goodbye = true;
    } else if (!connection_is_authenticated(session->connection)) {
        /* Otherwise the peer may count the session as open already, and needs a goodbye. */
        session_finish_closing(session);
    }
}

/* After a failure it reconnects even with nothing to send, or the peer's death would go unseen. */
COLD static void consider_reconnecting(struct session *session)
{
    if (!connection_is_evicted(session->connection) || !list_empty(&session->log) ||
        !list_empty(&session->transfers))
        connection_connect(session->connection);
}

static bool peer_may_write(const struct session *session)
{
    LIST_EACH (node, &session->transfers) {
        const struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_node);
        if (transfer->is_sink &&
            providers_may_write(session->all->providers, transfer->span.parts[0]))
            return true;
    }
    return false;
}

static void end_later(struct timer *timer, uint64_t now)
{
    (void)now;
    session_mark_dirty(CONTAINER_OF(timer, struct session, close_timer));
}

/* Its links must be gone for good before any buffer is handed back, and so must any write that the
 * peer had begun, and any copy by the GPU. */
COLD static void end(struct session *session)
{
    struct timers *const timers = &session->all->base->timers;
    links_reap(session->all->providers);
    timer_stop(timers, &session->close_timer);
    if (peer_may_write(session) || session->all->up->awaits_gpu(peer_of(session))) {
        timer_init(&session->close_timer, end_later);
        timer_by(timers, &session->close_timer, clock_now() + FENCE_INTERVAL);
        return;
    }
    session->state = SESSION_ENDED;
    log_clear(session);
    list_remove(&session->ack_node);
    struct peer *const successor = table_successor(session);
    if (session->status != WEFT_OK)
        LOG(session->all->base, INFO, "%s", session_why(session));
    if (successor)
        session->all->up->merged(peer_of(session), successor);
    else
        session->all->up->ended(peer_of(session));
    table_release(session);
}

/* Records go before chunks, so a small message waits for one chunk at most. */
static void transmit(struct session *session, struct link *link)
{
    log_note_written(session, link_is_blocked(link));
    while (session->unsent && !link_is_blocked(link)) {
        log_send_next(session, link, session->unsent->node.next != &session->log || session->push);
        log_note_written(session, link_is_blocked(link));
    }
    if (UNLIKELY(session->push) && !link_is_blocked(link))
        source_send_push(session);
    const bool more = !list_empty(&session->source_flows) && sources_send(session);
    list_remove(&session->dirty_node);
    if (session->ack_owed >= ACK_THRESHOLD && !link_is_blocked(link))
        frame_post(session, FRAME_ACK);
    log_settle_direct(session);
    if (more)
        session_mark_dirty(session);
}

static bool can_transmit(const struct session *session)
{
    return session->link && !connection_is_evicted(session->connection);
}

FLATTEN void session_flush(struct session *session)
{
    if (session->retry_pending && !list_empty(&session->pending_flows))
        flows_emit_pending(session);
    if (session->closing && session->state < SESSION_ENDING)
        consider_goodbye(session);
    if (can_transmit(session)) {
        transmit(session, session->link);
        return;
    }
    list_remove(&session->dirty_node);
    if (session->state == SESSION_OPEN)
        consider_reconnecting(session);
    else if (session->state == SESSION_ENDING)
        end(session);
}

NOINLINE static void flush_dirty(struct sessions *all)
{
    links_reap(all->providers);
    list_append(&all->dirty, &all->flush_end);
    while (all->dirty.next != &all->flush_end)
        session_flush(CONTAINER_OF(all->dirty.next, struct session, dirty_node));
    list_remove(&all->flush_end);
}

bool sessions_need_flush(const struct sessions *all)
{
    return !list_empty(&all->dirty);
}

void sessions_flush(struct sessions *all)
{
    all->flushes++;
    if (sessions_need_flush(all))
        flush_dirty(all);
}

bool sessions_progress(struct sessions *all, uint64_t now)
{
    bool worked = sessions_need_flush(all);
    sessions_flush(all);
    worked |= providers_progress(all->providers, now);
    timers_run(&all->base->timers, now);
    if (sessions_need_flush(all))
        sessions_flush(all);
    return worked;
}

/* ---- Bursts: the sends to one peer between two polls ---- */

void sessions_pause_batching(struct sessions *all)
{
    all->unbatched_sends = UNBATCHED_SENDS;
}

/* The first send of a burst goes at once, and the rest at the next poll. The first waits too if
 * the last burst was long, since a system call costs as much as a hundred sends. Through memory a
 * send needs none, so nothing is held. */
static bool holds_next_send(const struct session *session)
{
    const struct sessions *const all = session->all;
    return all->base->settings.batch && !all->unbatched_sends &&
           (session->burst_flush == all->flushes || session->burst >= LONG_BURST) &&
           !(session->link && link_is_memory(session->link));
}

static void count_send(struct session *session)
{
    struct sessions *const all = session->all;
    const bool in_burst = session->burst_flush == all->flushes;
    if (in_burst && all->unbatched_sends > 0)
        all->unbatched_sends--;
    session->burst = in_burst ? session->burst + 1 : 1;
    session->burst_flush = all->flushes;
}

/* The session stays dirty, so the next flush completes the sends of these frames. */
FLATTEN NOINLINE static void send_full_frames(struct session *session)
{
    struct link *const link = session->link;
    while (session->unsent && session->unsent != session->batch && !link_is_blocked(link))
        log_send_next(session, link, false);
}

void session_end_call(struct session *session)
{
    if (UNLIKELY(!list_linked(&session->dirty_node)))
        return;
    const bool held = holds_next_send(session);
    count_send(session);
    if (UNLIKELY(!held || !can_transmit(session)))
        session_flush(session);
    else if (UNLIKELY(session->unsent != session->batch))
        send_full_frames(session);
}

uint8_t *session_join_burst(struct session *session, size_t size)
{
    const struct frame *const last = session->batch;
    if (UNLIKELY(!last || last->length + size > last->capacity ||
                 session->burst_flush != session->all->flushes ||
                 !session->all->base->settings.batch))
        return NULL;
    session->burst++;
    return session_extend(session, size);
}

bool session_sends_now(const struct session *session, bool blocking)
{
    return !session->unsent && can_transmit(session) && !link_is_blocked(session->link) &&
           (blocking || !holds_next_send(session));
}

bool session_commit(struct session *session, uint8_t *record, bool blocking)
{
    log_send_reserved(session, record);
    if (!blocking)
        count_send(session);
    const bool written = !link_is_blocked(session->link);
    log_settle_direct(session);
    return written;
}
