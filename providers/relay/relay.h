/* The relay provider. Each link is a stream on a mux: one multiplexed connection to a gateway. The
 * muxes are links of a private instance of the TCP provider. */
#pragma once

#include <weft/provider.h>

#include "base/clock.h"
#include "base/list.h"
#include "protocol.h"

/* A stream that sends nothing for this long returns its extra credit to the gateway. */
#define YIELD_INTERVAL (250 * MILLISECOND)

enum { HOME_ADDRESSES_MAX = 16 };

struct stream {
    struct weft_link link;
    uint64_t number;
    struct mux *mux; /* NULL once it has ended */
    struct list node, waiting_node;
    uint8_t name[RELAY_NAME_SIZE]; /* the client that it leads to, while `opening` */
    union weft_socket_address gateway;
    bool opening, blocked;
    bool sent;           /* since the last check for idle credit */
    uint32_t credit;     /* bytes that may be sent */
    uint32_t uncredited; /* bytes received that the gateway has not been credited for */
    uint32_t backlogged; /* bytes in the backlog, which the core does not yet count as sent */
};

/* The bytes from `start` to `end` are those that a socket has not taken yet. */
struct backlog {
    uint8_t *bytes;
    size_t start, end, capacity;
};

struct mux {
    struct relay *relay;
    struct list node;
    struct weft_link *socket;
    union weft_socket_address address;
    struct relay_wire wire;
    int error;         /* it has failed, and is closed at the end of a progress */
    uint64_t deadline; /* when it is closed, while unauthenticated or unused; or 0 */
    uint32_t quiet;    /* heartbeats since the gateway last sent anything */

    struct backlog backlog;
    struct stream *first; /* the stream whose data frame the backlog starts with */
    size_t first_left;    /* of that frame */

    struct list streams;
    struct list waiting; /* streams that wait for the backlog to drain */
    void *numbers;       /* tsearch() */
};

struct relay {
    struct weft_core for_tcp;
    const struct weft_core *core;
    void *tcp;
    struct relay_keyring keyring;
    const struct relay_handlers *handlers; /* of its muxes */
    struct list muxes;
    uint64_t now, due; /* `due` is when the timers next run, or 0 */
    uint64_t yield_at; /* when idle streams next return credit, or 0 */
    uint64_t beat_at;  /* the next heartbeat, or 0 while there are no streams */
    uint64_t handshake_timeout, beat_interval;

    /* This endpoint's own gateway, to which it stays connected so that peers can reach it. */
    struct mux *home;
    union weft_socket_address addresses[HOME_ADDRESSES_MAX];
    size_t address_count;
    uint8_t name[RELAY_NAME_SIZE];
    uint32_t failures;
    uint64_t retry_at, down_since;
    bool warned;

    /* A second, idle connection to that gateway. When this process ends, the kernel resets a
     * connection with unread data, as a firewall might, but closes this one in the orderly way. */
    struct mux *monitor;
    uint64_t next_monitor;
};

extern const struct weft_provider weft_tcp_provider;

/* Each file calls only those listed before it, and relay.c has the provider's table. */

/* mux.c */
/* Has the timers run at `time` or before. AT_ONCE means by the end of the next progress. */
enum { AT_ONCE = 1 };
void relay_schedule(struct relay *relay, uint64_t time);
/* NULL without memory. */
struct mux *mux_open(struct relay *relay, const union weft_socket_address *address);
void mux_close(struct mux *mux);
void mux_fail(struct mux *mux, int error);
bool mux_is_blocked(const struct mux *mux);
/* Returns how many bytes the socket took. The rest go to the backlog. */
size_t mux_write(struct mux *mux, const struct iovec *parts, size_t count);
void mux_post(struct mux *mux, const struct relay_frame *frame);
/* Posts a RELAY_NAME or RELAY_MONITOR. */
void mux_post_name(struct mux *mux, enum relay_kind kind);
/* Sends a data frame, whose head it puts in parts[0]. Returns how much payload the socket took. */
size_t mux_send(struct mux *mux, struct stream *stream, struct iovec *parts, size_t count,
                size_t length);
void mux_flush(struct mux *mux);

/* stream.c */
struct stream *stream_create(struct mux *mux, uint64_t number);
struct stream *stream_find(const struct mux *mux, uint64_t number);
void stream_announce(const struct stream *stream);
void stream_down(struct stream *stream, int error);
void stream_wake(struct stream *stream);
void stream_credit(struct stream *stream, size_t received);
/* Returns the extra credit of an idle stream. True if the stream still has some. */
bool stream_yield(struct stream *stream);
bool stream_on_frame(void *self, const struct relay_frame *frame);
size_t relay_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                  uint32_t flags);
void relay_disconnect(void *self, struct weft_link *link, bool abrupt);

/* upcalls.c */
extern const struct relay_handlers mux_handlers;
/* A copy of `core` for the TCP provider, with the calls about links replaced by the relay's. */
struct weft_core mux_core(const struct weft_core *core);
