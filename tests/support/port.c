/* Reserves loopback ports, so that tests which run at once never connect to each other. */
#include "harness.h"

#include <netinet/in.h>
#include <sys/socket.h>

/* Below the ephemeral ports, which any connection may take at any time. */
enum { LOWEST = 21000, SPAN = 10000, RESERVE_MAX = 16 };

/* Bound without SO_REUSEADDR, so that it fails if anybody has the port; set afterwards, so that a
 * listener can share it. Returns the socket, or a negative errno. */
static int hold(int family, unsigned port)
{
    struct sockaddr_in v4 = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, v4.sin_port, 0, IN6ADDR_LOOPBACK_INIT, 0};
    int on = 1;
    int holder = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder < 0)
        return -errno;
    if (family == AF_INET ? bind(holder, (struct sockaddr *)&v4, sizeof v4)
                          : bind(holder, (struct sockaddr *)&v6, sizeof v6)) {
        int error = errno;
        close(holder);
        return -error;
    }
    CHECK_EQ(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    return holder;
}

static bool hold_range(unsigned first, unsigned count)
{
    int holders[2 * RESERVE_MAX];
    for (unsigned i = 0; i < 2 * count; i++) {
        /* Other errors mean that loopback lacks the family. */
        holders[i] = hold(i % 2 ? AF_INET6 : AF_INET, first + i / 2);
        if (holders[i] != -EADDRINUSE)
            continue;
        while (i-- > 0)
            if (holders[i] >= 0)
                close(holders[i]);
        return false;
    }
    return true;
}

uint16_t reserve_ports(unsigned count)
{
    CHECK(count <= RESERVE_MAX);
    for (unsigned attempt = 0; attempt < SPAN / RESERVE_MAX; attempt++) {
        unsigned first = LOWEST + ((unsigned)getpid() + attempt) * RESERVE_MAX % SPAN;
        if (hold_range(first, count))
            return (uint16_t)first;
    }
    FAIL("no %u consecutive ports are free", count);
}
