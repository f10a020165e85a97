/* Choosing the one port on which an endpoint listens, and the address that tells peers of it. */
#include <errno.h>
#include <sodium.h>

#include "path/path.h"

enum { ANY_PORT_TRIES = 16, LINK_LOCAL_MAX = 8 };

static bool listens_everywhere(const struct path *path)
{
    return !path->interfaces.filtered;
}

static bool contains(const ip_address *addresses, size_t count, const ip_address *address)
{
    for (size_t i = 0; i < count; i++)
        if (ip_equal(&addresses[i], address) &&
            (!ip_needs_scope(address) ||
             addresses[i].v6.sin6_scope_id == address->v6.sin6_scope_id))
            return true;
    return false;
}

/* The selected addresses that are worth a place in the endpoint's own. Each link-local one costs
 * the dialler a try on each of its interfaces, so there are few. */
static size_t best_addresses(const struct interfaces *interfaces, ip_address best[CANDIDATES_MAX])
{
    size_t count = 0, scoped = 0;
    for (size_t i = 0; i < interfaces->count && count < CANDIDATES_MAX; i++) {
        const struct interface *const interface = &interfaces->all[i];
        if (interface->selected && !contains(best, count, &interface->address) &&
            (!ip_needs_scope(&interface->address) || scoped++ < LINK_LOCAL_MAX))
            best[count++] = interface->address;
    }
    return count;
}

static size_t listening_addresses(const struct path *path, ip_address addresses[CANDIDATES_MAX])
{
    if (!listens_everywhere(path))
        return best_addresses(&path->interfaces, addresses);
    addresses[0] = ip_from_bytes(&in6addr_any, 4);
    addresses[1] = ip_from_bytes(&in6addr_any, 16);
    return 2;
}

static int fail_full(const struct path *path)
{
    const struct settings *const settings = &path->base->settings;
    const unsigned ports = settings->ports.last - settings->ports.first + 1U;
    if (settings->ports.first == 0)
        return FAIL(WEFT_ERR_PORTS,
                    "no ephemeral port is free. Set ports to a range outside of them, such as "
                    "20000-20999, with a port for each rank on this host.");
    return FAIL(WEFT_ERR_PORTS,
                "ports=%s is full: %s%u port%s taken on %s. Each endpoint on a host needs one "
                "port, so at least %u are needed. Widen the range, or end a job that uses it.",
                quoted(settings_text(settings, "ports")).text, ports > 1 ? "all " : "its ", ports,
                ports > 1 ? "s are" : " is", path->identity.host, ports + 1);
}

/* Rank 0 will want the rendezvous port, perhaps after this host's other ranks have opened. */
static uint16_t reserved_port(const struct settings *settings)
{
    struct server_name rendezvous;
    return server_name_parse(settings->rendezvous, &rendezvous) ? rendezvous.port : 0;
}

int path_listen(struct path *path)
{
    const struct port_range range = path->base->settings.ports;
    const struct provider *const provider = path->dialler;
    const uint16_t reserved = reserved_port(&path->base->settings);
    ip_address addresses[CANDIDATES_MAX];
    const size_t count = listening_addresses(path, addresses);

    /* Ranks that start together begin at different ports, and so rarely collide. */
    const uint32_t tries = range.first ? range.last - range.first + 1U : ANY_PORT_TRIES;
    const uint32_t start = randombytes_uniform(tries);
    int result = -EADDRINUSE;
    bool denied = range.first != 0;
    for (uint32_t i = 0; i < tries && (result == -EADDRINUSE || result == -EACCES); i++) {
        const uint16_t port = range.first ? (uint16_t)(range.first + (start + i) % tries) : 0;
        if (port == 0 || port != reserved)
            result = provider->calls.listen(provider->self, addresses, count, port);
        denied &= result == -EACCES;
    }
    if (denied)
        return FAIL(WEFT_ERR_PORTS, "ports=%s needs privileges. Choose ports from 1024 up.",
                    quoted(settings_text(&path->base->settings, "ports")).text);
    if (result == -EADDRINUSE || result == -EACCES)
        return fail_full(path);
    if (result < 0)
        return fail_system("listen", -result);
    path->port = (uint16_t)result;
    if (path->near && (result = path->near->calls.listen(path->near->self, NULL, 0, 0)) < 0) {
        char why[PROVIDER_WHY_SIZE];
        struct text text = text_in(why, sizeof why);
        provider_explain(path->near, -result, &text);
        if (*path->base->settings.providers || *path->base->settings.shm_directory)
            return FAIL(WEFT_ERR_SETTING, "%s cannot listen: %s", path->near->calls.name, why);
        LOG(path->base, WARN, "%s cannot listen: %s", path->near->calls.name, why);
    }
    return WEFT_OK;
}

static bool is_own(const struct path *path, const ip_address *address)
{
    return ip_is_loopback(address) || interface_with_address(&path->interfaces, address);
}

/* A literal address of this host is the only one that others will dial. A name may resolve
 * differently for them, and a foreign address may be forwarded to any of ours. */
int path_listen_as(struct path *path, const struct server_name *name,
                   const struct lookup_result *resolved, const struct path *selection)
{
    ip_address addresses[CANDIDATES_MAX + LOOKUP_RESULTS_MAX], literal;
    const bool exact = ip_parse(name->host, &literal) && is_own(path, &literal);
    size_t count = exact ? 0 : listening_addresses(selection, addresses);
    for (size_t i = 0; i < resolved->count && (exact || !listens_everywhere(selection)); i++) {
        const struct interface *const own =
            interface_with_address(&path->interfaces, &resolved->addresses[i]);
        addresses[count] = own ? own->address : resolved->addresses[i];
        ip_set_port(&addresses[count], 0);
        count += is_own(path, &addresses[count]) && !contains(addresses, count, &addresses[count]);
    }
    const int result =
        path->dialler->calls.listen(path->dialler->self, addresses, count, name->port);
    path->port = result > 0 ? name->port : 0;
    if (result > 0)
        gateway_serve_as(path, name);
    return result > 0 ? 0 : -result;
}

void path_address(const struct path *path, struct address *address)
{
    address->guid = path->identity.guid;
    memcpy(address->secret, path->identity.secret, SECRET_SIZE);
    memcpy(address->host, path->identity.host, HOST_NAME_SIZE);
    address->rank = path->identity.rank;
    memcpy(address->badge, path->badge, BADGE_SIZE);
    address->count = path->port ? best_addresses(&path->interfaces, address->candidates) : 0;
    for (size_t i = 0; i < address->count; i++)
        ip_set_port(&address->candidates[i], path->port);
    address->gateway = path->gateway.address;
    advertise_add(path, address);
}

void path_prefer(struct path *path, const ip_address *local)
{
    struct interface *const interface = interface_with_address(&path->interfaces, local);
    ip_address best[CANDIDATES_MAX];
    const size_t count = best_addresses(&path->interfaces, best);
    /* Only one that would be left out: a faster network should stay ahead of the launcher's. */
    if (!interface || !listens_everywhere(path) || ip_is_loopback(local) ||
        contains(best, MIN(count, CANDIDATES_MAX / 8), &interface->address))
        return;
    interface->proven = true;
    interfaces_rank(&path->interfaces);
}

void listeners_describe(const struct path *path, struct text *text)
{
    ip_address addresses[CANDIDATES_MAX];
    const size_t count = path->port ? listening_addresses(path, addresses) : 0;
    for (size_t i = 0; i < count; i++) {
        ip_set_port(&addresses[i], path->port);
        text_add(text, "listen %s\n", ip_phrase(&addresses[i]).text);
    }
}
