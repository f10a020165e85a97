/* `weft gateway`: joins streams between the clients that hold its key. It makes no connection
 * itself. */
#pragma once

#include <event2/util.h>

#include "../../providers/relay/protocol.h"
#include "base/list.h"

/* One client's end of a stream, with the flow control of what that client sends on it. */
struct end {
    uint64_t number;
    struct client *client;
    struct end *other;
    struct list node;
    uint32_t window; /* the most bytes that may be in flight */
    uint32_t credit; /* the part of that which has not been sent */
};

struct client {
    uint8_t name[RELAY_NAME_SIZE];
    bool named, failed;
    bool direct;     /* it connects from the port that it says, so not through a proxy or tunnel */
    bool is_monitor; /* an orderly close proves that the process of that name has ended */
    uint16_t port;
    struct gateway *gateway;
    struct list node, dirty_node;
    evutil_socket_t socket;
    char address[RELAY_ADDRESS_TEXT_SIZE];
    struct event *readable, *writable;
    struct relay_wire wire;
    struct evbuffer *queue;

    struct list ends;
    void *numbers; /* tsearch() */
    uint32_t end_count;
    uint64_t incoming; /* the windows of the streams that lead to it */
};

enum { ENDED_NAMES = 1024 };

struct gateway {
    struct event_base *loop;
    struct relay_keyring keyring;
    bool verbose, warned_of_key, warned_of_version;
    struct list unauthenticated, authenticated; /* the oldest first */
    uint32_t unauthenticated_count;
    struct list dirty; /* clients that have something to write, or have failed */
    void *names;       /* tsearch() */
    uint8_t ended[ENDED_NAMES][RELAY_NAME_SIZE]; /* the latest, in a ring */
    uint64_t ended_count;

    uint64_t memory, memory_used; /* bytes for windows beyond the base, and how many are in use */
    uint32_t wide_windows;        /* windows that are wider than the base */
    uint64_t admitted, refused, streams, bytes;
};

/* output.c */
void client_enqueue(struct client *client, const void *bytes, size_t length);
/* Writes as much of the queue as the socket takes. */
void client_flush(struct client *client);
/* Sends a head and then the bytes, by the end of the current event if the socket has room. */
void client_send(struct client *client, const struct relay_frame *frame, const uint8_t *bytes,
                 size_t length);
/* The client is dropped at the end of the current event. */
void client_fail(struct client *client, const char *why);

/* streams.c. Each returns false if the client has broken the protocol. */
bool streams_on_frame(void *client, const struct relay_frame *frame);
bool streams_on_data(void *client, uint64_t number, const uint8_t *bytes, size_t length);
void streams_forget(struct client *client);
/* The client has closed its connection in the orderly way. */
void streams_on_close(const struct client *client);

/* client.c */
void client_accept(struct gateway *gateway, evutil_socket_t socket, const struct sockaddr *from);
void clients_close(struct gateway *gateway);
