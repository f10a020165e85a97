/* Tagged and active sends: eager if they are small and have credit, and otherwise as an RTS. */
#include "message/internal.h"

static struct record record_of(enum record_type type, uint32_t flags, uint32_t channel,
                               uint64_t tag)
{
    const unsigned bits =
        (flags & WEFT_IMMEDIATE ? RECORD_IMMEDIATE : 0) | (flags & OP_ACTIVE ? RECORD_ACTIVE : 0);
    return (struct record){(uint8_t)type, (uint8_t)bits, (uint16_t)channel, tag};
}

static bool is_small(const struct session *session, uint32_t flags, uint64_t length)
{
    return length <= session_eager_limit(session) && !(flags & (WEFT_SYNC | OP_GPU));
}

/* The flow on which the message can go eagerly just now, or NULL. */
static struct flow *eager_flow(const struct op_args *args)
{
    const struct session *const session = args->peer->session;
    const uint64_t length = args->buffers.length;
    if (UNLIKELY(!(session_is_direct(session) || session_has_room(session)) ||
                 !is_small(session, args->flags, length) || (args->flags & WEFT_DELIVERED)))
        return NULL;
    struct channel *const channel = channel_find(args->peer, args->channel);
    return LIKELY(channel && list_empty(&channel->flow.pending) &&
                  flow_can_spend(&channel->flow, CREDIT_BYTES, length + MESSAGE_OVERHEAD))
               ? &channel->flow
               : NULL;
}

NOINLINE static bool inject_with_immediate(struct session *session, struct record record,
                                           uint64_t immediate, struct buffers buffers)
{
    enum { PARTS_MAX = 4 };
    uint8_t word[WORD];
    struct iovec parts[PARTS_MAX] = {{word, WORD}};
    if (buffers.count >= PARTS_MAX)
        return false;
    store64(word, immediate);
    for (size_t i = 0; i < buffers.count; i++)
        parts[1 + i] = buffers.parts[i];
    return session_inject(session, record, parts, WORD + buffers.length);
}

/* Sends the message straight onto a direct link, if it can. `flow` is from eager_flow(). */
static bool inject(struct flow *flow, const struct op_args *args)
{
    struct session *const session = args->peer->session;
    const struct record record = record_of(RECORD_EAGER, args->flags, args->channel, args->tag);
    if (!flow || !session_is_direct(session) ||
        !(args->flags & WEFT_IMMEDIATE
              ? inject_with_immediate(session, record, args->immediate, args->buffers)
              : session_inject(session, record, args->buffers.parts, args->buffers.length)))
        return false;
    flow_spend(flow, CREDIT_BYTES, args->buffers.length + MESSAGE_OVERHEAD);
    return true;
}

static size_t eager_size(const struct op_args *args)
{
    return RECORD_HEADER + (args->flags & WEFT_IMMEDIATE ? WORD : 0) + args->buffers.length;
}

/* Does nothing and returns false if `at` is NULL, which stands for no room. */
static bool write_eager(uint8_t *at, struct flow *flow, const struct op_args *args)
{
    if (!at)
        return false;
    const struct record record = record_of(RECORD_EAGER, args->flags, args->channel, args->tag);
    uint8_t *data = record_write(at, &record, eager_size(args) - RECORD_HEADER);
    if (args->flags & WEFT_IMMEDIATE) {
        store64(data, args->immediate);
        data += WORD;
    }
    if (LIKELY(args->buffers.length > 0))
        gather(data, args->buffers.parts, args->buffers.length);
    flow_spend(flow, CREDIT_BYTES, args->buffers.length + MESSAGE_OVERHEAD);
    return true;
}

static void init_send(struct op *op, const struct op_args *args)
{
    const uint32_t immediate = args->flags & WEFT_IMMEDIATE;
    op_init(op, OP_SEND, args->flags, args->peer);
    op->event = (weft_event){.context = args->context,
                             .tag = args->tag,
                             .length = args->buffers.length,
                             .full_length = args->buffers.length,
                             .value = immediate ? args->immediate : 0,
                             .peer = args->peer->number,
                             .kind = WEFT_EVENT_SEND,
                             .channel = (uint16_t)args->channel,
                             .flags = immediate};
}

static void end_call(struct session *session, uint32_t flags)
{
    if (flags & OP_AWAITED)
        session_flush(session);
    else
        session_end_call(session);
}

NOINLINE static int submit(struct engine *engine, struct op *op, const struct op_args *args)
{
    init_send(op, args);
    int status = args->flags & OP_AWAITED ? WEFT_OK : queue_admit(args->peer);
    if (status == WEFT_OK && !op_set_buffers(engine, op, args))
        status = FAIL_MEMORY();
    if (status != WEFT_OK) {
        op_free(engine, op);
        return status;
    }
    op_submit(op, args->channel, send_emit);
    end_call(args->peer->session, args->flags);
    return WEFT_OK;
}

/* The operation is filled in last, while the message is already on its way. */
int send_start(struct engine *engine, const struct op_args *args, struct op **started)
{
    struct session *const session = args->peer->session;
    struct flow *const flow = eager_flow(args);
    const bool blocking = args->flags & OP_AWAITED;
    *started = NULL;
    if (blocking && inject(flow, args))
        return WEFT_OK;
    struct op *const op = *started = pool_take(&engine->base->pool, sizeof *op);
    if (!op)
        return FAIL_MEMORY();
    if (!blocking && inject(flow, args)) {
        init_send(op, args);
        op_complete(engine, op);
        return WEFT_OK;
    }
    const size_t size = eager_size(args);
    if (flow && !blocking && write_eager(session_join_burst(session, size), flow, args)) {
        init_send(op, args);
        session_await_write(session, &op->pending);
        return WEFT_OK;
    }
    const bool now = flow && session_sends_now(session, blocking);
    uint8_t *const at = now    ? session_reserve(session, size)
                        : flow ? session_extend(session, size)
                               : NULL;
    if (UNLIKELY(!write_eager(at, flow, args))) {
        const struct op_args copy = *args; /* so that the common case keeps it in registers */
        return submit(engine, op, &copy);
    }
    const bool written = now && session_commit(session, at, blocking);
    if (written && blocking) {
        pool_give(&engine->base->pool, op, sizeof *op);
        *started = NULL;
        return WEFT_OK;
    }
    init_send(op, args);
    if (written)
        op_complete(engine, op);
    else
        session_await_write(session, &op->pending);
    if (!now)
        end_call(session, args->flags);
    return WEFT_OK;
}

FLATTEN NOINLINE static bool try_in_frame(struct flow *flow, struct op_args args)
{
    struct session *const session = flow->session;
    uint8_t *const at =
        session_sends_now(session, false) ? session_reserve(session, eager_size(&args)) : NULL;
    if (write_eager(at, flow, &args))
        session_commit(session, at, false);
    return at != NULL;
}

bool send_try(const struct op_args *args)
{
    struct flow *const flow = eager_flow(args);
    return flow && (inject(flow, args) || try_in_frame(flow, *args));
}

/* The copy lies behind the gather list that names it, so that freeing the list frees both. */
static int submit_copy(struct engine *engine, const struct op_args *args)
{
    const struct buffers *const buffers = &args->buffers;
    if (queue_admit(args->peer) != WEFT_OK)
        return WEFT_ERR_FULL;
    if (buffers->length > engine->base->settings.eager_limit &&
        !probe_parts(&engine->base->prober, buffers->parts, buffers->length, PROBE_READ))
        return FAIL(WEFT_ERR_BUFFER, "cannot send to %s: %s",
                    session_name(args->peer->session).text,
                    probe_phrase(buffers->parts, PROBE_READ).text);
    const size_t slots = 2 + buffers->length / sizeof(struct iovec);
    struct op *const op = op_create(engine, OP_SEND, WEFT_EVENT_SEND, args->peer);
    struct iovec *const list = op ? pool_take(&engine->base->pool, slots * sizeof *list) : NULL;
    if (!list) {
        if (op)
            op_free(engine, op);
        return FAIL_MEMORY();
    }
    list[0] = (struct iovec){list + 1, buffers->length};
    if (buffers->length > 0)
        gather(list[0].iov_base, buffers->parts, buffers->length);
    init_send(op, args);
    op->flags &= ~(uint32_t)OP_HAS_REGION;
    op->parts = list;
    op->part_count = slots;
    op->length = buffers->length;
    op_submit(op, args->channel, send_emit);
    return WEFT_OK;
}

int send_quietly(struct engine *engine, const struct op_args *args)
{
    struct session *const session = args->peer->session;
    struct flow *const flow = eager_flow(args);
    if (inject(flow, args))
        return WEFT_OK;
    const int status = flow && write_eager(session_extend(session, eager_size(args)), flow, args)
                           ? WEFT_OK
                           : submit_copy(engine, args);
    if (status == WEFT_OK)
        session_end_call(session);
    return status;
}

/* ---- Sends that were pending, that go as an RTS, or that need a reply ---- */

/* With WEFT_DELIVERED a reply request follows. It shares the frame, or else the peer could take the
 * message, leave, and then refuse the request. */
static bool emit_eager(struct flow *flow, struct op *op)
{
    const struct op_args args = {.channel = flow->channel,
                                 .flags = op->flags,
                                 .tag = op->event.tag,
                                 .immediate = op->event.value,
                                 .buffers = {.parts = op->parts, .length = op->length}};
    const bool wants_reply = op->flags & WEFT_DELIVERED;
    const size_t size = eager_size(&args);
    if (wants_reply && !op_assign_id(op))
        return false;
    uint8_t *const at = session_extend(flow->session, size + (wants_reply ? RECORD_HEADER : 0));
    if (!write_eager(at, flow, &args))
        return false;
    if (wants_reply) {
        record_write(at + size, &(struct record){.type = RECORD_REPLY_REQUEST, .word = op->id}, 0);
    } else {
        queue_remove(op->peer->engine, op);
        session_await_write(flow->session, &op->pending);
    }
    return true;
}

/* Whether the receiver should take the data into a buffer if no receive is posted. */
static bool wants_buffering(const struct op *op)
{
    const struct engine *const engine = op->peer->engine;
    const bool lingers =
        op->peer->removed && engine->base->settings.linger && !(op->flags & OP_ACTIVE);
    /* A thread that blocks in a send to its own endpoint cannot post the receive. */
    const bool blocks_itself =
        (op->flags & (OP_AWAITED | OP_ACTIVE)) == OP_AWAITED && session_is_self(op->peer->session);
    /* From the host's memory it would have gone eagerly, and not waited for its receive. */
    const bool small_on_gpu = (op->flags & (OP_GPU | OP_ACTIVE)) == OP_GPU &&
                              op->length <= session_eager_limit(op->peer->session);
    return op->flags & WEFT_SYNC ? lingers && engine->shutting_down
                                 : lingers || blocks_itself || small_on_gpu ||
                                       (op->flags & (WEFT_EARLY | WEFT_DELIVERED));
}

/* Only a lone message is pushed. In a stream, the round trips overlap anyway. */
NOINLINE static bool emit_rts(struct flow *flow, struct op *op)
{
    struct session *const session = flow->session;
    const bool pushed =
        !(op->flags & (OP_ACTIVE | OP_GPU)) && op->parts == &op->part && op->peer->ids == 0 &&
        source_wants_push(session, op->length) &&
        probe_parts(&op->peer->engine->base->prober, op->parts, op->length, PROBE_READ);
    struct record record = record_of(RECORD_RTS, op->flags, flow->channel, op->event.tag);
    record.flags |= (pushed ? RECORD_PUSHED : 0) | (op->flags & WEFT_SYNC ? RECORD_SYNC : 0) |
                    (wants_buffering(op) ? RECORD_BUFFERED : 0);
    if (!op_assign_id(op))
        return false;
    const uint64_t words[] = {op->event.value, op->id, op->length, session_epoch(session)};
    if (!session_append(session, record, words, COUNT_OF(words) - !pushed, NO_DATA))
        return false;
    if (pushed) {
        op_init_transfer(op, OP_SOURCE, op->length, 0);
        source_push(session, &op->transfer);
    }
    flow_spend(flow, CREDIT_RTS, 1);
    return true;
}

/* A small message without credit waits for more, unless the receiver has said that none comes. */
bool send_emit(struct channel *channel, struct op *op)
{
    struct flow *const flow = &channel->flow;
    const bool small = is_small(flow->session, op->flags, op->length);
    const bool eager = small && flow_can_spend(flow, CREDIT_BYTES, op->length + MESSAGE_OVERHEAD);
    if (!eager &&
        ((small && !flow->tx[CREDIT_BYTES].exhausted) || !flow_can_spend(flow, CREDIT_RTS, 1)))
        return false;
    list_remove(&op->pending.node);
    if (!(eager ? emit_eager(flow, op) : emit_rts(flow, op)))
        op_fail_memory(op);
    return true;
}
