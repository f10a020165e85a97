/* Turning a peer's addresses into a race's attempts. The kernel's routes only set their order, and
 * are looked up once for all peers of a host. */
#include "connect/race.h"

enum { SCOPES_MAX = 16, SOURCES_MAX = 8 };

struct plan {
    const struct connector *connector;
    struct nl_sock *kernel;
    uint8_t candidate; /* the one whose routes are being added */
    size_t count;
    struct host_route routes[ATTEMPTS_MAX];
};

/* When the list is full, its last entry is overwritten. */
static struct host_route *add(struct plan *plan, const ip_address *remote, uint32_t device,
                              enum priority priority)
{
    plan->count = MIN(plan->count + 1, ATTEMPTS_MAX);
    plan->routes[plan->count - 1] = (struct host_route){
        .remote = *remote, .device = device, .priority = priority, .candidate = plan->candidate};
    return &plan->routes[plan->count - 1];
}

static bool has_device(const struct plan *plan, size_t from, uint32_t device)
{
    for (size_t i = from; i < plan->count; i++)
        if (plan->routes[i].device == device)
            return true;
    return false;
}

/* ---- The routes to one address ---- */

static bool find_route(const struct plan *plan, const ip_address *to, const ip_address *from,
                       struct kernel_route *route)
{
    const struct interfaces *const interfaces = &plan->connector->interfaces;
    return interfaces->no_netlink ? routes_probe(interfaces, to, from, route)
                                  : routes_find(plan->kernel, to, from, route);
}

/* The peer's interface index means nothing here, so each of our own is tried. */
static void add_link_local(struct plan *plan, const ip_address *candidate)
{
    const struct interfaces *const interfaces = &plan->connector->interfaces;
    const size_t first = plan->count;
    for (size_t i = 0; i < interfaces->count && plan->count - first < SCOPES_MAX; i++) {
        const struct interface *const own = &interfaces->all[i];
        if (!own->selected || !ip_needs_scope(&own->address) || has_device(plan, first, own->index))
            continue;
        const enum priority priority =
            ip_equal(&own->address, candidate) ? PRIORITY_OWN_ADDRESS : PRIORITY_LINK_LOCAL;
        add(plan, candidate, own->index, priority)->remote.v6.sin6_scope_id = own->index;
    }
    if (plan->count == first)
        add(plan, candidate, 0, PRIORITY_NOT_SELECTED);
}

static bool is_selected(const struct interfaces *interfaces, uint32_t device)
{
    const struct interface *const interface = interface_with_index(interfaces, device);
    return !interfaces->filtered || (interface && interface->selected);
}

/* Routes that need a source address: a second NIC on the candidate's subnet, or a selected address
 * that has routes of its own. No socket is bound to a device: with two NICs on one subnet, ARP may
 * bring the answers in by either, and the kernel would then reset the connection. */
static void add_by_source(struct plan *plan, const ip_address *candidate, size_t first)
{
    const struct interfaces *const interfaces = &plan->connector->interfaces;
    const bool filtered_out = plan->count == first && interfaces->filtered;
    for (size_t i = 0, tried = 0; i < interfaces->count && tried < SOURCES_MAX; i++) {
        const struct interface *const own = &interfaces->all[i];
        const bool on_subnet = ip_in_subnet(candidate, &own->address, own->prefix);
        struct kernel_route route;
        if (!own->selected || own->address.any.sa_family != candidate->any.sa_family ||
            own->kind == INTERFACE_LOOPBACK || ip_needs_scope(&own->address) ||
            !(on_subnet || filtered_out))
            continue;
        tried++;
        if (find_route(plan, candidate, &own->address, &route) &&
            !has_device(plan, first, route.device) &&
            (on_subnet || own->is_dummy || is_selected(interfaces, route.device)))
            add(plan, candidate, route.device,
                filtered_out && on_subnet ? PRIORITY_DIRECT : PRIORITY_ROUTED)
                ->local = own->address;
    }
}

static void add_candidate(struct plan *plan, const ip_address *candidate)
{
    const struct interfaces *const interfaces = &plan->connector->interfaces;
    const size_t first = plan->count;
    struct kernel_route route = {0};
    if (ip_needs_scope(candidate) && candidate->v6.sin6_scope_id == 0) {
        add_link_local(plan, candidate);
        return;
    }
    const bool routed = find_route(plan, candidate, NULL, &route);
    if (route.local || ip_is_loopback(candidate)) {
        add(plan, candidate, route.device, PRIORITY_OWN_ADDRESS);
        return;
    }
    if (routed && is_selected(interfaces, route.device))
        add(plan, candidate, route.device, route.gateway ? PRIORITY_ROUTED : PRIORITY_DIRECT);
    add_by_source(plan, candidate, first);
    if (plan->count == first)
        add(plan, candidate, route.device,
            interfaces->filtered && (routed || plan->kernel) ? PRIORITY_NOT_SELECTED
                                                             : PRIORITY_NO_ROUTE);
}

/* ---- The routes to a host ---- */

static void ask_kernel(struct plan *plan, const struct address *address,
                       const struct lookup_result *resolved)
{
    plan->kernel = plan->connector->interfaces.no_netlink ? NULL : routes_open();
    for (size_t i = 0; resolved && i < resolved->count; i++)
        add_candidate(plan, &resolved->addresses[i]);
    for (; plan->candidate < address->count && plan->count < ATTEMPTS_MAX; plan->candidate++)
        add_candidate(plan, &address->candidates[plan->candidate]);
    routes_close(plan->kernel);
}

/* A name's addresses are not the host's own list, so a plan with those is not cached. */
static void add_host(struct plan *plan, struct host *host, const struct address *address,
                     const struct lookup_result *resolved)
{
    const uint64_t now = clock_now();
    const uint32_t changes = host->connector->renumbering.changes;
    if (resolved || address->count != host->address_count) {
        ask_kernel(plan, address, resolved);
    } else if (host->routes && now < host->routes_expire && host->routes_changes == changes) {
        plan->count = host->route_count;
        memcpy(plan->routes, host->routes, plan->count * sizeof *plan->routes);
        for (struct host_route *route = plan->routes; route < plan->routes + plan->count; route++)
            ip_set_port(&route->remote, ip_port(&address->candidates[route->candidate]));
    } else if (address->count > 0) {
        ask_kernel(plan, address, NULL);
        host_forget_routes(host);
        host->routes =
            pool_allocate(&host->connector->base->pool, plan->count * sizeof *host->routes);
        host->route_count = (uint32_t)plan->count;
        host->routes_expire = now + IDLE_INTERVAL;
        host->routes_changes = changes;
        if (host->routes)
            memcpy(host->routes, plan->routes, plan->count * sizeof *host->routes);
    }
}

static void add_gateway(struct plan *plan, ip_address gateway, uint16_t port)
{
    ip_set_port(&gateway, port);
    if (!ip_equal_with_port(&gateway, &plan->connector->gateway.address))
        add(plan, &gateway, 0, PRIORITY_RELAY);
}

/* Our own gateway comes first, since a tunnel gives one gateway many addresses. A peer's gateway on
 * loopback may instead run on the peer's host. A server is taken to use the same one as we do. */
static void add_gateways(struct plan *plan, bool of_server, ip_address gateway)
{
    enum { HOST_ADDRESSES_MAX = 3 };
    const struct connector *const connector = plan->connector;
    const size_t direct = plan->count;
    if (of_server)
        gateway = connector->gateway.address;
    if (ip_port(&gateway) == 0)
        return;
    add_gateway(plan, (ip_address){0}, 0);
    if (!ip_is_loopback(&gateway) &&
        !(of_server && interface_with_address(&connector->interfaces, &gateway))) {
        add_gateway(plan, gateway, ip_port(&gateway));
        return;
    }
    for (size_t i = 0, added = 0; i < direct && added < HOST_ADDRESSES_MAX; i++) {
        const struct host_route *const route = &plan->routes[i];
        if (route->priority < PRIORITY_OWN_ADDRESS && !ip_needs_scope(&route->remote) &&
            route->local.any.sa_family == AF_UNSPEC) {
            add_gateway(plan, route->remote, ip_port(&gateway));
            added++;
        }
    }
}

/* ---- The routes for one race ---- */

static enum priority priority_of(const struct host *host, const struct host_route *route)
{
    if (route->priority >= PRIORITY_SILENT)
        return route->priority;
    if (host_has_winner(host, &route->remote, route->device))
        return PRIORITY_WINNER;
    return ip_equal(&route->remote, &host->silent) ? PRIORITY_SILENT : route->priority;
}

/* One rail takes the primary link's route, so that small messages have a socket to themselves. The
 * others take a NIC each, but not one so slow that a transfer would only wait for it. */
static bool is_good_rail(const struct connection *connection, const struct plan *chosen,
                         const struct host_route *route)
{
    const struct connector *const connector = connection->connector;
    const uint32_t device = link_route(connection->link)->device;
    const struct interface *const primary = interface_with_index(&connector->interfaces, device);
    const struct interface *const interface =
        interface_with_index(&connector->interfaces, route->device);
    if (chosen->count >= connector->base->settings.max_rails ||
        has_device(chosen, 0, route->device))
        return false;
    if (ip_equal(&route->remote, &connection->route.remote))
        return route->priority <= PRIORITY_OWN_ADDRESS;
    return route->priority <= PRIORITY_ROUTED && route->device != device && interface &&
           interface->kind == INTERFACE_ORDINARY &&
           (!primary || interface->speed >= primary->speed / 4);
}

static bool serves(const struct race *race, const struct plan *chosen,
                   const struct host_route *route)
{
    const struct connection *const connection = race->connection;
    if (race->purpose == PURPOSE_RAIL)
        return is_good_rail(connection, chosen, route);
    return takes_any_route(race) || connection->route.provider == connection->connector->relay ||
           ip_equal(&route->remote, &connection->failback_to);
}

bool routes_plan(struct race *race, const struct address *address,
                 const struct lookup_result *resolved)
{
    const struct connection *const connection = race->connection;
    const struct connector *const connector = connection->connector;
    struct plan all = {connector}, chosen = {connector};
    add_host(&all, connection->host, address, resolved);
    if (connector->relay && race->purpose == PURPOSE_PRIMARY)
        add_gateways(&all, connection->server != NULL, address->gateway);
    for (size_t i = 0; i < all.count; i++)
        all.routes[i].priority = priority_of(connection->host, &all.routes[i]);
    for (enum priority priority = 0; priority <= PRIORITY_NOT_SELECTED; priority++)
        for (size_t i = 0; i < all.count; i++)
            if (all.routes[i].priority == priority && serves(race, &chosen, &all.routes[i]))
                chosen.routes[chosen.count++] = all.routes[i];
    if (chosen.count == 0)
        return true;
    race->attempts = pool_allocate(&connector->base->pool, chosen.count * sizeof *race->attempts);
    for (; race->attempts && race->count < chosen.count; race->count++) {
        const struct host_route *const route = &chosen.routes[race->count];
        race->attempts[race->count] =
            (struct attempt){race,
                             route->priority == PRIORITY_RELAY ? connector->relay : connector->ip,
                             {route->remote, route->local},
                             route->device,
                             route->priority};
    }
    return race->attempts != NULL;
}
