/* A connection's state machine. The table is at the end.
 *
 * When any link of a connection fails, all are closed and it connects afresh. That takes a
 * millisecond, and makes one case of a reset, a dead rail, a failed fabric and an eviction. */
#include <stdlib.h>

#include "connect/wireup.h"

static void wait_for(struct connection *connection, uint64_t delay)
{
    set_timer(connection->connector, &connection->timer, clock_now() + delay);
}

/* ---- Connecting ---- */

static bool connect_to_self(struct connection *connection)
{
    struct connector *const connector = connection->connector;
    const struct parameters parameters = {
        .session = 1,
        .epoch = connection->epoch + 1,
        .resume = status_of(connection).expected,
        .eager_limit = (uint32_t)connector->base->settings.eager_limit,
    };
    int error;
    struct link *const link =
        link_connect(providers_self(connector->providers), &(struct weft_route){0}, &error);
    if (link)
        connection_attach(connection,
                          &(struct attachment){link, NULL, &parameters, .offer_failure = ""});
    return link != NULL;
}

static bool try_to_connect(struct connection *connection)
{
    return connection_is_self(connection) ? connect_to_self(connection)
                                          : race_start(connection, PURPOSE_PRIMARY);
}

static void start_connecting(struct connection *connection)
{
    struct connector *const connector = connection->connector;
    char why[2 * sizeof(struct phrase)];
    if (try_to_connect(connection) ||
        (pool_spend_reserve(&connector->base->pool) && try_to_connect(connection)))
        return;
    snprintf(why, sizeof why, "gave up %s: this process is out of memory.",
             name_of(connection).text);
    connector->up->unreachable(connection->session, WEFT_ERR_PEER_LOST, why);
}

void connection_become_self(struct connection *connection)
{
    const struct identity *const self = &connection->connector->identity;
    race_stop(connection);
    connection_set_guid(connection, &self->guid);
    connection->rank = self->rank;
    start_connecting(connection);
}

static void reconnect(struct connection *connection)
{
    if (!connection->race)
        start_connecting(connection);
}

/* A peer that is about to send connects by itself, and so the pair connects only once. After the
 * wait this side connects anyway, or it would not notice that the peer has died. */
static void await_peer(struct connection *connection)
{
    if (connection->server || !connection->connector->port || connection_is_self(connection))
        connection_handle(connection, EVENT_CONNECT);
    else
        wait_for(connection, ATTEMPT_DELAY);
}

static void try_failback(struct connection *connection)
{
    if (connection->failback != PURPOSE_PRIMARY && !connection->race &&
        !status_of(connection).leaving && eviction_has_room(connection->connector, 2))
        race_start(connection, connection->failback);
}

/* ---- Losing its links ---- */

static void close_links(struct connection *connection, bool abrupt)
{
    if (!connection->link)
        return;
    connection->connector->up->detaching(connection->session);
    free(connection->route.phrase);
    connection->route.phrase = strdup(describe_link(connection->connector, connection->link).text);
    rails_close(connection, abrupt);
    if (connection->monitor)
        link_close(connection->monitor, abrupt);
    connection_close_link(connection, connection->link, abrupt);
    connection->link = connection->monitor = NULL;
    list_remove(&connection->lru_node);
    list_remove(&connection->failback_node);
    LIST_EACH (node, &connection->connector->incoming)
        CONTAINER_OF(node, struct wireup, node)->predates_close = true;
}

/* A race with an authenticated link goes on: the peer may have closed the old link for that one. */
static void detach(struct connection *connection, bool abrupt)
{
    const struct race *const race = connection->race;
    close_links(connection, abrupt);
    if (race && (race->purpose == PURPOSE_RAIL || !connection_is_authenticated(connection)))
        race_stop(connection);
    connection->connector->up->detached(connection->session, was_closed_locally(connection));
}

/* The peer takes an orderly close for the end of this process, so a broken link is reset. */
static void break_links(struct connection *connection)
{
    const struct session_status status = status_of(connection);
    /* On a link that the peer never used, an orderly close means only that it chose another. */
    if (connection->error == 0 && status.heard_epoch != connection->epoch)
        connection->error = ECONNRESET;
    connection->connector->counters.breaks += !status.leaving;
    detach(connection, !status.leaving || connection->error != 0);
}

static void await_last_data(struct connection *connection)
{
    wait_for(connection, 2 * ATTEMPT_DELAY);
}

/* ---- Eviction ---- */

/* Closing an unfenced link would fail the puts under way, so those get time to finish. */
static void await_close(struct connection *connection)
{
    const uint64_t peer_timeout = connection->connector->base->settings.peer_timeout;
    wait_for(connection, link_is_unfenced(connection->link) ? MAX(REPLY_TIMEOUT, peer_timeout / 2)
                                                            : REPLY_TIMEOUT);
}

/* If the peer cannot connect to us, we must reconnect often to collect its messages. */
static bool must_poll(const struct connection *connection)
{
    const struct connector *const connector = connection->connector;
    return (!connector->port && !connector->relay) || connect_back_depends_on(connection);
}

/* If that is only possible, we reconnect seldom, but before the peer would give us up. */
static uint64_t slow_poll_interval(const struct connection *connection)
{
    const uint64_t peer_timeout = connection->connector->base->settings.peer_timeout;
    return connect_back_may_be_hidden(connection) ? peer_timeout / 3 : NEVER;
}

static void plan_check(struct connection *connection)
{
    wait_for(connection, must_poll(connection)
                             ? RETRY_INTERVAL
                             : MIN(IDLE_INTERVAL, slow_poll_interval(connection)));
}

/* Nothing shows that an evicted peer has died, so we reconnect to one that is waited for.
 * Nor could it reconnect by itself, if our addresses have changed. */
static void check_evicted(struct connection *connection)
{
    plan_check(connection);
    if (!connection->race &&
        (must_poll(connection) || status_of(connection).awaited || renumber_must_tell(connection) ||
         clock_now() - connection->route.since >= slow_poll_interval(connection)))
        race_start(connection, PURPOSE_PRIMARY);
}

static void evict(struct connection *connection, bool abrupt)
{
    connection->connector->counters.evictions++;
    connection->error = 0;
    plan_check(connection);
    detach(connection, abrupt);
}

static void agree_to_evict(struct connection *connection)
{
    evict(connection, false);
}

/* The peer may have missed the request, and must not take the close for the end of this process. */
static void finish_eviction(struct connection *connection)
{
    evict(connection, true);
}

/* A direct link stays for as long as the peer lives, since nothing on it can be sent again. But it
 * no longer counts towards the limit, so that a stopped peer holds up no other. */
static void time_out_eviction(struct connection *connection)
{
    connection->connector->eviction.under_way--;
    if (link_is_direct(connection->link))
        link_discount(connection->link);
    else
        connection_handle(connection, EVENT_LINK_DOWN);
}

/* ---- The table ---- */

struct transition {
    enum connection_state next;
    void (*action)(struct connection *connection); /* runs in the next state */
};

/* An event that is not listed changes nothing. Besides these, connection_attach() leads from any
 * state to CONNECTED, and connection_close() to CLOSED. */
static const struct transition transitions[CONNECTION_STATES][EVENTS] = {
    [CONNECTION_IDLE][EVENT_CONNECT] = {CONNECTION_CONNECTING, start_connecting},
    [CONNECTION_IDLE][EVENT_EXPECT] = {CONNECTION_EXPECTING, await_peer},
    [CONNECTION_EXPECTING][EVENT_CONNECT] = {CONNECTION_CONNECTING, start_connecting},
    [CONNECTION_EXPECTING][EVENT_TIMER] = {CONNECTION_CONNECTING, start_connecting},

    [CONNECTION_CONNECTED][EVENT_TIMER] = {CONNECTION_CONNECTED, try_failback},
    [CONNECTION_CONNECTED][EVENT_LINK_DOWN] = {CONNECTION_RECONNECTING, break_links},
    [CONNECTION_CONNECTED][EVENT_SECONDARY_CLOSED] = {CONNECTION_DRAINING, await_last_data},
    [CONNECTION_CONNECTED][EVENT_EVICT] = {CONNECTION_EVICTING, await_close},
    [CONNECTION_CONNECTED][EVENT_PEER_EVICTS] = {CONNECTION_EVICTED, agree_to_evict},

    [CONNECTION_DRAINING][EVENT_TIMER] = {CONNECTION_RECONNECTING, break_links},
    [CONNECTION_DRAINING][EVENT_LINK_DOWN] = {CONNECTION_RECONNECTING, break_links},
    [CONNECTION_DRAINING][EVENT_PEER_EVICTS] = {CONNECTION_EVICTED, agree_to_evict},

    [CONNECTION_EVICTING][EVENT_TIMER] = {CONNECTION_EVICTING, time_out_eviction},
    [CONNECTION_EVICTING][EVENT_LINK_DOWN] = {CONNECTION_EVICTED, finish_eviction},
    [CONNECTION_EVICTING][EVENT_SECONDARY_CLOSED] = {CONNECTION_EVICTED, finish_eviction},
    [CONNECTION_EVICTING][EVENT_PEER_EVICTS] = {CONNECTION_EVICTED, agree_to_evict},

    [CONNECTION_EVICTED][EVENT_CONNECT] = {CONNECTION_EVICTED, reconnect},
    [CONNECTION_EVICTED][EVENT_TIMER] = {CONNECTION_EVICTED, check_evicted},
    [CONNECTION_RECONNECTING][EVENT_CONNECT] = {CONNECTION_RECONNECTING, reconnect},
};

static void enter(struct connection *connection, enum connection_state next)
{
    struct connector *const connector = connection->connector;
    if (next == connection->state)
        return;
    connector->eviction.under_way += next == CONNECTION_EVICTING;
    connector->eviction.under_way -=
        connection->state == CONNECTION_EVICTING && connection->timer.due != NEVER;
    stop_timer(connector, &connection->timer);
    connection->state = next;
}

void connection_handle(struct connection *connection, enum connection_event event)
{
    const struct transition *const transition = &transitions[connection->state][event];
    if (!transition->action)
        return;
    enter(connection, transition->next);
    transition->action(connection);
}

/* ---- Events ---- */

void connection_connect(struct connection *connection)
{
    connection_handle(connection, EVENT_CONNECT);
}

void connection_expect(struct connection *connection)
{
    connection_handle(connection, EVENT_EXPECT);
}

void connection_evict(struct connection *connection)
{
    connection_handle(connection, EVENT_PEER_EVICTS);
}

void connection_await_eviction(struct connection *connection)
{
    connection_handle(connection, EVENT_EVICT);
}

void connection_on_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    connection_handle(CONTAINER_OF(timer, struct connection, timer), EVENT_TIMER);
}

static bool is_silence(int error)
{
    return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == ENETDOWN;
}

void connection_on_link_down(struct link *link, int error)
{
    struct connection *const connection = link_owner(link);
    const struct session_status status = status_of(connection);
    const bool announced = status.leaving || connection->state == CONNECTION_EVICTING;
    const bool rail = link != connection->link && link != connection->monitor;
    if (rail && (announced || !status.in_bulk)) {
        rails_remove(connection, link);
    } else if (link != connection->link && error == 0 && !status.leaving) {
        if (rail) {
            rails_remove(connection, link);
        } else {
            link_close(link, true);
            connection->monitor = NULL;
        }
        connection->error = rail ? ECONNRESET : 0;
        connection_handle(connection, EVENT_SECONDARY_CLOSED);
    } else {
        if (!announced)
            LOG(connection->connector->base, INFO, "the link to %s by %s %s has ended: %s",
                name_of(connection).text, provider_name(link_provider(link)),
                describe_link(connection->connector, link).text,
                provider_explain(link_provider(link), error).text);
        if (is_silence(error) && link_provider(link) == connection->connector->ip)
            failover_note_silence(connection, &link_route(link)->remote);
        connection->error = is_silence(error) ? ETIMEDOUT : error;
        connection_handle(connection, EVENT_LINK_DOWN);
    }
}

/* The last frames of a wireup may still be on their way when the offered link has taken over. */
static void ignore_frame(struct link *link, const uint8_t *head, size_t length)
{
    (void)link, (void)head, (void)length;
}

/* Virtual machines that were cloned while running agree in everything but their addresses. */
static bool runs_here(const struct connection *connection, const struct process_id *process)
{
    const struct connector *const connector = connection->connector;
    const ip_address *const remote = &connection->route.remote;
    return process->scope != 0 && process->scope == connector->process.scope &&
           (is_local(connection) || ip_is_loopback(remote) ||
            interface_with_address(&connector->interfaces, remote));
}

void connection_attach(struct connection *connection, const struct attachment *attachment)
{
    static const struct link_handlers monitor_handlers = {
        .head_max = HEAD_MAX, .down = connection_on_link_down, .frame = ignore_frame};
    struct connector *const connector = connection->connector;
    const struct parameters *const parameters = attachment->parameters;
    close_links(connection, true);
    connection->link = attachment->link;
    connection->monitor = attachment->monitor;
    link_set_owner(connection->link, &connector->session_handlers, connection);
    if (connection->monitor) {
        link_set_owner(connection->monitor, &monitor_handlers, connection);
        link_set_idle(connection->monitor);
    }
    connection->session_id = parameters->session;
    connection->epoch = parameters->epoch;
    if (parameters->host[0])
        memcpy(connection->host_name, parameters->host, HOST_NAME_SIZE);
    if (parameters->rank.known)
        connection->rank = parameters->rank;
    failover_record(connection, attachment);
    if (runs_here(connection, &parameters->process))
        connection->local_pid = parameters->process.pid;
    connection->error = 0;
    enter(connection, CONNECTION_CONNECTED);
    failover_plan_return(connection);
    renumber_on_attach(connection);
    if (!connection_is_self(connection))
        list_append(&connector->eviction.lru, &connection->lru_node);
    eviction_has_room(connector, 0);
    connector->up->attached(connection->session, connection->link, parameters->epoch,
                            parameters->resume, parameters->eager_limit);
}

void connection_close(struct connection *connection)
{
    if (connection->session_id != 0 && !connection_is_self(connection))
        ended_sessions_add(connection);
    enter(connection, CONNECTION_CLOSED);
    connect_back_forget(connection);
    race_stop(connection);
    close_links(connection, false);
    host_release(connection);
    connection_forget_address(connection);
}

bool connection_is_evicted(const struct connection *connection)
{
    return connection->state == CONNECTION_EVICTING || connection->state == CONNECTION_EVICTED;
}

bool connection_is_authenticated(const struct connection *connection)
{
    return race_count_tries(connection->race, STAGE_AUTHENTICATED) > 0;
}
