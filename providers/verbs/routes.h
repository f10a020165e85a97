/* Choosing port, GID and partition from tables. Nothing here touches a device. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/provider.h>

#include "../rdma/cards.h"

enum { PORTS_MAX = CARDS_MAX, GIDS_MAX = 256, PKEYS_MAX = 128 };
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
    uint32_t place;   /* in this process's order of cards */
    uint32_t speed;   /* by route_speed(); 0 until the port is up, and kept when it goes down */
    uint8_t number;

    /* The rest is read again whenever it may have changed. */
    uint8_t traffic_class; /* the administrator's default */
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
    uint16_t first_pkey; /* the first partition in its table, for a peer that lacks `pkey` */
    bool needs_grh;
};

/* The local end of a link: a port, and the GID and partition to use on it. */
struct route {
    const struct port *port;
    struct address address;
    uint8_t gid_index, pkey_index, traffic_class, service_level;
};

/* Both ends of a rail. */
struct path {
    struct route route; /* its `port` lasts as long as the provider */
    struct address remote;
};

/* What the choice of a route depends on. */
struct criteria {
    uint64_t gid, pkey;           /* the settings, or UNSET */
    union ibv_gid local_ip;       /* the local address of the link that carries the offers */
    const struct address *remote; /* the other end, when answering */
    uint64_t traffic_class, service_level; /* the settings, or UNSET */
};

enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry);
const char *gid_kind_name(enum gid_kind kind);
union ibv_gid gid_of_ip(const union weft_socket_address *ip);

/* Reads the class that an administrator has set for a RoCE port, below `sysfs`; 0 if there is none.
 */
uint8_t port_traffic_class(const char *sysfs, const struct port *port);

/* Finds the port's best route and returns NULL, or returns the cause and the cure. */
const char *route_by_port(const struct port *port, const struct criteria *criteria,
                          struct route *route);

/* Routes of the same speed have the same rate and the same kind of GID. Higher is better. */
uint32_t route_speed(const struct route *route);

/* Lists the ports to offer, the best first, and returns how many. One that has gone down keeps its
 * position, since the core remembers by position which link went silent. */
size_t ports_rank(const struct port *ports, size_t count, const struct criteria *criteria,
                  const struct port **ranked);

/* Writes one route for each usable port, the best first, and returns how many. */
size_t routes_rank(const struct port *ports, size_t count, const struct criteria *criteria,
                   struct route *routes);

/* Picks the ranked route that answers the offerer's route number `route_index` in its `round`, or
 * NULL after the last. Among equally good routes, the offerer's first gets our first and its second
 * our second, so that parallel fabrics pair up. */
const struct route *route_for_answer(const struct route *routes, size_t count,
                                     const struct criteria *criteria, size_t route_index,
                                     size_t round);

/* Moves an offered route to its `first_pkey`, if the answer is in that partition. */
void route_follow_answer(struct route *route, const struct address *remote);

/* Whether two of our routes are equally likely to reach `remote`. */
bool routes_match_equally(const struct route *one, const struct route *other,
                          const struct address *remote);

struct ibv_ah_attr route_ah_attr(const struct route *route, const struct address *remote);

enum { ROUTE_TEXT_SIZE = 128 };
void path_describe(const struct path *path, char *text, size_t capacity);
