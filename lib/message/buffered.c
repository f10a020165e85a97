/* Large tagged messages that found no receive, and whose sender uses WEFT_EARLY, WEFT_DELIVERED or
 * `linger`. Their data is received into a buffer here, so that the send can complete. Without room,
 * a message stays an RTS until a buffer is freed or its receive is posted. */
#include "message/internal.h"

static void on_filled(struct engine *engine, struct op *sink);

bool message_is_buffered(const struct message *message)
{
    return message->remote_id && (message->flags & RECORD_BUFFERED);
}

static bool has_room(const struct engine *engine, const struct message *message)
{
    return engine->buffered_bytes == 0 || engine->buffered_bytes + message_footprint(message) <=
                                              engine->base->settings.eager_memory;
}

/* Without memory it stays a plain RTS: a probe may have seen it, so it cannot be refused. */
static void request_data(struct engine *engine, struct message *message, bool pushed)
{
    struct peer *const peer = message->channel->peer;
    struct op *const sink =
        peer_is_open(peer) && !peer->removed ? op_create(engine, OP_BUFFER_SINK, 0, peer) : NULL;
    if (!sink || !op_assign_id(sink) || !message_allocate(engine, message)) {
        if (sink) {
            op_release_id(sink);
            op_free(engine, sink);
        }
        message->flags &= (uint8_t)~RECORD_BUFFERED;
        return;
    }
    engine->buffered_bytes += message_footprint(message);
    message->receive = NULL;
    sink->finish = on_filled;
    sink->message = message;
    sink->part = (struct iovec){message->data, message->length};
    rendezvous_start(sink, message->length, message->remote_id, pushed);
}

void buffered_arrived(struct message *message, bool pushed)
{
    struct engine *const engine = message->channel->peer->engine;
    if (has_room(engine, message))
        request_data(engine, message, pushed);
    else
        list_append(&engine->awaiting_room, &message->room_node);
}

void buffered_requested(struct peer *peer, bool synchronous_too)
{
    const unsigned exempt = RECORD_BUFFERED | RECORD_ACTIVE | (synchronous_too ? 0 : RECORD_SYNC);
    for (struct channel *channel = peer->channels; channel; channel = channel->next) {
        LIST_EACH (node, &channel->unexpected) {
            struct message *const message = message_at(node);
            if (message->remote_id && !(message->flags & exempt)) {
                message->flags |= RECORD_BUFFERED;
                buffered_arrived(message, false);
            }
        }
    }
}

static void free_buffer(struct engine *engine, struct message *message)
{
    if (message->data != message->small)
        pool_give(&engine->base->pool, message->data, message->length);
    message->data = NULL;
    engine->buffered_bytes -= message_footprint(message);
    while (!list_empty(&engine->awaiting_room)) {
        struct message *const next =
            CONTAINER_OF(engine->awaiting_room.next, struct message, room_node);
        if (!has_room(engine, next))
            break;
        list_remove(&next->room_node);
        request_data(engine, next, false);
    }
}

static void deliver(struct engine *engine, struct op *receive, const struct message *message)
{
    struct message delivered = *message;
    message_match(receive, message);
    if (message->data)
        delivered.remote_id = 0;
    if (message->failure)
        op_fail_with_source(receive, message->failure);
    else if (message->data && !(receive->flags & OP_GPU) &&
             !probe_parts(&engine->base->prober, receive->parts, receive->event.length,
                          PROBE_WRITE))
        op_fail(engine, receive, WEFT_ERR_BUFFER, "cannot receive from %s: %s",
                session_name(receive->peer->session).text,
                probe_phrase(receive->parts, PROBE_WRITE).text);
    else
        message_deliver(engine, receive, &delivered, message->data);
}

/* The message has all its data, or none. It is delivered first, unless `receive` is NULL. */
static void consume(struct message *message, struct op *receive)
{
    struct engine *const engine = message->channel->peer->engine;
    if (receive)
        deliver(engine, receive, message);
    if (message->data)
        free_buffer(engine, message);
    message_release(message);
    message_free(engine, message);
}

static void on_filled(struct engine *engine, struct op *sink)
{
    struct message *const message = sink->message;
    struct op *const receive = message->receive;
    message->incomplete = sink->event.status != WEFT_OK;
    if (message->incomplete) {
        /* While the session lasts, only the sender fails it. A receive must not ask for it again.
         */
        if (peer_is_open(sink->peer))
            message->failure = (int8_t)MAX(sink->event.status, INT8_MIN);
        list_init(&message->room_node);
        free_buffer(engine, message);
    }
    if (receive || sink->peer->removed)
        consume(message, receive);
    op_free(engine, sink);
}

void buffered_receive(struct op *receive, struct message *message)
{
    if (!message->data)
        list_remove(&message->room_node);
    if (!message->data || !message->incomplete) {
        consume(message, receive);
        return;
    }
    message->receive = receive;
    message_await(receive, message, message);
}

void buffered_discard(struct message *message)
{
    if (!message->data) {
        list_remove(&message->room_node);
        message_discard(message, WEFT_ERR_PEER_LEFT);
    } else if (!message->incomplete) {
        consume(message, NULL);
    }
}
