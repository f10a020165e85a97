/* Numbering operations, and ending each exactly once. */
#include <stdlib.h>

#include "message/engine.h"

bool op_copy_parts(struct engine *engine, struct op *op, const struct iovec *list, size_t count)
{
    const size_t size = count * sizeof *list;
    struct iovec *const parts = pool_take(&engine->base->pool, size);
    if (!parts)
        return false;
    op->parts = memcpy(parts, list, size);
    op->part_count = count;
    return true;
}

void op_free_extras(struct engine *engine, struct op *op)
{
    free(op->why);
    if (op->parts != &op->part)
        pool_give(&engine->base->pool, op->parts, op->part_count * sizeof *op->parts);
}

bool op_enlist(struct engine *engine, struct op *op)
{
    op->id = slots_add(&engine->ops, &engine->base->pool, op);
    op->peer->enlisted += op->id != 0;
    return op->id != 0;
}

struct op *op_find(struct engine *engine, const struct peer *peer, uint64_t id)
{
    struct op *const op = slots_find(&engine->ops, id);
    return op && op->peer == peer ? op : NULL;
}

void op_delist(struct engine *engine, struct op *op)
{
    if (!op->id)
        return;
    struct session *const session = &op->peer->session;
    if (op->flags & (OP_SOURCE | OP_SINK))
        bulk_stop(session, &op->transfer);
    if (op->role == OP_PUT || op->role == OP_GET || op->role == OP_ATOMIC) {
        op->peer->in_flight--;
        session->unstall = true;
    }
    slots_remove(&engine->ops, op->id);
    op->id = 0;
    op->peer->enlisted--;
    if (session->leaving || !list_empty(&session->stalled_lanes))
        session_touch(session);
}

void op_prepare_transfer(struct op *op, uint64_t length, uint64_t remote_id)
{
    op->transfer = (struct transfer){
        .span.parts = op->parts, .id = op->id, .remote_id = remote_id, .length = length};
    list_init(&op->transfer.place);
    list_init(&op->transfer.session_place);
}

static void note_given_up(struct engine *engine, const struct op *op)
{
    if (engine->sessions.path.closing && !engine->given_up &&
        (op->role == OP_SEND || op->role == OP_PUT)) {
        engine->given_up = op->event.status;
        engine->given_up_why = op->why ? strdup(op->why) : NULL;
    }
}

void op_finish(struct engine *engine, struct op *op)
{
    op_delist(engine, op);
    if (op->event.status != WEFT_OK)
        note_given_up(engine, op);
    switch (op->role) {
    case OP_PUT:
    case OP_GET:
    case OP_ATOMIC:
        request_finished(engine, op);
        break;
    case OP_PUT_SINK:
    case OP_GET_SOURCE:
        target_finished(engine, op);
        break;
    case OP_ACTIVE_SINK:
        active_filled(engine, op->arrival, op->event.status == WEFT_OK);
        op_free(engine, op);
        break;
    case OP_BUFFER_SINK:
        buffered_filled(engine, op->arrival, op->event.status == WEFT_OK);
        op_free(engine, op);
        break;
    default:
        op_complete(engine, op);
    }
}

void op_fail(struct engine *engine, struct op *op, int status, const char *format, ...)
{
    char why[ERROR_TEXT_MAX];
    struct text text = text_in(why, sizeof why);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    free(op->why);
    op->why = strdup(why);
    op->event.status = status;
    if (status != WEFT_ERR_TRUNCATED)
        op->event.length = 0;
    list_remove(&op->ticket.place);
    op_finish(engine, op);
}

void op_fail_memory(struct engine *engine, struct op *op)
{
    op_fail(engine, op, WEFT_ERR_MEMORY, "out of memory");
}

void op_fail_with_peer(struct engine *engine, struct op *op, const struct peer *peer)
{
    const int status = peer->session.status;
    op_fail(engine, op, status == WEFT_OK ? WEFT_ERR_CANCELED : status, "%s",
            session_why(&peer->session));
}

int op_explain(const struct op *op)
{
    if (op->event.status != WEFT_OK)
        error_set("%s", op->why ? op->why : weft_strerror(op->event.status));
    return op->event.status;
}

bool op_is_done(const struct op *op)
{
    return op->flags & OP_DONE;
}

int op_collect(struct engine *engine, struct op *op, weft_event *event)
{
    const int status = op_explain(op);
    if (event)
        *event = op->event;
    op_free(engine, op);
    return status;
}
