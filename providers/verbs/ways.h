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

struct way {
    const struct port *port;
    struct address address;
    uint8_t gid_index, pkey_index;
};

struct wishes {
    uint64_t gid, pkey;           /* the settings, or UNSET */
    union ibv_gid beside;         /* the local address of the link that carries the offers */
    const struct address *remote; /* the other end, when answering */
};

enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry);
const char *gid_kind_name(enum gid_kind kind);
union ibv_gid gid_of_ip(const union weft_socket_address *ip);

/* Finds the port's best way and returns NULL, or returns the cause and the cure. */
const char *way_by_port(const struct port *port, const struct wishes *wishes, struct way *way);

/* Writes one way for each usable port, the best first, and returns how many. */
size_t ways_rank(const struct port *ports, size_t count, const struct wishes *wishes,
                 struct way *ways);

/* The ranked way that answers the offerer's way number `lane` in its `round`; NULL after the last.
 * Among equals, lane 0 starts with the first and lane 1 with the second, so rails pair up. */
const struct way *way_to_answer(const struct way *ways, size_t count, const struct wishes *wishes,
                                size_t lane, size_t round);

struct ibv_ah_attr way_to(const struct way *way, const struct address *remote);
