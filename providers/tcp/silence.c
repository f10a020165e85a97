/* Noticing that the other host answers nothing. The kernel's keepalive covers an idle socket only,
 * and TCP_USER_TIMEOUT would also end one whose peer is alive but does not read. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "tcp.h"

#define MILLISECOND UINT64_C(1000000)
#define CHECK_INTERVAL (500 * MILLISECOND)

/* An idle socket is probed from half of peer_timeout on, and given up at its end. */
void keep_alive(int descriptor, uint64_t peer_timeout)
{
    enum { KERNEL_SECONDS_MAX = 32767 };
    const int seconds = (int)MIN(peer_timeout / (1000 * MILLISECOND), 2 * KERNEL_SECONDS_MAX);
    const int idle = MAX(seconds / 2, 1), interval = MAX(seconds / 10, 1);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, MAX((seconds - idle) / interval, 1));
}

void silence_watch(struct tcp *tcp, struct tcp_socket *socket)
{
    socket->sending = true;
    if (!tcp->next_check)
        tcp->next_check = tcp->now + CHECK_INTERVAL;
    tcp->core->progress_by(tcp->core, tcp->next_check);
}

static void check(struct tcp *tcp, struct tcp_socket *socket)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    int queued = 0;
    socket->sending = socket->state == SOCKET_OPEN &&
                      ioctl(socket->descriptor, SIOCOUTQ, &queued) == 0 && queued > 0 &&
                      getsockopt(socket->descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
    /* One probe of a full window may just be on its way. */
    if (!socket->sending || (info.tcpi_retransmits == 0 && info.tcpi_probes < 2)) {
        socket->silent_since = 0;
        return;
    }
    if (!socket->silent_since)
        socket->silent_since = tcp->now - CHECK_INTERVAL;
    if (MIN(tcp->now - socket->silent_since, info.tcpi_last_ack_recv * MILLISECOND) >=
        tcp->peer_timeout)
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
            check(tcp, at);
        if (at->sending)
            silence_watch(tcp, at);
    }
}
