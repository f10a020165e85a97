/* Every rank sends to every rank, as tests/mpi/mpi_yardstick.c does over MPI. */
#include "bench.h"

#include <stdlib.h>

static uint64_t word_between(weft_peer from, weft_peer to)
{
    return (uint64_t)from << 32 | to;
}

/* Point to point, so that every pair of ranks really talks. Returns the seconds it took. */
static double alltoall(const struct bench *bench, uint64_t round)
{
    uint64_t *sent = bench_allocate(bench, bench->size, sizeof *sent);
    uint64_t *got = bench_allocate(bench, bench->size, sizeof *got);
    bench_barrier(bench);
    const double start = now_seconds();
    for (uint32_t step = 0; step < bench->size; step++) {
        const weft_peer peer = (bench->rank + step) % bench->size;
        sent[peer] = word_between(bench->rank, peer);
        got[peer] = UINT64_MAX;
        bench_start_receive(bench, peer, round, &got[peer], sizeof *got);
        bench_start_send(bench, peer, round, &sent[peer], sizeof *sent);
    }
    bench_await(bench, 2 * (size_t)bench->size, sizeof *got);
    for (weft_peer peer = 0; peer < bench->size; peer++)
        bench_expect(bench, got[peer] == word_between(peer, bench->rank), "the all-to-all");
    bench_barrier(bench);
    const double seconds = now_seconds() - start;
    free(got);
    free(sent);
    return seconds;
}

void measure_alltoall(struct bench *bench)
{
    report_progress(bench, "connecting %u ranks", bench->size);
    const double first = alltoall(bench, 0);
    report_text(bench, "alltoall_first %.3f s\n", first);
    const double warm = alltoall(bench, 1);
    report_text(bench, "alltoall_warm %.3f s\n", warm);
    report_result(bench, "{sf sf}", "first_s", first, "warm_s", warm);
}
