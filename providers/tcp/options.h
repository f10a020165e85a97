/* Socket options and dead-host detection, shared with `weft gateway`. The kernel's keepalive covers
 * only an idle socket. TCP_USER_TIMEOUT is no use for the others: it also ends a connection whose
 * peer is alive but does not read. */
#pragma once

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/param.h>

/* A false alarm only costs a new connection. Three retransmissions take 1.4 s at the least. */
enum { UNANSWERED_MAX = 3 };

/* The most unsent bytes that the kernel queues, and so that a small message waits behind. */
enum { UNSENT_MAX = 1 << 20 };

/* Keepalive probes also stop a middlebox from forgetting an idle connection. */
static inline void socket_configure(int descriptor, int idle_seconds)
{
    enum { OPTION_RTO_MAX_MS = 44 }; /* TCP_RTO_MAX_MS, which older headers lack */
    const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_MAX},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds},
        {IPPROTO_TCP, TCP_KEEPINTVL, 1},
        {IPPROTO_TCP, TCP_KEEPCNT, MIN(idle_seconds + 1, UNANSWERED_MAX)},
        /* Before Linux 6.15, probes of a full window come up to two minutes apart. */
        {IPPROTO_TCP, OPTION_RTO_MAX_MS, 2000},
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        setsockopt(descriptor, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

/* A zero-window probe gets one more try: it may be in flight, and the peer's kernel rate-limits its
 * answers. */
static inline bool is_silent(const struct tcp_info *info)
{
    return info->tcpi_retransmits >= UNANSWERED_MAX || info->tcpi_probes > UNANSWERED_MAX;
}
