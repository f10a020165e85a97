/* The rendezvous that all large operations share: the sink sends a CTS, the data moves, and the
 * sink replies.
 *
 * The kernel may read the pages of a zero-copy send even after the socket is aborted, when the
 * caller may have reused them. So the sink trusts such data only after a FIN, which the source
 * sends if it still holds its buffer when the reply comes. */
#include <inttypes.h>

#include "message/internal.h"

void send_reply(struct peer *peer, uint64_t id, int status, uint64_t value, struct iovec data)
{
    const uint64_t words[] = {(uint64_t)-status, value};
    session_control(peer->session, (struct record){.type = RECORD_REPLY, .word = id}, words,
                    COUNT_OF(words), data);
}

void rendezvous_failed(struct peer *peer, struct transfer *transfer, int status, const char *why)
{
    struct op *const op = CONTAINER_OF(transfer, struct op, transfer);
    send_reply(peer, transfer->remote_id, status, 0, NO_DATA);
    op_fail(peer->engine, op, status, "cannot move %" PRIu64 " bytes %s %s: %s", transfer->length,
            transfer->is_sink ? "from" : "to", session_name(peer->session).text, why);
}

/* ---- The sink ---- */

static void finish_sink(struct op *sink)
{
    (sink->role == OP_RECEIVE ? op_finish_receive : op_finish)(sink->peer->engine, sink);
}

void rendezvous_start(struct op *sink, uint64_t length, uint64_t remote_id, bool pushed)
{
    struct peer *const peer = sink->peer;
    if (length > 0 && !sink->id && !op_assign_id(sink)) {
        send_reply(peer, remote_id, WEFT_ERR_MEMORY, 0, NO_DATA);
        op_fail_memory(sink);
        return;
    }
    op_init_transfer(sink, OP_SINK, length, remote_id);
    if (length == 0)
        rendezvous_filled(peer, &sink->transfer);
    else if (pushed)
        sink_expect_push(peer->session, &sink->transfer);
    else
        sink_send_cts(peer->session, &sink->transfer, true);
}

void rendezvous_filled(struct peer *peer, struct transfer *transfer)
{
    struct op *const sink = CONTAINER_OF(transfer, struct op, transfer);
    if (sink->id)
        transfer_stop(peer->session, transfer);
    send_reply(peer, transfer->remote_id, WEFT_OK, transfer->zero_copy, NO_DATA);
    if (!transfer->zero_copy)
        finish_sink(sink);
}

bool rendezvous_on_fin(struct peer *peer, struct record *record)
{
    struct op *const sink = op_find(peer, record->word);
    if (!sink)
        return true;
    if (!(sink->flags & OP_SINK) || sink->transfer.done != sink->transfer.length)
        return false;
    if (record->flags & RECORD_WANTS_REPLY)
        send_reply(peer, sink->transfer.remote_id, WEFT_OK, 0, NO_DATA);
    finish_sink(sink);
    return true;
}

/* ---- The source ---- */

/* A small put travels inline, and with WEFT_EARLY its buffer may be the caller's again. */
static bool may_be_source(const struct op *op)
{
    if (op->flags & OP_OFFLOADED)
        return false;
    return op->role == OP_PUT ? !op_fits_record(op)
                              : op->role == OP_SEND || op->role == OP_GET_SOURCE;
}

/* A source may get several, also after it was canceled or its region deregistered. */
bool rendezvous_on_cts(struct peer *peer, struct record *record)
{
    struct reader *const body = &record->body;
    const uint64_t sink_id = read_number(body, WORD), length = read_number(body, WORD);
    const uint64_t offset = read_number(body, WORD), epoch = read_number(body, WORD);
    const struct cts cts = {offset, (uint32_t)epoch, record->flags & RECORD_MAY_FETCH,
                            record_rest(record), record->flags & RECORD_MAY_MAP};
    struct op *const source = op_find(peer, record->word);
    if (!source) {
        send_reply(peer, sink_id, peer->engine->exiting ? WEFT_ERR_PEER_LEFT : WEFT_ERR_CANCELED, 0,
                   NO_DATA);
        return true;
    }
    if (body->overrun || offset >= length || length > source->length || !may_be_source(source))
        return false;
    const bool missed = (source->flags & OP_SOURCE) && source->transfer.pushed;
    if (missed)
        source_push_missed(peer->session, &source->transfer);
    /* The receive was canceled, and another has the message now. */
    const bool moved = !missed && source->role == OP_SEND && (source->flags & OP_SOURCE) &&
                       source->transfer.remote_id != sink_id;
    if (moved)
        transfer_stop(peer->session, &source->transfer);
    if (missed || moved || !(source->flags & OP_SOURCE)) {
        op_init_transfer(source, OP_SOURCE, length, sink_id);
        source->transfer.immutable =
            !source->transfer.cancelable && !(record->flags & RECORD_NO_ZERO_COPY);
    }
    if (length != source->transfer.length)
        return false;
    const uint32_t channel = source->role == OP_SEND ? source->event.channel : RMA_CHANNEL;
    source_start(&channel_find(peer, channel)->flow, &source->transfer, &cts);
    return true;
}

/* A send or put completes only once its FIN is written, since its caller may never call again.
 * With WEFT_DELIVERED the FIN must also arrive, so the send waits for a second reply. */
static void send_fin(struct peer *peer, struct op *source)
{
    const bool wants_reply = source->flags & WEFT_DELIVERED, of_get = source->transfer.of_get;
    const struct record fin = {RECORD_FIN, wants_reply ? RECORD_WANTS_REPLY : 0, 0,
                               source->transfer.remote_id};
    if (of_get)
        op_finish(peer->engine, source);
    else if (!wants_reply) {
        op_release_id(source);
        queue_remove(peer->engine, source);
    }
    session_control(peer->session, fin, NULL, 0, NO_DATA);
    if (!of_get && !wants_reply)
        session_await_write(peer->session, &source->pending);
}

bool rendezvous_on_reply(struct peer *peer, struct record *record)
{
    const uint64_t code = read_number(&record->body, WORD),
                   value = read_number(&record->body, WORD);
    const int status = code <= INT16_MAX ? -(int)code : WEFT_ERR_UNSUPPORTED;
    struct op *const op = op_find(peer, record->word);
    if (record->body.overrun || (op && (op->flags & OP_OFFLOADED)))
        return false;
    if (!op)
        return true;
    if (status == WEFT_OK && (op->flags & OP_SOURCE) && op->transfer.immutable && value)
        send_fin(peer, op);
    else if (op->role == OP_PUT || op->role == OP_GET || op->role == OP_ATOMIC)
        return rma_on_reply(op, status, value, record->body);
    else if (status != WEFT_OK && (op->flags & OP_SINK))
        op_fail_with_source(op, status);
    else if (op->role != OP_SEND && op->role != OP_GET_SOURCE)
        return false;
    else if (status == WEFT_OK)
        op_finish(peer->engine, op);
    else if (status == WEFT_ERR_TOO_LONG)
        op_fail(peer->engine, op, status,
                "%s takes active messages of up to %" PRIu64 " bytes, not %" PRIu64
                ". Use a put or a tagged message, or raise max_active there.",
                session_name(peer->session).text, value, op->length);
    else
        op_fail(peer->engine, op, status, "%s did not take a message of %" PRIu64 " bytes: %s.",
                session_name(peer->session).text, op->length,
                status == WEFT_ERR_PEER_LEFT ? "it is leaving"
                : status == WEFT_ERR_BUFFER  ? "its buffer cannot be written"
                                             : weft_strerror(status));
    return true;
}
