/* An endpoint's memory: counted, and recycled by size so that a message allocates nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/hints.h"

enum {
    POOL_SMALLEST_SHIFT = 7,
    POOL_CLASSES = 10,
    POOL_LARGEST = 1 << (POOL_SMALLEST_SHIFT + POOL_CLASSES - 1),
};

/* Recycling would hide a use after free from AddressSanitizer. */
#ifdef __SANITIZE_ADDRESS__
enum { POOL_SPARE_MAX = 0 };
#else
enum { POOL_SPARE_MAX = 32 << 20 };
#endif

struct pool {
    void *spare[POOL_CLASSES]; /* each block begins with a pointer to the next */
    size_t spare_bytes;
    size_t bytes; /* spares included */
    uint64_t allocations;
    void *reserve; /* never touched, so not resident and not counted; NULL once it is spent */
};

/* For long-lived objects: zeroed, and of the exact size. */
COLD void *pool_allocate(struct pool *pool, size_t size);
NOINLINE void pool_release(struct pool *pool, void *memory, size_t size);

/* Not zeroed. */
COLD void *pool_allocate_raw(struct pool *pool, size_t size);

/* Returns the spares to the system. */
void pool_trim(struct pool *pool);

/* Sets memory aside for the allocations that a session cannot do without, if none is yet. */
bool pool_reserve(struct pool *pool);
/* Frees the reserve and the spares. False if there were none, so that a retry would fail too. */
COLD bool pool_spend_reserve(struct pool *pool);

static inline unsigned pool_class(size_t size)
{
    const unsigned long rounded = (size - 1) | ((1UL << POOL_SMALLEST_SHIFT) - 1);
    return (unsigned)(sizeof rounded * 8) - (unsigned)__builtin_clzl(rounded) - POOL_SMALLEST_SHIFT;
}

/* The bytes that a block of `size` occupies. The size must not be 0. */
static inline size_t pool_footprint(size_t size)
{
    return size > POOL_LARGEST ? size : (size_t)1 << (pool_class(size) + POOL_SMALLEST_SHIFT);
}

/* For per-message objects: not zeroed. Return it to pool_give() with the same size. */
static inline void *pool_take(struct pool *pool, size_t size)
{
    void **const block = size > POOL_LARGEST ? NULL : pool->spare[pool_class(size)];
    if (!block)
        return pool_allocate_raw(pool, pool_footprint(size));
    pool->spare[pool_class(size)] = *block;
    pool->spare_bytes -= pool_footprint(size);
    return block;
}

static inline void pool_give(struct pool *pool, void *block, size_t size)
{
    if (UNLIKELY(size > POOL_LARGEST || pool->spare_bytes + size > POOL_SPARE_MAX)) {
        pool_release(pool, block, pool_footprint(size));
        return;
    }
    *(void **)block = pool->spare[pool_class(size)];
    pool->spare[pool_class(size)] = block;
    pool->spare_bytes += pool_footprint(size);
}
