/* A fixed workload that is also run over MPI libraries and a bare socket. Changing a count, a
 * window or a line of output here breaks the comparison. */
#include "bench.h"

enum { ROUNDS = 7 };

typedef double timed_loop(const struct bench *bench, size_t size, uint64_t repeats);

static double trips(const struct bench *bench, size_t size, uint64_t repeats)
{
    (void)size;
    return ping_pong(bench, repeats);
}

static double windows(const struct bench *bench, size_t size, uint64_t repeats)
{
    return stream(bench, size, repeats, CHECK_ENDS);
}

static double median_seconds(const struct bench *bench, timed_loop *work, size_t size,
                             uint64_t repeats)
{
    double seconds[ROUNDS];
    report_progress(bench, "%zu B", size);
    work(bench, size, repeats / 4 + 1);
    for (size_t round = 0; round < ROUNDS; round++)
        seconds[round] = work(bench, size, repeats);
    return percentile(seconds, ROUNDS, 50);
}

void measure_yardstick(struct bench *bench)
{
    const size_t medium = (size_t)64 * KIB;
    const double latency_us = median_seconds(bench, trips, 8, 5000) * 1e6;
    const double rate_8 = 1 / median_seconds(bench, windows, 8, 200);
    const double rate_1k = 1 / median_seconds(bench, windows, KIB, 200);
    const double bandwidth_64k = (double)medium / median_seconds(bench, windows, medium, 30);
    const double bandwidth_1m = MIB / median_seconds(bench, windows, MIB, 20);

    report_text(bench, "latency_8B %.3f us\n", latency_us);
    report_text(bench, "rate_8B %.3f Mmsg/s\n", rate_8 * 1e-6);
    report_text(bench, "rate_1KiB %.3f Mmsg/s\n", rate_1k * 1e-6);
    report_text(bench, "bandwidth_64KiB %.2f GB/s\n", bandwidth_64k * 1e-9);
    report_text(bench, "bandwidth_1MiB %.2f GB/s\n", bandwidth_1m * 1e-9);
    report_result(bench, "{sf sf sf sf sf}", "latency_8B_us", latency_us, "rate_8B_messages_per_s",
                  rate_8, "rate_1KiB_messages_per_s", rate_1k, "bandwidth_64KiB_bytes_per_s",
                  bandwidth_64k, "bandwidth_1MiB_bytes_per_s", bandwidth_1m);
}
