/* Failure detection: which routes are of no more use, and how long the peer is still waited for. */
#include "connect/race.h"

/* How long a peer that seems to have ended may yet connect to us, or answer on another route. */
#define GRACE_PERIOD (600 * MILLISECOND)

/* The intended peer answered, and refused this endpoint. */
static bool was_denied(const struct attempt *attempt)
{
    const enum refusal_reason reason = attempt->refusal.reason;
    return reason == REFUSAL_KEY || reason == REFUSAL_VERSION || reason == REFUSAL_FEATURE ||
           reason == REFUSAL_PROVIDER;
}

static bool was_denied_by_gateway(const struct attempt *attempt)
{
    return attempt->priority == PRIORITY_RELAY &&
           (attempt->error == EKEYREJECTED || attempt->error == EPROTONOSUPPORT);
}

static bool any_attempt(const struct race *race, bool (*fits)(const struct attempt *))
{
    for (size_t i = 0; i < race->count; i++)
        if (fits(&race->attempts[i]))
            return true;
    return false;
}

bool race_was_denied(const struct race *race)
{
    return any_attempt(race, was_denied) || any_attempt(race, was_denied_by_gateway);
}

/* The port is closed, or another process has it. */
static bool found_peer_absent(const struct attempt *attempt)
{
    return !attempt->wireup && attempt->priority != PRIORITY_RELAY &&
           (attempt->error == ECONNREFUSED || attempt->refusal.reason == REFUSAL_WRONG_PEER);
}

/* An address exists only once its endpoint listens, so a closed port will stay closed. But a server
 * that is named by host:port may not have started yet, and a firewall that has just cut a session
 * off may open again. */
bool attempt_is_final(const struct attempt *attempt)
{
    const struct race *const race = attempt->race;
    if (attempt->priority == PRIORITY_NOT_SELECTED)
        return true;
    if (attempt->wireup || attempt->tries == 0)
        return false;
    if (was_denied(attempt) || race->purpose != PURPOSE_PRIMARY)
        return true;
    if (attempt->priority == PRIORITY_RELAY)
        return was_denied_by_gateway(attempt) && !race_resumes(race);
    if (attempt == &race->local)
        return attempt->stage < STAGE_HELLO_SENT && attempt->error != EAGAIN &&
               attempt->error != EMFILE && attempt->error != ETIMEDOUT && attempt->error != ENOMEM;
    if (attempt->refusal.reason == REFUSAL_WRONG_PEER)
        return !race->connection->server || race_resumes(race);
    return !race->connection->server && !race_resumes(race) &&
           (found_peer_absent(attempt) || attempt->refusal.reason == REFUSAL_GARBLED ||
            attempt->error == EPROTO || attempt->error == EAFNOSUPPORT);
}

/* ---- The first link ---- */

static bool is_unroutable(const struct attempt *attempt)
{
    return !attempt->wireup && attempt->tries > 0 &&
           (attempt->error == ENETUNREACH || attempt->error == EHOSTUNREACH ||
            attempt->error == EADDRNOTAVAIL);
}

/* The peer itself has refused, and no other route would change its answer. After a refusal for
 * want of a common provider, a gateway still might, since the relay is another provider. */
static bool is_refused_everywhere(const struct race *race)
{
    bool no_provider = false, may_relay = false;
    for (size_t i = 0; i < race->count; i++) {
        const struct attempt *const attempt = &race->attempts[i];
        if (attempt->priority == PRIORITY_RELAY && was_denied(attempt))
            return true;
        may_relay |= attempt->priority == PRIORITY_RELAY;
        no_provider |= attempt->refusal.reason == REFUSAL_PROVIDER;
    }
    return no_provider && !may_relay;
}

/* Whether retrying is useless. A missing route may yet come up, so it is waited for, unless the
 * peer's host has answered on another. An answer at an address that this host has too may come from
 * this host, so it counts only if the peer has no other address. */
static bool cannot_succeed(const struct race *race)
{
    const bool of_server = race->connection->server != NULL;
    bool answered = false, unroutable = false;
    if (is_refused_everywhere(race))
        return true;
    if (!of_server && race->name.port && (!race->resolved || race->lookup_failure))
        return false;
    for (size_t i = 0; i < race->count; i++) {
        const struct attempt *const attempt = &race->attempts[i];
        if (attempt_is_final(attempt))
            answered |= attempt->tries > 0 && attempt->error != EAFNOSUPPORT &&
                        (attempt->priority != PRIORITY_OWN_ADDRESS ||
                         race->attempts[0].priority == PRIORITY_OWN_ADDRESS || was_denied(attempt));
        else if (is_unroutable(attempt) || (of_server && !attempt->wireup && attempt->tries > 0))
            unroutable = true;
        else
            return false;
    }
    return answered || (!of_server && !unroutable);
}

static uint64_t give_up_connecting_at(const struct race *race)
{
    const struct connection *const connection = race->connection;
    const bool trying_local = race->local.tries > 0 && !attempt_is_final(&race->local);
    /* A peer that does not listen may still connect to us, if we do. */
    const bool neither_listens =
        !connection->listens && !connection->connector->port && connection->address;
    if (trying_local || !(race->count > 0 ? cannot_succeed(race) : neither_listens))
        return race->deadline;
    const bool may_connect_back = race->requested && !any_attempt(race, was_denied);
    return may_connect_back ? MIN(race->deadline, race->started + REPLY_TIMEOUT) : 0;
}

/* ---- A later link ---- */

/* Whether the address where the peer used to be now answers that it is not there. */
static bool has_left_its_port(const struct race *race)
{
    const struct connection *const connection = race->connection;
    const struct active_route *const route = &connection->route;
    if (is_local(connection))
        return race->local.tries > 0 && found_peer_absent(&race->local) && connection->listens;
    /* An advertised port may share its address with one that never led to the peer. */
    for (size_t i = 0; i < race->count && !is_relayed(connection); i++) {
        const ip_address *const remote = &race->attempts[i].route.remote;
        if (ip_equal(remote, &route->remote) && found_peer_absent(&race->attempts[i]) &&
            (!route->initiated || ip_port(remote) == ip_port(&route->remote)))
            return true;
    }
    return false;
}

/* After a reset, a peer that does not listen would connect to us at once. */
bool race_found_peer_gone(const struct race *race)
{
    const struct connection *const connection = race->connection;
    return connection->error != ETIMEDOUT &&
           (has_left_its_port(race) || (was_closed_by_peer(connection) && !connection->server) ||
            (!connection->listens && !connection_is_evicted(connection)));
}

/* A peer's kernel has taken our hello, so the peer is only stopped or busy. */
static bool waits_for_stopped_peer(const struct race *race)
{
    const struct attempt *const local = &race->local;
    bool waits = local->wireup ? local->stage < STAGE_AUTHENTICATED : local->error == EAGAIN;
    for (size_t i = 0; i < race->count; i++) {
        const struct attempt *const attempt = &race->attempts[i];
        waits |= live_stage(attempt) == STAGE_HELLO_SENT &&
                 (attempt->priority != PRIORITY_OWN_ADDRESS ||
                  ip_equal(&attempt->route.remote, &race->connection->route.remote));
    }
    return waits && !has_left_its_port(race);
}

/* A first connect never pauses, so it ends within connect_timeout even if it stays queued. */
bool race_is_paused(const struct race *race)
{
    const bool queued = race->phase == RACE_QUEUED || race->phase == RACE_STARVED;
    if (race->purpose == PURPOSE_PRIMARY && !race_resumes(race))
        return false;
    if (queued && (race->launched == 0 || any_attempt(race, attempt_was_hung_up)))
        return true;
    return race->purpose == PURPOSE_PRIMARY && waits_for_stopped_peer(race);
}

static uint64_t give_up_reconnecting_at(const struct race *race)
{
    const struct connection *const connection = race->connection;
    if (race->local.wireup || race_count_tries(race, STAGE_AUTHENTICATED) > 0 ||
        !race_found_peer_gone(race))
        return race->deadline;
    if (has_left_its_port(race) &&
        (was_closed_by_peer(connection) || is_local(connection) || status_of(connection).leaving))
        return 0;
    /* A firewall that rejects looks the same, and an evicted peer may have to wait for room. */
    const bool may_connect_back =
        race->requested && connection_is_evicted(connection) && !connection->route.initiated;
    return MIN(race->deadline, race->started + (may_connect_back ? REPLY_TIMEOUT : GRACE_PERIOD));
}

uint64_t race_give_up_time(const struct race *race)
{
    if (race->phase == RACE_FINISHED || (race->phase == RACE_NEW && race->lookup_failure))
        return 0;
    if (!race->started)
        return race->deadline;
    if (race->purpose == PURPOSE_PRIMARY)
        return race_resumes(race) ? give_up_reconnecting_at(race) : give_up_connecting_at(race);
    bool all_final = !race->name.port || (race->resolved && race->count > 0);
    for (size_t i = 0; i < race->count; i++)
        all_final &= attempt_is_final(&race->attempts[i]);
    return all_final ? 0 : race->deadline;
}
