/* Preloaded, it keeps a rank as it is at its end, so that its sockets and memory can be counted. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
#include <weft.h>

enum { LINGER_SECONDS = 3 };

int MPI_Finalize(void);

static void linger(void)
{
    static int times;
    fflush(stdout);
    if (times++ == 0)
        sleep(LINGER_SECONDS);
}

int MPI_Finalize(void)
{
    linger();
    return ((int (*)(void))dlsym(RTLD_NEXT, "MPI_Finalize"))();
}

int weft_close(weft_endpoint *endpoint)
{
    linger();
    return ((int (*)(weft_endpoint *))dlsym(RTLD_NEXT, "weft_close"))(endpoint);
}
