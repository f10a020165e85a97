/* What the kernel says of interfaces and routes. */
#include <errno.h>
#include <stdlib.h>

#include "net/net.h"

/* After <net/if.h>, whose flags they would otherwise define again. */
#include <linux/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>

struct nl_sock *routes_open(void)
{
    struct nl_sock *const routes = nl_socket_alloc();
    if (routes && WITH_STDIO_HELD(nl_connect(routes, NETLINK_ROUTE)) == 0)
        return routes;
    const int error = errno;
    nl_socket_free(routes);
    errno = error;
    return NULL;
}

void routes_close(struct nl_sock *routes)
{
    nl_socket_free(routes);
}

static bool ask_route(struct nl_sock *routes, const ip_address *to, const ip_address *from)
{
    struct rtmsg question = {
        .rtm_family = (uint8_t)to->any.sa_family,
        .rtm_dst_len = (uint8_t)(ip_length(to) * 8),
        .rtm_src_len = from ? (uint8_t)(ip_length(from) * 8) : 0,
    };
    struct nl_msg *const message = nlmsg_alloc_simple(RTM_GETROUTE, 0);
    nl_socket_disable_auto_ack(routes);
    const bool sent =
        message && nlmsg_append(message, &question, sizeof question, NLMSG_ALIGNTO) == 0 &&
        nla_put(message, RTA_DST, (int)ip_length(to), ip_bytes(to)) == 0 &&
        (!from || nla_put(message, RTA_SRC, (int)ip_length(from), ip_bytes(from)) == 0) &&
        nl_send_auto(routes, message) > 0;
    nlmsg_free(message);
    return sent;
}

bool routes_find(struct nl_sock *routes, const ip_address *to, const ip_address *from,
                 struct kernel_route *route)
{
    struct sockaddr_nl kernel;
    unsigned char *reply = NULL;
    struct nlattr *fields[RTA_MAX + 1];
    if (!routes || !ask_route(routes, to, from) || nl_recv(routes, &kernel, &reply, NULL) <= 0)
        return false;
    struct nlmsghdr *const header = (struct nlmsghdr *)(void *)reply;
    const bool found = header->nlmsg_type == RTM_NEWROUTE &&
                       nlmsg_parse(header, sizeof(struct rtmsg), fields, RTA_MAX, NULL) == 0 &&
                       fields[RTA_OIF];
    if (found) {
        const struct rtmsg *const answer = nlmsg_data(header);
        *route = (struct kernel_route){nla_get_u32(fields[RTA_OIF]), answer->rtm_type == RTN_LOCAL,
                                       fields[RTA_GATEWAY] != NULL};
    }
    free(reply);
    return found;
}

static void describe_address(struct interface *interface, struct rtnl_addr *entry,
                             struct rtnl_link *device, struct nl_sock *socket)
{
    struct nl_addr *const local = rtnl_addr_get_local(entry);
    const char *const name = rtnl_link_get_name(device), *const label = rtnl_addr_get_label(entry);
    const char *const type = rtnl_link_get_type(device);
    const unsigned flags = rtnl_link_get_flags(device);
    int32_t other_namespace;
    interface->address = ip_from_bytes(nl_addr_get_binary_addr(local), nl_addr_get_len(local));
    interface->prefix = (unsigned)rtnl_addr_get_prefixlen(entry);
    interface->index = (uint32_t)rtnl_addr_get_ifindex(entry);
    memcpy(interface->name, name, strnlen(name, IF_NAMESIZE - 1));
    memcpy(interface->label, label ? label : name, strnlen(label ? label : name, IF_NAMESIZE - 1));
    interface->packets = rtnl_link_get_stat(device, RTNL_LINK_RX_PACKETS);
    const struct interface_facts facts = {
        flags, rtnl_addr_get_flags(entry), type ? type : "", flags & IFF_LOWER_UP,
        rtnl_link_get_link_netnsid(device, &other_namespace) == 0};
    interface_classify(interface, &facts, nl_socket_get_fd(socket));
}

/* Only asks which way packets to these documentation addresses would go. */
static void mark_default_routes(struct interfaces *interfaces, struct nl_sock *socket)
{
    static const char *const far_away[] = {"192.0.2.1", "2001:db8::1"};
    for (size_t f = 0; f < COUNT_OF(far_away); f++) {
        ip_address target;
        struct kernel_route route;
        if (!ip_parse(far_away[f], &target) ||
            !(interfaces->no_netlink ? routes_probe(interfaces, &target, NULL, &route)
                                     : routes_find(socket, &target, NULL, &route)))
            continue;
        for (size_t i = 0; i < interfaces->count; i++) {
            struct interface *const interface = &interfaces->all[i];
            interface->default_route |= interface->index == route.device;
            if (interface->default_route && interface->kind == INTERFACE_VIRTUAL)
                interface->kind = INTERFACE_ORDINARY;
        }
    }
}

static struct rtnl_link *device_of(struct nl_cache *devices, struct rtnl_addr *entry)
{
    const int family = rtnl_addr_get_family(entry);
    if ((family != AF_INET && family != AF_INET6) || !rtnl_addr_get_local(entry))
        return NULL;
    return rtnl_link_get(devices, rtnl_addr_get_ifindex(entry));
}

static int collect(struct interfaces *interfaces, struct pool *pool, struct nl_sock *socket,
                   struct nl_cache *devices, struct nl_cache *addresses)
{
    interfaces->capacity = (size_t)nl_cache_nitems(addresses) + 1;
    interfaces->all = pool_allocate(pool, interfaces->capacity * sizeof *interfaces->all);
    if (!interfaces->all)
        return FAIL_MEMORY();
    for (struct nl_object *at = nl_cache_get_first(addresses); at; at = nl_cache_get_next(at)) {
        struct rtnl_addr *const entry = (struct rtnl_addr *)at;
        struct rtnl_link *const device = device_of(devices, entry);
        if (!device)
            continue;
        describe_address(&interfaces->all[interfaces->count++], entry, device, socket);
        rtnl_link_put(device);
    }
    return WEFT_OK;
}

int interfaces_discover(struct interfaces *interfaces, struct pool *pool)
{
    struct nl_cache *devices = NULL, *addresses = NULL;
    struct nl_sock *const socket = routes_open();
    /* A sandbox may refuse the socket, or only the questions. */
    interfaces->no_netlink = !socket || rtnl_link_alloc_cache(socket, AF_UNSPEC, &devices) != 0 ||
                             rtnl_addr_alloc_cache(socket, &addresses) != 0;
    const int status = interfaces->no_netlink
                           ? interfaces_discover_without_netlink(interfaces, pool)
                           : collect(interfaces, pool, socket, devices, addresses);
    if (status == WEFT_OK)
        mark_default_routes(interfaces, socket);
    nl_cache_free(addresses);
    nl_cache_free(devices);
    routes_close(socket);
    return status;
}
