/* Puts, gets and atomics at the initiator. Each gets a reply, so weft_flush() sends nothing: it
 * only waits until the operations before its mark have been answered. */
#include <inttypes.h>

#include "message/internal.h"

static struct op *rma_at(const struct list *node)
{
    return CONTAINER_OF(node, struct op, rma.node);
}

static void enqueue(struct peer *peer, struct op *op)
{
    list_append(&peer->rma_ops, &op->rma.node);
    list_append_once(&peer->engine->busy_peers, &peer->busy_node);
}

/* ---- weft_flush() ---- */

static bool covers(const struct op *flush, const struct op *op)
{
    return (flush->event.peer == WEFT_ANY_PEER || flush->event.peer == op->event.peer) &&
           op->rma.flushes_before <= flush->flush.number;
}

/* Keeps the next quiet failure of this one's peer too. */
static void allow_quiet_failure(const struct engine *engine, const struct op *failed)
{
    struct peer *const peer = sessions_find(engine->sessions, failed->event.peer);
    if (peer)
        peer->has_quiet_failure = false;
}

/* Takes the status of the first unreported failure that it covers, and forgets the others. */
static void finish_flush(struct engine *engine, struct op *flush)
{
    LIST_EACH (node, &engine->unreported) {
        struct op *const failed = rma_at(node);
        if (!covers(flush, failed))
            continue;
        if (flush->event.status == WEFT_OK) {
            flush->event.status = failed->event.status;
            flush->why = failed->why ? strdup(failed->why) : NULL;
        }
        list_remove(node);
        failed->flags &= ~(uint32_t)OP_UNREPORTED;
        allow_quiet_failure(engine, failed);
        if (failed->flags & WEFT_QUIET)
            op_free(engine, failed);
    }
    op_complete(engine, flush);
}

/* A flush reports one failure, so a peer keeps only one quiet failure between two flushes. */
COLD static void keep_quiet_failure(struct engine *engine, struct peer *peer, struct op *op)
{
    if (peer->has_quiet_failure)
        op_free(engine, op);
    else
        list_append(&engine->unreported, &op->rma.node);
    peer->has_quiet_failure = true;
}

static void pass_marks(struct engine *engine, struct peer *peer)
{
    while (!list_empty(&peer->rma_ops)) {
        struct op *const first = rma_at(peer->rma_ops.next);
        if (first->role != OP_FLUSH_MARK && !(first->flags & OP_UNREPORTED))
            return;
        list_shift(&peer->rma_ops);
        if (first->role != OP_FLUSH_MARK) {
            keep_quiet_failure(engine, peer, first);
            continue;
        }
        peer->has_quiet_failure = false;
        if (--first->rma.flush->flush.marks == 0)
            finish_flush(engine, first->rma.flush);
        op_free(engine, first);
    }
    list_remove(&peer->busy_node);
}

static void add_mark(struct engine *engine, struct op *flush, struct peer *peer)
{
    struct op *const mark = op_create(engine, OP_FLUSH_MARK, 0, peer);
    if (!mark) {
        flush->event.status = WEFT_ERR_MEMORY;
        return;
    }
    mark->rma.flush = flush;
    flush->flush.marks++;
    enqueue(peer, mark);
}

struct op *rma_flush_start(struct engine *engine, const struct op_args *args)
{
    struct op *const flush = op_create(engine, OP_FLUSH, WEFT_EVENT_FLUSH, args->peer);
    if (!flush)
        return NULL;
    flush->flags = args->flags;
    flush->event.context = args->context;
    flush->flush.marks = 0;
    flush->flush.number = engine->flushes++;
    if (!args->peer) {
        LIST_EACH (node, &engine->unreported)
            allow_quiet_failure(engine, rma_at(node));
        LIST_EACH (node, &engine->busy_peers)
            add_mark(engine, flush, CONTAINER_OF(node, struct peer, busy_node));
    } else if (!list_empty(&args->peer->rma_ops)) {
        add_mark(engine, flush, args->peer);
    }
    if (flush->flush.marks == 0)
        finish_flush(engine, flush);
    else
        queue_list(engine, flush);
    return flush;
}

static void remove_marks(struct peer *peer, struct op *flush)
{
    for (struct list *at = peer->rma_ops.prev, *next;
         at != &peer->rma_ops && flush->flush.marks > 0; at = next) {
        struct op *const op = rma_at(at);
        next = at->prev;
        if (op->role == OP_FLUSH_MARK && op->rma.flush == flush) {
            flush->flush.marks--;
            list_remove(at);
            op_free(peer->engine, op);
        }
    }
}

void rma_cancel_flush(struct engine *engine, struct op *flush)
{
    if (flush->peer)
        remove_marks(flush->peer, flush);
    else
        LIST_EACH (node, &engine->busy_peers)
            remove_marks(CONTAINER_OF(node, struct peer, busy_node), flush);
    flush->event.status = WEFT_ERR_CANCELED;
    op_complete(engine, flush);
}

void rma_move_all(struct peer *from, struct peer *to)
{
    while (!list_empty(&from->rma_ops)) {
        struct op *const op = rma_at(list_shift(&from->rma_ops));
        if (op->role == OP_FLUSH_MARK && op->rma.flush->peer) {
            op->rma.flush->peer = to;
            op->rma.flush->event.peer = to->number;
        }
        enqueue(to, op);
    }
    list_remove(&from->busy_node);
}

/* ---- Starting and finishing ---- */

static void finish(struct engine *engine, struct op *op)
{
    struct peer *const peer = op->peer;
    const bool quiet = op->flags & WEFT_QUIET;
    const bool failed = op->event.status != WEFT_OK;
    if (UNLIKELY(failed))
        op->flags |= OP_UNREPORTED;
    /* A quiet failure stays in the queue, so that pass_marks() sees which flushes it follows. */
    if (!quiet || !failed)
        list_remove(&op->rma.node);
    if (!quiet && failed)
        list_append(&engine->unreported, &op->rma.node);
    if (!quiet)
        op_complete(engine, op);
    else if (!failed)
        op_free(engine, op);
    pass_marks(engine, peer);
}

int rma_start(struct engine *engine, const struct op_args *args, const struct rma_args *rma)
{
    const enum op_role role = rma->kind == WEFT_EVENT_PUT   ? OP_PUT
                              : rma->kind == WEFT_EVENT_GET ? OP_GET
                                                            : OP_ATOMIC;
    if (queue_admit(args->peer) != WEFT_OK)
        return WEFT_ERR_FULL;
    struct op *const op = op_create(engine, role, rma->kind, args->peer);
    if (!op)
        return FAIL_MEMORY();
    if (!op_set_buffers(engine, op, args)) {
        op_free(engine, op);
        return FAIL_MEMORY();
    }
    op->flags = args->flags;
    op->finish = finish;
    op->event.context = args->context;
    op->event.length = op->event.full_length = op->length;
    op->rma.args = *rma;
    op->rma.flushes_before = engine->flushes;
    if (args->flags & WEFT_NOTIFY)
        op->rma.args.operand = args->immediate;
    enqueue(op->peer, op);
    op_submit(op, RMA_CHANNEL, rma_emit);
    session_end_call(args->peer->session);
    return WEFT_OK;
}

/* ---- Requests ---- */

static bool write_request(const struct op *op, enum record_type type, unsigned flags,
                          uint64_t first, uint64_t second, struct iovec data)
{
    const uint64_t words[] = {op->rma.args.key, op->rma.args.offset, first, second};
    if (type != RECORD_ATOMIC && offload_wants_rkey(op))
        flags |= RECORD_WANTS_RKEY;
    return session_append(op->peer->session, (struct record){type, (uint8_t)flags, 0, op->id},
                          words, COUNT_OF(words), data);
}

/* With WEFT_EARLY the buffer is free once the record is written. A second operation then delivers
 * the event, and the put goes on quietly. Without memory for that, the event just comes later. */
static void complete_early(struct op *put)
{
    struct op *const early = op_create(put->peer->engine, OP_EVENT, WEFT_EVENT_PUT, put->peer);
    if (!early)
        return;
    early->event = put->event;
    queue_remove(put->peer->engine, put);
    put->flags |= WEFT_QUIET;
    queue_add(put);
    session_await_write(put->peer->session, &early->pending);
}

static bool write_put(struct flow *flow, struct op *put)
{
    const bool small = op_fits_record(put);
    const bool notify = put->flags & WEFT_NOTIFY;
    if (!write_request(put, RECORD_PUT, (small ? RECORD_INLINE : 0) | (notify ? RECORD_NOTIFY : 0),
                       put->length, put->rma.args.operand, small ? put->part : NO_DATA))
        return false;
    flow_spend(flow, CREDIT_RTS, notify);
    if (small && (put->flags & (WEFT_EARLY | WEFT_QUIET)) == WEFT_EARLY)
        complete_early(put);
    return true;
}

/* The request for a large get is also its CTS. */
static bool write_get(struct op *get)
{
    struct cts cts = {.epoch = 0};
    if (get->length > GET_INLINE_MAX) {
        op_init_transfer(get, OP_SINK, get->length, 0);
        cts = sink_prepare(get->peer->session, &get->transfer, true);
    }
    return write_request(get, RECORD_GET, cts_flags(&cts), get->length, cts.epoch, cts.key);
}

static bool issue(struct flow *flow, struct op *op)
{
    const struct rma_args *const args = &op->rma.args;
    op->peer->in_flight++;
    if (op->role == OP_ATOMIC)
        return write_request(op, RECORD_ATOMIC, args->atomic, args->operand, args->compare,
                             NO_DATA);
    return offload_start(op) || (op->role == OP_PUT ? write_put(flow, op) : write_get(op));
}

bool rma_emit(struct channel *channel, struct op *op)
{
    if (op->peer->in_flight >= IN_FLIGHT_MAX ||
        ((op->flags & WEFT_NOTIFY) && !flow_can_spend(&channel->flow, CREDIT_RTS, 1)))
        return false;
    list_remove(&op->pending.node);
    if (!op_assign_id(op) || !issue(&channel->flow, op))
        op_fail_memory(op);
    return true;
}

/* ---- Replies ---- */

COLD static void fail_refused(struct op *op, int status, uint64_t region_length)
{
    static const char *const verbs[] = {[OP_PUT] = "put", [OP_GET] = "get", [OP_ATOMIC] = "atomic"};
    const struct rma_args *const args = &op->rma.args;
    struct phrase reason;
    struct text text = text_in(reason.text, sizeof reason.text);
    if (status == WEFT_ERR_KEY)
        text_add(&text, "no region there has this key; it is stale or another peer's. Get a "
                        "current key from that peer");
    else if (status == WEFT_ERR_ACCESS)
        text_add(&text, "the region was registered without that right. Add it to weft_register");
    else if (status == WEFT_ERR_PEER_LEFT)
        text_add(&text, "that peer is leaving");
    else if (status == WEFT_ERR_UNSUPPORTED && region_length > 0)
        text_add(&text, "the region is GPU memory, which takes no atomics. Keep the word in "
                        "host memory");
    else if (status == WEFT_ERR_BUFFER)
        text_add(&text,
                 "the region's memory cannot be %s. Check its protection there, and the size "
                 "of any file behind it",
                 op->role == OP_PUT ? "written" : "read");
    else if (status != WEFT_ERR_RANGE)
        text_add(&text, "%s", weft_strerror(status));
    else if (args->offset <= region_length && op->length <= region_length - args->offset)
        text_add(&text, "the word is not aligned to its size. Align the region and the offset");
    else
        text_add(&text, "that is outside the region, which has %" PRIu64 " bytes. Stay within it",
                 region_length);
    op_fail(op->peer->engine, op, status,
            "%s refused the %s of %" PRIu64 " bytes at offset %" PRIu64 " with key 0x%" PRIx64
            ": %s.",
            session_name(op->peer->session).text, verbs[op->role], op->length, args->offset,
            args->key, reason.text);
}

bool rma_on_reply(struct op *op, int status, uint64_t value, struct reader data)
{
    if (status != WEFT_OK) {
        fail_refused(op, status, value);
        return true;
    }
    if (op->length <= GET_INLINE_MAX)
        session_note_small_message(op->peer->session);
    if (op->role == OP_GET) {
        if (data.left != op->length)
            return false;
        op_write(op, data.at, op->length);
    } else if (op->role == OP_ATOMIC) {
        op->event.value = value;
        if (op->rma.args.found)
            *op->rma.args.found = value;
    }
    op_finish(op->peer->engine, op);
    return true;
}
