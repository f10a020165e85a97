/* Proves that the preloaded faults reach weft's system calls. */
#include "faults.h"
#include "cases.h"

#include <dlfcn.h>

/* Only then are the caller's pages spliced. */
static bool is_plain(void)
{
    return strcmp(report_of(ep, other).cipher, "none") == 0;
}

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
        CHECK((counts->short_splices > 0) == is_plain() && counts->interruptions > 0);
    } else {
        CHECK(counts->refusals > 0);
    }
}

enum { STREAM = 32 };

static void put_at_once(size_t count, size_t length)
{
    struct region region = region_share(count * length, WEFT_ACCESS_PUT);
    struct op *puts[STREAM];
    for (size_t i = 0; me == 0 && i < count; i++)
        puts[i] = start_put(1, region.key, i * length, length, NULL);
    for (size_t i = 0; me == 0 && i < count; i++)
        finish_put(puts[i]);
    meet_polling();
    for (size_t i = 0; me == 1 && i < count; i++)
        pattern_check(region.base + i * length, length, length);
    region_end(&region);
}

/* The faults count the attempts to splice. */
static void medium_transfers_use_zero_copy_only_in_a_stream(void)
{
    const struct fault_counts *counts = dlsym(RTLD_DEFAULT, "fault_counts");
    CHECK(counts);
    for (int round = 0; round < 16; round++)
        put_at_once(1, 256 * KIB);
    CHECK_EQ(counts->refusals + counts->short_splices, 0);
    put_at_once(STREAM, 256 * KIB);
    CHECK(me == 1 || (counts->refusals + counts->short_splices > 0) == is_plain());
}

const struct test_case fault_cases[] = {
    CASE(medium_transfers_use_zero_copy_only_in_a_stream, 2, CASE_FAULTS),
    CASE(the_preloaded_faults_hit, 2, CASE_FAULTS),
    {0},
};

/* AddressSanitizer wants to be the first library; here the faults are. */
const char *__asan_default_options(void); /* NOLINT: the sanitizer's name for it */
const char *__asan_default_options(void)  /* NOLINT */
{
    return "verify_asan_link_order=0";
}
