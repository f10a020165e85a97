/* The dial race: attempts start in staggered waves, and the first to finish the handshake wins. */
#include "path/dial.h"

#include <errno.h>
#include <sodium.h>

#define WAVE_INTERVAL (25 * MILLISECOND)
/* Something answered, and is most likely the peer, only busy. */
#define ANSWERED_INTERVAL (250 * MILLISECOND)
/* The kernel doubles its wait after each lost SYN, so a new socket soon does better. */
#define SYN_PATIENCE (2500 * MILLISECOND)
#define LOOKUP_POLL MILLISECOND
#define LOOKUP_INTERVAL (500 * MILLISECOND)

static struct path *path_of(const struct link *link)
{
    return link->provider->path;
}

/* From 10 ms to a second, and spread so that ranks that failed together do not return together. */
static uint64_t backoff(uint32_t tries)
{
    const uint32_t milliseconds = 5U << MIN(tries, 7);
    return (milliseconds + randombytes_uniform(milliseconds)) * MILLISECOND;
}

static void end_try(struct path *path, struct attempt *attempt, int error)
{
    attempt->greeted = attempt->link && attempt->link->state != LINK_DIALLING;
    if (attempt->link)
        link_drop(attempt->link);
    attempt->link = NULL;
    attempt->error = error;
    attempt->refusal.reason = REFUSAL_NONE;
    attempt->retry_at = clock_now() + backoff(attempt->tries);
    timer_by(&path->base->timers, &path->dial_timer, 0);
    LOG(path->base, DEBUG, "dialling %s: %s", ip_phrase(&attempt->route.remote).text,
        error ? errno_phrase(error).text : "closed or refused");
}

void dial_link_failed(struct link *link, int error)
{
    end_try(path_of(link), link->attempt, error);
}

void dial_link_refused(struct link *link, const struct refusal *refusal)
{
    struct attempt *const attempt = link->attempt;
    end_try(path_of(link), attempt, 0);
    attempt->refusal = *refusal;
}

static struct link *connect_by(struct provider *provider, const struct weft_route *route,
                               int *error)
{
    struct weft_link *handle = NULL;
    struct link *const link = link_create(provider, route, LINK_DIALLING);
    *error = link ? -provider->calls.connect(provider->self, route, &handle) : ENOMEM;
    if (link && *error == 0) {
        link_adopt(link, handle);
        return link;
    }
    if (link)
        link_drop(link);
    return NULL;
}

static void try_attempt(struct path *path, struct dial *dial, struct attempt *attempt, uint64_t now)
{
    int error;
    attempt->tries++;
    path->counters.dials++;
    attempt->link = connect_by(path->dialler, &attempt->route, &error);
    if (!attempt->link) {
        end_try(path, attempt, error);
        return;
    }
    attempt->link->contact = dial->contact;
    attempt->link->attempt = attempt;
    attempt->link->route.device = attempt->device;
    attempt->link->deadline = now + SYN_PATIENCE + backoff(attempt->tries);
}

/* An address exists only once its endpoint listens, so a closed port will stay closed. A server
 * that is named by host:port may not have started yet. */
static bool is_final(const struct dial *dial, const struct attempt *attempt)
{
    if (attempt->tier == TIER_NOT_SELECTED)
        return true;
    if (attempt->link || attempt->tries == 0)
        return false;
    if (attempt_was_denied(attempt))
        return true;
    return !dial->contact->server &&
           (attempt->refusal.reason == REFUSAL_WRONG_PEER ||
            attempt->refusal.reason == REFUSAL_GARBLED || attempt->error == ECONNREFUSED ||
            attempt->error == EPROTO || attempt->error == EAFNOSUPPORT);
}

static bool is_unroutable(const struct attempt *attempt)
{
    return !attempt->link && attempt->tries > 0 &&
           (attempt->error == ENETUNREACH || attempt->error == EHOSTUNREACH ||
            attempt->error == EADDRNOTAVAIL);
}

/* A network may yet come up, so missing routes are waited for, unless the peer's own host has
 * answered. A local address answers for this host, which need not be the peer's. */
static bool is_hopeless(const struct dial *dial)
{
    bool answered = false, unroutable = false;
    for (size_t i = 0; i < dial->count; i++) {
        const struct attempt *const attempt = &dial->attempts[i];
        if (is_final(dial, attempt))
            answered |= attempt->tries > 0 && attempt->error != EAFNOSUPPORT &&
                        (attempt->tier != TIER_LOCAL || dial->attempts[0].tier == TIER_LOCAL ||
                         attempt_was_denied(attempt));
        else if (is_unroutable(attempt))
            unroutable = true;
        else if (!dial->contact->server || attempt->link || attempt->tries == 0)
            return false;
        else
            unroutable = true;
    }
    return dial->contact->server ? answered : answered || !unroutable;
}

static uint64_t next_wave_at(const struct dial *dial)
{
    uint64_t interval = 0;
    if (dial->launched == dial->count || dial->attempts[dial->launched].tier == TIER_NOT_SELECTED)
        return NEVER;
    for (size_t i = 0; i < dial->launched; i++) {
        const struct link *const link = dial->attempts[i].link;
        if (link)
            interval =
                MAX(interval, link->state == LINK_DIALLING ? WAVE_INTERVAL : ANSWERED_INTERVAL);
    }
    /* Our own addresses most likely lead to a bystander, so they wait until nothing else does. */
    if (interval && dial->attempts[dial->launched].tier == TIER_LOCAL)
        interval = ANSWERED_INTERVAL;
    return dial->last_wave + interval;
}

/* Waves grow, so that even dozens of dead candidates cost only a few intervals. */
static void launch_wave(struct path *path, struct dial *dial, uint64_t now)
{
    const bool local = dial->attempts[dial->launched].tier >= TIER_LOCAL;
    bool waiting = false;
    for (size_t i = 0; i < dial->launched; i++)
        waiting |= dial->attempts[i].link != NULL;
    dial->wave = waiting ? dial->wave * 2 : 1;
    dial->last_wave = now;
    for (size_t i = 0; i < dial->wave && dial->launched < dial->count; i++) {
        struct attempt *const attempt = &dial->attempts[dial->launched];
        if (attempt->tier == TIER_NOT_SELECTED || (attempt->tier >= TIER_LOCAL) != local)
            break;
        dial->launched++;
        try_attempt(path, dial, attempt, now);
    }
}

/* Returns when it next has something to do. */
static uint64_t race(struct path *path, struct dial *dial, uint64_t now)
{
    while (next_wave_at(dial) <= now)
        launch_wave(path, dial, now);
    uint64_t due = next_wave_at(dial);
    for (size_t i = 0; i < dial->launched; i++) {
        struct attempt *const attempt = &dial->attempts[i];
        if (attempt->link && attempt->link->deadline <= now)
            end_try(path, attempt, ETIMEDOUT);
        if (is_final(dial, attempt))
            continue;
        if (!attempt->link && attempt->retry_at <= now)
            try_attempt(path, dial, attempt, now);
        due = MIN(due, attempt->link ? attempt->link->deadline : attempt->retry_at);
    }
    return due;
}

static void drop_attempts(struct path *path, struct dial *dial, const struct link *winner)
{
    for (size_t i = 0; i < dial->count; i++) {
        struct link *const link = dial->attempts[i].link;
        if (link && link == winner)
            plan_learn(path, link->attempt);
        else if (link)
            link_drop(link);
        if (link)
            link->attempt = NULL;
    }
    pool_release(&path->base->pool, dial->attempts, dial->count * sizeof *dial->attempts);
    dial->attempts = NULL;
    dial->count = dial->launched = 0;
}

static bool set_candidates(struct path *path, struct dial *dial, const ip_address *candidates,
                           size_t count)
{
    struct pool *const pool = &path->base->pool;
    const size_t room = ATTEMPTS_MAX * sizeof(struct attempt);
    struct attempt *const planned = pool_take(pool, room);
    if (!planned)
        return false;
    drop_attempts(path, dial, NULL);
    count = plan_attempts(path, candidates, count, planned);
    dial->attempts = count ? pool_allocate(pool, count * sizeof *planned) : NULL;
    if (dial->attempts) {
        memcpy(dial->attempts, planned, count * sizeof *planned);
        dial->count = count;
    }
    pool_give(pool, planned, room);
    return dial->count == count;
}

static bool has_candidates(const struct dial *dial, const struct lookup_result *result)
{
    for (size_t r = 0; r < result->count; r++) {
        size_t i = 0;
        while (i < dial->count && !ip_equal(&dial->attempts[i].route.remote, &result->addresses[r]))
            i++;
        if (i == dial->count)
            return false;
    }
    return true;
}

/* A name may not resolve yet, or may move, as pods' names do. So it is looked up again and again.
 */
static uint64_t resolve(struct path *path, struct dial *dial, uint64_t now)
{
    if (!dial->lookup && now >= dial->next_lookup) {
        dial->lookup = lookup_start(dial->contact->server);
        dial->next_lookup = now + LOOKUP_INTERVAL;
    }
    const struct lookup_result *const result = dial->lookup ? lookup_result(dial->lookup) : NULL;
    if (result) {
        dial->lookup_failure = result->failure;
        if (!has_candidates(dial, result))
            set_candidates(path, dial, result->addresses, result->count);
        lookup_release(dial->lookup);
        dial->lookup = NULL;
    }
    return dial->lookup ? now + LOOKUP_POLL + (now - dial->started) / 64 : dial->next_lookup;
}

static void give_up(struct path *path, struct dial *dial, uint64_t now)
{
    char why[ERROR_TEXT_MAX];
    struct text text = text_in(why, sizeof why);
    struct contact *const contact = dial->contact;
    const int status = dial_report(path, dial, now, &text);
    dial_stop(path, contact, NULL);
    path->up->unreachable(contact, status, why);
}

static uint64_t step(struct path *path, struct dial *dial, uint64_t now)
{
    const struct contact *const contact = dial->contact;
    /* The peer tells sessions apart by GUID, so an earlier one with it must end first. */
    const bool queued = contact->indexed && contact_find(path, &contact->guid) != contact;
    uint64_t due = queued ? now + WAVE_INTERVAL : NEVER;
    if (contact->server)
        due = resolve(path, dial, now);
    if (!queued && now < dial->deadline) {
        const uint64_t next = race(path, dial, now);
        due = MIN(due, next);
    }
    /* A peer that does not listen may still dial us. */
    if (now < dial->deadline && (dial->count == 0 || !is_hopeless(dial)))
        return MIN(due, dial->deadline);
    give_up(path, dial, now);
    return NEVER;
}

static void run_dials(struct timer *timer, uint64_t now)
{
    struct path *const path = OWNER(timer, struct path, dial_timer);
    LIST_EACH (node, &path->dials)
        timer_by(&path->base->timers, timer, step(path, OWNER(node, struct dial, place), now));
}

void dial_init(struct path *path)
{
    list_init(&path->dials);
    timer_init(&path->base->timers, &path->dial_timer, run_dials);
}

static bool dial_self(struct path *path, struct contact *contact)
{
    int error;
    const struct terms terms = {1, 0, (uint32_t)path->base->settings.eager_limit, ""};
    struct link *const link = connect_by(path->loopback, &(struct weft_route){0}, &error);
    if (link)
        admission_attach(link, contact, &terms);
    return link != NULL;
}

bool dial_start(struct path *path, struct contact *contact)
{
    struct address address = {.count = 0};
    if (contact_is_self(path, contact))
        return dial_self(path, contact);
    struct dial *const dial = pool_allocate(&path->base->pool, sizeof *dial);
    if (!dial)
        return false;
    contact->dial = dial;
    dial->contact = contact;
    dial->started = clock_now();
    dial->deadline = dial->started + path->base->settings.connect_timeout;
    list_append(&path->dials, &dial->place);
    if (contact->address && (address_decode(contact->address, contact->address_size, &address) ||
                             !set_candidates(path, dial, address.candidates, address.count))) {
        dial_stop(path, contact, NULL);
        return false;
    }
    timer_by(&path->base->timers, &path->dial_timer, 0);
    return true;
}

void dial_stop(struct path *path, struct contact *contact, const struct link *winner)
{
    struct dial *const dial = contact->dial;
    if (!dial)
        return;
    drop_attempts(path, dial, winner);
    lookup_release(dial->lookup);
    list_remove(&dial->place);
    pool_release(&path->base->pool, dial, sizeof *dial);
    contact->dial = NULL;
}

uint32_t dial_count_links(const struct dial *dial, enum link_state least)
{
    uint32_t links = 0;
    for (size_t i = 0; i < dial->count; i++)
        links += dial->attempts[i].link && dial->attempts[i].link->state >= least;
    return links;
}
