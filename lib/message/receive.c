/* Tagged receives, probes and claims. */
#include <inttypes.h>

#include "message/internal.h"

static struct op *create(struct engine *engine, const struct op_args *args)
{
    struct op *const receive = op_create(engine, OP_RECEIVE, WEFT_EVENT_RECV, args->peer);
    if (!receive)
        return NULL;
    if (!op_set_buffers(engine, receive, args)) {
        op_free(engine, receive);
        return NULL;
    }
    receive->flags = args->flags;
    receive->event.context = args->context;
    receive->event.tag = args->tag;
    receive->event.channel = (uint16_t)args->channel;
    return receive;
}

static void take(struct engine *engine, struct op *receive, struct message *message)
{
    if (UNLIKELY(message_is_buffered(message))) {
        buffered_receive(receive, message);
    } else {
        message_deliver(engine, receive, message, message->data);
        message_release(message);
        message_free(engine, message);
    }
}

NOINLINE static void consume(struct engine *engine, struct op *receive, struct message *message)
{
    struct session *const session = message->channel->flow.session;
    take(engine, receive, message);
    session_end_call(session);
}

static struct message *find_message(struct engine *engine, const struct op_args *args,
                                    uint64_t mask)
{
    if (LIKELY(engine->matcher.unexpected.count == 0))
        return NULL;
    const struct channel *const named = args->peer ? channel_find(args->peer, args->channel) : NULL;
    if (args->peer && !named)
        return NULL;
    return matcher_find_message(&engine->matcher, named, args->channel, args->tag, mask);
}

/* Waiting for a named peer connects to it, or its death would go unseen. */
static bool may_still_send(struct peer *peer)
{
    if (peer && session_state(peer->session) == SESSION_IDLE)
        session_connect(peer->session, false);
    return !peer || session_state(peer->session) < SESSION_ENDING;
}

struct op *receive_start(struct engine *engine, const struct op_args *args, uint64_t mask)
{
    struct op *const receive = create(engine, args);
    if (!receive)
        return NULL;
    struct message *const message = find_message(engine, args, mask);
    if (message) {
        matcher_drop(&engine->matcher, message);
        consume(engine, receive, message);
    } else if (!may_still_send(args->peer)) {
        op_fail_with_peer(receive);
    } else {
        matcher_post(&engine->matcher, &engine->base->pool, receive, mask);
        if (args->peer)
            args->peer->posted++;
    }
    return receive;
}

int receive_claimed(struct engine *engine, struct op_args args, uint64_t claim)
{
    struct message *const message = slots_find(&engine->claims, claim);
    if (!message)
        return FAIL(WEFT_ERR_ARGUMENT,
                    "the claim 0x%" PRIx64 " is unknown: its message has been received already, or "
                    "its peer removed.",
                    claim);
    struct op *const receive = create(engine, &args);
    if (!receive)
        return FAIL_MEMORY();
    slots_remove(&engine->claims, claim);
    consume(engine, receive, message);
    return WEFT_OK;
}

int receive_probe(struct engine *engine, const struct op_args *args, uint64_t mask,
                  weft_event *found)
{
    struct message *const message = find_message(engine, args, mask);
    if (!message && args->peer)
        args->peer->probed = true;
    if (!message)
        return !args->peer || may_still_send(args->peer)
                   ? 0
                   : FAIL(session_status(args->peer->session), "%s",
                          session_why(args->peer->session));
    *found = message_event(message, WEFT_EVENT_RECV);
    if (!(args->flags & WEFT_CLAIM))
        return 1;
    found->claim = message->claim = slots_add(&engine->claims, &engine->base->pool, message);
    if (!found->claim)
        return FAIL_MEMORY();
    matcher_drop(&engine->matcher, message);
    return 1;
}

void receive_unpost(struct engine *engine, struct op *receive)
{
    matcher_unpost(&engine->matcher, receive);
    if (receive->peer)
        receive->peer->posted--;
}

static void withdraw(struct engine *engine, struct op *receive, int status, const char *why)
{
    receive_unpost(engine, receive);
    op_fail(engine, receive, status, "%s", why);
}

void receive_retry(struct engine *engine, struct op *receive)
{
    const struct op_args args = {receive->peer, receive->event.channel, .tag = receive->event.tag};
    struct message *const message = find_message(engine, &args, receive->posted.mask);
    if (!message && may_still_send(receive->peer))
        return;
    receive_unpost(engine, receive);
    if (!message) {
        op_fail_with_peer(receive);
        return;
    }
    matcher_drop(&engine->matcher, message);
    take(engine, receive, message);
}

void receives_fail(struct engine *engine, const struct peer *peer, int status, const char *why)
{
    LIST_EACH (node, &engine->matcher.posted_order) {
        struct op *const receive = op_at(node);
        if (peer && peer->posted == 0)
            return;
        if (!peer || receive->peer == peer)
            withdraw(engine, receive, status, why);
    }
}

static void discard(struct message *message)
{
    if (message_is_buffered(message))
        buffered_discard(message);
    else
        message_discard(message, WEFT_ERR_PEER_LEFT);
}

void receive_discard(struct engine *engine, struct message *message)
{
    matcher_drop(&engine->matcher, message);
    discard(message);
}

void receive_hand_on(struct engine *engine, struct message *message)
{
    struct peer *const peer = message->channel->peer;
    if (peer->removed) {
        discard(message);
        return;
    }
    struct op *const receive =
        matcher_take_receive(&engine->matcher, &engine->base->pool, peer->number,
                             message->channel->flow.channel, message->tag);
    if (receive) {
        peer->posted -= receive->peer != NULL;
        take(engine, receive, message);
        return;
    }
    matcher_restore(&engine->matcher, message);
    if (message_is_buffered(message) && !message->data)
        buffered_arrived(message, false);
}

void receives_forget_peer(struct peer *peer)
{
    struct engine *const engine = peer->engine;
    for (struct channel *channel = peer->channels; channel; channel = channel->next) {
        LIST_EACH (node, &channel->unexpected)
            receive_discard(engine, message_at(node));
    }
    for (uint32_t i = 0; i < engine->claims.count; i++) {
        struct message *const message = engine->claims.slots[i].object;
        if (message && message->channel->peer == peer) {
            slots_remove(&engine->claims, message->claim);
            discard(message);
        }
    }
}
