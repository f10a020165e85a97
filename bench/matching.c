/* The cost of matching one message while few or many others wait, all of them ahead of it in line.
 * Rank 0 sends to itself, so that no network hides the cost. */
#include "bench.h"

#include <stdlib.h>

enum { FEW = 10, MANY = 100000, DEFAULT_ITERATIONS = 50000, ROUNDS = 5, TIMED_TAGS = 1024 };
enum { SEARCHED_IN_A_ROUND = 100 * MANY };

struct pattern {
    const char *name;
    bool is_masked;     /* receives compare the low half of the tag only */
    bool is_any_peer;   /* receives name no peer */
    bool is_unexpected; /* messages wait for receives, not the reverse */
};

static const struct pattern patterns[] = {
    {"posted_exact"},
    {"posted_masked", .is_masked = true},
    {"posted_any_peer", .is_any_peer = true},
    {"unexpected_exact", .is_unexpected = true},
    {"unexpected_masked", .is_masked = true, .is_unexpected = true},
    {"unexpected_any_peer", .is_any_peer = true, .is_unexpected = true},
};

/* One send and its receive. */
struct match {
    uint64_t sent, got;
    unsigned pending;
};

enum half { FIRST_HALF, SECOND_HALF };

static void start_half(const struct bench *bench, const struct pattern *pattern,
                       struct match *match, uint32_t tag, enum half half)
{
    if (half == FIRST_HALF)
        *match = (struct match){.sent = tag, .got = UINT64_MAX, .pending = 2};
    if (pattern->is_unexpected == (half == FIRST_HALF)) {
        const uint64_t ignored_bits = pattern->is_masked ? scramble(tag) << 32 : 0;
        bench_check(bench,
                    weft_isend(bench->endpoint, bench->rank, DATA_CHANNEL, ignored_bits | tag,
                               &match->sent, sizeof match->sent, NULL, match));
        return;
    }
    weft_options masked = WEFT_OPTIONS_INIT;
    masked.flags = WEFT_MASKED;
    masked.mask = UINT32_MAX;
    bench_check(bench,
                weft_irecv(bench->endpoint, pattern->is_any_peer ? WEFT_ANY_PEER : bench->rank,
                           DATA_CHANNEL, tag, &match->got, sizeof match->got,
                           pattern->is_masked ? &masked : NULL, match));
}

static void finish(const struct bench *bench, const struct match *match)
{
    weft_event events[EVENT_BATCH];
    while (match->pending > 0) {
        const size_t count = bench_poll(bench, events, WEFT_FOREVER);
        for (size_t i = 0; i < count; i++)
            ((struct match *)events[i].context)->pending--;
    }
    bench_expect(bench, match->got == match->sent, "a match");
}

static double time_matches(const struct bench *bench, const struct pattern *pattern,
                           uint64_t iterations)
{
    const double start = now_seconds();
    for (uint64_t i = 0; i < iterations; i++) {
        struct match match;
        const uint32_t tag = MANY + (uint32_t)(i % TIMED_TAGS);
        start_half(bench, pattern, &match, tag, FIRST_HALF);
        start_half(bench, pattern, &match, tag, SECOND_HALF);
        finish(bench, &match);
    }
    return (now_seconds() - start) / (double)iterations;
}

static double median_ns(const struct bench *bench, const struct pattern *pattern, uint32_t waiting,
                        uint64_t iterations)
{
    struct match *others = bench_allocate(bench, waiting, sizeof *others);
    for (uint32_t tag = 0; tag < waiting; tag++)
        start_half(bench, pattern, &others[tag], tag, FIRST_HALF);

    double seconds[ROUNDS];
    time_matches(bench, pattern, iterations / 10 + 1);
    for (size_t round = 0; round < ROUNDS; round++)
        seconds[round] = time_matches(bench, pattern, iterations);

    for (uint32_t tag = 0; tag < waiting; tag++) {
        start_half(bench, pattern, &others[tag], tag, SECOND_HALF);
        finish(bench, &others[tag]);
    }
    free(others);
    return percentile(seconds, ROUNDS, 50) * 1e9;
}

/* A receive with a mask searches all the messages that wait, which would take minutes. */
static uint64_t iterations_for(const struct bench *bench, const struct pattern *pattern,
                               uint32_t waiting)
{
    const size_t searched = pattern->is_masked && pattern->is_unexpected ? waiting : 0;
    return bench_iterations(bench, searched, SEARCHED_IN_A_ROUND, DEFAULT_ITERATIONS);
}

void measure_matching(struct bench *bench)
{
    static const uint32_t depths[] = {FEW, MANY};

    if (bench->rank != 0)
        return;
    report_text(bench, "%-20s %10s %14s\n", "pattern", "waiting", "median (ns)");
    for (size_t p = 0; p < sizeof patterns / sizeof *patterns; p++) {
        for (size_t d = 0; d < sizeof depths / sizeof *depths; d++) {
            report_progress(bench, "%s, %u waiting", patterns[p].name, depths[d]);
            const uint64_t iterations = iterations_for(bench, &patterns[p], depths[d]);
            const double ns = median_ns(bench, &patterns[p], depths[d], iterations);
            report_text(bench, "%-20s %10u %14.1f\n", patterns[p].name, depths[d], ns);
            report_result(bench, "{ss sI sI sf}", "pattern", patterns[p].name, "waiting",
                          (json_int_t)depths[d], "iterations", (json_int_t)iterations, "median_ns",
                          ns);
        }
    }
}
