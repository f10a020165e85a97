/* A socket's life: creating, connecting, registering with epoll, and closing. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "options.h"
#include "tcp.h"

enum { IDLE_SECONDS_MAX = 60 };

static int idle_seconds(uint64_t time)
{
    return (int)MIN(MAX(time / SECOND, 1), IDLE_SECONDS_MAX);
}

int socket_create(const struct tcp *tcp, sa_family_t family)
{
    const int descriptor =
        NEW_DESCRIPTOR(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (descriptor < 0)
        return -errno;
    /* Outgoing sockets need this too, or nobody could listen on their ephemeral ports. */
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    socket_configure(descriptor, idle_seconds(tcp->peer_timeout / 5));
    if (*tcp->congestion && setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, tcp->congestion,
                                       (socklen_t)strlen(tcp->congestion)) < 0) {
        const int error = errno;
        close(descriptor);
        return -error;
    }
    return descriptor;
}

static uint32_t wanted_events(const struct tcp *tcp, const struct tcp_socket *socket)
{
    switch (socket->state) {
    case SOCKET_LISTENING:
        return tcp->accept_paused ? 0 : EPOLLIN;
    case SOCKET_CONNECTING:
        return EPOLLOUT;
    case SOCKET_OPEN:
        return (tcp->direct && tcp->recent == socket ? 0 : EPOLLIN) |
               (socket->blocked ? EPOLLOUT : 0);
    default:
        return 0;
    }
}

bool socket_watch(struct tcp *tcp, struct tcp_socket *socket)
{
    struct epoll_event event = {wanted_events(tcp, socket), {.ptr = socket}};
    if (event.events == socket->watched)
        return true;
    const int change = !event.events     ? EPOLL_CTL_DEL
                       : socket->watched ? EPOLL_CTL_MOD
                                         : EPOLL_CTL_ADD;
    if (epoll_ctl(tcp->epoll, change, socket->descriptor, &event) < 0)
        return false;
    socket->watched = event.events;
    return true;
}

void listeners_pause(struct tcp *tcp, bool paused)
{
    if (tcp->accept_paused == paused)
        return;
    tcp->accept_paused = paused;
    LIST_EACH (node, &tcp->sockets) {
        struct tcp_socket *const socket = CONTAINER_OF(node, struct tcp_socket, node);
        if (socket->state == SOCKET_LISTENING)
            socket_watch(tcp, socket);
    }
}

struct tcp_socket *socket_adopt(struct tcp *tcp, int descriptor, enum socket_state state)
{
    descriptor = descriptor_move_high(descriptor);
    struct tcp_socket *const socket = tcp->core->allocate(tcp->core, sizeof *socket);
    if (socket) {
        *socket = (struct tcp_socket){.descriptor = descriptor, .state = state};
        if (socket_watch(tcp, socket)) {
            list_append(&tcp->sockets, &socket->node);
            return socket;
        }
    }
    const int error = socket ? errno : ENOMEM;
    tcp->core->release(tcp->core, socket, sizeof *socket);
    close(descriptor);
    errno = error;
    return NULL;
}

static void retire(struct tcp *tcp, struct tcp_socket *socket)
{
    if (tcp->recent == socket) {
        tcp->recent = NULL;
        tcp->direct = false;
    }
    socket->state = SOCKET_DOWN;
    socket_watch(tcp, socket);
    zero_copy_end(socket);
}

void socket_down(struct tcp *tcp, struct tcp_socket *socket, int error)
{
    retire(tcp, socket);
    tcp->core->link_down(&socket->link, error);
}

void tcp_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    struct tcp *const tcp = self;
    struct tcp_socket *const socket = (struct tcp_socket *)link;
    retire(tcp, socket);
    list_remove(&socket->node);
    if (abrupt)
        setsockopt(socket->descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    close(socket->descriptor);
    tcp->core->release(tcp->core, socket, sizeof *socket);
    listeners_pause(tcp, false); /* a descriptor is free now */
}

/* Leaves the port to connect(): one that is bound first cannot serve other destinations too. */
static bool bind_source(int descriptor, const struct weft_route *route)
{
    return route->local.any.sa_family == AF_UNSPEC ||
           (set_option(descriptor, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1) == 0 &&
            bind(descriptor, &route->local.any, address_size(&route->local)) == 0);
}

int tcp_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct tcp *const tcp = self;
    const int descriptor = socket_create(tcp, route->remote.any.sa_family);
    if (descriptor < 0)
        return descriptor;
    /* The peer may be unable to connect to us. If only its end is reset, we must notice and
     * reconnect before it gives us up. */
    if (tcp->refusal_timeout < tcp->peer_timeout / 5 + SECOND)
        set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE,
                   idle_seconds(tcp->refusal_timeout * 4 / 5));
    if (!bind_source(descriptor, route) ||
        (connect(descriptor, &route->remote.any, address_size(&route->remote)) < 0 &&
         errno != EINPROGRESS)) {
        const int error = errno;
        close(descriptor);
        return -error;
    }
    struct tcp_socket *const socket = socket_adopt(tcp, descriptor, SOCKET_CONNECTING);
    if (!socket)
        return -errno;
    *link = &socket->link;
    return 0;
}

void socket_connected(struct tcp *tcp, struct tcp_socket *socket)
{
    int error = 0;
    socklen_t size = sizeof error;
    socket->state = SOCKET_OPEN;
    if (getsockopt(socket->descriptor, SOL_SOCKET, SO_ERROR, &error, &size) < 0 ||
        !socket_watch(tcp, socket))
        error = errno;
    if (error)
        socket_down(tcp, socket, error);
    else
        tcp->core->link_up(&socket->link);
}
