/* A race from its start to its end: waiting for its turn, resolving names, and its one deadline. */
#include "connect/wireup.h"

/* So many races to one host run at once. If none ends for a while, the window doubles, so that
 * peers that are stopped cannot hold up the others. */
enum { HOST_WINDOW = 32 };

static void step(struct race *race, uint64_t now);

static uint64_t time_allowed(const struct race *race)
{
    const struct settings *const settings = &race->connection->connector->base->settings;
    if (race->purpose == PURPOSE_PRIMARY)
        return race_resumes(race) ? settings->peer_timeout : settings->connect_timeout;
    return race->purpose == PURPOSE_BETTER_PROVIDER ? settings->handshake_timeout : REPLY_TIMEOUT;
}

uint32_t race_count_tries(const struct race *race, enum stage least)
{
    uint32_t tries = race && live_stage(&race->local) >= least;
    for (size_t i = 0; race && i < race->launched; i++)
        tries += live_stage(&race->attempts[i]) >= least;
    return tries;
}

/* ---- Its attempts ---- */

static void end_attempts(struct race *race)
{
    for (size_t i = 0; i < race->launched; i++)
        if (race->attempts[i].wireup)
            wireup_end(race->attempts[i].wireup);
    pool_release(&race->connection->connector->base->pool, race->attempts,
                 race->count * sizeof *race->attempts);
    race->attempts = NULL;
    race->count = race->launched = 0;
}

static bool plan(struct race *race, const struct lookup_result *resolved)
{
    const struct connection *const connection = race->connection;
    struct address address = {.count = 0};
    if (connection->address)
        address_decode(connection->address, connection->address_size, &address);
    race->name = connection->server ? *connection->server : address.name;
    /* A race for one particular route is planned only once, so it waits for the name. */
    if (race->name.port && !resolved && !takes_any_route(race))
        return true;
    end_attempts(race);
    race->planned_changes = connection->connector->renumbering.changes;
    return routes_plan(race, &address, resolved);
}

static bool has_route_to(const struct race *race, const ip_address *remote)
{
    for (size_t i = 0; i < race->count; i++)
        if (ip_equal_with_port(&race->attempts[i].route.remote, remote))
            return true;
    return false;
}

static bool needs_new_plan(const struct race *race, const struct lookup_result *result)
{
    if (!takes_any_route(race))
        return race->count == 0;
    for (size_t i = 0; i < result->count; i++)
        if (!has_route_to(race, &result->addresses[i]))
            return true;
    return false;
}

/* A name may not resolve yet, or may move, as a pod's does. So the lookup is repeated. */
static uint64_t resolve(struct race *race, uint64_t now)
{
    if (!race->lookup && now >= race->next_lookup) {
        race->lookup = lookup_start(&race->name);
        race->next_lookup = now + RETRY_INTERVAL;
    }
    struct lookup_result result;
    if (lookup_finish(&race->lookup, &result)) {
        race->lookup_failure = result.failure;
        race->resolved = true;
        if (needs_new_plan(race, &result))
            plan(race, &result);
    }
    return race->lookup ? next_poll(race->created, now) : race->next_lookup;
}

/* ---- Waiting for its turn ---- */

static struct race *shift_race(struct list *queue)
{
    return CONTAINER_OF(list_shift(queue), struct race, queue_node);
}

/* After a break the peer's own timeout is running too, so a reconnect goes before all others. */
static bool is_urgent(const struct race *race)
{
    return race->connection->state == CONNECTION_RECONNECTING;
}

static void wait_for_descriptor(struct race *race)
{
    struct list *const starved = &race->connection->connector->starved_races;
    race->phase = RACE_STARVED;
    list_append(is_urgent(race) ? starved->next : starved, &race->queue_node);
}

void races_admit(struct connector *connector)
{
    while (!list_empty(&connector->starved_races) && eviction_has_room(connector, 1)) {
        struct race *const race = shift_race(&connector->starved_races);
        race->phase = RACE_RUNNING;
        step(race, clock_now());
    }
}

static void fill_window(struct host *host, uint64_t now)
{
    while (!list_empty(&host->queued_races) && host->races < MAX(host->window, HOST_WINDOW)) {
        struct race *const race = shift_race(&host->queued_races);
        race->in_window = true;
        host->races++;
        host->stalled_at = now + 2 * RETRY_INTERVAL;
        wait_for_descriptor(race);
    }
    if (list_empty(&host->queued_races))
        host->window = HOST_WINDOW;
    else
        set_timer(host->connector, &host->pace_timer, host->stalled_at);
}

void host_on_pace_timer(struct timer *timer, uint64_t now)
{
    struct host *const host = CONTAINER_OF(timer, struct host, pace_timer);
    if (time_stopped(host->stalled_at, now))
        host->stalled_at = now + 2 * RETRY_INTERVAL;
    if (now >= host->stalled_at && host->races >= host->window)
        host->window = 2 * host->races;
    fill_window(host, now);
    races_admit(host->connector);
}

/* ---- Running ---- */

/* The session goes on by another route, so no error would ever name this one's MTU. */
static void warn_of_mtu(const struct race *race)
{
    struct connector *const connector = race->connection->connector;
    for (size_t i = 0; i < race->count && !connector->warned_of_mtu; i++) {
        connector->warned_of_mtu = attempt_suggests_mtu(&race->attempts[i]);
        if (connector->warned_of_mtu)
            LOG(connector->base, WARN,
                "the route to %s by %s passes the handshake, but not large packets. Its MTU is the "
                "suspect: give both ends and all between them the same.",
                name_of(race->connection).text, ip_phrase(&race->attempts[i].route.remote).text);
    }
}

static void warn_of_stopped_peer(const struct race *race, uint64_t now)
{
    struct connector *const connector = race->connection->connector;
    if (connector->warned_of_stopped_peer || race->purpose != PURPOSE_PRIMARY ||
        race_resumes(race) || now - race->created < time_allowed(race))
        return;
    connector->warned_of_stopped_peer = true;
    const struct phrase name = name_of(race->connection),
                        time = duration_phrase(now - race->created);
    if (race_was_told_to_wait(race))
        LOG(connector->base, WARN,
            "%s has kept this endpoint waiting for %s, since its program has not added it. Set "
            "connect_timeout to give up.",
            name.text, time.text);
    else
        LOG(connector->base, WARN,
            "%s has not answered for %s, although its address takes connections. It is waited for. "
            "Check whether it is stopped or computes with keeper=off, or set connect_timeout to "
            "give up.",
            name.text, time.text);
}

static void give_up(struct race *race, uint64_t now)
{
    char why[ERROR_TEXT_MAX];
    struct text text = text_in(why, sizeof why);
    struct connection *const connection = race->connection;
    const struct connect_events *const up = connection->connector->up;
    const int status = race->purpose == PURPOSE_PRIMARY ? race_report(race, now, &text) : WEFT_OK;
    if (race->purpose == PURPOSE_BETTER_ROUTE || race->purpose == PURPOSE_RAIL)
        warn_of_mtu(race);
    race_stop(connection);
    if (status != WEFT_OK)
        up->unreachable(connection->session, status, why);
    else if (!connection->link)
        up->detached(connection->session, was_closed_locally(connection));
}

/* Only time in which the peer could have been found counts. So the race's times move on by the time
 * that it was paused, or that this process was stopped. */
static void pause_clock(struct race *race, uint64_t now)
{
    const uint64_t paused = race->paused_at ? now - race->paused_at : time_stopped(race->due, now);
    race->created += time_stopped(race->due, now);
    race->deadline += paused;
    race->found_at += paused;
    race->half_time += time_stopped(race->due, now);
    race->started += race->started ? paused : 0;
}

/* Returns when it next has something to do. */
static uint64_t run(struct race *race, uint64_t now)
{
    const struct connection *const connection = race->connection;
    connector_check_addresses(connection->connector);
    if (race->started && race->planned_changes != connection->connector->renumbering.changes &&
        takes_any_route(race) && race_count_tries(race, STAGE_HELLO_SENT) == 0)
        plan(race, NULL);
    if (!race->started) {
        if (!plan(race, NULL))
            return now + ATTEMPT_DELAY;
        race->started = now;
        race->half_time = now + (race->deadline - now) / 2;
    }
    const uint64_t next_lookup = race->name.port ? resolve(race, now) : NEVER;
    /* The peer tells sessions apart by GUID, so an earlier one with it must end first. */
    if (!guid_is_blank(&connection->guid) &&
        connection_find(connection->connector, &connection->guid) != connection)
        return now + ATTEMPT_DELAY;
    const uint64_t next_try = waves_step(race, now);
    return MIN(next_lookup, next_try);
}

/* Queues it once it has an address. Returns when it next has something to do. */
static uint64_t prepare(struct race *race, uint64_t now)
{
    struct connection *const connection = race->connection;
    if (directory_lacks(connection))
        race->lookup_failure = directory_fetch(connection);
    if (directory_lacks(connection) || !host_of(connection))
        return next_poll(race->created, now);
    if (is_urgent(race) || !connection->listens) {
        wait_for_descriptor(race);
    } else {
        race->phase = RACE_QUEUED;
        list_append(&connection->host->queued_races, &race->queue_node);
        fill_window(connection->host, now);
    }
    return NEVER;
}

static void step(struct race *race, uint64_t now)
{
    /* A round of timers has read the clock once, perhaps before this race began. */
    now = MAX(now, race->created);
    pause_clock(race, now);
    const uint64_t due = race->phase == RACE_NEW                               ? prepare(race, now)
                         : race->phase == RACE_RUNNING && now < race->deadline ? run(race, now)
                                                                               : NEVER;
    race_assess(race, now);
    race->paused_at = race_is_paused(race) ? now : 0;
    if (race->paused_at)
        warn_of_stopped_peer(race, now);
    race->give_up_at = race->paused_at ? NEVER : race_give_up_time(race);
    /* Even with nothing to do it steps regularly, so that a missed step shows a stopped process. */
    race->due = MAX(MIN(MIN(due, now + STOP_CHECK_INTERVAL), race->give_up_at), now);
    if (now >= race->give_up_at)
        give_up(race, now);
    else
        set_timer(race->connection->connector, &race->timer, race->due);
}

static void on_timer(struct timer *timer, uint64_t now)
{
    struct race *const race = CONTAINER_OF(timer, struct race, timer);
    struct connector *const connector = race->connection->connector;
    /* Between tries, requeue behind other races, or silent hosts would hold all descriptors. */
    if (race->phase == RACE_RUNNING && !is_urgent(race) && !list_empty(&connector->starved_races) &&
        race_count_tries(race, STAGE_CONNECTING) == 0)
        wait_for_descriptor(race);
    step(race, now);
    races_admit(connector);
}

bool race_start(struct connection *connection, enum purpose purpose)
{
    struct connector *const connector = connection->connector;
    race_stop(connection);
    struct race *const race = connection->race =
        pool_allocate(&connector->base->pool, sizeof *race);
    if (!race)
        return false;
    *race = (struct race){connection, purpose, .created = clock_now(), .local.race = race};
    race->deadline = race->give_up_at = race->created + time_allowed(race);
    race->due = race->created;
    race->local.provider = purpose == PURPOSE_PRIMARY ? connector->local : NULL;
    list_init(&race->queue_node);
    timer_init(&race->timer, on_timer);
    set_timer(connector, &race->timer, race->created);
    return true;
}

void race_stop(struct connection *connection)
{
    struct race *const race = connection->race;
    if (!race)
        return;
    if (race->local.wireup)
        wireup_end(race->local.wireup);
    end_attempts(race);
    lookup_release(race->lookup);
    list_remove(&race->queue_node);
    stop_timer(connection->connector, &race->timer);
    if (race->in_window) {
        connection->host->races--;
        if (!list_empty(&connection->host->queued_races))
            set_timer(connection->connector, &connection->host->pace_timer, 0);
    }
    pool_release(&connection->connector->base->pool, race, sizeof *race);
    connection->race = NULL;
}

void race_won(struct connection *connection, const struct attempt *winner)
{
    const struct race *const race = connection->race;
    struct host *const host = connection->host;
    if (winner && winner->provider == connection->connector->ip) {
        host->reach = HOST_DIRECT;
        host->winner = winner->route.remote;
        host->winner_device = winner->device;
    } else if (winner && winner->provider == connection->connector->relay) {
        host->reach = HOST_BY_RELAY;
    } else if (!winner && race && race->requested && host->reach != HOST_DIRECT) {
        host->reach = HOST_CONNECTS_BACK;
    }
    race_stop(connection);
}
