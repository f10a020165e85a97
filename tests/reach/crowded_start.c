/* Rank 0 comes a second late. Prints how often the others woke in MPI_Init, for each millisecond.
 */
#include "../mpi/check.h"

#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

int main(void)
{
    const char *const own_rank = getenv("OMPI_COMM_WORLD_RANK");
    const double start = milliseconds();
    struct rusage usage;
    if (own_rank && strcmp(own_rank, "0") == 0)
        sleep(1);
    begin(MPI_THREAD_SINGLE);
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    double rate = (double)usage.ru_nvcsw / (milliseconds() - start);
    MPI_Allreduce(MPI_IN_PLACE, &rate, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0)
        printf("wakeups %.1f\n", rate);
    return end("crowded_start");
}
