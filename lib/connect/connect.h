/* The connection manager. It finds an authenticated link to a peer, replaces it when it breaks, and
 * says why when it cannot. A connector has a connection for each peer that is in use. */
#pragma once

#include "link/link.h"

struct connector;
struct connection;

/* Frames of a lower kind are this layer's: see connection_control_frame(). */
enum { FRAME_FIRST_OF_SESSION = 16 };

/* What the connector needs to know of the session that a connection carries. */
struct session_status {
    uint32_t expected;    /* the number of the next frame from the peer */
    uint32_t heard_epoch; /* of the last frame from the peer, or 0 */
    uint32_t rank;        /* in the job, or WEFT_NO_RANK */
    bool in_bulk;         /* a rail may be carrying one of its transfers */
    bool awaited;         /* an operation would wait for ever if the peer had died */
    bool heard_by_peer;   /* the peer is known to have had a frame from this side */
    bool leaving;         /* it has said goodbye */
};

/* The calls upward. `sessions` is the connector's owner, and `session` a connection's. */
struct connect_events {
    /* The open connection of a peer that was added, made now if it was unused. NULL if none. */
    struct connection *(*find)(void *sessions, const struct guid *guid);
    struct connection *(*by_rank)(void *sessions, uint32_t rank);
    /* The same for a peer's number, which counts from 0 up to `count`. */
    struct connection *(*by_number)(void *sessions, weft_peer number);
    uint32_t (*count)(const void *sessions);
    /* The same as `find`, but an endpoint that was never added becomes a new peer. */
    struct connection *(*accept)(void *sessions, const struct guid *guid);
    /* A server that was named by host:port has turned out to be the peer of `known`. This closes
     * its connection, unless it returns false to have that try again later. */
    bool (*merge)(void *session, struct connection *known);

    /* "rank 5 (worker-1, 3f9a..c2)" */
    struct phrase (*name)(const void *session);
    struct session_status (*status)(const void *session);
    /* `link` is the primary link now, and the peer expects frame `resume` or a later one. */
    void (*attached)(void *session, struct link *link, uint32_t epoch, uint32_t resume,
                     uint32_t eager_limit);
    /* All its links are closed after this call. */
    void (*detaching)(void *session);
    /* It has no link, and none is being sought unless the session asks. `closed_by_peer` is
     * false where a proxy might have closed it. */
    void (*detached)(void *session, bool closed_by_peer);
    /* There will be no more links. */
    void (*unreachable)(void *session, int status, const char *why);
    /* Asks the peer to close the link. False if the link is blocked, or busy without `force`. */
    bool (*evict)(void *session, bool force);

    /* For links that carry a session, whose link_owner() is the connection. Leave `down` NULL. */
    struct link_handlers data;
};

/* ---- connector.c ---- */

/* Close it even after a failure, and only once every connection is destroyed. */
int connector_open(struct base *base, const struct connect_events *up, void *sessions,
                   struct connector **opened);
void connector_close(struct connector *connector);
struct providers *connector_providers(const struct connector *connector);
bool connector_saw_wrong_key(const struct connector *connector);
void connector_describe(const struct connector *connector, struct text *text);

/* ---- admission.c: endpoints that connect, but were never added ---- */

/* From now on they are told to try again later. */
void connector_stop_accepting(struct connector *connector);
/* From now on they are refused for good. */
void connector_shut_down(struct connector *connector);
void connector_set_acceptor(struct connector *connector, weft_acceptor *acceptor, void *context);
/* Decides again on the newcomers that wait, in the next round of timers. */
void connector_review_newcomers(struct connector *connector);

/* ---- listen.c ---- */

void connector_address(const struct connector *connector, struct address *address);
/* For one that does not listen yet: listens where others will look for `name`, which resolves to
 * `resolved` here, on the interfaces that `model` has selected. Returns 0 or an errno. */
int connector_listen_as(struct connector *connector, const struct server_name *name,
                        const struct lookup_result *resolved, const struct connector *model);
/* Puts this local address first, since it is known to reach the job's other hosts. */
void connector_prefer(struct connector *connector, const ip_address *local);
/* advertise.c. Resolves a name that is too long for a packed address, which may block. */
int advertise_shorten(struct address *address);

/* renumber.c. Reads this host's addresses again, unless that has just been done. */
void connector_check_addresses(struct connector *connector);

/* ---- directory.c ---- */

/* The connector closes it. */
void connector_use_directory(struct connector *connector, struct rank_directory *directory);
/* NULL if it has none. */
struct rank_directory *connector_directory(const struct connector *connector);
/* If an address from the program claims a rank that has none yet, gives it to that rank's
 * connection. */
void connector_recognize(struct connector *connector, const struct address *address);
/* connect_back.c. `broker` passes on connect-back requests for a job of so many ranks. */
void connector_use_broker(struct connector *connector, struct connection *broker, uint32_t ranks);

/* ---- connection.c ---- */

/* NULL without memory. */
struct connection *connection_create(struct connector *connector, void *session);
/* After connection_close(), unless it has never been asked for a link. */
void connection_destroy(struct connection *connection);
void *connection_owner(const struct connection *connection);
/* The oldest with that GUID, even if it is closed. NULL if none is in use. */
struct connection *connection_find(const struct connector *connector, const struct guid *guid);
/* The same, but NULL for one that is closed. */
struct connection *connection_find_open(const struct connector *connector, const struct guid *guid);
/* The next with its GUID: a peer that was added again while `connection` is still leaving. */
struct connection *connection_successor(const struct connection *connection);
/* Does nothing if it has an address already, or is closed. */
int connection_set_address(struct connection *connection, const struct address *address);
int connection_set_server(struct connection *connection, const struct server_name *name);
/* The newest that was named by this host:port and is not closed, or NULL. */
struct connection *connection_find_server(const struct connector *connector,
                                          const struct server_name *name);
/* Its host:port as a key, which ignores case. */
struct index_key server_key(const struct server_name *name);
/* NULL unless it was named by host:port. */
const struct server_name *connection_server(const struct connection *connection);
/* By all providers. */
struct byte_counts connection_total_bytes(const struct connection *connection);
bool connection_is_self(const struct connection *connection);
/* The address of the interface that its primary link uses. False if there is none. */
bool connection_local_address(const struct connection *connection, ip_address *local);
/* Fills in only the GUID, host and rank. */
void connection_identify(const struct connection *connection, weft_peer_report *report);
/* Fills in what concerns its links. */
void connection_report(const struct connection *connection, weft_peer_report *report);

/* ---- state.c ---- */

/* The session needs a link. `attached` or `unreachable` follows. */
void connection_connect(struct connection *connection);
/* The session only waits for the peer, which therefore gets a moment to connect first. */
void connection_expect(struct connection *connection);
/* The peer has asked for its link to be closed. */
void connection_evict(struct connection *connection);
/* The same on a direct link, which the peer closes once it has read all that was sent. */
void connection_await_eviction(struct connection *connection);
/* Whether its link was closed to save descriptors, or is about to be. */
bool connection_is_evicted(const struct connection *connection);
/* Closes its links for good, and forgets its address. */
void connection_close(struct connection *connection);
/* selection.c. Takes one of this layer's frames from a session's link. False if it is garbled. */
COLD bool connection_control_frame(struct link *link, const uint8_t *head, size_t length);
/* Whether the peer may count the session as open, although no link is attached here yet. */
bool connection_is_authenticated(const struct connection *connection);

/* ---- rails.c ---- */

/* Starts opening rails, if it has none and may have some. */
void connection_open_rails(struct connection *connection);
/* The links that should carry bulk data, for a connection that has a primary link. */
size_t connection_bulk_links(const struct connection *connection,
                             struct link *links[RAILS_MAX + 1]);
/* link_disown() for each of its links. */
void connection_disown(struct connection *connection, const void *owner);
