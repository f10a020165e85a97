/* Each rank sends first to the one that is three before it, which receives from any source and so
 * has no reason of its own to connect. Collectives at start-up pair ranks by powers of two. */
#include <mpi.h>
#include <string.h>

enum { LENGTH = 1 << 20, DISTANCE = 3 };

int main(int argc, char **argv)
{
    static char sent[LENGTH], received[LENGTH];
    int rank, size;
    MPI_Status status;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int next = (rank + DISTANCE) % size;
    memset(sent, rank + 1, LENGTH);
    MPI_Irecv(received, LENGTH, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
    MPI_Send(sent, LENGTH, MPI_CHAR, (rank + size - DISTANCE) % size, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, &status);
    memset(sent, next + 1, LENGTH);
    if (status.MPI_SOURCE != next || memcmp(sent, received, LENGTH) != 0)
        MPI_Abort(MPI_COMM_WORLD, 3);
    return MPI_Finalize();
}
