/* What a job costs before it does anything. Prints "name value unit": the longest time that a rank
 * spent in MPI_Init, and the most memory that one holds once all have talked. */
#include "check.h"

#include <time.h>
#include <unistd.h>

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static double resident_mebibytes(void)
{
    char line[256], *second;
    FILE *const pages = fopen("/proc/self/statm", "r");
    CHECK(pages && fgets(line, sizeof line, pages) && fclose(pages) == 0);
    CHECK(strtod(line, &second) > 0);
    return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) / (1 << 20);
}

int main(void)
{
    const double start = milliseconds();
    begin(MPI_THREAD_SINGLE);
    double costs[] = {milliseconds() - start, 0};
    MPI_Barrier(MPI_COMM_WORLD);
    costs[1] = resident_mebibytes();
    MPI_Allreduce(MPI_IN_PLACE, costs, COUNT_OF(costs), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0)
        printf("init %.1f ms\nmemory %.1f MiB\n", costs[0], costs[1]);
    return end("startup");
}
