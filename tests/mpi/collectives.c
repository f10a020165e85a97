/* Collective operations of every size, blocking and not, on the world and on parts of it. */
#include "check.h"

static void broadcast(int length, int root)
{
    uint8_t *const bytes = rank == root ? filled(length, root) : zeroed(length);
    MPI_Bcast(bytes, length, MPI_BYTE, root, MPI_COMM_WORLD);
    CHECK(intact(bytes, length, root));
    free(bytes);
}

static void gather_to_all(size_t length)
{
    uint8_t *const mine = filled(length, rank), *const all = zeroed(length * size);
    MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++)
        CHECK(intact(all + peer * length, length, peer));
    free(all);
    free(mine);
}

static void all_to_all(size_t length)
{
    uint8_t *const out = zeroed(length * size), *const in = zeroed(length * size);
    for (int peer = 0; peer < size; peer++)
        fill(out + peer * length, length, rank * size + peer);
    MPI_Alltoall(out, (int)length, MPI_BYTE, in, (int)length, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++)
        CHECK(intact(in + peer * length, length, peer * size + rank));
    free(in);
    free(out);
}

static void sum_beside_a_barrier(int count)
{
    int64_t *const words = zeroed(count * sizeof *words);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < count; i++)
        words[i] = i + rank;
    MPI_Iallreduce(MPI_IN_PLACE, words, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < count; i++)
        CHECK(words[i] == (int64_t)i * size + size * (size - 1) / 2);
    free(words);
}

static void scan_odd_and_even(void)
{
    MPI_Comm half;
    int sum, expected = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Scan(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
    for (int peer = rank % 2; peer <= rank; peer += 2)
        expected += peer;
    CHECK(sum == expected);
    MPI_Comm_free(&half);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        broadcast(lengths[i], i % size);
        gather_to_all(lengths[i]);
        all_to_all(lengths[i]);
        sum_beside_a_barrier(lengths[i] / 8 + 1);
    }
    scan_odd_and_even();
    return end("collectives");
}
