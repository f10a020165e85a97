/* Listening on one port at several addresses, and accepting. */
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "tcp.h"

enum { ACCEPTS_AT_ONCE = 16 };

/* Returns the port, or a negative errno. */
static int listen_at(struct tcp *tcp, union weft_socket_address address, uint16_t port)
{
    socklen_t size = address_size(&address);
    const int descriptor = socket_create(tcp, address.any.sa_family);
    if (descriptor < 0)
        return descriptor;
    if (address.any.sa_family == AF_INET6)
        set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    /* Without this, a new IPv6 address cannot be bound until duplicate address detection ends. */
    set_option(descriptor, IPPROTO_IP, IP_FREEBIND, 1);
    address.v4.sin_port = htons(port);
    /* With SO_REUSEADDR, it may be listen() that finds the port taken. */
    if (bind(descriptor, &address.any, size) < 0 || listen(descriptor, INT_MAX) < 0 ||
        getsockname(descriptor, &address.any, &size) < 0) {
        const int error = errno;
        close(descriptor);
        return -error;
    }
    return socket_adopt(tcp, descriptor, SOCKET_LISTENING) ? ntohs(address.v4.sin_port) : -errno;
}

int tcp_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port)
{
    struct tcp *const tcp = self;
    size_t opened = 0;
    for (size_t i = 0; i < count; i++) {
        const int result = listen_at(tcp, addresses[i], port);
        if (result > 0) {
            port = (uint16_t)result;
            opened++;
        } else if (result != -EAFNOSUPPORT) {
            while (opened-- > 0)
                tcp_disconnect(tcp, &CONTAINER_OF(tcp->sockets.prev, struct tcp_socket, node)->link,
                               false);
            return result;
        }
    }
    return opened ? port : -EAFNOSUPPORT;
}

static void adopt_accepted(struct tcp *tcp, int descriptor, struct weft_route *route)
{
    socklen_t size = sizeof route->local;
    getsockname(descriptor, &route->local.any, &size);
    struct tcp_socket *const socket = socket_adopt(tcp, descriptor, SOCKET_OPEN);
    if (!socket)
        return;
    if (!tcp->core->link_accepted(tcp->core, &socket->link, route)) {
        tcp_disconnect(tcp, &socket->link, false);
        return;
    }
    /* A peer's hello is often here already. Reading it now keeps the link from being evicted by a
     * flood of unauthenticated ones. */
    socket_read(tcp, socket);
}

void listener_accept(struct tcp *tcp, const struct tcp_socket *listener)
{
    for (size_t i = 0; i < ACCEPTS_AT_ONCE && !tcp->accept_paused; i++) {
        struct weft_route route = {0};
        socklen_t size = sizeof route.remote;
        const int descriptor = NEW_DESCRIPTOR(
            accept4(listener->descriptor, &route.remote.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (descriptor >= 0) {
            adopt_accepted(tcp, descriptor, &route);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            if (errno == EMFILE)
                tcp->core->out_of_descriptors(tcp->core);
            /* A listener that cannot accept stays readable, and watching it would spin. */
            listeners_pause(tcp, true);
            sockets_schedule_check(tcp);
        }
    }
}
