/* Noting that a connection has had to take a worse route, and failing back to the better one.
 * For each host one connection at a time tries that, and the others follow when it succeeds. */
#include <stdlib.h>

#include "connect/connection.h"

#define FAILBACK_INTERVAL_MAX (300 * SECOND)

static void try_now(struct connection *connection)
{
    if (connection->state == CONNECTION_CONNECTED)
        set_timer(connection->connector, &connection->timer, 0);
}

static struct connection *displaced_at(struct list *node)
{
    return CONTAINER_OF(node, struct connection, failback_node);
}

void failover_on_timer(struct timer *timer, uint64_t now)
{
    struct host *const host = CONTAINER_OF(timer, struct host, failback_timer);
    if (list_empty(&host->displaced))
        return;
    host->failback_interval = MIN(host->failback_interval * 5 / 4, FAILBACK_INTERVAL_MAX);
    host->failback_due = now + host->failback_interval;
    host->others_follow = true;
    set_timer(host->connector, timer, host->failback_due);
    list_append(&host->displaced, list_shift(&host->displaced));
    try_now(displaced_at(host->displaced.prev));
}

static void displace(struct connection *connection, struct host *host)
{
    const uint64_t now = clock_now();
    list_append(&host->displaced, &connection->failback_node);
    if (host->failback_timer.due != NEVER)
        return;
    /* A route that fails again soon keeps its long interval. */
    if (!host->failback_interval || now > host->failback_due + FAILBACK_INTERVAL_MAX / 10)
        host->failback_interval = 2 * RETRY_INTERVAL;
    host->failback_due = now + host->failback_interval;
    set_timer(host->connector, &host->failback_timer, host->failback_due);
}

static void note_return(struct connection *connection, struct host *host)
{
    connection->failback = PURPOSE_PRIMARY;
    if (ip_equal(&connection->route.remote, &host->silent)) {
        host->silent = (ip_address){0};
        /* If the peer found the way back, no race of ours has replaced the winner. */
        if (!connection->route.initiated)
            host->reach = HOST_UNKNOWN;
    }
    if (host->others_follow)
        LIST_EACH (node, &host->displaced)
            try_now(displaced_at(node));
    host->others_follow = false;
}

void failover_note_silence(struct connection *connection, const ip_address *remote)
{
    struct host *const host = host_of(connection);
    connection->failback = PURPOSE_BETTER_ROUTE;
    connection->failback_to = *remote;
    if (!host)
        return;
    host->silent = *remote;
    if (ip_equal(remote, &host->winner))
        host->reach = HOST_UNKNOWN;
    host_forget_routes(host);
}

static bool can_leave_gateway(const struct connection *connection)
{
    const struct connector *const connector = connection->connector;
    return connection->route.provider == connector->relay &&
           provider_bit(connector->ip) < provider_bit(connector->relay) &&
           (connection->providers & provider_bit(connector->ip));
}

void failover_plan_return(struct connection *connection)
{
    const ip_address *const remote = &connection->route.remote;
    /* A direct link is never replaced while it works, since that would drop what is on it. */
    const bool worse_provider = !link_is_direct(connection->link) &&
                                (connection->offer_failure || can_leave_gateway(connection));
    if ((!worse_provider && connection->failback == PURPOSE_PRIMARY) || !host_of(connection))
        return;
    if (worse_provider) {
        connection->failback = PURPOSE_BETTER_PROVIDER;
        connection->failback_to = *remote;
    } else if (connection->failback == PURPOSE_BETTER_PROVIDER || is_local(connection) ||
               ip_equal(remote, &connection->failback_to)) {
        note_return(connection, connection->host);
        return;
    }
    displace(connection, connection->host);
    /* The accepting side has not tried the direct route yet, and may be the one that can. */
    if (can_leave_gateway(connection) && !connection->route.initiated)
        try_now(connection);
}

/* Warns once that an RDMA provider or port was passed over, which otherwise only slowness shows. */
static void warn_of_offers(const struct connection *connection, const char *failure)
{
    struct connector *const connector = connection->connector;
    const struct provider *const chosen = connection->route.provider, *better;
    for (uint32_t i = 0; (better = providers_at(connector->providers, i)) != chosen; i++) {
        const uint32_t unwarned = connection->providers & ~connector->warned_of_providers;
        if (provider_reach(better) != WEFT_BY_OFFER || !(unwarned & provider_bit(better)))
            continue;
        connector->warned_of_providers |= provider_bit(better);
        LOG(connector->base, WARN, "%s is reached by %s instead of %s", name_of(connection).text,
            provider_name(chosen), failure);
    }
    if (connection->monitor && connection->route.choice > 0 && !connector->warned_of_failover) {
        connector->warned_of_failover = true;
        LOG(connector->base, WARN, "%s is reached by %s %s instead of %s", name_of(connection).text,
            provider_name(chosen), describe_link(connector, connection->link).text, failure);
    }
}

void failover_record(struct connection *connection, const struct attachment *attachment)
{
    struct connector *const connector = connection->connector;
    struct active_route *const route = &connection->route;
    struct link *const first = attachment->monitor ? attachment->monitor : attachment->link;
    struct provider *const provider = link_provider(attachment->link);
    const bool moved = route->provider && !ip_equal(&route->remote, &link_route(first)->remote);
    const bool as_before =
        connection_is_evicted(connection) && route->provider == provider && !moved;
    const struct phrase link = describe_link(connector, attachment->link);
    if (moved && connection->error == ETIMEDOUT && !connector->warned_of_failover) {
        connector->warned_of_failover = true;
        LOG(connector->base, WARN, "%s is now reached by %s %s, since %s went silent.",
            name_of(connection).text, provider_name(provider), link.text,
            route->phrase ? route->phrase : "its link");
    }
    log_line(connector->base->settings.log, as_before ? WEFT_LOG_DEBUG : WEFT_LOG_INFO,
             "%s is reached by %s %s", name_of(connection).text, provider_name(provider),
             link.text);
    if (route->provider != provider)
        route->bytes_before = route->closed_bytes;
    route->provider = provider;
    route->handshake_by = link_provider(first);
    route->choice = attachment->choice;
    route->cipher = link_cipher(attachment->link);
    route->initiated = attachment->initiated;
    route->remote = link_route(first)->remote;
    route->since = clock_now();
    connection->providers = attachment->providers;
    free(connection->offer_failure);
    connection->offer_failure = NULL;
    if (*attachment->offer_failure) {
        connection->offer_failure = strdup(attachment->offer_failure);
        warn_of_offers(connection, attachment->offer_failure);
    }
}
