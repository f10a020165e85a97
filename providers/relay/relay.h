/* The relay provider: each link is a stream, and one connection to a gateway, a trunk, carries
 * them all. The trunks are links of a TCP provider of its own. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>
#include <weft/provider.h>

#include "protocol.h"

#define MILLISECOND UINT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define YIELD_INTERVAL (250 * MILLISECOND)

enum { HOME_ADDRESSES_MAX = 16 };

struct stream {
    struct weft_link link;
    uint64_t number;
    struct trunk *trunk; /* NULL once it has ended */
    LIST_ENTRY(stream) place;
    TAILQ_ENTRY(stream) waiting_place;
    uint8_t name[RELAY_NAME_SIZE]; /* that it is to be opened to */
    union weft_socket_address gateway;
    bool opening, blocked, waiting;
    bool sent;       /* since spare credit was last looked for */
    uint32_t credit; /* bytes that may be sent */
    uint32_t owed;   /* bytes received, and not yet credited */
    uint32_t ahead;  /* bytes in the backlog that the core has still to offer again */
};

struct trunk {
    struct relay *relay;
    LIST_ENTRY(trunk) place;
    struct weft_link *socket;
    union weft_socket_address address;
    struct relay_parser parser;
    struct relay_greeting own;
    uint8_t version;   /* the gateway's */
    int error;         /* it has failed, and waits to be buried */
    uint64_t deadline; /* for the greetings, or for a foreign one to be used again; or 0 */

    struct evbuffer *backlog; /* what the socket has not taken */
    struct stream *first;     /* whose piece the backlog starts with */
    size_t first_left;

    LIST_HEAD(, stream) streams;
    TAILQ_HEAD(, stream) waiting; /* for the backlog to leave */
    void *numbers;                /* tsearch() */
};

struct relay {
    struct weft_core for_tcp;
    const struct weft_core *core;
    void *tcp;
    uint8_t key[RELAY_KEY_SIZE];
    LIST_HEAD(, trunk) trunks;
    uint64_t now, due; /* when something is next to be tended, or 0 */
    uint64_t yield_at;

    /* This endpoint's own gateway, at which it is kept reachable. */
    struct trunk *home;
    union weft_socket_address addresses[HOME_ADDRESSES_MAX];
    size_t address_count;
    uint8_t name[RELAY_NAME_SIZE];
    uint32_t failures;
    uint64_t retry_at, down_since;
    bool warned;
};

extern const struct weft_provider weft_tcp_provider;

/* relay.c */
void relay_tend_by(struct relay *relay, uint64_t time);

/* trunk.c */
/* The core as the TCP provider is to see it: its services, but our own calls about links. */
struct weft_core trunk_core(const struct weft_core *core);
/* NULL without memory. */
struct trunk *trunk_open(struct relay *relay, const union weft_socket_address *address);
void trunk_close(struct trunk *trunk);
void trunk_fail(struct trunk *trunk, int error);
void trunk_post(struct trunk *trunk, const struct relay_frame *frame);
/* Sends a piece of a stream, and returns how much of it the socket took. It keeps the rest. */
size_t trunk_send(struct trunk *trunk, struct stream *stream, struct iovec *parts, size_t count,
                  size_t length);
bool trunk_is_blocked(const struct trunk *trunk);

/* stream.c */
struct stream *stream_create(struct trunk *trunk, uint64_t number);
struct stream *stream_find(const struct trunk *trunk, uint64_t number);
void stream_announce(const struct stream *stream);
void stream_down(struct stream *stream, int error);
void stream_wake(struct stream *stream);
void stream_credit(struct stream *stream, size_t received);
/* Gives back what an idle one holds of the gateway's memory; true if it still holds some. */
bool stream_yield(struct stream *stream);
bool stream_on_frame(struct trunk *trunk, const struct relay_frame *frame);
size_t relay_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                  uint32_t flags);
void relay_disconnect(void *self, struct weft_link *link, bool abrupt);
