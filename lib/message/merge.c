/* A peer that was named by host:port turns out to have another number already. It never had a link,
 * so all its operations still wait here, and they move to that peer in the order started. */
#include "message/internal.h"

static void move_pending(struct channel *channel, struct peer *known)
{
    const uint32_t number = channel->flow.channel;
    while (!list_empty(&channel->flow.pending)) {
        struct op *const op = op_at(list_shift(&channel->flow.pending));
        queue_remove(known->engine, op);
        op->peer = known;
        op->event.peer = known->number;
        op_submit(op, number, number == RMA_CHANNEL ? rma_emit : send_emit);
    }
    flow_close(&channel->flow);
}

static void move_receives(struct peer *alias, struct peer *known)
{
    struct engine *const engine = known->engine;
    if (alias->posted == 0)
        return;
    matcher_reindex_receives(&engine->matcher);
    LIST_EACH (node, &engine->matcher.posted_order) {
        struct op *const receive = op_at(node);
        if (receive->peer != alias)
            continue;
        receive->peer = known;
        receive->event.peer = known->number;
        known->posted++;
        receive_retry(engine, receive);
    }
}

void peer_merge(struct peer *alias, struct peer *known)
{
    struct engine *const engine = known->engine;
    struct op *const event = alias->removed ? NULL : op_create_event(known, WEFT_EVENT_PEER_MERGED);
    if (event) {
        event->event.value = alias->number;
        op_complete(engine, event);
    }
    if (!known->context)
        known->context = alias->context;
    rma_move_all(alias, known);
    for (struct channel *channel = alias->channels; channel; channel = channel->next)
        move_pending(channel, known);
    move_receives(alias, known);
    known->wants_room |= alias->wants_room && !alias->removed;
    queue_announce_room(known);
    engine->changes++;
}
