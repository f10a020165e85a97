/* A message that has arrived: its memory, the credit that it holds, and delivering it. */
#include "message/internal.h"

_Static_assert(sizeof(struct message) <= MESSAGE_OVERHEAD, "the overhead pays for the struct");

enum credit_type message_credit_type(const struct message *message)
{
    return message->remote_id ? CREDIT_RTS : CREDIT_BYTES;
}

uint64_t message_footprint(const struct message *message)
{
    return message->length > sizeof message->small ? pool_footprint(message->length) : 0;
}

/* The pool rounds sizes up, so this may be more than the sender paid. */
uint64_t message_held(const struct message *message)
{
    return message->remote_id ? 1 : MESSAGE_OVERHEAD + message_footprint(message);
}

weft_event message_event(const struct message *message, uint16_t kind)
{
    return (weft_event){.tag = message->tag,
                        .length = message->length,
                        .full_length = message->length,
                        .value = message->immediate,
                        .peer = message->channel->peer->number,
                        .kind = kind,
                        .channel = (uint16_t)message->channel->flow.channel,
                        .flags = message->flags & RECORD_IMMEDIATE ? WEFT_IMMEDIATE : 0,
                        .peer_context = message->channel->peer->context};
}

bool message_allocate(struct engine *engine, struct message *message)
{
    message->data = message->length > sizeof message->small
                        ? pool_take(&engine->base->pool, message->length)
                        : message->small;
    return message->data != NULL;
}

NOINLINE static void copy_in_unusually(struct engine *engine, struct op *receive,
                                       const uint8_t *data)
{
    op_write(receive, data, receive->event.length);
    op_finish_receive(engine, receive);
}

static void copy_in(struct engine *engine, struct op *receive, const uint8_t *data, uint64_t length)
{
    if (UNLIKELY(length > receive->length || (receive->flags & OP_GPU))) {
        copy_in_unusually(engine, receive, data);
        return;
    }
    scatter(receive->parts, data, length);
    op_complete(engine, receive);
}

void message_match(struct op *receive, const struct message *message)
{
    weft_event *const event = &receive->event;
    receive->peer = message->channel->peer;
    event->peer = receive->peer->number;
    event->channel = (uint16_t)message->channel->flow.channel;
    event->tag = message->tag;
    event->full_length = message->length;
    event->length = MIN(message->length, receive->length);
    event->value = message->immediate;
    event->flags = message->flags & RECORD_IMMEDIATE ? WEFT_IMMEDIATE : 0;
}

void message_await(struct op *receive, const struct message *message, struct message *buffer)
{
    receive->flags |= OP_MATCHED;
    receive->matched.buffer = buffer;
    receive->matched.arrival = message->arrival;
    receive->matched.flags = message->flags;
    if (receive->flags & WEFT_CANCELABLE)
        queue_list(message->channel->peer->engine, receive);
}

void message_deliver(struct engine *engine, struct op *receive, const struct message *message,
                     const uint8_t *data)
{
    const weft_event *const event = &receive->event;
    message_match(receive, message);
    if (LIKELY(!message->remote_id)) {
        copy_in(engine, receive, data, message->length);
    } else if (peer_is_open(receive->peer)) {
        message_await(receive, message, NULL);
        rendezvous_start(receive, event->length, message->remote_id,
                         (message->flags & RECORD_PUSHED) && event->length == message->length);
    } else {
        op_fail_with_peer(receive);
    }
}

void message_release(struct message *message)
{
    flow_release(&message->channel->flow, message_credit_type(message), message_held(message));
    if (UNLIKELY(!list_empty(&message->channel->peer->engine->departures.held)))
        departures_note_taken(message);
}

void message_free(struct engine *engine, struct message *message)
{
    if (message->data && message->data != message->small)
        pool_give(&engine->base->pool, message->data, message->length);
    pool_give(&engine->base->pool, message, sizeof *message);
}

void message_discard(struct message *message, int status)
{
    if (message->remote_id && !message->data)
        send_reply(message->channel->peer, message->remote_id, status, 0, NO_DATA);
    message_release(message);
    message_free(message->channel->peer->engine, message);
}
