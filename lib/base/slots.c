/* Handles for objects that peers refer to. */
#include "base/slots.h"

#include <stdbool.h>
#include <string.h>

static bool grow(struct slots *table, struct pool *pool)
{
    const uint32_t count = table->count ? table->count * 2 : 16;
    struct slot *const slots = count ? pool_allocate(pool, count * sizeof *slots) : NULL;
    if (!slots)
        return false;
    if (table->count > 0)
        memcpy(slots, table->slots, table->count * sizeof *slots);
    for (uint32_t i = table->count; i < count; i++)
        slots[i] = (struct slot){NULL, 0, i + 1};
    slots_destroy(table, pool);
    table->slots = slots;
    table->count = count;
    return true;
}

uint64_t slots_add(struct slots *table, struct pool *pool, void *object)
{
    if (table->first_free == table->count && !grow(table, pool))
        return 0;
    const uint32_t index = table->first_free;
    struct slot *const slot = &table->slots[index];
    table->first_free = slot->next_free;
    slot->object = object;
    slot->generation = slot->generation == UINT32_MAX ? 1 : slot->generation + 1;
    return (uint64_t)slot->generation << 32 | index;
}

void slots_remove(struct slots *table, uint64_t handle)
{
    struct slot *const slot = &table->slots[(uint32_t)handle];
    slot->object = NULL;
    slot->next_free = table->first_free;
    table->first_free = (uint32_t)handle;
}

void slots_destroy(struct slots *table, struct pool *pool)
{
    pool_release(pool, table->slots, table->count * sizeof *table->slots);
}
