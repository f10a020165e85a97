/* The path layer: turns an address into an authenticated link, and says why when it cannot. */
#pragma once

#include "base/index.h"
#include "path/address.h"
#include "path/handshake.h"
#include "path/interfaces.h"
#include "path/link.h"
#include "path/lookup.h"

enum { PROVIDERS_MAX = 8, KNOWN_HOSTS = 256 };

/* What the path layer knows of a peer. */
struct contact {
    struct guid guid; /* blank until a server that was named by host:port answers */
    struct index_entry by_guid;
    bool indexed;
    bool closed;
    uint8_t *address; /* encoded; NULL if the peer came to us, or is a server */
    size_t address_size;
    struct server_name *server;
    char host[HOST_NAME_SIZE];

    struct dial *dial;
    struct link *link; /* the one that carries the session */
    uint32_t epoch;    /* counts those links */
    uint32_t expected; /* the number of the next frame from the peer; the session's */
    uint32_t eager_limit;
};

/* The calls upward. */
struct path_events {
    /* An authenticated endpoint that was never added. NULL turns it away. */
    struct contact *(*newcomer)(struct path *path);
    /* "rank 5 (worker-1, 3f9a..c2)" */
    struct phrase (*name)(const struct contact *contact);
    /* contact->link is live, and the peer expects frame `resume` or later. */
    void (*attached)(struct contact *contact, uint32_t resume);
    /* contact->link has ended, and is dropped after the call. */
    void (*broken)(struct contact *contact, int error);
    /* The dial has ended with no link. */
    void (*unreachable)(struct contact *contact, int status, const char *why);

    void (*frame)(struct link *link, const uint8_t *head, size_t length);
    /* Where the payload goes on: never of length 0, and with a NULL base to drop it. */
    struct iovec (*place)(struct link *link);
    void (*landed)(struct link *link, size_t length);
    void (*writable)(struct link *link);
};

struct path {
    struct base *base;
    const struct path_events *up;
    struct identity identity;
    struct interfaces interfaces;
    struct index contacts;

    struct provider providers[PROVIDERS_MAX];
    size_t provider_count;
    struct provider *dialler;  /* reaches IP addresses */
    struct provider *loopback; /* reaches this endpoint */

    uint16_t port; /* 0 if not listening */
    bool closing;

    struct list dials;
    struct list unproven; /* accepted links, the oldest first */
    struct list dead_links;
    struct timer dial_timer, handshake_timer, provider_timer, reaper;
    uint32_t known_hosts[KNOWN_HOSTS]; /* hashes of addresses that have won a race */

    struct {
        uint64_t links, handshakes, dials, accepts, strays, wrong_keys;
    } counters;
};

/* path.c. Close it even if opening failed. */
int path_open(struct path *path, struct base *base, const struct path_events *up);
void path_close(struct path *path);
void path_describe(const struct path *path, struct text *text);
/* Reports an error on a link of any state to whoever waits for that link, and drops it. */
void link_failed(struct link *link, int error);

/* providers.c */
int providers_open(struct path *path);
void providers_close(struct path *path);
bool providers_arm(struct path *path);
size_t providers_descriptors(const struct path *path, int descriptors[PROVIDERS_MAX]);
void providers_forked(struct path *path);

static inline bool providers_progress(struct path *path, uint64_t now)
{
    bool worked = false;
    for (size_t i = 0; i < path->provider_count; i++)
        worked |= path->providers[i].calls.progress(path->providers[i].self, now);
    return worked;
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

/* contact.c. A contact starts zeroed. */
struct contact *contact_find(const struct path *path, const struct guid *guid);
struct contact *contact_find_open(const struct path *path, const struct guid *guid);
/* After `contact`, the next with its GUID: one that was added again while the first is leaving. */
struct contact *contact_successor(const struct path *path, const struct contact *contact);
int contact_set_address(struct path *path, struct contact *contact, const struct address *address);
int contact_set_server(struct path *path, struct contact *contact, const struct server_name *name);
void contact_set_guid(struct path *path, struct contact *contact, const struct guid *guid);
bool contact_is_self(const struct path *path, const struct contact *contact);
/* Drops its dial and links, and frees its address. It is still found, until it is forgotten or its
 * GUID makes a new contact. */
void contact_close(struct path *path, struct contact *contact);
void contact_forget(struct path *path, struct contact *contact);

/* admission.c: takes a link through the handshake, and chooses among links that crossed. */
void admission_init(struct path *path);
bool admission_accept(struct provider *provider, struct weft_link *handle,
                      const struct weft_route *route);
void admission_greet(struct link *link);
void admission_frame(struct link *link, const uint8_t *head, size_t length);
void admission_reject(struct link *link);
void admission_reject_all(struct path *path, const struct guid *guid);
void admission_forget(struct link *link);
void admission_attach(struct link *link, struct contact *contact, const struct terms *terms);

/* dial.c: races a contact's candidates. The outcome is `attached` or `unreachable`, later. */
void dial_init(struct path *path);
bool dial_start(struct path *path, struct contact *contact);
void dial_stop(struct path *path, struct contact *contact, const struct link *winner);
uint32_t dial_count_links(const struct dial *dial, enum link_state least);
void dial_link_failed(struct link *link, int error);
void dial_link_refused(struct link *link, const struct refusal *refusal);
