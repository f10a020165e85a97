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
    gateway->unauthenticated_count -= !client->parser.authenticated;
    gateway->refused += !client->parser.authenticated;
    if (client->readable)
        event_free(client->readable);
    if (client->writable)
        event_free(client->writable);
    if (client->queue)
        evbuffer_free(client->queue);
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

static bool on_hello(void *self, const struct relay_hello *hello)
{
    struct client *const client = self;
    struct gateway *const gateway = client->gateway;
    const bool admitted = hello->version == RELAY_VERSION &&
                          relay_verify(hello, &client->challenge, RELAY_CLIENT, gateway->key);
    /* A refusal has no tag, so it gives nothing to test guesses of the key against. */
    if (admitted)
        relay_sign(&client->challenge, hello, RELAY_GATEWAY, gateway->key);
    else
        warn_of_refusal(client, hello->version);
    client_enqueue(client, &client->challenge, sizeof client->challenge);
    client_flush(client);
    if (!admitted)
        return false;
    client->parser.authenticated = true;
    list_remove(&client->node);
    list_append(&gateway->authenticated, &client->node);
    gateway->unauthenticated_count--;
    gateway->admitted++;
    event_add(client->readable, &(struct timeval){CHECK_SECONDS, 0});
    if (gateway->verbose)
        fprintf(stderr, "weft gateway: %s is admitted\n", client->address);
    return true;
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
    static const struct relay_handlers handlers = {on_hello, streams_on_frame, streams_on_data};
    static uint8_t bytes[READ_SIZE];
    struct client *const client = self;
    const ssize_t length = read(socket, bytes, sizeof bytes);
    if (length == 0)
        streams_on_close(client);
    if (length > 0 && !relay_parse(&client->parser, bytes, (size_t)length, &handlers, client))
        client_fail(client,
                    client->parser.authenticated ? "it broke the protocol" : "it was refused");
    else if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        client_fail(client, length == 0 ? "it closed the connection" : strerror(errno));
    else if ((what & EV_TIMEOUT) && !client->parser.authenticated)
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
        .challenge = relay_make_hello(),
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
        client_enqueue(client, &client->challenge, sizeof client->challenge);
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
