/* What every simulated world has: random bits, addresses, and providers that nothing polls. */
#include <string.h>

#include "network.h"

uint64_t random_bits(void)
{
    uint64_t bits = world.random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

union weft_socket_address address_of(unsigned host, unsigned network)
{
    union weft_socket_address address;
    memset(&address, 0, sizeof address);
    address.v4.sin_family = AF_INET;
    const unsigned moved = host < HOSTS_MAX && world.hosts[host].moved;
    address.v4.sin_addr.s_addr = htonl(10U << 24 | moved << 16 | network << 8 | (host + 1));
    return address;
}

unsigned host_at(const union weft_socket_address *address)
{
    return (ntohl(address->v4.sin_addr.s_addr) & 0xff) - 1;
}

unsigned network_at(const union weft_socket_address *address)
{
    return ntohl(address->v4.sin_addr.s_addr) >> 8 & 0xff;
}

int no_descriptor(void *self)
{
    (void)self;
    return -1;
}
