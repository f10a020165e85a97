/* The TCP provider's table, and finding the sockets that have work. */
#include <errno.h>
#include <unistd.h>

#include "base/secret.h"
#include "tcp.h"

enum {
    ZERO_COPY_FROM = 32 << 10,
    EVENTS_AT_ONCE = 64,
    DIRECT_STREAK = 16, /* reads in a row that earn a socket direct reading */
};

static void close_descriptors(void *self)
{
    struct tcp *const tcp = self;
    LIST_EACH (node, &tcp->sockets)
        close(CONTAINER_OF(node, struct tcp_socket, node)->descriptor);
    for (size_t i = 0; i < PIPES_MAX; i++)
        pipe_close(&tcp->pipes[i]);
    if (tcp->epoll >= 0)
        close(tcp->epoll);
}

static void tcp_close(void *self)
{
    struct tcp *const tcp = self;
    LIST_EACH (node, &tcp->sockets)
        tcp_disconnect(tcp, &CONTAINER_OF(node, struct tcp_socket, node)->link, false);
    close_descriptors(tcp);
    tcp->core->release(tcp->core, tcp, sizeof *tcp);
}

static int check_congestion(const struct tcp *tcp)
{
    if (!*tcp->congestion)
        return WEFT_OK;
    const int descriptor = socket_create(tcp, AF_INET);
    if (descriptor >= 0)
        close(descriptor);
    if (descriptor != -ENOENT && descriptor != -EPERM)
        return WEFT_OK;
    return tcp->core->fail(tcp->core, WEFT_ERR_SETTING,
                           "tcp_congestion=\"%s\" is not available. Choose one that the sysctl "
                           "net.ipv4.tcp_allowed_congestion_control lists.",
                           shown_word(tcp->congestion).text);
}

static int tcp_open(const struct weft_core *core, void **self)
{
    struct tcp *const tcp = core->allocate(core, sizeof *tcp);
    if (!tcp)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    tcp->core = core;
    list_init(&tcp->sockets);
    tcp->congestion = core->setting_text(core, "tcp_congestion");
    tcp->peer_timeout = core->setting_number(core, "peer_timeout");
    tcp->refusal_timeout = core->setting_number(core, "refusal_timeout");
    tcp->may_splice = core->setting_number(core, "tcp_lend");
    for (size_t i = 0; i < PIPES_MAX; i++)
        tcp->pipes[i] = (struct pipe){.ends = {-1, -1}};
    tcp->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    const int status = tcp->epoll < 0
                           ? core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %m")
                           : check_congestion(tcp);
    if (status == WEFT_OK)
        *self = tcp;
    else
        tcp_close(tcp);
    return status;
}

static void set_direct(struct tcp *tcp, bool direct)
{
    if (tcp->direct == direct)
        return;
    tcp->direct = direct;
    /* If it cannot be watched again, it has to be read directly until its end shows. */
    if (!socket_watch(tcp, tcp->recent) && !direct) {
        socket_abort(tcp->recent, errno);
        tcp->direct = true;
    }
}

/* Reading a busy socket directly saves an epoll_wait() here, and a callback in its sender's path.
 */
static void note_traffic(struct tcp *tcp, struct tcp_socket *socket)
{
    if (socket->state != SOCKET_OPEN)
        return;
    if (tcp->recent == socket) {
        set_direct(tcp, ++tcp->streak >= DIRECT_STREAK);
        return;
    }
    set_direct(tcp, false);
    tcp->streak = 0;
    if (!tcp->direct)
        tcp->recent = socket;
}

static void serve(struct tcp *tcp, struct tcp_socket *socket, uint32_t events)
{
    if (socket->state == SOCKET_LISTENING) {
        listener_accept(tcp, socket);
    } else if (socket->state == SOCKET_CONNECTING) {
        socket_connected(tcp, socket);
    } else if (socket->state == SOCKET_OPEN) {
        if (events & EPOLLOUT)
            socket_writable(tcp, socket);
        if ((events & ~(uint32_t)EPOLLOUT) && socket_read(tcp, socket))
            note_traffic(tcp, socket);
    }
}

static bool tcp_progress(void *self, uint64_t now)
{
    struct tcp *const tcp = self;
    struct epoll_event events[EVENTS_AT_ONCE];
    const bool full_poll = now != tcp->now; /* the core advances the time only for those */
    bool worked = false;
    tcp->now = now;
    if (tcp->next_check)
        sockets_check(tcp);
    if (tcp->direct) {
        worked = socket_read(tcp, tcp->recent);
        if (!full_poll)
            return worked;
    }
    const int count = epoll_wait(tcp->epoll, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++)
        serve(tcp, events[i].data.ptr, events[i].events);
    return worked || count > 0;
}

static bool tcp_arm(void *self)
{
    struct tcp *const tcp = self;
    set_direct(tcp, false);
    tcp->streak = 0;
    return !tcp->direct;
}

static int tcp_descriptor(void *self)
{
    return ((const struct tcp *)self)->epoll;
}

const struct weft_provider weft_tcp_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "tcp",
    .reach = WEFT_BY_IP,
    .lend_from = ZERO_COPY_FROM,
    .open = tcp_open,
    .close = tcp_close,
    .forked = close_descriptors,
    .listen = tcp_listen,
    .connect = tcp_connect,
    .disconnect = tcp_disconnect,
    .send = tcp_send,
    .progress = tcp_progress,
    .arm = tcp_arm,
    .descriptor = tcp_descriptor,
};
