/* First-in, first-out queues found by a 128-bit key in constant time. Only the first entry of a
 * queue is in the hash chain, so a long queue does not slow down its neighbours. */
#pragma once

#include "base/list.h"
#include "base/pool.h"

struct index_key {
    uint64_t high, low;
};

struct index_entry {
    struct index_key key;
    struct index_entry *chain;
    struct list queue; /* a ring with no head of its own */
};

struct index {
    struct index_entry **buckets;
    size_t mask; /* one less than the number of buckets */
    size_t keys;
};

bool index_init(struct index *index, struct pool *pool);
void index_destroy(struct index *index, struct pool *pool);
/* If it gets no memory, the hash chains just grow longer. */
COLD void index_grow(struct index *index, struct pool *pool);

static inline size_t index_hash(struct index_key key)
{
    uint64_t hash = (key.high ^ key.low * 0x9e3779b97f4a7c15U) * 0xd1342543de82ef95U;
    hash = (hash ^ hash >> 32) * 0xd1342543de82ef95U;
    return (size_t)(hash >> 32);
}

static inline struct index_entry **index_slot(const struct index *index, struct index_key key)
{
    struct index_entry **slot = &index->buckets[index_hash(key) & index->mask];
    while (*slot && ((*slot)->key.high != key.high || (*slot)->key.low != key.low))
        slot = &(*slot)->chain;
    return slot;
}

static inline struct index_entry *index_first(const struct index *index, struct index_key key)
{
    return index->keys ? *index_slot(index, key) : NULL;
}

static inline void index_add(struct index *index, struct pool *pool, struct index_entry *entry,
                             struct index_key key)
{
    struct index_entry **const slot = index_slot(index, key);
    entry->key = key;
    entry->chain = NULL;
    if (*slot) {
        list_append(&(*slot)->queue, &entry->queue);
        return;
    }
    list_init(&entry->queue);
    *slot = entry;
    if (++index->keys > index->mask)
        index_grow(index, pool);
}

static inline void index_remove(struct index *index, struct index_entry *entry)
{
    struct index_entry **const slot = index_slot(index, entry->key);
    if (*slot == entry && list_linked(&entry->queue)) {
        *slot = CONTAINER_OF(entry->queue.next, struct index_entry, queue);
        (*slot)->chain = entry->chain;
    } else if (*slot == entry) {
        *slot = entry->chain;
        index->keys--;
    }
    list_remove(&entry->queue);
}
