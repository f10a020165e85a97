/* Ranks in a ring wait for their neighbours. With more ranks than cores, one that spins keeps the
 * core from the one that it waits for. */
#include "bench.h"

enum { TAG_TOKEN, TAG_RIGHTWARD, TAG_LEFTWARD };
enum { WORK_US = 100 };

struct ring {
    weft_peer left, right;
    uint64_t number; /* of laps and steps so far */
    double work_s;
};

static void pass_token(const struct bench *bench, void *state, uint64_t laps,
                       enum payload_check check)
{
    (void)check;
    struct ring *ring = state;
    while (laps--) {
        const uint64_t first = ring->number++ * bench->size, own = first + bench->rank;
        uint64_t token = UINT64_MAX;
        if (bench->rank == 0)
            bench_send(bench, ring->right, DATA_CHANNEL, TAG_TOKEN, &own, sizeof own);
        bench_receive(bench, ring->left, DATA_CHANNEL, TAG_TOKEN, &token, sizeof token);
        bench_expect(bench, token == first + ring->left, "the token");
        if (bench->rank != 0)
            bench_send(bench, ring->right, DATA_CHANNEL, TAG_TOKEN, &own, sizeof own);
    }
}

/* Only time on a core counts. */
static void work(double seconds)
{
    const double end = clock_seconds(CLOCK_THREAD_CPUTIME_ID) + seconds;
    while (clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end)
        continue;
}

static void take_steps(const struct bench *bench, void *state, uint64_t steps,
                       enum payload_check check)
{
    (void)check;
    struct ring *ring = state;
    while (steps--) {
        const uint64_t first = ring->number++ * bench->size, own = first + bench->rank;
        uint64_t left = UINT64_MAX, right = UINT64_MAX;
        if (ring->work_s > 0)
            work(ring->work_s);
        bench_start_receive(bench, ring->left, TAG_RIGHTWARD, &left, sizeof left);
        bench_start_receive(bench, ring->right, TAG_LEFTWARD, &right, sizeof right);
        bench_start_send(bench, ring->right, TAG_RIGHTWARD, &own, sizeof own);
        bench_start_send(bench, ring->left, TAG_LEFTWARD, &own, sizeof own);
        bench_await(bench, 4, sizeof own);
        bench_expect(bench, left == first + ring->left && right == first + ring->right, "a step");
    }
}

void measure_ring(struct bench *bench)
{
    struct ring ring = {(bench->rank + bench->size - 1) % bench->size,
                        (bench->rank + 1) % bench->size};
    const struct workload laps = {pass_token, &ring}, steps = {take_steps, &ring};
    report_progress(bench, "a token");
    const double hop_us = workload_median(bench, laps) * 1e6 / bench->size;
    report_progress(bench, "steps");
    const double step_us = workload_median(bench, steps) * 1e6;
    ring.work_s = WORK_US * 1e-6;
    const double working_step_us = workload_median(bench, steps) * 1e6;

    report_text(bench, "hop %.2f us\nstep %.2f us\nworking_step %.2f us\n", hop_us, step_us,
                working_step_us);
    report_result(bench, "{sf sf sf}", "hop_us", hop_us, "step_us", step_us, "working_step_us",
                  working_step_us);
}
