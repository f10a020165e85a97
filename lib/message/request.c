/* Puts, gets and atomics from the side that starts them. Each gets a reply, so a flush sends
 * nothing: it only waits until the requests before its mark have been answered. */
#include <inttypes.h>
#include <stdlib.h>

#include "message/engine.h"

static void enqueue(struct engine *engine, struct peer *peer, struct op *op)
{
    list_append(&peer->requests, &op->request.place);
    list_append_once(&engine->busy_peers, &peer->busy_place);
}

struct op *request_start(struct engine *engine, const struct order *order,
                         const struct request *request)
{
    const enum op_role role = request->kind == WEFT_EVENT_PUT   ? OP_PUT
                              : request->kind == WEFT_EVENT_GET ? OP_GET
                                                                : OP_ATOMIC;
    struct op *const op = op_create(engine, role, request->kind, order->peer);
    if (!op)
        return NULL;
    op_set_buffers(engine, op, &order->buffers);
    op->flags = order->flags;
    op->event.context = order->context;
    op->event.length = op->event.full_length = op->length;
    op->request.key = request->key;
    op->request.local_region = request->local_region;
    op->request.offset = request->offset;
    op->request.operand = role == OP_PUT ? order->immediate : request->operand;
    op->request.compare = request->compare;
    op->request.found = request->found;
    op->request.atomic = request->atomic;
    enqueue(engine, order->peer, op);
    engine_submit(engine, op, ONE_SIDED_CHANNEL);
    session_release(&order->peer->session);
    return op;
}

static bool write_request(struct lane *lane, const struct op *op, const struct record *record,
                          const uint64_t *words, size_t count, struct iovec data)
{
    uint8_t *const body = session_append(lane->session, record, (2 + count) * WORD + data.iov_len);
    if (!body)
        return false;
    store64(body, op->request.key);
    store64(body + WORD, op->request.offset);
    for (size_t i = 0; i < count; i++)
        store64(body + (2 + i) * WORD, words[i]);
    gather(body + (2 + count) * WORD, &data, data.iov_len);
    return true;
}

/* The buffer is free once the record has left, so a stand-in brings the event and the put goes on
 * quietly. Without memory for one, the event just comes later. */
static void report_early(struct engine *engine, struct lane *lane, struct op *put)
{
    struct op *const stand_in = op_create(engine, OP_EVENT, WEFT_EVENT_PUT, put->peer);
    if (!stand_in)
        return;
    stand_in->event = put->event;
    put->flags |= WEFT_QUIET;
    session_await_write(lane->session, &stand_in->ticket);
}

static bool write_put(struct engine *engine, struct lane *lane, struct op *put)
{
    const bool whole = put->length <= lane->session->eager_limit;
    const bool notify = put->flags & WEFT_NOTIFY;
    const struct record record = {RECORD_PUT,
                                  (uint8_t)((whole ? RECORD_INLINE : 0) |
                                            (notify ? RECORD_NOTIFY : 0) |
                                            (direct_wants_key(engine, put) ? RECORD_WANTS_KEY : 0)),
                                  0, put->id};
    const uint64_t words[] = {put->length, notify ? put->request.operand : 0};
    if (!write_request(lane, put, &record, words, COUNT_OF(words),
                       whole ? put->part : (struct iovec){NULL, 0}))
        return false;
    lane->budgets[CURRENCY_ENVELOPES].spent += notify;
    if (whole && (put->flags & (WEFT_EARLY | WEFT_QUIET)) == WEFT_EARLY)
        report_early(engine, lane, put);
    return true;
}

static bool write_get(struct engine *engine, struct lane *lane, struct op *get)
{
    struct pull pull = {.epoch = 0};
    if (get->length > GET_INLINE_MAX) {
        op_prepare_transfer(get, get->length, 0);
        get->flags |= OP_SINK;
        get->transfer.of_get = true;
        pull = bulk_expect(lane->session, &get->transfer, true);
    }
    const unsigned flags = (pull.may_fetch ? RECORD_MAY_FETCH : 0) |
                           (direct_wants_key(engine, get) ? RECORD_WANTS_KEY : 0);
    const uint64_t words[] = {get->length, pull.epoch};
    return write_request(lane, get, &(struct record){RECORD_GET, (uint8_t)flags, 0, get->id}, words,
                         COUNT_OF(words), pull.key);
}

static bool write_atomic(struct lane *lane, const struct op *op)
{
    const uint64_t words[] = {op->request.operand, op->request.compare};
    const struct record record = {RECORD_ATOMIC, (uint8_t)op->request.atomic, 0, op->id};
    return write_request(lane, op, &record, words, COUNT_OF(words), (struct iovec){NULL, 0});
}

bool request_emit(struct engine *engine, struct lane *lane, struct op *op)
{
    if (op->peer->in_flight >= IN_FLIGHT_MAX ||
        ((op->flags & WEFT_NOTIFY) && !lane_can_spend(lane, CURRENCY_ENVELOPES, 1)))
        return false;
    list_remove(&op->ticket.place);
    bool written = op_enlist(engine, op);
    if (written) {
        op->peer->in_flight++;
        if (direct_start(engine, op))
            return true;
        written = op->role == OP_PUT   ? write_put(engine, lane, op)
                  : op->role == OP_GET ? write_get(engine, lane, op)
                                       : write_atomic(lane, op);
    }
    if (!written)
        op_fail_memory(engine, op);
    return true;
}

static void explain_refusal(const struct op *op, int status, uint64_t value, struct text *text)
{
    if (status == WEFT_ERR_KEY)
        text_add(text, "no region there has this key; it is stale or another peer's. Get a "
                       "current key from that peer");
    else if (status == WEFT_ERR_ACCESS)
        text_add(text, "the region was registered without that right. Add it to weft_register");
    else if (status == WEFT_ERR_PEER_LEFT)
        text_add(text, "that peer is leaving");
    else if (status != WEFT_ERR_RANGE)
        text_add(text, "%s", weft_strerror(status));
    else if (op->request.offset <= value && op->length <= value - op->request.offset)
        text_add(text, "the word is not aligned to its size. Align the region and the offset");
    else
        text_add(text, "that is outside the region, which has %" PRIu64 " bytes. Stay within it",
                 value);
}

static void fail_refused(struct engine *engine, struct op *op, int status, uint64_t value)
{
    static const char *const verbs[] = {[OP_PUT] = "put", [OP_GET] = "get", [OP_ATOMIC] = "atomic"};
    char reason[256];
    struct text text = text_in(reason, sizeof reason);
    explain_refusal(op, status, value, &text);
    op_fail(engine, op, status,
            "%s refused the %s of %" PRIu64 " bytes at offset %" PRIu64 " with key 0x%" PRIx64
            ": %s.",
            peer_name(op->peer).text, verbs[op->role], op->length, op->request.offset,
            op->request.key, reason);
}

bool request_on_reply(struct engine *engine, struct op *op, int status, uint64_t value,
                      struct reader data)
{
    if (status != WEFT_OK) {
        fail_refused(engine, op, status, value);
        return true;
    }
    engine->sessions.chatter |= op->length <= GET_INLINE_MAX;
    if (op->role == OP_GET) {
        if (data.left != op->length)
            return false;
        scatter(op->parts, data.at, op->length);
    } else if (op->role == OP_ATOMIC) {
        op->event.value = value;
        if (op->request.found)
            *op->request.found = value;
    }
    op_finish(engine, op);
    return true;
}

/* ---- Flushes ---- */

/* Takes over the first failure in its scope that nobody has been told of, and settles the rest. */
static void finish_flush(struct engine *engine, struct op *flush)
{
    LIST_EACH (node, &engine->untold) {
        struct op *const failed = CONTAINER_OF(node, struct op, request.place);
        struct peer *const peer = peer_find(engine, failed->event.peer);
        if (flush->event.peer != WEFT_ANY_PEER && flush->event.peer != failed->event.peer)
            continue;
        if (flush->event.status == WEFT_OK) {
            flush->event.status = failed->event.status;
            flush->why = failed->why ? strdup(failed->why) : NULL;
        }
        list_remove(node);
        failed->flags &= ~(uint32_t)OP_UNTOLD;
        if (peer)
            peer->has_quiet_failure = false;
        if (failed->flags & WEFT_QUIET)
            op_free(engine, failed);
    }
    op_complete(engine, flush);
}

static void pass_marks(struct engine *engine, struct peer *peer)
{
    while (!list_empty(&peer->requests)) {
        struct op *const mark = CONTAINER_OF(peer->requests.next, struct op, request.place);
        if (mark->role != OP_FLUSH_MARK)
            return;
        list_shift(&peer->requests);
        if (--mark->request.flush->marks == 0)
            finish_flush(engine, mark->request.flush);
        op_free(engine, mark);
    }
    list_remove(&peer->busy_place);
}

void request_finished(struct engine *engine, struct op *op)
{
    struct peer *const peer = op->peer;
    const bool quiet = op->flags & WEFT_QUIET;
    list_remove(&op->request.place);
    /* A flush reports one failure, so one quiet failure for each peer is all that is kept. */
    if (op->event.status != WEFT_OK && !(quiet && peer->has_quiet_failure)) {
        op->flags |= OP_UNTOLD;
        list_append(&engine->untold, &op->request.place);
        peer->has_quiet_failure |= quiet;
    }
    if (!quiet)
        op_complete(engine, op);
    else if (!(op->flags & OP_UNTOLD))
        op_free(engine, op);
    pass_marks(engine, peer);
}

static void add_mark(struct engine *engine, struct op *flush, struct peer *peer)
{
    struct op *const mark = op_create(engine, OP_FLUSH_MARK, 0, peer);
    if (!mark) {
        flush->event.status = WEFT_ERR_MEMORY;
        return;
    }
    mark->request.flush = flush;
    flush->marks++;
    enqueue(engine, peer, mark);
}

struct op *flush_start(struct engine *engine, const struct order *order)
{
    struct op *const flush = op_create(engine, OP_FLUSH, WEFT_EVENT_FLUSH, order->peer);
    if (!flush)
        return NULL;
    flush->flags = order->flags;
    flush->event.context = order->context;
    flush->marks = 0;
    if (!order->peer) {
        LIST_EACH (node, &engine->busy_peers)
            add_mark(engine, flush, CONTAINER_OF(node, struct peer, busy_place));
    } else if (!list_empty(&order->peer->requests)) {
        add_mark(engine, flush, order->peer);
    }
    if (flush->marks == 0)
        finish_flush(engine, flush);
    return flush;
}
