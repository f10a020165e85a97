/* Tagged messages between ranks 0 and 1: latency, rate and bandwidth. */
#include "bench.h"

#include <stdlib.h>

enum { TAG_PING };

/* What sets the default number of iterations. */
enum { LATENCY_BYTES = 256 * MIB, LATENCY_TRIPS = 10000 };
enum { STREAM_BYTES = 1024 * MIB, STREAM_MESSAGES = 256000 };

/* ---- Latency ---- */

double ping_pong(const struct bench *bench, uint64_t trips)
{
    const weft_peer other = 1 - bench->rank;
    const double start = now_seconds();
    for (uint64_t trip = 0; trip < trips; trip++) {
        uint64_t word = trip;
        if (bench->rank == 0)
            bench_send(bench, other, DATA_CHANNEL, TAG_PING, &word, sizeof word);
        word = UINT64_MAX;
        bench_receive(bench, other, DATA_CHANNEL, TAG_PING, &word, sizeof word);
        bench_expect(bench, word == trip, "a ping-pong");
        if (bench->rank == 1)
            bench_send(bench, other, DATA_CHANNEL, TAG_PING, &word, sizeof word);
    }
    return (now_seconds() - start) / (double)trips / 2;
}

static void latency_row(const struct bench *bench, size_t size)
{
    const uint64_t trips = bench_iterations(bench, size, LATENCY_BYTES, LATENCY_TRIPS);
    struct window message = window_new(bench, 1 - bench->rank, 1, size);
    double *samples_us = bench_allocate(bench, trips, sizeof *samples_us);

    round_trips(bench, &message, trips / 10 + 1, CHECK_EVERY_BYTE);
    bench_barrier(bench);
    for (uint64_t trip = 0; trip < trips; trip++) {
        const double start = now_seconds();
        round_trips(bench, &message, 1, CHECK_ENDS);
        samples_us[trip] = (now_seconds() - start) * 1e6 / 2;
    }

    double mean = 0;
    for (uint64_t trip = 0; trip < trips; trip++)
        mean += samples_us[trip] / (double)trips;
    const double median = percentile(samples_us, trips, 50);
    const double p99 = percentile(samples_us, trips, 99);
    report_text(bench, "%12zu %14.2f %14.2f\n", size, median, p99);
    report_result(bench, "{sI sI sf sf sf}", "size_bytes", (json_int_t)size, "iterations",
                  (json_int_t)trips, "median_us", median, "mean_us", mean, "p99_us", p99);
    free(samples_us);
    free(message.buffer);
}

void measure_latency(struct bench *bench)
{
    report_text(bench, "%12s %14s %14s\n", "size (B)", "median (us)", "p99 (us)");
    for (size_t i = 0; i < bench->options->size_count; i++)
        latency_row(bench, report_row(bench, i));
}

/* ---- Rate and bandwidth ---- */

double stream(const struct bench *bench, size_t size, uint64_t windows, enum payload_check check)
{
    struct window window = window_new(bench, 1 - bench->rank, window_for(bench, size), size);
    bench_barrier(bench);
    const double start = now_seconds();
    (bench->rank == 0 ? send_windows : receive_windows)(bench, &window, windows, check);
    const double seconds = now_seconds() - start;
    free(window.buffer);
    return seconds / (double)(windows * window.count);
}

static void stream_row(const struct bench *bench, size_t size)
{
    const size_t window = window_for(bench, size);
    const uint64_t wanted = bench_iterations(bench, size, STREAM_BYTES, STREAM_MESSAGES);
    const uint64_t windows = (wanted + window - 1) / window;
    const uint64_t messages = windows * window;

    stream(bench, size, windows / 10 + 1, CHECK_EVERY_BYTE);
    const double rate = 1 / stream(bench, size, windows, CHECK_ENDS);
    const double bandwidth = rate * (double)size;
    report_text(bench, "%12zu %16.3f %18.3f\n", size, rate * 1e-6, bandwidth * 1e-9);
    report_result(bench, "{sI sI sI sf sf}", "size_bytes", (json_int_t)size, "iterations",
                  (json_int_t)messages, "window", (json_int_t)window, "messages_per_s", rate,
                  "bytes_per_s", bandwidth);
}

void measure_stream(struct bench *bench)
{
    report_text(bench, "%12s %16s %18s\n", "size (B)", "rate (Mmsg/s)", "bandwidth (GB/s)");
    for (size_t i = 0; i < bench->options->size_count; i++)
        stream_row(bench, report_row(bench, i));
}
