/* Messages and envelopes as they arrive: matched at once, or kept against their sender's credit. */
#include "message/engine.h"

static bool is_envelope(const struct arrival *arrival)
{
    return arrival->remote_id != 0;
}

static enum currency currency_of(const struct arrival *arrival)
{
    return is_envelope(arrival) ? CURRENCY_ENVELOPES : CURRENCY_BYTES;
}

/* What it really takes here, which rounding makes more than it cost. */
static uint64_t held_by(const struct arrival *arrival)
{
    if (is_envelope(arrival))
        return 1;
    return MESSAGE_OVERHEAD +
           (arrival->length > sizeof arrival->small ? pool_footprint(arrival->length) : 0);
}
_Static_assert(sizeof(struct arrival) <= MESSAGE_OVERHEAD, "the overhead pays for the arrival");

weft_event arrival_event(const struct arrival *arrival, uint16_t kind)
{
    return (weft_event){.tag = arrival->tag,
                        .length = arrival->length,
                        .full_length = arrival->length,
                        .value = arrival->immediate,
                        .peer = peer_of(arrival->lane->session)->number,
                        .kind = kind,
                        .channel = (uint16_t)arrival->lane->channel,
                        .flags = arrival->flags & RECORD_IMMEDIATE ? WEFT_IMMEDIATE : 0};
}

void arrival_release(struct arrival *arrival)
{
    lane_release(arrival->lane, currency_of(arrival), held_by(arrival));
}

void arrival_free(struct engine *engine, struct arrival *arrival)
{
    if (arrival->data && arrival->data != arrival->small)
        pool_give(&engine->base->pool, arrival->data, arrival->length);
    pool_give(&engine->base->pool, arrival, sizeof *arrival);
}

void arrival_discard(struct engine *engine, struct arrival *arrival, int status)
{
    if (is_envelope(arrival) && !arrival->data)
        decline(peer_of(arrival->lane->session), arrival->remote_id, status);
    arrival_release(arrival);
    arrival_free(engine, arrival);
}

bool arrival_make_room(struct engine *engine, struct arrival *arrival)
{
    arrival->data = arrival->length > sizeof arrival->small
                        ? pool_take(&engine->base->pool, arrival->length)
                        : arrival->small;
    return arrival->data != NULL;
}

static bool keep(struct engine *engine, struct peer *peer, const struct arrival *message,
                 const uint8_t *data)
{
    struct arrival *const arrival = pool_take(&engine->base->pool, sizeof *arrival);
    if (!arrival)
        return false;
    arrival->lane = message->lane;
    arrival->tag = message->tag;
    arrival->length = message->length;
    arrival->immediate = message->immediate;
    arrival->remote_id = message->remote_id;
    arrival->flags = message->flags & (uint8_t)~RECORD_PUSHED;
    arrival->incomplete = is_envelope(message);
    arrival->data = NULL;
    if (!is_envelope(message)) {
        if (!arrival_make_room(engine, arrival)) {
            arrival_free(engine, arrival);
            return false;
        }
        copy_bytes(arrival->data, data, message->length);
    }
    if (message->flags & RECORD_ACTIVE) {
        active_arrived(engine, arrival);
    } else {
        matcher_keep(&engine->matcher, &engine->base->pool, arrival, peer->number);
        if (UNLIKELY(arrival_is_buffered(message)))
            buffered_arrived(engine, arrival, message->flags & RECORD_PUSHED);
    }
    engine->news++;
    return true;
}

/* Sets only the fields that describe the message. */
static bool read_message(const struct peer *peer, struct record *record, struct arrival *message)
{
    const bool envelope = record->type == RECORD_ENVELOPE;
    struct reader *const body = &record->body;
    message->tag = record->word;
    message->flags = record->flags;
    message->immediate =
        envelope || (record->flags & RECORD_IMMEDIATE) ? read_number(body, WORD) : 0;
    message->remote_id = envelope ? read_number(body, WORD) : 0;
    message->length = envelope ? read_number(body, WORD) : body->left;
    /* A push does not outlive its link. */
    if (envelope && (record->flags & RECORD_PUSHED) &&
        read_number(body, WORD) != peer->session.contact.epoch)
        message->flags &= (uint8_t)~RECORD_PUSHED;
    return !body->overrun && envelope == is_envelope(message) && record->channel < WEFT_CHANNELS &&
           message->length <= INT64_MAX;
}

bool arrival_on_record(struct engine *engine, struct peer *peer, struct record *record)
{
    struct arrival message;
    if (!read_message(peer, record, &message))
        return false;
    message.lane = lane_find(&peer->session, record->channel);
    if (!message.lane) {
        session_fail_memory(&peer->session);
        return true;
    }
    const enum currency currency = currency_of(&message);
    const uint64_t cost = is_envelope(&message) ? 1 : message.length + MESSAGE_OVERHEAD;
    if (UNLIKELY(!lane_is_covered(message.lane, currency, cost)))
        return false;

    struct op *const receive =
        peer->removed || (message.flags & RECORD_ACTIVE)
            ? NULL
            : matcher_take_receive(&engine->matcher, &engine->base->pool, peer->number,
                                   record->channel, message.tag);
    lane_charge(message.lane, currency, cost, receive || peer->removed ? 0 : held_by(&message));
    if (LIKELY(receive)) {
        peer->posted -= receive->peer != NULL;
        receive_deliver(engine, receive, peer, &message, record->body.at);
    } else if (peer->removed) {
        if (is_envelope(&message))
            decline(peer, message.remote_id, WEFT_ERR_PEER_LEFT);
    } else if (!keep(engine, peer, &message, record->body.at) &&
               !(pool_spend_reserve(&engine->base->pool) &&
                 keep(engine, peer, &message, record->body.at))) {
        session_fail_memory(&peer->session);
    }
    return true;
}

FLATTEN struct reader arrival_on_run(struct engine *engine, struct peer *peer, uint32_t channel,
                                     struct reader frame)
{
    struct lane *const lane = lane_find(&peer->session, channel);
    const uint64_t open =
        allowance_open(&lane->allowances[CURRENCY_BYTES], &peer->session.terms[CURRENCY_BYTES]);
    const uint32_t plain = RECORD_MESSAGE | channel << 16;
    uint64_t spent = 0;
    while (frame.left >= RECORD_HEADER && load32(frame.at) == plain) {
        const struct arrival message = {
            .lane = lane, .tag = load64(frame.at + WORD), .length = load32(frame.at + 4)};
        const uint64_t size = RECORD_HEADER + message.length;
        if (UNLIKELY(size > frame.left || spent + message.length + MESSAGE_OVERHEAD > open))
            break;
        struct op *const receive = matcher_take_receive(&engine->matcher, &engine->base->pool,
                                                        peer->number, channel, message.tag);
        if (UNLIKELY(!receive))
            break;
        spent += message.length + MESSAGE_OVERHEAD;
        peer->posted -= receive->peer != NULL;
        receive_deliver(engine, receive, peer, &message, frame.at + RECORD_HEADER);
        frame.at += size;
        frame.left -= size;
    }
    lane_charge(lane, CURRENCY_BYTES, spent, 0);
    return frame;
}
