/* Interfaces and routes where a sandbox refuses netlink, which getifaddrs() needs too. IPv4
 * addresses come from ioctls, IPv6 addresses from /proc, and routes from connecting a UDP socket.
 */
#include "net/net.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { LOOPBACK_INDEX = 1 }; /* in every namespace */

static int datagram_socket(int family)
{
    return NEW_DESCRIPTOR(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

/* The device's own word on its carrier is exact, while IFF_RUNNING follows up to a second later. */
static void add(struct interfaces *interfaces, int socket, struct interface interface,
                unsigned address_flags)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ethtool_value link = {.cmd = ETHTOOL_GLINK};
    struct ifreq request = {0};
    memcpy(interface.name, interface.label, strcspn(interface.label, ":"));
    memcpy(request.ifr_name, interface.name, IF_NAMESIZE);
    if (interfaces->count == interfaces->capacity || ioctl(socket, SIOCGIFINDEX, &request) < 0)
        return;
    interface.index = (uint32_t)request.ifr_ifindex;
    if (ioctl(socket, SIOCGIFFLAGS, &request) < 0)
        return;
    const unsigned flags = (uint16_t)request.ifr_flags;
    request.ifr_data = (void *)&driver;
    ioctl(socket, SIOCETHTOOL, &request);
    request.ifr_data = (void *)&link;
    const bool has_carrier =
        ioctl(socket, SIOCETHTOOL, &request) == 0 ? link.data : flags & IFF_RUNNING;
    /* A veth that has an address is most often a container's way out. */
    const struct interface_facts facts = {flags, address_flags, driver.driver, has_carrier, true};
    interface_classify(&interface, &facts, socket);
    interfaces->all[interfaces->count++] = interface;
}

static void add_ipv4(struct interfaces *interfaces, int socket, const struct ifconf *list)
{
    for (size_t i = 0; i < (size_t)list->ifc_len / sizeof *list->ifc_req; i++) {
        struct ifreq request = list->ifc_req[i]; /* its address selects among a label's several */
        struct interface interface = {0};
        struct sockaddr_in mask;
        memcpy(&interface.address.v4, &request.ifr_addr, sizeof interface.address.v4);
        memcpy(interface.label, request.ifr_name, IF_NAMESIZE - 1);
        if (ioctl(socket, SIOCGIFNETMASK, &request) < 0)
            continue;
        memcpy(&mask, &request.ifr_netmask, sizeof mask);
        interface.prefix = (unsigned)__builtin_popcount(mask.sin_addr.s_addr);
        add(interfaces, socket, interface, 0);
    }
}

/* A line has the address, index, prefix, scope and flags in hexadecimal, and then the name. */
static bool read_ipv6(FILE *file, struct interface *interface, unsigned *flags)
{
    char digits[33], prefix[9], state[9];
    uint8_t bytes[16] = {0};
    *interface = (struct interface){0};
    if (!file ||
        fscanf(file, "%32s %*s %8s %*s %8s %15s", digits, prefix, state, interface->label) != 4)
        return false;
    sodium_hex2bin(bytes, sizeof bytes, digits, strlen(digits), NULL, NULL, NULL);
    interface->address = ip_from_bytes(bytes, sizeof bytes);
    interface->prefix = (unsigned)MIN(strtoul(prefix, NULL, 16), 128);
    *flags = (unsigned)strtoul(state, NULL, 16);
    return true;
}

static int collect(struct interfaces *interfaces, struct pool *pool, int socket, FILE *ipv6)
{
    struct ifconf list = {0};
    struct interface interface;
    unsigned flags;
    if (ioctl(socket, SIOCGIFCONF, &list) < 0)
        return fail_system("list the interfaces, with netlink or without", errno);
    interfaces->capacity = (size_t)list.ifc_len / sizeof *list.ifc_req + 1;
    list.ifc_req = calloc(interfaces->capacity, sizeof *list.ifc_req);
    while (read_ipv6(ipv6, &interface, &flags))
        interfaces->capacity++;
    interfaces->all = pool_allocate(pool, interfaces->capacity * sizeof *interfaces->all);
    const bool allocated = list.ifc_req && interfaces->all;
    if (allocated && ioctl(socket, SIOCGIFCONF, &list) == 0)
        add_ipv4(interfaces, socket, &list);
    if (allocated && ipv6 && fseek(ipv6, 0, SEEK_SET) == 0)
        while (read_ipv6(ipv6, &interface, &flags))
            add(interfaces, socket, interface, flags);
    free(list.ifc_req);
    return allocated ? WEFT_OK : FAIL_MEMORY();
}

int interfaces_discover_without_netlink(struct interfaces *interfaces, struct pool *pool)
{
    static const int families[] = {AF_INET, AF_INET6, AF_UNIX};
    int socket = -1;
    for (size_t i = 0; i < COUNT_OF(families) && socket < 0; i++)
        socket = datagram_socket(families[i]);
    if (socket < 0)
        return fail_system("ask the kernel for the interfaces", errno);
    FILE *const ipv6 = fopen("/proc/self/net/if_inet6", "re");
    const int status = collect(interfaces, pool, socket, ipv6);
    if (ipv6)
        fclose(ipv6);
    close(socket);
    return status;
}

static bool is_on_link(const struct interfaces *interfaces, uint32_t device, const ip_address *to)
{
    for (const struct interface *at = interfaces->all; at < interfaces->all + interfaces->count;
         at++)
        if (at->index == device && ip_in_subnet(to, &at->address, at->prefix))
            return true;
    return false;
}

bool routes_probe(const struct interfaces *interfaces, const ip_address *to, const ip_address *from,
                  struct kernel_route *route)
{
    ip_address source;
    socklen_t size = sizeof source;
    const int probe = datagram_socket(to->any.sa_family);
    if (probe < 0)
        return false;
    const bool found = (!from || bind(probe, &from->any, sizeof *from) == 0) &&
                       connect(probe, &to->any, sizeof *to) == 0 &&
                       getsockname(probe, &source.any, &size) == 0;
    close(probe);
    const struct interface *const own = found ? interface_with_address(interfaces, &source) : NULL;
    if (!own)
        return false;
    const bool local = interface_with_address(interfaces, to) != NULL;
    const uint32_t device = ip_needs_scope(to) ? to->v6.sin6_scope_id : own->index;
    *route = (struct kernel_route){local ? LOOPBACK_INDEX : device, local,
                                   !is_on_link(interfaces, device, to)};
    return true;
}
