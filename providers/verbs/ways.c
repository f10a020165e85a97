/* Choosing port, GID and partition from tables. */
#include "ways.h"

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

/* Netmasks are unknown, so a longer common prefix stands for the same subnet. Past the subnet
 * prefix, only an IPv4 address says anything of where a port is. */
static unsigned nearness(const union ibv_gid *gid, const struct address *remote)
{
    if (!remote)
        return 0;
    const unsigned common = common_bytes(gid, &remote->gid);
    const bool counts = remote->kind == GID_V2_IPV4 || common == sizeof gid->raw;
    return counts || common < SUBNET_PREFIX_SIZE ? common : SUBNET_PREFIX_SIZE;
}

static bool is_beside(const union ibv_gid *gid, const struct wishes *wishes)
{
    return common_bytes(gid, &wishes->beside) == sizeof gid->raw;
}

/* 0 if the entry is of no use. */
static unsigned gid_merit(const struct port *port, size_t index, const struct wishes *wishes)
{
    const union ibv_gid *const gid = &port->gids[index].value;
    const enum gid_kind kind = port->gids[index].kind;
    if (kind == GID_NONE || (wishes->gid != UNSET && wishes->gid != index) ||
        (wishes->remote && wishes->remote->kind != kind))
        return 0;
    const bool proven = kind != GID_ROCE_V1 && is_beside(gid, wishes);
    return nearness(gid, wishes->remote) << 4 | (unsigned)proven << 3 | kind;
}

static const char *choose_gid(const struct port *port, const struct wishes *wishes, struct way *way)
{
    unsigned best = 0;
    for (size_t i = 0; i < GIDS_MAX; i++) {
        const unsigned merit = gid_merit(port, i, wishes);
        if (merit > best) {
            best = merit;
            way->gid_index = (uint8_t)i;
        }
    }
    way->address.gid = port->gids[way->gid_index].value;
    way->address.kind = port->gids[way->gid_index].kind;
    if (best > 0)
        return NULL;
    if (wishes->gid != UNSET && port->gids[wishes->gid].kind == GID_NONE)
        return "has no GID at the index in verbs_gid_index. See `ibv_devinfo -v`, or unset it";
    return wishes->remote
               ? "has no GID of that kind. Set verbs_device or verbs_gid_index on both hosts"
               : "has no GID. Give its network interface an IP address";
}

/* Two limited members of a partition cannot talk, so full membership is preferred. */
static const char *choose_pkey(const struct port *port, const struct wishes *wishes,
                               struct way *way)
{
    const struct address *const remote = wishes->remote;
    uint16_t *const chosen = &way->address.pkey;
    uint64_t wanted = wishes->pkey == UNSET && remote ? remote->pkey : wishes->pkey;
    for (size_t i = 0; i < PKEYS_MAX; i++) {
        const uint16_t pkey = port->pkeys[i];
        if (!(pkey & PKEY_PARTITION))
            continue;
        if (wanted == UNSET)
            wanted = pkey;
        if (!((pkey ^ wanted) & PKEY_PARTITION) && pkey > *chosen) {
            *chosen = pkey;
            way->pkey_index = (uint8_t)i;
        }
    }
    if (!*chosen && wishes->pkey != UNSET)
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

const char *way_by_port(const struct port *port, const struct wishes *wishes, struct way *way)
{
    const struct ibv_port_attr *const state = &port->state;
    const bool infiniband = state->link_layer != IBV_LINK_LAYER_ETHERNET;
    *way = (struct way){.port = port, .address.mtu = state->active_mtu};
    if (state->state <= IBV_PORT_DOWN || (!infiniband && state->state < IBV_PORT_ACTIVE))
        return "is down. Check its cable and its network interface; `rdma link` shows the state";
    if (infiniband && (state->state < IBV_PORT_ACTIVE || state->lid == 0))
        return "has not been configured. Start a subnet manager, such as opensm";
    way->address.lid = state->lid;
    way->address.needs_grh = !infiniband || (state->flags & IBV_QPF_GRH_REQUIRED);
    const char *const why = choose_gid(port, wishes, way);
    return why || !infiniband ? why : choose_pkey(port, wishes, way);
}

/* In units of 0.5 Gbit/s. Each table is indexed by the number of the bit that is set. */
static unsigned rate_of(const struct ibv_port_attr *state)
{
    static const uint8_t lanes[8] = {1, 4, 8, 12, 2};
    static const uint8_t speeds[8] = {5, 10, 20, 20, 28, 50, 100, 200};
    if (!state->active_width || !state->active_speed)
        return 0;
    return (unsigned)lanes[__builtin_ctz(state->active_width)] *
           speeds[__builtin_ctz(state->active_speed)];
}

static uint32_t way_merit(const struct way *way, const struct wishes *wishes)
{
    const struct address *const address = &way->address;
    return nearness(&address->gid, wishes->remote) << 20 | rate_of(&way->port->state) << 4 |
           (unsigned)is_beside(&address->gid, wishes) << 3 | address->kind;
}

size_t ways_rank(const struct port *ports, size_t count, const struct wishes *wishes,
                 struct way *ways)
{
    size_t found = 0;
    for (const struct port *port = ports; port < ports + count; port++) {
        struct way way;
        if (way_by_port(port, wishes, &way))
            continue;
        size_t at = found++;
        for (; at > 0 && way_merit(&ways[at - 1], wishes) < way_merit(&way, wishes); at--)
            ways[at] = ways[at - 1];
        ways[at] = way;
    }
    return found;
}

const struct way *way_to_answer(const struct way *ways, size_t count, const struct wishes *wishes,
                                size_t lane, size_t round)
{
    if (round >= count)
        return NULL;
    size_t equals = 1;
    while (equals < count && way_merit(&ways[equals], wishes) == way_merit(ways, wishes))
        equals++;
    return &ways[round < equals ? (lane + round) % equals : round];
}

struct ibv_ah_attr way_to(const struct way *way, const struct address *remote)
{
    struct ibv_ah_attr path = {.dlid = remote->lid, .port_num = way->port->number};
    if (way->address.needs_grh || remote->needs_grh ||
        common_bytes(&way->address.gid, &remote->gid) < SUBNET_PREFIX_SIZE) {
        path.is_global = 1;
        path.grh = (struct ibv_global_route){
            .dgid = remote->gid, .sgid_index = way->gid_index, .hop_limit = HOP_LIMIT};
    }
    return path;
}
