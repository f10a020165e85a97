/* The groups of the conformance suite, one for each file. */
#ifndef CASES_H
#define CASES_H

#include "harness.h"

/* Far above any eager limit, and a multiple of no chunk or page. */
#define LARGE (MIB + 4099)
/* More than a link's buffers hold, so that a transfer can be caught halfway. */
#define BULK (48 * MIB)

extern const struct test_case message_cases[], matching_cases[], active_cases[], channel_cases[],
    memory_cases[], protection_cases[], progress_cases[], thread_cases[], peer_cases[],
    death_cases[], delivery_cases[], huge_cases[], fault_cases[], order_cases[], buffer_cases[],
    exit_cases[];

/* Rank 1 registers blank memory and tells rank 0 the key; `base` is NULL on rank 0. */
struct region {
    uint8_t *base;
    size_t length;
    weft_key key;
};
struct region region_share(size_t length, uint32_t access);
/* Waits for the other ranks first. */
void region_end(struct region *region);

/* A put carries pattern_new(length, length); a get lands in a blank buffer. */
struct op *start_put(weft_peer peer, weft_key key, uint64_t offset, size_t length,
                     const weft_options *options);
struct op *start_get(weft_peer peer, weft_key key, uint64_t offset, size_t length);
struct op *start_atomic(weft_peer peer, weft_key key, uint64_t offset, weft_atomic_op kind,
                        uint64_t operand, uint64_t compare);
void finish_put(struct op *op);
void finish_get(struct op *op, uint64_t seed);

#endif
