/* Leaving the low descriptors to the program, since select() takes none from FD_SETSIZE on. */
#pragma once

#include <fcntl.h>
#include <sys/select.h>
#include <unistd.h>

/* Returns the descriptor to use instead. Once half of select()'s range is taken, that is a
 * duplicate above the range, if the process's limit allows one. */
static inline int descriptor_move_high(int descriptor)
{
    if (descriptor < FD_SETSIZE / 2 || descriptor >= FD_SETSIZE)
        return descriptor;
    const int high = fcntl(descriptor, F_DUPFD_CLOEXEC, FD_SETSIZE);
    if (high < 0)
        return descriptor;
    close(descriptor);
    return high;
}
