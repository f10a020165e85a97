/* Which of a race's attempts start when. They start in waves that double in size, so that even
 * dozens of dead addresses cost only a few intervals. */
#include "connect/wireup.h"

/* Before the next wave, if a hello has been sent already or the next addresses are also our own. */
#define LONG_ATTEMPT_DELAY (10 * ATTEMPT_DELAY)

/* Whether a handshake that is under way is waited for. Half of the time is kept for other routes,
 * and after a break all of it, since the peer may have moved. */
static bool waits_for_handshake(const struct race *race, uint64_t now)
{
    return now < race->half_time && race->connection->state != CONNECTION_RECONNECTING;
}

/* Whether the peer's host has taken our hello at the address where it has answered before. The peer
 * is then only busy, and further tries would slow it more. */
static bool is_peer_busy(const struct race *race, uint64_t now)
{
    const struct connection *const connection = race->connection;
    for (size_t i = 0; i < race->launched && waits_for_handshake(race, now); i++)
        if (live_stage(&race->attempts[i]) >= STAGE_HELLO_SENT &&
            host_has_winner(connection->host, &race->attempts[i].route.remote,
                            race->attempts[i].device))
            return true;
    return false;
}

bool race_has_sent_hello(const struct race *race, uint64_t now)
{
    bool sent = live_stage(&race->local) >= STAGE_HELLO_SENT;
    for (size_t i = 0; i < race->launched; i++)
        sent |= live_stage(&race->attempts[i]) >= STAGE_HELLO_SENT &&
                race->attempts[i].priority < PRIORITY_SILENT;
    return sent && race->purpose == PURPOSE_PRIMARY && waits_for_handshake(race, now);
}

static enum stage furthest_stage(const struct race *race)
{
    enum stage furthest = STAGE_NONE;
    for (size_t i = 0; i < race->launched; i++)
        furthest = MAX(furthest, live_stage(&race->attempts[i]));
    return furthest;
}

static uint64_t next_wave_at(const struct race *race, uint64_t now)
{
    const struct connection *const connection = race->connection;
    const enum stage stage = furthest_stage(race);
    const enum priority next = race->launched < race->count
                                   ? race->attempts[race->launched].priority
                                   : PRIORITY_NOT_SELECTED;
    if (next == PRIORITY_NOT_SELECTED)
        return NEVER;
    if (next == PRIORITY_RELAY && race->name.port && !race->resolved)
        return race->started + REPLY_TIMEOUT;
    if (stage == STAGE_NONE || !takes_any_route(race) || is_relayed(connection))
        return race->last_wave;
    if (stage >= STAGE_HELLO_SENT)
        return is_peer_busy(race, now)
                   ? NEVER
                   : race->last_wave +
                         (next == PRIORITY_RELAY ? REPLY_TIMEOUT : LONG_ATTEMPT_DELAY);
    if (connection->host->reach == HOST_BY_RELAY)
        return race->last_wave;
    if (next == PRIORITY_RELAY)
        return race->last_wave + FALLBACK_DELAY;
    /* At an address that this host has too, some other process is the likeliest to answer. */
    return race->last_wave + (next == PRIORITY_OWN_ADDRESS ? LONG_ATTEMPT_DELAY : ATTEMPT_DELAY);
}

/* A wave holds attempts of one group only. */
static enum priority group_of(const struct attempt *attempt)
{
    if (attempt->priority >= PRIORITY_RELAY)
        return attempt->priority;
    return attempt->priority >= PRIORITY_OWN_ADDRESS ? PRIORITY_OWN_ADDRESS : PRIORITY_DIRECT;
}

static void launch_wave(struct race *race, uint64_t now)
{
    const enum priority group = group_of(&race->attempts[race->launched]);
    race->wave_size =
        furthest_stage(race) != STAGE_NONE && group != PRIORITY_RELAY ? race->wave_size * 2 : 1;
    race->last_wave = now;
    for (size_t i = 0; i < race->wave_size && race->launched < race->count &&
                       group_of(&race->attempts[race->launched]) == group;
         i++)
        attempt_step(&race->attempts[race->launched++], now);
}

/* A peer that has answered on no route may still be able to connect to us. */
static uint64_t ask_to_connect_back(struct race *race, uint64_t now)
{
    const struct connection *const connection = race->connection;
    bool on_another_host = race->count == 0;
    for (size_t i = 0; i < race->count; i++)
        on_another_host |= !ip_is_loopback(&race->attempts[i].route.remote);
    if (race->purpose != PURPOSE_PRIMARY || connection->server || !connection->connector->port ||
        !on_another_host || race_count_tries(race, STAGE_HELLO_SENT) > 0)
        return NEVER;
    const bool may_answer = race_count_tries(race, STAGE_CONNECTING) > 0 &&
                            connection->host->reach != HOST_CONNECTS_BACK;
    const uint64_t due = race->requests ? race->last_request + RETRY_INTERVAL
                                        : race->started + (may_answer ? FALLBACK_DELAY : 0);
    if (now < due)
        return due;
    race->requested |= connect_back_ask(connection, race->requests++);
    race->last_request = now;
    return now + RETRY_INTERVAL;
}

/* A peer that is connecting to us is left to finish, so that the pair connects only once. A hello
 * alone may be a replay, and counts only for a while. */
bool race_defers_to_peer(const struct race *race, uint64_t now)
{
    const struct connection *const connection = race->connection;
    return race->purpose == PURPOSE_PRIMARY && waits_for_handshake(race, now) &&
           race_count_tries(race, STAGE_HELLO_SENT) == 0 &&
           wireup_is_incoming_from(connection->connector, &connection->guid,
                                   now >= race->started + REPLY_TIMEOUT);
}

uint64_t waves_step(struct race *race, uint64_t now)
{
    enum { LOCAL_TRIES = 4 };
    struct attempt *const local = &race->local;
    uint64_t due = NEVER;
    if (race_defers_to_peer(race, now))
        return race->half_time;
    /* Shared memory is worth waiting for, unless the peer keeps hanging up on it. */
    if (local->provider && !guid_is_blank(&race->connection->guid)) {
        due = attempt_step(local, now);
        if (!attempt_is_final(local) && (local->tries < LOCAL_TRIES || local->error == EAGAIN ||
                                         attempt_was_told_to_wait(local)))
            return due;
    }
    while (next_wave_at(race, now) <= now)
        launch_wave(race, now);
    /* On a first connect, a port that was closed is unlikely to beat a handshake that has begun. */
    const bool skips_closed = !race_resumes(race) && furthest_stage(race) >= STAGE_HELLO_SENT;
    for (size_t i = 0; i < race->launched && !is_peer_busy(race, now); i++) {
        if (skips_closed && race->attempts[i].error == ECONNREFUSED && !race->connection->server)
            continue;
        const uint64_t retry_at = attempt_step(&race->attempts[i], now);
        due = MIN(due, retry_at);
    }
    const uint64_t next_request = ask_to_connect_back(race, now);
    return MIN(MIN(due, next_request), next_wave_at(race, now));
}
