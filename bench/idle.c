/* The processor time of ranks that wait: rank 0 in weft_poll(), the others in weft_recv(). */
#include "bench.h"

/* Of all threads, so the progress thread's too. */
static double processor_seconds(void)
{
    return clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
}

void measure_idle(struct bench *bench)
{
    report_progress(bench, "waiting for %g s", bench->options->seconds);
    bench_barrier(bench);
    const double start = now_seconds(), used_before = processor_seconds();
    if (bench->rank == 0)
        bench_rest(bench, bench->options->seconds);
    bench_barrier(bench);
    const double used = processor_seconds() - used_before, waited = now_seconds() - start;

    const double busiest = bench_max(bench, 100 * used / waited);
    report_text(bench, "idle_wait %.3f s\n", waited);
    report_text(bench, "idle_cpu %.3f %%\n", busiest);
    report_result(bench, "{sf sf}", "wait_s", waited, "cpu_percent", busiest);
}
