/* Starting tagged and active sends: whole if they are small and have credit, else as an envelope.
 */
#include "message/engine.h"

struct op *send_start(struct engine *engine, const struct order *order)
{
    struct op *const op = op_create(engine, OP_SEND, WEFT_EVENT_SEND, order->peer);
    if (!op)
        return NULL;
    if (!op_set_buffers(engine, op, &order->buffers)) {
        op_free(engine, op);
        return NULL;
    }
    op->flags = order->flags;
    op->event.context = order->context;
    op->event.tag = order->tag;
    op->event.channel = (uint16_t)order->channel;
    op->event.length = op->event.full_length = op->length;
    op->event.flags = order->flags & WEFT_IMMEDIATE;
    op->event.value = op->event.flags ? order->immediate : 0;
    engine_submit(engine, op, order->channel);
    return op;
}

static struct record record_of(const struct op *op, enum record_type type)
{
    const unsigned flags = (op->flags & WEFT_IMMEDIATE ? RECORD_IMMEDIATE : 0) |
                           (op->flags & OP_ACTIVE ? RECORD_ACTIVE : 0);
    return (struct record){(uint8_t)type, (uint8_t)flags, op->event.channel, op->event.tag};
}

static bool emit_whole(struct lane *lane, struct op *op)
{
    const struct record record = record_of(op, RECORD_MESSAGE);
    const size_t words = op->flags & WEFT_IMMEDIATE ? WORD : 0;
    uint8_t *const body = session_append(lane->session, &record, words + op->length);
    if (!body)
        return false;
    if (words)
        store64(body, op->event.value);
    gather(body + words, op->parts, op->length);
    lane->budgets[CURRENCY_BYTES].spent += op->length + MESSAGE_OVERHEAD;
    session_await_write(lane->session, &op->ticket);
    return true;
}

bool send_try(const struct order *order)
{
    struct session *const session = &order->peer->session;
    const uint64_t length = order->buffers.length;
    struct lane *const lane = session_is_prompt(session) && length <= session->eager_limit
                                  ? lane_find(session, order->channel)
                                  : NULL;
    if (!lane || !list_empty(&lane->tickets) ||
        !lane_can_spend(lane, CURRENCY_BYTES, length + MESSAGE_OVERHEAD))
        return false;
    const size_t words = order->flags & WEFT_IMMEDIATE ? WORD : 0;
    const struct record record = {RECORD_MESSAGE, RECORD_ACTIVE | (words ? RECORD_IMMEDIATE : 0),
                                  (uint16_t)order->channel, order->tag};
    uint8_t *const body = session_append(session, &record, words + length);
    if (!body)
        return false;
    if (words)
        store64(body, order->immediate);
    gather(body + words, order->buffers.parts, length);
    lane->budgets[CURRENCY_BYTES].spent += length + MESSAGE_OVERHEAD;
    session_release(session);
    return true;
}

APART static bool emit_envelope(struct engine *engine, struct lane *lane, struct op *op)
{
    const struct record record = record_of(op, RECORD_ENVELOPE);
    uint8_t *const body =
        op_enlist(engine, op) ? session_append(lane->session, &record, 3 * (size_t)WORD) : NULL;
    if (!body)
        return false;
    store64(body, op->event.value);
    store64(body + WORD, op->id);
    store64(body + 2 * (size_t)WORD, op->length);
    lane->budgets[CURRENCY_ENVELOPES].spent++;
    return true;
}

bool send_emit(struct engine *engine, struct lane *lane, struct op *op)
{
    const bool small = op->length <= lane->session->eager_limit && !(op->flags & WEFT_SYNC);
    const bool whole = small && lane_can_spend(lane, CURRENCY_BYTES, op->length + MESSAGE_OVERHEAD);
    if (!whole && ((small && !lane->budgets[CURRENCY_BYTES].dry) ||
                   !lane_can_spend(lane, CURRENCY_ENVELOPES, 1)))
        return false;
    list_remove(&op->ticket.place);
    if (!(whole ? emit_whole(lane, op) : emit_envelope(engine, lane, op)))
        op_fail_memory(engine, op);
    return true;
}
