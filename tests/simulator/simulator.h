/* The simulator: the real core over a simulated network and clock, all driven by one seed. */
#pragma once

#include <sys/param.h>
#include <weft/provider.h>

#include "base/timers.h"

enum { HOSTS_MAX = 4, NETWORKS = 2 };
enum { TRANSFER_MAX = 12000 }; /* enough for a copy that both sides share */

/* What happened in all schedules so far, to show that the faults hit. */
#define TALLIES(X)                                                                                 \
    X(operations)                                                                                  \
    X(resets)                                                                                      \
    X(silences)                                                                                    \
    X(cuts_that_lost_bytes)                                                                        \
    X(cuts_while_closing)                                                                          \
    X(flipped_bits)                                                                                \
    X(dropped_bytes)                                                                               \
    X(replayed_bytes)                                                                              \
    X(bad_records)                                                                                 \
    X(stalls)                                                                                      \
    X(outages)                                                                                     \
    X(lost_networks)                                                                               \
    X(firewalled_connects)                                                                         \
    X(refused_connects)                                                                            \
    X(restarted_proxies)                                                                           \
    X(suspensions)                                                                                 \
    X(moved_hosts)                                                                                 \
    X(kills)                                                                                       \
    X(operations_failed_by_kills)                                                                  \
    X(freezes)                                                                                     \
    X(short_counts)                                                                                \
    X(crossed_connects)                                                                            \
    X(resumed_sessions)                                                                            \
    X(evicted_links)                                                                               \
    X(rails)                                                                                       \
    X(offers)                                                                                      \
    X(copies)                                                                                      \
    X(failed_copies)                                                                               \
    X(late_writes)                                                                                 \
    X(crossed_goodbyes)                                                                            \
    X(bad_buffers)                                                                                 \
    X(drained_sends)                                                                               \
    X(truncations)                                                                                 \
    X(deliveries_without_a_receive)                                                                \
    X(stale_keys)                                                                                  \
    X(notices_after_deregistering)                                                                 \
    X(uncertain_puts)

struct tally {
    uint64_t seed; /* that is running */
#define X(name) uint64_t name;
    TALLIES(X)
#undef X
};

struct host {
    weft_endpoint *endpoint; /* NULL once it has closed */
    weft_peer peers[HOSTS_MAX];
    uint64_t frozen_until;
    uint64_t rejects_until; /* its firewall answers everything with a reset */
    bool moved;             /* to other addresses */
    bool killed;            /* only the last host may be */
};

struct world {
    uint64_t random, now, steps;
    struct host hosts[HOSTS_MAX];
    unsigned host_count, networks;
    unsigned current; /* the host that is being opened or polled */
    struct host *closing;
    bool verbose;

    /* What the seed chose. */
    enum weft_reach fabric; /* of the best provider */
    uint32_t abilities, copy_from;
    size_t eager_limit;
    unsigned faults; /* that are left */
    uint64_t faults_until;
    bool mostly_puts, evicts, renews, removes, encrypts, kills, may_move;
    bool scarce;         /* eager_memory is 0 */
    unsigned firewalled; /* the host that answers no connect, if there is such a host */
    unsigned fault_odds, short_odds, copy_odds;
};

extern struct world world;
extern struct tally *tally;

/* basics.c */
uint64_t random_bits(void);

/* world.c */
__attribute__((format(printf, 1, 2), noreturn)) void fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
/* Uses up one of the schedule's faults, once in `odds` times. */
bool fault_strikes(unsigned odds);
/* Runs the other hosts until it is the closing one's turn. */
void world_yield(void);
void world_run(uint64_t seed, bool verbose);

static inline size_t below(size_t limit)
{
    return (size_t)((random_bits() >> 32) * limit >> 32);
}

static inline bool one_in(unsigned odds)
{
    return odds && below(odds) == 0;
}

/* From 1 to 2^bits, with each order of magnitude as likely as another. */
static inline size_t any_scale(unsigned bits)
{
    return 1 + below((size_t)1 << below(bits + 1));
}

/* model.c: the program that runs on the hosts, and what it must see. */
void model_begin(void);
void model_start_any(void);
/* Starts the receives, sends and flushes that those so far wait for. */
void model_pair_up(void);
/* A host's last sends, which its close has to finish. */
void model_last_words(unsigned host);
/* Deregisters a region that a put or get is under way to, and registers it anew. */
void model_renew_region(void);
void model_poll(unsigned host);
/* Whether the range includes a byte that stands for a bad page. */
bool model_is_bad_memory(const void *start, size_t length);
/* Whether a send with WEFT_DELIVERED, which needs no receive, is unfinished. */
bool model_is_delivering(void);
/* That host has drained as it would at exit, so its peers must have all its completed sends. */
void model_check_drained(unsigned host);
bool model_is_settled(void);
/* Whether it and every other host have told of their session. */
bool model_is_known_to_all(unsigned host);
void model_describe_unsettled(void);
void model_end(void);

/* network.c */
void network_begin(void);
void network_strike(void);
void network_reject(unsigned host);
void network_move(unsigned host);
void network_kill(unsigned host);
uint64_t network_due(unsigned host);
void network_end(void);

/* copies.c: the region at `base` has been deregistered. */
void copies_forget(const void *base);

/* inside.c: the few places where the simulator reaches past weft.h. */
uint64_t endpoint_due(const weft_endpoint *endpoint);
void endpoint_want_rails(weft_endpoint *endpoint, weft_peer peer);
/* Whether it has all of that message, either unmatched or in a receive whose event is queued. */
bool endpoint_has_message(const weft_endpoint *endpoint, uint32_t channel, uint64_t tag);
bool endpoint_drain(weft_endpoint *endpoint);
void endpoint_tally(const weft_endpoint *endpoint);
