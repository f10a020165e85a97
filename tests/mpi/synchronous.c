/* Send modes: a synchronous send waits for its receive; ready, buffered and persistent ones arrive.
 */
#include "check.h"

static void synchronous_waits(int length)
{
    uint8_t *const out = filled(length, rank), *const in = zeroed(length);
    MPI_Request request;
    int done;
    MPI_Issend(out, length, MPI_BYTE, next, 0, MPI_COMM_WORLD, &request);
    /* By the first barrier every message has arrived, and until the second none is received. */
    MPI_Probe(previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(in, length, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(intact(in, length, previous));
    free(in);
    free(out);
}

/* Each buffer is overwritten as soon as its send returns. */
static void blocking_modes_release_the_buffer(int length)
{
    int (*const modes[])(const void *, int, MPI_Datatype, int, int,
                         MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    int room = length + MPI_BSEND_OVERHEAD;
    uint8_t *const out = zeroed(length), *const in = zeroed(length);
    void *spare = zeroed(room);
    MPI_Request request;
    MPI_Buffer_attach(spare, room);
    MPI_Recv_init(in, length, MPI_BYTE, previous, 1, MPI_COMM_WORLD, &request);
    for (int mode = 0; mode < COUNT_OF(modes); mode++) {
        MPI_Start(&request);
        MPI_Barrier(MPI_COMM_WORLD);
        fill(out, length, mode * size + rank);
        modes[mode](out, length, MPI_BYTE, next, 1, MPI_COMM_WORLD);
        fill(out, length, -1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(intact(in, length, mode * size + previous));
    }
    MPI_Request_free(&request);
    MPI_Buffer_detach(&spare, &room);
    free(spare);
    free(in);
    free(out);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        synchronous_waits(lengths[i]);
        blocking_modes_release_the_buffer(lengths[i]);
    }
    return end("synchronous");
}
