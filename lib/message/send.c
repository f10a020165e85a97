/* Starting tagged and active sends: whole if they are small and have credit, else as an envelope.
 */
#include "message/engine.h"

static struct record record_of(enum record_type type, uint32_t flags, uint32_t channel,
                               uint64_t tag)
{
    const unsigned bits =
        (flags & WEFT_IMMEDIATE ? RECORD_IMMEDIATE : 0) | (flags & OP_ACTIVE ? RECORD_ACTIVE : 0);
    return (struct record){(uint8_t)type, (uint8_t)bits, (uint16_t)channel, tag};
}

static bool is_small(const struct session *session, uint32_t flags, uint64_t length)
{
    return length <= session->eager_limit && !(flags & WEFT_SYNC);
}

/* The lane on which it can go whole just now, or NULL. */
static struct lane *ready_lane(const struct order *order)
{
    struct session *const session = &order->peer->session;
    const uint64_t length = order->buffers.length;
    if (UNLIKELY(!session_has_room(session) || !is_small(session, order->flags, length) ||
                 (order->flags & WEFT_DELIVERED)))
        return NULL;
    struct lane *const lane = lane_find(session, order->channel);
    return LIKELY(lane && list_empty(&lane->tickets) &&
                  lane_can_spend(lane, CURRENCY_BYTES, length + MESSAGE_OVERHEAD))
               ? lane
               : NULL;
}

static size_t body_length(const struct order *order)
{
    return (order->flags & WEFT_IMMEDIATE ? WORD : 0) + order->buffers.length;
}

static void write_message(uint8_t *at, struct lane *lane, const struct order *order)
{
    const struct record record =
        record_of(RECORD_MESSAGE, order->flags, order->channel, order->tag);
    uint8_t *data = record_write(at, &record, body_length(order));
    if (order->flags & WEFT_IMMEDIATE) {
        store64(data, order->immediate);
        data += WORD;
    }
    if (LIKELY(order->buffers.length > 0))
        gather(data, order->buffers.parts, order->buffers.length);
    lane->budgets[CURRENCY_BYTES].spent += order->buffers.length + MESSAGE_OVERHEAD;
}

/* These two return false without memory. */
static bool batch_message(struct lane *lane, const struct order *order)
{
    uint8_t *const at = session_extend(lane->session, RECORD_HEADER + body_length(order));
    if (at)
        write_message(at, lane, order);
    return at != NULL;
}

static bool send_message(struct lane *lane, const struct order *order)
{
    struct session *const session = &order->peer->session;
    struct frame *const frame = session_lone_frame(session, RECORD_HEADER + body_length(order));
    if (!frame)
        return false;
    write_message(frame->bytes + FRAME_HEADER, lane, order);
    session_send_lone(session, frame);
    return true;
}

static void describe(struct op *op, const struct order *order)
{
    const uint32_t immediate = order->flags & WEFT_IMMEDIATE;
    op_init(op, OP_SEND, order->flags, order->peer);
    op->event = (weft_event){.context = order->context,
                             .tag = order->tag,
                             .length = order->buffers.length,
                             .full_length = order->buffers.length,
                             .value = immediate ? order->immediate : 0,
                             .peer = order->peer->number,
                             .kind = WEFT_EVENT_SEND,
                             .channel = (uint16_t)order->channel,
                             .flags = immediate};
}

static void release(struct session *session, uint32_t flags)
{
    if (flags & OP_AWAITED)
        session_pump(session);
    else
        session_release(session);
}

NOINLINE static struct op *submit(struct engine *engine, struct op *op, const struct order *order)
{
    describe(op, order);
    if (!op_set_buffers(engine, op, &order->buffers)) {
        op_free(engine, op);
        return NULL;
    }
    engine_submit(engine, op, order->channel);
    release(&order->peer->session, order->flags);
    return op;
}

/* The operation is filled in last, while the message is already on its way. */
struct op *send_start(struct engine *engine, const struct order *order)
{
    struct session *const session = &order->peer->session;
    struct op *const op = pool_take(&engine->base->pool, sizeof *op);
    if (!op)
        return NULL;
    struct lane *const lane = ready_lane(order);
    const bool awaited = order->flags & OP_AWAITED;
    uint8_t *const at =
        lane && !awaited ? session_join_burst(session, RECORD_HEADER + body_length(order)) : NULL;
    if (at) {
        write_message(at, lane, order);
        describe(op, order);
        session_await_write(session, &op->ticket);
        return op;
    }
    const bool alone = lane && session_is_clear(session) && (awaited || !session_holds(session));
    if (UNLIKELY(!lane || !(alone ? send_message(lane, order) : batch_message(lane, order)))) {
        const struct order copy = *order; /* so that the common case keeps it in registers */
        return submit(engine, op, &copy);
    }
    describe(op, order);
    if (alone && !awaited)
        session_count_send(session);
    if (alone && !session->contact.link->out.blocked) {
        op_complete(engine, op);
        return op;
    }
    session_await_write(session, &op->ticket);
    if (!alone)
        release(session, order->flags);
    return op;
}

/* Declining costs the caller more than a frame through shared memory does. */
bool send_try(const struct order *order)
{
    struct session *const session = &order->peer->session;
    struct lane *const lane = ready_lane(order);
    if (!lane || !session_is_clear(session) ||
        (!session_is_near(session) && session_holds(session)) || !send_message(lane, order))
        return false;
    session_count_send(session);
    return true;
}

/* The copy lies behind the list that names it, so that freeing the list frees both. */
static bool hold_copy(struct engine *engine, struct op *op, const struct buffers *buffers)
{
    const size_t slots = 2 + buffers->length / sizeof *op->parts;
    struct iovec *const list = pool_take(&engine->base->pool, slots * sizeof *list);
    if (!list)
        return false;
    list[0] = (struct iovec){list + 1, buffers->length};
    if (buffers->length > 0)
        gather(list[0].iov_base, buffers->parts, buffers->length);
    op->parts = list;
    op->part_count = slots;
    op->length = buffers->length;
    return true;
}

bool send_quietly(struct engine *engine, const struct order *order)
{
    struct lane *const lane = ready_lane(order);
    if (!lane || !batch_message(lane, order)) {
        struct op *const op = pool_take(&engine->base->pool, sizeof *op);
        if (!op)
            return false;
        describe(op, order);
        if (!hold_copy(engine, op, &order->buffers)) {
            op_free(engine, op);
            return false;
        }
        engine_submit(engine, op, order->channel);
    }
    session_release(&order->peer->session);
    return true;
}

/* ---- Operations that have had to wait, that go as envelopes, or that need a reply ---- */

static struct order order_of(const struct lane *lane, const struct op *op)
{
    return (struct order){.channel = lane->channel,
                          .flags = op->flags,
                          .tag = op->event.tag,
                          .immediate = op->event.value,
                          .buffers = {.parts = op->parts, .length = op->length}};
}

/* Both records share a frame, or the peer could take the message, leave, and then refuse it. */
NOINLINE static bool emit_with_reply_request(struct engine *engine, struct lane *lane,
                                             struct op *op)
{
    const struct order order = order_of(lane, op);
    const size_t size = RECORD_HEADER + body_length(&order);
    uint8_t *const at =
        op_enlist(engine, op) ? session_extend(lane->session, size + RECORD_HEADER) : NULL;
    if (!at)
        return false;
    write_message(at, lane, &order);
    record_write(at + size, &(struct record){.type = RECORD_REPLY_REQUEST, .word = op->id}, 0);
    return true;
}

static bool emit_whole(struct engine *engine, struct lane *lane, struct op *op)
{
    if (UNLIKELY(op->flags & WEFT_DELIVERED))
        return emit_with_reply_request(engine, lane, op);
    const struct order order = order_of(lane, op);
    if (!batch_message(lane, &order))
        return false;
    session_await_write(lane->session, &op->ticket);
    return true;
}

/* In a stream, the round trips overlap anyway. */
static bool is_worth_pushing(const struct op *op)
{
    return !(op->flags & OP_ACTIVE) && op->parts == &op->part && op->peer->enlisted == 0 &&
           bulk_wants_push(&op->peer->session, op->length);
}

NOINLINE static bool emit_envelope(struct engine *engine, struct lane *lane, struct op *op)
{
    struct session *const session = lane->session;
    const bool pushed = is_worth_pushing(op);
    struct record record = record_of(RECORD_ENVELOPE, op->flags, lane->channel, op->event.tag);
    record.flags |= pushed ? RECORD_PUSHED : 0;
    const bool lingers =
        op->peer->removed && engine->base->settings.linger && !(op->flags & OP_ACTIVE);
    record.flags |= op->flags & WEFT_SYNC ? RECORD_SYNC : 0;
    if (op->flags & WEFT_SYNC ? lingers && engine->sessions.path.closing
                              : lingers || (op->flags & (WEFT_EARLY | WEFT_DELIVERED)))
        record.flags |= RECORD_BUFFERED;
    uint8_t *const body = op_enlist(engine, op)
                              ? session_append(session, &record, (3 + pushed) * (size_t)WORD)
                              : NULL;
    if (!body)
        return false;
    store64(body, op->event.value);
    store64(body + WORD, op->id);
    store64(body + 2 * (size_t)WORD, op->length);
    if (pushed) {
        store64(body + 3 * (size_t)WORD, session->contact.epoch);
        op_prepare_transfer(op, op->length, 0);
        op->flags |= OP_SOURCE;
        op->transfer.pushed = true;
        session->push = &op->transfer;
    }
    lane->budgets[CURRENCY_ENVELOPES].spent++;
    return true;
}

bool send_emit(struct engine *engine, struct lane *lane, struct op *op)
{
    const bool small = is_small(lane->session, op->flags, op->length);
    const bool whole = small && lane_can_spend(lane, CURRENCY_BYTES, op->length + MESSAGE_OVERHEAD);
    if (!whole && ((small && !lane->budgets[CURRENCY_BYTES].dry) ||
                   !lane_can_spend(lane, CURRENCY_ENVELOPES, 1)))
        return false;
    list_remove(&op->ticket.place);
    if (!(whole ? emit_whole(engine, lane, op) : emit_envelope(engine, lane, op)))
        op_fail_memory(engine, op);
    return true;
}
