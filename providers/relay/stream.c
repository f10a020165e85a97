/* One link by way of a gateway. Each has credit of its own, so the gateway can always read, and a
 * slow peer holds up no other. */
#include <errno.h>
#include <search.h>
#include <string.h>
#include <sys/param.h>

#include "relay.h"

enum { PARTS_MAX = 4 };

struct stream *stream_create(struct trunk *trunk, uint64_t number)
{
    const struct weft_core *const core = trunk->relay->core;
    struct stream *const stream = core->allocate(core, sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct stream){
        .number = number, .trunk = trunk, .gateway = trunk->address, .credit = RELAY_BASE_WINDOW};
    if (!tsearch(&stream->number, &trunk->numbers, relay_by_number)) {
        core->release(core, stream, sizeof *stream);
        return NULL;
    }
    LIST_INSERT_HEAD(&trunk->streams, stream, place);
    if (trunk->parser.trusted)
        trunk->deadline = 0;
    return stream;
}

struct stream *stream_find(const struct trunk *trunk, uint64_t number)
{
    char *const *const found = tfind(&number, &trunk->numbers, relay_by_number);
    return found ? (struct stream *)(void *)(*found - offsetof(struct stream, number)) : NULL;
}

void stream_announce(const struct stream *stream)
{
    trunk_post(stream->trunk, &(struct relay_frame){stream->number, RELAY_OPEN, 0, stream->name});
}

static void stop_waiting(struct stream *stream)
{
    if (stream->waiting)
        TAILQ_REMOVE(&stream->trunk->waiting, stream, waiting_place);
    stream->waiting = false;
}

static void detach(struct stream *stream)
{
    struct trunk *const trunk = stream->trunk;
    stop_waiting(stream);
    if (trunk->first == stream)
        trunk->first = NULL;
    tdelete(&stream->number, &trunk->numbers, relay_by_number);
    LIST_REMOVE(stream, place);
    stream->trunk = NULL;
    if (LIST_EMPTY(&trunk->streams))
        relay_tend_by(trunk->relay, 1);
}

void stream_down(struct stream *stream, int error)
{
    const struct weft_core *const core = stream->trunk->relay->core;
    detach(stream);
    core->link_down(&stream->link, error);
}

void relay_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    const struct relay *const relay = self;
    struct stream *const stream = (struct stream *)link;
    if (stream->trunk) {
        trunk_post(stream->trunk, &(struct relay_frame){stream->number, RELAY_CLOSE,
                                                        abrupt ? RELAY_ABRUPT : RELAY_ORDERLY});
        detach(stream);
    }
    relay->core->release(relay->core, stream, sizeof *stream);
}

/* ---- Sending ---- */

/* Fills `slice` from its second place on, and returns how many places are used. */
static size_t cut(const struct iovec *parts, size_t count, size_t skip, size_t *length,
                  struct iovec slice[PARTS_MAX])
{
    size_t used = 1, left = *length;
    for (size_t i = 0; i < count && used < PARTS_MAX && left > 0; i++) {
        const size_t skipped = MIN(skip, parts[i].iov_len);
        slice[used] = (struct iovec){(char *)parts[i].iov_base + skipped,
                                     MIN(parts[i].iov_len - skipped, left)};
        skip -= skipped;
        left -= slice[used].iov_len;
        used += slice[used].iov_len > 0;
    }
    *length -= left;
    return used;
}

size_t relay_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                  uint32_t flags)
{
    (void)self, (void)flags;
    struct stream *const stream = (struct stream *)link;
    struct trunk *const trunk = stream->trunk;
    size_t total = 0, taken = stream->ahead;
    if (!trunk)
        return 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    stream->ahead = 0;
    stream->sent = true;
    /* Streams that wait have their turn first. */
    const bool in_turn = taken == 0 || TAILQ_EMPTY(&trunk->waiting);
    while (taken < total && stream->credit > 0 && in_turn && !trunk_is_blocked(trunk)) {
        struct iovec slice[PARTS_MAX];
        size_t length = MIN(stream->credit, RELAY_PIECE_MAX);
        const size_t used = cut(parts, count, taken, &length, slice);
        stream->credit -= (uint32_t)length;
        taken += trunk_send(trunk, stream, slice, used, length);
    }
    stream->blocked = taken < total;
    stream->waiting = stream->blocked && stream->credit > 0 && trunk->first != stream;
    if (stream->waiting)
        TAILQ_INSERT_TAIL(&trunk->waiting, stream, waiting_place);
    return taken;
}

void stream_wake(struct stream *stream)
{
    stop_waiting(stream);
    stream->blocked = false;
    stream->trunk->relay->core->link_writable(&stream->link);
}

bool stream_yield(struct stream *stream)
{
    if (stream->credit > RELAY_BASE_WINDOW && !stream->sent && !stream->blocked) {
        trunk_post(stream->trunk, &(struct relay_frame){stream->number, RELAY_YIELD,
                                                        stream->credit - RELAY_BASE_WINDOW});
        stream->credit = RELAY_BASE_WINDOW;
    }
    stream->sent = false;
    return stream->credit > RELAY_BASE_WINDOW;
}

/* ---- Receiving ---- */

void stream_credit(struct stream *stream, size_t received)
{
    stream->owed += (uint32_t)received;
    if (stream->owed < RELAY_BASE_WINDOW / 2)
        return;
    trunk_post(stream->trunk, &(struct relay_frame){stream->number, RELAY_CREDIT, stream->owed});
    stream->owed = 0;
}

static void on_open(struct trunk *trunk, uint64_t number)
{
    const struct weft_core *const core = trunk->relay->core;
    struct stream *const stream = stream_create(trunk, number);
    if (!stream)
        trunk_post(trunk, &(struct relay_frame){number, RELAY_CLOSE, RELAY_ABRUPT});
    else if (!core->link_accepted(core, &stream->link, &(struct weft_route){0}))
        relay_disconnect(trunk->relay, &stream->link, true);
}

static void on_credit(struct stream *stream, uint32_t more)
{
    struct relay *const relay = stream->trunk->relay;
    stream->credit += more;
    if (stream->credit > RELAY_BASE_WINDOW && !relay->yield_at) {
        relay->yield_at = relay->now + YIELD_INTERVAL;
        relay_tend_by(relay, relay->yield_at);
    }
    if (stream->blocked && !stream->waiting && stream->trunk->first != stream)
        stream_wake(stream);
}

static int error_of(enum relay_end end)
{
    switch (end) {
    case RELAY_ORDERLY:
        return 0;
    case RELAY_NOBODY:
        return ENXIO;
    case RELAY_FULL:
        return EAGAIN;
    default:
        return ECONNRESET;
    }
}

/* A stream that this end has closed may still be spoken of. */
bool stream_on_frame(struct trunk *trunk, const struct relay_frame *frame)
{
    struct stream *const stream = stream_find(trunk, frame->stream);
    if (frame->kind == RELAY_OPEN && !stream) {
        on_open(trunk, frame->stream);
    } else if (frame->kind == RELAY_OPENED && stream && stream->opening) {
        stream->opening = false;
        trunk->relay->core->link_up(&stream->link);
    } else if (frame->kind == RELAY_CREDIT && stream) {
        on_credit(stream, frame->value);
    } else if (frame->kind == RELAY_CLOSE && stream) {
        stream_down(stream, error_of(frame->value));
    } else {
        return !stream;
    }
    return true;
}
