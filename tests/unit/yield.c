/* When a waiting call gives up its core, on a clock that moves only as it is read or yields. */
#include "unit.h"

#include <sys/resource.h>
#include <weft.h>

#include "base/timers.h"

enum { READING = 100 }; /* ns */

static uint64_t now = SECOND, yield_takes, first_yield;
static long switches;
static bool is_alone;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_sched_yield(void);
int __wrap_getrusage(int who, struct rusage *usage);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = timespec_of(now += READING);
    return 0;
}

int __wrap_sched_yield(void)
{
    first_yield = first_yield ? first_yield : now;
    now += yield_takes;
    switches += !is_alone;
    return 0;
}

int __wrap_getrusage(int who, struct rusage *usage)
{
    assert_int_equal(who, RUSAGE_THREAD);
    usage->ru_nivcsw = switches;
    return 0;
}

/* How long a wait spins, after one in which each yield took so long. */
static uint64_t spin_after_yields_of(weft_endpoint *endpoint, uint64_t duration)
{
    uint64_t began = 0;
    yield_takes = duration;
    for (int i = 0; i < 2; i++) {
        began = now;
        first_yield = 0;
        assert_int_equal(weft_poll(endpoint, NULL, 0, 1), 0);
        assert_true(first_yield > began);
    }
    return first_yield - began;
}

TEST(a_core_is_given_up_at_once_only_to_threads_that_give_it_back)
{
    weft_endpoint *endpoint;
    assert_int_equal(
        weft_open("providers=tcp if_include=lo listen=off keeper=off spin=10ms", &endpoint),
        WEFT_OK);
    assert_true(spin_after_yields_of(endpoint, 5 * MICROSECOND) < 5 * MICROSECOND);
    assert_true(spin_after_yields_of(endpoint, 3 * MILLISECOND) > 20 * MICROSECOND);
    assert_true(spin_after_yields_of(endpoint, 5 * MICROSECOND) < 5 * MICROSECOND);
    assert_true(spin_after_yields_of(endpoint, 0) > 20 * MICROSECOND);
    is_alone = true;
    assert_true(spin_after_yields_of(endpoint, 5 * MICROSECOND) > 20 * MICROSECOND);
    assert_int_equal(weft_close(endpoint), WEFT_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_core_is_given_up_at_once_only_to_threads_that_give_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
