/* The messages between `weft run` and its agent on one host. Each is a frame. Its head has the rank
 * (4 bytes), the value (4) and the time (8), and its payload is the message's bytes. */
#include "conduit.h"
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

void conduit_open(struct conduit *conduit, int in, int out)
{
    fcntl(in, F_SETFL, fcntl(in, F_GETFL) | O_NONBLOCK);
    fcntl(out, F_SETFL, fcntl(out, F_GETFL) | O_NONBLOCK);
    *conduit = (struct conduit){in, out, must_have(evbuffer_new()), must_have(evbuffer_new()),
                                .last_heard = clock_now()};
}

void conduit_close(struct conduit *conduit)
{
    close(conduit->in);
    close(conduit->out);
    evbuffer_free(conduit->received);
    evbuffer_free(conduit->unsent);
    free(conduit->body);
    *conduit = (struct conduit){-1, -1, .last_heard = conduit->last_heard, .ended = true,
                                .garbled = conduit->garbled};
}

static uint32_t stream_bytes(const struct message *message)
{
    return message->kind == MESSAGE_INPUT || message->kind == MESSAGE_OUTPUT ? message->length : 0;
}

void conduit_send(struct conduit *conduit, struct message message)
{
    if (conduit->ended)
        return;
    conduit->last_sent = clock_now();
    conduit->in_flight += stream_bytes(&message);
    uint8_t head[HEAD_SIZE];
    struct writer writer = frame_begin(head, sizeof head, (uint8_t)message.kind);
    write_number(&writer, message.rank, 4);
    write_number(&writer, (uint32_t)message.value, 4);
    write_number(&writer, message.time ? message.time : conduit->last_sent, 8);
    frame_end_with_payload(&writer, message.length);
    if (evbuffer_add(conduit->unsent, head, sizeof head) != 0 ||
        (message.length && evbuffer_add(conduit->unsent, message.bytes, message.length) != 0))
        must_have(NULL);
}

void conduit_send_text(struct conduit *conduit, enum message_kind kind, const char *text)
{
    conduit_send(conduit, (struct message){kind, .length = (uint32_t)strlen(text), .bytes = text});
}

void conduit_keep_up(struct conduit *conduit, bool has_room)
{
    if (has_room && conduit->owed > 0) {
        conduit_send(conduit, (struct message){MESSAGE_TAKEN, .value = (int32_t)conduit->owed});
        conduit->owed = 0;
    }
    if (clock_now() - conduit->last_sent >= PING_INTERVAL)
        conduit_send(conduit, (struct message){MESSAGE_PING});
}

void conduit_watch(const struct conduit *conduit, struct pollfd watched[2])
{
    const bool writes = !conduit->ended && evbuffer_get_length(conduit->unsent) > 0;
    watched[0] = (struct pollfd){conduit->ended ? -1 : conduit->in, POLLIN, 0};
    watched[1] = (struct pollfd){writes ? conduit->out : -1, POLLOUT, 0};
}

/* A failed write does not end the conduit: the other side may still have messages for us. */
void conduit_move(struct conduit *conduit, const struct pollfd watched[2])
{
    if (watched[1].revents && evbuffer_write(conduit->unsent, conduit->out) < 0 && errno != EAGAIN)
        evbuffer_drain(conduit->unsent, SIZE_MAX);
    if (!watched[0].revents)
        return;
    const int count = evbuffer_read(conduit->received, conduit->in, CHUNK_MAX);
    if (count > 0)
        conduit->last_heard = clock_now();
    else if (count == 0 || errno != EAGAIN)
        conduit->ended = true;
}

bool conduit_receive(struct conduit *conduit, struct message *message)
{
    uint8_t head[HEAD_SIZE];
    if (evbuffer_copyout(conduit->received, head, sizeof head) != sizeof head)
        return false;
    struct reader body = frame_body(head, sizeof head);
    *message = (struct message){frame_kind(head), .length = frame_payload_length(head)};
    message->rank = (uint32_t)read_number(&body, 4);
    message->value = (int32_t)read_number(&body, 4);
    message->time = read_number(&body, 8);
    if (message->kind < MESSAGE_PING || message->kind > MESSAGE_ENDED ||
        message->length > LENGTH_MAX || frame_head_length(head) != sizeof head)
        conduit->ended = conduit->garbled = true;
    if (conduit->garbled || evbuffer_get_length(conduit->received) < sizeof head + message->length)
        return false;
    message->bytes = conduit->body = must_have(realloc(conduit->body, message->length + 1));
    evbuffer_drain(conduit->received, sizeof head);
    evbuffer_remove(conduit->received, conduit->body, message->length);
    conduit->body[message->length] = '\0';
    conduit->owed += stream_bytes(message);
    if (message->kind == MESSAGE_TAKEN)
        conduit->in_flight -= (uint32_t)message->value;
    return true;
}
