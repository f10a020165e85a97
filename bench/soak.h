/* The soak's rounds (soak.c), and the operations that make up a round (soak_operations.c). */
#ifndef BENCH_SOAK_H
#define BENCH_SOAK_H

#include "bench.h"

enum { SOAK_BURST = 4 }; /* messages to each peer in a round */

/* What has been checked. All fields are uint64_t, so that they can be summed as an array. */
struct soak_totals {
    uint64_t messages, message_bytes, puts, gets, one_sided_bytes, atomics;
};

struct soak {
    const struct bench *bench;
    uint32_t peer_count; /* the other ranks; a lone rank is its own peer */
    uint64_t round;
    size_t pending; /* events still due in this round */
    struct soak_region *region;
    weft_key *keys; /* by rank */
    struct soak_totals totals;
};

/* Collective: registers this rank's region and learns the others' keys. */
void soak_open_region(struct soak *soak);

/* After a barrier: checks what the atomics left in the region, and frees it. */
void soak_close_region(struct soak *soak);

/* Starts this round's operations with one peer. */
void soak_start(struct soak *soak, weft_peer peer);

/* Checks one event of the round. */
void soak_finish(struct soak *soak, const weft_event *event);

#endif
