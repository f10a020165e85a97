/* A provider for tests, written against weft/provider.h alone and as unlike TCP as the interface
 * allows: it moves small packets over a Unix socket, whose abstract name holds the port, and
 * leaves out everything optional. */
#include <weft/provider.h>

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { PACKET_MAX = 8009, PARTS_MAX = 16, BURST = 32, FIRST_PORT = 1024, PORTS = 64000 };
enum { SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC };

struct packets {
    const struct weft_core *core;
    int epoll, listener;
    uint8_t packet[PACKET_MAX];
};

struct packet_link {
    struct weft_link base;
    int socket;
    bool connecting, down;
};

static struct sockaddr_un name_of(uint16_t port)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    (void)snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "weft-test-packets-%u", port);
    return name;
}

static int watch(struct packets *packets, int action, struct packet_link *link, uint32_t events)
{
    struct epoll_event event = {events, {.ptr = link}};
    return epoll_ctl(packets->epoll, action, link ? link->socket : packets->listener, &event);
}

static int packets_open(const struct weft_core *core, void **self)
{
    struct packets *packets = core->allocate(core, sizeof *packets);
    if (!packets)
        return core->fail(core, WEFT_ERR_MEMORY, "no memory for the packet provider");
    *packets = (struct packets){core, epoll_create1(EPOLL_CLOEXEC), -1};
    if (packets->epoll < 0) {
        core->release(core, packets, sizeof *packets);
        return core->fail(core, WEFT_ERR_SYSTEM, "the packet provider cannot create an epoll set");
    }
    *self = packets;
    return WEFT_OK;
}

static void packets_close(void *self)
{
    struct packets *packets = self;
    if (packets->listener >= 0)
        close(packets->listener);
    close(packets->epoll);
    packets->core->release(packets->core, packets, sizeof *packets);
}

static int bind_port(int listener, uint16_t wanted)
{
    for (unsigned attempt = 0; attempt < (wanted ? 1 : PORTS); attempt++) {
        uint16_t port = wanted ? wanted : FIRST_PORT + ((unsigned)getpid() + attempt) % PORTS;
        struct sockaddr_un name = name_of(port);
        if (bind(listener, (struct sockaddr *)&name, sizeof name) == 0)
            return port;
    }
    return -errno;
}

static int packets_listen(void *self, const union weft_socket_address *addresses, size_t count,
                          uint16_t wanted)
{
    struct packets *packets = self;
    (void)addresses;
    (void)count;
    packets->listener = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (packets->listener < 0)
        return -errno;
    int port = bind_port(packets->listener, wanted);
    if (port > 0 && (listen(packets->listener, SOMAXCONN) != 0 ||
                     watch(packets, EPOLL_CTL_ADD, NULL, EPOLLIN) != 0))
        port = -errno;
    if (port < 0) {
        close(packets->listener);
        packets->listener = -1;
    }
    return port;
}

/* Takes over the socket, also when it fails. */
static struct packet_link *link_new(struct packets *packets, int descriptor, bool connecting)
{
    struct packet_link *link = packets->core->allocate(packets->core, sizeof *link);
    if (link) {
        *link = (struct packet_link){.socket = descriptor, .connecting = connecting};
        if (watch(packets, EPOLL_CTL_ADD, link, connecting ? EPOLLOUT : EPOLLIN) == 0)
            return link;
        packets->core->release(packets->core, link, sizeof *link);
    }
    close(descriptor);
    return NULL;
}

static int packets_connect(void *self, const struct weft_route *route, struct weft_link **result)
{
    struct sockaddr_un name = name_of(ntohs(route->remote.v4.sin_port)); /* where IPv6 has it too */
    int descriptor = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (descriptor < 0)
        return -errno;
    if (connect(descriptor, (struct sockaddr *)&name, sizeof name) != 0) {
        int error = errno;
        close(descriptor);
        return -error;
    }
    struct packet_link *link = link_new(self, descriptor, true);
    *result = (struct weft_link *)link;
    return link ? 0 : -ENOMEM;
}

static void packets_disconnect(void *self, struct weft_link *base, bool abrupt)
{
    (void)abrupt;
    struct packets *packets = self;
    struct packet_link *link = (struct packet_link *)base;
    if (!link->down)
        watch(packets, EPOLL_CTL_DEL, link, 0);
    close(link->socket);
    packets->core->release(packets->core, link, sizeof *link);
}

/* One packet at a time, so the core sees a short count for almost everything. */
static size_t packets_send(void *self, struct weft_link *base, const struct iovec *parts,
                           size_t count, uint32_t flags)
{
    struct packet_link *link = (struct packet_link *)base;
    struct iovec cut[PARTS_MAX];
    struct msghdr message = {.msg_iov = cut};
    size_t offered = 0;
    size_t length = 0;
    (void)flags;
    for (size_t i = 0; i < count; i++) {
        size_t room = message.msg_iovlen < PARTS_MAX ? PACKET_MAX - length : 0;
        size_t part = parts[i].iov_len < room ? parts[i].iov_len : room;
        if (part)
            cut[message.msg_iovlen++] = (struct iovec){parts[i].iov_base, part};
        length += part;
        offered += parts[i].iov_len;
    }
    /* An empty packet would read as the end of input. */
    if (length && sendmsg(link->socket, &message, MSG_NOSIGNAL) < 0) {
        if (errno != EAGAIN) {
            shutdown(link->socket, SHUT_RDWR); /* the end of input takes the link down */
            return 0;
        }
        length = 0;
    }
    if (length < offered)
        watch(self, EPOLL_CTL_MOD, link, EPOLLIN | EPOLLOUT);
    return length;
}

static void accept_one(struct packets *packets)
{
    int descriptor = accept4(packets->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct packet_link *link = descriptor < 0 ? NULL : link_new(packets, descriptor, false);
    struct weft_route route = {.remote.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    route.local = route.remote;
    if (link && !packets->core->link_accepted(packets->core, &link->base, &route))
        packets_disconnect(packets, &link->base, false);
}

static void receive(struct packets *packets, struct packet_link *link)
{
    for (int i = 0; i < BURST; i++) {
        ssize_t got = recv(link->socket, packets->packet, sizeof packets->packet, 0);
        /* A reset is reported once, ahead of the packets that came before it. */
        if (got < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
            return;
        if (got > 0) {
            packets->core->received(&link->base, packets->packet, (size_t)got);
            continue;
        }
        int error = got < 0 ? errno : 0;
        link->down = true;
        watch(packets, EPOLL_CTL_DEL, link, 0);
        packets->core->link_down(&link->base, error);
        return;
    }
}

static void serve(struct packets *packets, struct packet_link *link, uint32_t events)
{
    bool connected = link->connecting;
    link->connecting = false;
    if (connected || events & EPOLLOUT) {
        watch(packets, EPOLL_CTL_MOD, link, EPOLLIN);
        (connected ? packets->core->link_up : packets->core->link_writable)(&link->base);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        receive(packets, link);
}

static bool packets_progress(void *self, uint64_t now)
{
    struct packets *packets = self;
    struct epoll_event events[BURST];
    (void)now;
    int count = epoll_wait(packets->epoll, events, BURST, 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            serve(packets, events[i].data.ptr, events[i].events);
        else
            accept_one(packets);
    }
    return count > 0;
}

static bool packets_arm(void *self)
{
    (void)self;
    return true; /* all work shows in the epoll set */
}

static int packets_descriptor(void *self)
{
    return ((struct packets *)self)->epoll;
}

WEFT_API const struct weft_provider weft_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "packets",
    .reach = WEFT_BY_IP,
    .open = packets_open,
    .close = packets_close,
    .listen = packets_listen,
    .connect = packets_connect,
    .disconnect = packets_disconnect,
    .send = packets_send,
    .progress = packets_progress,
    .arm = packets_arm,
    .descriptor = packets_descriptor,
};
