/* A connection's identity and address, finding it by GUID, and reporting on it. */
#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>

#include "connect/race.h"

static struct pool *pool_of(const struct connection *connection)
{
    return &connection->connector->base->pool;
}

struct connection *connection_create(struct connector *connector, void *session)
{
    struct connection *const connection = pool_allocate(&connector->base->pool, sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct connection){.session = session, .connector = connector};
    timer_init(&connection->timer, connection_on_timer);
    list_init(&connection->failback_node);
    list_init(&connection->lru_node);
    return connection;
}

static void unindex(struct connection *connection)
{
    if (connection->by_guid.queue.next)
        index_remove(&connection->connector->connections, &connection->by_guid);
    connection->by_guid.queue.next = NULL;
}

void connection_destroy(struct connection *connection)
{
    unindex(connection);
    connection_forget_address(connection);
    free(connection->route.phrase);
    free(connection->offer_failure);
    pool_release(pool_of(connection), connection, sizeof *connection);
}

void *connection_owner(const struct connection *connection)
{
    return connection->session;
}

/* ---- By GUID ---- */

static struct index_key key_of(const struct guid *guid)
{
    return (struct index_key){load64(guid->bytes), load64(guid->bytes + 8)};
}

struct connection *connection_find(const struct connector *connector, const struct guid *guid)
{
    struct index_entry *const entry = index_first(&connector->connections, key_of(guid));
    return entry ? CONTAINER_OF(entry, struct connection, by_guid) : NULL;
}

struct connection *connection_find_open(const struct connector *connector, const struct guid *guid)
{
    struct connection *const connection = connection_find(connector, guid);
    return connection && connection->state != CONNECTION_CLOSED ? connection : NULL;
}

struct connection *connection_successor(const struct connection *connection)
{
    struct connection *const next =
        CONTAINER_OF(connection->by_guid.queue.next, struct connection, by_guid.queue);
    return next == connection_find(connection->connector, &connection->guid) ? NULL : next;
}

void connection_set_guid(struct connection *connection, const struct guid *guid)
{
    if (!guid_is_blank(&connection->guid))
        return;
    struct connection *const earlier = connection_find(connection->connector, guid);
    if (earlier && earlier->state == CONNECTION_CLOSED)
        unindex(earlier);
    connection->guid = *guid;
    index_add(&connection->connector->connections, pool_of(connection), &connection->by_guid,
              key_of(guid));
}

void connection_forget_guid(struct connection *connection)
{
    unindex(connection);
    connection->guid = (struct guid){{0}};
}

bool connection_is_self(const struct connection *connection)
{
    return guid_compare(&connection->guid, &connection->connector->identity.guid) == 0;
}

/* ---- Its address ---- */

int connection_store_address(struct connection *connection, const struct address *address)
{
    uint8_t bytes[ADDRESS_BYTES_MAX];
    const size_t size = address_encode(address, bytes, sizeof bytes);
    uint8_t *const copy = pool_allocate(pool_of(connection), size);
    if (!copy)
        return FAIL_MEMORY();
    if (connection->address)
        sodium_memzero(connection->address, connection->address_size);
    pool_release(pool_of(connection), connection->address, connection->address_size);
    connection->address = memcpy(copy, bytes, size);
    connection->address_size = (uint16_t)size;
    return WEFT_OK;
}

int connection_set_address(struct connection *connection, const struct address *address)
{
    if (connection->address || connection->state == CONNECTION_CLOSED)
        return WEFT_OK;
    if (connection_store_address(connection, address) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    connection->listens = address->count > 0 || address->name.port || ip_port(&address->gateway);
    if (address->host[0])
        memcpy(connection->host_name, address->host, sizeof connection->host_name);
    if (address->rank.known)
        connection->rank = address->rank;
    connection_set_guid(connection, &address->guid);
    return WEFT_OK;
}

struct server {
    struct server_name name;
    struct index_entry by_name;
    struct connection *connection;
};

struct index_key server_key(const struct server_name *name)
{
    uint8_t bytes[SERVER_NAME_SIZE + sizeof(uint64_t)] = {0}, hash[sizeof(struct index_key)];
    for (size_t i = 0; name->host[i]; i++)
        bytes[i] = (uint8_t)tolower((unsigned char)name->host[i]);
    store64(bytes + SERVER_NAME_SIZE, name->port);
    crypto_generichash(hash, sizeof hash, bytes, sizeof bytes, NULL, 0);
    return (struct index_key){load64(hash), load64(hash + 8)};
}

int connection_set_server(struct connection *connection, const struct server_name *name)
{
    struct server *const server = pool_allocate(pool_of(connection), sizeof *server);
    if (!server)
        return FAIL_MEMORY();
    *server = (struct server){.name = *name, .connection = connection};
    index_add(&connection->connector->servers, pool_of(connection), &server->by_name,
              server_key(name));
    connection->server = &server->name;
    connection->listens = true;
    copy_hiding_random(connection->host_name, HOST_NAME_SIZE, name->host);
    return WEFT_OK;
}

const struct server_name *connection_server(const struct connection *connection)
{
    return connection->server;
}

struct connection *connection_find_server(const struct connector *connector,
                                          const struct server_name *name)
{
    const struct index_entry *const oldest = index_first(&connector->servers, server_key(name));
    return oldest ? CONTAINER_OF(oldest->queue.prev, struct server, by_name.queue)->connection
                  : NULL;
}

void connection_forget_address(struct connection *connection)
{
    if (connection->address)
        sodium_memzero(connection->address, connection->address_size);
    pool_release(pool_of(connection), connection->address, connection->address_size);
    if (connection->server) {
        struct server *const server = CONTAINER_OF(connection->server, struct server, name);
        index_remove(&connection->connector->servers, &server->by_name);
        pool_release(pool_of(connection), server, sizeof *server);
    }
    connection->address = NULL;
    connection->server = NULL;
}

/* ---- Its links ---- */

static void add_bytes(struct byte_counts *sum, struct link *link)
{
    sum->sent += link_bytes(link)->sent;
    sum->received += link_bytes(link)->received;
}

void connection_close_link(struct connection *connection, struct link *link, bool abrupt)
{
    add_bytes(&connection->route.closed_bytes, link);
    link_close(link, abrupt);
}

struct byte_counts connection_total_bytes(const struct connection *connection)
{
    struct byte_counts sum = connection->route.closed_bytes;
    if (connection->link)
        add_bytes(&sum, connection->link);
    for (size_t i = 0; rails_at(connection, i); i++)
        add_bytes(&sum, rails_at(connection, i));
    return sum;
}

struct byte_counts connection_bytes(const struct connection *connection)
{
    const struct byte_counts all = connection_total_bytes(connection);
    const struct byte_counts before = connection->route.bytes_before;
    return (struct byte_counts){all.sent - before.sent, all.received - before.received};
}

bool connection_local_address(const struct connection *connection, ip_address *local)
{
    const struct interface *const interface =
        connection->link ? interface_with_index(&connection->connector->interfaces,
                                                link_route(connection->link)->device)
                         : NULL;
    if (interface)
        *local = interface->address;
    return interface != NULL;
}

void connection_identify(const struct connection *connection, weft_peer_report *report)
{
    memcpy(report->guid, connection->guid.bytes, sizeof report->guid);
    memcpy(report->host, connection->host_name, sizeof report->host);
    report->rank = connection->rank.known ? connection->rank.number : WEFT_NO_RANK;
}

void connection_report(const struct connection *connection, weft_peer_report *report)
{
    const struct active_route *const route = &connection->route;
    report->epoch = connection->epoch;
    report->links = (connection->link != NULL) + (connection->monitor != NULL) +
                    race_count_tries(connection->race, STAGE_CONNECTING);
    for (size_t i = 0; rails_at(connection, i); i++)
        report->links++;
    report->bytes_sent = connection_bytes(connection).sent;
    report->bytes_received = connection_bytes(connection).received;
    if (!route->provider)
        return;
    snprintf(report->provider, sizeof report->provider, "%s", provider_name(route->provider));
    snprintf(report->cipher, sizeof report->cipher, "%s", cipher_name(route->cipher));
    struct text text = text_in(report->path, sizeof report->path);
    if (connection->link)
        text_add(&text, "%s", describe_link(connection->connector, connection->link).text);
    else if (route->phrase)
        text_add(&text, "%s", route->phrase);
    text = text_in(report->passed_over, sizeof report->passed_over);
    if (connection->offer_failure)
        text_add(&text, "%s", connection->offer_failure);
    providers_passed_over(route->provider, connection->providers, &text);
}
