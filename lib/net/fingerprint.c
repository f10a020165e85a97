/* A cheap look at this host's addresses, which shows when to discover them again. It needs no
 * netlink, and no descriptor between looks. */
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "net/net.h"

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* With each device's state, since an address is often added before its device is up. */
static uint64_t mix_ipv4(uint64_t hash, int socket)
{
    struct ifconf list = {0};
    if (ioctl(socket, SIOCGIFCONF, &list) < 0)
        return hash;
    list.ifc_req = calloc(1, (size_t)list.ifc_len + 1);
    if (list.ifc_req && ioctl(socket, SIOCGIFCONF, &list) == 0) {
        for (size_t i = 0; i < (size_t)list.ifc_len / sizeof *list.ifc_req; i++) {
            struct ifreq *const request = &list.ifc_req[i];
            hash = mix(hash, &request->ifr_addr, sizeof request->ifr_addr);
            if (ioctl(socket, SIOCGIFFLAGS, request) == 0)
                hash = mix(hash, &request->ifr_flags, sizeof request->ifr_flags);
        }
    }
    free(list.ifc_req);
    return hash;
}

/* Link-local addresses come and go with every container on the host. */
static uint64_t mix_ipv6(uint64_t hash, FILE *file)
{
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, "fe80", 4) != 0)
            hash = mix(hash, line, strlen(line));
    return hash;
}

uint64_t interfaces_fingerprint(void)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    const unsigned held = stdio_hold();
    const int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    FILE *const ipv6 = fopen("/proc/self/net/if_inet6", "re");
    const bool is_short = !ipv6 && (errno == EMFILE || errno == ENFILE);
    stdio_release(held);
    if (any >= 0) {
        hash = mix_ipv4(hash, any);
        close(any);
    }
    if (ipv6) {
        hash = mix_ipv6(hash, ipv6);
        fclose(ipv6);
    }
    return is_short ? 0 : hash;
}
