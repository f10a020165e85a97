/* Puts and gets by rank 0 on a region of rank 1: one at a time, and a window at a time. */
#include "bench.h"

#include <stdlib.h>

enum direction { PUT, GET };
enum { ORIGIN, TARGET };

/* What sets the default number of iterations. */
enum { BYTES = 512 * MIB, OPERATIONS = 64000, SINGLES_MAX = 2000 };

struct transfer {
    const struct bench *bench;
    enum direction direction;
    size_t size;
    uint8_t *buffer; /* a window's worth; the region, at the target */
    weft_key key;
    weft_options options; /* names the origin's own region, which RDMA then registers only once */
    uint64_t seed;
};

static void move_window(const struct transfer *transfer, size_t window)
{
    const struct bench *bench = transfer->bench;
    for (size_t i = 0; i < window; i++) {
        const size_t offset = i * transfer->size;
        uint8_t *local = transfer->buffer + offset;
        if (transfer->direction == PUT)
            bench_check(bench, weft_put(bench->endpoint, TARGET, transfer->key, offset, local,
                                        transfer->size, &transfer->options, NULL));
        else
            bench_check(bench, weft_get(bench->endpoint, TARGET, transfer->key, offset, local,
                                        transfer->size, &transfer->options, NULL));
    }
    bench_await(bench, window, transfer->size);
}

/* Moves fresh bytes `count` times, timing each, then checks all of them where they landed. The
 * target serves from inside its barrier. Returns the total seconds, at the origin. */
static double run_phase(struct transfer *transfer, size_t window, uint64_t count, double *seconds)
{
    const struct bench *bench = transfer->bench;
    const bool is_source = bench->rank == (transfer->direction == PUT ? ORIGIN : TARGET);
    const size_t length = window * transfer->size;

    transfer->seed++;
    if (is_source)
        payload_fill(transfer->buffer, length, transfer->seed);
    bench_barrier(bench);
    double total = 0;
    for (uint64_t i = 0; i < count && bench->rank == ORIGIN; i++) {
        const double start = now_seconds();
        move_window(transfer, window);
        const double elapsed = now_seconds() - start;
        total += elapsed;
        if (seconds)
            seconds[i] = elapsed;
    }
    bench_barrier(bench);
    if (!is_source)
        bench_expect(bench, payload_intact(transfer->buffer, length, transfer->seed),
                     transfer->direction == PUT ? "a put" : "a get");
    return total;
}

static void time_row(struct transfer *transfer, size_t window)
{
    const struct bench *bench = transfer->bench;
    const uint64_t wanted = bench_iterations(bench, transfer->size, BYTES, OPERATIONS);
    const uint64_t windows = (wanted + window - 1) / window;
    const uint64_t operations = windows * window;
    const uint64_t singles = wanted < SINGLES_MAX ? wanted : SINGLES_MAX;
    double samples[SINGLES_MAX];

    run_phase(transfer, window, windows / 10 + 1, NULL);
    run_phase(transfer, 1, singles, samples);
    const double seconds = run_phase(transfer, window, windows, NULL);
    if (bench->rank != ORIGIN)
        return;

    const double median_us = percentile(samples, singles, 50) * 1e6;
    const double p99_us = percentile(samples, singles, 99) * 1e6;
    const double rate = (double)operations / seconds;
    const double bandwidth = rate * (double)transfer->size;
    report_text(bench, "%12zu %14.2f %14.2f %15.3f %18.3f\n", transfer->size, median_us, p99_us,
                rate * 1e-6, bandwidth * 1e-9);
    report_result(bench, "{sI sI sI sf sf sf sf}", "size_bytes", (json_int_t)transfer->size,
                  "iterations", (json_int_t)operations, "window", (json_int_t)window, "median_us",
                  median_us, "p99_us", p99_us, "operations_per_s", rate, "bytes_per_s", bandwidth);
}

static void measure(const struct bench *bench, enum direction direction)
{
    report_text(bench, "%12s %14s %14s %15s %18s\n", "size (B)", "median (us)", "p99 (us)",
                "rate (Mop/s)", "bandwidth (GB/s)");
    for (size_t i = 0; i < bench->options->size_count; i++) {
        const size_t size = report_row(bench, i), window = window_for(bench, size);
        uint8_t *buffer = bench_allocate(bench, window, size);
        weft_key own;
        bench_check(bench, weft_register(bench->endpoint, buffer, window * size,
                                         direction == PUT ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET, NULL,
                                         &own));
        weft_options options = WEFT_OPTIONS_INIT;
        options.region = own;
        weft_key key = bench->rank == TARGET ? own : 0;
        bench_share(bench, &key, sizeof key);
        time_row(&(struct transfer){bench, direction, size, buffer, key, options}, window);
        bench_check(bench, weft_deregister(bench->endpoint, own));
        free(buffer);
    }
}

void measure_put(struct bench *bench)
{
    measure(bench, PUT);
}

void measure_get(struct bench *bench)
{
    measure(bench, GET);
}
