/* A client's connection: proving the key, reading, and the queue of what it is sent. */
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../providers/tcp/options.h"
#include "gateway.h"

enum {
    STRANGERS_MAX = 1024,
    GREETING_SECONDS = 10,
    CHECK_SECONDS = 1,
    IDLE_SECONDS = 5,
    READ_SIZE = 256 << 10,
    WORTH_A_CALL = 16 << 10,
    QUEUE_SLACK = 16 << 20, /* for heads, and for the data of streams that have closed */
};

static void mark(struct client *client)
{
    if (!client->dirty)
        LIST_INSERT_HEAD(&client->gateway->dirty, client, dirty_place);
    client->dirty = true;
}

void client_fail(struct client *client, const char *why)
{
    if (!client->failed && client->gateway->verbose)
        fprintf(stderr, "weft gateway: %s has gone: %s\n", client->address, why);
    client->failed = true;
    mark(client);
}

static void enqueue(struct client *client, const void *bytes, size_t length)
{
    if (length > 0 && evbuffer_add(client->queue, bytes, length) != 0)
        client_fail(client, "there is no memory for its queue");
    else if (evbuffer_get_length(client->queue) > 2 * client->incoming + QUEUE_SLACK)
        client_fail(client, "it does not read");
    mark(client);
}

void client_send(struct client *client, const struct relay_frame *frame, const uint8_t *bytes,
                 size_t length)
{
    uint8_t head[RELAY_HEAD_MAX];
    const struct iovec parts[] = {{head, relay_write_head(frame, head)}, {(void *)bytes, length}};
    if (client->failed)
        return;
    /* Large pieces skip the queue, and so a copy. */
    const bool direct = length >= WORTH_A_CALL && evbuffer_get_length(client->queue) == 0;
    const ssize_t written = direct ? writev(client->socket, parts, 2) : 0;
    size_t skip = written > 0 ? (size_t)written : 0;
    for (size_t i = 0; i < 2; i++) {
        if (skip < parts[i].iov_len)
            enqueue(client, (const char *)parts[i].iov_base + skip, parts[i].iov_len - skip);
        skip -= skip < parts[i].iov_len ? skip : parts[i].iov_len;
    }
}

static void destroy(struct client *client)
{
    struct gateway *const gateway = client->gateway;
    streams_forget(client);
    TAILQ_REMOVE(client->parser.trusted ? &gateway->members : &gateway->strangers, client, place);
    gateway->stranger_count -= !client->parser.trusted;
    gateway->refused += !client->parser.trusted;
    if (client->readable)
        event_free(client->readable);
    if (client->writable)
        event_free(client->writable);
    if (client->queue)
        evbuffer_free(client->queue);
    close(client->socket);
    free(client);
}

static void write_queue(struct client *client)
{
    const size_t length = evbuffer_get_length(client->queue);
    const int error = length > 0 && evbuffer_write(client->queue, client->socket) < 0 ? errno : 0;
    /* What it sent before it closed is still to be read, and reading then finds the end. */
    if (error == EPIPE || error == ECONNRESET)
        evbuffer_drain(client->queue, length);
    else if (error && error != EAGAIN && error != EINTR)
        client_fail(client, strerror(error));
    else if (evbuffer_get_length(client->queue) > 0)
        event_add(client->writable, NULL);
}

/* Ends each event, so that no client vanishes while another's bytes are being passed on. */
static void settle(struct gateway *gateway)
{
    while (!LIST_EMPTY(&gateway->dirty)) {
        struct client *const client = LIST_FIRST(&gateway->dirty);
        LIST_REMOVE(client, dirty_place); /* NOLINT(clang-analyzer-unix.Malloc): it misses this */
        client->dirty = false;
        if (client->failed)
            destroy(client);
        else if (!event_pending(client->writable, EV_WRITE, NULL))
            write_queue(client);
    }
}

/* Each reason is told once, so that strangers cannot fill the log. */
static void warn_of_refusal(const struct client *client, uint8_t version)
{
    struct gateway *const gateway = client->gateway;
    bool *const warned =
        version == RELAY_VERSION ? &gateway->warned_of_key : &gateway->warned_of_version;
    if (*warned)
        return;
    *warned = true;
    if (version == RELAY_VERSION)
        fprintf(stderr, "weft gateway: %s has another key. Give it the gateway's WEFT_KEY.\n",
                client->address);
    else
        fprintf(stderr,
                "weft gateway: %s speaks version %u, and this gateway version %u. Upgrade the "
                "older weft.\n",
                client->address, version, RELAY_VERSION);
}

static bool on_greeting(void *self, const struct relay_greeting *greeting)
{
    struct client *const client = self;
    struct gateway *const gateway = client->gateway;
    const bool admitted = greeting->version == RELAY_VERSION &&
                          relay_verify(greeting, &client->challenge, RELAY_CLIENT, gateway->key);
    /* Without a tag the answer is a refusal, and gives a guesser nothing to work on. */
    if (admitted)
        relay_sign(&client->challenge, greeting, RELAY_GATEWAY, gateway->key);
    else
        warn_of_refusal(client, greeting->version);
    enqueue(client, &client->challenge, sizeof client->challenge);
    write_queue(client);
    if (!admitted)
        return false;
    client->parser.trusted = true;
    TAILQ_REMOVE(&gateway->strangers, client, place);
    TAILQ_INSERT_TAIL(&gateway->members, client, place);
    gateway->stranger_count--;
    gateway->admitted++;
    event_add(client->readable, &(struct timeval){CHECK_SECONDS, 0});
    if (gateway->verbose)
        fprintf(stderr, "weft gateway: %s is admitted\n", client->address);
    return true;
}

/* The kernel retransmits for a quarter of an hour. All that time the peers of a dead host would
 * take it for a stopped one. */
static bool has_gone_silent(evutil_socket_t socket)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && is_silent(&info);
}

static void on_readable(evutil_socket_t socket, short what, void *self)
{
    static const struct relay_handlers handlers = {on_greeting, streams_on_frame, streams_on_data};
    static uint8_t bytes[READ_SIZE];
    struct client *const client = self;
    const ssize_t length = read(socket, bytes, sizeof bytes);
    if (length > 0 && !relay_parse(&client->parser, bytes, (size_t)length, &handlers, client))
        client_fail(client, client->parser.trusted ? "it broke the protocol" : "it was refused");
    else if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        client_fail(client, length == 0 ? "it closed the connection" : strerror(errno));
    else if ((what & EV_TIMEOUT) && !client->parser.trusted)
        client_fail(client, "it did not greet in time");
    else if ((what & EV_TIMEOUT) && has_gone_silent(socket))
        client_fail(client, "its host does not answer");
    settle(client->gateway);
}

static void on_writable(evutil_socket_t socket, short what, void *self)
{
    (void)socket, (void)what;
    struct client *const client = self;
    write_queue(client);
    settle(client->gateway);
}

void client_accept(struct gateway *gateway, evutil_socket_t socket, const struct sockaddr *from)
{
    struct client *const client = calloc(1, sizeof *client);
    if (!client) {
        close(socket);
        return;
    }
    *client = (struct client){
        .gateway = gateway,
        .socket = socket,
        .readable = event_new(gateway->loop, socket, EV_READ | EV_PERSIST, on_readable, client),
        .writable = event_new(gateway->loop, socket, EV_WRITE, on_writable, client),
        .challenge = relay_greet(),
        .queue = evbuffer_new(),
    };
    address_format(from, client->address);
    socket_configure(socket, IDLE_SECONDS);
    /* The oldest stranger gives way, so that strangers cannot keep clients out. */
    if (gateway->stranger_count++ >= STRANGERS_MAX)
        client_fail(TAILQ_FIRST(&gateway->strangers), "too many have not greeted");
    TAILQ_INSERT_TAIL(&gateway->strangers, client, place);
    if (client->readable && client->writable && client->queue &&
        event_add(client->readable, &(struct timeval){GREETING_SECONDS, 0}) == 0)
        enqueue(client, &client->challenge, sizeof client->challenge);
    else
        client_fail(client, "there is no memory for it");
    settle(gateway);
}

void clients_close(struct gateway *gateway)
{
    struct client *client;
    TAILQ_FOREACH(client, &gateway->strangers, place)
    client_fail(client, "the gateway ends");
    TAILQ_FOREACH(client, &gateway->members, place)
    client_fail(client, "the gateway ends");
    settle(gateway);
}
