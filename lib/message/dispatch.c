/* Hands each record that arrives to the file that handles it. A message is matched at once, or else
 * kept against its sender's credit. */
#include "message/internal.h"

static bool keep(struct engine *engine, const struct message *arrived, const uint8_t *data)
{
    struct message *const message = pool_take(&engine->base->pool, sizeof *message);
    if (!message)
        return false;
    message->channel = arrived->channel;
    message->tag = arrived->tag;
    message->length = arrived->length;
    message->immediate = arrived->immediate;
    message->remote_id = arrived->remote_id;
    message->flags = arrived->flags & (uint8_t)~RECORD_PUSHED;
    message->incomplete = arrived->remote_id != 0;
    message->arrival = arrived->arrival;
    message->failure = WEFT_OK;
    message->data = NULL;
    if (!arrived->remote_id) {
        if (!message_allocate(engine, message)) {
            message_free(engine, message);
            return false;
        }
        copy_bytes(message->data, data, arrived->length);
    }
    if (arrived->flags & RECORD_ACTIVE) {
        active_arrived(message);
    } else {
        matcher_keep(&engine->matcher, message);
        if (UNLIKELY(message_is_buffered(arrived)))
            buffered_arrived(message, arrived->flags & RECORD_PUSHED);
    }
    engine->changes++;
    return true;
}

/* Sets only the fields that the record gives. */
static bool read_message(const struct peer *peer, struct record *record, struct message *message)
{
    const bool rts = record->type == RECORD_RTS;
    struct reader *const body = &record->body;
    message->tag = record->word;
    message->flags = record->flags;
    message->immediate = rts || (record->flags & RECORD_IMMEDIATE) ? read_number(body, WORD) : 0;
    message->remote_id = rts ? read_number(body, WORD) : 0;
    message->length = rts ? read_number(body, WORD) : body->left;
    /* An RTS is replayed after a reconnect, but the data that was pushed behind it is not. */
    if (rts && (record->flags & RECORD_PUSHED) &&
        read_number(body, WORD) != session_epoch(peer->session))
        message->flags &= (uint8_t)~RECORD_PUSHED;
    return !body->overrun && rts == (message->remote_id != 0) && record->channel < WEFT_CHANNELS &&
           message->length <= INT64_MAX;
}

static bool on_message(struct engine *engine, struct peer *peer, struct record *record)
{
    struct message message;
    if (!read_message(peer, record, &message))
        return false;
    message.arrival = engine->arrivals++;
    message.channel = channel_for_record(peer, record->channel);
    if (!message.channel)
        return true;
    struct flow *const flow = &message.channel->flow;
    const enum credit_type type = message_credit_type(&message);
    const uint64_t cost = message.remote_id ? 1 : message.length + MESSAGE_OVERHEAD;
    if (UNLIKELY(cost > flow_rx_credit(flow, type)))
        return false;

    struct op *const receive =
        peer->removed || (message.flags & RECORD_ACTIVE)
            ? NULL
            : matcher_take_receive(&engine->matcher, &engine->base->pool, peer->number,
                                   record->channel, message.tag);
    flow_charge(flow, type, cost, receive || peer->removed ? 0 : message_held(&message));
    if (LIKELY(receive)) {
        peer->posted -= receive->peer != NULL;
        message_deliver(engine, receive, &message, record->body.at);
    } else if (peer->removed) {
        if (message.remote_id)
            send_reply(peer, message.remote_id, WEFT_ERR_PEER_LEFT, 0, NO_DATA);
    } else if (!keep(engine, &message, record->body.at) &&
               !(pool_spend_reserve(&engine->base->pool) &&
                 keep(engine, &message, record->body.at))) {
        session_fail_memory(peer->session);
    }
    return true;
}

bool dispatch_expected(struct peer *peer, const struct record *record)
{
    if (record->type != RECORD_EAGER || record->flags != 0)
        return false;
    const uint32_t number = record->channel;
    const uint64_t tag = record->word;
    const struct reader data = record->body;
    struct engine *const engine = peer->engine;
    struct channel *const channel = peer->channels;
    struct op *const receive = matcher_oldest_if(&engine->matcher, peer->number, number, tag);
    if (UNLIKELY(!receive || !channel || channel->flow.channel != number || peer->removed ||
                 !flow_consume(&channel->flow, data.left + MESSAGE_OVERHEAD)))
        return false;
    matcher_unpost(&engine->matcher, receive);
    peer->posted -= receive->peer != NULL;
    message_deliver(engine, receive,
                    &(struct message){.channel = channel, .tag = tag, .length = data.left},
                    data.at);
    session_note_small_message(peer->session);
    return true;
}

static bool on_credit(struct peer *peer, struct record *record)
{
    struct channel *const channel =
        record->channel <= RMA_CHANNEL ? channel_for_record(peer, record->channel) : NULL;
    return channel && flow_on_credit(&channel->flow, record);
}

NOINLINE static bool on_other_record(struct peer *peer, struct record record)
{
    switch (record.type) {
    case RECORD_CREDIT:
        return on_credit(peer, &record);
    case RECORD_RTS:
        return on_message(peer->engine, peer, &record);
    case RECORD_CTS:
        return rendezvous_on_cts(peer, &record);
    case RECORD_REPLY:
        return rendezvous_on_reply(peer, &record);
    case RECORD_FIN:
        return rendezvous_on_fin(peer, &record);
    case RECORD_BUFFER_REQUEST:
        buffered_requested(peer, record.flags & RECORD_SYNC);
        return true;
    case RECORD_REPLY_REQUEST:
        send_reply(peer, record.word, peer->removed ? WEFT_ERR_PEER_LEFT : WEFT_OK, 0, NO_DATA);
        return true;
    case RECORD_CANCEL:
        return cancel_on_record(peer, &record);
    case RECORD_BARRIER:
        return barrier_on_record(peer, &record);
    case RECORD_PUT:
    case RECORD_GET:
    case RECORD_ATOMIC:
        return target_on_record(peer, &record);
    case RECORD_UNMAP:
    case RECORD_UNMAPPED:
        return shares_on_record(peer, &record);
    case RECORD_RKEY:
    case RECORD_REVOKE:
        return rkey_on_record(peer, &record);
    default:
        return session_on_record(peer->session, &record);
    }
}

static bool on_record(struct peer *peer, struct record record)
{
    if (UNLIKELY(record.type != RECORD_EAGER))
        return on_other_record(peer, record);
    /* Active messages do not count, since libraries steer their bulk data with those. */
    if (!(record.flags & RECORD_ACTIVE))
        session_note_small_message(peer->session);
    return on_message(peer->engine, peer, &record);
}

FLATTEN bool dispatch_record(struct peer *peer, struct record record)
{
    return on_record(peer, record);
}

FLATTEN bool dispatch_records(struct peer *peer, const uint8_t *bytes, size_t length)
{
    struct reader frame = {bytes, length, false};
    struct record record;
    while (frame.left > 0 && peer_is_open(peer)) {
        if (!record_read(&frame, &record))
            return false;
        if (!dispatch_expected(peer, &record) && !on_record(peer, record))
            return false;
    }
    return true;
}
