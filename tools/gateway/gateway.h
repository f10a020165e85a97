/* `weft gateway`: joins streams between the clients that hold its key. It dials nothing. */
#pragma once

#include <event2/util.h>
#include <sys/queue.h>

#include "../../providers/relay/protocol.h"

enum { ADDRESS_TEXT_SIZE = 64 };

/* One client's end of a stream, with the accounts of what that client sends on it. */
struct end {
    uint64_t number;
    struct client *client;
    struct end *other;
    LIST_ENTRY(end) place;
    uint32_t window; /* the most that may be on its way */
    uint32_t credit; /* the part of that which has not been sent */
};

struct client {
    uint8_t name[RELAY_NAME_SIZE];
    bool named, failed, dirty;
    struct gateway *gateway;
    TAILQ_ENTRY(client) place;
    LIST_ENTRY(client) dirty_place;
    evutil_socket_t socket;
    char address[ADDRESS_TEXT_SIZE];
    struct event *readable, *writable;
    struct relay_parser parser;
    struct relay_greeting challenge;
    struct evbuffer *queue;

    LIST_HEAD(, end) ends;
    void *numbers; /* tsearch() */
    uint32_t end_count;
    uint64_t incoming; /* the windows of the streams that lead to it */
};

TAILQ_HEAD(clients, client);

struct gateway {
    struct event_base *loop;
    uint8_t key[RELAY_KEY_SIZE];
    bool verbose, warned_of_key, warned_of_version;
    struct clients strangers, members; /* the oldest first */
    uint32_t stranger_count;
    LIST_HEAD(, client) dirty; /* those with something to write, or that have failed */
    void *names;               /* tsearch() */

    uint64_t memory, lent; /* for windows beyond the base, and how much of it they have */
    uint32_t borrowers;
    uint64_t admitted, refused, streams, bytes;
};

/* main.c */
void address_format(const struct sockaddr *address, char text[ADDRESS_TEXT_SIZE]);

/* client.c */
void client_accept(struct gateway *gateway, evutil_socket_t socket, const struct sockaddr *from);
/* The bytes follow the head. It is all written by the end of the present event. */
void client_send(struct client *client, const struct relay_frame *frame, const uint8_t *bytes,
                 size_t length);
/* It is dropped at the end of the present event. */
void client_fail(struct client *client, const char *why);
void clients_close(struct gateway *gateway);

/* streams.c. Each returns false if the client has broken the protocol. */
bool streams_on_frame(void *client, const struct relay_frame *frame);
bool streams_on_data(void *client, uint64_t number, const uint8_t *bytes, size_t length);
void streams_forget(struct client *client);
