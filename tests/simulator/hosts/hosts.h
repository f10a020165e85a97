/* One endpoint, the hub, connects to hundreds of peers on a few hosts. What it learns from one peer
 * serves the rest of that host, and no host that is slow or dead holds up the others. */
#pragma once

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../stage.h"
#include "net/net.h"

#define TIMEOUT (20 * SECOND)
#define TICK (10 * MILLISECOND)
enum { PEERS = 640, FIRST_PORT = 7000, WIRE_SIZE = 24576 };

struct plug {
    struct weft_link link;
    struct list node;
    struct plug *other;
    unsigned network;
    ip_address from; /* of an accepted one */
    bool accepted, connected, reset;
    uint8_t bytes[WIRE_SIZE];
    size_t length, total;
};

struct side {
    const struct weft_core *core;
    struct list plugs;
    unsigned host;
    uint16_t port;
    weft_peer peer; /* as the hub knows it */
    /* For each address: Leads there, Mute once connected, Silent, Refused, or to the Next side. */
    const char *ways;
    weft_endpoint *endpoint;
    uint64_t sent, received;
};

/* provider.c */
extern struct side sides[1 + PEERS];
extern unsigned opened, connects, missed;
extern size_t link_life;  /* every link is reset after so many bytes, unless that is 0 */
extern size_t fatal_send; /* and a send of so many bytes resets it before any of them arrives */

/* hub.c */
extern unsigned failures;
extern bool may_lose;
extern char loss[2048]; /* the hub's error */
unsigned take_events(weft_endpoint *endpoint);
/* Its own addresses are silent, so that only its own connections count. */
void open_hub(const char *setting, const char *value);
void start_send(struct side *side);
weft_peer add(weft_endpoint *to, weft_endpoint *other);
struct side *open_peer(unsigned host, const char *ways);
/* The hub starts a send to each of so many new peers on a host. Returns the first. */
struct side *add_peers(unsigned count, unsigned host, const char *ways);
/* Runs the hub, and those of these whose turn in `period` it is. Returns what they received. */
unsigned run_tick(const struct side *first, unsigned count, uint64_t period);
void run_for(uint64_t time, const struct side *first, unsigned count);
/* How long it takes until these have their messages, if each runs once in `period`. */
uint64_t deliver(const struct side *first, unsigned count, uint64_t period);
/* The hub's end of the one link to a peer. */
struct plug *link_to(struct side *side);
/* Breaks the link to a peer, whose addresses then lead these ways, and starts a send. */
void cut(struct side *side, int error, const char *ways);
void call_hub(struct side *caller);

struct test {
    const char *name;
    void (*run)(void);
};
#define TEST(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }

/* Each ends with a NULL name. */
extern const struct test connecting_tests[], failure_tests[], brief_link_tests[];
