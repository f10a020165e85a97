/* Finding the host that a connection shares with others. */
#include <sodium.h>

#include "connect/race.h"

/* Pods may share a name or an address, but rarely both. If they do, only the order and the pace of
 * their attempts suffer, since the handshake still decides who has answered. */
static struct index_key key_of(const struct connection *connection, const struct address *address)
{
    uint8_t bytes[SERVER_NAME_SIZE + CANDIDATES_MAX * 17], hash[sizeof(struct index_key)];
    struct writer out = {bytes, sizeof bytes, 0, false};
    const char *const name = connection->server ? connection->server->host : address->host;
    write_bytes(&out, name, strlen(name) + 1);
    for (size_t i = 0; i < address->count; i++) {
        write_number(&out, ip_length(&address->candidates[i]), 1);
        write_bytes(&out, ip_bytes(&address->candidates[i]), ip_length(&address->candidates[i]));
    }
    crypto_generichash(hash, sizeof hash, bytes, out.length, NULL, 0);
    return (struct index_key){load64(hash), load64(hash + 8)};
}

static struct host *create(struct connector *connector, struct index_key key, size_t addresses)
{
    struct host *const host = pool_allocate(&connector->base->pool, sizeof *host);
    if (!host)
        return NULL;
    *host = (struct host){.connector = connector, .address_count = (uint32_t)addresses};
    list_init(&host->queued_races);
    list_init(&host->displaced);
    timer_init(&host->pace_timer, host_on_pace_timer);
    timer_init(&host->failback_timer, failover_on_timer);
    index_add(&connector->hosts, &connector->base->pool, &host->by_key, key);
    return host;
}

struct host *host_of(struct connection *connection)
{
    struct connector *const connector = connection->connector;
    if (connection->host)
        return connection->host;
    struct address address = {.count = 0};
    if (connection->address)
        address_decode(connection->address, connection->address_size, &address);
    const struct index_key key = key_of(connection, &address);
    struct index_entry *const known = index_first(&connector->hosts, key);
    connection->host =
        known ? CONTAINER_OF(known, struct host, by_key) : create(connector, key, address.count);
    if (connection->host)
        connection->host->connections++;
    return connection->host;
}

void host_forget_routes(struct host *host)
{
    pool_release(&host->connector->base->pool, host->routes,
                 host->route_count * sizeof *host->routes);
    host->routes = NULL;
}

void host_release(struct connection *connection)
{
    struct host *const host = connection->host;
    struct connector *const connector = connection->connector;
    connection->host = NULL;
    if (!host || --host->connections > 0)
        return;
    host_forget_routes(host);
    stop_timer(connector, &host->pace_timer);
    stop_timer(connector, &host->failback_timer);
    index_remove(&connector->hosts, &host->by_key);
    pool_release(&connector->base->pool, host, sizeof *host);
}
