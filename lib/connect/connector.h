/* What all of an endpoint's connections share. */
#pragma once

#include <errno.h>

#include "connect/connect.h"
#include "security/security.h"

/* Between the waves of a race, as in Happy Eyeballs (RFC 8305). */
#define ATTEMPT_DELAY (25 * MILLISECOND)
/* How long the direct addresses are tried alone, before a gateway or a connect-back request. */
#define FALLBACK_DELAY (100 * MILLISECOND)
/* Between repeats of what may have been lost or may have changed, such as a request or a name. */
#define RETRY_INTERVAL (500 * MILLISECOND)
/* How long a running peer may take to reply, where there is another way to go on. */
#define REPLY_TIMEOUT (2 * SECOND)
/* Between checks of idle rails and evicted peers; also how long routes stay cached. */
#define IDLE_INTERVAL (5 * SECOND)

enum { ADVERTISED_MAX = 8 };

enum control_frame {
    FRAME_ATTACH = 5,
    FRAME_PROBE = 6,
    FRAME_ECHO = 7,
    FRAME_OFFER = 8,
    FRAME_ANSWER = 9,
    FRAME_RAIL = 10,
    FRAME_CONNECT_BACK = 11,
    FRAME_ADDRESS = 12,
};

struct advertised {
    struct server_name name; /* unless its port is 0 */
    size_t count;
    ip_address addresses[ADVERTISED_MAX];
};

struct gateway {
    struct server_name name;
    ip_address address; /* with port 0 if there is none */
    struct lookup *lookup;
    struct timer timer;
};

/* Whether the broker can connect to this endpoint; at the broker, whether other hosts can. */
enum reachability { REACH_UNKNOWN, REACH_TESTING, REACH_OPEN, REACH_BLOCKED };

struct connect_back {
    struct connection *broker; /* a peer that all are likely to reach; may be NULL */
    enum reachability reachability;
    bool was_reached;     /* some other host has connected to this endpoint */
    uint64_t since;       /* when it got the broker */
    struct list requests; /* that wait for a link */
    struct timer request_timer, test_timer;
};

struct eviction {
    struct list lru; /* connections with a link, the longest unused first */
    uint64_t link_limit;
    uint64_t foreign_descriptors, next_count; /* the program's own, and when to count them again */
    uint64_t under_way;                       /* evictions that are not overdue */
    uint64_t refused, refused_until;          /* incoming links that found no room, lately */
    struct timer timer;
};

enum { ENDED_SESSIONS_KEPT = 1024 }; /* a power of two, since the count wraps */

struct ended_sessions {
    uint32_t count;
    uint64_t ids[ENDED_SESSIONS_KEPT]; /* a ring */
};

struct renumbering {
    uint64_t fingerprint, next_check;
    uint32_t changes; /* of this host's addresses, so far */
    bool lost_one;    /* since the timer last ran */
    struct timer timer;
};

struct connector {
    struct base *base;
    const struct connect_events *up;
    void *sessions;
    struct link_handlers session_handlers;
    struct identity identity;
    struct process_id process;
    struct interfaces interfaces;
    struct providers *providers;
    struct provider *local, *ip, *relay; /* the first and the last may be NULL */
    struct index connections, servers, hosts;

    struct rank_directory *directory; /* may be NULL */

    uint16_t port;      /* 0 if not listening */
    bool only_loopback; /* where it listens, though it may connect anywhere */
    bool closing, shut_down;
    weft_acceptor *acceptor; /* may be NULL */
    void *acceptor_context;
    struct advertised advertised;
    struct gateway gateway;
    struct connect_back connect_back;
    struct eviction eviction;
    struct renumbering renumbering;

    struct list starved_races; /* that wait for a descriptor */
    struct list incoming;      /* wireups of accepted links, the oldest first */
    struct list ended_wireups;
    struct timer free_timer;
    struct ended_sessions ended_sessions;

    uint32_t warned_of_providers; /* provider bits */
    bool warned_of_failover, warned_of_mtu, warned_of_stopped_peer;
    struct {
        uint64_t handshakes, connects, accepts, strays, wrong_keys, breaks, evictions;
    } counters;
};

static inline void set_timer(const struct connector *connector, struct timer *timer, uint64_t due)
{
    timer_by(&connector->base->timers, timer, due);
}

/* Lookups run on other threads, and are polled ever less often. */
static inline uint64_t next_poll(uint64_t started, uint64_t now)
{
    return now + MILLISECOND + (now - MIN(started, now)) / 64;
}

static inline void stop_timer(const struct connector *connector, struct timer *timer)
{
    timer_stop(&connector->base->timers, timer);
}

static inline struct phrase describe_link(const struct connector *connector,
                                          const struct link *link)
{
    return link_phrase(link, &connector->interfaces);
}

/* listen.c */
int connector_listen(struct connector *connector);
/* Also listens at the selected addresses that `before` did not have. */
void connector_listen_at_new(struct connector *connector, const struct interfaces *before);
void listeners_describe(const struct connector *connector, struct text *text);

/* advertise.c */
int advertise_read(struct connector *connector);
void address_put_first(struct address *address, const ip_address *first, size_t count);

/* gateway.c */
int gateway_open(struct connector *connector);
/* What a gateway knows a server by, since its clients do not have its GUID. */
void gateway_name_of(const struct server_name *server, uint8_t name[GUID_SIZE]);
void gateway_serve_as(struct connector *connector, const struct server_name *server);

/* eviction.c */
void eviction_init(struct connector *connector);
/* Whether `more` links fit under the limit. If not, room will be made. */
bool eviction_has_room(struct connector *connector, uint64_t more);
/* Whether one more incoming link may start its handshake. */
bool eviction_admits(struct connector *connector);
void eviction_out_of_descriptors(void *owner);
