/* Ending an operation that the peer may know of, without waiting for that peer.
 *
 * A message arrives whole or not at all: its receive completes only with every byte, and after a
 * zero-copy send only with a FIN. So the sender just stops, and a cancel record tells the receiver
 * not to wait. A receiver that gives up keeps the message as an RTS, and asks for it again later.
 */
#include "message/internal.h"

void engine_allow_deadlines(struct engine *engine)
{
    engine->has_deadlines = true;
}

/* ---- Receives ---- */

/* NULL without memory. */
static struct message *take_back(struct engine *engine, struct op *receive)
{
    const weft_event *const event = &receive->event;
    struct message *const buffer = receive->matched.buffer;
    if (buffer) {
        buffer->receive = NULL;
        return buffer;
    }
    struct message *const message = pool_take(&engine->base->pool, sizeof *message);
    if (!message)
        return NULL;
    *message = (struct message){.channel = channel_find(receive->peer, event->channel),
                                .tag = event->tag,
                                .length = event->full_length,
                                .immediate = event->value,
                                .remote_id = receive->transfer.remote_id,
                                .flags = receive->matched.flags & (uint8_t)~RECORD_PUSHED,
                                .incomplete = true,
                                .arrival = receive->matched.arrival};
    list_init(&message->room_node);
    flow_charge(&message->channel->flow, CREDIT_RTS, 0, message_held(message));
    return message;
}

static void cancel_receive(struct engine *engine, struct op *receive)
{
    struct message *message = NULL;
    if (!(receive->flags & OP_MATCHED)) {
        receive_unpost(engine, receive);
    } else if (!(message = take_back(engine, receive))) {
        send_reply(receive->peer, receive->transfer.remote_id, WEFT_ERR_MEMORY, 0, NO_DATA);
        op_fail_memory(receive);
        return;
    }
    op_fail(engine, receive, WEFT_ERR_CANCELED, "the receive was canceled.");
    if (message)
        receive_hand_on(engine, message);
}

/* ---- Sends, puts, gets and atomics ---- */

/* It is being repeated as a request, and the provider's copy may have landed. */
static bool is_repeated_put(const struct op *op)
{
    return op->role == OP_PUT && (op->flags & OP_NO_OFFLOAD);
}

/* For one whose record is on its way. */
static bool may_take_effect(const struct op *op)
{
    const bool small = op->length <= session_eager_limit(op->peer->session);
    if (op->role == OP_GET)
        return false;
    if (op->role != OP_SEND)
        return op->role == OP_ATOMIC || small || is_repeated_put(op) ||
               (op->flags & (OP_SOURCE | OP_OFFLOADED));
    if (op->flags & OP_SOURCE)
        return !source_has_unsent(&op->transfer);
    return op->length == 0 || (small && (op->flags & WEFT_DELIVERED));
}

static void cancel_started(struct engine *engine, struct op *op, uint32_t channel)
{
    struct session *const session = op->peer->session;
    const bool uncertain = may_take_effect(op);
    const uint64_t other_end = op->flags & (OP_SOURCE | OP_SINK) ? op->transfer.remote_id : 0;
    if (op->flags & OP_OFFLOADED) {
        op->flags &= ~(uint32_t)OP_OFFLOADED;
        session_offload_cancel(session, op->id, op->role == OP_PUT);
    } else {
        session_control(session, (struct record){RECORD_CANCEL, 0, (uint16_t)channel, op->id},
                        &other_end, 1, NO_DATA);
    }
    op_fail(engine, op, uncertain ? WEFT_ERR_UNCERTAIN : WEFT_ERR_CANCELED,
            uncertain ? "it was canceled on its way to %s, and may yet take effect."
                      : "it was canceled before %s had it.",
            session_name(session).text);
}

/* Without an id, it either waits for its turn or is in the replay log, where nothing stops it. */
static void cancel_outgoing(struct engine *engine, struct op *op)
{
    struct peer *const peer = op->peer;
    const uint32_t channel = op->role == OP_SEND ? op->event.channel : RMA_CHANNEL;
    if (op->id) {
        cancel_started(engine, op, channel);
    } else if (op->flags & OP_QUEUED) {
        const bool uncertain = is_repeated_put(op);
        op_fail(engine, op, uncertain ? WEFT_ERR_UNCERTAIN : WEFT_ERR_CANCELED,
                uncertain ? "it was canceled after a first try, which may have landed at %s."
                          : "it was canceled before it left for %s.",
                session_name(peer->session).text);
        flow_settle(&channel_find(peer, channel)->flow);
        session_retry_pending(peer->session);
    } else {
        list_remove(&op->pending.node);
        op_finish(engine, op);
    }
}

struct iovec op_cancel(struct engine *engine, struct op *op)
{
    const struct iovec memory = op->flags & OP_SINK ? op->parts[0] : NO_DATA;
    if (op->flags & OP_SETTLING)
        return memory;
    if (op->role == OP_RECEIVE)
        cancel_receive(engine, op);
    else if (op->role == OP_FLUSH)
        rma_cancel_flush(engine, op);
    else
        cancel_outgoing(engine, op);
    return memory;
}

struct op *op_seize(struct engine *engine, const void *context)
{
    struct op *const op = queue_find(engine, context);
    engine->seized += op != NULL;
    if (op)
        op->flags |= OP_AWAITED;
    else
        error_set("no operation with the context %p can be canceled. It has finished, is quiet, "
                  "or is a receive that has matched. Wait for its event.",
                  context);
    return op;
}

void op_report(struct engine *engine, struct op *op)
{
    op->flags &= ~(uint32_t)OP_AWAITED;
    op_complete(engine, op);
    engine->seized--;
    engine_announce_closed(engine);
}

/* ---- At the peer ---- */

/* A sink that waits for a FIN has no transfer under way, but then the sender knows its id. */
static struct op *find_other_end(const struct peer *peer, uint64_t remote_id, uint64_t own_id)
{
    struct op *const op = op_find(peer, own_id);
    if (op && (op->flags & (OP_SOURCE | OP_SINK)) && op->transfer.remote_id == remote_id)
        return op;
    struct transfer *const transfer = transfer_find(peer->session, remote_id);
    return transfer ? CONTAINER_OF(transfer, struct op, transfer) : NULL;
}

/* Searches from both ends, since programs cancel either their oldest sends or their newest. */
static struct message *find_waiting(const struct list *messages, uint64_t remote_id)
{
    for (const struct list *front = messages->next, *back = messages->prev; front != messages;
         front = front->next, back = back->prev) {
        struct message *const ends[] = {message_at(front), message_at(back)};
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            if (ends[i]->remote_id == remote_id)
                return ends[i]->incomplete ? ends[i] : NULL;
    }
    return NULL;
}

/* A message that a probe has claimed stays. Its receive fails when it asks for the data. */
bool cancel_on_record(struct peer *peer, struct record *record)
{
    const uint64_t id = record->word, own_id = read_number(&record->body, WORD);
    if (record->body.overrun || id == 0 || record->channel > RMA_CHANNEL)
        return false;
    struct op *const op = find_other_end(peer, id, own_id);
    const bool may_be_kept = !op || op->role == OP_BUFFER_SINK;
    if (op)
        op_fail_with_source(op, WEFT_ERR_CANCELED);
    struct channel *const channel = channel_for_record(peer, record->channel);
    if (!channel || !may_be_kept)
        return true;
    struct message *message = find_waiting(&channel->unexpected, id);
    if (message)
        receive_discard(peer->engine, message);
    else if ((message = find_waiting(&channel->active_later, id)))
        active_withdraw(message);
    return true;
}
