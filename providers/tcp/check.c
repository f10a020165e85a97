/* The provider's one timer. It checks that the hosts of sending sockets still answer, sizes their
 * send queues, and resumes paused listeners. */
#include <errno.h>

#include "options.h"
#include "tcp.h"

#define CHECK_INTERVAL (SECOND / 5)

void sockets_schedule_check(struct tcp *tcp)
{
    if (!tcp->next_check)
        tcp->next_check = tcp->now + CHECK_INTERVAL;
    tcp->core->progress_by(tcp->core, tcp->next_check);
}

/* Sizes the send queue to the throughput. A slow rail that queued as much as a fast one would delay
 * the end of every striped transfer. */
static void fit_queue(struct tcp_socket *socket, const struct tcp_info *info)
{
    enum { QUEUE_MICROSECONDS = 1000, UNSENT_MIN = 32 << 10 };
    const uint64_t bytes = info->tcpi_bytes_acked - socket->acknowledged;
    const uint64_t busy = info->tcpi_busy_time - socket->busy_time;
    if (bytes < UNSENT_MAX)
        return;
    const uint64_t fitting = bytes * QUEUE_MICROSECONDS / MAX(busy, 1);
    /* With nothing unsent, the program limited the throughput, so do not shrink the queue. */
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

void sockets_check(struct tcp *tcp)
{
    if (tcp->now < tcp->next_check) {
        tcp->core->progress_by(tcp->core, tcp->next_check);
        return;
    }
    tcp->next_check = 0;
    listeners_pause(tcp, false);
    LIST_EACH (node, &tcp->sockets) {
        struct tcp_socket *const at = CONTAINER_OF(node, struct tcp_socket, node);
        if (at->sending)
            check(at);
        if (at->sending)
            sockets_schedule_check(tcp);
    }
}
