/* Tagged messages between ranks 0 and 1: latency, rate and bandwidth. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum { TAG_PING, TAG_STREAM, TAG_WINDOW_DONE };

/* What sets the default number of iterations. */
enum { LATENCY_BYTES = 256 * MIB, LATENCY_TRIPS = 10000 };
enum { STREAM_BYTES = 1024 * MIB, STREAM_MESSAGES = 256000 };

static void send_to_other(const struct bench *bench, uint64_t tag, const void *data, size_t size)
{
    bench_check(bench, weft_send(bench->endpoint, 1 - bench->rank, DATA_CHANNEL, tag, data, size));
}

static void receive_from_other(const struct bench *bench, uint64_t tag, void *buffer, size_t size)
{
    weft_event status;
    bench_check(bench, weft_recv(bench->endpoint, 1 - bench->rank, DATA_CHANNEL, tag, buffer, size,
                                 &status));
    bench_expect(bench, status.length == size, "the length of a message");
}

/* ---- Latency ---- */

double ping_pong(const struct bench *bench, uint64_t trips)
{
    const double start = now_seconds();
    for (uint64_t trip = 0; trip < trips; trip++) {
        uint64_t word = trip;
        if (bench->rank == 0)
            send_to_other(bench, TAG_PING, &word, sizeof word);
        word = UINT64_MAX;
        receive_from_other(bench, TAG_PING, &word, sizeof word);
        bench_expect(bench, word == trip, "a ping-pong");
        if (bench->rank == 1)
            send_to_other(bench, TAG_PING, &word, sizeof word);
    }
    return (now_seconds() - start) / (double)trips / 2;
}

/* The reply differs from the request, so a receive that wrote nothing is noticed. */
static void round_trip(const struct bench *bench, uint8_t *buffer, size_t size, uint64_t trip,
                       enum payload_check check)
{
    for (uint32_t sender = 0; sender < 2; sender++) {
        const uint64_t seed = 2 * trip + sender;
        if (bench->rank == sender) {
            payload_write(check, buffer, size, seed);
            send_to_other(bench, TAG_PING, buffer, size);
        } else {
            receive_from_other(bench, TAG_PING, buffer, size);
            bench_expect(bench, payload_matches(check, buffer, size, seed), "a ping-pong");
        }
    }
}

static void latency_row(const struct bench *bench, size_t size)
{
    const uint64_t trips = bench_iterations(bench, size, LATENCY_BYTES, LATENCY_TRIPS);
    uint8_t *buffer = bench_allocate(bench, 1, size);
    double *samples_us = bench_allocate(bench, trips, sizeof *samples_us);

    for (uint64_t trip = 0; trip <= trips / 10; trip++)
        round_trip(bench, buffer, size, trip, CHECK_EVERY_BYTE);
    bench_barrier(bench);
    for (uint64_t trip = 0; trip < trips; trip++) {
        const double start = now_seconds();
        round_trip(bench, buffer, size, trip, CHECK_ENDS);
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
    free(buffer);
}

void measure_latency(struct bench *bench)
{
    report_text(bench, "%12s %14s %14s\n", "size (B)", "median (us)", "p99 (us)");
    for (size_t i = 0; i < bench->options->size_count; i++)
        latency_row(bench, bench->options->sizes[i]);
}

/* ---- Rate and bandwidth ---- */

struct window {
    uint8_t *buffer;
    size_t count, size;
    enum payload_check check;
};

static void send_window(const struct bench *bench, const struct window *window, uint64_t number)
{
    for (size_t i = 0; i < window->count; i++) {
        uint8_t *message = window->buffer + i * window->size;
        payload_write(window->check, message, window->size, number + i);
        bench_check(bench, weft_isend(bench->endpoint, 1, DATA_CHANNEL, TAG_STREAM, message,
                                      window->size, NULL, NULL));
    }
    bench_await(bench, window->count, window->size);
    receive_from_other(bench, TAG_WINDOW_DONE, NULL, 0);
}

static void receive_window(const struct bench *bench, const struct window *window, uint64_t number)
{
    for (size_t i = 0; i < window->count; i++)
        bench_check(bench, weft_irecv(bench->endpoint, 0, DATA_CHANNEL, TAG_STREAM,
                                      window->buffer + i * window->size, window->size, NULL, NULL));
    bench_await(bench, window->count, window->size);
    for (size_t i = 0; i < window->count; i++) {
        const uint8_t *message = window->buffer + i * window->size;
        bench_expect(bench, payload_matches(window->check, message, window->size, number + i),
                     "a stream");
    }
    send_to_other(bench, TAG_WINDOW_DONE, NULL, 0);
}

double stream(const struct bench *bench, size_t size, uint64_t windows, enum payload_check check)
{
    const size_t count = window_for(size);
    const struct window window = {bench_allocate_pages(bench, count * size), count, size, check};
    memset(window.buffer, 1, count * size); /* keeps page faults out of the timing */
    bench_barrier(bench);
    const double start = now_seconds();
    for (uint64_t number = 0; number < windows; number++) {
        if (bench->rank == 0)
            send_window(bench, &window, number);
        else
            receive_window(bench, &window, number);
    }
    const double seconds = now_seconds() - start;
    free(window.buffer);
    return seconds / (double)(windows * count);
}

static void stream_row(const struct bench *bench, size_t size)
{
    const size_t window = window_for(size);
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
        stream_row(bench, bench->options->sizes[i]);
}
