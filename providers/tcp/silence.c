/* Looking at the sockets that are sending: whether their hosts answer, and at what speed. */
#include "silence.h"

#include <errno.h>

#include "tcp.h"

#define SECOND UINT64_C(1000000000)
#define CHECK_INTERVAL (SECOND / 5)

void silence_probe(int descriptor, uint64_t peer_timeout)
{
    enum { IDLE_SECONDS_MAX = 60 };
    keep_alive(descriptor, (int)MIN(MAX(peer_timeout / SECOND / 5, 1), IDLE_SECONDS_MAX));
}

void silence_watch(struct tcp *tcp, struct tcp_socket *socket)
{
    socket->sending = true;
    if (!tcp->next_check)
        tcp->next_check = tcp->now + CHECK_INTERVAL;
    tcp->core->progress_by(tcp->core, tcp->next_check);
}

/* A slow rail that queued as much as a fast one would hold up the end of every transfer. */
static void fit_queue(struct tcp_socket *socket, const struct tcp_info *info)
{
    enum { QUEUE_MICROSECONDS = 1000, UNSENT_MIN = 32 << 10 };
    const uint64_t bytes = info->tcpi_bytes_acked - socket->acknowledged;
    const uint64_t busy = info->tcpi_busy_time - socket->busy_time;
    if (bytes < UNSENT_MAX)
        return;
    const uint64_t fitting = bytes * QUEUE_MICROSECONDS / MAX(busy, 1);
    /* Without a backlog the program set the pace, and not the path. */
    if (info->tcpi_notsent_bytes > 0 || fitting >= UNSENT_MAX)
        set_option(socket->descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                   (int)MIN(MAX(fitting, UNSENT_MIN), UNSENT_MAX));
    socket->acknowledged = info->tcpi_bytes_acked;
    socket->busy_time = info->tcpi_busy_time;
}

static void check(struct tcp_socket *socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (socket->state == SOCKET_OPEN &&
        getsockopt(socket->descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
        fit_queue(socket, &info);
    socket->sending = info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0;
    if (socket->sending && is_silent(&info))
        socket_abort(socket, ETIMEDOUT);
}

void silence_check(struct tcp *tcp)
{
    if (tcp->now < tcp->next_check) {
        tcp->core->progress_by(tcp->core, tcp->next_check);
        return;
    }
    tcp->next_check = 0;
    for (struct tcp_socket *at = LIST_FIRST(&tcp->sockets); at; at = LIST_NEXT(at, place)) {
        if (at->sending)
            check(at);
        if (at->sending)
            silence_watch(tcp, at);
    }
}
