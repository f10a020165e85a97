/* Leaving the low descriptors to the program: 0 to 2 even if it has closed them, since it may still
 * print, and some of those that select() takes. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/select.h>
#include <unistd.h>

/* Fills each closed standard stream with a placeholder, and returns a bit for each. Reading or
 * writing a placeholder gives EBADF, as if it were still closed. */
static inline unsigned stdio_hold(void)
{
    unsigned held = 0;
    int placeholder;
    while ((placeholder = open("/", O_PATH | O_CLOEXEC)) >= 0 && placeholder <= STDERR_FILENO)
        held |= 1U << placeholder;
    if (placeholder >= 0)
        close(placeholder);
    return held;
}

/* Keeps errno, and any stream that another thread has redirected meanwhile. */
static inline void stdio_release(unsigned held)
{
    const int error = errno;
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if ((held & 1U << stream) && fcntl(stream, F_GETFL) == O_PATH)
            close(stream);
    errno = error;
}

/* Evaluates a call that may make any number of descriptors, as one into another library does. */
#define WITH_STDIO_HELD(call)                                                                      \
    __extension__({                                                                                \
        const unsigned held_ = stdio_hold();                                                       \
        __auto_type const result_ = (call);                                                        \
        stdio_release(held_);                                                                      \
        result_;                                                                                   \
    })

/* A stream that another thread was holding may have come free just before the call. */
static inline int descriptor_above_stdio(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    const int above = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return above;
}

/* Evaluates a call that returns a new descriptor, or -1 with errno. */
#define NEW_DESCRIPTOR(call) descriptor_above_stdio(WITH_STDIO_HELD(call))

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
