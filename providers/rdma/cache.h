/* Registrations of the caller's memory for local use, kept for later copies. They must give peers
 * no access, since deregistering is what would end it.
 *
 * Where keeping one cannot be safe, cache_acquire() registers and cache_release() deregisters, so a
 * provider needs no second path. Like a provider, a cache is for one thread at a time. */
#pragma once

#include <weft/provider.h>

#include "monitor.h"

/* `device` is whatever the provider gave cache_acquire(). */
struct cache_calls {
    /* Returns 0 or an errno. */
    int (*register_memory)(void *device, void *base, size_t length, bool writable, void **handle);
    void (*deregister)(void *device, void *handle);
};

struct cache_entry {
    void *handle; /* from `register_memory`; the rest is the cache's own */
    void *device;
    struct list node;
    struct watch watch;
    size_t users;
    size_t locked; /* its length, for each card that has it */
    bool reused;   /* it has been found again */
};

struct cache {
    const struct weft_core *core;
    const struct cache_calls *calls;
    struct list entries;         /* the most recently used first */
    size_t count, bytes, locked; /* of those that are not in use */
    size_t bytes_max;            /* 0 if the cache is off */
    size_t locked_max;
    uint64_t changes_seen;
};

/* How much memory this process may lock. */
uint64_t lockable_bytes(void);

/* Reads the setting registration_cache. If the cache must be off, it logs why. Call it once some
 * memory has been registered, after which ibv_fork_init() is refused. */
void cache_open(struct cache *cache, const struct weft_core *core, const struct cache_calls *calls);
/* Call it with every entry released, before the devices close. A zeroed cache may be closed. */
void cache_close(struct cache *cache);

/* Finds or makes a registration that covers the memory, and may cover more. `writable` lets the
 * card write to it. Returns 0 or an errno. A new one is counted in *core->registrations. */
int cache_acquire(struct cache *cache, void *device, void *base, size_t length, bool writable,
                  struct cache_entry **entry);
/* The same, but NULL unless the registration can be kept. It is always writable. */
struct cache_entry *cache_acquire_kept(struct cache *cache, void *device, void *base,
                                       size_t length);
/* Call it on an entry in use before registering its memory with a further card, which the limit on
 * locked memory counts again. False if the entry could then not be kept. */
bool cache_charge(const struct cache *cache, struct cache_entry *entry);
void cache_release(struct cache *cache, struct cache_entry *entry);
/* Has the entry deregistered when its last user releases it. Call it before releasing. */
void cache_retire(struct cache *cache, struct cache_entry *entry);

/* Deregisters all that is not in use, and says whether there was any. Call it before a device
 * closes, and before trying again what the limit on locked memory has refused. */
bool cache_flush(struct cache *cache);
/* Deregisters memory that the program has unmapped, which frees it. Call it in `progress`: it costs
 * one load if there is none. */
void cache_collect(struct cache *cache);
/* -1, or a descriptor that has an edge, for EPOLLET, when cache_collect() may have work. */
int cache_descriptor(const struct cache *cache);
