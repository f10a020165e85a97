/* An operation's life: creating it, giving it an id, submitting it, and ending it exactly once. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "message/internal.h"

void op_init(struct op *op, enum op_role role, uint32_t flags, struct peer *peer)
{
    list_init(&op->pending.node);
    op->role = role;
    op->flags = flags;
    op->peer = peer;
    op->why = NULL;
    op->id = 0;
    op->parts = &op->part;
}

struct op *op_create(struct engine *engine, enum op_role role, uint16_t kind, struct peer *peer)
{
    struct op *const op = pool_take(&engine->base->pool, sizeof *op);
    if (!op)
        return NULL;
    op_init(op, role, 0, peer);
    op->event = (weft_event){.kind = kind, .peer = peer ? peer->number : WEFT_ANY_PEER};
    return op;
}

struct op *op_create_event(struct peer *peer, uint16_t kind)
{
    struct op *const op = op_create(peer->engine, OP_EVENT, kind, peer);
    return op || !pool_spend_reserve(&peer->engine->base->pool)
               ? op
               : op_create(peer->engine, OP_EVENT, kind, peer);
}

NOINLINE static void free_extras(struct engine *engine, struct op *op)
{
    free(op->why);
    if (op->parts != &op->part)
        pool_give(&engine->base->pool, op->parts, op->part_count * sizeof *op->parts);
}

void op_free(struct engine *engine, struct op *op)
{
    if (UNLIKELY(op->why || op->parts != &op->part))
        free_extras(engine, op);
    pool_give(&engine->base->pool, op, sizeof *op);
}

NOINLINE static bool copy_parts(struct engine *engine, struct op *op, const struct iovec *list,
                                size_t count)
{
    struct iovec *const parts = pool_take(&engine->base->pool, count * sizeof *list);
    if (!parts)
        return false;
    op->parts = memcpy(parts, list, count * sizeof *list);
    op->part_count = count;
    return true;
}

bool op_set_buffers(struct engine *engine, struct op *op, const struct op_args *args)
{
    const struct buffers *const buffers = &args->buffers;
    op->length = buffers->length;
    if (args->flags & OP_HAS_REGION)
        op->local_region = args->region;
    if (buffers->count <= 1)
        op->part =
            (struct iovec){buffers->count ? buffers->parts->iov_base : NULL, buffers->length};
    else if (!copy_parts(engine, op, buffers->parts, buffers->count))
        return false;
    return !(args->flags & OP_GPU) || op_set_location(op, args->location);
}

bool op_assign_id(struct op *op)
{
    struct engine *const engine = op->peer->engine;
    op->id = slots_add(&engine->ops, &engine->base->pool, op);
    op->peer->ids += op->id != 0;
    return op->id != 0;
}

void op_release_id(struct op *op)
{
    struct peer *const peer = op->peer;
    if (!op->id)
        return;
    if (op->flags & (OP_SOURCE | OP_SINK))
        transfer_stop(peer->session, &op->transfer);
    peer->in_flight -= op->role == OP_PUT || op->role == OP_GET || op->role == OP_ATOMIC;
    slots_remove(&peer->engine->ops, op->id);
    op->id = 0;
    peer->ids--;
    session_retry_pending(peer->session);
}

struct op *op_find(const struct peer *peer, uint64_t id)
{
    struct op *const op = slots_find(&peer->engine->ops, id);
    return op && op->peer == peer ? op : NULL;
}

void op_init_transfer(struct op *op, uint32_t end, uint64_t length, uint64_t remote_id)
{
    op->flags |= end;
    op->transfer = (struct transfer){.span.parts = op->parts,
                                     .id = op->id,
                                     .remote_id = remote_id,
                                     .length = length,
                                     .gpu = op->flags & OP_GPU ? op->gpu : NULL,
                                     .visible = op->role == OP_PUT_SINK && !(op->flags & OP_GPU),
                                     .of_get = op->role == OP_GET || op->role == OP_GET_SOURCE};
    op->transfer.cancelable = op_is_cancelable(op->peer->engine, op);
    op->transfer.in_region = op->flags & OP_HAS_REGION;
    op->transfer.own_memory = op_has_own_memory(op) || (op->flags & OP_GPU);
    list_init(&op->transfer.flow_node);
    list_init(&op->transfer.session_node);
}

void op_submit(struct op *op, uint32_t number, bool (*emit)(struct channel *, struct op *))
{
    struct session *const session = op->peer->session;
    struct channel *const channel = channel_find(op->peer, number);
    queue_add(op);
    if (!peer_is_open(op->peer))
        session_connect(session, true);
    if (session_state(session) >= SESSION_ENDING)
        op_fail_with_peer(op);
    else if (!channel)
        op_fail_memory(op);
    else if (!list_empty(&channel->flow.pending) || !session_has_room(session) ||
             !emit(channel, op))
        flow_add_pending(&channel->flow, &op->pending);
}

/* ---- Ending ---- */

NOINLINE static void complete_unusual(struct engine *engine, struct op *op)
{
    const bool silent = (op->flags & WEFT_QUIET) && op->event.status == WEFT_OK;
    queue_remove(engine, op);
    if (!(op->flags & OP_AWAITED))
        list_append(silent ? &engine->quiet_sends : &engine->events, &op->pending.node);
}

void op_complete(struct engine *engine, struct op *op)
{
    if (LIKELY(!(op->flags & (OP_AWAITED | WEFT_QUIET | OP_TRACKED))))
        list_append(&engine->events, &op->pending.node);
    else if (UNLIKELY(op->flags & (WEFT_QUIET | OP_TRACKED)))
        complete_unusual(engine, op);
    op->flags |= OP_DONE;
    op->peer = NULL;
    engine->changes++;
}

void op_finish(struct engine *engine, struct op *op)
{
    op_release_id(op);
    queue_remove(engine, op);
    if (UNLIKELY(op->flags & OP_GPU) && !op_has_settled(engine, op))
        return;
    if (op->event.status != WEFT_OK && engine->shutting_down && !engine->shutdown_status &&
        (op->role == OP_SEND || op->role == OP_PUT)) {
        engine->shutdown_status = op->event.status;
        engine->shutdown_why = op->why ? strdup(op->why) : NULL;
    }
    (op->role >= OP_PUT ? op->finish : op_complete)(engine, op);
}

void op_finish_receive(struct engine *engine, struct op *receive)
{
    const weft_event *const event = &receive->event;
    if (event->length < event->full_length)
        op_fail(engine, receive, WEFT_ERR_TRUNCATED,
                "a message of %" PRIu64 " bytes from %s, with tag %" PRIu64
                ", was cut to the buffer's %" PRIu64 ". Probe for the length first.",
                event->full_length, session_name(receive->peer->session).text, event->tag,
                event->length);
    else
        op_finish(engine, receive);
}

void op_fail(struct engine *engine, struct op *op, int status, const char *format, ...)
{
    va_list arguments;
    free(op->why);
    va_start(arguments, format);
    if (vasprintf(&op->why, format, arguments) < 0)
        op->why = NULL;
    va_end(arguments);
    op->event.status = status;
    if (status != WEFT_ERR_TRUNCATED)
        op->event.length = 0;
    list_remove(&op->pending.node);
    op_finish(engine, op);
}

void op_fail_memory(struct op *op)
{
    op_fail(op->peer->engine, op, WEFT_ERR_MEMORY, "out of memory");
}

void op_fail_with_peer(struct op *op)
{
    const int status = session_status(op->peer->session);
    op_fail(op->peer->engine, op, status == WEFT_OK ? WEFT_ERR_CANCELED : status, "%s",
            session_why(op->peer->session));
}

void op_fail_with_source(struct op *sink, int status)
{
    if (status == WEFT_ERR_CANCELED) {
        op_fail(sink->peer->engine, sink, status, "%s has canceled its message.",
                session_name(sink->peer->session).text);
        return;
    }
    op_fail(sink->peer->engine, sink, status,
            "%s could not send its message: %s. Look at its output.",
            session_name(sink->peer->session).text,
            status == WEFT_ERR_BUFFER ? "its buffer cannot be read" : weft_strerror(status));
}

int op_explain(struct op *op)
{
    error_set("%s", op->why ? op->why : weft_strerror(op->event.status));
    op->event.explanation = error_keep();
    return op->event.status;
}

void events_add_contexts(const struct engine *engine, weft_event *events, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct peer *const peer =
            sessions_find(engine->sessions, sessions_resolve(engine->sessions, events[i].peer));
        events[i].peer_context = peer ? peer->context : NULL;
    }
}

bool op_is_done(const struct op *op)
{
    return op->flags & OP_DONE;
}

int op_collect(struct engine *engine, struct op *op, weft_event *event)
{
    const int status = LIKELY(op->event.status == WEFT_OK) ? WEFT_OK : op_explain(op);
    if (event) {
        *event = op->event;
        if (UNLIKELY(engine->has_contexts))
            events_add_contexts(engine, event, 1);
    }
    op_free(engine, op);
    return status;
}
