/* Opening and closing the message layer, routing the session layer's calls, and giving out events.
 */
#include "message/engine.h"

#include <sodium.h>
#include <stdlib.h>

#define TRIM_INTERVAL (400 * MILLISECOND)

static struct op *op_of(struct ticket *ticket)
{
    return CONTAINER_OF(ticket, struct op, ticket);
}

static struct session *on_newcomer(struct sessions *all)
{
    struct peer *const peer = peer_create(CONTAINER_OF(all, struct engine, sessions));
    return peer ? &peer->session : NULL;
}

static struct phrase on_name(const struct session *session)
{
    return peer_name(peer_of(session));
}

static void on_attached(struct session *session, bool first)
{
    peer_attached(engine_of(session), peer_of(session), first);
}

static void on_detaching(struct session *session)
{
    direct_detach(engine_of(session), peer_of(session));
}

static bool on_awaited(const struct session *session)
{
    const struct peer *const peer = peer_of(session);
    return peer->posted > 0 || peer->enlisted > 0 || peer->probed;
}

static void on_copied(struct session *session, uint64_t id, int error)
{
    struct op *const op = op_find(engine_of(session), peer_of(session), id);
    if (op && (op->flags & OP_DIRECT))
        direct_ended(engine_of(session), op, error);
    else if (op && (op->flags & (OP_SINK | OP_SOURCE)))
        copy_ended(session, &op->transfer, error);
}

static void on_ended(struct session *session)
{
    peer_ended(engine_of(session), peer_of(session));
}

static bool on_busy(const struct session *session)
{
    return peer_of(session)->enlisted > 0;
}

static bool on_emit(struct lane *lane, struct ticket *ticket)
{
    struct engine *const engine = engine_of(lane->session);
    return lane->channel == ONE_SIDED_CHANNEL ? request_emit(engine, lane, op_of(ticket))
                                              : send_emit(engine, lane, op_of(ticket));
}

static void on_written(struct session *session, struct ticket *ticket)
{
    struct op *const op = op_of(ticket);
    if (UNLIKELY(op->role == OP_PUT))
        op_finish(engine_of(session), op);
    else
        op_complete(engine_of(session), op);
}

NOINLINE static bool on_other_record(struct session *session, struct record *record)
{
    struct engine *const engine = engine_of(session);
    struct peer *const peer = peer_of(session);
    switch (session->said_goodbye ? RECORD_GOODBYE : record->type) {
    case RECORD_ENVELOPE:
        return arrival_on_record(engine, peer, record);
    case RECORD_PULL:
        return transfer_on_pull(engine, peer, record);
    case RECORD_REPLY:
        return transfer_on_reply(engine, peer, record);
    case RECORD_CONFIRM:
        return transfer_on_confirm(engine, peer, record);
    case RECORD_BUFFER_REQUEST:
        buffered_requested(engine, peer, record->flags & RECORD_SYNC);
        return true;
    case RECORD_REPLY_REQUEST:
        reply(peer, record->word, peer->removed ? WEFT_ERR_PEER_LEFT : WEFT_OK, 0,
              (struct iovec){NULL, 0});
        return true;
    case RECORD_PUT:
    case RECORD_GET:
    case RECORD_ATOMIC:
        return target_on_record(engine, peer, record);
    case RECORD_GRANT:
    case RECORD_REVOKE:
        return direct_on_record(engine, peer, record);
    default:
        return session_on_record(session, record);
    }
}

static bool on_record(struct session *session, struct record *record)
{
    if (LIKELY(record->type == RECORD_MESSAGE && !session->said_goodbye)) {
        /* Active ones do not count: libraries use them to steer their bulk data. */
        session->all->chatter |= !(record->flags & RECORD_ACTIVE);
        return arrival_on_record(engine_of(session), peer_of(session), record);
    }
    struct record copy = *record; /* so that a message's stays in registers */
    return on_other_record(session, &copy);
}

static bool may_start_run(const struct session *session, const struct record *record)
{
    return record->type == RECORD_MESSAGE && record->flags == 0 &&
           !list_empty(&engine_of(session)->matcher.posted_order) &&
           session->state == SESSION_OPEN && !session->said_goodbye && !peer_of(session)->removed;
}

FLATTEN static bool on_records(struct session *session, struct reader frame)
{
    struct record record;
    while (frame.left > 0 && session->state == SESSION_OPEN) {
        if (!record_read(&frame, &record) || !on_record(session, &record))
            return false;
        if (frame.left > 0 && may_start_run(session, &record))
            frame = arrival_on_run(engine_of(session), peer_of(session), record.channel, frame);
    }
    return true;
}

static struct transfer *on_sink(struct session *session, uint64_t id)
{
    struct op *const op = op_find(engine_of(session), peer_of(session), id);
    return op && (op->flags & OP_SINK) ? &op->transfer : NULL;
}

static void on_filled(struct session *session, struct transfer *transfer)
{
    transfer_filled(engine_of(session), CONTAINER_OF(transfer, struct op, transfer));
}

void engine_submit(struct engine *engine, struct op *op, uint32_t channel)
{
    struct session *const session = &op->peer->session;
    struct lane *const lane = lane_find(session, channel);
    if (session->state != SESSION_OPEN)
        session_connect(session);
    if (session->state >= SESSION_ENDING)
        op_fail_with_peer(engine, op, op->peer);
    else if (!lane)
        op_fail_memory(engine, op);
    else if (!list_empty(&lane->tickets) || !session_has_room(session) ||
             !on_emit(lane, &op->ticket))
        lane_stall(lane, &op->ticket);
}

/* Spare buffers go back to the system once a whole interval has passed without work, and a reserve
 * that was spent is made up as soon as may be. */
static void trim(struct timer *timer, uint64_t now)
{
    struct engine *const engine = CONTAINER_OF(timer, struct engine, trim_timer);
    if (!pool_reserve(&engine->base->pool) || engine->worked)
        timer_by(&engine->base->timers, timer, now + TRIM_INTERVAL);
    else
        pool_trim(&engine->base->pool);
    engine->worked = false;
}

static void note_work(struct engine *engine)
{
    if (!engine->worked)
        timer_by(&engine->base->timers, &engine->trim_timer, clock_now() + TRIM_INTERVAL);
    engine->worked = true;
}

static void free_quiet_sends(struct engine *engine)
{
    while (UNLIKELY(!list_empty(&engine->quiet_sends)))
        op_free(engine, CONTAINER_OF(list_shift(&engine->quiet_sends), struct op, ticket.place));
}

void engine_flush(struct engine *engine)
{
    sessions_pump(&engine->sessions);
}

bool engine_needs_flush(const struct engine *engine)
{
    return !list_empty(&engine->sessions.dirty);
}

void engine_note_deserted(struct engine *engine)
{
    enum { DESERTED_BURSTS = 64 };
    engine->sessions.deserted = DESERTED_BURSTS;
}

bool engine_has_events(const struct engine *engine)
{
    return !list_empty(&engine->events);
}

uint64_t engine_changes(const struct engine *engine)
{
    return engine->news;
}

bool engine_progress(struct engine *engine, uint64_t now)
{
    struct sessions *const all = &engine->sessions;
    bool worked = engine_needs_flush(engine);
    sessions_pump(all);
    worked |= providers_progress(&all->path, now);
    timers_run(&engine->base->timers, now);
    if (engine_needs_flush(engine))
        sessions_pump(all);
    free_quiet_sends(engine);
    if (worked)
        note_work(engine);
    return worked || engine_needs_flush(engine);
}

size_t engine_take_events(struct engine *engine, weft_event *events, size_t capacity)
{
    size_t count = 0;
    int status = WEFT_OK;
    while (count < capacity && status == WEFT_OK && !list_empty(&engine->events)) {
        struct op *const op = CONTAINER_OF(list_shift(&engine->events), struct op, ticket.place);
        events[count++] = op->event;
        if (UNLIKELY(op->event.status != WEFT_OK))
            status = op_explain(op);
        if (UNLIKELY(op->flags & OP_UNTOLD))
            list_remove(&op->request.place);
        if (UNLIKELY(op->event.kind == WEFT_EVENT_NOTICE))
            notice_polled(engine, op);
        op_free(engine, op);
    }
    if (count > 0)
        note_work(engine);
    return count;
}

int engine_open(struct base *base, struct engine **opened)
{
    static const struct session_events events = {
        .newcomer = on_newcomer,
        .name = on_name,
        .attached = on_attached,
        .detaching = on_detaching,
        .awaited = on_awaited,
        .copied = on_copied,
        .ended = on_ended,
        .busy = on_busy,
        .emit = on_emit,
        .written = on_written,
        .records = on_records,
        .sink = on_sink,
        .filled = on_filled,
    };
    struct engine *const engine = *opened = pool_allocate(&base->pool, sizeof *engine);
    if (!engine)
        return FAIL_MEMORY();
    engine->base = base;
    list_init(&engine->events);
    list_init(&engine->quiet_sends);
    list_init(&engine->busy_peers);
    list_init(&engine->untold);
    list_init(&engine->active_lanes);
    list_init(&engine->awaiting_room);
    timer_init(&engine->trim_timer, trim);
    if (!matcher_init(&engine->matcher, &engine->base->pool) ||
        !index_init(&engine->regions, &engine->base->pool) ||
        !index_init(&engine->grants, &engine->base->pool) || !pool_reserve(&engine->base->pool))
        return FAIL_MEMORY();
    const int status = sessions_open(&engine->sessions, base, &events);
    /* So that one endpoint's key is stale at another. */
    if (status == WEFT_OK)
        randombytes_buf(&engine->next_key, sizeof engine->next_key);
    return status;
}

struct path *engine_path(struct engine *engine)
{
    return &engine->sessions.path;
}

void engine_shutdown(struct engine *engine)
{
    engine->sessions.path.closing = true;
    for (weft_peer number = 0; number < engine->peer_count; number++)
        if (peer_find(engine, number))
            peer_remove(engine, peer_find(engine, number));
}

uint32_t engine_live_peers(const struct engine *engine)
{
    return engine->live_peers;
}

int engine_shutdown_status(const struct engine *engine)
{
    if (engine->given_up != WEFT_OK)
        error_set("closing gave up a send or put: %s",
                  engine->given_up_why ? engine->given_up_why : weft_strerror(engine->given_up));
    return engine->given_up;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    struct pool *const pool = &engine->base->pool;
    receives_fail(engine, NULL, WEFT_ERR_CANCELED, "");
    LIST_EACH (node, &engine->untold) {
        struct op *const op = CONTAINER_OF(node, struct op, request.place);
        if (op->flags & WEFT_QUIET)
            op_free(engine, op);
    }
    free_quiet_sends(engine);
    LIST_EACH (node, &engine->events)
        op_free(engine, CONTAINER_OF(node, struct op, ticket.place));
    regions_destroy(engine);
    sessions_close(&engine->sessions);
    slots_destroy(&engine->ops, pool);
    slots_destroy(&engine->claims, pool);
    index_destroy(&engine->grants, pool);
    matcher_destroy(&engine->matcher, pool);
    pool_release(pool, engine->peers, engine->peer_capacity * sizeof(void *));
    free(engine->given_up_why);
    pool_release(pool, engine, sizeof *engine);
    pool_spend_reserve(pool);
}
