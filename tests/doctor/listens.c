/* Preloaded, it appends each TCP port on which the process listens to the file in LISTENS. */
#include <dlfcn.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int listen(int descriptor, int backlog)
{
    __typeof__(listen) *const real = dlsym(RTLD_NEXT, "listen");
    const int result = real(descriptor, backlog);
    struct sockaddr_in address = {0}; /* IPv6 has its port in the same place */
    socklen_t length = sizeof address;
    if (result < 0 || getsockname(descriptor, (struct sockaddr *)&address, &length) < 0 ||
        address.sin_family == AF_UNIX)
        return result;
    FILE *const file = fopen(getenv("LISTENS"), "ae");
    if (!file)
        abort();
    fprintf(file, "%u\n", ntohs(address.sin_port));
    fclose(file);
    return result;
}
