/* Choosing the one port on which an endpoint listens, and the address that tells peers of it. */
#include <sodium.h>
#include <stdlib.h>

#include "connect/connector.h"

enum { ANY_PORT_TRIES = 16, LINK_LOCAL_MAX = 8 };

static bool contains(const ip_address *addresses, size_t count, const ip_address *address)
{
    for (size_t i = 0; i < count; i++)
        if (ip_equal(&addresses[i], address) &&
            (!ip_needs_scope(address) ||
             addresses[i].v6.sin6_scope_id == address->v6.sin6_scope_id))
            return true;
    return false;
}

/* The selected addresses that go into the endpoint's address. Few are link-local, since each of
 * those costs a peer one try for each of its own interfaces. */
static size_t best_addresses(const struct connector *connector, ip_address best[CANDIDATES_MAX])
{
    const struct interfaces *const interfaces = &connector->interfaces;
    size_t count = 0, scoped = 0;
    for (size_t i = 0; i < interfaces->count && count < CANDIDATES_MAX; i++) {
        const struct interface *const interface = &interfaces->all[i];
        if (interface->selected && !contains(best, count, &interface->address) &&
            (!connector->only_loopback || interface->kind == INTERFACE_LOOPBACK) &&
            (!ip_needs_scope(&interface->address) || scoped++ < LINK_LOCAL_MAX))
            best[count++] = interface->address;
    }
    return count;
}

static size_t listening_addresses(const struct connector *connector,
                                  ip_address addresses[CANDIDATES_MAX])
{
    if (connector->interfaces.filtered || connector->only_loopback)
        return best_addresses(connector, addresses);
    addresses[0] = ip_from_bytes(&in6addr_any, 4);
    addresses[1] = ip_from_bytes(&in6addr_any, 16);
    return 2;
}

/* Rank 0 will want the rendezvous port, perhaps after this host's other ranks have opened. */
static uint16_t reserved_port(const struct settings *settings)
{
    struct server_name rendezvous;
    return server_name_parse(settings->rendezvous, &rendezvous) ? rendezvous.port : 0;
}

static int fail_full(const struct connector *connector)
{
    const struct settings *const settings = &connector->base->settings;
    const unsigned ports = settings->ports.last - settings->ports.first + 1U;
    if (settings->ports.first == 0)
        return FAIL(WEFT_ERR_PORTS,
                    "no ephemeral port is free. Set ports to a range outside of them, such as "
                    "20000-20999, with a port for each rank on this host.");
    if (ports == 1 && settings->ports.first == reserved_port(settings))
        return FAIL(WEFT_ERR_PORTS,
                    "ports=%u has only the port of the rendezvous, which is rank 0's. Give each "
                    "endpoint on a host one more port.",
                    settings->ports.first);
    if (ports == 1)
        return FAIL(WEFT_ERR_PORTS,
                    "port %u is in use on %s. Stop what listens there, which `ss -ltnp 'sport = "
                    "%u'` shows, or set ports to another.",
                    settings->ports.first, connector->identity.host, settings->ports.first);
    return FAIL(WEFT_ERR_PORTS,
                "ports=%s is full: all %u ports are taken on %s. Each endpoint on a host needs one "
                "port, so at least %u are needed. Widen the range, or end a job that uses it.",
                quoted(settings_text(settings, "ports")).text, ports, connector->identity.host,
                ports + 1);
}

/* A job that `weft run` keeps on one host needs no port that the network can reach. An endpoint for
 * which the program has chosen a port or a key is a server, and not just the job's. */
static bool needs_only_loopback(const struct connector *connector)
{
    const struct settings *const settings = &connector->base->settings;
    return *launcher_exit_notice(settings) && secure_getenv("WEFTRUN_ONE_HOST") &&
           !connector->interfaces.filtered && settings_source(settings, "ports") != SOURCE_STRING &&
           settings_source(settings, "key") != SOURCE_STRING;
}

int connector_listen(struct connector *connector)
{
    const struct port_range range = connector->base->settings.ports;
    struct provider *const provider = connector->ip;
    const uint16_t reserved = reserved_port(&connector->base->settings);
    ip_address addresses[CANDIDATES_MAX];
    connector->only_loopback = needs_only_loopback(connector);
    const size_t count = listening_addresses(connector, addresses);

    /* Ranks that start together begin at different ports, and so rarely collide. */
    const uint32_t tries = range.first ? range.last - range.first + 1U : ANY_PORT_TRIES;
    const uint32_t start = randombytes_uniform(tries);
    int result = -EADDRINUSE;
    bool denied = range.first != 0;
    for (uint32_t i = 0; i < tries && (result == -EADDRINUSE || result == -EACCES); i++) {
        const uint16_t port = range.first ? (uint16_t)(range.first + (start + i) % tries) : 0;
        if (port == 0 || port != reserved)
            result = provider_listen(provider, addresses, count, port);
        denied &= result == -EACCES;
    }
    if (denied)
        return FAIL(WEFT_ERR_PORTS, "ports=%s needs privileges. Choose ports from 1024 up.",
                    quoted(settings_text(&connector->base->settings, "ports")).text);
    if (result == -EADDRINUSE || result == -EACCES)
        return fail_full(connector);
    if (result < 0)
        return fail_system("listen", -result);
    connector->port = (uint16_t)result;
    if (connector->local && (result = provider_listen(connector->local, NULL, 0, 0)) < 0) {
        const char *const name = provider_name(connector->local);
        const struct explanation why = provider_explain(connector->local, -result);
        if (*connector->base->settings.providers || *connector->base->settings.shm_directory)
            return FAIL(WEFT_ERR_SETTING, "%s cannot listen: %s", name, why.text);
        LOG(connector->base, WARN, "%s cannot listen: %s", name, why.text);
    }
    return WEFT_OK;
}

/* If that fails, peers only find one more address that does not lead here. */
void connector_listen_at_new(struct connector *connector, const struct interfaces *before)
{
    ip_address best[CANDIDATES_MAX];
    if (!connector->interfaces.filtered || !connector->base->settings.listen)
        return;
    for (size_t i = 0, count = best_addresses(connector, best); i < count; i++) {
        const struct interface *const known = interface_with_address(before, &best[i]);
        if (!known || !known->selected)
            provider_listen(connector->ip, &best[i], 1, connector->port);
    }
}

static bool is_own(const struct connector *connector, const ip_address *address)
{
    return ip_is_loopback(address) || interface_with_address(&connector->interfaces, address);
}

/* For a literal address of this host, it listens there alone. Otherwise it listens on all: a name
 * may resolve differently for others, and a foreign address may be forwarded to any of ours. */
int connector_listen_as(struct connector *connector, const struct server_name *name,
                        const struct lookup_result *resolved, const struct connector *model)
{
    ip_address addresses[CANDIDATES_MAX + LOOKUP_RESULTS_MAX], literal;
    const bool exact = ip_parse(name->host, &literal) && is_own(connector, &literal);
    size_t count = exact ? 0 : listening_addresses(model, addresses);
    for (size_t i = 0; i < resolved->count && (exact || model->interfaces.filtered); i++) {
        const struct interface *const own =
            interface_with_address(&connector->interfaces, &resolved->addresses[i]);
        addresses[count] = own ? own->address : resolved->addresses[i];
        ip_set_port(&addresses[count], 0);
        count +=
            is_own(connector, &addresses[count]) && !contains(addresses, count, &addresses[count]);
    }
    const int result = provider_listen(connector->ip, addresses, count, name->port);
    connector->port = result > 0 ? name->port : 0;
    if (result > 0)
        gateway_serve_as(connector, name);
    return result > 0 ? 0 : -result;
}

void connector_address(const struct connector *connector, struct address *address)
{
    *address = (struct address){.guid = connector->identity.guid,
                                .rank = connector->identity.rank,
                                .name = connector->advertised.name,
                                .gateway = connector->gateway.address};
    memcpy(address->secret, connector->identity.secret, SECRET_SIZE);
    memcpy(address->host, connector->identity.host, HOST_NAME_SIZE);
    if (connector->directory)
        memcpy(address->rank_mac, connector->directory->rank_mac, RANK_MAC_SIZE);
    address->count = connector->port ? best_addresses(connector, address->candidates) : 0;
    for (size_t i = 0; i < address->count; i++)
        ip_set_port(&address->candidates[i], connector->port);
    address_put_first(address, connector->advertised.addresses, connector->advertised.count);
}

void connector_prefer(struct connector *connector, const ip_address *local)
{
    struct interface *const interface = interface_with_address(&connector->interfaces, local);
    ip_address best[CANDIDATES_MAX];
    const size_t count = best_addresses(connector, best);
    /* Move it up only if a shortened address would omit it, so a faster network stays first. */
    if (!interface || connector->interfaces.filtered || ip_is_loopback(local) ||
        contains(best, MIN(count, CANDIDATES_MAX / 8), &interface->address))
        return;
    interface->preferred = true;
    interfaces_rank(&connector->interfaces);
}

void listeners_describe(const struct connector *connector, struct text *text)
{
    ip_address addresses[CANDIDATES_MAX];
    const size_t count = connector->port ? listening_addresses(connector, addresses) : 0;
    for (size_t i = 0; i < count; i++) {
        ip_set_port(&addresses[i], connector->port);
        text_add(text, "listen %s\n", ip_phrase(&addresses[i]).text);
    }
}
