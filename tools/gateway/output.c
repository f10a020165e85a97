/* The queue of what a client is sent. */
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>

#include "gateway.h"

enum {
    WORTH_A_CALL = 16 << 10,
    QUEUE_SLACK = 16 << 20, /* for heads, and for the data of streams that have closed */
};

void client_fail(struct client *client, const char *why)
{
    if (!client->failed && client->gateway->verbose)
        fprintf(stderr, "weft gateway: %s has gone: %s\n", client->address, why);
    client->failed = true;
    list_append_once(&client->gateway->dirty, &client->dirty_node);
}

void client_enqueue(struct client *client, const void *bytes, size_t length)
{
    if (length > 0 && evbuffer_add(client->queue, bytes, length) != 0)
        client_fail(client, "there is no memory for its queue");
    else if (evbuffer_get_length(client->queue) > 2 * client->incoming + QUEUE_SLACK)
        client_fail(client, "it does not read");
    list_append_once(&client->gateway->dirty, &client->dirty_node);
}

void client_send(struct client *client, const struct relay_frame *frame, const uint8_t *bytes,
                 size_t length)
{
    uint8_t record[RELAY_RECORD_MAX];
    const struct iovec parts[] = {{record, relay_seal_head(&client->wire, frame, record)},
                                  {(void *)bytes, length}};
    if (parts[0].iov_len == 0)
        client_fail(client, "OpenSSL cannot encrypt for it");
    if (client->failed)
        return;
    /* A large payload bypasses the queue, which saves a copy. */
    const bool direct = length >= WORTH_A_CALL && evbuffer_get_length(client->queue) == 0;
    const ssize_t written = direct ? writev(client->socket, parts, 2) : 0;
    size_t skip = written > 0 ? (size_t)written : 0;
    for (size_t i = 0; i < 2; i++) {
        if (skip < parts[i].iov_len)
            client_enqueue(client, (const char *)parts[i].iov_base + skip, parts[i].iov_len - skip);
        skip -= skip < parts[i].iov_len ? skip : parts[i].iov_len;
    }
}

void client_flush(struct client *client)
{
    const size_t length = evbuffer_get_length(client->queue);
    const int error = length > 0 && evbuffer_write(client->queue, client->socket) < 0 ? errno : 0;
    /* Do not fail the client yet: what it sent before it closed is still to be read. */
    if (error == EPIPE || error == ECONNRESET)
        evbuffer_drain(client->queue, length);
    else if (error && error != EAGAIN && error != EINTR)
        client_fail(client, strerror(error));
    else if (evbuffer_get_length(client->queue) > 0)
        event_add(client->writable, NULL);
}
