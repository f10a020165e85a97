/* Every other rank streams to rank 0, which takes a window from each and acknowledges them all. */
#include "bench.h"

#include <stdlib.h>

static void receive_from_all(const struct bench *bench, void *state, uint64_t repeats,
                             enum payload_check check)
{
    struct window *windows = state;
    const uint32_t senders = bench->size - 1;
    while (repeats--) {
        for (uint32_t i = 0; i < senders; i++)
            window_start_receives(bench, &windows[i]);
        bench_await(bench, senders * windows->count, windows->size);
        for (uint32_t i = 0; i < senders; i++) {
            window_check(bench, &windows[i], check);
            window_acknowledge(bench, &windows[i]);
        }
    }
}

static double messages_per_second(const struct bench *bench, size_t count, size_t size)
{
    const bool receives = bench->rank == 0;
    const uint32_t peers = receives ? bench->size - 1 : 1;
    struct window *windows = bench_allocate(bench, peers, sizeof *windows);
    for (uint32_t i = 0; i < peers; i++) {
        windows[i] = window_new(bench, receives ? i + 1 : 0, count, size);
        windows[i].number = receives ? i + 1 : bench->rank; /* so that the senders differ */
    }
    const double seconds = workload_median(
        bench, (struct workload){receives ? receive_from_all : send_windows, windows});
    for (uint32_t i = 0; i < peers; i++)
        free(windows[i].buffer);
    free(windows);
    return (double)(count * (bench->size - 1)) / seconds;
}

void measure_incast(struct bench *bench)
{
    report_text(bench, "%12s %16s %18s\n", "size (B)", "rate (Mmsg/s)", "bandwidth (GB/s)");
    for (size_t i = 0; i < bench->options->size_count; i++) {
        const size_t size = report_row(bench, i), window = window_for(bench, size);
        const double rate = messages_per_second(bench, window, size);
        const double bandwidth = rate * (double)size;
        report_text(bench, "%12zu %16.3f %18.3f\n", size, rate * 1e-6, bandwidth * 1e-9);
        report_result(bench, "{sI sI sf sf}", "size_bytes", (json_int_t)size, "window",
                      (json_int_t)window, "messages_per_s", rate, "bytes_per_s", bandwidth);
    }
}
