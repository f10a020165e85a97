/* The messages between `weft run` and its agent on one host. Each is its kind, rank, value and
 * length in 4 bytes each and its time in 8, all little-endian, and then its bytes. */
#include "conduit.h"
#include "ending.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PING_US = 250 * 1000, LENGTH_MAX = 4 << 20 };

struct header {
    uint32_t kind, rank, value, length;
    uint64_t time;
};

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
                                .last_heard = now_us()};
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
    conduit->last_sent = now_us();
    conduit->in_flight += stream_bytes(&message);
    const struct header header = {htole32(message.kind), htole32(message.rank),
                                  htole32((uint32_t)message.value), htole32(message.length),
                                  htole64(message.time ? message.time : conduit->last_sent)};
    if (evbuffer_add(conduit->unsent, &header, sizeof header) != 0 ||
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
    if (now_us() - conduit->last_sent >= PING_US)
        conduit_send(conduit, (struct message){MESSAGE_PING});
}

void conduit_watch(const struct conduit *conduit, struct pollfd watched[2])
{
    const bool writes = !conduit->ended && evbuffer_get_length(conduit->unsent) > 0;
    watched[0] = (struct pollfd){conduit->ended ? -1 : conduit->in, POLLIN, 0};
    watched[1] = (struct pollfd){writes ? conduit->out : -1, POLLOUT, 0};
}

/* One that no longer reads may still have something to say, so only reading finds the end. */
void conduit_move(struct conduit *conduit, const struct pollfd watched[2])
{
    if (watched[1].revents && evbuffer_write(conduit->unsent, conduit->out) < 0 && errno != EAGAIN)
        evbuffer_drain(conduit->unsent, SIZE_MAX);
    if (!watched[0].revents)
        return;
    const int count = evbuffer_read(conduit->received, conduit->in, CHUNK_MAX);
    if (count > 0)
        conduit->last_heard = now_us();
    else if (count == 0 || errno != EAGAIN)
        conduit->ended = true;
}

bool conduit_receive(struct conduit *conduit, struct message *message)
{
    struct header header;
    if (evbuffer_copyout(conduit->received, &header, sizeof header) != sizeof header)
        return false;
    *message =
        (struct message){le32toh(header.kind), le32toh(header.rank), (int32_t)le32toh(header.value),
                         le32toh(header.length), (int64_t)le64toh(header.time)};
    if (message->kind < MESSAGE_PING || message->kind > MESSAGE_ENDED ||
        message->length > LENGTH_MAX || message->time < 0)
        conduit->ended = conduit->garbled = true;
    if (conduit->garbled ||
        evbuffer_get_length(conduit->received) < sizeof header + message->length)
        return false;
    message->bytes = conduit->body = must_have(realloc(conduit->body, message->length + 1));
    evbuffer_drain(conduit->received, sizeof header);
    evbuffer_remove(conduit->received, conduit->body, message->length);
    conduit->body[message->length] = '\0';
    conduit->owed += stream_bytes(message);
    if (message->kind == MESSAGE_TAKEN)
        conduit->in_flight -= (uint32_t)message->value;
    return true;
}
