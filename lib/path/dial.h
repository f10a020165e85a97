/* One race for a link to a contact: shared by its planning, running and reporting. */
#pragma once

#include <errno.h>

#include "path/lookup.h"
#include "path/path.h"

enum { ATTEMPTS_MAX = 128 };

/* The order in which candidates are tried. Within a tier, the peer's own order stands. */
enum tier {
    TIER_KNOWN, /* it reached another process on that host */
    TIER_DIRECT,
    TIER_ROUTED,
    TIER_LINK_LOCAL,
    TIER_SILENT, /* it has just stopped answering */
    TIER_LOCAL,  /* also an address of this host; but a tunnel's near end looks like that */
    TIER_NO_ROUTE,
    TIER_RELAY,
    TIER_NOT_SELECTED, /* reported, never dialled */
};

struct attempt {
    struct provider *provider;
    struct weft_route route;
    uint32_t device; /* by which it is expected to leave */
    enum tier tier;
    uint32_t position;

    struct link *link;
    uint32_t tries;
    uint64_t began, retry_at; /* the last try, and the next */
    bool greeted;             /* the last try got as far as the handshake */
    bool proven;              /* and through it */
    bool taken;               /* its link has become a rail */
    int error;                /* how the last try ended, unless it was refused */
    struct refusal refusal;   /* with REFUSAL_NONE, its text is what the provider said of `error` */
};

struct dial {
    struct list place;
    struct contact *contact;
    enum purpose purpose;
    uint64_t answered_since; /* by the kernel of a peer that does not run; or 0 */
    uint64_t started, deadline, due;
    struct attempt near; /* by GUID, which goes before all others */
    struct attempt *attempts;
    size_t count, launched;
    size_t wave;
    uint64_t last_wave;
    bool finished;

    uint32_t calls; /* rounds of asking the peer to dial us */
    uint64_t last_call;
    bool called; /* somebody may have passed that on */

    struct server_name name; /* a server's, or an advertised one; with port 0 if there is none */
    bool resolved;           /* the first lookup has ended */
    bool fetching;           /* the contact's address, from the directory */
    struct lookup *lookup;
    const char *lookup_failure;
    uint64_t next_lookup;
};

/* plan.c: lists the attempts for these candidates in order, and returns how many. */
size_t plan_attempts(const struct path *path, const struct dial *dial,
                     const struct address *address, const struct lookup_result *resolved,
                     struct attempt attempts[ATTEMPTS_MAX]);
void plan_learn(struct path *path, const struct attempt *winner);

/* attempt.c: one way's tries. */
struct link *link_connect(struct provider *provider, const struct weft_route *route, int *error);
/* Starts a try, ends one or does nothing, and returns when it next has something to do. */
uint64_t attempt_step(struct dial *dial, struct attempt *attempt, uint64_t now);

/* verdict.c: when trying is of no more use. */
bool attempt_is_final(const struct dial *dial, const struct attempt *attempt);
/* Whether the peer or a gateway has answered as it should, and will not have us. */
bool dial_was_denied(const struct dial *dial);
/* Whether the process that the session was with is known to be no more. */
bool dial_found_peer_gone(const struct dial *dial);
/* When it should be given up, unless something changes. */
uint64_t dial_last_moment(const struct path *path, const struct dial *dial);

/* dial_report.c: says what was tried, what happened and what to do; returns the status. */
int dial_report(const struct path *path, const struct dial *dial, uint64_t now, struct text *text);

/* Whether any way to the peer will do. */
static inline bool purpose_takes_any_way(enum purpose purpose)
{
    return purpose == PURPOSE_CARRY || purpose == PURPOSE_CALL || purpose == PURPOSE_RETURN;
}

/* Whether it is for a session that has had a link. */
static inline bool dial_resumes(const struct dial *dial)
{
    return dial->contact->epoch > 0;
}

/* The handshake passed, and then nothing did. */
static inline bool attempt_suggests_mtu(const struct attempt *attempt)
{
    return attempt->link ? attempt->link->state == LINK_PROVEN
                         : attempt->proven && attempt->error == ETIMEDOUT;
}
