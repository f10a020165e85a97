/* Lending the caller's pages to a socket by way of a pipe, which spares the sender's copy. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "tcp.h"

/* All of a user's pipes share an allowance, 64 MiB by default, and a host may have 100 ranks. */
enum { PIPE_SIZE = 256 << 10 };

void pipe_close(struct pipe *pipe)
{
    if (pipe->ends[0] >= 0) {
        close(pipe->ends[0]);
        close(pipe->ends[1]);
    }
    *pipe = (struct pipe){.ends = {-1, -1}};
}

bool lend_begin(struct tcp *tcp, struct tcp_socket *socket)
{
    struct pipe *pipe = tcp->pipes;
    while (pipe < tcp->pipes + PIPES_MAX && pipe->busy)
        pipe++;
    if (!tcp->lends || pipe == tcp->pipes + PIPES_MAX)
        return false;
    if (pipe->ends[0] < 0 && (pipe2(pipe->ends, O_NONBLOCK | O_CLOEXEC) < 0 ||
                              fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_SIZE) < 0)) {
        pipe_close(pipe);
        return false;
    }
    pipe->busy = true;
    socket->pipe = pipe;
    return true;
}

void lend_end(struct tcp_socket *socket)
{
    if (!socket->pipe)
        return;
    if (socket->pipe->held > 0)
        pipe_close(socket->pipe);
    socket->pipe->busy = false;
    socket->pipe = NULL;
}

/* Moves as much as the socket takes. If that is not all, errno says why. */
static size_t pass_on(struct pipe *pipe, int descriptor, struct iovec part, bool more)
{
    size_t done = 0;
    while (done < part.iov_len) {
        if (pipe->held == 0) {
            const struct iovec rest = {(char *)part.iov_base + done, part.iov_len - done};
            const ssize_t lent = vmsplice(pipe->ends[1], &rest, 1, SPLICE_F_NONBLOCK);
            if (lent <= 0)
                break;
            pipe->held = (size_t)lent;
        }
        const unsigned cork = more || done + pipe->held < part.iov_len ? SPLICE_F_MORE : 0;
        const ssize_t moved =
            splice(pipe->ends[0], NULL, descriptor, NULL, pipe->held, SPLICE_F_NONBLOCK | cork);
        if (moved <= 0)
            break;
        pipe->held -= (size_t)moved;
        done += (size_t)moved;
    }
    return done;
}

/* splice() has no MSG_NOSIGNAL. */
static size_t pass_on_silently(struct pipe *pipe, int descriptor, struct iovec part, bool more)
{
    sigset_t broken_pipe, before, pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    const bool was_blocked = sigismember(&before, SIGPIPE);
    const bool was_pending =
        was_blocked && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
    const size_t done = pass_on(pipe, descriptor, part, more);
    const int error = errno;
    if (done < part.iov_len && error != EAGAIN && !was_pending)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0, 0});
    if (!was_blocked)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return done;
}

ssize_t lend(struct tcp *tcp, struct tcp_socket *socket, struct iovec part, bool more)
{
    const size_t done = pass_on_silently(socket->pipe, socket->descriptor, part, more);
    if (done == part.iov_len || (done > 0 && errno == EAGAIN))
        return (ssize_t)done;
    /* A sandbox may forbid the calls, and some memory, such as a device's, cannot be lent. */
    const bool forbidden = errno == EPERM || errno == ENOSYS || errno == EINVAL || errno == EACCES;
    if (forbidden || errno == EFAULT) {
        tcp->core->log(tcp->core, WEFT_LOG_DEBUG, "cannot lend pages, so they are copied: %m");
        tcp->lends = tcp->lends && !forbidden;
        lend_end(socket);
        errno = EOPNOTSUPP;
    } else if (done > 0 && (errno == ECONNRESET || errno == ETIMEDOUT)) {
        /* The socket tells each error only once. */
        socket_abort(socket, errno);
    }
    return done > 0 ? (ssize_t)done : -1;
}
