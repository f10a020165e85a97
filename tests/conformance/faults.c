/* Proves that the preloaded faults reach weft's system calls. */
#include "faults.h"
#include "cases.h"

#include <dlfcn.h>

static void the_preloaded_faults_hit(void)
{
    const struct fault_counts *counts = dlsym(RTLD_DEFAULT, "fault_counts");
    const char *mode = getenv("TEST_FAULTS");
    CHECK(counts && mode);
    for (size_t round = 0; round < 40; round++) {
        size_t length = round % 10 ? 1000 : 4 * MIB;
        struct op *send = start_send(other, 0, round, length, NULL);
        recv_checked(other, 0, round, length);
        finish_send(send);
    }
    if (strcmp(mode, "short") == 0) {
        CHECK(counts->short_writes > 0 && counts->short_reads > 0);
        CHECK(counts->short_splices > 0 && counts->interruptions > 0);
    } else {
        CHECK(counts->refusals > 0);
    }
}

const struct test_case fault_cases[] = {
    CASE(the_preloaded_faults_hit, 2, CASE_FAULTS),
    {0},
};

/* AddressSanitizer wants to be the first library; here the faults are. */
const char *__asan_default_options(void); /* NOLINT: the sanitizer's name for it */
const char *__asan_default_options(void)  /* NOLINT */
{
    return "verify_asan_link_order=0";
}
