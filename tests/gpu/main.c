/* GPU memory in regions, on a real card or the stand-in. The provider decides which cases apply. */
#include <sys/prctl.h>

#include "buffer.h"

int main(int argc, char **argv)
{
    const char *const providers = getenv("WEFT_PROVIDERS");
    const struct test_case *groups[5] = {transfer_cases}, **next = groups + 1;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* under Yama, CUDA IPC needs that */
    driver_load();
    CHECK(providers);
    if (getenv("TEST_RESET_AFTER"))
        *next++ = reset_cases;
    else if (strstr(providers, "card"))
        *next++ = card_cases;
    else if (stand_in) {
        *next++ = in_flight_cases;
        *next++ = failure_cases;
    }
    if (strcmp(providers, "shm") == 0)
        *next = ipc_cases;
    return harness_main(argc, argv, groups);
}
