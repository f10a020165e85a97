/* Choosing port, GID and partition from tables. */
#include "routes.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../rdma/sysfs.h"

enum { HOP_LIMIT = 64, SUBNET_PREFIX_SIZE = 8, VLAN_PRIORITY_MAX = 7 };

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

/* The port's entry for a partition, as a full member if it is one; 0 if it has none. */
static uint16_t membership(const struct port *port, uint64_t partition, uint8_t *index)
{
    uint16_t found = 0;
    for (size_t i = 0; i < PKEYS_MAX && (partition & PKEY_PARTITION); i++)
        if (!((port->pkeys[i] ^ partition) & PKEY_PARTITION) && port->pkeys[i] > found) {
            found = port->pkeys[i];
            *index = (uint8_t)i;
        }
    return found;
}

static uint16_t first_pkey_with(const struct port *port, uint16_t bits)
{
    for (size_t i = 0; i < PKEYS_MAX; i++)
        if ((port->pkeys[i] & PKEY_PARTITION) && (port->pkeys[i] & bits) == bits)
            return port->pkeys[i];
    return 0;
}

static const char *join_partition(const struct port *port, const struct criteria *criteria,
                                  uint16_t theirs, struct route *route)
{
    const uint16_t ours = route->address.pkey =
        membership(port, criteria->pkey == UNSET ? theirs : criteria->pkey, &route->pkey_index);
    if (!ours || ((ours ^ theirs) & PKEY_PARTITION))
        return "does not use the peer's partition. Set verbs_pkey to one that both are in";
    if (!((ours | theirs) & PKEY_FULL_MEMBER))
        return "and the peer are both limited members of their partition. Set verbs_pkey to one "
               "in which either is a full member";
    return NULL;
}

/* Two limited members cannot talk, and on a partitioned fabric that is what every host is in the
 * default partition. So the first partition with full membership is preferred. */
static const char *choose_pkey(const struct port *port, const struct criteria *criteria,
                               struct route *route)
{
    const struct address *const remote = criteria->remote;
    const bool named = criteria->pkey != UNSET;
    const uint16_t full = first_pkey_with(port, PKEY_FULL_MEMBER);
    const uint16_t first = route->address.first_pkey =
        membership(port, named ? criteria->pkey : first_pkey_with(port, 0), &route->pkey_index);
    if (!first)
        return named ? "is not in the partition that verbs_pkey names. Change that, or add the "
                       "port to it"
                     : "is in no partition. Add it to one at the subnet manager";
    if (!remote) {
        route->address.pkey = membership(port, named || !full ? first : full, &route->pkey_index);
        return NULL;
    }
    const char *const why = join_partition(port, criteria, remote->pkey, route);
    return why && join_partition(port, criteria, remote->first_pkey, route) ? why : NULL;
}

/* NVIDIA's driver has a class for each port, and the kernel one for the connection manager. */
uint8_t port_traffic_class(const char *sysfs, const struct port *port)
{
    static const char global[] = "Global tclass=";
    char text[SYSFS_TEXT_SIZE];
    sysfs_read(text, "%s/class/infiniband/%s/tc/%u/traffic_class", sysfs, port->name, port->number);
    const char *const found = strstr(text, global);
    if (!found)
        sysfs_read(text, "%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", sysfs, port->name,
                   port->number);
    return (uint8_t)strtoul(found ? found + strlen(global) : text, NULL, 10);
}

/* On RoCE the level is the VLAN priority, which by convention is the top three bits of the class.
 */
static const char *choose_class(const struct port *port, const struct criteria *criteria,
                                bool infiniband, struct route *route)
{
    route->traffic_class =
        criteria->traffic_class == UNSET ? port->traffic_class : (uint8_t)criteria->traffic_class;
    route->service_level = criteria->service_level != UNSET ? (uint8_t)criteria->service_level
                           : infiniband                     ? 0
                                                            : route->traffic_class >> 5;
    return infiniband || route->service_level <= VLAN_PRIORITY_MAX
               ? NULL
               : "is on Ethernet, which has the priorities 0 to 7. Lower verbs_service_level";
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
    const char *why = choose_gid(port, criteria, route);
    if (!why)
        why = choose_class(port, criteria, infiniband, route);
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

uint32_t route_speed(const struct route *route)
{
    return rate_of(&route->port->state) << 3 | route->address.kind;
}

/* The port with the address of the offers is known to reach the peer, so it is the second try. */
static uint64_t port_score(const struct port *port, const struct criteria *criteria)
{
    bool reaches = false;
    for (size_t i = 0; i < GIDS_MAX && !reaches; i++)
        reaches =
            port->gids[i].kind != GID_NONE && has_ip_of_offers(&port->gids[i].value, criteria);
    return (uint64_t)port->speed << 32 | (port->place == 0) << 17 | reaches << 16 |
           (PORTS_MAX - port->place);
}

size_t ports_rank(const struct port *ports, size_t count, const struct criteria *criteria,
                  const struct port **ranked)
{
    uint64_t scores[PORTS_MAX];
    size_t found = 0;
    for (const struct port *port = ports; port < ports + count; port++) {
        if (port->speed == 0)
            continue;
        const uint64_t score = scores[port - ports] = port_score(port, criteria);
        size_t at = found++;
        for (; at > 0 && scores[ranked[at - 1] - ports] < score; at--)
            ranked[at] = ranked[at - 1];
        ranked[at] = port;
    }
    return found;
}

static uint32_t route_score(const struct route *route, const struct criteria *criteria)
{
    return prefix_match(&route->address.gid, criteria->remote) << 20 | route_speed(route);
}

static bool is_better(const struct route *one, const struct route *other,
                      const struct criteria *criteria)
{
    const uint32_t score = route_score(one, criteria), others = route_score(other, criteria);
    return score != others ? score > others : one->port->place < other->port->place;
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
        for (; at > 0 && is_better(&route, &routes[at - 1], criteria); at--)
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

void route_follow_answer(struct route *route, const struct address *remote)
{
    const uint16_t first = route->address.first_pkey;
    if (first && !((first ^ remote->pkey) & PKEY_PARTITION))
        route->address.pkey = membership(route->port, first, &route->pkey_index);
}

bool routes_match_equally(const struct route *one, const struct route *other,
                          const struct address *remote)
{
    return prefix_match(&one->address.gid, remote) == prefix_match(&other->address.gid, remote);
}

struct ibv_ah_attr route_ah_attr(const struct route *route, const struct address *remote)
{
    struct ibv_ah_attr path = {
        .dlid = remote->lid, .sl = route->service_level, .port_num = route->port->number};
    if (route->address.needs_grh || remote->needs_grh ||
        common_bytes(&route->address.gid, &remote->gid) < SUBNET_PREFIX_SIZE) {
        path.is_global = 1;
        path.grh = (struct ibv_global_route){.dgid = remote->gid,
                                             .sgid_index = route->gid_index,
                                             .hop_limit = HOP_LIMIT,
                                             .traffic_class = route->traffic_class};
    }
    return path;
}

void path_describe(const struct path *path, char *text, size_t capacity)
{
    const struct address *const remote = &path->remote;
    const struct route *const route = &path->route;
    char to[INET6_ADDRSTRLEN] = "a peer";
    if (remote->kind == GID_INFINIBAND)
        snprintf(to, sizeof to, "LID %u in partition 0x%04x", remote->lid, route->address.pkey);
    else if (remote->kind == GID_V2_IPV4)
        inet_ntop(AF_INET, remote->gid.raw + 12, to, sizeof to);
    else if (remote->kind != GID_NONE)
        inet_ntop(AF_INET6, remote->gid.raw, to, sizeof to);
    snprintf(text, capacity, "%s port %u to %s", route->port->name, route->port->number, to);
}
