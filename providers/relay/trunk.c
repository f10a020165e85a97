/* One connection to a gateway: the greetings, the backlog, and handing out what arrives. */
#include <errno.h>
#include <event2/buffer.h>
#include <string.h>
#include <sys/param.h>

#include "relay.h"

struct trunk *trunk_open(struct relay *relay, const union weft_socket_address *address)
{
    const struct weft_core *const core = relay->core;
    struct trunk *const trunk = core->allocate(core, sizeof *trunk);
    if (!trunk)
        return NULL;
    *trunk = (struct trunk){.relay = relay, .address = *address, .backlog = evbuffer_new()};
    TAILQ_INIT(&trunk->waiting);
    LIST_INSERT_HEAD(&relay->trunks, trunk, place);
    const struct weft_route route = {.remote = *address};
    const int error =
        trunk->backlog ? -weft_tcp_provider.connect(relay->tcp, &route, &trunk->socket) : ENOMEM;
    if (error)
        trunk_fail(trunk, error);
    else
        trunk->socket->core = trunk;
    relay_tend_by(relay, 1);
    return trunk;
}

void trunk_close(struct trunk *trunk)
{
    struct relay *const relay = trunk->relay;
    if (trunk->socket)
        weft_tcp_provider.disconnect(relay->tcp, trunk->socket, trunk->error != 0);
    if (trunk->backlog)
        evbuffer_free(trunk->backlog);
    LIST_REMOVE(trunk, place);
    relay->core->release(relay->core, trunk, sizeof *trunk);
}

/* No link may vanish just now, so it is buried at the end of a progress. */
void trunk_fail(struct trunk *trunk, int error)
{
    trunk->error = trunk->error ? trunk->error : error;
    relay_tend_by(trunk->relay, 1);
}

/* ---- Sending ---- */

bool trunk_is_blocked(const struct trunk *trunk)
{
    return trunk->error || evbuffer_get_length(trunk->backlog) > 0;
}

static size_t put(struct trunk *trunk, const struct iovec *parts, size_t count)
{
    const size_t taken =
        trunk_is_blocked(trunk)
            ? 0
            : weft_tcp_provider.send(trunk->relay->tcp, trunk->socket, parts, count, 0);
    for (size_t i = 0, skip = taken; i < count && !trunk->error; i++) {
        const size_t gone = MIN(skip, parts[i].iov_len);
        skip -= gone;
        if (gone < parts[i].iov_len &&
            evbuffer_add(trunk->backlog, (char *)parts[i].iov_base + gone, parts[i].iov_len - gone))
            trunk_fail(trunk, ENOMEM);
    }
    return taken;
}

void trunk_post(struct trunk *trunk, const struct relay_frame *frame)
{
    uint8_t head[RELAY_HEAD_MAX];
    if (trunk->parser.trusted)
        put(trunk, &(struct iovec){head, relay_write_head(frame, head)}, 1);
}

/* The first part is left free for the head. What stays in the backlog has not been taken, as far as
 * the core knows, or a send would complete that leaves only with a later call. */
size_t trunk_send(struct trunk *trunk, struct stream *stream, struct iovec *parts, size_t count,
                  size_t length)
{
    uint8_t head[RELAY_HEAD_MAX];
    const struct relay_frame frame = {stream->number, RELAY_DATA, (uint32_t)length};
    parts[0] = (struct iovec){head, relay_write_head(&frame, head)};
    trunk->first_left = RELAY_HEADER + length - put(trunk, parts, count);
    trunk->first = trunk->first_left ? stream : NULL;
    stream->ahead = (uint32_t)MIN(trunk->first_left, length);
    return length - stream->ahead;
}

static void on_writable(struct weft_link *socket)
{
    struct trunk *const trunk = socket->core;
    struct iovec part;
    bool whole = true;
    while (whole && !trunk->error && evbuffer_peek(trunk->backlog, -1, NULL, &part, 1) > 0) {
        const size_t taken = weft_tcp_provider.send(trunk->relay->tcp, socket, &part, 1, 0);
        whole = taken == part.iov_len;
        evbuffer_drain(trunk->backlog, taken);
        trunk->first_left -= MIN(trunk->first_left, taken);
    }
    /* It must hear that its piece has left before the peer can acknowledge that. */
    struct stream *const first = trunk->first;
    if (first && trunk->first_left == 0) {
        trunk->first = NULL;
        stream_wake(first);
    }
    while (!trunk_is_blocked(trunk) && !TAILQ_EMPTY(&trunk->waiting))
        stream_wake(TAILQ_FIRST(&trunk->waiting));
}

/* ---- Receiving ---- */

static void begin(struct trunk *trunk)
{
    struct relay *const relay = trunk->relay;
    trunk->parser.trusted = true;
    trunk->deadline = 0;
    if (trunk == relay->home) {
        relay->core->log(relay->core, WEFT_LOG_INFO, "the gateway has admitted this endpoint");
        relay->failures = 0;
        relay->down_since = 0;
        trunk_post(trunk, &(struct relay_frame){.kind = RELAY_NAME, .name = relay->name});
    }
    for (struct stream *at = LIST_FIRST(&trunk->streams); at; at = LIST_NEXT(at, place))
        stream_announce(at);
    relay_tend_by(relay, 1);
}

static bool on_greeting(void *self, const struct relay_greeting *greeting)
{
    struct trunk *const trunk = self;
    trunk->version = greeting->version;
    if (trunk->own.version == 0) {
        trunk->own = relay_greet();
        relay_sign(&trunk->own, greeting, RELAY_CLIENT, trunk->relay->key);
        put(trunk, &(struct iovec){&trunk->own, sizeof trunk->own}, 1);
    } else if (greeting->version != RELAY_VERSION) {
        trunk_fail(trunk, EPROTONOSUPPORT);
    } else if (!relay_verify(greeting, &trunk->own, RELAY_GATEWAY, trunk->relay->key)) {
        trunk_fail(trunk, EKEYREJECTED);
    } else {
        begin(trunk);
    }
    return !trunk->error;
}

static bool on_frame(void *self, const struct relay_frame *frame)
{
    return stream_on_frame(self, frame);
}

static bool on_data(void *self, uint64_t number, const uint8_t *bytes, size_t length)
{
    const struct trunk *const trunk = self;
    struct stream *const stream = stream_find(trunk, number);
    if (stream) {
        trunk->relay->core->received(&stream->link, bytes, length);
        stream_credit(stream, length);
    }
    return true;
}

static void on_received(struct weft_link *socket, const void *bytes, size_t length)
{
    static const struct relay_handlers handlers = {on_greeting, on_frame, on_data};
    struct trunk *const trunk = socket->core;
    if (!trunk->error && !relay_parse(&trunk->parser, bytes, length, &handlers, trunk))
        trunk_fail(trunk, EPROTO);
}

static struct iovec on_place(struct weft_link *socket)
{
    const struct trunk *const trunk = socket->core;
    const size_t left = trunk->error ? 0 : trunk->parser.data_left;
    struct stream *const stream = left ? stream_find(trunk, trunk->parser.stream) : NULL;
    const struct iovec place =
        stream ? trunk->relay->core->place(&stream->link) : (struct iovec){0};
    return (struct iovec){place.iov_base, MIN(place.iov_len, left)};
}

static void on_landed(struct weft_link *socket, size_t length)
{
    struct trunk *const trunk = socket->core;
    struct stream *const stream = stream_find(trunk, trunk->parser.stream);
    trunk->parser.data_left -= (uint32_t)length;
    trunk->relay->core->landed(&stream->link, length);
    stream_credit(stream, length);
}

/* The gateway speaks first. */
static void on_up(struct weft_link *socket)
{
    (void)socket;
}

/* An orderly end of the trunk is no peer's. */
static void on_down(struct weft_link *socket, int error)
{
    trunk_fail(socket->core, error ? error : ECONNRESET);
}

struct weft_core trunk_core(const struct weft_core *core)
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
