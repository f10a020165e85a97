/* Telling that a socket's other host answers nothing, here and in `weft gateway`. The kernel's
 * keepalive covers an idle socket only, and TCP_USER_TIMEOUT would also end one whose peer is alive
 * but does not read. */
#pragma once

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/param.h>

/* A false alarm only costs a new connection. Three retransmissions take 1.4 s at the least. */
enum { UNANSWERED_MAX = 3 };

/* The probes also keep a middlebox from forgetting an idle connection. */
static inline void keep_alive(int descriptor, int idle_seconds)
{
    enum { OPTION_RTO_MAX_MS = 44 }; /* TCP_RTO_MAX_MS, which older headers lack */
    const struct {
        int level, name, value;
    } options[] = {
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

/* A probe of a full window may just be on its way, and the answers to them are rationed. */
static inline bool is_silent(const struct tcp_info *info)
{
    return info->tcpi_retransmits >= UNANSWERED_MAX || info->tcpi_probes > UNANSWERED_MAX;
}
