/* Times work that all ranks repeat together. */
#include "bench.h"

#include <sys/param.h>

enum { RUNS = 5, GROWTH_MAX = 8 };
static const double run_seconds = 0.04;

/* Every run corrects the repeats, so that one stall does not spoil those after it. */
double workload_time(const struct bench *bench, struct workload *workload)
{
    const double repeats = (double)workload->repeats;
    bench_barrier(bench);
    const double start = now_seconds();
    workload->run(bench, workload->state, workload->repeats, CHECK_ENDS);
    const double each = bench_max(bench, now_seconds() - start) / repeats;
    if (!bench->options->iterations)
        workload->repeats = 1 + (uint64_t)MIN(workload->aim_s / each, GROWTH_MAX * repeats);
    return each;
}

void workload_prepare(const struct bench *bench, struct workload *workload)
{
    workload->run(bench, workload->state, 1, CHECK_EVERY_BYTE);
    workload->repeats = MAX(bench->options->iterations, 1);
    for (uint64_t before = 0; workload->repeats > GROWTH_MAX * before;) {
        before = workload->repeats;
        workload_time(bench, workload);
    }
}

double workload_median(const struct bench *bench, struct workload workload)
{
    double seconds[RUNS];
    workload.aim_s = run_seconds;
    workload_prepare(bench, &workload);
    for (size_t run = 0; run < RUNS; run++)
        seconds[run] = workload_time(bench, &workload);
    return percentile(seconds, RUNS, 50);
}
