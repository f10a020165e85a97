/* The TCP provider: one non-blocking socket for each link, all in one epoll set. */
#pragma once

#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <weft/provider.h>

enum { STAGING_SIZE = 128 << 10, PIPES_MAX = 4 };

/* What may queue in the kernel unsent, and so ahead of a small message. */
enum { UNSENT_MAX = 1 << 20 };

enum socket_state { SOCKET_LISTENING, SOCKET_CONNECTING, SOCKET_OPEN, SOCKET_DOWN };

/* Carries lent pages from the caller's memory to a socket. */
struct pipe {
    int ends[2]; /* -1 until it is needed */
    size_t owed; /* bytes at its front that the core counts as sent */
    size_t held; /* bytes behind those, which the core will offer again */
    bool busy;
};

struct tcp_socket {
    struct weft_link link;
    LIST_ENTRY(tcp_socket) place;
    int descriptor;
    enum socket_state state;
    uint32_t watched; /* the events that epoll has been asked for */
    int write_error;
    bool blocked, corked;
    bool sending; /* it may have bytes that the other host has not acknowledged */
    bool in_bulk; /* its last read went straight into place */
    struct pipe *pipe;
    uint64_t acknowledged, busy_time; /* when its speed was last taken */
};

struct tcp {
    const struct weft_core *core;
    int epoll;
    LIST_HEAD(, tcp_socket) sockets;
    const char *congestion;
    uint64_t peer_timeout;
    uint64_t now;          /* as of the last progress */
    uint64_t next_check;   /* of the sockets that are sending, or 0 */
    uint64_t accept_again; /* when listeners that ran out of descriptors resume, or 0 */

    /* A socket that has had all the recent traffic is read directly, and leaves the epoll set. */
    struct tcp_socket *recent;
    uint32_t streak;
    bool direct;
    uint64_t next_epoll;

    bool lends, has_lent;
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

/* connection.c */
/* A socket with weft's options, which those accepted from it inherit; or a negative errno. */
int socket_create(const struct tcp *tcp, sa_family_t family);
/* Takes over the descriptor, even when it fails and sets errno. */
struct tcp_socket *socket_adopt(struct tcp *tcp, int descriptor, enum socket_state state);
/* Brings epoll up to date with what the socket waits for; false with errno if that fails. */
bool socket_watch(struct tcp *tcp, struct tcp_socket *socket);
void socket_down(struct tcp *tcp, struct tcp_socket *socket, int error);
void socket_connected(struct tcp *tcp, struct tcp_socket *socket);
int tcp_connect(void *self, const struct weft_route *route, struct weft_link **link);
void tcp_disconnect(void *self, struct weft_link *link, bool abrupt);

/* listener.c */
int tcp_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port);
void listener_accept(struct tcp *tcp, const struct tcp_socket *listener, uint64_t now);
void listeners_resume(struct tcp *tcp, uint64_t now);

/* stream.c */
size_t tcp_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                uint32_t flags);
/* Says whether anything happened. */
bool socket_read(struct tcp *tcp, struct tcp_socket *socket);
void socket_writable(struct tcp *tcp, struct tcp_socket *socket);
/* Ends the socket by way of its read side, so that what has arrived is still delivered. */
void socket_abort(struct tcp_socket *socket, int error);

/* silence.c */
void silence_probe(int descriptor, uint64_t peer_timeout);
void silence_watch(struct tcp *tcp, struct tcp_socket *socket);
void silence_check(struct tcp *tcp);

/* lend.c */
/* Gives the socket a pipe, or returns false. */
bool lend_begin(struct tcp *tcp, struct tcp_socket *socket);
/* These put all of a part in the pipe, to leave with a later one, or else return false. */
bool lend_queue_copy(struct pipe *pipe, struct iovec part);
bool lend_queue(struct pipe *pipe, struct iovec part);
/* Like send(), after what the pipe owes. With EOPNOTSUPP the bytes must be copied instead. */
ssize_t lend(struct tcp *tcp, struct tcp_socket *socket, struct iovec part, bool more);
void lend_end(struct tcp_socket *socket);
void pipe_close(struct pipe *pipe);
