/* Before the process exits: delivering what has completed, and giving up what has not.
 *
 * An unfinished operation has borrowed a buffer, which may have been on main's stack or have been
 * freed since. Touching it would send wrong bytes, or overwrite what is there now. Only a blocking
 * call's buffer is sure to be alive, since the call has not returned. */
#include "message/internal.h"

static bool borrows(const struct op *op)
{
    return !(op->flags & OP_AWAITED) && !op_has_own_memory(op);
}

/* A quiet active send, which as far as the program knows has completed. */
static bool is_copy(const struct op *op)
{
    return op->role == OP_SEND && op_has_own_memory(op);
}

static bool any_listed(const struct list *ops, bool (*fits)(const struct op *))
{
    LIST_EACH (node, ops)
        if (fits(op_at(node)))
            return true;
    return false;
}

static bool any_pending(const struct peer *peer, bool (*fits)(const struct op *))
{
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        if (any_listed(&channel->flow.pending, fits))
            return true;
    return false;
}

/* The program's operation that this slot stands for, or NULL. */
static struct op *op_in_slot(const struct engine *engine, uint32_t slot)
{
    struct op *const op = engine->ops.slots[slot].object;
    return op && op->role == OP_BUFFER_SINK ? op->message->receive : op;
}

bool engine_borrows_memory(const struct engine *engine)
{
    for (uint32_t i = 0; i < engine->ops.count; i++)
        if (op_in_slot(engine, i) && borrows(op_in_slot(engine, i)))
            return true;
    SESSIONS_EACH (number, engine->sessions) {
        const struct peer *const peer = sessions_find(engine->sessions, number);
        if (peer && any_pending(peer, borrows))
            return true;
    }
    return engine->regions.keys > 0 || any_listed(&engine->settling, borrows) ||
           any_listed(&engine->matcher.posted_order, borrows);
}

/* ---- Giving up ---- */

/* It has no event: another thread might take that for a failure, and abort the process. */
static void abandon(struct engine *engine, struct op *op)
{
    const bool one_sided = op->role >= OP_PUT;
    op->flags |= one_sided ? WEFT_QUIET : OP_AWAITED;
    op_release_id(op);
    if (op->flags & OP_GPU)
        op_leave_gpu(op);
    op_fail(engine, op, WEFT_ERR_CANCELED, "the process is exiting.");
    if (!one_sided)
        op_free(engine, op);
}

/* Copies that wait behind an abandoned send go with it, or they would arrive after a gap. */
static void abandon_pending(struct peer *peer)
{
    for (struct channel *channel = peer->channels; channel; channel = channel->next) {
        bool gap = false;
        LIST_EACH (node, &channel->flow.pending) {
            gap |= borrows(op_at(node));
            if (gap && !(op_at(node)->flags & OP_AWAITED))
                abandon(peer->engine, op_at(node));
        }
        flow_settle(&channel->flow);
    }
}

void engine_abandon(struct engine *engine)
{
    engine->exiting = true;
    for (uint32_t i = 0; i < engine->ops.count; i++) {
        const struct op *const op = engine->ops.slots[i].object;
        if (op && borrows(op) && (op->flags & (OP_SOURCE | OP_OFFLOADED)))
            session_abandon_link(op->peer->session, !(op->flags & OP_OFFLOADED));
    }
    regions_deregister_all(engine);
    for (uint32_t i = 0; i < engine->ops.count; i++) {
        const struct op *const holder = engine->ops.slots[i].object;
        struct op *const op = op_in_slot(engine, i);
        if (!op || !borrows(op) || op->role == OP_PUT_SINK)
            continue;
        if (op != holder)
            holder->message->receive = NULL;
        abandon(engine, op);
    }
    LIST_EACH (node, &engine->settling)
        if (borrows(op_at(node)))
            abandon(engine, op_at(node));
    LIST_EACH (node, &engine->matcher.posted_order) {
        if (borrows(op_at(node))) {
            receive_unpost(engine, op_at(node));
            abandon(engine, op_at(node));
        }
    }
    SESSIONS_EACH (number, engine->sessions)
        if (sessions_find(engine->sessions, number))
            abandon_pending(sessions_find(engine->sessions, number));
}

/* ---- Draining ---- */

static bool may_take(const struct peer *peer)
{
    return session_state(peer->session) < SESSION_ENDING && !session_is_self(peer->session);
}

bool engine_drain(struct engine *engine, struct phrase *awaited)
{
    const struct peer *lacking = NULL;
    SESSIONS_EACH (number, engine->sessions) {
        const struct peer *const peer = sessions_find(engine->sessions, number);
        if (!peer || !may_take(peer))
            continue;
        const bool unacked = !session_is_drained(peer->session);
        if (unacked)
            session_request_ack(peer->session);
        session_send_ack(peer->session);
        if (unacked || any_pending(peer, is_copy))
            lacking = peer;
    }
    for (uint32_t i = 0; i < engine->ops.count && !lacking; i++) {
        const struct op *const op = engine->ops.slots[i].object;
        if (op && is_copy(op) && may_take(op->peer))
            lacking = op->peer;
    }
    if (lacking)
        *awaited = session_name(lacking->session);
    return !lacking;
}
