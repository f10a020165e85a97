/* Choosing port, GID and partition from tables. Nothing here touches a device. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/provider.h>

enum { PORTS_MAX = 32, GIDS_MAX = 256, PKEYS_MAX = 128 };
enum { PKEY_FULL_MEMBER = 0x8000, PKEY_PARTITION = 0x7fff };
#define UNSET UINT64_MAX

/* From the least to the most wanted. Only ends of one kind can talk. Part of the wire format. */
enum gid_kind {
    GID_NONE,
    GID_ROCE_V1,
    GID_V2_LINK_LOCAL,
    GID_V2_IPV6,
    GID_V2_IPV4,
    GID_INFINIBAND,
};

struct port {
    struct device *device;
    const char *name; /* the device's */
    uint8_t number;
    struct ibv_port_attr state;
    struct {
        union ibv_gid value;
        enum gid_kind kind;
    } gids[GIDS_MAX];
    uint16_t pkeys[PKEYS_MAX];
};

/* Where one end of a link is on the fabric. */
struct address {
    union ibv_gid gid;
    enum gid_kind kind;
    enum ibv_mtu mtu;
    uint16_t lid, pkey;
    bool needs_grh;
};

/* The local end of a link: a port, and the GID and partition to use on it. */
struct route {
    const struct port *port;
    struct address address;
    uint8_t gid_index, pkey_index;
};

/* What the choice of a route depends on. */
struct criteria {
    uint64_t gid, pkey;           /* the settings, or UNSET */
    union ibv_gid local_ip;       /* the local address of the link that carries the offers */
    const struct address *remote; /* the other end, when answering */
};

enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry);
const char *gid_kind_name(enum gid_kind kind);
union ibv_gid gid_of_ip(const union weft_socket_address *ip);

/* Finds the port's best route and returns NULL, or returns the cause and the cure. */
const char *route_by_port(const struct port *port, const struct criteria *criteria,
                          struct route *route);

/* Writes one route for each usable port, the best first, and returns how many. */
size_t routes_rank(const struct port *ports, size_t count, const struct criteria *criteria,
                   struct route *routes);

/* Picks the ranked route that answers the offerer's route number `route_index` in its `round`, or
 * NULL after the last. Among equally good routes, the offerer's first gets our first and its second
 * our second, so that parallel fabrics pair up. */
const struct route *route_for_answer(const struct route *routes, size_t count,
                                     const struct criteria *criteria, size_t route_index,
                                     size_t round);

struct ibv_ah_attr route_ah_attr(const struct route *route, const struct address *remote);
