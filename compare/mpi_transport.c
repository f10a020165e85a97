/* `weft bench` over MPI: this file takes the place of bench/transport.c, so that both run the same
 * workloads. It leaves the lengths of messages unchecked, to spare MPI the time. */
#include "../bench/bench.h"
#include "../tools/command.h"

#include <mpi.h>
#include <stdio.h>

enum { TAGS = 256, REQUESTS_MAX = 1 << 17 };

static MPI_Request requests[REQUESTS_MAX];
static int started;

void bench_join(struct bench *bench, const struct benchmark *benchmark)
{
    const int wanted = benchmark->has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided, rank, size;
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    bench->rank = (uint32_t)rank;
    bench->size = (uint32_t)size;
    if (provided < wanted)
        bench_fail(bench, BENCH_EXIT_ERROR, "this MPI has no MPI_THREAD_MULTIPLE");
}

void bench_leave(struct bench *bench)
{
    (void)bench;
    MPI_Finalize();
}

static int mpi_tag(uint32_t channel, uint64_t tag)
{
    return (int)((uint64_t)channel * TAGS + tag);
}

void bench_send(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                const void *data, size_t size)
{
    (void)bench;
    MPI_Send(data, (int)size, MPI_BYTE, (int)peer, mpi_tag(channel, tag), MPI_COMM_WORLD);
}

void bench_receive(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                   void *buffer, size_t size)
{
    (void)bench;
    MPI_Recv(buffer, (int)size, MPI_BYTE, (int)peer, mpi_tag(channel, tag), MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
}

static MPI_Request *next_request(const struct bench *bench)
{
    if (started == REQUESTS_MAX)
        bench_fail(bench, BENCH_EXIT_USAGE, "more than %d messages in flight", REQUESTS_MAX);
    return &requests[started++];
}

void bench_start_send(const struct bench *bench, weft_peer peer, uint64_t tag, const void *data,
                      size_t size)
{
    MPI_Isend(data, (int)size, MPI_BYTE, (int)peer, mpi_tag(DATA_CHANNEL, tag), MPI_COMM_WORLD,
              next_request(bench));
}

void bench_start_receive(const struct bench *bench, weft_peer peer, uint64_t tag, void *buffer,
                         size_t size)
{
    MPI_Irecv(buffer, (int)size, MPI_BYTE, (int)peer, mpi_tag(DATA_CHANNEL, tag), MPI_COMM_WORLD,
              next_request(bench));
}

void bench_await(const struct bench *bench, size_t count, size_t length)
{
    (void)length;
    bench_expect(bench, count == (size_t)started, "the number of completions");
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    started = 0;
}

struct link_kind bench_link_kind(const struct bench *bench, weft_peer peer)
{
    (void)bench, (void)peer;
    return (struct link_kind){"mpi", "none"};
}

const char *bench_version(void)
{
    return "none";
}

int main(int argc, char **argv)
{
    return command_bench(argc, argv);
}
