/* The last rank is killed. Under Open MPI 5's fault tolerance, the others get an error and go on.
 */
#include <signal.h>

#include "check.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>

enum { LENGTH = 200000 };

static int pass_round(MPI_Comm all, int to, int from)
{
    uint8_t *const out = filled(LENGTH, rank), *const in = zeroed(LENGTH);
    const int status = MPI_Sendrecv(out, LENGTH, MPI_BYTE, to, 0, in, LENGTH, MPI_BYTE, from, 0,
                                    all, MPI_STATUS_IGNORE);
    CHECK(status != MPI_SUCCESS || intact(in, LENGTH, from));
    free(in);
    free(out);
    return status;
}

int main(void)
{
    MPI_Comm survivors;
    int class;
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(pass_round(MPI_COMM_WORLD, next, previous) == MPI_SUCCESS);
    const int victim = --size;
    if (rank == victim) {
        for (int i = 0; i < size; i++)
            MPI_Recv(NULL, 0, MPI_BYTE, i, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Send(NULL, 0, MPI_BYTE, victim, 1, MPI_COMM_WORLD);
    MPI_Error_class(MPI_Recv(NULL, 0, MPI_BYTE, victim, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                    &class);
    CHECK(class == MPIX_ERR_PROC_FAILED);
    MPI_Comm never;
    MPI_Request request;
    CHECK(MPI_Comm_idup(MPI_COMM_WORLD, &never, &request) != MPI_SUCCESS ||
          MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    CHECK(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS);
    CHECK(pass_round(survivors, (rank + 1) % size, (rank + size - 1) % size) == MPI_SUCCESS);
    MPI_Barrier(survivors);
    if (rank == 0)
        printf("lifecycle_ulfm: passed on %d ranks\n", size);
    fflush(stdout);
    MPI_Barrier(survivors);
    return MPI_Abort(survivors, 0); /* MPI_Finalize hangs after a failure, also on TCP */
}
#else
int main(void)
{
    puts("this MPI has no fault tolerance");
    return 1;
}
#endif
