/* Rank 0 sends from a buffer whose second half cannot be read. The job must end, and not pass. */
#include <sys/mman.h>

#include "check.h"

int main(void)
{
    enum { LENGTH = 8 << 20 };
    begin(MPI_THREAD_SINGLE);
    uint8_t *const buffer =
        mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    if (rank == 0) {
        CHECK(mprotect(buffer + LENGTH / 2, LENGTH / 2, PROT_NONE) == 0);
        MPI_Send(buffer, LENGTH, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Recv(buffer, LENGTH, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return end("unreadable");
}
