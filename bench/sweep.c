/* Latency and bandwidth at many sizes, to find a cliff where one protocol gives way to another. */
#include "bench.h"

#include <stdlib.h>
#include <sys/param.h>

enum { PASSES = 5, WINDOW_BYTES = 8 * MIB, WINDOW_MIN = 2 };
enum curve { LATENCY, STREAM, CURVES };
static const double run_seconds = 0.004;

struct point {
    struct window window;
    struct workload workload;
    double samples[PASSES];
    double seconds; /* for one message */
    double step;    /* from the size before */
};

/* It shrinks smoothly, or its own steps would look like the transport's. */
static size_t window_count(size_t size)
{
    const size_t fitting = (WINDOW_BYTES + size / 2) / MAX(size, 1);
    return MIN(MAX(fitting, WINDOW_MIN), USUAL_WINDOW);
}

static uint8_t *allocate_largest_window(const struct bench *bench)
{
    size_t bytes = 0;
    for (size_t i = 0; i < bench->options->size_count; i++)
        bytes = MAX(bytes, bench->options->sizes[i] * window_count(bench->options->sizes[i]));
    return bench_allocate_pages(bench, bytes);
}

static void prepare(const struct bench *bench, struct point *point, enum curve curve,
                    uint8_t *buffer, size_t size)
{
    point->window = (struct window){buffer, window_count(size), size, 1 - bench->rank};
    point->workload = (struct workload){round_trips, &point->window, run_seconds};
    if (curve == STREAM)
        point->workload.run = bench->rank == 0 ? send_windows : receive_windows;
    workload_prepare(bench, &point->workload);
}

/* Each pass takes every size, so that a slow moment of the machine does not look like a cliff. */
static void measure_curve(const struct bench *bench, struct point *points, enum curve curve,
                          uint8_t *buffer)
{
    const size_t count = bench->options->size_count;
    for (size_t i = 0; i < count; i++)
        prepare(bench, &points[i], curve, buffer, report_row(bench, i));
    for (size_t pass = 0; pass < PASSES; pass++) {
        report_progress(bench, "pass %zu of %d", (size_t)curve * PASSES + pass + 1,
                        CURVES * PASSES);
        for (struct point *point = points; point < points + count; point++) {
            point->workload.run(bench, &point->window, 1, CHECK_ENDS);
            point->samples[pass] = workload_time(bench, &point->workload);
        }
    }
    for (struct point *point = points; point < points + count; point++)
        point->seconds = percentile(point->samples, PASSES, 50) /
                         (curve == STREAM ? (double)point->window.count : 2);
}

/* A larger message should take no less time than a smaller one, and no more time for each byte.
 * Returns the factor by which it does either, or 1. */
static double step_between(const struct point *a, const struct point *b)
{
    const struct point *small = a->window.size < b->window.size ? a : b,
                       *large = small == a ? b : a;
    const double growth = (double)MAX(large->window.size, 1) / (double)MAX(small->window.size, 1);
    const double slowdown = large->seconds / small->seconds;
    return MAX(1, MAX(1 / slowdown, slowdown / growth));
}

/* Returns the point with the worst step. */
static const struct point *find_steps(struct point *points, size_t count)
{
    const struct point *worst = &points[count > 1];
    points[0].step = 1;
    for (size_t i = 1; i < count; i++) {
        points[i].step = step_between(&points[i - 1], &points[i]);
        worst = points[i].step > worst->step ? &points[i] : worst;
    }
    return worst;
}

static void report_size(const struct bench *bench, const struct point *latency,
                        const struct point *stream)
{
    const size_t size = latency->window.size;
    const double rate = 1 / stream->seconds, bandwidth = rate * (double)size;
    report_text(bench, "%12zu %14.2f %6.2f %18.3f %6.2f\n", size, latency->seconds * 1e6,
                latency->step, bandwidth * 1e-9, stream->step);
    report_result(bench, "{sI sI sf sf sf sf sf}", "size_bytes", (json_int_t)size, "window",
                  (json_int_t)stream->window.count, "latency_us", latency->seconds * 1e6,
                  "messages_per_s", rate, "bytes_per_s", bandwidth, "latency_step", latency->step,
                  "bandwidth_step", stream->step);
}

void measure_sweep(struct bench *bench)
{
    static const char *const names[CURVES] = {"latency", "bandwidth"};
    const size_t count = bench->options->size_count;
    uint8_t *buffer = allocate_largest_window(bench);
    struct point points[CURVES][BENCH_SIZES_MAX] = {0};
    const struct point *worst[CURVES];
    for (enum curve curve = LATENCY; curve < CURVES; curve++) {
        measure_curve(bench, points[curve], curve, buffer);
        worst[curve] = find_steps(points[curve], count);
    }
    free(buffer);

    report_text(bench, "%12s %14s %6s %18s %6s\n", "size (B)", "latency (us)", "step",
                "bandwidth (GB/s)", "step");
    for (size_t i = 0; i < count; i++)
        report_size(bench, &points[LATENCY][i], &points[STREAM][i]);
    for (enum curve curve = LATENCY; curve < CURVES && count > 1; curve++)
        report_text(bench, "worst step in %s: %.2f, from %zu to %zu B\n", names[curve],
                    worst[curve]->step, worst[curve][-1].window.size, worst[curve]->window.size);
}
