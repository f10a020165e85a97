/* The table of benchmarks, and the life of a rank that runs one. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>

enum { BY_SIZE = BENCH_SIZES | BENCH_ITERATIONS };

#ifdef BENCH_OVER_PEER
#define OVER_WEFT(measure) NULL
#else
#define OVER_WEFT(measure) measure
#endif

const struct benchmark benchmarks[] = {
    {"latency", "half a round trip, by size: median and 99th percentile", measure_latency, BY_SIZE,
     RANKS_TWO, .min_size = 8, .max_size = MIB},
    {"rate", "messages per second, by size", measure_stream, BY_SIZE | BENCH_WINDOW, RANKS_TWO,
     .min_size = 8, .max_size = (size_t)8 * KIB},
    {"bandwidth", "bytes per second, by size", measure_stream, BY_SIZE | BENCH_WINDOW, RANKS_TWO,
     .min_size = (size_t)4 * KIB, .max_size = (size_t)4 * MIB,
     .measure_cuda = OVER_WEFT(measure_cuda_stream)},
    {"sweep", "latency and bandwidth from 1 B to 16 MiB, and their worst steps", measure_sweep,
     BY_SIZE, RANKS_TWO, .has_neighbours = true, .min_size = 1, .max_size = (size_t)16 * MIB},
    {"compute", "how late messages come whose sender goes on to compute", measure_compute,
     BENCH_ITERATIONS, RANKS_TWO},
    {"duplex", "both directions at once, by size", measure_duplex, BY_SIZE | BENCH_WINDOW,
     RANKS_TWO, .min_size = 8, .max_size = MIB, .sizes = "8,1K,64K,1M"},
    {"incast", "all other ranks stream to rank 0, by size", measure_incast, BY_SIZE | BENCH_WINDOW,
     RANKS_SEVERAL, .min_size = 8, .max_size = MIB, .sizes = "8,1K,64K,1M"},
    {"ring", "waiting for neighbours; meant for more ranks than cores", measure_ring,
     BENCH_ITERATIONS, RANKS_SEVERAL},
    {"threads", "round trips and rate of one, then four threads on an endpoint", measure_threads,
     BENCH_ITERATIONS, RANKS_TWO, .has_threads = true},
    {"yardstick", "five figures from a fixed workload, to compare with MPI", measure_yardstick,
     .ranks = RANKS_TWO, .is_bare = true},
    {"alltoall", "8 bytes from every rank to every rank: the first time, and again",
     measure_alltoall},
#if !defined(BENCH_OVER_PEER) || defined(BENCH_PEER_HAS_RPC)
    {"rpc", "rank 0 answers the others' requests: round trips and rate, by size", measure_rpc,
     BENCH_SIZES | BENCH_SECONDS | BENCH_WINDOW, RANKS_SEVERAL, .min_size = 8, .max_size = MIB,
     .sizes = "64,4K", .seconds = 1},
#endif
#ifndef BENCH_OVER_PEER /* these call weft directly */
    {"mixed", "round trips of 8 bytes beside a stream of 1 MiB messages", measure_mixed,
     BENCH_SECONDS, RANKS_TWO, .seconds = 5},
    {"put", "time, rate and bandwidth of puts, by size", measure_put, BY_SIZE | BENCH_WINDOW,
     RANKS_TWO, .min_size = 8, .max_size = MIB},
    {"get", "the same for gets", measure_get, BY_SIZE | BENCH_WINDOW, RANKS_TWO, .min_size = 8,
     .max_size = MIB},
    {"soak", "messages, puts, gets and atomics among all ranks, every byte checked", measure_soak,
     BENCH_SECONDS, .seconds = 10},
    {"memory", "allocations per message; memory of an idle endpoint and peer", measure_memory,
     BENCH_PEERS, RANKS_TWO},
    {"idle", "processor time of a waiting rank", measure_idle, BENCH_SECONDS, .seconds = 5},
    {"matching", "the cost of a match with 10 and with 100,000 others waiting", measure_matching,
     BENCH_ITERATIONS},
#endif
    {0},
};

/* Ranks started one by one may be given different work, and would wait for each other for ever. */
static bool ranks_agree(const struct bench *bench, const struct benchmark *benchmark)
{
    const struct bench_options *options = bench->options;
    uint64_t digest =
        scramble(scramble(options->iterations << 16 | options->peers) + options->window);
    digest = scramble(digest + options->cuda);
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
    if (benchmark->ranks == RANKS_ANY || bench->size == 2 ||
        (benchmark->ranks == RANKS_SEVERAL && bench->size > 2))
        return true;
    if (bench->rank == 0)
        fprintf(stderr,
                "weft bench: %s needs a job of 2 ranks%s, not %u. Start it with\n"
                "  weft run -n 2 weft bench %s\n"
                "or, between two hosts, as `weft bench --help` shows.\n",
                benchmark->name, benchmark->ranks == RANKS_TWO ? "" : " or more", bench->size,
                benchmark->name);
    return false;
}

int benchmark_run(const struct benchmark *benchmark, const struct bench_options *options)
{
    struct bench bench = {benchmark->name, options};
    bench.resident_at_start = resident_bytes();
    bench_join(&bench, benchmark);
    const bool fits = job_fits(&bench, benchmark);
    if (fits) {
        report_begin(&bench);
        (options->cuda ? benchmark->measure_cuda : benchmark->measure)(&bench);
        report_end(&bench, benchmark);
    }
    bench_barrier(&bench); /* a launcher may end rank 0 as soon as another exits */
    bench_leave(&bench);
    return fits ? EXIT_SUCCESS : BENCH_EXIT_USAGE;
}
