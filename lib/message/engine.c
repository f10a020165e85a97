/* Opening and closing the message layer, making progress, and handing out events. */
#include "message/internal.h"

#include <sodium.h>
#include <stdlib.h>

/* Spare buffers go back to the system once a whole interval has passed without work. A memory
 * reserve that was spent is allocated again. */
static void trim(struct timer *timer, uint64_t now)
{
    struct engine *const engine = CONTAINER_OF(timer, struct engine, trim_timer);
    if (!pool_reserve(&engine->base->pool) || engine->worked)
        timer_by(&engine->base->timers, timer, now + IDLE_DELAY);
    else
        pool_trim(&engine->base->pool);
    engine->worked = false;
}

static void note_work(struct engine *engine)
{
    if (!engine->worked)
        timer_by(&engine->base->timers, &engine->trim_timer, clock_now() + IDLE_DELAY);
    engine->worked = true;
}

static void free_quiet_sends(struct engine *engine)
{
    while (UNLIKELY(!list_empty(&engine->quiet_sends)))
        op_free(engine, op_at(list_shift(&engine->quiet_sends)));
}

void engine_flush(struct engine *engine)
{
    sessions_flush(engine->sessions);
}

bool engine_needs_flush(const struct engine *engine)
{
    return sessions_need_flush(engine->sessions);
}

bool engine_has_events(const struct engine *engine)
{
    return !list_empty(&engine->events);
}

uint64_t engine_changes(const struct engine *engine)
{
    return engine->changes;
}

bool engine_progress(struct engine *engine, uint64_t now)
{
    const bool worked = sessions_progress(engine->sessions, now);
    free_quiet_sends(engine);
    if (worked)
        note_work(engine);
    return worked || engine_needs_flush(engine);
}

bool engine_take_message(struct engine *engine, struct link *link,
                         const struct weft_message *message, bool may_handle,
                         struct active_call *call)
{
    struct record record;
    struct peer *const peer = session_receive(link, message, &record);
    if (!peer)
        return false;
    if (may_handle && record.type == RECORD_EAGER && record.flags == RECORD_ACTIVE &&
        LIKELY(active_begin_in_place(engine, peer, &record, call)))
        return true;
    if (!dispatch_expected(peer, &record) && !dispatch_record(peer, record))
        session_fail_protocol(peer->session);
    note_work(engine);
    return false;
}

bool engine_skip_progress(struct engine *engine, uint64_t now)
{
    return sessions_skip_progress(engine->sessions, now) && list_empty(&engine->ready_channels);
}

FLATTEN size_t engine_take_events(struct engine *engine, weft_event *events, size_t capacity)
{
    size_t count = 0;
    int status = WEFT_OK;
    while (count < capacity && status == WEFT_OK && !list_empty(&engine->events)) {
        struct op *const op = op_at(engine->events.next);
        if (UNLIKELY(op->event.status != WEFT_OK)) {
            if (op == &engine->departures.marker) {
                if (count > 0)
                    break;
                engine_review_departures(engine);
                if (list_empty(&engine->events))
                    return 0;
                continue;
            }
            status = op_explain(op);
            if (op->flags & OP_UNREPORTED)
                list_remove(&op->rma.node);
        }
        list_shift(&engine->events);
        events[count++] = op->event;
        if (UNLIKELY(op->event.kind == WEFT_EVENT_NOTICE))
            target_notice_polled(engine, op);
        op_free(engine, op);
    }
    if (UNLIKELY(engine->has_contexts))
        events_add_contexts(engine, events, count);
    note_work(engine);
    return count;
}

int engine_open(struct base *base, struct engine **opened)
{
    struct engine *const engine = *opened = pool_allocate(&base->pool, sizeof *engine);
    if (!engine)
        return FAIL_MEMORY();
    engine->base = base;
    list_init(&engine->events);
    list_init(&engine->quiet_sends);
    list_init(&engine->busy_peers);
    list_init(&engine->unreported);
    list_init(&engine->ready_channels);
    list_init(&engine->ready_async);
    list_init(&engine->awaiting_room);
    list_init(&engine->unindexed);
    engine->barrier.rank = WEFT_NO_RANK;
    list_init(&engine->settling);
    list_init(&engine->shares);
    list_init(&engine->revoked_shares);
    list_init(&engine->unmap_requests);
    timer_init(&engine->trim_timer, trim);
    departures_init(&engine->departures);
    if (!matcher_init(&engine->matcher, &engine->base->pool) ||
        !index_init(&engine->regions, &engine->base->pool) ||
        !index_init(&engine->allocations, &engine->base->pool) ||
        !index_init(&engine->by_context, &engine->base->pool) ||
        !index_init(&engine->rkeys, &engine->base->pool) || !pool_reserve(&engine->base->pool))
        return FAIL_MEMORY();
    engine->gpu = gpu_create(base, op_on_gpu_change, shares_on_mapping_closed, engine);
    if (!engine->gpu)
        return FAIL_MEMORY();
    const int status = sessions_open(base, &peer_events, engine, &engine->sessions);
    if (status == WEFT_OK)
        randombytes_buf(engine->key_seed, sizeof engine->key_seed);
    return status;
}

struct gpu *engine_gpu(struct engine *engine)
{
    return engine->gpu;
}

struct sessions *engine_sessions(struct engine *engine)
{
    return engine->sessions;
}

int engine_shutdown(struct engine *engine, bool announce)
{
    struct op *closed = NULL;
    if (engine->shutting_down)
        return WEFT_OK;
    if (announce && !(closed = op_create(engine, OP_EVENT, WEFT_EVENT_CLOSED, NULL)))
        return FAIL_MEMORY();
    engine->shutting_down = true;
    SESSIONS_EACH (number, engine->sessions)
        if (sessions_have(engine->sessions, number))
            peer_remove(engine, number);
    if (closed)
        receives_fail(engine, NULL, WEFT_ERR_CANCELED,
                      "the receive was canceled: the endpoint is shutting down.");
    engine->closed = closed;
    engine_announce_closed(engine);
    return WEFT_OK;
}

bool engine_is_shutting_down(const struct engine *engine)
{
    return engine->shutting_down;
}

int engine_shutdown_status(const struct engine *engine)
{
    if (engine->shutdown_status != WEFT_OK)
        error_set("closing gave up a send or put: %s",
                  engine->shutdown_why ? engine->shutdown_why
                                       : weft_strerror(engine->shutdown_status));
    return engine->shutdown_status;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    struct pool *const pool = &engine->base->pool;
    receives_fail(engine, NULL, WEFT_ERR_CANCELED, "");
    gpu_drain(engine->gpu);
    LIST_EACH (node, &engine->unreported) {
        struct op *const op = CONTAINER_OF(node, struct op, rma.node);
        if (op->flags & WEFT_QUIET)
            op_free(engine, op);
    }
    free_quiet_sends(engine);
    LIST_EACH (node, &engine->events)
        op_free(engine, op_at(node));
    regions_deregister_all(engine);
    index_destroy(&engine->regions, pool);
    gpu_destroy(engine->gpu); /* while the timers beside its own still exist */
    sessions_close(engine->sessions);
    slots_destroy(&engine->ops, pool);
    slots_destroy(&engine->claims, pool);
    index_destroy(&engine->rkeys, pool);
    index_destroy(&engine->allocations, pool);
    index_destroy(&engine->by_context, pool);
    matcher_destroy(&engine->matcher, pool);
    free(engine->shutdown_why);
    pool_release(pool, engine, sizeof *engine);
    pool_spend_reserve(pool);
}
