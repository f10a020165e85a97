/* What the TCP provider reports about a mux: the hellos, frames for its streams, room to send,
 * and its end. */
#include <errno.h>

#include "relay.h"

static void on_authenticated(void *self)
{
    struct mux *const mux = self;
    struct relay *const relay = mux->relay;
    mux->deadline = 0;
    if (mux == relay->home) {
        relay->core->log(relay->core, WEFT_LOG_INFO, "the gateway has admitted this endpoint");
        relay->failures = 0;
        relay->down_since = 0;
        mux_post_name(mux, RELAY_NAME);
    } else if (mux == relay->monitor) {
        mux_post_name(mux, RELAY_MONITOR);
    }
    LIST_EACH (node, &mux->streams)
        stream_announce(CONTAINER_OF(node, struct stream, node));
    relay_schedule(relay, AT_ONCE);
}

static void write_hello(void *mux, const void *bytes, size_t length)
{
    mux_write(mux, &(struct iovec){(void *)bytes, length}, 1);
}

static bool on_data(void *self, uint64_t number, const uint8_t *bytes, size_t length)
{
    const struct mux *const mux = self;
    struct stream *const stream = stream_find(mux, number);
    if (stream) {
        mux->relay->core->received(&stream->link, bytes, length);
        stream_credit(stream, length);
    }
    return true;
}

const struct relay_handlers mux_handlers = {write_hello, on_authenticated, stream_on_frame,
                                            on_data};

/* Not a warning, since anybody on the path could cause it. */
static void log_altered_bytes(const struct mux *mux)
{
    const struct weft_core *const core = mux->relay->core;
    char gateway[RELAY_ADDRESS_TEXT_SIZE];
    relay_format_address(&mux->address.any, gateway);
    core->log(core, WEFT_LOG_INFO, "bytes from the gateway %s were altered on the way", gateway);
}

static void on_received(struct weft_link *socket, const void *bytes, size_t length)
{
    struct mux *const mux = socket->core;
    mux->quiet = 0;
    const int error = mux->error ? 0 : relay_parse(&mux->wire, bytes, length);
    if (error == EBADMSG)
        log_altered_bytes(mux);
    if (error)
        mux_fail(mux, error);
}

static struct iovec on_place(struct weft_link *socket)
{
    const struct mux *const mux = socket->core;
    const size_t left = mux->error ? 0 : mux->wire.data_left;
    struct stream *const stream = left ? stream_find(mux, mux->wire.stream) : NULL;
    const struct iovec place = stream ? mux->relay->core->place(&stream->link) : (struct iovec){0};
    return (struct iovec){place.iov_base, MIN(place.iov_len, left)};
}

static void on_landed(struct weft_link *socket, size_t length)
{
    struct mux *const mux = socket->core;
    struct stream *const stream = stream_find(mux, mux->wire.stream);
    mux->quiet = 0;
    mux->wire.data_left -= (uint32_t)length;
    mux->relay->core->landed(&stream->link, length);
    stream_credit(stream, length);
}

static void on_writable(struct weft_link *socket)
{
    struct mux *const mux = socket->core;
    mux_flush(mux);
    /* The core must learn that the first frame has left before the peer can acknowledge it. */
    struct stream *const first = mux->first;
    if (first && mux->first_left == 0) {
        mux->first = NULL;
        stream_wake(first);
    }
    while (!mux_is_blocked(mux) && !list_empty(&mux->waiting))
        stream_wake(CONTAINER_OF(mux->waiting.next, struct stream, waiting_node));
}

/* The gateway speaks first. */
static void on_up(struct weft_link *socket)
{
    (void)socket;
}

/* Even an orderly end of the mux is an error for its streams, since no peer has closed them. */
static void on_down(struct weft_link *socket, int error)
{
    mux_fail(socket->core, error ? error : ECONNRESET);
}

struct weft_core mux_core(const struct weft_core *core)
{
    struct weft_core ours = *core;
    ours.link_up = on_up;
    ours.link_down = on_down;
    ours.link_writable = on_writable;
    ours.received = on_received;
    ours.place = on_place;
    ours.landed = on_landed;
    return ours;
}
