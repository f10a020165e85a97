/* A stream: one link through a gateway. Each has its own credit, so the gateway can always read,
 * and a slow peer holds up no other. */
#include <errno.h>
#include <search.h>
#include <string.h>

#include "relay.h"

enum { PARTS_MAX = 4 };

struct stream *stream_create(struct mux *mux, uint64_t number)
{
    const struct weft_core *const core = mux->relay->core;
    struct stream *const stream = core->allocate(core, sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct stream){
        .number = number, .mux = mux, .gateway = mux->address, .credit = RELAY_BASE_WINDOW};
    if (!tsearch(&stream->number, &mux->numbers, relay_by_number)) {
        core->release(core, stream, sizeof *stream);
        return NULL;
    }
    list_append(&mux->streams, &stream->node);
    list_init(&stream->waiting_node);
    if (mux->wire.authenticated)
        mux->deadline = 0;
    if (!mux->relay->beat_at)
        relay_schedule(mux->relay, AT_ONCE);
    return stream;
}

struct stream *stream_find(const struct mux *mux, uint64_t number)
{
    char *const *const found = tfind(&number, &mux->numbers, relay_by_number);
    return found ? CONTAINER_OF(*found, struct stream, number) : NULL;
}

void stream_announce(const struct stream *stream)
{
    mux_post(stream->mux, &(struct relay_frame){stream->number, RELAY_OPEN, 0, stream->name});
}

static void detach(struct stream *stream)
{
    struct mux *const mux = stream->mux;
    list_remove(&stream->waiting_node);
    if (mux->first == stream)
        mux->first = NULL;
    tdelete(&stream->number, &mux->numbers, relay_by_number);
    list_remove(&stream->node);
    stream->mux = NULL;
    if (list_empty(&mux->streams))
        relay_schedule(mux->relay, AT_ONCE);
}

void stream_down(struct stream *stream, int error)
{
    const struct weft_core *const core = stream->mux->relay->core;
    detach(stream);
    core->link_down(&stream->link, error);
}

void relay_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    const struct relay *const relay = self;
    struct stream *const stream = (struct stream *)link;
    if (stream->mux) {
        mux_post(stream->mux, &(struct relay_frame){stream->number, RELAY_CLOSE,
                                                    abrupt ? RELAY_ABRUPT : RELAY_ORDERLY});
        detach(stream);
    }
    relay->core->release(relay->core, stream, sizeof *stream);
}

/* ---- Sending ---- */

/* Describes up to `*length` bytes of `parts`, after the first `skip`, from slice[1] on. Returns how
 * many entries of `slice` are used, counting slice[0], which is left for the head. */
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
    struct mux *const mux = stream->mux;
    size_t total = 0, taken = stream->backlogged;
    if (!mux)
        return 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    stream->backlogged = 0;
    stream->sent = true;
    /* Streams that wait have their turn first. */
    const bool in_turn = taken == 0 || list_empty(&mux->waiting);
    while (taken < total && stream->credit > 0 && in_turn && !mux_is_blocked(mux)) {
        struct iovec slice[PARTS_MAX];
        size_t length = MIN(stream->credit, RELAY_PAYLOAD_MAX);
        const size_t used = cut(parts, count, taken, &length, slice);
        stream->credit -= (uint32_t)length;
        taken += mux_send(mux, stream, slice, used, length);
    }
    stream->blocked = taken < total;
    if (stream->blocked && stream->credit > 0 && mux->first != stream)
        list_append_once(&mux->waiting, &stream->waiting_node);
    return taken;
}

void stream_wake(struct stream *stream)
{
    list_remove(&stream->waiting_node);
    stream->blocked = false;
    stream->mux->relay->core->link_writable(&stream->link);
}

bool stream_yield(struct stream *stream)
{
    if (stream->credit > RELAY_BASE_WINDOW && !stream->sent && !stream->blocked) {
        mux_post(stream->mux, &(struct relay_frame){stream->number, RELAY_YIELD,
                                                    stream->credit - RELAY_BASE_WINDOW});
        stream->credit = RELAY_BASE_WINDOW;
    }
    stream->sent = false;
    return stream->credit > RELAY_BASE_WINDOW;
}

/* ---- Receiving ---- */

void stream_credit(struct stream *stream, size_t received)
{
    stream->uncredited += (uint32_t)received;
    if (stream->uncredited < RELAY_BASE_WINDOW / 2)
        return;
    mux_post(stream->mux, &(struct relay_frame){stream->number, RELAY_CREDIT, stream->uncredited});
    stream->uncredited = 0;
}

static void on_open(struct mux *mux, uint64_t number)
{
    const struct weft_core *const core = mux->relay->core;
    struct stream *const stream = stream_create(mux, number);
    if (!stream)
        mux_post(mux, &(struct relay_frame){number, RELAY_CLOSE, RELAY_ABRUPT});
    else if (!core->link_accepted(core, &stream->link, &(struct weft_route){0}))
        relay_disconnect(mux->relay, &stream->link, true);
}

static void on_credit(struct stream *stream, uint32_t more)
{
    struct relay *const relay = stream->mux->relay;
    stream->credit += more;
    if (stream->credit > RELAY_BASE_WINDOW && !relay->yield_at) {
        relay->yield_at = relay->now + YIELD_INTERVAL;
        relay_schedule(relay, relay->yield_at);
    }
    if (stream->blocked && !list_linked(&stream->waiting_node) && stream->mux->first != stream)
        stream_wake(stream);
}

static int error_of(enum relay_end end)
{
    switch (end) {
    case RELAY_ORDERLY:
        return 0;
    case RELAY_NOBODY:
        return ENXIO;
    case RELAY_ENDED:
        return ESRCH;
    case RELAY_FULL:
        return EAGAIN;
    default:
        return ECONNRESET;
    }
}

/* Frames for an unknown stream are ignored: this end may just have closed it. */
bool stream_on_frame(void *self, const struct relay_frame *frame)
{
    struct mux *const mux = self;
    struct stream *const stream = stream_find(mux, frame->stream);
    if (frame->kind == RELAY_OPEN && !stream) {
        on_open(mux, frame->stream);
    } else if (frame->kind == RELAY_OPENED && stream && stream->opening) {
        stream->opening = false;
        mux->relay->core->link_up(&stream->link);
    } else if (frame->kind == RELAY_CREDIT && stream) {
        on_credit(stream, frame->value);
    } else if (frame->kind == RELAY_CLOSE && stream) {
        stream_down(stream, error_of(frame->value));
    } else {
        return !stream || frame->kind == RELAY_PING;
    }
    return true;
}
