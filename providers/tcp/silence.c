/* Noticing that the other host answers nothing. The kernel's keepalive covers an idle socket only,
 * and TCP_USER_TIMEOUT would also end one whose peer is alive but does not read. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "tcp.h"

#define SECOND UINT64_C(1000000000)
#define CHECK_INTERVAL (SECOND / 5)

/* A false alarm only costs a new connection. Three retransmissions take 1.4 s at the least. */
enum { UNANSWERED_MAX = 3 };

/* The probes also keep a middlebox from forgetting an idle connection. */
void keep_alive(int descriptor, uint64_t peer_timeout)
{
    enum { IDLE_SECONDS_MAX = 60 };
    enum { OPTION_RTO_MAX_MS = 44 }; /* TCP_RTO_MAX_MS, which older headers lack */
    const int idle = (int)MIN(MAX(peer_timeout / SECOND / 5, 1), IDLE_SECONDS_MAX);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, MIN(idle + 1, UNANSWERED_MAX));
    /* Before Linux 6.15, probes of a full window come up to two minutes apart. */
    set_option(descriptor, IPPROTO_TCP, OPTION_RTO_MAX_MS, 2000);
}

void silence_watch(struct tcp *tcp, struct tcp_socket *socket)
{
    socket->sending = true;
    if (!tcp->next_check)
        tcp->next_check = tcp->now + CHECK_INTERVAL;
    tcp->core->progress_by(tcp->core, tcp->next_check);
}

static void check(struct tcp_socket *socket)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    int queued = 0;
    socket->sending = socket->state == SOCKET_OPEN &&
                      ioctl(socket->descriptor, SIOCOUTQ, &queued) == 0 && queued > 0 &&
                      getsockopt(socket->descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
    /* A probe of a full window may just be on its way, and the answers to them are rationed. */
    if (socket->sending &&
        (info.tcpi_retransmits >= UNANSWERED_MAX || info.tcpi_probes > UNANSWERED_MAX))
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
