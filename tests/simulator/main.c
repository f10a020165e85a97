/* simulator FIRST COUNT: runs so many schedules, or until one fails, and reports in TAP.
 * simulator SEED:        replays one, and tells all that happens in it. */
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "simulator.h"

enum { SECONDS_PER_SCHEDULE = 60, SCHEDULES_FOR_ALL_FAULTS = 3000 };

/* In a child, so that even a crash or an endless loop names its seed. */
static bool run_until_failure(uint64_t first, uint64_t end)
{
    int status = 1;
    fflush(stdout);
    tally->seed = first;
    const pid_t child = fork();
    if (child == 0) {
        for (uint64_t seed = first; seed < end; seed++) {
            /* Processor time, so that a run may be paused. */
            setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {SECONDS_PER_SCHEDULE, 0}},
                      NULL);
            world_run(seed, false);
        }
        exit(0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool report(bool passed, const char *name, uint64_t count)
{
    printf("%s - %s: %" PRIu64 "\n", passed ? "ok" : "not ok", name, count);
    return passed;
}

/* A long run must meet every fault, to prove that it is still made. A short one may miss some. */
static bool report_tally(const char *name, uint64_t times, uint64_t schedules)
{
    if (times > 0 || schedules >= SCHEDULES_FOR_ALL_FAULTS)
        return report(times > 0, name, times);
    printf("ok - %s: 0 # SKIP too rare for so few schedules\n", name);
    return true;
}

static bool run_many(const char *program, uint64_t first, uint64_t count)
{
    unsigned tests = 1;
    bool passed = run_until_failure(first, first + count);
    if (!passed)
        printf("# a schedule failed. Replay it with: %s %" PRIu64 "\n", program, tally->seed);
    const uint64_t schedules = tally->seed + 1 - first;
    report(passed, "schedules", schedules);
#define X(name) tests++, passed &= report_tally(#name, tally->name, schedules);
    TALLIES(X)
#undef X
    printf("1..%u\n", tests);
    return passed;
}

static bool parse(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && *end == '\0';
}

int main(int argc, char **argv)
{
    uint64_t first, count = 1;
    if (argc < 2 || argc > 3 || !parse(argv[1], &first) ||
        (argc == 3 && (!parse(argv[2], &count) || count == 0))) {
        fprintf(stderr, "usage: %s FIRST_SEED COUNT, or %s SEED to replay one\n", *argv, *argv);
        return 2;
    }
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* libsodium draws random bytes as it starts, which must not come out of a schedule's. */
    if (tally == MAP_FAILED || sodium_init() < 0) {
        perror("cannot start");
        return 2;
    }
    /* A seed means the same whatever WEFT_ variables are set. */
    static char *no_variables[] = {NULL};
    environ = no_variables;
    if (argc == 3)
        return run_many(*argv, first, count) ? 0 : 1;
    world_run(first, true);
    return 0;
}
