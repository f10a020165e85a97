/* The dial race: attempts start in staggered waves, and the first to finish the handshake wins. */
#include "path/dial.h"

#define WAVE_INTERVAL (25 * MILLISECOND)
/* Something answered, and is most likely the peer, only busy. */
#define ANSWERED_INTERVAL (250 * MILLISECOND)
/* How long a direct way has to itself: one that is silent, and one that has answered. */
#define DETOUR_AFTER (100 * MILLISECOND)
#define ANSWERED_DETOUR_AFTER (2 * SECOND)
#define CALL_INTERVAL (400 * MILLISECOND)
#define LOOKUP_POLL MILLISECOND
#define LOOKUP_INTERVAL (500 * MILLISECOND)

/* For a dial that the session can do without. */
#define SIDE_DIAL_TIME (3 * SECOND)
/* So many dials start within a second, or as soon as others end. The rest are for urgent ones. */
enum { YOUNG_DIALS_MAX = 64, URGENT_DIALS_MAX = 128 };

static uint64_t time_allowed(const struct path *path, const struct dial *dial)
{
    const struct settings *const settings = &path->base->settings;
    if (dial->purpose != PURPOSE_CARRY)
        return dial->purpose == PURPOSE_BETTER_PROVIDER ? settings->handshake_timeout
                                                        : SIDE_DIAL_TIME;
    if (!dial_resumes(dial))
        return settings->connect_timeout;
    /* Noticing the silence took part of it. */
    const uint64_t spent = dial->contact->breakage == ETIMEDOUT ? 3 * SECOND / 2 : 0;
    return MAX(settings->peer_timeout, spent + SECOND / 2) - spent;
}

/* After a break the peer's time runs too, and either side may have only a moment left. */
static bool is_urgent(const struct dial *dial)
{
    return dial->purpose == PURPOSE_CARRY && dial_resumes(dial) &&
           (!dial->contact->parked || dial_found_peer_gone(dial));
}

/* Until when something that has answered is left alone. Where handshakes are slow for lack of
 * cores, more dialling would make them slower still. But most of a dial's time stays for other
 * ways. */
static uint64_t patient_until(const struct path *path, const struct dial *dial, uint64_t since,
                              uint64_t least)
{
    if (is_urgent(dial))
        return since + least;
    const uint64_t latest = dial->started + time_allowed(path, dial) / 4;
    return MAX(since + least, MIN(since + 4 * path->handshake_time, latest));
}

static bool is_answered(const struct dial *dial)
{
    return dial_count_links(dial, LINK_AWAITS_WELCOME) > 0;
}

static uint64_t next_wave_at(const struct path *path, const struct dial *dial)
{
    bool waiting = false, answered = false;
    if (dial->launched == dial->count || dial->attempts[dial->launched].tier == TIER_NOT_SELECTED)
        return NEVER;
    const enum tier next = dial->attempts[dial->launched].tier;
    /* Not is_answered(): a near link that lets the race get this far keeps hanging up. */
    for (size_t i = 0; i < dial->launched; i++) {
        const struct link *const link = dial->attempts[i].link;
        waiting |= link != NULL;
        answered |= link && link->state != LINK_DIALLING;
    }
    if (next == TIER_RELAY && dial->name.port && !dial->resolved)
        return dial->started + ANSWERED_DETOUR_AFTER;
    if (!waiting || !purpose_takes_any_way(dial->purpose) || dial->contact->way.relayed)
        return dial->last_wave;
    if (answered)
        return patient_until(path, dial, dial->last_wave,
                             next == TIER_RELAY ? ANSWERED_DETOUR_AFTER : ANSWERED_INTERVAL);
    if (next == TIER_RELAY)
        return dial->last_wave + DETOUR_AFTER;
    /* Our own addresses most likely lead to a bystander, so they wait until nothing else does. */
    return dial->last_wave + (next == TIER_LOCAL ? ANSWERED_INTERVAL : WAVE_INTERVAL);
}

/* No wave mixes these. */
static enum tier class_of(const struct attempt *attempt)
{
    if (attempt->tier >= TIER_RELAY)
        return attempt->tier;
    return attempt->tier >= TIER_LOCAL ? TIER_LOCAL : TIER_DIRECT;
}

/* Waves grow, so that even dozens of dead candidates cost only a few intervals. */
static void launch_wave(struct dial *dial, uint64_t now)
{
    const enum tier class = class_of(&dial->attempts[dial->launched]);
    bool waiting = false;
    for (size_t i = 0; i < dial->launched; i++)
        waiting |= dial->attempts[i].link != NULL;
    dial->wave = waiting && class != TIER_RELAY ? dial->wave * 2 : 1;
    dial->last_wave = now;
    for (size_t i = 0; i < dial->wave && dial->launched < dial->count; i++) {
        struct attempt *const attempt = &dial->attempts[dial->launched];
        if (class_of(attempt) != class)
            break;
        dial->launched++;
        attempt_step(dial, attempt, now);
    }
}

/* A peer that has answered on no way may still be able to dial us. */
static uint64_t call_back(struct path *path, struct dial *dial, uint64_t now)
{
    bool elsewhere = dial->count == 0;
    for (size_t i = 0; i < dial->count; i++)
        elsewhere |= !ip_is_loopback(&dial->attempts[i].route.remote);
    if (dial->purpose != PURPOSE_CARRY || dial->contact->server || !path->port || !elsewhere)
        return NEVER;
    const bool waiting = dial_count_links(dial, LINK_DIALLING) > 0;
    const uint64_t due = dial->calls ? dial->last_call + CALL_INTERVAL
                                     : dial->started + (waiting ? DETOUR_AFTER : 0);
    if (now < due)
        return due;
    if (!is_answered(dial)) {
        dial->called |= calls_ask(path, dial->contact, dial->calls++);
        dial->last_call = now;
    }
    return now + CALL_INTERVAL;
}

/* Returns when it next has something to do. */
static uint64_t race(struct path *path, struct dial *dial, uint64_t now)
{
    enum { NEAR_TRIES = 4 };
    struct attempt *const near = &dial->near;
    uint64_t due = NEVER;
    /* A peer on this host is worth waiting for, unless it keeps hanging up. */
    if (near->provider && dial->contact->indexed) {
        due = attempt_step(dial, near, now);
        if (!attempt_is_final(dial, near) && (near->tries < NEAR_TRIES || near->error == EAGAIN))
            return due;
    }
    while (next_wave_at(path, dial) <= now)
        launch_wave(dial, now);
    due = MIN(due, next_wave_at(path, dial));
    const bool answered = is_answered(dial);
    for (size_t i = 0; i < dial->launched; i++) {
        struct attempt *const attempt = &dial->attempts[i];
        const uint64_t rested =
            answered ? patient_until(path, dial, attempt->began, ANSWERED_INTERVAL) : 0;
        const uint64_t next =
            !attempt->link && now < rested ? rested : attempt_step(dial, attempt, now);
        due = MIN(due, next);
    }
    const uint64_t next_call = call_back(path, dial, now);
    return MIN(due, next_call);
}

static void learn_from(struct path *path, const struct attempt *winner)
{
    path->last_handshake = clock_now();
    /* One slow handshake tells of that peer, and only many of a crowd. */
    const uint64_t took =
        MIN(path->last_handshake - winner->began, 2 * path->handshake_time + ANSWERED_INTERVAL);
    path->handshake_time = (3 * path->handshake_time + took) / 4;
    if (winner->provider == path->dialler)
        plan_learn(path, winner);
}

static void drop_attempt(struct path *path, struct attempt *attempt, const struct link *winner)
{
    struct link *const link = attempt->link;
    if (!link)
        return;
    if (link != winner)
        link_drop(link);
    else
        learn_from(path, attempt);
    link->attempt = NULL;
    attempt->link = NULL;
}

static void drop_attempts(struct path *path, struct dial *dial, const struct link *winner)
{
    for (size_t i = 0; i < dial->count; i++)
        drop_attempt(path, &dial->attempts[i], winner);
    pool_release(&path->base->pool, dial->attempts, dial->count * sizeof *dial->attempts);
    dial->attempts = NULL;
    dial->count = dial->launched = 0;
}

static bool set_candidates(struct path *path, struct dial *dial,
                           const struct lookup_result *resolved)
{
    const struct contact *const contact = dial->contact;
    struct address address = {.count = 0};
    if (contact->address &&
        address_decode(contact->address, contact->address_size, &address) != WEFT_OK)
        return false;
    dial->name = contact->server ? *contact->server : address.name;
    /* A dial for one particular way cannot be planned twice, so it waits for the name. */
    if (dial->name.port && !resolved && !purpose_takes_any_way(dial->purpose))
        return true;
    struct pool *const pool = &path->base->pool;
    const size_t room = ATTEMPTS_MAX * sizeof(struct attempt);
    struct attempt *const planned = pool_take(pool, room);
    if (!planned)
        return false;
    drop_attempts(path, dial, NULL);
    const size_t count = plan_attempts(path, dial, &address, resolved, planned);
    dial->attempts = count ? pool_allocate(pool, count * sizeof *planned) : NULL;
    if (dial->attempts) {
        memcpy(dial->attempts, planned, count * sizeof *planned);
        dial->count = count;
    }
    pool_give(pool, planned, room);
    return dial->count == count;
}

static bool has_candidate(const struct dial *dial, const ip_address *candidate)
{
    for (size_t i = 0; i < dial->count; i++)
        if (ip_equal_with_port(&dial->attempts[i].route.remote, candidate))
            return true;
    return false;
}

static bool needs_planning(const struct dial *dial, const struct lookup_result *result)
{
    if (!purpose_takes_any_way(dial->purpose))
        return dial->count == 0;
    for (size_t i = 0; i < result->count; i++)
        if (!has_candidate(dial, &result->addresses[i]))
            return true;
    return false;
}

static uint64_t next_glance(const struct dial *dial, uint64_t now)
{
    return now + LOOKUP_POLL + (now - dial->started) / 64;
}

/* A name may not resolve yet, or may move, as pods' names do. So it is looked up again and again.
 */
static uint64_t resolve(struct path *path, struct dial *dial, uint64_t now)
{
    if (!dial->lookup && now >= dial->next_lookup) {
        dial->lookup = lookup_start(&dial->name);
        dial->next_lookup = now + LOOKUP_INTERVAL;
    }
    const struct lookup_result *const result = dial->lookup ? lookup_result(dial->lookup) : NULL;
    if (result) {
        dial->lookup_failure = result->failure;
        dial->resolved = true;
        if (needs_planning(dial, result))
            set_candidates(path, dial, result);
        lookup_release(dial->lookup);
        dial->lookup = NULL;
    }
    return dial->lookup ? next_glance(dial, now) : dial->next_lookup;
}

/* Said while another way is still there to carry the session. */
static void warn_of_mtu(struct path *path, const struct dial *dial)
{
    for (size_t i = 0; i < dial->count && !path->warned_of_mtu; i++) {
        const struct attempt *const attempt = &dial->attempts[i];
        path->warned_of_mtu =
            dial->purpose != PURPOSE_BETTER_PROVIDER && attempt_suggests_mtu(attempt);
        if (path->warned_of_mtu)
            LOG(path->base, WARN,
                "the way to %s by %s passes the handshake, but not large packets. Its MTU is the "
                "suspect: give both ends and all between them the same.",
                path->up->name(dial->contact).text, ip_phrase(&attempt->route.remote).text);
    }
}

static void give_up(struct path *path, struct dial *dial, uint64_t now)
{
    char why[ERROR_TEXT_MAX];
    struct text text = text_in(why, sizeof why);
    struct contact *const contact = dial->contact;
    const bool needed = dial->purpose == PURPOSE_CARRY;
    const int status = needed ? dial_report(path, dial, now, &text) : WEFT_OK;
    if (!purpose_takes_any_way(dial->purpose))
        warn_of_mtu(path, dial);
    dial_stop(path, contact, NULL);
    if (needed)
        path->up->unreachable(contact, status, why);
    else if (!contact->link)
        path->up->broken(contact);
}

static uint64_t fetch(struct path *path, struct dial *dial, uint64_t now)
{
    struct contact *const contact = dial->contact;
    if (!contact->address)
        dial->lookup_failure = path->directory->fetch(path->directory, contact);
    dial->fetching = !contact->address || !set_candidates(path, dial, NULL);
    if (!dial->fetching)
        return dial->due = now;
    if (!dial->lookup_failure && now < dial->deadline)
        return dial->due = next_glance(dial, now);
    give_up(path, dial, now);
    return NEVER;
}

static uint64_t step(struct path *path, struct dial *dial, uint64_t now)
{
    const struct contact *const contact = dial->contact;
    /* The peer tells sessions apart by GUID, so an earlier one with it must end first. */
    const bool behind = contact->indexed && contact_find(path, &contact->guid) != contact;
    uint64_t due = behind ? now + WAVE_INTERVAL : NEVER;
    /* Time in which this process did not run is not the peer's fault. */
    if (dial->due < now && now - dial->due > ANSWERED_INTERVAL) {
        dial->deadline += now - dial->due;
        dial->started += now - dial->due;
    }
    /* A peer whose kernel answered for a long time gets its time again when it wakes. */
    if (dial->answered_since && now - dial->answered_since > 2 * SECOND)
        dial->deadline = MAX(dial->deadline, now + path->base->settings.peer_timeout);
    if (dial->fetching)
        return fetch(path, dial, now);
    if (dial->name.port)
        due = resolve(path, dial, now);
    if (!behind && !dial->finished) {
        const uint64_t next = race(path, dial, now);
        due = MIN(due, next);
    }
    const uint64_t last_moment = dial->finished ? 0 : dial_last_moment(path, dial);
    if (last_moment != NEVER || !dial->answered_since)
        dial->answered_since = last_moment == NEVER ? now : 0;
    if (now < last_moment)
        return dial->due = MIN(due, last_moment);
    give_up(path, dial, now);
    return NEVER;
}

static void start_queued(struct path *path, uint64_t now)
{
    size_t ordinary = 0, urgent = 0, started = 0;
    LIST_EACH (node, &path->dials) {
        const struct dial *const dial = CONTAINER_OF(node, struct dial, place);
        const uint64_t old_at = is_answered(dial) ? patient_until(path, dial, dial->started, SECOND)
                                                  : dial->started + SECOND;
        if (is_urgent(dial))
            urgent += now < old_at;
        else
            ordinary += now < old_at;
    }
    /* Old dials count again when patience grows, but must not take the urgent ones' places. */
    const size_t young = MIN(ordinary, YOUNG_DIALS_MAX) + urgent;
    while (!list_empty(&path->queued_dials)) {
        struct dial *const dial = CONTAINER_OF(path->queued_dials.next, struct dial, place);
        if (young + started >= (is_urgent(dial) ? URGENT_DIALS_MAX : YOUNG_DIALS_MAX) ||
            !budget_has_room(path, started + 1))
            break;
        list_remove(&dial->place);
        list_append(&path->dials, &dial->place);
        dial->started = dial->due = now;
        dial->deadline = now + time_allowed(path, dial);
        started++;
    }
    if (!list_empty(&path->queued_dials))
        timer_by(&path->base->timers, &path->dial_timer, now + ANSWERED_INTERVAL);
}

static void run_dials(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, dial_timer);
    /* In a crowd some handshake ends now and then. Dials to stopped peers never do. */
    if (now > path->last_handshake + 2 * path->handshake_time + SECOND)
        path->handshake_time = 0;
    start_queued(path, now);
    LIST_EACH (node, &path->dials)
        timer_by(&path->base->timers, timer,
                 step(path, CONTAINER_OF(node, struct dial, place), now));
}

void dial_init(struct path *path)
{
    list_init(&path->dials);
    list_init(&path->queued_dials);
    timer_init(&path->dial_timer, run_dials);
}

static bool dial_self(struct path *path, struct contact *contact)
{
    int error;
    const struct terms terms = {.session = 1,
                                .epoch = contact->epoch + 1,
                                .resume = contact->expected,
                                .eager_limit = (uint32_t)path->base->settings.eager_limit};
    struct link *const link = link_connect(path->loopback, &(struct weft_route){0}, &error);
    if (link)
        carrier_attach(link, contact, &terms);
    return link != NULL;
}

bool dial_start(struct path *path, struct contact *contact, enum purpose purpose)
{
    if (contact_is_self(path, contact))
        return dial_self(path, contact);
    dial_stop(path, contact, NULL);
    struct dial *const dial = pool_allocate(&path->base->pool, sizeof *dial);
    if (!dial)
        return false;
    contact->dial = dial;
    dial->contact = contact;
    dial->purpose = purpose;
    dial->near.provider = purpose == PURPOSE_CARRY ? path->near : NULL;
    list_append(is_urgent(dial) ? path->queued_dials.next : &path->queued_dials, &dial->place);
    dial->fetching = contact->listed && !contact->address;
    if (!dial->fetching && !set_candidates(path, dial, NULL)) {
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
    drop_attempt(path, &dial->near, winner);
    drop_attempts(path, dial, winner);
    lookup_release(dial->lookup);
    list_remove(&dial->place);
    pool_release(&path->base->pool, dial, sizeof *dial);
    contact->dial = NULL;
    if (!list_empty(&path->queued_dials))
        timer_by(&path->base->timers, &path->dial_timer, 0);
    else if (list_empty(&path->dials))
        path->handshake_time = 0;
}

void dial_finish(struct path *path, struct dial *dial)
{
    dial->finished = true;
    timer_by(&path->base->timers, &path->dial_timer, 0);
}

enum purpose dial_purpose(const struct dial *dial)
{
    return dial->purpose == PURPOSE_RETURN ? PURPOSE_CARRY : dial->purpose;
}

uint32_t dial_count_links(const struct dial *dial, enum link_state least)
{
    uint32_t links = dial->near.link && dial->near.link->state >= least;
    for (size_t i = 0; i < dial->count; i++)
        links += dial->attempts[i].link && dial->attempts[i].link->state >= least;
    return links;
}
