/* Twice over, the job starts two more processes, exchanges data with them and lets them go. */
#include "check.h"

enum { CHILDREN = 2, LENGTH = 200000 };

static void exchange_and_part(MPI_Comm others, bool child)
{
    MPI_Comm all;
    int me, count;
    MPI_Intercomm_merge(others, child, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &count);
    CHECK(count > size);
    uint8_t *const out = filled(LENGTH, me), *const in = zeroed(LENGTH);
    for (int step = 1; step < count; step++) {
        const int from = (me + count - step) % count;
        MPI_Sendrecv(out, LENGTH, MPI_BYTE, (me + step) % count, 0, in, LENGTH, MPI_BYTE, from, 0,
                     all, MPI_STATUS_IGNORE);
        CHECK(intact(in, LENGTH, from));
    }
    free(in);
    free(out);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

int main(int argc, char **argv)
{
    MPI_Comm others;
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 1);
    MPI_Comm_get_parent(&others);
    if (others != MPI_COMM_NULL) {
        exchange_and_part(others, true);
        return end("spawned");
    }
    for (int round = 0; round < 2; round++) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
        exchange_and_part(others, false);
    }
    return end("spawn");
}
