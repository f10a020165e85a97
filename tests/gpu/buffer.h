/* What the cases share: checked buffers in any kind of memory, each registered as a region. */
#pragma once

#include "device.h"

#define SMALL ((size_t)100)
#define LARGE (3 * MIB + 4099) /* several pieces, and a multiple of none */

extern const struct test_case transfer_cases[], ipc_cases[], in_flight_cases[], failure_cases[],
    card_cases[], reset_cases[];

/* It starts at an odd place inside its allocation, and has GUARD blank bytes on either side. */
struct buffer {
    enum memory memory;
    uint8_t *at;
    size_t length;
    weft_key key;
    weft_options options; /* with its region */
};

/* BLANK throughout. */
struct buffer buffer_new(enum memory memory, size_t length, uint32_t access);
/* Holds pattern_new(length, seed). */
struct buffer buffer_with(enum memory memory, size_t length, uint32_t access, uint64_t seed);
/* That its first `length` bytes are such a pattern, and that all around them is blank. */
void buffer_check(const struct buffer *buffer, size_t length, uint64_t seed);
/* Deregisters, unless `key` is 0. The stand-in aborts if a copy is in flight there. */
void buffer_free(struct buffer *buffer);

/* With the other rank, or with the rank itself if it is alone. */
weft_peer partner(void);
struct op *send_from(struct buffer *buffer, uint64_t tag);
struct op *receive_into(struct buffer *buffer, uint64_t tag);
struct op *put_from(struct buffer *buffer, weft_key key);
struct op *get_into(struct buffer *buffer, weft_key key);
/* Rank 0 sends one message, and its partner checks it. */
void pass(enum memory from, enum memory to, size_t length);
/* Rank 1 tells rank 0 a key. */
weft_key key_of_rank_1(const struct buffer *buffer);
