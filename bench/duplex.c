/* Both ranks send at once: one message each, as in a halo exchange, and then whole windows. */
#include "bench.h"

#include <stdlib.h>

struct exchange {
    struct window out, in;
};

static void exchange(const struct bench *bench, void *state, uint64_t repeats,
                     enum payload_check check)
{
    struct exchange *both = state;
    while (repeats--) {
        window_start_receives(bench, &both->in);
        window_start_sends(bench, &both->out, check);
        bench_await(bench, 2 * both->in.count, both->in.size);
        window_check(bench, &both->in, check);
    }
}

static double exchange_seconds(const struct bench *bench, size_t count, size_t size)
{
    const weft_peer other = 1 - bench->rank;
    struct exchange both = {window_new(bench, other, count, size),
                            window_new(bench, other, count, size)};
    (bench->rank == 0 ? &both.out : &both.in)->number = 100; /* so that the directions differ */
    const double seconds = workload_median(bench, (struct workload){exchange, &both});
    free(both.out.buffer);
    free(both.in.buffer);
    return seconds;
}

void measure_duplex(struct bench *bench)
{
    report_text(bench, "%12s %14s %16s %18s\n", "size (B)", "exchange (us)", "rate (Mmsg/s)",
                "bandwidth (GB/s)");
    for (size_t i = 0; i < bench->options->size_count; i++) {
        const size_t size = report_row(bench, i), window = window_for(bench, size);
        const double exchange_us = exchange_seconds(bench, 1, size) * 1e6;
        const double rate = 2 * (double)window / exchange_seconds(bench, window, size);
        const double bandwidth = rate * (double)size;
        report_text(bench, "%12zu %14.2f %16.3f %18.3f\n", size, exchange_us, rate * 1e-6,
                    bandwidth * 1e-9);
        report_result(bench, "{sI sI sf sf sf}", "size_bytes", (json_int_t)size, "window",
                      (json_int_t)window, "exchange_us", exchange_us, "messages_per_s", rate,
                      "bytes_per_s", bandwidth);
    }
}
