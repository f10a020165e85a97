/* What inside.c needs of a world, without the simulator's hosts and faults. */
#include "stage.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

struct world world = {.now = 1000 * SECOND, .networks = 1};
struct tally *tally;
const struct weft_provider offering_provider;

_Noreturn void stop(const char *condition)
{
    printf("not ok - %s\n# %s\n", condition, weft_last_error());
    exit(1);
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

weft_endpoint *open_endpoint(unsigned host)
{
    weft_endpoint *endpoint;
    world.current = host;
    CHECK(weft_open("keeper=off spin=0 providers=tcp close_timeout=1ms", &endpoint) == WEFT_OK);
    return endpoint;
}
