/* Rank 0 sends a burst and then stays out of MPI until rank 1 has received all of it.
 *
 *   compute FILE     rank 1 answers by creating FILE, which both must be able to see */
#include "check.h"

#include <unistd.h>

enum { BURST = 20, PATIENCE_MS = 20000 };

static void send_and_stay_away(bool blocking, const char *file)
{
    MPI_Request requests[BURST];
    int numbers[BURST];
    for (int i = 0; i < BURST; i++) {
        numbers[i] = i;
        requests[i] = MPI_REQUEST_NULL;
        if (blocking)
            MPI_Send(&numbers[i], 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Isend(&numbers[i], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int waited = 0; unlink(file) != 0; waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
    for (int i = 0; i < BURST; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void receive_and_answer(const char *file)
{
    for (int i = 0, number; i < BURST; i++) {
        MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(number == i);
    }
    FILE *const answer = fopen(file, "w");
    CHECK(answer && fclose(answer) == 0);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    for (int round = 0; round < 6; round++) {
        if (rank == 0)
            send_and_stay_away(round % 3 == 2, argv[1]);
        else if (rank == 1)
            receive_and_answer(argv[1]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return end("compute");
}
