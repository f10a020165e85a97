/* Zero-copy sends: vmsplice() puts the caller's pages in a pipe, and splice() moves them to a
 * socket. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#include "tcp.h"

/* All of a user's pipes share a limit, 64 MiB by default, and a host may have 100 ranks. */
enum { PIPE_SIZE = 256 << 10 };

void pipe_close(struct pipe *pipe)
{
    if (pipe->ends[0] >= 0) {
        close(pipe->ends[0]);
        close(pipe->ends[1]);
    }
    *pipe = (struct pipe){.ends = {-1, -1}};
}

bool zero_copy_begin(struct tcp *tcp, struct tcp_socket *socket)
{
    struct pipe *pipe = tcp->pipes;
    while (pipe < tcp->pipes + PIPES_MAX && pipe->busy)
        pipe++;
    if (!tcp->may_splice || pipe == tcp->pipes + PIPES_MAX)
        return false;
    if (pipe->ends[0] < 0 && (WITH_STDIO_HELD(pipe2(pipe->ends, O_NONBLOCK | O_CLOEXEC)) < 0 ||
                              fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_SIZE) < 0)) {
        pipe_close(pipe);
        return false;
    }
    pipe->busy = true;
    socket->pipe = pipe;
    return true;
}

void zero_copy_end(struct tcp_socket *socket)
{
    if (!socket->pipe)
        return;
    if (socket->pipe->committed + socket->pipe->held > 0)
        pipe_close(socket->pipe);
    socket->pipe->busy = false;
    socket->pipe = NULL;
}

bool pipe_add_copy(struct pipe *pipe, struct iovec part)
{
    const bool queued =
        part.iov_len <= PIPE_BUF && write(pipe->ends[1], part.iov_base, part.iov_len) > 0;
    pipe->committed += queued ? part.iov_len : 0;
    return queued;
}

static void fill(struct pipe *pipe, struct iovec part)
{
    const ssize_t spliced = vmsplice(pipe->ends[1], &part, 1, SPLICE_F_NONBLOCK);
    pipe->held = (size_t)MAX(spliced, 0);
}

bool pipe_add_pages(struct pipe *pipe, struct iovec part)
{
    fill(pipe, part);
    if (pipe->held < part.iov_len)
        return false;
    pipe->committed += pipe->held;
    pipe->held = 0;
    return true;
}

/* Moves as much as the socket takes. If that is not all, errno says why. */
static size_t drain(struct pipe *pipe, int descriptor, struct iovec part, bool more)
{
    size_t done = 0;
    while (pipe->committed > 0 || done < part.iov_len) {
        if (pipe->held == 0 && done < part.iov_len)
            fill(pipe, (struct iovec){(char *)part.iov_base + done, part.iov_len - done});
        const size_t length = pipe->committed + MIN(pipe->held, part.iov_len - done);
        const unsigned cork = more || done + pipe->held < part.iov_len ? SPLICE_F_MORE : 0;
        const ssize_t moved =
            length ? splice(pipe->ends[0], NULL, descriptor, NULL, length, SPLICE_F_NONBLOCK | cork)
                   : -1;
        if (moved <= 0)
            break;
        const size_t of_committed = MIN((size_t)moved, pipe->committed);
        pipe->committed -= of_committed;
        pipe->held -= (size_t)moved - of_committed;
        done += (size_t)moved - of_committed;
    }
    return done;
}

/* splice() has no MSG_NOSIGNAL, so block SIGPIPE and discard any that the call raises. */
static size_t drain_without_sigpipe(struct pipe *pipe, int descriptor, struct iovec part, bool more)
{
    sigset_t broken_pipe, before, pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    const bool was_blocked = sigismember(&before, SIGPIPE);
    const bool was_pending =
        was_blocked && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
    const size_t done = drain(pipe, descriptor, part, more);
    const int error = errno;
    if ((pipe->committed > 0 || done < part.iov_len) && error != EAGAIN && !was_pending)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0, 0});
    if (!was_blocked)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return done;
}

ssize_t zero_copy_send(struct tcp *tcp, struct tcp_socket *socket, struct iovec part, bool more)
{
    const size_t done = drain_without_sigpipe(socket->pipe, socket->descriptor, part, more);
    const bool unfinished = socket->pipe->committed > 0;
    tcp->has_spliced |= done > 0;
    if ((done == part.iov_len && !unfinished) || (done > 0 && errno == EAGAIN))
        return (ssize_t)done;
    /* A sandbox may forbid the calls, and some memory, such as a device's, cannot be spliced. */
    const bool forbidden = errno == EPERM || errno == ENOSYS || errno == EINVAL || errno == EACCES;
    if (forbidden || errno == EFAULT) {
        tcp->core->log(tcp->core, WEFT_LOG_DEBUG, "cannot splice pages, so they are copied: %m");
        tcp->may_splice = tcp->may_splice && !forbidden;
        zero_copy_end(socket);
        errno = unfinished ? ECONNABORTED : EOPNOTSUPP;
    } else if (done > 0 && (errno == ECONNRESET || errno == ETIMEDOUT)) {
        /* A socket reports each error only once. */
        socket_abort(socket, errno);
    }
    return done > 0 ? (ssize_t)done : -1;
}
