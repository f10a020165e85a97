/* Preloaded, it keeps a rank as it is at its end, so that its sockets and memory can be counted.
 * An MPI rank also prints when it passed through MPI_Init and MPI_Finalize. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <weft.h>

enum { LINGER_SECONDS = 3 };

int MPI_Init(int *argc, char ***argv);
int MPI_Finalize(void);

static double initialized;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void linger(void)
{
    static int times;
    fflush(stdout);
    if (times++ == 0)
        sleep(LINGER_SECONDS);
}

int MPI_Init(int *argc, char ***argv)
{
    const int status = ((int (*)(int *, char ***))dlsym(RTLD_NEXT, "MPI_Init"))(argc, argv);
    initialized = now();
    return status;
}

int MPI_Finalize(void)
{
    linger();
    const double finalizing = now();
    const int status = ((int (*)(void))dlsym(RTLD_NEXT, "MPI_Finalize"))();
    printf("phases %.3f %.3f %.3f\n", initialized, finalizing, now());
    return status;
}

int weft_close(weft_endpoint *endpoint)
{
    linger();
    return ((int (*)(weft_endpoint *))dlsym(RTLD_NEXT, "weft_close"))(endpoint);
}
