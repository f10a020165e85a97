/* A client's connection: accepting, authenticating, reading and dropping it. */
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
    UNAUTHENTICATED_MAX = 1024,
    HELLO_SECONDS = 10,
    CHECK_SECONDS = 1,
    IDLE_SECONDS = 5,
    READ_SIZE = 256 << 10,
};

static void destroy(struct client *client)
{
    struct gateway *const gateway = client->gateway;
    streams_forget(client);
    list_remove(&client->node);
    list_remove(&client->dirty_node);
    gateway->unauthenticated_count -= !client->wire.authenticated;
    gateway->refused += !client->wire.authenticated;
    if (client->readable)
        event_free(client->readable);
    if (client->writable)
        event_free(client->writable);
    if (client->queue)
        evbuffer_free(client->queue);
    relay_wire_end(&client->wire);
    close(client->socket);
    free(client);
}

/* Runs last in each event, so that no client is freed while another's bytes are being passed on. */
static void finish_event(struct gateway *gateway)
{
    while (!list_empty(&gateway->dirty)) {
        struct client *const client =
            CONTAINER_OF(list_shift(&gateway->dirty), struct client, dirty_node);
        if (client->failed)
            destroy(client);
        else if (!event_pending(client->writable, EV_WRITE, NULL))
            client_flush(client);
    }
}

/* Warns once for each reason, so that refused clients cannot fill the log. */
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

/* At once, since a refusal is followed by the end. */
static void write_hello(void *client, const void *bytes, size_t length)
{
    client_enqueue(client, bytes, length);
    client_flush(client);
}

static void on_authenticated(void *self)
{
    struct client *const client = self;
    struct gateway *const gateway = client->gateway;
    list_remove(&client->node);
    list_append(&gateway->authenticated, &client->node);
    gateway->unauthenticated_count--;
    gateway->admitted++;
    event_add(client->readable, &(struct timeval){CHECK_SECONDS, 0});
    if (gateway->verbose)
        fprintf(stderr, "weft gateway: %s is admitted\n", client->address);
}

static void take(struct client *client, const uint8_t *bytes, size_t length)
{
    const int error = relay_parse(&client->wire, bytes, length);
    if (error == EKEYREJECTED || error == EPROTONOSUPPORT)
        warn_of_refusal(client, client->wire.version);
    if (error)
        client_fail(client, error == EBADMSG             ? "its bytes were altered on the way"
                            : client->wire.authenticated ? "it broke the protocol"
                                                         : "it was refused");
}

/* The kernel retransmits for a quarter of an hour. Without this check, the peers of a dead host
 * would take it for a stopped one all that time. */
static bool has_gone_silent(evutil_socket_t socket)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && is_silent(&info);
}

static void on_readable(evutil_socket_t socket, short what, void *self)
{
    static uint8_t bytes[READ_SIZE];
    struct client *const client = self;
    const ssize_t length = read(socket, bytes, sizeof bytes);
    if (length == 0)
        streams_on_close(client);
    if (length > 0)
        take(client, bytes, (size_t)length);
    else if (length == 0 || (errno != EAGAIN && errno != EINTR))
        client_fail(client, length == 0 ? "it closed the connection" : strerror(errno));
    else if ((what & EV_TIMEOUT) && !client->wire.authenticated)
        client_fail(client, "it sent no hello in time");
    else if ((what & EV_TIMEOUT) && has_gone_silent(socket))
        client_fail(client, "its host does not answer");
    finish_event(client->gateway);
}

static void on_writable(evutil_socket_t socket, short what, void *self)
{
    (void)socket, (void)what;
    struct client *const client = self;
    client_flush(client);
    finish_event(client->gateway);
}

void client_accept(struct gateway *gateway, evutil_socket_t socket, const struct sockaddr *from)
{
    static const struct relay_handlers handlers = {write_hello, on_authenticated, streams_on_frame,
                                                   streams_on_data};
    struct client *const client = calloc(1, sizeof *client);
    if (!client) {
        close(socket);
        return;
    }
    *client = (struct client){
        .gateway = gateway,
        .socket = socket,
        .port = ntohs(((const struct sockaddr_in *)from)->sin_port),
        .readable = event_new(gateway->loop, socket, EV_READ | EV_PERSIST, on_readable, client),
        .writable = event_new(gateway->loop, socket, EV_WRITE, on_writable, client),
        .wire = {&gateway->keyring, &handlers, client},
        .queue = evbuffer_new(),
    };
    list_init(&client->dirty_node);
    list_init(&client->ends);
    relay_format_address(from, client->address);
    socket_configure(socket, IDLE_SECONDS);
    /* Drop the oldest unauthenticated connection, so that idle ones cannot keep clients out. */
    if (gateway->unauthenticated_count++ >= UNAUTHENTICATED_MAX)
        client_fail(CONTAINER_OF(gateway->unauthenticated.next, struct client, node),
                    "too many connections have sent no hello");
    list_append(&gateway->unauthenticated, &client->node);
    if (client->readable && client->writable && client->queue &&
        event_add(client->readable, &(struct timeval){HELLO_SECONDS, 0}) == 0)
        relay_greet(&client->wire);
    else
        client_fail(client, "there is no memory for it");
    finish_event(gateway);
}

void clients_close(struct gateway *gateway)
{
    LIST_EACH (node, &gateway->unauthenticated)
        client_fail(CONTAINER_OF(node, struct client, node), "the gateway ends");
    LIST_EACH (node, &gateway->authenticated)
        client_fail(CONTAINER_OF(node, struct client, node), "the gateway ends");
    finish_event(gateway);
}
