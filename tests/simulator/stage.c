/* What inside.c needs of a world, without the simulator's hosts and faults. */
#include "stage.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "path/ip.h"

struct world world = {.now = 1000 * SECOND, .networks = 1};
struct tally *tally;
const struct weft_provider offering_provider;

_Noreturn void stop(const char *condition)
{
    printf("not ok - %s\n# %s\n", condition, weft_last_error());
    exit(1);
}

uint64_t random_bits(void)
{
    uint64_t bits = world.random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    return bits ^ bits >> 27;
}

union weft_socket_address address_of(unsigned host, unsigned network)
{
    return ip_from_bytes((uint8_t[]){10, (uint8_t)network, 0, (uint8_t)(host + 1)}, 4);
}

unsigned network_at(const union weft_socket_address *address)
{
    return ip_bytes(address)[1];
}

int __wrap_getrlimit64(int resource, struct rlimit *limit);
int __wrap_getrlimit64(int resource, struct rlimit *limit)
{
    (void)resource;
    *limit = (struct rlimit){INT32_MAX, INT32_MAX};
    return 0;
}

/* Only weft_close() waits, and for an answer that will not come. */
bool pass_time(void *self)
{
    (void)self;
    world.now += MICROSECOND * 500;
    return false;
}

int no_descriptor(void *self)
{
    (void)self;
    return -1;
}

weft_endpoint *open_endpoint(unsigned host)
{
    weft_endpoint *endpoint;
    world.current = host;
    CHECK(weft_open("keeper=off spin=0 providers=tcp close_timeout=1ms", &endpoint) == WEFT_OK);
    return endpoint;
}
