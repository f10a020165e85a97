/* Starts and ends MPI once for each argument, and passes a message round the ranks each time.
 * usage: lifecycle_sessions session|world... */
#include <string.h>

#include "check.h"

enum { LENGTH = 200000 };

static void announce(int round)
{
    printf("round %d has begun\n", round);
    fflush(stdout);
}

static void pass_round(MPI_Comm parent, int round)
{
    MPI_Comm all;
    MPI_Request request;
    MPI_Comm_idup(parent, &all, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    uint8_t *const out = filled(LENGTH, round * size + rank), *const in = zeroed(LENGTH);
    MPI_Sendrecv(out, LENGTH, MPI_BYTE, next, 0, in, LENGTH, MPI_BYTE, previous, 0, all,
                 MPI_STATUS_IGNORE);
    CHECK(intact(in, LENGTH, round * size + previous));
    MPI_Barrier(all);
    MPI_Comm_free(&all);
    free(in);
    free(out);
}

static void in_a_session(int round)
{
#ifdef MPI_SESSION_NULL
    MPI_Session session;
    MPI_Group group;
    MPI_Comm all;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    announce(round);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    pass_round(all, round);
    MPI_Comm_free(&all);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
#else
    (void)round;
    puts("this MPI has no sessions");
    exit(1);
#endif
}

static void in_the_world(int round)
{
    MPI_Init(NULL, NULL);
    announce(round);
    pass_round(MPI_COMM_WORLD, round);
    MPI_Finalize();
}

int main(int argc, char **argv)
{
    for (int round = 1; round < argc; round++)
        (strcmp(argv[round], "session") == 0 ? in_a_session : in_the_world)(round);
    if (rank == 0)
        printf("lifecycle_sessions: passed on %d ranks\n", size);
    return 0;
}
