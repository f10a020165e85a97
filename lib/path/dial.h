/* One race for a link to a contact: shared by its planning, running and reporting. */
#pragma once

#include "path/lookup.h"
#include "path/path.h"

enum { ATTEMPTS_MAX = 128 };

/* The order in which candidates are tried. Within a tier, the peer's own order stands. */
enum tier {
    TIER_KNOWN, /* it reached another process on that host */
    TIER_DIRECT,
    TIER_ROUTED,
    TIER_LINK_LOCAL,
    TIER_LOCAL, /* also an address of this host; but a tunnel's near end looks like that */
    TIER_NO_ROUTE,
    TIER_NOT_SELECTED, /* reported, never dialled */
};

struct attempt {
    struct weft_route route;
    uint32_t device; /* by which it is expected to leave */
    enum tier tier;
    uint32_t position;

    struct link *link;
    uint32_t tries;
    uint64_t retry_at;
    bool greeted; /* the last try got as far as the handshake */
    int error;    /* how the last try ended, unless it was refused */
    struct refusal refusal;
};

struct dial {
    struct list place;
    struct contact *contact;
    uint64_t started, deadline;
    struct attempt *attempts;
    size_t count, launched;
    size_t wave;
    uint64_t last_wave;

    struct lookup *lookup;
    const char *lookup_failure;
    uint64_t next_lookup;
};

/* plan.c: lists the attempts for these candidates in order, and returns how many. */
size_t plan_attempts(const struct path *path, const ip_address *candidates, size_t count,
                     struct attempt attempts[ATTEMPTS_MAX]);
void plan_learn(struct path *path, const struct attempt *winner);

/* dial_report.c: says what was tried, what happened and what to do; returns the status. */
int dial_report(const struct path *path, const struct dial *dial, uint64_t now, struct text *text);

/* It answered as the intended endpoint would, and will not have us. */
static inline bool attempt_was_denied(const struct attempt *attempt)
{
    const enum refusal_reason reason = attempt->refusal.reason;
    return reason == REFUSAL_KEY || reason == REFUSAL_VERSION || reason == REFUSAL_FEATURE;
}
