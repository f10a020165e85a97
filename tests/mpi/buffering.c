/* Programs that send before they receive rely on how much their MPI buffers.
 * usage: buffering          prints the longest send that completes without a receive
 *        buffering LENGTH   both ranks make a blocking send of that length, and then receive */
#include "check.h"

enum { BARRIERS = 200 }; /* time enough for a send that needs no receive */

static bool is_buffered(const uint8_t *out, uint8_t *in, int length)
{
    MPI_Request request;
    int done = 0;
    MPI_Isend(out, length, MPI_BYTE, next, 0, MPI_COMM_WORLD, &request);
    for (int i = 0; i < BARRIERS; i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Recv(in, length, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return done;
}

int main(int argc, char **argv)
{
    static const int tried[] = {1000, 4000, 16000, 32000, 65000, 250000, 1 << 20};
    begin(MPI_THREAD_SINGLE);
    const int length = argc > 1 ? (int)strtol(argv[1], NULL, 10) : tried[COUNT_OF(tried) - 1];
    uint8_t *const out = filled((size_t)length, rank), *const in = zeroed((size_t)length);
    if (argc > 1) {
        MPI_Send(out, length, MPI_BYTE, next, 0, MPI_COMM_WORLD);
        MPI_Recv(in, length, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(intact(in, (size_t)length, previous));
    } else {
        int longest = 0;
        for (int i = 0; i < COUNT_OF(tried) && is_buffered(out, in, tried[i]); i++)
            longest = tried[i];
        if (rank == 0)
            printf("buffered %d\n", longest);
    }
    free(in);
    free(out);
    return end("buffering");
}
