/* The table of benchmarks, and the life of a rank that runs one. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>

enum { BY_SIZE = BENCH_SIZES | BENCH_ITERATIONS };

const struct benchmark benchmarks[] = {
    {"latency", "half a round trip, by size: median and 99th percentile", measure_latency, BY_SIZE,
     .is_pair = true, .min_size = 8, .max_size = MIB},
    {"rate", "messages per second, by size", measure_stream, BY_SIZE, .is_pair = true,
     .min_size = 8, .max_size = (size_t)8 * KIB},
    {"bandwidth", "bytes per second, by size", measure_stream, BY_SIZE, .is_pair = true,
     .min_size = (size_t)4 * KIB, .max_size = (size_t)4 * MIB},
    {"mixed", "round trips of 8 bytes beside a stream of 1 MiB messages", measure_mixed,
     BENCH_SECONDS, .is_pair = true, .seconds = 5},
    {"put", "time, rate and bandwidth of puts, by size", measure_put, BY_SIZE, .is_pair = true,
     .min_size = 8, .max_size = MIB},
    {"get", "the same for gets", measure_get, BY_SIZE, .is_pair = true, .min_size = 8,
     .max_size = MIB},
    {"yardstick", "five figures from a fixed workload, to compare with MPI", measure_yardstick,
     .is_pair = true, .is_bare = true},
    {"alltoall", "8 bytes from every rank to every rank: the first time, and again",
     measure_alltoall},
    {"soak", "messages, puts, gets and atomics among all ranks, every byte checked", measure_soak,
     BENCH_SECONDS, .seconds = 10},
    {"memory", "allocations per message; memory of an idle endpoint and peer", measure_memory,
     BENCH_PEERS, .is_pair = true},
    {"idle", "processor time of a waiting rank", measure_idle, BENCH_SECONDS, .seconds = 5},
    {"matching", "the cost of a match with 10 and with 100,000 others waiting", measure_matching,
     BENCH_ITERATIONS},
    {0},
};

static void join(struct bench *bench)
{
    weft_job job = WEFT_JOB_INIT;
    bench_check(bench, weft_open(NULL, &bench->endpoint));
    bench_check(bench, weft_join(bench->endpoint, &job));
    bench->rank = job.rank;
    bench->size = job.size;
}

/* Ranks started one by one may be given different work, and would wait for each other for ever. */
static bool ranks_agree(const struct bench *bench, const struct benchmark *benchmark)
{
    const struct bench_options *options = bench->options;
    uint64_t digest = scramble(options->iterations << 16 | options->peers);
    for (const char *letter = benchmark->name; *letter; letter++)
        digest = scramble(digest + (uint8_t)*letter);
    for (size_t i = 0; i < options->size_count; i++)
        digest = scramble(digest + options->sizes[i]);
    return bench_sum(bench, bench_sum(bench, digest) != digest * bench->size) == 0;
}

static bool job_fits(const struct bench *bench, const struct benchmark *benchmark)
{
    if (!ranks_agree(bench, benchmark)) {
        fprintf(stderr, "weft bench: rank %u: give every rank the same benchmark and options\n",
                bench->rank);
        return false;
    }
    if (!benchmark->is_pair || bench->size == 2)
        return true;
    if (bench->rank == 0)
        fprintf(stderr,
                "weft bench: %s needs a job of 2 ranks, not %u. Start it with\n"
                "  weft run -n 2 weft bench %s\n"
                "or, between two hosts, as `weft bench --help` shows.\n",
                benchmark->name, bench->size, benchmark->name);
    return false;
}

int benchmark_run(const struct benchmark *benchmark, const struct bench_options *options)
{
    struct bench bench = {.options = options};
    bench.resident_at_start = resident_bytes();
    join(&bench);
    const bool fits = job_fits(&bench, benchmark);
    if (fits) {
        report_begin(&bench, benchmark);
        benchmark->measure(&bench);
        report_end(&bench, benchmark);
    }
    bench_barrier(&bench); /* a launcher may end rank 0 as soon as another exits */
    bench_check(&bench, weft_close(bench.endpoint));
    return fits ? EXIT_SUCCESS : BENCH_EXIT_USAGE;
}
