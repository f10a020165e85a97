/* Small messages beside a bulk stream: rank 0 keeps a window of large messages in flight, and
 * meanwhile times round trips on another channel. */
#include "bench.h"

#include <stdlib.h>

enum { PING_CHANNEL = 2, WINDOW = 8, SAMPLES_MAX = 1 << 20 };

struct mixed {
    const struct bench *bench;
    uint8_t *window;
    uint64_t started, finished; /* large messages */
    uint64_t word;              /* 0 in a ping, and at the end how many large messages were sent */
};

static void start_large(struct mixed *mixed, uint8_t *buffer)
{
    weft_endpoint *const endpoint = mixed->bench->endpoint;
    const uint64_t number = mixed->started++;
    if (mixed->bench->rank == 1) {
        bench_check(mixed->bench,
                    weft_irecv(endpoint, 0, DATA_CHANNEL, number, buffer, MIB, NULL, buffer));
        return;
    }
    payload_write(CHECK_ENDS, buffer, MIB, number);
    bench_check(mixed->bench,
                weft_isend(endpoint, 1, DATA_CHANNEL, number, buffer, MIB, NULL, buffer));
}

/* Keeps the window full if `more`, and says whether the small message has come. */
static bool advance(struct mixed *mixed, bool more)
{
    weft_event events[EVENT_BATCH];
    const size_t count = bench_poll(mixed->bench, events, WEFT_FOREVER);
    bool heard = false;
    for (const weft_event *event = events; event < events + count; event++) {
        heard |= !event->context;
        if (!event->context)
            continue;
        bench_expect(mixed->bench, payload_matches(CHECK_ENDS, event->context, MIB, event->tag),
                     "a stream");
        mixed->finished++;
        if (more)
            start_large(mixed, event->context);
    }
    return heard;
}

static void hear(struct mixed *mixed)
{
    const struct bench *const bench = mixed->bench;
    bench_check(bench, weft_irecv(bench->endpoint, 1 - bench->rank, PING_CHANNEL, 0, &mixed->word,
                                  sizeof mixed->word, NULL, NULL));
    while (!advance(mixed, true))
        continue;
}

static void say(const struct mixed *mixed, uint64_t word)
{
    const struct bench *const bench = mixed->bench;
    bench_check(bench,
                weft_send(bench->endpoint, 1 - bench->rank, PING_CHANNEL, 0, &word, sizeof word));
}

static void drive(struct mixed *mixed)
{
    const struct bench *const bench = mixed->bench;
    double *const samples_us = bench_allocate(bench, SAMPLES_MAX, sizeof *samples_us);
    const double begin = now_seconds();
    size_t count = 0;
    do {
        const double start = now_seconds();
        say(mixed, 0);
        hear(mixed);
        samples_us[count++] = (now_seconds() - start) * 1e6;
    } while (count < SAMPLES_MAX && now_seconds() - begin < bench->options->seconds);
    say(mixed, mixed->started);
    while (mixed->finished < mixed->started)
        advance(mixed, false);

    const double bandwidth = (double)mixed->finished * MIB / (now_seconds() - begin);
    const double median = percentile(samples_us, count, 50),
                 p99 = percentile(samples_us, count, 99);
    report_text(bench, "round_trip_median %.1f us\nround_trip_p99 %.1f us\nbandwidth %.3f GB/s\n",
                median, p99, bandwidth * 1e-9);
    report_result(bench, "{sI sf sf sf}", "iterations", (json_int_t)count, "median_us", median,
                  "p99_us", p99, "bytes_per_s", bandwidth);
    free(samples_us);
}

/* The receives that are left over end with the endpoint, and are never written. */
static void serve(struct mixed *mixed)
{
    for (hear(mixed); mixed->word == 0; hear(mixed))
        say(mixed, 0);
    while (mixed->finished < mixed->word)
        advance(mixed, true);
}

void measure_mixed(struct bench *bench)
{
    struct mixed mixed = {bench, bench_allocate_pages(bench, (size_t)WINDOW * MIB)};
    report_progress(bench, "timing for %g s", bench->options->seconds);
    bench_barrier(bench);
    for (size_t i = 0; i < WINDOW; i++)
        start_large(&mixed, mixed.window + i * MIB);
    (bench->rank == 0 ? drive : serve)(&mixed);
    bench_barrier(bench);
    free(mixed.window);
}
