/* The path layer: turns an address into an authenticated link, and says why when it cannot. */
#pragma once

#include "base/index.h"
#include "path/address.h"
#include "path/handshake.h"
#include "path/interfaces.h"
#include "path/link.h"
#include "path/lookup.h"

enum { PROVIDERS_MAX = 8, KNOWN_HOSTS = 256, ENDED_SESSIONS = 256, ADVERTISED_MAX = 8 };

/* The link that carries a session, or last did. */
struct way {
    struct provider *provider;
    uint32_t choice; /* of an offered link */
    bool dialled;    /* by this side */
    bool near;       /* the peer was reached by its GUID */
    bool relayed;
    ip_address remote; /* of the link that was dialled */
    uint64_t since;
    uint64_t sent, received; /* by the provider's links that have gone */
    char *phrase;            /* once the link has gone; may be NULL */
};

/* A better way than the present one, which is tried again from time to time. */
struct hope {
    enum purpose purpose; /* PURPOSE_CARRY if there is none */
    ip_address remote;
    uint64_t due, interval;
};

/* What the path layer knows of a peer. */
struct contact {
    struct guid guid; /* blank until a server that was named by host:port answers */
    struct index_entry by_guid;
    bool indexed;
    bool closed;
    bool listens;
    bool listed;      /* in the directory */
    uint8_t *address; /* encoded; NULL for a server, or until the directory has given it */
    size_t address_size;
    struct server_name *server;
    char host[HOST_NAME_SIZE];
    struct shown_rank rank;

    bool agreed;
    uint8_t session_key[KEY_SIZE];

    struct dial *dial;
    struct link *link;      /* the one that carries the session */
    struct list companions; /* its rails, or the link beside it */
    uint32_t rails;
    uint64_t session;
    uint32_t epoch;    /* counts the links that have carried it */
    uint32_t expected; /* the number of the next frame from the peer; the session's */
    uint32_t eager_limit;
    uint32_t heard_epoch; /* of the last frame from the peer, or 0; the session's */
    uint32_t providers;   /* a bit for each of ours that the peer can use too */
    char *trial_failure;  /* why offers came to nothing; may be NULL */
    struct way way;

    int breakage; /* how the last link ended, as an errno */
    bool wary;    /* it went silent */
    bool parked;  /* it was closed on purpose, or is about to be */
    bool parting; /* the session has said goodbye */
    struct hope hope;
    uint64_t break_at; /* when the link is given up, or a parked peer checked; or 0 */
    uint64_t rails_due, rail_bytes, seen_bytes;
    struct list tended_place, linked_place;
};

/* Where a job's addresses are fetched on first use. A rank that dials before its own has been
 * fetched is known by the badge in the address that it shows. No call may block. */
struct directory {
    /* Called until it has set the contact's address, or returns why it cannot in static words. */
    const char *(*fetch)(struct directory *directory, struct contact *contact);
    /* Gives an address with a true badge to that rank's contact, if it has none yet. */
    void (*recognize)(struct directory *directory, const struct address *address);
    /* With NULL, this endpoint's own. WEFT_NO_RANK for a peer that is not of the job. */
    uint32_t (*rank_of)(const struct directory *directory, const struct contact *contact);
    void (*close)(struct directory *directory);
};

/* The calls upward. */
struct path_events {
    /* The open contact of an added peer, which is created if it is unused. NULL if unknown. */
    struct contact *(*find)(struct path *path, const struct guid *guid);
    /* The same for a rank of the job, whose contact may be closed. */
    struct contact *(*by_rank)(struct path *path, uint32_t rank);
    /* An authenticated endpoint that was never added. NULL turns it away. */
    struct contact *(*newcomer)(struct path *path, const struct guid *guid);
    /* "rank 5 (worker-1, 3f9a..c2)" */
    struct phrase (*name)(const struct contact *contact);
    /* contact->link is live, and the peer expects frame `resume` or later. */
    void (*attached)(struct contact *contact, uint32_t resume);
    /* contact->link and its companions are dropped after the call. */
    void (*detaching)(struct contact *contact);
    /* They have been, after a failure or by parking. The session may dial, wait or end. */
    void (*broken)(struct contact *contact);
    /* There will be no more links. */
    void (*unreachable)(struct contact *contact, int status, const char *why);
    /* Whether it has transfers that a rail may be carrying. */
    bool (*in_bulk)(const struct contact *contact);
    /* Whether operations would wait for ever if the peer had died. */
    bool (*awaited)(const struct contact *contact);
    /* Asks the peer to close the link. False if it is in use, or even if the path `insists`,
     * if that cannot be said just now. */
    bool (*park)(struct contact *contact, bool insists);

    void (*frame)(struct link *link, const uint8_t *head, size_t length);
    /* Where the payload goes on: never of length 0, and with a NULL base to drop it. */
    struct iovec (*place)(struct link *link);
    void (*landed)(struct link *link, size_t length);
    void (*writable)(struct link *link);
    void (*copied)(struct link *link, uint64_t token, int error);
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

/* Whether the broker can dial this endpoint. */
enum reach_standing { REACH_ASKING, REACH_ASKED, REACH_OPEN, REACH_HIDDEN };

struct calls {
    struct contact *broker; /* a peer that all are likely to reach; may be NULL */
    enum reach_standing standing;
    uint64_t since, check_at;
    struct list held;
    uint32_t count;
    struct timer timer;
};

struct path {
    struct base *base;
    const struct path_events *up;
    struct identity identity;
    struct interfaces interfaces;
    struct index contacts;
    struct directory *directory; /* may be NULL */
    uint8_t badge[BADGE_SIZE];

    struct provider providers[PROVIDERS_MAX]; /* the best first */
    size_t provider_count;
    struct provider *loopback;          /* reaches this endpoint */
    struct provider *near;              /* reaches a GUID on this host; may be NULL */
    struct provider *dialler;           /* reaches IP addresses */
    struct provider *relay;             /* reaches a GUID by way of a gateway; may be NULL */
    char absent[2 * PROVIDER_WHY_SIZE]; /* "NAME: why" for each that is not open, a line each */
    struct provider *busiest;           /* these five: see providers_progress() */
    uint32_t busy_streak;
    uint64_t last_full_poll, next_full_poll;
    bool only_memory;

    uint16_t port; /* 0 if not listening */
    struct advertised advertised;
    struct gateway gateway;
    struct calls calls;
    bool closing;
    bool warned_of_failover, warned_of_mtu;

    struct list dials, queued_dials;
    uint64_t handshake_time; /* smoothed, and 0 once dials or handshakes have ceased */
    uint64_t last_handshake;
    struct list unproven; /* accepted links, the oldest first */
    struct list offered;
    struct list tended; /* contacts with something due */
    struct list linked; /* contacts with a link that could be parked, the longest unused first */
    struct list dead_links;
    struct timer dial_timer, handshake_timer, offer_timer, contact_timer, budget_timer;
    struct timer provider_timer, reaper;
    uint32_t known_hosts[KNOWN_HOSTS]; /* hashes of addresses that have won a race */
    uint64_t ended_sessions[ENDED_SESSIONS], ended_count; /* the latest, in a ring */
    uint64_t link_limit, foreign_descriptors, parking, turned_away, crowded_until, next_count;

    struct {
        uint64_t links, handshakes, dials, accepts, strays, wrong_keys, breaks, parks;
    } counters;
};

/* path.c. Close it even if opening failed. */
int path_open(struct path *path, struct base *base, const struct path_events *up);
void path_close(struct path *path);
void path_describe(const struct path *path, struct text *text);
/* Disconnects the links that were dropped. Not from inside a provider's progress. */
void path_reap(struct path *path);
/* Reports an error on a link of any state to whoever waits for that link, and drops it. */
void link_failed(struct link *link, int error);

/* catalogue.c: which providers there are. */
int providers_open(struct path *path);
/* A module of weft's own lies beside libweft.so, or after a static link on the program's run path.
 * A name with a slash is a path already. */
void module_locate(const char *name, struct text *file);
void providers_describe(const struct path *path, struct text *text);
void providers_name(const struct path *path, char names[PROVIDER_NAMES_SIZE]);
/* A bit for each of ours that may carry data, and is among the peer's `names`. */
uint32_t providers_in_common(const struct path *path, const char *names);
/* Why none of those before `chosen` carries a peer's data. */
void providers_passed_over(const struct path *path, const struct provider *chosen, uint32_t common,
                           const char *trial_failure, struct text *text);

static inline uint32_t provider_bit(const struct provider *provider)
{
    return 1U << (provider - provider->path->providers);
}

/* providers.c: running them. On failure provider->why says why. */
void providers_init(struct path *path);
int provider_open(struct path *path, struct provider *provider, const struct weft_provider *calls);
void providers_close(struct path *path);
bool providers_progress(struct path *path, uint64_t now);
bool providers_arm(struct path *path);
size_t providers_descriptors(const struct path *path, int descriptors[PROVIDERS_MAX]);
void providers_forked(struct path *path);

/* Whether a poll makes no system call: shared memory has all the links and all the traffic. */
static inline bool providers_use_only_memory(const struct path *path)
{
    return path->only_memory;
}

static inline bool providers_full_poll_is_due(const struct path *path, uint64_t now)
{
    return now >= path->next_full_poll;
}

/* listen.c */
int path_listen(struct path *path);
/* For a path that does not listen yet: listens where others will dial `name`, which resolves to
 * `resolved` here. Returns 0 or an errno. */
int path_listen_as(struct path *path, const struct server_name *name,
                   const struct lookup_result *resolved, const struct path *selection);
void path_address(const struct path *path, struct address *address);
/* Ranks first the interface with this address, which is known to reach the job's other hosts. */
void path_prefer(struct path *path, const ip_address *local);
void listeners_describe(const struct path *path, struct text *text);

/* advertise.c */
int advertise_read(struct path *path);
void advertise_add(const struct path *path, struct address *address);
/* Resolves a name that a packed address has no room for, which may block. */
int advertise_shorten(struct address *address);

/* gateway.c */
int gateway_open(struct path *path);
/* What a gateway knows a server by, whose GUID its clients do not have. */
void gateway_name_of(const struct server_name *server, uint8_t name[GUID_SIZE]);
void gateway_serve_as(struct path *path, const struct server_name *server);

/* dial_back.c */
void calls_init(struct path *path);
/* Once all of a job's `ranks` have numbered their peers. */
void calls_use_broker(struct path *path, struct contact *broker, uint32_t ranks);
/* Has `target` asked to dial us, and says whether it may. `round` counts from 0 for each dial. */
bool calls_ask(struct path *path, const struct contact *target, uint32_t round);
void calls_on_proven(struct link *link);
COLD void calls_on_frame(struct link *link, struct reader body);
void calls_forget(struct path *path, const struct contact *contact);

/* Whether calls can reach this endpoint only over its link to `contact`. */
static inline bool calls_depend_on(const struct path *path, const struct contact *contact)
{
    return path->calls.broker == contact && path->calls.standing == REACH_HIDDEN;
}

/* contact.c */
void contact_init(struct contact *contact);
void contact_destroy(struct path *path, struct contact *contact);
struct contact *contact_find(const struct path *path, const struct guid *guid);
struct contact *contact_find_open(const struct path *path, const struct guid *guid);
/* After `contact`, the next with its GUID: one that was added again while the first is leaving. */
struct contact *contact_successor(const struct path *path, const struct contact *contact);
int contact_set_address(struct path *path, struct contact *contact, const struct address *address);
int contact_set_server(struct path *path, struct contact *contact, const struct server_name *name);
void contact_set_guid(struct path *path, struct contact *contact, const struct guid *guid);
bool contact_is_self(const struct path *path, const struct contact *contact);
/* Drops its dial and links, and frees its address. It is still found, until it is destroyed or its
 * GUID makes a new contact. */
void contact_close(struct path *path, struct contact *contact);
/* A peer that never heard from us would start such a session afresh, and so repeat its frames. */
bool contact_has_ended(const struct path *path, uint64_t session);

/* admission.c: takes a link through the handshake. */
void admission_init(struct path *path);
bool admission_accept(struct provider *provider, struct weft_link *handle,
                      const struct weft_route *route);
void admission_greet(struct link *link);
void admission_frame(struct link *link, const uint8_t *head, size_t length);
void admission_refuse(struct link *link, const struct refusal *refusal);
void admission_reject(struct link *link);
void admission_reject_all(struct path *path, const struct guid *guid);
/* Gives a link that is being negotiated another handshake_timeout. */
void admission_extend(struct link *link);
/* The link is a contact's now. */
void admission_release(struct link *link);
void admission_forget(struct link *link);

/* choice.c: what becomes of a proven link. */
void choice_begin(struct link *link);
void choice_frame(struct link *link, const uint8_t *head, size_t length);
/* A frame of this layer on a live link. False if it makes no sense there. */
COLD bool choice_late_frame(struct link *link, const uint8_t *head, size_t length);

/* carrier.c: a contact's links, from attaching to breaking. */
void carrier_init(struct path *path);
void carrier_attach(struct link *link, struct contact *contact, const struct terms *terms);
void carrier_add_rail(struct link *link, struct contact *contact);
void carrier_link_failed(struct link *link, int error);
/* The peer has asked for the link to be closed. */
void carrier_park(struct path *path, struct contact *contact);
void carrier_drop(struct path *path, struct contact *contact, bool abruptly);
void carrier_hope(struct path *path, struct contact *contact, enum purpose purpose);
void carrier_tend(struct path *path, struct contact *contact);
/* Dials rails, if it has none and may have some. */
void carrier_widen(struct path *path, struct contact *contact);
void carrier_count_bytes(const struct contact *contact, uint64_t *sent, uint64_t *received);

/* budget.c: keeping within the descriptors, by parking the links that are least used. */
void budget_init(struct path *path);
/* Whether there is room for `more` links. If not, some will be made. */
bool budget_has_room(struct path *path, uint64_t more);
bool budget_admits(struct path *path);
void budget_exhausted(struct path *path);

/* dial.c: races a contact's candidates. To carry, the outcome is `attached` or `unreachable`,
 * later; with another purpose, failure is silent. It replaces any other dial. False without
 * memory. */
void dial_init(struct path *path);
bool dial_start(struct path *path, struct contact *contact, enum purpose purpose);
void dial_stop(struct path *path, struct contact *contact, const struct link *winner);
/* Ends it soon, as if it had failed. */
void dial_finish(struct path *path, struct dial *dial);
/* As the peer is told it. */
enum purpose dial_purpose(const struct dial *dial);
uint32_t dial_count_links(const struct dial *dial, enum link_state least);
/* A server has just named its GUID on this link. True if it is dialled by that instead. */
bool dial_prefer_near(struct link *link);
void dial_link_failed(struct link *link, int error);
void dial_link_refused(struct link *link, const struct refusal *refusal);
void dial_link_taken(struct link *link);
