/* Active messages on their way to a handler. Each channel keeps them in order, in two queues: those
 * that have memory here, and behind them those that wait for some. */
#include "message/internal.h"

/* Large messages are received this far ahead of the handler, but always at least one. */
enum { READ_AHEAD = 4 << 20 };

NOINLINE static void advance(struct channel *channel);

static void update_readiness(struct channel *channel)
{
    struct engine *const engine = channel->peer->engine;
    const struct handler *const handler = &engine->handlers[channel->flow.channel];
    list_remove(&channel->async_node);
    if (list_empty(&channel->active) || message_at(channel->active.next)->incomplete ||
        !handler->run) {
        list_remove(&channel->ready_node);
        return;
    }
    list_append_once(&engine->ready_channels, &channel->ready_node);
    if (handler->async)
        list_append(&engine->ready_async, &channel->async_node);
    engine->changes++;
}

static void dequeue(struct message *message)
{
    list_remove(&message->peer_node);
    if (message->remote_id && message->data) {
        message->channel->active_bytes -= message->length;
        message->channel->peer->engine->active_bytes -= message->length;
    }
}

static void drop(struct message *message, int status)
{
    dequeue(message);
    message_discard(message, status);
}

static void on_filled(struct engine *engine, struct op *sink)
{
    struct message *const message = sink->message;
    struct channel *const channel = message->channel;
    message->incomplete = sink->event.status != WEFT_OK;
    /* After the session's end, an incomplete one stays to show active_drop() where the gap is. */
    if (sink->peer->removed ||
        (message->incomplete && session_state(sink->peer->session) != SESSION_ENDED))
        drop(message, WEFT_ERR_PEER_LEFT);
    advance(channel); /* a dropped message has made room */
    op_free(engine, sink);
}

static void request_data(struct engine *engine, struct message *message)
{
    struct op *const sink = op_create(engine, OP_ACTIVE_SINK, 0, message->channel->peer);
    if (!sink || !message_allocate(engine, message)) {
        if (sink)
            op_free(engine, sink);
        drop(message, WEFT_ERR_MEMORY);
        return;
    }
    message->channel->active_bytes += message->length;
    engine->active_bytes += message->length;
    sink->finish = on_filled;
    sink->message = message;
    sink->part = (struct iovec){message->data, message->length};
    rendezvous_start(sink, message->length, message->remote_id, false);
}

static bool fits(uint64_t held, uint64_t more, uint64_t most)
{
    return held == 0 || held + more <= most;
}

/* Nothing drains a channel with no handler, so a peer could fill every one of those. */
static bool may_read_ahead(const struct channel *channel, uint64_t length)
{
    const struct engine *const engine = channel->peer->engine;
    return peer_is_open(channel->peer) && fits(channel->active_bytes, length, READ_AHEAD) &&
           (engine->handlers[channel->flow.channel].run ||
            fits(engine->active_bytes, length, engine->base->settings.eager_memory));
}

NOINLINE static void advance(struct channel *channel)
{
    while (!list_empty(&channel->active_later)) {
        struct message *const next = message_at(channel->active_later.next);
        if (next->incomplete && !may_read_ahead(channel, next->length))
            break;
        list_append(&channel->active, list_shift(&channel->active_later));
        if (next->incomplete)
            request_data(channel->peer->engine, next);
    }
    update_readiness(channel);
}

void active_arrived(struct message *message)
{
    struct channel *const channel = message->channel;
    if (UNLIKELY(message->incomplete || !list_empty(&channel->active_later))) {
        const uint64_t most = channel->peer->engine->base->settings.max_active;
        if (message->incomplete && message->length > most) {
            send_reply(channel->peer, message->remote_id, WEFT_ERR_TOO_LONG, most, NO_DATA);
            message_release(message);
            message_free(channel->peer->engine, message);
            return;
        }
        list_append(&channel->active_later, &message->peer_node);
        advance(channel);
        return;
    }
    list_append(&channel->active, &message->peer_node);
    if (!list_linked(&channel->ready_node))
        update_readiness(channel);
}

void active_withdraw(struct message *message)
{
    struct channel *const channel = message->channel;
    drop(message, WEFT_ERR_CANCELED);
    advance(channel);
}

static struct channel *ready_channel(const struct engine *engine, bool async_only)
{
    const struct list *const ready = async_only ? &engine->ready_async : &engine->ready_channels;
    if (list_empty(ready))
        return NULL;
    return async_only ? CONTAINER_OF(ready->next, struct channel, async_node)
                      : CONTAINER_OF(ready->next, struct channel, ready_node);
}

bool active_is_ready(const struct engine *engine, bool async_only)
{
    return ready_channel(engine, async_only) != NULL;
}

FLATTEN bool active_begin(struct engine *engine, bool async_only, struct active_call *call)
{
    struct channel *const channel = ready_channel(engine, async_only);
    if (!channel)
        return false;
    list_remove(&channel->ready_node);
    struct message *const message = message_at(channel->active.next);
    const struct handler *const handler = &engine->handlers[channel->flow.channel];
    *call = (struct active_call){handler->run, message_event(message, WEFT_EVENT_ACTIVE),
                                 message->data, message};
    call->event.context = handler->context;
    dequeue(message);
    message_release(message);
    if (list_empty(&channel->active_later))
        update_readiness(channel);
    else
        advance(channel);
    return true;
}

bool active_begin_in_place(const struct engine *engine, struct peer *peer,
                           const struct record *record, struct active_call *call)
{
    const uint64_t length = record->body.left;
    if (UNLIKELY(record->channel >= WEFT_CHANNELS || peer->removed))
        return false;
    const struct handler *const handler = &engine->handlers[record->channel];
    struct channel *const channel = channel_find(peer, record->channel);
    if (UNLIKELY(!handler->run || !channel || !list_empty(&channel->active) ||
                 !list_empty(&channel->active_later) ||
                 !flow_consume(&channel->flow, length + MESSAGE_OVERHEAD)))
        return false;
    /* Field by field, since gcc would clear the whole struct with a slow string instruction. */
    call->run = handler->run;
    call->event = (weft_event){.context = handler->context,
                               .tag = record->word,
                               .length = length,
                               .full_length = length,
                               .peer = peer->number,
                               .kind = WEFT_EVENT_ACTIVE,
                               .channel = record->channel,
                               .peer_context = peer->context};
    call->data = record->body.at;
    return true;
}

void active_end(struct engine *engine, const struct active_call *call)
{
    message_free(engine, call->message);
}

void active_set_handler(struct engine *engine, uint32_t number, struct handler handler)
{
    engine->handlers[number] = handler;
    SESSIONS_EACH (i, engine->sessions) {
        const struct peer *const peer = sessions_find(engine->sessions, i);
        for (struct channel *channel = peer ? peer->channels : NULL; channel;
             channel = channel->next)
            if (channel->flow.channel == number)
                advance(channel);
    }
}

void active_drop(struct channel *channel, bool all)
{
    const bool ended = session_state(channel->peer->session) == SESSION_ENDED;
    LIST_EACH (node, &channel->active) {
        all |= message_at(node)->incomplete;
        /* One that is being filled is dropped by on_filled(). */
        if (all && (ended || !message_at(node)->incomplete))
            drop(message_at(node), WEFT_ERR_PEER_LEFT);
    }
    LIST_EACH (node, &channel->active_later)
        drop(message_at(node), WEFT_ERR_PEER_LEFT);
    update_readiness(channel);
}
