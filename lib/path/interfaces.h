/* This host's addresses: found, ranked, and selected by if_include and if_exclude. */
#pragma once

#include <net/if.h>

#include "base/base.h"
#include "path/ip.h"

/* How likely an address is to lead to another host, the least first. */
enum standing { STANDING_LOOPBACK, STANDING_LINK_LOCAL, STANDING_VIRTUAL, STANDING_ORDINARY };

struct interface {
    ip_address address;
    unsigned prefix;
    uint32_t index;
    char name[IF_NAMESIZE];
    char label[IF_NAMESIZE]; /* an alias such as eth0:1, or else the name */
    uint32_t speed;          /* Mb/s, or 0 */
    const char *unusable;    /* why, or NULL */
    uint64_t packets;
    enum standing standing;
    bool selected;
    bool detached; /* on a loopback or dummy device, so its packets leave by another */
    bool proven;   /* it has carried this job's rendezvous */
    bool default_route;
};

struct interfaces {
    struct interface *all; /* one for each address, the best first */
    size_t count, capacity;
    bool filtered;
};

/* netlink.c */
int interfaces_discover(struct interfaces *interfaces, struct pool *pool);

struct route {
    uint32_t device;
    bool local, gateway;
};

struct nl_sock;
struct nl_sock *routes_open(void);
void routes_close(struct nl_sock *routes);
/* Asks the kernel, so that policy rules count. `from` may be NULL. */
bool routes_find(struct nl_sock *routes, const ip_address *to, const ip_address *from,
                 struct route *route);

/* interfaces.c */
void interfaces_rank(struct interfaces *interfaces);
int interfaces_select(struct interfaces *interfaces, const char *include, const char *exclude);
void interfaces_destroy(struct interfaces *interfaces, struct pool *pool);
void interfaces_describe(const struct interfaces *interfaces, struct text *text);

struct interface *interface_with_address(const struct interfaces *interfaces,
                                         const ip_address *address);
/* The device's best address: a selected one if it has any. */
const struct interface *interface_with_index(const struct interfaces *interfaces, uint32_t index);
