/* The TCP provider: one non-blocking socket for each link, all in one epoll set. */
#pragma once

#include <sys/epoll.h>
#include <sys/socket.h>
#include <weft/provider.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/list.h"

enum { STAGING_SIZE = 128 << 10, PIPES_MAX = 4 };

enum socket_state { SOCKET_LISTENING, SOCKET_CONNECTING, SOCKET_OPEN, SOCKET_DOWN };

/* Carries the caller's pages to a socket, for a zero-copy send. */
struct pipe {
    int ends[2];      /* -1 until it is needed */
    size_t committed; /* bytes at the front of the pipe, which the core already counts as sent */
    size_t held;      /* bytes behind those, which the core will send again */
    bool busy;
};

struct tcp_socket {
    struct weft_link link;
    struct list node;
    int descriptor;
    enum socket_state state;
    uint32_t watched; /* the events that epoll has been asked for */
    int write_error;
    bool blocked, corked;
    bool sending; /* it may have bytes that the other host has not acknowledged */
    bool in_bulk; /* the last long read went straight to the core's `place`, so the next may too */
    struct pipe *pipe;
    uint64_t acknowledged, busy_time; /* the kernel's totals at the last throughput check */
};

struct tcp {
    const struct weft_core *core;
    int epoll;
    struct list sockets;
    const char *congestion;
    uint64_t peer_timeout, refusal_timeout;
    uint64_t now;        /* as of the last progress */
    uint64_t next_check; /* when sockets_check() is due, or 0 */
    bool accept_paused;  /* accept() failed, so the listeners are out of the epoll set */

    /* A socket that has had all the recent traffic is read directly, and leaves the epoll set. */
    struct tcp_socket *recent;
    uint32_t streak;
    bool direct;

    bool may_splice, has_spliced;
    struct pipe pipes[PIPES_MAX];
    uint8_t staging[STAGING_SIZE];
};

static inline socklen_t address_size(const union weft_socket_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

static inline int set_option(int descriptor, int level, int name, int value)
{
    return setsockopt(descriptor, level, name, &value, sizeof value);
}

/* Fails the socket by closing its read side, so that what has arrived is still delivered. */
static inline void socket_abort(struct tcp_socket *socket, int error)
{
    socket->write_error = socket->write_error ? socket->write_error : error;
    shutdown(socket->descriptor, SHUT_RD);
}

/* Each file calls only those listed before it, and tcp.c has the provider's table. */

/* zero_copy.c */
/* Gives the socket a pipe, or returns false. */
bool zero_copy_begin(struct tcp *tcp, struct tcp_socket *socket);
void zero_copy_end(struct tcp_socket *socket);
/* Like send(), after the pipe's committed bytes. On EOPNOTSUPP the caller must copy instead. */
ssize_t zero_copy_send(struct tcp *tcp, struct tcp_socket *socket, struct iovec part, bool more);
/* These commit all of a part to the pipe, to leave with a later send, or else return false. */
bool pipe_add_copy(struct pipe *pipe, struct iovec part);
bool pipe_add_pages(struct pipe *pipe, struct iovec part);
void pipe_close(struct pipe *pipe);

/* connection.c */
/* A socket with weft's options, which those accepted from it inherit; or a negative errno. */
int socket_create(const struct tcp *tcp, sa_family_t family);
/* Takes over the descriptor, even when it fails and sets errno. */
struct tcp_socket *socket_adopt(struct tcp *tcp, int descriptor, enum socket_state state);
/* Brings epoll up to date with what the socket waits for; false with errno if that fails. */
bool socket_watch(struct tcp *tcp, struct tcp_socket *socket);
void listeners_pause(struct tcp *tcp, bool paused);
void socket_down(struct tcp *tcp, struct tcp_socket *socket, int error);
void socket_connected(struct tcp *tcp, struct tcp_socket *socket);
int tcp_connect(void *self, const struct weft_route *route, struct weft_link **link);
void tcp_disconnect(void *self, struct weft_link *link, bool abrupt);

/* check.c */
void sockets_schedule_check(struct tcp *tcp);
void sockets_check(struct tcp *tcp);

/* stream.c */
size_t tcp_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                uint32_t flags);
/* Says whether anything happened. */
bool socket_read(struct tcp *tcp, struct tcp_socket *socket);
void socket_writable(struct tcp *tcp, struct tcp_socket *socket);

/* listener.c */
int tcp_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port);
void listener_accept(struct tcp *tcp, const struct tcp_socket *listener);
