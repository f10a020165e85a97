/* Handles for objects that peers refer to. A handle is an index and a generation, so a stale one
 * finds nothing. It is never 0. */
#pragma once

#include "base/pool.h"

struct slot {
    void *object;
    uint32_t generation, next_free;
};

struct slots {
    struct slot *slots;
    uint32_t count, first_free; /* first_free == count when all are taken */
};

/* Returns 0 without memory. */
uint64_t slots_add(struct slots *table, struct pool *pool, void *object);
void slots_remove(struct slots *table, uint64_t handle);
void slots_destroy(struct slots *table, struct pool *pool);

static inline void *slots_find(const struct slots *table, uint64_t handle)
{
    const uint32_t index = (uint32_t)handle;
    if (index >= table->count || table->slots[index].generation != handle >> 32)
        return NULL;
    return table->slots[index].object;
}
