/* What the linker's --wrap puts in place of the calls that can fail. */
#include "in_turn.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

struct sabotage sabotage;

static bool fails(const char *call)
{
    const char *const chosen = sabotage.call;
    if (!chosen || strcmp(call, chosen) != 0)
        return false;
    const long left = --sabotage.countdown;
    if (left > 0 || left < -sabotage.more)
        return false;
    errno = sabotage.error;
    return true;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists */
#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name) ? failure : __real_##name(__VA_ARGS__);                                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t a), a)
WRAP(void *, calloc, NULL, (size_t a, size_t b), a, b)
WRAP(char *, strdup, NULL, (const char *a), a)
WRAP(char *, strndup, NULL, (const char *a, size_t b), a, b)
WRAP(int, vasprintf, -1, (char **a, const char *b, va_list c), a, b, c)
WRAP(int, socket, -1, (int a, int b, int c), a, b, c)
WRAP(int, bind, -1, (int a, const struct sockaddr *b, socklen_t c), a, b, c)
WRAP(int, listen, -1, (int a, int b), a, b)
WRAP(int, connect, -1, (int a, const struct sockaddr *b, socklen_t c), a, b, c)
WRAP(int, accept4, -1, (int a, struct sockaddr *b, socklen_t *c, int d), a, b, c, d)
WRAP(int, getsockname, -1, (int a, struct sockaddr *b, socklen_t *c), a, b, c)
WRAP(int, getsockopt, -1, (int a, int b, int c, void *d, socklen_t *e), a, b, c, d, e)
WRAP(int, setsockopt, -1, (int a, int b, int c, const void *d, socklen_t e), a, b, c, d, e)
WRAP(ssize_t, send, -1, (int a, const void *b, size_t c, int d), a, b, c, d)
WRAP(ssize_t, sendmsg, -1, (int a, const struct msghdr *b, int c), a, b, c)
WRAP(ssize_t, recv, -1, (int a, void *b, size_t c, int d), a, b, c, d)
WRAP(ssize_t, recvmsg, -1, (int a, struct msghdr *b, int c), a, b, c)
WRAP(int, pipe2, -1, (int *a, int b), a, b)
WRAP(ssize_t, vmsplice, -1, (int a, const struct iovec *b, size_t c, unsigned d), a, b, c, d)
WRAP(ssize_t, splice, -1, (int a, void *b, int c, void *d, size_t e, unsigned f), a, b, c, d, e, f)
WRAP(int, epoll_create1, -1, (int a), a)
WRAP(int, epoll_ctl, -1, (int a, int b, int c, struct epoll_event *d), a, b, c, d)
WRAP(int, epoll_wait, -1, (int a, struct epoll_event *b, int c, int d), a, b, c, d)
WRAP(int, eventfd, -1, (unsigned a, int b), a, b)
WRAP(int, timerfd_create, -1, (int a, int b), a, b)
WRAP(int, pthread_create, errno, (pthread_t *a, const void *b, void *c(void *), void *d), a, b, c, d)
/* clang-format on */
