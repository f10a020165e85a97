/* Choosing port, GID and partition from tables. */
#include "routes.h"

#include <string.h>

enum { HOP_LIMIT = 64, SUBNET_PREFIX_SIZE = 8 };

enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip;
    memcpy(&ip, entry->gid.raw, sizeof ip);
    if (IN6_IS_ADDR_UNSPECIFIED(&ip))
        return GID_NONE;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return entry->gid_type == IBV_GID_TYPE_IB ? GID_INFINIBAND : GID_ROCE_V1;
    if (IN6_IS_ADDR_V4MAPPED(&ip))
        return GID_V2_IPV4;
    return IN6_IS_ADDR_LINKLOCAL(&ip) ? GID_V2_LINK_LOCAL : GID_V2_IPV6;
}

const char *gid_kind_name(enum gid_kind kind)
{
    static const char *const names[] = {
        [GID_NONE] = "nothing",
        [GID_ROCE_V1] = "RoCE v1",
        [GID_V2_LINK_LOCAL] = "link-local RoCE v2",
        [GID_V2_IPV6] = "RoCE v2 on IPv6",
        [GID_V2_IPV4] = "RoCE v2 on IPv4",
        [GID_INFINIBAND] = "InfiniBand",
    };
    return names[kind];
}

union ibv_gid gid_of_ip(const union weft_socket_address *ip)
{
    union ibv_gid gid = {0};
    if (ip->any.sa_family == AF_INET6) {
        memcpy(gid.raw, &ip->v6.sin6_addr, sizeof gid.raw);
    } else if (ip->any.sa_family == AF_INET) {
        gid.raw[10] = gid.raw[11] = 0xff;
        memcpy(gid.raw + 12, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
    }
    return gid;
}

static unsigned common_bytes(const union ibv_gid *a, const union ibv_gid *b)
{
    unsigned count = 0;
    while (count < sizeof a->raw && a->raw[count] == b->raw[count])
        count++;
    return count;
}

/* Netmasks are unknown, so a longer common prefix stands in for the same subnet. Beyond the 8-byte
 * subnet prefix, only an IPv4 address tells where a port is. */
static unsigned prefix_match(const union ibv_gid *gid, const struct address *remote)
{
    if (!remote)
        return 0;
    const unsigned common = common_bytes(gid, &remote->gid);
    const bool counts = remote->kind == GID_V2_IPV4 || common == sizeof gid->raw;
    return counts || common < SUBNET_PREFIX_SIZE ? common : SUBNET_PREFIX_SIZE;
}

static bool has_ip_of_offers(const union ibv_gid *gid, const struct criteria *criteria)
{
    return common_bytes(gid, &criteria->local_ip) == sizeof gid->raw;
}

/* Higher is better, and 0 means that the entry is of no use. */
static unsigned gid_score(const struct port *port, size_t index, const struct criteria *criteria)
{
    const union ibv_gid *const gid = &port->gids[index].value;
    const enum gid_kind kind = port->gids[index].kind;
    if (kind == GID_NONE || (criteria->gid != UNSET && criteria->gid != index) ||
        (criteria->remote && criteria->remote->kind != kind))
        return 0;
    const bool preferred = kind != GID_ROCE_V1 && has_ip_of_offers(gid, criteria);
    return prefix_match(gid, criteria->remote) << 4 | (unsigned)preferred << 3 | kind;
}

static const char *choose_gid(const struct port *port, const struct criteria *criteria,
                              struct route *route)
{
    unsigned best = 0;
    for (size_t i = 0; i < GIDS_MAX; i++) {
        const unsigned score = gid_score(port, i, criteria);
        if (score > best) {
            best = score;
            route->gid_index = (uint8_t)i;
        }
    }
    route->address.gid = port->gids[route->gid_index].value;
    route->address.kind = port->gids[route->gid_index].kind;
    if (best > 0)
        return NULL;
    if (criteria->gid != UNSET && port->gids[criteria->gid].kind == GID_NONE)
        return "has no GID at the index in verbs_gid_index. See `ibv_devinfo -v`, or unset it";
    return criteria->remote
               ? "has no GID of that kind. Set verbs_device or verbs_gid_index on both hosts"
               : "has no GID. Give its network interface an IP address";
}

/* Two limited members of a partition cannot talk, so full membership is preferred. */
static const char *choose_pkey(const struct port *port, const struct criteria *criteria,
                               struct route *route)
{
    const struct address *const remote = criteria->remote;
    uint16_t *const chosen = &route->address.pkey;
    uint64_t wanted = criteria->pkey == UNSET && remote ? remote->pkey : criteria->pkey;
    for (size_t i = 0; i < PKEYS_MAX; i++) {
        const uint16_t pkey = port->pkeys[i];
        if (!(pkey & PKEY_PARTITION))
            continue;
        if (wanted == UNSET)
            wanted = pkey;
        if (!((pkey ^ wanted) & PKEY_PARTITION) && pkey > *chosen) {
            *chosen = pkey;
            route->pkey_index = (uint8_t)i;
        }
    }
    if (!*chosen && criteria->pkey != UNSET)
        return "is not in the partition that verbs_pkey names. Change that, or add the port to it";
    if (remote && (!*chosen || ((*chosen ^ remote->pkey) & PKEY_PARTITION)))
        return "does not use the peer's partition. Set verbs_pkey to one that both are in";
    if (!*chosen)
        return "is in no partition. Add it to one at the subnet manager";
    if (remote && !((*chosen | remote->pkey) & PKEY_FULL_MEMBER))
        return "and the peer are both limited members of their partition. Set verbs_pkey to one "
               "in which either is a full member";
    return NULL;
}

const char *route_by_port(const struct port *port, const struct criteria *criteria,
                          struct route *route)
{
    const struct ibv_port_attr *const state = &port->state;
    const bool infiniband = state->link_layer != IBV_LINK_LAYER_ETHERNET;
    *route = (struct route){.port = port, .address.mtu = state->active_mtu};
    if (state->state <= IBV_PORT_DOWN || (!infiniband && state->state < IBV_PORT_ACTIVE))
        return "is down. Check its cable and its network interface; `rdma link` shows the state";
    if (infiniband && (state->state < IBV_PORT_ACTIVE || state->lid == 0))
        return "has not been configured. Start a subnet manager, such as opensm";
    route->address.lid = state->lid;
    route->address.needs_grh = !infiniband || (state->flags & IBV_QPF_GRH_REQUIRED);
    const char *const why = choose_gid(port, criteria, route);
    return why || !infiniband ? why : choose_pkey(port, criteria, route);
}

/* In units of 0.5 Gbit/s. Each table is indexed by the number of the bit that is set. */
static unsigned rate_of(const struct ibv_port_attr *state)
{
    static const uint8_t widths[8] = {1, 4, 8, 12, 2};
    static const uint8_t speeds[8] = {5, 10, 20, 20, 28, 50, 100, 200};
    if (!state->active_width || !state->active_speed)
        return 0;
    return (unsigned)widths[__builtin_ctz(state->active_width)] *
           speeds[__builtin_ctz(state->active_speed)];
}

static uint32_t route_score(const struct route *route, const struct criteria *criteria)
{
    const struct address *const address = &route->address;
    return prefix_match(&address->gid, criteria->remote) << 20 | rate_of(&route->port->state) << 4 |
           (unsigned)has_ip_of_offers(&address->gid, criteria) << 3 | address->kind;
}

size_t routes_rank(const struct port *ports, size_t count, const struct criteria *criteria,
                   struct route *routes)
{
    size_t found = 0;
    for (const struct port *port = ports; port < ports + count; port++) {
        struct route route;
        if (route_by_port(port, criteria, &route))
            continue;
        size_t at = found++;
        for (; at > 0 && route_score(&routes[at - 1], criteria) < route_score(&route, criteria);
             at--)
            routes[at] = routes[at - 1];
        routes[at] = route;
    }
    return found;
}

const struct route *route_for_answer(const struct route *routes, size_t count,
                                     const struct criteria *criteria, size_t route_index,
                                     size_t round)
{
    if (round >= count)
        return NULL;
    size_t equals = 1;
    while (equals < count &&
           route_score(&routes[equals], criteria) == route_score(routes, criteria))
        equals++;
    return &routes[round < equals ? (route_index + round) % equals : round];
}

struct ibv_ah_attr route_ah_attr(const struct route *route, const struct address *remote)
{
    struct ibv_ah_attr path = {.dlid = remote->lid, .port_num = route->port->number};
    if (route->address.needs_grh || remote->needs_grh ||
        common_bytes(&route->address.gid, &remote->gid) < SUBNET_PREFIX_SIZE) {
        path.is_global = 1;
        path.grh = (struct ibv_global_route){
            .dgid = remote->gid, .sgid_index = route->gid_index, .hop_limit = HOP_LIMIT};
    }
    return path;
}
