/* The simulated network: links with two ends, shared by their faults, providers and copies. */
#pragma once

#include "base/list.h"
#include "simulator.h"

/* How often the core has asked the kernel for a host's routes. */
extern unsigned route_lookups;

/* One open provider of one host. */
struct port {
    const struct weft_core *core;
    enum weft_reach reach;
    unsigned host;
    struct list ends;
};

struct end {
    struct weft_link link;
    struct list place; /* on its port, until it is disconnected */
    struct port *port;
    struct end *other; /* NULL while nobody has answered */
    unsigned number, network;
    enum { END_CONNECTING, END_UNACCEPTED, END_OPEN, END_DOWN, END_GONE } state;

    uint8_t *bytes; /* on their way to this end */
    size_t head, tail, capacity;
    size_t window; /* how many may be */
    size_t fuse;   /* how many more arrive before the link is cut, or 0 */
    uint64_t stalled_until;
    bool blocked;

    bool cut;         /* nothing more that it sends arrives */
    bool resets;      /* and the next send learns of it */
    uint64_t down_at; /* when it hears `error`, once all that was on its way has arrived */
    int error;
    struct list copies;
};

extern const struct weft_provider weft_tcp_provider, weft_shm_provider, offering_provider;

/* basics.c */
union weft_socket_address address_of(unsigned host, unsigned network);
unsigned host_at(const union weft_socket_address *address);
unsigned network_at(const union weft_socket_address *address);
int no_descriptor(void *self);

/* network.c */
struct port *port_of(unsigned host, enum weft_reach reach);
struct end *end_create(struct port *port, unsigned network);
struct end *end_numbered(unsigned number);
void ends_join(struct end *one, struct end *other);
bool network_is_out(unsigned network);
void end_hears(struct end *end, int error, uint64_t delay);
void end_cut(struct end *end);
void end_close(struct end *end, bool abrupt);
bool end_has_room(const struct end *end);

/* copies.c */
int memory_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
                  struct weft_exposure **exposure);
void memory_withdraw(void *self, struct weft_exposure *exposure);
int copy_begin(void *self, struct weft_link *link, const struct weft_copy *order);
void copies_progress(struct end *end);
/* Writes that had left may still land, when copies_haunt() picks them. */
void copies_abandon(struct end *end);
void copies_haunt(void);
void copies_end(void);
