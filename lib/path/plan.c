/* Turning a peer's candidates into attempts. Routes only set the order: the race decides. */
#include <errno.h>
#include <stdlib.h>

#include "path/dial.h"

enum { SCOPES_MAX = 16, SOURCES_MAX = 8 };

struct plan {
    const struct path *path;
    const struct contact *contact;
    struct nl_sock *routes;
    struct attempt *attempts;
    size_t count;
};

static uint32_t host_hash(const ip_address *address, uint32_t device)
{
    uint8_t bytes[16] = {0};
    memcpy(bytes, ip_bytes(address), ip_length(address));
    return (uint32_t)index_hash((struct index_key){load64(bytes) + device, load64(bytes + 8)}) | 1;
}

void plan_learn(struct path *path, const struct attempt *winner)
{
    const uint32_t hash = host_hash(&winner->route.remote, winner->device);
    path->known_hosts[hash / 2 % KNOWN_HOSTS] = hash;
}

static struct attempt *add(struct plan *plan, const ip_address *remote, uint32_t device,
                           enum tier tier)
{
    /* When the list is full, the last place is overwritten. */
    plan->count = MIN(plan->count + 1, ATTEMPTS_MAX);
    struct attempt *const attempt = &plan->attempts[plan->count - 1];
    const uint32_t hash = host_hash(remote, device);
    if (tier < TIER_LOCAL && plan->path->known_hosts[hash / 2 % KNOWN_HOSTS] == hash)
        tier = TIER_KNOWN;
    if (tier < TIER_SILENT && plan->contact->hope.purpose == PURPOSE_BETTER_ROUTE &&
        ip_equal(remote, &plan->contact->hope.remote))
        tier = TIER_SILENT;
    *attempt = (struct attempt){.provider = plan->path->dialler,
                                .route.remote = *remote,
                                .device = device,
                                .tier = tier,
                                .position = (uint32_t)plan->count};
    return attempt;
}

static bool already_by(const struct plan *plan, size_t from, uint32_t device)
{
    for (size_t i = from; i < plan->count; i++)
        if (plan->attempts[i].device == device)
            return true;
    return false;
}

/* The peer's interface index means nothing here, so each of our own is tried. */
static void plan_link_local(struct plan *plan, const ip_address *candidate)
{
    const struct interfaces *const interfaces = &plan->path->interfaces;
    const size_t first = plan->count;
    for (size_t i = 0; i < interfaces->count && plan->count - first < SCOPES_MAX; i++) {
        const struct interface *const own = &interfaces->all[i];
        if (!own->selected || !ip_needs_scope(&own->address) || already_by(plan, first, own->index))
            continue;
        const enum tier tier = ip_equal(&own->address, candidate) ? TIER_LOCAL : TIER_LINK_LOCAL;
        add(plan, candidate, own->index, tier)->route.remote.v6.sin6_scope_id = own->index;
    }
    if (plan->count == first)
        add(plan, candidate, 0, TIER_NOT_SELECTED);
}

static bool is_selected(const struct interfaces *interfaces, uint32_t device)
{
    const struct interface *const interface = interface_with_index(interfaces, device);
    return !interfaces->filtered || (interface && interface->selected);
}

/* Ways that need a source address: a second NIC on the candidate's subnet, or a selected address
 * that has routes of its own. No socket is tied to a device: with two NICs on one subnet, ARP may
 * bring the answers in by either, and the kernel would then reset the connection. */
static void plan_other_ways(struct plan *plan, const ip_address *candidate, size_t first)
{
    const struct interfaces *const interfaces = &plan->path->interfaces;
    const bool stranded = plan->count == first && interfaces->filtered;
    for (size_t i = 0, tried = 0; i < interfaces->count && tried < SOURCES_MAX; i++) {
        const struct interface *const own = &interfaces->all[i];
        const bool near = ip_in_subnet(candidate, &own->address, own->prefix);
        struct route route;
        if (!own->selected || own->address.any.sa_family != candidate->any.sa_family ||
            own->standing == STANDING_LOOPBACK || ip_needs_scope(&own->address) ||
            !(near || stranded))
            continue;
        tried++;
        if (routes_find(plan->routes, candidate, &own->address, &route) &&
            !already_by(plan, first, route.device) &&
            (near || own->detached || is_selected(interfaces, route.device)))
            add(plan, candidate, route.device, stranded && near ? TIER_DIRECT : TIER_ROUTED)
                ->route.local = own->address;
    }
}

static void plan_candidate(struct plan *plan, const ip_address *candidate)
{
    const struct interfaces *const interfaces = &plan->path->interfaces;
    const size_t first = plan->count;
    struct route route = {0};
    if (ip_needs_scope(candidate) && candidate->v6.sin6_scope_id == 0) {
        plan_link_local(plan, candidate);
        return;
    }
    const bool routed = routes_find(plan->routes, candidate, NULL, &route);
    if (route.local || ip_is_loopback(candidate)) {
        add(plan, candidate, route.device, TIER_LOCAL);
        return;
    }
    if (routed && is_selected(interfaces, route.device))
        add(plan, candidate, route.device, route.gateway ? TIER_ROUTED : TIER_DIRECT);
    plan_other_ways(plan, candidate, first);
    if (plan->count == first)
        add(plan, candidate, route.device,
            interfaces->filtered && plan->routes ? TIER_NOT_SELECTED : TIER_NO_ROUTE);
}

static int by_tier(const void *left, const void *right)
{
    const struct attempt *const a = left, *const b = right;
    return a->tier != b->tier ? (int)a->tier - (int)b->tier : (int)a->position - (int)b->position;
}

static uint32_t speed_by(const struct path *path, uint32_t device)
{
    const struct interface *const interface = interface_with_index(&path->interfaces, device);
    return interface ? interface->speed : 0;
}

/* One rail takes the session's own way, so that its small messages have a socket to themselves.
 * The others take a NIC each, but not one so slow that a transfer would only wait for it. */
static bool is_good_rail(const struct plan *plan, const struct attempt *attempt)
{
    const struct path *const path = plan->path;
    const uint32_t own_device = plan->contact->link->route.device;
    const struct interface *const interface =
        interface_with_index(&path->interfaces, attempt->device);
    if (plan->count >= path->base->settings.max_rails || already_by(plan, 0, attempt->device))
        return false;
    if (ip_equal(&attempt->route.remote, &plan->contact->way.remote))
        return attempt->tier <= TIER_LOCAL;
    return attempt->tier <= TIER_ROUTED && attempt->device != own_device && interface &&
           interface->standing == STANDING_ORDINARY &&
           speed_by(path, attempt->device) >= speed_by(path, own_device) / 4;
}

static bool serves(const struct plan *plan, enum purpose purpose, const struct attempt *attempt)
{
    if (purpose == PURPOSE_RAIL)
        return is_good_rail(plan, attempt);
    return purpose_takes_any_way(purpose) || plan->contact->way.provider == plan->path->relay ||
           ip_equal(&attempt->route.remote, &plan->contact->hope.remote);
}

static void add_relayed(struct plan *plan, ip_address gateway, uint16_t port)
{
    ip_set_port(&gateway, port);
    if (!ip_equal_with_port(&gateway, &plan->path->gateway.address))
        add(plan, &gateway, 0, TIER_RELAY)->provider = plan->path->relay;
}

/* Our own gateway is asked first, since a tunnel gives one gateway many addresses. A peer's
 * loopback gateway may instead be its host's own. A server's is taken to be like ours. */
static void plan_relays(struct plan *plan, ip_address gateway)
{
    enum { HOST_ADDRESSES_MAX = 3 };
    const struct path *const path = plan->path;
    const size_t direct = plan->count;
    if (plan->contact->server)
        gateway = path->gateway.address;
    if (ip_port(&gateway) == 0)
        return;
    add_relayed(plan, (ip_address){0}, 0);
    if (!ip_is_loopback(&gateway) &&
        !(plan->contact->server && interface_with_address(&path->interfaces, &gateway))) {
        add_relayed(plan, gateway, ip_port(&gateway));
        return;
    }
    for (size_t i = 0, added = 0; i < direct && added < HOST_ADDRESSES_MAX; i++) {
        const struct attempt *const way = &plan->attempts[i];
        if (way->tier < TIER_LOCAL && !ip_needs_scope(&way->route.remote) &&
            way->route.local.any.sa_family == AF_UNSPEC) {
            add_relayed(plan, way->route.remote, ip_port(&gateway));
            added++;
        }
    }
}

size_t plan_attempts(const struct path *path, const struct dial *dial,
                     const struct address *address, const struct lookup_result *resolved,
                     struct attempt attempts[ATTEMPTS_MAX])
{
    struct plan plan = {path, dial->contact, routes_open(), attempts, 0};
    for (size_t i = 0; resolved && i < resolved->count; i++)
        plan_candidate(&plan, &resolved->addresses[i]);
    for (size_t i = 0; i < address->count && plan.count < ATTEMPTS_MAX; i++)
        plan_candidate(&plan, &address->candidates[i]);
    if (path->relay && dial->purpose == PURPOSE_CARRY)
        plan_relays(&plan, address->gateway);
    routes_close(plan.routes);
    qsort(attempts, plan.count, sizeof *attempts, by_tier);
    const size_t planned = plan.count;
    plan.count = 0;
    for (size_t i = 0; i < planned; i++)
        if (serves(&plan, dial->purpose, &attempts[i]))
            memmove(&attempts[plan.count++], &attempts[i], sizeof *attempts);
    return plan.count;
}
