/* A mux, the multiplexed connection to a gateway: opening, closing and writing to it. */
#include <errno.h>
#include <string.h>

#include "../tcp/tcp.h"
#include "relay.h"

void relay_schedule(struct relay *relay, uint64_t time)
{
    if (!relay->due || time < relay->due)
        relay->due = time;
    relay->core->progress_by(relay->core, relay->due);
}

struct mux *mux_open(struct relay *relay, const union weft_socket_address *address)
{
    const struct weft_core *const core = relay->core;
    struct mux *const mux = core->allocate(core, sizeof *mux);
    if (!mux)
        return NULL;
    *mux = (struct mux){
        .relay = relay, .address = *address, .wire = {&relay->keyring, relay->handlers, mux}};
    list_init(&mux->streams);
    list_init(&mux->waiting);
    list_append(&relay->muxes, &mux->node);
    const struct weft_route route = {.remote = *address};
    const int error = -weft_tcp_provider.connect(relay->tcp, &route, &mux->socket);
    if (error)
        mux_fail(mux, error);
    else
        mux->socket->core = mux;
    relay_schedule(relay, AT_ONCE);
    return mux;
}

void mux_close(struct mux *mux)
{
    struct relay *const relay = mux->relay;
    if (mux->socket)
        weft_tcp_provider.disconnect(relay->tcp, mux->socket, mux->error != 0);
    relay->core->release(relay->core, mux->backlog.bytes, mux->backlog.capacity);
    relay_wire_end(&mux->wire);
    list_remove(&mux->node);
    relay->core->release(relay->core, mux, sizeof *mux);
}

/* The mux is closed later, since the TCP provider forbids `disconnect` inside its upcalls. */
void mux_fail(struct mux *mux, int error)
{
    mux->error = mux->error ? mux->error : error;
    relay_schedule(mux->relay, AT_ONCE);
}

/* ---- Sending ---- */

bool mux_is_blocked(const struct mux *mux)
{
    return mux->error || mux->backlog.end > 0;
}

static bool backlog_append(const struct weft_core *core, struct backlog *backlog, const void *bytes,
                           size_t length)
{
    if (length > backlog->capacity - backlog->end) {
        const size_t held = backlog->end - backlog->start, capacity = 2 * (held + length);
        uint8_t *const larger = core->allocate(core, capacity);
        if (!larger)
            return false;
        if (held > 0)
            memcpy(larger, backlog->bytes + backlog->start, held);
        core->release(core, backlog->bytes, backlog->capacity);
        *backlog = (struct backlog){larger, 0, held, capacity};
    }
    memcpy(backlog->bytes + backlog->end, bytes, length);
    backlog->end += length;
    return true;
}

size_t mux_write(struct mux *mux, const struct iovec *parts, size_t count)
{
    const size_t taken =
        mux_is_blocked(mux) ? 0
                            : weft_tcp_provider.send(mux->relay->tcp, mux->socket, parts, count, 0);
    for (size_t i = 0, skip = taken; i < count && !mux->error; i++) {
        const size_t gone = MIN(skip, parts[i].iov_len);
        skip -= gone;
        if (gone < parts[i].iov_len &&
            !backlog_append(mux->relay->core, &mux->backlog, (char *)parts[i].iov_base + gone,
                            parts[i].iov_len - gone))
            mux_fail(mux, ENOMEM);
    }
    return taken;
}

static struct iovec seal(struct mux *mux, const struct relay_frame *frame,
                         uint8_t record[RELAY_RECORD_MAX])
{
    const size_t length = relay_seal_head(&mux->wire, frame, record);
    if (length == 0)
        mux_fail(mux, ENOMEM);
    return (struct iovec){record, length};
}

void mux_post(struct mux *mux, const struct relay_frame *frame)
{
    uint8_t record[RELAY_RECORD_MAX];
    if (mux->wire.authenticated)
        mux_write(mux, (struct iovec[]){seal(mux, frame, record)}, 1);
}

/* If the gateway sees the same port, no proxy or tunnel lies between. */
void mux_post_name(struct mux *mux, enum relay_kind kind)
{
    union weft_socket_address own = {0};
    socklen_t size = sizeof own;
    if (mux->error)
        return;
    getsockname(((const struct tcp_socket *)mux->socket)->descriptor, &own.any, &size);
    mux_post(mux, &(struct relay_frame){0, kind, ntohs(own.v4.sin_port), mux->relay->name});
}

/* Payload that stays in the backlog is not reported as taken. Otherwise a send would complete whose
 * bytes leave only if the program makes another call. */
size_t mux_send(struct mux *mux, struct stream *stream, struct iovec *parts, size_t count,
                size_t length)
{
    uint8_t record[RELAY_RECORD_MAX];
    const struct relay_frame frame = {stream->number, RELAY_DATA, (uint32_t)length};
    parts[0] = seal(mux, &frame, record);
    mux->first_left = parts[0].iov_len + length - mux_write(mux, parts, count);
    mux->first = mux->first_left ? stream : NULL;
    stream->backlogged = (uint32_t)MIN(mux->first_left, length);
    return length - stream->backlogged;
}

void mux_flush(struct mux *mux)
{
    struct backlog *const backlog = &mux->backlog;
    if (mux->error || backlog->start == backlog->end)
        return;
    const struct iovec part = {backlog->bytes + backlog->start, backlog->end - backlog->start};
    const size_t taken = weft_tcp_provider.send(mux->relay->tcp, mux->socket, &part, 1, 0);
    mux->first_left -= MIN(mux->first_left, taken);
    backlog->start += taken;
    if (backlog->start == backlog->end)
        backlog->start = backlog->end = 0;
}
