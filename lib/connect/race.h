/* A race is one search for a link to a peer. It has an attempt for each route, which makes
 * one try after another; the first try to finish its handshake wins. */
#pragma once

#include "connect/connection.h"

enum { ATTEMPTS_MAX = 128 };

/* The order in which routes are tried. Within a priority, the peer's own order stands. */
enum priority {
    PRIORITY_WINNER, /* it has reached another peer on that host */
    PRIORITY_DIRECT,
    PRIORITY_ROUTED,
    PRIORITY_LINK_LOCAL,
    PRIORITY_SILENT,      /* it has stopped answering */
    PRIORITY_OWN_ADDRESS, /* this host has it too: a container bridge, or a tunnel's end */
    PRIORITY_NO_ROUTE,
    PRIORITY_RELAY,
    PRIORITY_NOT_SELECTED, /* reported, but never tried */
};

/* How far a try has come. */
enum stage { STAGE_NONE, STAGE_CONNECTING, STAGE_HELLO_SENT, STAGE_AUTHENTICATED };

struct attempt {
    struct race *race;
    struct provider *provider;
    struct weft_route route;
    uint32_t device; /* by which it is expected to leave */
    enum priority priority;

    struct wireup *wireup;   /* the try that is under way, if any */
    enum stage stage;        /* of that try, or else of the last */
    uint32_t tries, garbled; /* the second counts answers that were not weft's */
    uint64_t retry_at;
    int error;              /* how the last try ended, unless it was refused */
    struct refusal refusal; /* with REFUSAL_NONE, its text is what the provider said of `error` */
};

enum race_phase {
    RACE_NEW,     /* or waiting for the peer's address from the directory */
    RACE_QUEUED,  /* for its host's window */
    RACE_STARVED, /* for a descriptor */
    RACE_RUNNING,
    RACE_FINISHED, /* it has done its job, and is about to be freed */
};

/* What a race may find out about its peer, and how much longer it then goes on. */
struct finding {
    bool (*holds)(const struct race *race);
    enum { FIRST_LINK, LATER_LINK } when;
    enum { WAIT_NONE, WAIT_FOR_OTHER_ROUTES, WAIT_REFUSAL_TIMEOUT } wait; /* the last lacks proof */
    const char *words; /* for a later link's error */
};

struct race {
    struct connection *connection;
    enum purpose purpose;
    enum race_phase phase;
    bool in_window; /* it counts among its host's races */
    struct list queue_node;
    struct timer timer;
    uint64_t created, started; /* the second is 0 until it first runs */
    uint64_t deadline, paused_at;
    uint64_t half_time;            /* until then a handshake that is under way is left to finish */
    uint64_t due, give_up_at;      /* as of its last step */
    const struct finding *finding; /* likewise; may be NULL */
    uint64_t found_at;             /* since when it has held */

    struct attempt local; /* by shared memory, which goes before all others */
    struct attempt *attempts;
    size_t count, launched;
    uint32_t planned_changes; /* of our own addresses, when they were planned */
    size_t wave_size;
    uint64_t last_wave;

    uint32_t requests; /* rounds of asking the peer to connect back */
    uint64_t last_request;
    bool requested; /* another peer may have forwarded such a request */

    struct server_name name; /* a server's, or an advertised one; with port 0 if there is none */
    bool resolved;           /* the first lookup has ended */
    struct lookup *lookup;
    const char *lookup_failure; /* the resolver's or the directory's */
    uint64_t next_lookup;
};

/* Whether any route to the peer will do. */
static inline bool takes_any_route(const struct race *race)
{
    return race->purpose == PURPOSE_PRIMARY || race->purpose == PURPOSE_REQUEST ||
           race->purpose == PURPOSE_CONNECT_BACK;
}

/* Whether it is for a session that has had a link. */
static inline bool race_resumes(const struct race *race)
{
    return race->connection->epoch > 0;
}

static inline void race_wake(struct race *race)
{
    set_timer(race->connection->connector, &race->timer, 0);
}

static inline struct connector *connector_of(const struct attempt *attempt)
{
    return attempt->race->connection->connector;
}

/* How far the try that is under way has come. */
static inline enum stage live_stage(const struct attempt *attempt)
{
    return attempt->wireup ? attempt->stage : STAGE_NONE;
}

static inline bool host_has_winner(const struct host *host, const ip_address *remote,
                                   uint32_t device)
{
    return host->reach == HOST_DIRECT && device == host->winner_device &&
           ip_equal(remote, &host->winner);
}

/* The peer's host answered its last try, and then closed it, as a peer without descriptors does. */
static inline bool attempt_was_hung_up(const struct attempt *attempt)
{
    return attempt->stage >= STAGE_HELLO_SENT && attempt->error != ETIMEDOUT &&
           attempt->error != EPROTO;
}

/* The handshake passed, and then a large packet did not. */
static inline bool attempt_suggests_mtu(const struct attempt *attempt)
{
    return attempt->stage == STAGE_AUTHENTICATED &&
           (attempt->wireup || attempt->error == ETIMEDOUT);
}

/* ---- race.c ---- */

/* Replaces any other race. Only one for PURPOSE_PRIMARY reports a failure. False without memory. */
bool race_start(struct connection *connection, enum purpose purpose);
/* The connection may have none. */
void race_stop(struct connection *connection);
/* The same, and the host learns from it. `winner` is NULL if the peer's link has won. */
void race_won(struct connection *connection, const struct attempt *winner);
/* How many of its tries are under way, and have come at least that far. `race` may be NULL. */
uint32_t race_count_tries(const struct race *race, enum stage least);
/* Runs the races that wait for a descriptor, as far as there is room. Only from a timer. */
void races_admit(struct connector *connector);
void host_on_pace_timer(struct timer *timer, uint64_t now);

/* waves.c. Starts the tries that are due, and returns when the next is. */
uint64_t waves_step(struct race *race, uint64_t now);
/* Whether it waits for the answer to a hello on a promising route. */
bool race_has_sent_hello(const struct race *race, uint64_t now);
/* Whether it sends no hello for now, because the peer's has been answered. */
bool race_defers_to_peer(const struct race *race, uint64_t now);

/* ---- routes.c ---- */

struct host_route {
    ip_address remote, local;
    uint32_t device;
    uint8_t priority;
    uint8_t candidate; /* its place in the address, which has the port */
};

/* Gives attempts to a race that has none. False without memory. */
bool routes_plan(struct race *race, const struct address *address,
                 const struct lookup_result *resolved);

/* ---- attempt.c ---- */

/* Starts a try if one is due, and returns when the next may be. */
uint64_t attempt_step(struct attempt *attempt, uint64_t now);
/* Its wireup has ended, or could not start. */
void attempt_failed(struct attempt *attempt, int error);

/* ---- failure.c ---- */

bool attempt_is_final(const struct attempt *attempt);
/* Whether the peer or a gateway has answered as it should, and refuses this endpoint. */
bool race_was_denied(const struct race *race);
/* Whether the peer's latest answer was that its program has yet to add this endpoint. */
bool attempt_was_told_to_wait(const struct attempt *attempt);
bool race_was_told_to_wait(const struct race *race);
/* Updates its finding. */
void race_assess(struct race *race, uint64_t now);
/* Whether the time that passes now is not counted against the peer. */
bool race_is_paused(const struct race *race);
/* When the race fails, unless something changes. */
uint64_t race_give_up_time(const struct race *race);

/* report.c. Says what was tried, what happened and what to do, and returns the status. */
int race_report(const struct race *race, uint64_t now, struct text *text);
