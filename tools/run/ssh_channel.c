/* The messages between `weft run` and its agent on one host. Each is a frame. Its head has the rank
 * (4 bytes), the value (4) and the time (8), and its payload is the message's bytes. */
#include "ssh_channel.h"
#include "base/clock.h"
#include "base/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PING_INTERVAL (250 * MILLISECOND)
enum { HEAD_SIZE = FRAME_PREFIX + 4 + 4 + 8, LENGTH_MAX = 4 << 20 };

void *must_have(void *memory)
{
    if (memory)
        return memory;
    fputs("weft run: out of memory\n", stderr);
    _exit(EXIT_FAILURE);
}

void ssh_channel_open(struct ssh_channel *channel, int in, int out)
{
    fcntl(in, F_SETFL, fcntl(in, F_GETFL) | O_NONBLOCK);
    fcntl(out, F_SETFL, fcntl(out, F_GETFL) | O_NONBLOCK);
    *channel = (struct ssh_channel){in,
                                    out,
                                    must_have(evbuffer_new()),
                                    must_have(evbuffer_new()),
                                    .last_heard = clock_now(),
                                    .silent_since = running_time()};
}

void ssh_channel_close(struct ssh_channel *channel)
{
    close(channel->in);
    close(channel->out);
    evbuffer_free(channel->received);
    evbuffer_free(channel->unsent);
    free(channel->body);
    *channel = (struct ssh_channel){-1, -1, .last_heard = channel->last_heard, .ended = true,
                                    .garbled = channel->garbled};
}

static uint32_t stream_bytes(const struct message *message)
{
    return message->kind == MESSAGE_INPUT || message->kind == MESSAGE_OUTPUT ? message->length : 0;
}

void ssh_channel_send(struct ssh_channel *channel, struct message message)
{
    if (channel->ended)
        return;
    channel->last_sent = clock_now();
    channel->in_flight += stream_bytes(&message);
    uint8_t head[HEAD_SIZE];
    struct writer writer = frame_begin(head, sizeof head, (uint8_t)message.kind);
    write_number(&writer, message.rank, 4);
    write_number(&writer, (uint32_t)message.value, 4);
    write_number(&writer, message.time ? message.time : channel->last_sent, 8);
    frame_end_with_payload(&writer, message.length);
    if (evbuffer_add(channel->unsent, head, sizeof head) != 0 ||
        (message.length && evbuffer_add(channel->unsent, message.bytes, message.length) != 0))
        must_have(NULL);
}

void ssh_channel_send_text(struct ssh_channel *channel, enum message_kind kind, const char *text)
{
    ssh_channel_send(channel,
                     (struct message){kind, .length = (uint32_t)strlen(text), .bytes = text});
}

void ssh_channel_keep_up(struct ssh_channel *channel, bool has_room)
{
    if (has_room && channel->owed > 0) {
        ssh_channel_send(channel, (struct message){MESSAGE_TAKEN, .value = (int32_t)channel->owed});
        channel->owed = 0;
    }
    if (clock_now() - channel->last_sent >= PING_INTERVAL)
        ssh_channel_send(channel, (struct message){MESSAGE_PING});
}

void ssh_channel_watch(const struct ssh_channel *channel, struct pollfd watched[2])
{
    const bool writes = !channel->ended && evbuffer_get_length(channel->unsent) > 0;
    watched[0] = (struct pollfd){channel->ended ? -1 : channel->in, POLLIN, 0};
    watched[1] = (struct pollfd){writes ? channel->out : -1, POLLOUT, 0};
}

/* A failed write does not end the channel: the other side may still have messages for us. */
void ssh_channel_move(struct ssh_channel *channel, const struct pollfd watched[2])
{
    if (watched[1].revents && evbuffer_write(channel->unsent, channel->out) < 0 && errno != EAGAIN)
        evbuffer_drain(channel->unsent, SIZE_MAX);
    if (!watched[0].revents)
        return;
    const int count = evbuffer_read(channel->received, channel->in, CHUNK_MAX);
    if (count > 0) {
        channel->last_heard = clock_now();
        channel->silent_since = running_time();
    } else if (count == 0 || errno != EAGAIN) {
        channel->ended = true;
    }
}

bool ssh_channel_receive(struct ssh_channel *channel, struct message *message)
{
    uint8_t head[HEAD_SIZE];
    if (evbuffer_copyout(channel->received, head, sizeof head) != sizeof head)
        return false;
    struct reader body = frame_body(head, sizeof head);
    *message = (struct message){frame_kind(head), .length = frame_payload_length(head)};
    message->rank = (uint32_t)read_number(&body, 4);
    message->value = (int32_t)read_number(&body, 4);
    message->time = read_number(&body, 8);
    if (message->kind < MESSAGE_PING || message->kind > MESSAGE_ENDED ||
        message->length > LENGTH_MAX || frame_head_length(head) != sizeof head)
        channel->ended = channel->garbled = true;
    if (channel->garbled || evbuffer_get_length(channel->received) < sizeof head + message->length)
        return false;
    message->bytes = channel->body = must_have(realloc(channel->body, message->length + 1));
    evbuffer_drain(channel->received, sizeof head);
    evbuffer_remove(channel->received, channel->body, message->length);
    channel->body[message->length] = '\0';
    channel->owed += stream_bytes(message);
    if (message->kind == MESSAGE_TAKEN)
        channel->in_flight -= (uint32_t)message->value;
    return true;
}
