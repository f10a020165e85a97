/* The operations that wait for a peer: bounding them by max_queued, and finding one by its context.
 *
 * Few programs cancel, so an operation is indexed only when weft_cancel() needs it. Until then it
 * is on a list. Receives and eager sends are not even there, since their own queues are such lists.
 */
#include <inttypes.h>

#include "message/internal.h"

/* ---- The bound ---- */

static uint64_t cost_of(const struct op *op)
{
    return op->length + pool_footprint(sizeof *op);
}

int queue_admit(struct peer *peer)
{
    const uint64_t most = peer->engine->base->settings.max_queued;
    if (LIKELY(peer->queued_bytes < most))
        return WEFT_OK;
    peer->wants_room = true;
    return FAIL(WEFT_ERR_FULL,
                "%" PRIu64 " bytes wait for %s already, and max_queued is %" PRIu64
                ". Try again after WEFT_EVENT_ROOM, or abort the peer.",
                peer->queued_bytes, session_name(peer->session).text, most);
}

void queue_announce_room(struct peer *peer)
{
    if (!peer->wants_room || peer->queued_bytes > peer->engine->base->settings.max_queued / 2 ||
        peer->removed || session_state(peer->session) >= SESSION_ENDING)
        return;
    struct op *const event = op_create_event(peer, WEFT_EVENT_ROOM);
    peer->wants_room = !event;
    if (event)
        op_complete(peer->engine, event);
}

void queue_list(struct engine *engine, struct op *op)
{
    if (op->flags & (OP_AWAITED | WEFT_QUIET | OP_LISTED | OP_INDEXED))
        return;
    op->flags |= OP_LISTED;
    list_append(&engine->unindexed, &op->by_context.queue);
}

void queue_add(struct op *op)
{
    op->flags |= OP_QUEUED;
    op->peer->queued++;
    op->peer->queued_bytes += cost_of(op);
    queue_list(op->peer->engine, op);
}

void queue_remove(struct engine *engine, struct op *op)
{
    const uint32_t flags = op->flags;
    op->flags &= ~(uint32_t)OP_TRACKED;
    if (flags & OP_LISTED)
        list_remove(&op->by_context.queue);
    if (flags & OP_INDEXED)
        index_remove(&engine->by_context, &op->by_context);
    if (flags & OP_QUEUED) {
        op->peer->queued--;
        op->peer->queued_bytes -= cost_of(op);
        queue_announce_room(op->peer);
    }
}

/* ---- Finding ---- */

static struct index_key key_of(const void *context, bool receive)
{
    return (struct index_key){(uintptr_t)context, receive};
}

static void index_op(struct engine *engine, struct op *op)
{
    op->flags = (op->flags & ~(uint32_t)OP_LISTED) | OP_INDEXED;
    index_add(&engine->by_context, &engine->base->pool, &op->by_context,
              key_of(op->event.context, op->role == OP_RECEIVE));
}

/* Operations join such a queue at its end, so all before an indexed one have been seen. */
static void index_newest(struct engine *engine, const struct list *queue)
{
    const struct list *last = queue->prev;
    while (last != queue && !(op_at(last)->flags & OP_INDEXED))
        last = last->prev;
    for (const struct list *at = last->next; at != queue; at = at->next)
        if (!(op_at(at)->flags & (OP_AWAITED | WEFT_QUIET)))
            index_op(engine, op_at(at));
}

static struct op *look_up(struct engine *engine, const void *context, bool receive)
{
    for (struct index_entry *entry;
         (entry = index_first(&engine->by_context, key_of(context, receive)));) {
        struct op *const op = CONTAINER_OF(entry, struct op, by_context);
        if (!(op->flags & OP_MATCHED) || (op->flags & WEFT_CANCELABLE))
            return op;
        queue_remove(engine, op);
    }
    return NULL;
}

struct op *queue_find(struct engine *engine, const void *context)
{
    index_newest(engine, &engine->matcher.posted_order);
    while (!list_empty(&engine->unindexed))
        index_op(engine, CONTAINER_OF(list_shift(&engine->unindexed), struct op, by_context.queue));
    struct op *op = look_up(engine, context, true);
    if (op || (op = look_up(engine, context, false)))
        return op;
    SESSIONS_EACH (number, engine->sessions)
        if (sessions_find(engine->sessions, number))
            index_newest(engine,
                         session_unwritten(sessions_find(engine->sessions, number)->session));
    return look_up(engine, context, false);
}
