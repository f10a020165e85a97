/* Failure detection: which routes are of no more use, and how long the peer is still waited for.
 * The table is at the end. A refusal or a reset proves nothing, since a firewall or a restarting
 * proxy looks the same. */
#include "connect/race.h"

/* ---- One attempt ---- */

/* The intended peer answered, and refused this endpoint. */
static bool was_denied(const struct attempt *attempt)
{
    const enum refusal_reason reason = attempt->refusal.reason;
    return reason == REFUSAL_KEY || reason == REFUSAL_VERSION || reason == REFUSAL_FEATURE ||
           reason == REFUSAL_PROVIDER || reason == REFUSAL_DECLINED;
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

static bool has_failed(const struct attempt *attempt)
{
    return attempt->tries > (attempt->wireup ? 1U : 0U) && live_stage(attempt) < STAGE_HELLO_SENT;
}

static bool found_port_closed(const struct attempt *attempt)
{
    return has_failed(attempt) && attempt->priority != PRIORITY_RELAY &&
           attempt->error == ECONNREFUSED;
}

static bool found_another_process(const struct attempt *attempt)
{
    return has_failed(attempt) && attempt->priority != PRIORITY_RELAY &&
           attempt->refusal.reason == REFUSAL_WRONG_PEER;
}

/* A single answer that makes no sense may have been weft's, and altered on the way. */
static bool found_other_service(const struct attempt *attempt)
{
    enum { GARBLED_MAX = 4 };
    return attempt->garbled >= GARBLED_MAX && attempt->garbled == attempt->tries;
}

static bool is_unroutable(const struct attempt *attempt)
{
    return has_failed(attempt) &&
           (attempt->error == ENETUNREACH || attempt->error == EHOSTUNREACH ||
            attempt->error == EADDRNOTAVAIL);
}

/* An address that this host has too most likely leads here, unless the peer has no other. */
static bool may_lead_to_peer(const struct attempt *attempt)
{
    return attempt->priority != PRIORITY_OWN_ADDRESS ||
           attempt->race->attempts[0].priority == PRIORITY_OWN_ADDRESS;
}

/* No firewall or proxy stands before the local socket, which is named after the GUID. */
static bool is_absent_from_this_host(const struct race *race)
{
    const struct connection *const connection = race->connection;
    return found_port_closed(&race->local) &&
           strcmp(connection->host_name, connection->connector->identity.host) == 0;
}

bool attempt_was_told_to_wait(const struct attempt *attempt)
{
    return attempt->refusal.reason == REFUSAL_WAIT;
}

bool race_was_told_to_wait(const struct race *race)
{
    return attempt_was_told_to_wait(&race->local) || any_attempt(race, attempt_was_told_to_wait);
}

static bool local_attempt_is_final(const struct attempt *local)
{
    if (attempt_was_told_to_wait(local))
        return false;
    /* A process that is ending may still take a connection. The next try finds it gone. */
    if (is_local(local->race->connection))
        return found_port_closed(local);
    return local->stage < STAGE_HELLO_SENT && local->error != EAGAIN && local->error != EMFILE &&
           local->error != ETIMEDOUT && local->error != ENOMEM;
}

/* A server that is named by host:port may not have started yet, so it is tried until it answers. */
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
        return local_attempt_is_final(attempt);
    if (attempt->refusal.reason == REFUSAL_WRONG_PEER)
        return !race->connection->server || race_resumes(race);
    if (race->connection->server || race_resumes(race))
        return false;
    if (attempt->error == ECONNREFUSED)
        return attempt->priority == PRIORITY_OWN_ADDRESS && is_absent_from_this_host(race);
    return found_other_service(attempt) || attempt->error == EAFNOSUPPORT;
}

/* ---- What a race for the first link finds ---- */

/* The peer itself has refused, and no other route would change its answer. After a refusal for
 * want of a common provider, a gateway still might, since the relay is another provider. */
static bool is_denied_everywhere(const struct race *race)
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

/* Whether no route is left that might yet answer. A missing route may come up, so it is waited for,
 * unless the peer's host has answered on another. */
static bool all_routes_fail(const struct race *race)
{
    const struct connection *const connection = race->connection;
    const bool of_server = connection->server != NULL;
    bool answered = false, unroutable = false;
    if (race->local.tries > 0 && !attempt_is_final(&race->local))
        return false;
    /* A peer that does not listen may still connect to us, if we do. */
    if (race->count == 0)
        return !connection->listens && !connection->connector->port && connection->address;
    if (is_denied_everywhere(race))
        return true;
    if (!of_server && race->name.port && (!race->resolved || race->lookup_failure))
        return false;
    for (size_t i = 0; i < race->count; i++) {
        const struct attempt *const attempt = &race->attempts[i];
        if (attempt_is_final(attempt) || (!of_server && found_port_closed(attempt)))
            answered |= attempt->tries > 0 && attempt->error != EAFNOSUPPORT &&
                        (may_lead_to_peer(attempt) || was_denied(attempt));
        else if (is_unroutable(attempt) || (of_server && !attempt->wireup && attempt->tries > 0))
            unroutable = true;
        else
            return false;
    }
    return answered || (!of_server && !unroutable);
}

static bool may_open_again(const struct attempt *attempt)
{
    return found_port_closed(attempt) && !attempt_is_final(attempt);
}

/* Nor will a port open again, or the peer connect back. */
static bool all_routes_fail_for_good(const struct race *race)
{
    return all_routes_fail(race) && (any_attempt(race, was_denied) || race->connection->server ||
                                     (!any_attempt(race, may_open_again) && !race->requested));
}

/* ---- What a race for a later link finds ---- */

static bool kernel_saw_exit(const struct race *race)
{
    const struct connection *const connection = race->connection;
    return process_has_ended(connection->local_pid) ||
           (is_local(connection) && connection->listens && found_port_closed(&race->local));
}

static bool was_told_of_exit(const struct attempt *attempt)
{
    return attempt->priority == PRIORITY_RELAY && attempt->error == ESRCH;
}

/* A gateway knows a server by a name that an earlier process may have had. */
static bool gateway_saw_exit(const struct race *race)
{
    return !race->connection->server && any_attempt(race, was_told_of_exit);
}

/* A peer that we have never heard from may only have missed our first attach. */
static bool was_declined(const struct attempt *attempt)
{
    return attempt->refusal.reason == REFUSAL_DECLINED ||
           (attempt_was_told_to_wait(attempt) &&
            status_of(attempt->race->connection).heard_epoch != 0);
}

/* Only an endpoint that has no session with us decides whether to accept us. */
static bool declines_us(const struct race *race)
{
    return was_declined(&race->local) || any_attempt(race, was_declined);
}

/* An advertised port may share its address with one that never led to the peer. */
static bool takes_last_route(const struct attempt *attempt)
{
    const struct connection *const connection = attempt->race->connection;
    const struct active_route *const route = &connection->route;
    return !is_local(connection) && !is_relayed(connection) &&
           ip_equal(&attempt->route.remote, &route->remote) &&
           (!route->initiated || ip_port(&attempt->route.remote) == ip_port(&route->remote));
}

/* A link that came from an address of this host may have come out of a tunnel. */
static bool found_successor(const struct attempt *attempt)
{
    return takes_last_route(attempt) && found_another_process(attempt) &&
           (attempt->race->connection->route.initiated ||
            attempt->priority != PRIORITY_OWN_ADDRESS);
}

static bool has_successor(const struct race *race)
{
    return any_attempt(race, found_successor) && race_count_tries(race, STAGE_HELLO_SENT) == 0;
}

static bool found_last_route_closed(const struct attempt *attempt)
{
    return takes_last_route(attempt) &&
           (found_port_closed(attempt) || found_another_process(attempt));
}

static bool address_refuses(const struct race *race)
{
    return any_attempt(race, found_last_route_closed);
}

/* Proxies are common before a server that is named by host:port. */
static bool closed_without_goodbye(const struct race *race)
{
    return was_closed_by_peer(race->connection) && !race->connection->server;
}

/* After a reset, a peer that does not listen would connect to us at once. */
static bool stays_away(const struct race *race)
{
    const struct connection *const connection = race->connection;
    return !connection->listens && connection->error != ETIMEDOUT &&
           !connection_is_evicted(connection);
}

/* ---- The table ---- */

/* The first row that holds decides. If none does, the race has its whole timeout. */
static const struct finding findings[] = {
    {all_routes_fail_for_good, FIRST_LINK, WAIT_NONE},
    {gateway_saw_exit, FIRST_LINK, WAIT_NONE},
    {all_routes_fail, FIRST_LINK, WAIT_REFUSAL_TIMEOUT},

    {kernel_saw_exit, LATER_LINK, WAIT_NONE, "its process has ended"},
    {gateway_saw_exit, LATER_LINK, WAIT_NONE, "its process has ended, as its gateway reports"},
    {declines_us, LATER_LINK, WAIT_NONE, "it has given this endpoint up, and refuses it now"},
    {has_successor, LATER_LINK, WAIT_FOR_OTHER_ROUTES,
     "its process has ended, and another answers at its address"},
    {address_refuses, LATER_LINK, WAIT_REFUSAL_TIMEOUT, "its address has refused connections"},
    {closed_without_goodbye, LATER_LINK, WAIT_REFUSAL_TIMEOUT,
     "its connection was closed, and no new one has come about"},
    {stays_away, LATER_LINK, WAIT_REFUSAL_TIMEOUT, "it does not listen, and has not reconnected"},
};

void race_assess(struct race *race, uint64_t now)
{
    const struct finding *const before = race->finding;
    race->finding = NULL;
    if (race->purpose != PURPOSE_PRIMARY || !race->started)
        return;
    for (size_t i = 0; i < COUNT_OF(findings) && !race->finding; i++)
        if ((findings[i].when == LATER_LINK) == race_resumes(race) && findings[i].holds(race))
            race->finding = &findings[i];
    if (race->finding && (!before || before->wait != race->finding->wait))
        race->found_at = now;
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
    return waits && !address_refuses(race);
}

/* Between two tries too, since each has only handshake_timeout. */
static bool has_unanswered_hello(const struct attempt *attempt)
{
    return may_lead_to_peer(attempt) && attempt->stage == STAGE_HELLO_SENT &&
           (attempt->wireup || attempt->error == ETIMEDOUT);
}

static bool speaks_against_peer(const struct attempt *attempt)
{
    return may_lead_to_peer(attempt) && (found_port_closed(attempt) || was_denied(attempt));
}

/* The local socket is named after the GUID, so only the peer takes connections there. */
static bool local_peer_is_stopped(const struct race *race)
{
    const struct attempt *const local = &race->local;
    return local->wireup ? local->stage < STAGE_AUTHENTICATED
                         : local->error == EAGAIN || local->error == ETIMEDOUT;
}

/* A scheduler does not stop all of a job's hosts at once. But what stays mute over IP may also be a
 * proxy with nothing behind it, so the deadline moves no further than join_timeout. */
static bool rank_may_be_stopped(const struct race *race)
{
    const struct connection *const connection = race->connection;
    return (connection->rank.known || status_of(connection).rank != WEFT_NO_RANK) &&
           race->deadline < race->created + connection->connector->base->settings.join_timeout &&
           any_attempt(race, has_unanswered_hello) && !any_attempt(race, speaks_against_peer);
}

/* A limit that the user has set always holds. */
static bool waits_for_stopped_new_peer(const struct race *race)
{
    const struct connection *const connection = race->connection;
    const bool stopped =
        (local_peer_is_stopped(race) || rank_may_be_stopped(race)) && !connection->server;
    return (stopped || race_was_told_to_wait(race)) && race->phase == RACE_RUNNING &&
           settings_source(&connection->connector->base->settings, "connect_timeout") ==
               SOURCE_DEFAULT;
}

/* A first connect does not pause in a queue, so that it ends within connect_timeout even there. */
bool race_is_paused(const struct race *race)
{
    const bool queued = race->phase == RACE_QUEUED || race->phase == RACE_STARVED;
    if (race->finding && race->finding->wait == WAIT_NONE)
        return false;
    if (race->purpose == PURPOSE_PRIMARY && !race_resumes(race))
        return waits_for_stopped_new_peer(race);
    if (queued && (race->launched == 0 || any_attempt(race, attempt_was_hung_up)))
        return true;
    return race->purpose == PURPOSE_PRIMARY && waits_for_stopped_peer(race);
}

static uint64_t time_to_wait(const struct race *race)
{
    const struct connection *const connection = race->connection;
    const uint64_t refusal_timeout = connection->connector->base->settings.refusal_timeout;
    if (race->finding->wait != WAIT_REFUSAL_TIMEOUT)
        return race->finding->wait == WAIT_NONE ? 0 : FALLBACK_DELAY;
    /* An evicted peer whose firewall has always refused us returns by itself, but seldom. */
    if (connection_is_evicted(connection) && !connection->route.initiated &&
        connection->host->reach != HOST_DIRECT && !connection->connector->connect_back.broker)
        return connection->connector->base->settings.peer_timeout;
    /* A peer that is asked to connect back may have to wait for room. */
    const bool asked = race->requested && connection->state != CONNECTION_RECONNECTING;
    return MAX(refusal_timeout, asked ? REPLY_TIMEOUT : 0);
}

/* A port that was closed may have fallen silent since, as a try that is under way will show. */
static bool may_change_finding(const struct attempt *attempt)
{
    const struct race *const race = attempt->race;
    if (live_stage(attempt) == STAGE_AUTHENTICATED)
        return race_resumes(race);
    return race->finding->wait == WAIT_REFUSAL_TIMEOUT && attempt->wireup &&
           found_port_closed(attempt) && (!race_resumes(race) || takes_last_route(attempt));
}

uint64_t race_give_up_time(const struct race *race)
{
    if (race->phase == RACE_FINISHED || (race->phase == RACE_NEW && race->lookup_failure))
        return 0;
    if (!race->started)
        return race->deadline;
    if (race->purpose == PURPOSE_PRIMARY)
        return !race->finding || may_change_finding(&race->local) ||
                       any_attempt(race, may_change_finding)
                   ? race->deadline
                   : MIN(race->deadline, race->found_at + time_to_wait(race));
    bool all_final = !race->name.port || (race->resolved && race->count > 0);
    for (size_t i = 0; i < race->count; i++)
        all_final &= attempt_is_final(&race->attempts[i]);
    return all_final ? 0 : race->deadline;
}
