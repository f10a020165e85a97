/* How late messages come if their sender then computes, and leaves the library alone. Rank 0 asks
 * for them and times their coming, so the ranks need no common clock. */
#include "bench.h"

#include <stdlib.h>

enum { RECEIVER, SENDER };
enum { TAG_ASK = 10, TAG_ANSWER };
enum { BURST = 20, COMPUTE_US = 5000, DEFAULT_ITERATIONS = 100 };

static const struct pattern {
    const char *name;
    size_t before; /* messages in the window that goes first, from which a transport may learn */
    size_t count;
    bool blocking;
} patterns[] = {
    {"single", 1, 1},
    {"single_after_burst", USUAL_WINDOW, 1},
    {"burst", 1, BURST},
    {"blocking_burst", 1, BURST, true},
};

static void answer(const struct bench *bench, const struct pattern *pattern, struct window *before)
{
    uint64_t words[BURST];
    window_start_sends(bench, before, CHECK_EVERY_BYTE);
    bench_await(bench, before->count, before->size);
    bench_receive(bench, RECEIVER, DATA_CHANNEL, TAG_ASK, NULL, 0);
    for (size_t i = 0; i < pattern->count; i++) {
        words[i] = before->number * BURST + i;
        if (pattern->blocking)
            bench_send(bench, RECEIVER, DATA_CHANNEL, TAG_ANSWER, &words[i], sizeof *words);
        else
            bench_start_send(bench, RECEIVER, TAG_ANSWER, &words[i], sizeof *words);
    }
    for (const double end = now_seconds() + COMPUTE_US * 1e-6; now_seconds() < end;)
        continue;
    bench_await(bench, pattern->blocking ? 0 : pattern->count, sizeof *words);
}

/* Returns the seconds until the last message had come. */
static double ask(const struct bench *bench, const struct pattern *pattern, struct window *before)
{
    uint64_t words[BURST] = {0};
    window_start_receives(bench, before);
    bench_await(bench, before->count, before->size);
    window_check(bench, before, CHECK_EVERY_BYTE);
    for (size_t i = 0; i < pattern->count; i++)
        bench_start_receive(bench, SENDER, TAG_ANSWER, &words[i], sizeof *words);

    const double start = now_seconds();
    bench_send(bench, SENDER, DATA_CHANNEL, TAG_ASK, NULL, 0);
    bench_await(bench, pattern->count, sizeof *words);
    const double seconds = now_seconds() - start;
    for (size_t i = 0; i < pattern->count; i++)
        bench_expect(bench, words[i] == before->number * BURST + i, "a burst");
    return seconds;
}

static void measure_pattern(const struct bench *bench, const struct pattern *pattern)
{
    const uint64_t count = bench_iterations(bench, 0, 0, DEFAULT_ITERATIONS);
    struct window before = window_new(bench, 1 - bench->rank, pattern->before, sizeof(uint64_t));
    double *samples_us = bench_allocate(bench, count, sizeof *samples_us);
    report_progress(bench, "%s", pattern->name);
    for (uint64_t i = 0; i < count; i++) {
        if (bench->rank == SENDER)
            answer(bench, pattern, &before);
        else
            samples_us[i] = ask(bench, pattern, &before) * 1e6;
    }

    const double median = percentile(samples_us, count, 50),
                 p99 = percentile(samples_us, count, 99);
    report_text(bench, "%-20s %14.2f %14.2f\n", pattern->name, median, p99);
    report_result(bench, "{ss sI sf sf}", "pattern", pattern->name, "iterations", (json_int_t)count,
                  "median_us", median, "p99_us", p99);
    free(samples_us);
    free(before.buffer);
}

void measure_compute(struct bench *bench)
{
    report_text(bench, "%-20s %14s %14s\n", "pattern", "median (us)", "p99 (us)");
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        measure_pattern(bench, &patterns[i]);
}
