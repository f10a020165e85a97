/* Moving bytes: one system call for each send and each read. */
#include <errno.h>
#include <netinet/tcp.h>

#include "tcp.h"

/* Enough for the next chunk's header, so that little of its payload is copied twice. */
enum { BULK_STAGING = 512 };

static bool is_transient(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

static size_t total(const struct iovec *parts, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].iov_len;
    return length;
}

static size_t taken_by(struct tcp_socket *socket, ssize_t result)
{
    if (result < 0 && !is_transient(errno))
        socket_abort(socket, errno);
    return result < 0 ? 0 : (size_t)result;
}

static size_t copy(struct tcp_socket *socket, const struct iovec *parts, size_t count, bool more)
{
    const int flags = MSG_NOSIGNAL | (more ? MSG_MORE : 0);
    const struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return taken_by(socket, count == 1
                                ? send(socket->descriptor, parts->iov_base, parts->iov_len, flags)
                                : sendmsg(socket->descriptor, &message, flags));
}

/* Keeps the order: bytes that are committed to the pipe go before any that are copied. */
static size_t copy_in_order(struct tcp *tcp, struct tcp_socket *socket, const struct iovec *parts,
                            size_t count, bool more)
{
    if (socket->pipe && socket->pipe->committed > 0 &&
        zero_copy_send(tcp, socket, (struct iovec){NULL, 0}, true) < 0)
        return taken_by(socket, -1);
    return copy(socket, parts, count, more);
}

/* MSG_MORE is not enough: an incoming acknowledgement still flushes a partial segment. */
static void set_corked(struct tcp_socket *socket, bool corked)
{
    if (socket->corked != corked)
        set_option(socket->descriptor, IPPROTO_TCP, TCP_CORK, corked);
    socket->corked = corked;
}

/* Sends the last part without a copy. Short ones are batched in the pipe with their frame heads,
 * since one of 64 KiB would take three packets by itself. */
static size_t splice_last(struct tcp *tcp, struct tcp_socket *socket, const struct iovec *parts,
                          size_t count, bool more)
{
    enum { GATHER_MAX = 128 << 10 };
    const struct iovec last = parts[count - 1];
    const bool gathers = more && last.iov_len <= GATHER_MAX && tcp->has_spliced;
    const size_t ahead = total(parts, count - 1);
    if (count == 2 && (gathers || socket->pipe->committed > 0) &&
        pipe_add_copy(socket->pipe, *parts)) {
        set_corked(socket, true);
        if (gathers && pipe_add_pages(socket->pipe, last))
            return ahead + last.iov_len;
    } else if (ahead > 0) {
        const size_t copied = copy_in_order(tcp, socket, parts, count - 1, true);
        if (copied < ahead)
            return copied;
    }
    const ssize_t result = zero_copy_send(tcp, socket, last, more);
    if (result < 0 && errno == EOPNOTSUPP)
        return ahead + copy(socket, &last, 1, more);
    return ahead + taken_by(socket, result);
}

size_t tcp_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                uint32_t flags)
{
    enum { ZERO_COPY_MIN = 16 << 10 };
    struct tcp *const tcp = self;
    struct tcp_socket *const socket = (struct tcp_socket *)link;
    const bool zero_copy =
        (flags & WEFT_SEND_LEND) && (socket->pipe || (parts[count - 1].iov_len >= ZERO_COPY_MIN &&
                                                      zero_copy_begin(tcp, socket)));
    const bool more = flags & WEFT_SEND_MORE;
    const size_t taken = zero_copy ? splice_last(tcp, socket, parts, count, more)
                                   : copy_in_order(tcp, socket, parts, count, more);
    const bool whole = taken == total(parts, count);
    /* After MSG_MORE the kernel holds a partial segment for 200 ms, and that alone may keep the
     * socket from becoming writable. Clearing the cork sends it. */
    socket->corked |= !whole && (more || zero_copy);
    if (!more || !whole)
        set_corked(socket, false);
    if (!socket->sending) {
        socket->sending = true;
        sockets_schedule_check(tcp);
    }
    /* If the core has abandoned the rest of a zero-copy send, drop what the pipe holds of it. */
    if (socket->pipe && socket->pipe->committed == 0 && (!zero_copy || socket->pipe->held == 0))
        zero_copy_end(socket);
    if (!whole && !socket->write_error) {
        socket->blocked = true;
        if (!socket_watch(tcp, socket))
            socket_abort(socket, errno);
    }
    return taken;
}

void socket_writable(struct tcp *tcp, struct tcp_socket *socket)
{
    socket->blocked = false;
    tcp->core->link_writable(&socket->link);
    socket_watch(tcp, socket);
}

/* Returns how much it read, and says whether more is likely to be there. */
static size_t read_once(struct tcp *tcp, struct tcp_socket *socket, bool *more)
{
    enum { BULK_FROM = 16 << 10 };
    const struct weft_core *const core = tcp->core;
    const struct iovec place = core->place(&socket->link);
    const size_t staged = place.iov_len || socket->in_bulk ? BULK_STAGING : STAGING_SIZE;
    struct iovec parts[] = {place, {tcp->staging, staged}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t result = place.iov_len ? recvmsg(socket->descriptor, &message, 0)
                                         : recv(socket->descriptor, tcp->staging, staged, 0);
    *more = result >= BULK_FROM || (size_t)result == place.iov_len + staged;
    if (result < 0 && is_transient(errno))
        return 0;
    if (result <= 0) {
        socket_down(tcp, socket, result < 0 ? errno : socket->write_error);
        return 0;
    }
    const size_t length = (size_t)result;
    if (place.iov_len > 0)
        core->landed(&socket->link, length < place.iov_len ? length : place.iov_len);
    if (length > place.iov_len)
        core->received(&socket->link, tcp->staging, length - place.iov_len);
    /* The short records between two transfers leave this as it is. */
    if (place.iov_len >= BULK_FROM)
        socket->in_bulk = true;
    else if (place.iov_len == 0 && length == staged)
        socket->in_bulk = false;
    return length;
}

/* Keeps reading while bulk data keeps coming, so that the replies to it leave together. The quantum
 * bounds how long a small message on another socket waits meanwhile. */
bool socket_read(struct tcp *tcp, struct tcp_socket *socket)
{
    enum { LONG_QUANTUM = 4 << 20, SHORT_QUANTUM = 128 << 10 };
    size_t length = 0;
    bool more;
    do
        length += read_once(tcp, socket, &more);
    while (more && length < (tcp->core->hurried ? SHORT_QUANTUM : LONG_QUANTUM));
    return length > 0 || socket->state != SOCKET_OPEN;
}
