/* The benchmarks, as the command sees them. */
#ifndef BENCH_BENCHMARKS_H
#define BENCH_BENCHMARKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BENCH_SIZES_MAX = 64 };

enum bench_option {
    BENCH_SIZES = 1 << 0,
    BENCH_ITERATIONS = 1 << 1,
    BENCH_SECONDS = 1 << 2,
    BENCH_PEERS = 1 << 3,
    BENCH_WINDOW = 1 << 4,
};

struct bench_options {
    size_t sizes[BENCH_SIZES_MAX];
    size_t size_count;
    uint64_t iterations;    /* 0: the benchmark chooses */
    uint32_t peers, window; /* likewise */
    double seconds;
    bool json;
    bool cuda; /* the buffers are in GPU memory */
};

enum bench_ranks { RANKS_ANY, RANKS_TWO, RANKS_SEVERAL };

struct bench;

struct benchmark {
    const char *name;
    const char *summary;
    void (*measure)(struct bench *bench);
    unsigned takes; /* the bench_options that apply */
    enum bench_ranks ranks;
    bool has_threads;
    bool has_neighbours;       /* also takes a byte less and a byte more than the doubled sizes */
    bool is_bare;              /* its text has a fixed form, with no line for the provider */
    size_t min_size, max_size; /* defaults, unless there are `sizes` */
    void (*measure_cuda)(struct bench *bench); /* or NULL */
    const char *sizes;
    double seconds;
};

/* Ends with a NULL name. */
extern const struct benchmark benchmarks[];

/* Joins the job, measures and reports. Returns the exit status, or exits on an error. */
int benchmark_run(const struct benchmark *benchmark, const struct bench_options *options);

#endif
