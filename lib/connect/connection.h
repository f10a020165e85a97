/* What the connector knows of one peer, and of its host. */
#pragma once

#include "connect/connector.h"

/* state.c has the transitions. */
enum connection_state {
    CONNECTION_IDLE,         /* it has never been asked for a link */
    CONNECTION_EXPECTING,    /* the peer gets a moment to connect first */
    CONNECTION_CONNECTING,   /* for the first time */
    CONNECTION_CONNECTED,    /* this and the next two have a primary link */
    CONNECTION_DRAINING,     /* the peer has closed a secondary link; its last data may follow */
    CONNECTION_EVICTING,     /* the peer has been asked to close the link */
    CONNECTION_EVICTED,      /* it is connected again on next use */
    CONNECTION_RECONNECTING, /* its link broke */
    CONNECTION_CLOSED,
    CONNECTION_STATES,
};

/* How the primary link reaches the peer, or last did. */
struct active_route {
    struct provider *provider;     /* that carries the data */
    struct provider *handshake_by; /* the same, unless the link was offered */
    uint32_t choice;               /* of an offered link */
    enum cipher cipher;
    bool initiated;                  /* by this side */
    ip_address remote;               /* of the handshake's link */
    uint64_t since;                  /* when it was attached */
    struct byte_counts closed_bytes; /* of all earlier links */
    struct byte_counts bytes_before; /* those of them that were not this provider's */
    char *phrase;                    /* once the link is closed; may be NULL */
};

struct connection {
    void *session;
    uint32_t epoch;
    enum connection_state state;
    struct connector *connector;
    struct timer timer; /* of the state */

    struct guid guid; /* blank until a server answers, or the directory gives the address */
    struct index_entry by_guid;
    uint8_t *address; /* encoded; may be NULL */
    uint16_t address_size;
    bool listens; /* as its address or name says */
    struct display_rank rank;
    struct server_name *server;
    char host_name[HOST_NAME_SIZE];
    uint64_t session_id;
    uint32_t local_pid;    /* if the peer runs on this host; or 0 */
    uint32_t told_changes; /* of our own addresses, that the peer knows of */

    struct host *host; /* NULL until it is needed */
    struct race *race;
    struct link *link;    /* the primary one */
    struct link *monitor; /* beside an RDMA link: the TCP link, whose end shows the peer's death */
    struct rails *rails;
    struct active_route route;
    int error;           /* how its last link ended, as an errno */
    uint32_t providers;  /* the bit of each that both sides may use */
    char *offer_failure; /* why RDMA is not used; may be NULL */

    enum purpose failback; /* PURPOSE_PRIMARY if no better route is known */
    ip_address failback_to;
    struct list failback_node, lru_node;
    uint64_t lru_bytes; /* that it had moved when eviction last looked */
};

static inline struct session_status status_of(const struct connection *connection)
{
    return connection->connector->up->status(connection->session);
}

static inline struct phrase name_of(const struct connection *connection)
{
    return connection->connector->up->name(connection->session);
}

static inline bool is_relayed(const struct connection *connection)
{
    return connection->route.provider &&
           connection->route.handshake_by == connection->connector->relay;
}

static inline bool is_local(const struct connection *connection)
{
    return connection->route.provider &&
           connection->route.handshake_by == connection->connector->local;
}

/* An orderly close with no goodbye comes only from the end of the peer's process, or a proxy. */
static inline bool was_closed_by_peer(const struct connection *connection)
{
    return connection->error == 0 && !connection_is_evicted(connection);
}

static inline bool was_closed_locally(const struct connection *connection)
{
    return was_closed_by_peer(connection) && is_local(connection);
}

/* ---- connection.c ---- */

/* Does nothing if it has one already. */
void connection_set_guid(struct connection *connection, const struct guid *guid);
void connection_forget_guid(struct connection *connection);
/* Replaces the one that it has, if any. */
int connection_store_address(struct connection *connection, const struct address *address);
void connection_forget_address(struct connection *connection);
/* By its present provider. */
struct byte_counts connection_bytes(const struct connection *connection);
/* Closes one of its links that has carried data, and keeps its count of bytes. */
void connection_close_link(struct connection *connection, struct link *link, bool abrupt);

/* ---- ended.c ---- */

void ended_sessions_add(const struct connection *connection);

/* ---- directory.c ---- */

/* Whether its address has yet to come from the directory. */
bool directory_lacks(const struct connection *connection);
/* Called until that has come. Returns why it never will, or NULL. */
const char *directory_fetch(struct connection *connection);

/* ---- state.c ---- */

enum connection_event {
    EVENT_CONNECT,          /* the session has something to send */
    EVENT_EXPECT,           /* it only waits for the peer */
    EVENT_LINK_DOWN,        /* with connection->error */
    EVENT_SECONDARY_CLOSED, /* in the orderly way, as when the peer's process ends */
    EVENT_EVICT,            /* this side asks the peer to close the link */
    EVENT_PEER_EVICTS,
    EVENT_TIMER,
    EVENTS,
};

/* What a finished wireup hands to its connection. */
struct attachment {
    struct link *link, *monitor;
    const struct parameters *parameters;
    bool initiated;
    uint32_t choice, providers;
    const char *offer_failure;
};

void connection_handle(struct connection *connection, enum connection_event event);
/* The host:port that it is connecting to has turned out to be this endpoint's. */
void connection_become_self(struct connection *connection);
void connection_on_timer(struct timer *timer, uint64_t now);
void connection_on_link_down(struct link *link, int error);
void connection_attach(struct connection *connection, const struct attachment *attachment);

/* ---- rails.c ---- */

bool rails_add(struct connection *connection, struct link *link);
void rails_remove(struct connection *connection, struct link *link);
void rails_close(struct connection *connection, bool abrupt);
/* NULL past the last. */
struct link *rails_at(const struct connection *connection, size_t index);

/* ---- host.c ---- */

/* How the last link to one of the host's peers was made. */
enum host_reach { HOST_UNKNOWN, HOST_DIRECT, HOST_CONNECTS_BACK, HOST_BY_RELAY };

/* The peers that have the same host name and IP addresses. What one connection learns there
 * serves the others. */
struct host {
    struct index_entry by_key;
    struct connector *connector;
    uint32_t connections;

    struct host_route *routes; /* to its addresses, as the kernel gave them; may be NULL */
    uint32_t route_count, address_count;
    uint64_t routes_expire;
    uint32_t routes_changes; /* of our own addresses, when they were looked up */

    enum host_reach reach;
    ip_address winner; /* of the last race */
    uint32_t winner_device;
    ip_address silent; /* the last address at which a link went silent */

    uint32_t races, window; /* under way, and the most that may be */
    struct list queued_races;
    uint64_t stalled_at; /* when the window grows, unless a race ends first */
    struct timer pace_timer;

    struct list displaced; /* its connections whose link takes a worse route */
    bool others_follow;    /* when one of those fails back, all try; set once in each interval */
    uint64_t failback_due, failback_interval;
    struct timer failback_timer;
};

/* The connection's host, which is found or made on first use. NULL without memory. */
struct host *host_of(struct connection *connection);
void host_release(struct connection *connection);
void host_forget_routes(struct host *host);

/* ---- failover.c ---- */

/* The link to this address has gone silent. */
void failover_note_silence(struct connection *connection, const ip_address *remote);
/* Notes the route of a new primary link, and warns if it is a worse one. */
void failover_record(struct connection *connection, const struct attachment *attachment);
/* If that route is not the best, has the better one tried from time to time. */
void failover_plan_return(struct connection *connection);
void failover_on_timer(struct timer *timer, uint64_t now);

/* ---- renumber.c ---- */

void renumber_init(struct connector *connector);
/* From now on this host's addresses are checked regularly. */
void renumber_watch(struct connector *connector);
void renumber_on_attach(struct connection *connection);
/* Whether the peer has yet to hear of a change. */
bool renumber_must_tell(const struct connection *connection);
/* False if it is garbled. */
COLD bool renumber_on_frame(struct connection *connection, struct reader body);

/* ---- connect_back.c ---- */

void connect_back_init(struct connector *connector);
/* Asks `target` to connect to us. False if nobody could pass that on. `round` counts from 0. */
bool connect_back_ask(const struct connection *target, uint32_t round);
COLD void connect_back_on_frame(struct connector *connector, const struct connection *from,
                                struct reader body);
/* A peer has connected to this endpoint's own port. */
void connect_back_on_incoming(struct connector *connector, const struct connection *from,
                              const ip_address *source);
/* Sends the requests that wait for this connection, on a link that was opened for them. */
void connect_back_deliver(struct connection *connection, struct link *link);
/* This host has lost an address. */
void connect_back_on_lost_address(struct connector *connector);
void connect_back_forget(const struct connection *connection);
/* Whether requests can reach this endpoint only by this connection. */
bool connect_back_depends_on(const struct connection *connection);
/* Whether a firewall may keep the peer from connecting to us, with nobody to pass a request on. */
bool connect_back_may_be_hidden(const struct connection *connection);
