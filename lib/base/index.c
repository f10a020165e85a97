/* Sizing the buckets of an index. */
#include "base/index.h"

static bool resize(struct index *index, struct pool *pool, size_t count)
{
    struct index_entry **const buckets = pool_allocate(pool, count * sizeof(void *));
    if (!buckets)
        return false;
    for (size_t i = 0; index->buckets && i <= index->mask; i++) {
        while (index->buckets[i]) {
            struct index_entry *const entry = index->buckets[i];
            struct index_entry **const bucket = &buckets[index_hash(entry->key) & (count - 1)];
            index->buckets[i] = entry->chain;
            entry->chain = *bucket;
            *bucket = entry;
        }
    }
    index_destroy(index, pool);
    index->buckets = buckets;
    index->mask = count - 1;
    return true;
}

bool index_init(struct index *index, struct pool *pool)
{
    *index = (struct index){0};
    return resize(index, pool, 64);
}

void index_grow(struct index *index, struct pool *pool)
{
    resize(index, pool, (index->mask + 1) * 4);
}

void index_destroy(struct index *index, struct pool *pool)
{
    pool_release(pool, index->buckets, (index->mask + 1) * sizeof(void *));
}
