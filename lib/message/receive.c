/* Tagged receives, probes and claims. */
#include <inttypes.h>

#include "message/engine.h"

void receive_finish(struct engine *engine, struct op *receive)
{
    const weft_event *const event = &receive->event;
    if (event->length < event->full_length)
        op_fail(engine, receive, WEFT_ERR_TRUNCATED,
                "a message of %" PRIu64 " bytes from %s, with tag %" PRIu64
                ", was cut to the buffer's %" PRIu64 ". Probe for the length first.",
                event->full_length, peer_name(receive->peer).text, event->tag, event->length);
    else if (UNLIKELY(receive->id))
        op_finish(engine, receive);
    else
        op_complete(engine, receive);
}

void receive_deliver(struct engine *engine, struct op *receive, struct peer *peer,
                     const struct arrival *message, const uint8_t *data)
{
    weft_event *const event = &receive->event;
    receive->peer = peer;
    event->peer = peer->number;
    event->channel = (uint16_t)message->lane->channel;
    event->tag = message->tag;
    event->full_length = message->length;
    event->length = MIN(message->length, receive->length);
    event->value = message->immediate;
    event->flags = message->flags & RECORD_IMMEDIATE ? WEFT_IMMEDIATE : 0;
    if (LIKELY(!message->remote_id)) {
        scatter(receive->parts, data, event->length);
        receive_finish(engine, receive);
    } else if (peer->session.state == SESSION_OPEN) {
        transfer_pull(engine, receive, event->length, message->remote_id,
                      (message->flags & RECORD_PUSHED) && event->length == message->length);
    } else {
        op_fail_with_peer(engine, receive, peer);
    }
}

static struct op *create(struct engine *engine, const struct order *order)
{
    struct op *const receive = op_create(engine, OP_RECEIVE, WEFT_EVENT_RECV, order->peer);
    if (!receive)
        return NULL;
    if (!op_set_buffers(engine, receive, &order->buffers)) {
        op_free(engine, receive);
        return NULL;
    }
    receive->flags = order->flags;
    receive->event.context = order->context;
    receive->event.tag = order->tag;
    receive->event.channel = (uint16_t)order->channel;
    return receive;
}

NOINLINE static void consume(struct engine *engine, struct op *receive, struct arrival *arrival)
{
    struct session *const session = arrival->lane->session;
    if (UNLIKELY(arrival_is_buffered(arrival))) {
        buffered_receive(engine, receive, arrival);
    } else {
        receive_deliver(engine, receive, peer_of(session), arrival, arrival->data);
        arrival_release(arrival);
        arrival_free(engine, arrival);
    }
    session_release(session);
}

static struct arrival *find_arrival(struct engine *engine, const struct order *order, uint64_t mask)
{
    if (LIKELY(engine->matcher.unexpected.keys == 0))
        return NULL;
    struct peer *const peer = order->peer;
    const struct query query = {peer ? peer->number : WEFT_ANY_PEER, order->channel, order->tag,
                                mask};
    const struct lane *const lane = peer ? lane_find(&peer->session, order->channel) : NULL;
    return peer && !lane ? NULL : matcher_find_arrival(&engine->matcher, &query, lane);
}

/* Waiting for a named peer opens a link to it, or its death would go unseen. */
static bool may_still_send(struct peer *peer)
{
    if (peer && peer->session.state == SESSION_IDLE)
        session_connect(&peer->session);
    return !peer || peer->session.state < SESSION_ENDING;
}

struct op *receive_start(struct engine *engine, const struct order *order, uint64_t mask)
{
    struct op *const receive = create(engine, order);
    if (!receive)
        return NULL;
    struct arrival *const arrival = find_arrival(engine, order, mask);
    if (arrival) {
        matcher_drop(&engine->matcher, arrival);
        consume(engine, receive, arrival);
    } else if (!may_still_send(order->peer)) {
        op_fail_with_peer(engine, receive, order->peer);
    } else {
        matcher_post(&engine->matcher, &engine->base->pool, receive, mask);
        if (order->peer)
            order->peer->posted++;
    }
    return receive;
}

int receive_claimed(struct engine *engine, struct order order, uint64_t claim)
{
    struct arrival *const arrival = slots_find(&engine->claims, claim);
    if (!arrival)
        return FAIL(WEFT_ERR_ARGUMENT,
                    "the claim 0x%" PRIx64 " is unknown: its message has been received already, or "
                    "its peer removed.",
                    claim);
    struct op *const receive = create(engine, &order);
    if (!receive)
        return FAIL_MEMORY();
    slots_remove(&engine->claims, claim);
    consume(engine, receive, arrival);
    return WEFT_OK;
}

int receive_probe(struct engine *engine, const struct order *order, uint64_t mask,
                  weft_event *found)
{
    struct arrival *const arrival = find_arrival(engine, order, mask);
    if (!arrival && order->peer)
        order->peer->probed = true;
    if (!arrival)
        return !order->peer || may_still_send(order->peer)
                   ? 0
                   : FAIL(order->peer->session.status, "%s", session_why(&order->peer->session));
    *found = arrival_event(arrival, WEFT_EVENT_RECV);
    if (!(order->flags & WEFT_CLAIM))
        return 1;
    found->claim = arrival->claim = slots_add(&engine->claims, &engine->base->pool, arrival);
    if (!found->claim)
        return FAIL_MEMORY();
    matcher_drop(&engine->matcher, arrival);
    return 1;
}

static void withdraw(struct engine *engine, struct op *receive, int status, const char *why)
{
    matcher_unpost(&engine->matcher, receive);
    if (receive->peer)
        receive->peer->posted--;
    op_fail(engine, receive, status, "%s", why);
}

int receive_cancel(struct engine *engine, const void *context)
{
    struct op *const receive = matcher_find_context(&engine->matcher, context);
    if (!receive)
        return FAIL(WEFT_ERR_NOT_FOUND,
                    "no unmatched receive has the context %p. Anything else cannot be canceled; "
                    "wait for its event.",
                    context);
    withdraw(engine, receive, WEFT_ERR_CANCELED, "the receive was canceled.");
    return WEFT_OK;
}

void receives_fail(struct engine *engine, const struct peer *peer, int status, const char *why)
{
    LIST_EACH (node, &engine->matcher.posted_order) {
        struct op *const receive = CONTAINER_OF(node, struct op, ticket.place);
        if (peer && peer->posted == 0)
            return;
        if (!peer || receive->peer == peer)
            withdraw(engine, receive, status, why);
    }
}

static void discard(struct engine *engine, struct arrival *arrival)
{
    if (arrival_is_buffered(arrival))
        buffered_discard(engine, arrival);
    else
        arrival_discard(engine, arrival, WEFT_ERR_PEER_LEFT);
}

void receives_forget_peer(struct engine *engine, struct peer *peer)
{
    for (struct lane *lane = peer->session.lanes; lane; lane = lane->next) {
        LIST_EACH (node, &lane->unexpected) {
            struct arrival *const arrival = CONTAINER_OF(node, struct arrival, in_lane);
            matcher_drop(&engine->matcher, arrival);
            discard(engine, arrival);
        }
    }
    for (uint32_t i = 0; i < engine->claims.count; i++) {
        struct arrival *const arrival = engine->claims.slots[i].object;
        if (arrival && arrival->lane->session == &peer->session) {
            slots_remove(&engine->claims, arrival->claim);
            discard(engine, arrival);
        }
    }
}
