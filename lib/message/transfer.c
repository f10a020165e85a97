/* The steps that all bulk operations share: the sink pulls, chunks flow, and the sink replies.
 *
 * Pages lent to the kernel outlive even an aborted socket, and the sink then reads whatever they
 * hold by then. So it trusts lent data only once the source, still holding its buffer, has had the
 * reply and confirms. */
#include <inttypes.h>

#include "message/engine.h"

static const struct iovec no_data = {NULL, 0};

void reply(struct peer *peer, uint64_t id, int status, uint64_t value, struct iovec data)
{
    const uint64_t words[] = {(uint64_t)-status, value};
    session_control(&peer->session, &(struct record){.type = RECORD_REPLY, .word = id}, words,
                    COUNT_OF(words), data);
}

void decline(struct peer *peer, uint64_t id, int status)
{
    reply(peer, id, status, 0, no_data);
}

static void sink_finish(struct engine *engine, struct op *sink)
{
    if (sink->role == OP_RECEIVE)
        receive_finish(engine, sink);
    else
        op_finish(engine, sink);
}

void transfer_pull(struct engine *engine, struct op *sink, uint64_t length, uint64_t remote_id,
                   bool pushed)
{
    struct peer *const peer = sink->peer;
    if (length > 0 && !sink->id && !op_enlist(engine, sink)) {
        decline(peer, remote_id, WEFT_ERR_MEMORY);
        op_fail_memory(engine, sink);
        return;
    }
    op_prepare_transfer(sink, length, remote_id);
    sink->flags |= OP_SINK;
    if (length == 0)
        transfer_filled(engine, sink);
    else if (pushed)
        bulk_expect_push(&peer->session, &sink->transfer);
    else
        bulk_pull(&peer->session, &sink->transfer, true);
}

void transfer_filled(struct engine *engine, struct op *sink)
{
    if (sink->id)
        bulk_stop(&sink->peer->session, &sink->transfer);
    reply(sink->peer, sink->transfer.remote_id, WEFT_OK, sink->transfer.lent, no_data);
    if (!sink->transfer.lent)
        sink_finish(engine, sink);
}

bool transfer_on_confirm(struct engine *engine, struct peer *peer, struct record *record)
{
    struct op *const sink = op_find(engine, peer, record->word);
    if (!sink)
        return true;
    if (!(sink->flags & OP_SINK) || sink->transfer.done != sink->transfer.length)
        return false;
    if (record->flags & RECORD_WANTS_REPLY)
        reply(peer, sink->transfer.remote_id, WEFT_OK, 0, no_data);
    sink_finish(engine, sink);
    return true;
}

/* A small put travels whole, and with WEFT_EARLY its buffer may be the caller's again. */
static bool may_be_pulled(const struct op *op)
{
    if (op->flags & OP_DIRECT)
        return false;
    return op->role == OP_PUT ? op->length > op->peer->session.eager_limit
                              : op->role == OP_SEND || op->role == OP_GET_SOURCE;
}

/* A source may be pulled again, and that of a get may have been deregistered meanwhile. */
bool transfer_on_pull(struct engine *engine, struct peer *peer, struct record *record)
{
    struct reader *const body = &record->body;
    const uint64_t sink_id = read_number(body, WORD), length = read_number(body, WORD);
    const uint64_t offset = read_number(body, WORD), epoch = read_number(body, WORD);
    const struct pull pull = {
        offset, (uint32_t)epoch, record->flags & RECORD_MAY_FETCH, {(void *)body->at, body->left}};
    struct op *const source = op_find(engine, peer, record->word);
    if (!source)
        return true;
    if (body->overrun || offset >= length || length > source->length || !may_be_pulled(source))
        return false;
    const bool missed = (source->flags & OP_SOURCE) && source->transfer.pushed;
    if (missed)
        bulk_push_missed(&peer->session, &source->transfer);
    if (missed || !(source->flags & OP_SOURCE)) {
        op_prepare_transfer(source, length, sink_id);
        source->flags |= OP_SOURCE;
        source->transfer.may_lend = true;
    }
    const uint32_t channel = source->role == OP_SEND ? source->event.channel : ONE_SIDED_CHANNEL;
    if (length != source->transfer.length)
        return false;
    bulk_start(lane_find(&peer->session, channel), &source->transfer, &pull);
    return true;
}

/* A send or put completes only when its confirmation has left: its caller may never call again.
 * With WEFT_DELIVERED the confirmation must also arrive, so the send waits for a second reply. */
static void confirm(struct engine *engine, struct peer *peer, struct op *source)
{
    struct record record = {.type = RECORD_CONFIRM, .word = source->transfer.remote_id};
    if (source->flags & WEFT_DELIVERED) {
        record.flags = RECORD_WANTS_REPLY;
        session_control(&peer->session, &record, NULL, 0, no_data);
        return;
    }
    if (source->role == OP_GET_SOURCE) {
        op_finish(engine, source);
        session_control(&peer->session, &record, NULL, 0, no_data);
        return;
    }
    op_delist(engine, source);
    session_control(&peer->session, &record, NULL, 0, no_data);
    session_await_write(&peer->session, &source->ticket);
}

static int status_from_wire(uint64_t word)
{
    return word <= INT16_MAX ? -(int)word : WEFT_ERR_UNSUPPORTED;
}

bool transfer_on_reply(struct engine *engine, struct peer *peer, struct record *record)
{
    const int status = status_from_wire(read_number(&record->body, WORD));
    const uint64_t value = read_number(&record->body, WORD);
    struct op *const op = op_find(engine, peer, record->word);
    if (record->body.overrun)
        return false;
    if (!op)
        return true;
    if (op->flags & OP_DIRECT)
        return false;
    if (status == WEFT_OK && (op->flags & OP_SOURCE) && op->transfer.may_lend && value)
        confirm(engine, peer, op);
    else if (op->role == OP_PUT || op->role == OP_GET || op->role == OP_ATOMIC)
        return request_on_reply(engine, op, status, value, record->body);
    else if (op->role != OP_SEND && op->role != OP_GET_SOURCE)
        return false;
    else if (status == WEFT_OK)
        op_finish(engine, op);
    else
        op_fail(engine, op, status, "%s did not take a message of %" PRIu64 " bytes: %s.",
                peer_name(peer).text, op->length,
                status == WEFT_ERR_PEER_LEFT ? "it is leaving" : weft_strerror(status));
    return true;
}
