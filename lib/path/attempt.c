/* Trying one way to a peer, again and again. */
#include <errno.h>
#include <sodium.h>

#include "path/dial.h"

/* The kernel doubles its wait after each lost SYN, so a new socket soon does better. */
#define SYN_PATIENCE (1200 * MILLISECOND)

/* From 10 ms to a second, and spread so that ranks that failed together do not return together. */
static uint64_t backoff(uint32_t tries)
{
    const uint32_t milliseconds = 5U << MIN(tries, 7);
    return (milliseconds + randombytes_uniform(milliseconds)) * MILLISECOND;
}

static void end_try(struct attempt *attempt, int error)
{
    struct path *const path = attempt->provider->path;
    attempt->greeted = attempt->link && attempt->link->state != LINK_DIALLING;
    attempt->proven = attempt->link && attempt->link->state == LINK_PROVEN;
    /* A full peer hangs up. Waiting ever longer would let those that it has just parked go first.
     */
    const bool turned_away = attempt->greeted && error != ETIMEDOUT && error != EPROTO;
    if (attempt->link)
        link_drop(attempt->link);
    attempt->link = NULL;
    attempt->error = error;
    attempt->refusal.reason = REFUSAL_NONE;
    char *const why = attempt->provider->why;
    copy_sentence(attempt->refusal.text, sizeof attempt->refusal.text, why, strlen(why));
    why[0] = '\0';
    attempt->retry_at =
        clock_now() + backoff(turned_away ? MIN(attempt->tries, 4) : attempt->tries);
    timer_by(&path->base->timers, &path->dial_timer, 0);
    if (error == EMFILE)
        budget_exhausted(path);
    LOG(path->base, DEBUG, "dialling %s %s: %s", attempt->provider->calls.name,
        route_phrase(path, &attempt->route).text,
        error ? errno_phrase(error).text : "closed or refused");
}

void dial_link_failed(struct link *link, int error)
{
    end_try(link->attempt, error);
}

void dial_link_refused(struct link *link, const struct refusal *refusal)
{
    struct attempt *const attempt = link->attempt;
    end_try(attempt, 0);
    attempt->refusal = *refusal;
}

void dial_link_taken(struct link *link)
{
    struct path *const path = path_of_link(link);
    link->attempt->taken = true;
    link->attempt->link = NULL;
    link->attempt = NULL;
    timer_by(&path->base->timers, &path->dial_timer, 0);
}

struct link *link_connect(struct provider *provider, const struct weft_route *route, int *error)
{
    struct weft_link *handle = NULL;
    struct link *const link = link_create(provider, route, LINK_DIALLING);
    provider->why[0] = '\0';
    *error = link ? -provider->calls.connect(provider->self, route, &handle) : ENOMEM;
    if (link && *error == 0) {
        link_adopt(link, handle);
        return link;
    }
    if (link)
        link_drop(link);
    return NULL;
}

static void begin_try(struct dial *dial, struct attempt *attempt, uint64_t now)
{
    int error;
    attempt->tries++;
    attempt->began = now;
    memcpy(attempt->route.guid, dial->contact->guid.bytes, GUID_SIZE);
    if (attempt->tier == TIER_RELAY && dial->contact->server)
        gateway_name_of(dial->contact->server, attempt->route.guid);
    attempt->link = link_connect(attempt->provider, &attempt->route, &error);
    attempt->provider->path->counters.dials += attempt->link || attempt != &dial->near;
    if (!attempt->link) {
        end_try(attempt, error);
        return;
    }
    attempt->link->contact = dial->contact;
    attempt->link->attempt = attempt;
    attempt->link->route.device = attempt->device;
    attempt->link->deadline = now + SYN_PATIENCE + backoff(attempt->tries);
}

/* A stopped peer's kernel keeps our hello for it, and the provider notices if that goes silent.
 * On this host, nothing but the peer's end can make a link fail. */
static uint64_t deadline_of(const struct dial *dial, const struct link *link)
{
    if (link == dial->near.link && link->state < LINK_PROVEN)
        return NEVER;
    return dial_resumes(dial) && link->state == LINK_AWAITS_WELCOME ? NEVER : link->deadline;
}

uint64_t attempt_step(struct dial *dial, struct attempt *attempt, uint64_t now)
{
    if (attempt->link && deadline_of(dial, attempt->link) <= now)
        end_try(attempt, ETIMEDOUT);
    if (!attempt->link && attempt->retry_at <= now && !attempt_is_final(dial, attempt))
        begin_try(dial, attempt, now);
    if (attempt->link)
        return deadline_of(dial, attempt->link);
    return attempt_is_final(dial, attempt) ? NEVER : attempt->retry_at;
}

bool dial_prefer_near(struct link *link)
{
    struct dial *const dial = link->contact->dial;
    struct attempt *const attempt = link->attempt;
    const uint64_t now = clock_now();
    if (!dial->near.provider)
        return false;
    attempt_step(dial, &dial->near, now);
    if (!dial->near.link)
        return false;
    end_try(attempt, EALREADY);
    return true;
}
