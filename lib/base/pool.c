/* An endpoint's memory: the calls that reach the system's allocator. */
#include "base/pool.h"

#include <stdlib.h>

static void *counted(struct pool *pool, void *memory, size_t size)
{
    if (memory) {
        pool->bytes += size;
        pool->allocations++;
    }
    return memory;
}

void *pool_allocate(struct pool *pool, size_t size)
{
    return counted(pool, calloc(1, size), size);
}

void *pool_allocate_raw(struct pool *pool, size_t size)
{
    return counted(pool, malloc(size), size);
}

void pool_release(struct pool *pool, void *memory, size_t size)
{
    if (memory)
        pool->bytes -= size;
    free(memory);
}

void pool_trim(struct pool *pool)
{
    for (unsigned kind = 0; kind < POOL_CLASSES; kind++) {
        while (pool->spare[kind]) {
            void **const block = pool->spare[kind];
            pool->spare[kind] = *block;
            pool_release(pool, block, (size_t)1 << (kind + POOL_SMALLEST_SHIFT));
        }
    }
    pool->spare_bytes = 0;
}

bool pool_reserve(struct pool *pool)
{
    enum { RESERVE = 1 << 20 };
    if (!pool->reserve)
        pool->reserve = malloc(RESERVE);
    return pool->reserve != NULL;
}

bool pool_spend_reserve(struct pool *pool)
{
    const bool had_some = pool->reserve || pool->spare_bytes > 0;
    free(pool->reserve);
    pool->reserve = NULL;
    pool_trim(pool);
    return had_some;
}
