/* A provider for peers on this host: packets over a Unix socket that is named for the GUID.
 *   cc -shared -fPIC packets.c -o packets.so $(pkg-config --cflags weft)
 *   WEFT_PROVIDERS=$PWD/packets.so weft run -n 2 weft bench latency */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <weft/provider.h>

enum { PACKET_MAX = 65536, PARTS_MAX = 16, BURST = 32 };
enum { SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC };

struct packets {
    const struct weft_core *core;
    int epoll, listener;
    size_t packet_size;
    uint8_t packet[PACKET_MAX];
};

struct packet_link {
    struct weft_link base;
    int socket;
    bool connecting;
};

/* With no link, the listener. */
static int watch(struct packets *packets, int action, struct packet_link *link, uint32_t events)
{
    struct epoll_event event = {events, {.ptr = link}};
    return epoll_ctl(packets->epoll, action, link ? link->socket : packets->listener, &event);
}

/* ---- Opening and closing ---- */

static void packets_close(void *self)
{
    struct packets *const packets = self;
    if (packets->listener >= 0)
        close(packets->listener);
    if (packets->epoll >= 0)
        close(packets->epoll);
    packets->core->release(packets->core, packets, sizeof *packets);
}

static int packets_open(const struct weft_core *core, void **self)
{
    const char *const given = core->setting_text(core, "module_packets_size");
    char *end;
    const unsigned long size = strtoul(*given ? given : "65536", &end, 10);
    if (*end || size < 1 || size > PACKET_MAX)
        return core->fail(core, WEFT_ERR_SETTING,
                          "module_packets_size=\"%.32s\" is not a number from 1 to %d.", given,
                          PACKET_MAX);
    struct packets *const packets = core->allocate(core, sizeof *packets);
    if (!packets)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    packets->core = core;
    packets->packet_size = size;
    packets->listener = -1;
    packets->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (packets->epoll < 0) {
        core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %s", strerror(errno));
        packets_close(packets);
        return WEFT_ERR_SYSTEM;
    }
    *self = packets;
    return WEFT_OK;
}

/* ---- Making and ending links ---- */

/* An abstract name needs no file. Anybody may connect to it: the core's handshake admits. */
static struct sockaddr_un name_of(const uint8_t guid[WEFT_GUID_SIZE])
{
    struct sockaddr_un name = {AF_UNIX, "\0packets-"};
    memcpy(name.sun_path + sizeof "packets-", guid, WEFT_GUID_SIZE);
    return name;
}

static int packets_listen(void *self, const union weft_socket_address *addresses, size_t count,
                          uint16_t port)
{
    (void)addresses, (void)count, (void)port;
    struct packets *const packets = self;
    const struct sockaddr_un name = name_of(packets->core->guid);
    packets->listener = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (packets->listener < 0 ||
        bind(packets->listener, (const struct sockaddr *)&name, sizeof name) != 0 ||
        listen(packets->listener, SOMAXCONN) != 0 ||
        watch(packets, EPOLL_CTL_ADD, NULL, EPOLLIN) != 0)
        return -errno;
    return 0;
}

/* Takes over the socket, also when it fails. */
static struct weft_link *link_new(struct packets *packets, int descriptor, bool connecting)
{
    struct packet_link *const link = packets->core->allocate(packets->core, sizeof *link);
    if (link) {
        *link = (struct packet_link){.socket = descriptor, .connecting = connecting};
        if (watch(packets, EPOLL_CTL_ADD, link, connecting ? EPOLLOUT : EPOLLIN) == 0)
            return &link->base;
        packets->core->release(packets->core, link, sizeof *link);
    }
    close(descriptor);
    return NULL;
}

/* It succeeds at once, but only `progress` may say so. */
static int packets_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    const struct sockaddr_un name = name_of(route->guid);
    const int descriptor = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (descriptor < 0)
        return -errno;
    if (connect(descriptor, (const struct sockaddr *)&name, sizeof name) != 0) {
        const int error = errno;
        close(descriptor);
        return -error;
    }
    *link = link_new(self, descriptor, true);
    return *link ? 0 : -ENOMEM;
}

static void packets_disconnect(void *self, struct weft_link *base, bool abrupt)
{
    (void)abrupt;
    struct packets *const packets = self;
    struct packet_link *const link = (struct packet_link *)base;
    watch(packets, EPOLL_CTL_DEL, link, 0);
    close(link->socket);
    packets->core->release(packets->core, link, sizeof *link);
}

static void accept_one(struct packets *packets)
{
    const struct weft_core *const core = packets->core;
    const int descriptor = accept4(packets->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0 && errno == EMFILE)
        core->out_of_descriptors(core);
    struct weft_link *const link = descriptor < 0 ? NULL : link_new(packets, descriptor, false);
    if (link && !core->link_accepted(core, link, &(struct weft_route){0}))
        packets_disconnect(packets, link, false);
}

/* ---- Moving bytes ---- */

/* Takes one packet's worth. The core keeps the rest until `link_writable`. */
static size_t packets_send(void *self, struct weft_link *base, const struct iovec *parts,
                           size_t count, uint32_t flags)
{
    (void)flags;
    struct packets *const packets = self;
    struct packet_link *const link = (struct packet_link *)base;
    struct iovec cut[PARTS_MAX];
    struct msghdr message = {.msg_iov = cut};
    size_t offered = 0, length = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t room = message.msg_iovlen < PARTS_MAX ? packets->packet_size - length : 0;
        const size_t part = parts[i].iov_len < room ? parts[i].iov_len : room;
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
        watch(packets, EPOLL_CTL_MOD, link, EPOLLIN | EPOLLOUT);
    return length;
}

static void receive(struct packets *packets, struct packet_link *link)
{
    for (int i = 0; i < BURST; i++) {
        const ssize_t got = recv(link->socket, packets->packet, sizeof packets->packet, 0);
        const int error = got < 0 ? errno : 0;
        /* A reset is reported once, ahead of the packets that came before it. */
        if (error == EAGAIN || error == EINTR || error == ECONNRESET)
            return;
        if (got <= 0) {
            watch(packets, EPOLL_CTL_DEL, link, 0);
            packets->core->link_down(&link->base, error);
            return;
        }
        packets->core->received(&link->base, packets->packet, (size_t)got);
    }
}

static void serve(struct packets *packets, struct packet_link *link, uint32_t events)
{
    const bool connected = link->connecting;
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
    (void)now;
    struct packets *const packets = self;
    struct epoll_event events[BURST];
    const int count = epoll_wait(packets->epoll, events, BURST, 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            serve(packets, events[i].data.ptr, events[i].events);
        else
            accept_one(packets);
    }
    return count > 0;
}

/* All work shows in the epoll set, so there is no need for `arm`. */
static int packets_descriptor(void *self)
{
    return ((const struct packets *)self)->epoll;
}

static void packets_describe(void *self, const struct weft_link *link, char *text, size_t capacity)
{
    (void)link;
    snprintf(text, capacity, "of up to %zu bytes", ((const struct packets *)self)->packet_size);
}

const struct weft_provider weft_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "packets",
    .reach = WEFT_BY_GUID,
    .open = packets_open,
    .close = packets_close,
    .listen = packets_listen,
    .connect = packets_connect,
    .disconnect = packets_disconnect,
    .send = packets_send,
    .progress = packets_progress,
    .descriptor = packets_descriptor,
    .describe = packets_describe,
};
