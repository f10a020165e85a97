/* The cache of local registrations: what it keeps, and for how long. */
#include "cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { ENTRIES_MAX = 1024 }; /* a card has only so many keys for all the ranks of its host */

/* Whether anyone has turned on ibv_fork_init(). ibv_is_fork_initialized() hides that on a kernel
 * which does not need it, but only then does this call fail, for a page that is never mapped. */
static bool verbs_keeps_pages_from_children(void)
{
    int (*const keep)(void *base, size_t length) = dlsym(RTLD_DEFAULT, "ibv_dontfork_range");
    return keep && keep((void *)1, 1) != 0;
}

/* Otherwise libibverbs keeps registered pages from a child, even those that malloc() has reused. */
static const char *fork_hazard(void)
{
    struct utsname system;
    if (uname(&system) != 0 || strverscmp(system.release, "5.13") < 0)
        return "before Linux 5.13 a forked child would lack the cached pages";
    if (verbs_keeps_pages_from_children())
        return "after ibv_fork_init(), RDMAV_FORK_SAFE or IBV_FORK_SAFE a forked child would lack "
               "the cached pages. This kernel needs none of them";
    return NULL;
}

uint64_t lockable_bytes(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit = {0};
    syscall(SYS_capget, &header, rights);
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return rights->effective & CAP_TO_MASK(CAP_IPC_LOCK) ? RLIM_INFINITY : limit.rlim_cur;
}

void cache_open(struct cache *cache, const struct weft_core *core, const struct cache_calls *calls)
{
    /* Half is left for buffers, queues, regions and other libraries. */
    *cache = (struct cache){core, calls, .locked_max = lockable_bytes() / 2};
    const uint64_t most = MIN(core->setting_number(core, "registration_cache"), cache->locked_max);
    list_init(&cache->entries);
    if (most == 0)
        return;
    const char *why = fork_hazard();
    if (why || (why = monitor_open()))
        core->log(core, WEFT_LOG_INFO, "the registration cache is off: %s.", why);
    else
        cache->bytes_max = most;
}

void cache_close(struct cache *cache)
{
    if (cache->bytes_max == 0)
        return;
    cache_flush(cache);
    monitor_close();
    cache->bytes_max = 0;
}

int cache_descriptor(const struct cache *cache)
{
    return cache->bytes_max > 0 ? monitor_descriptor() : -1;
}

/* ---- Dropping entries ---- */

static struct cache_entry *entry_at(struct list *node)
{
    return CONTAINER_OF(node, struct cache_entry, node);
}

static size_t length_of(const struct cache_entry *entry)
{
    return entry->watch.end - entry->watch.start;
}

static void use(struct cache *cache, struct cache_entry *entry)
{
    if (entry->users++ > 0)
        return;
    cache->count--;
    cache->bytes -= length_of(entry);
    cache->locked -= entry->locked;
}

void cache_retire(struct cache *cache, struct cache_entry *entry)
{
    (void)cache;
    if (list_linked(&entry->node))
        watch_stop(&entry->watch);
    list_remove(&entry->node);
}

static void destroy(struct cache *cache, struct cache_entry *entry)
{
    cache->calls->deregister(entry->device, entry->handle);
    cache->core->release(cache->core, entry, sizeof *entry);
}

/* One that is in use goes when it is released. */
static void drop(struct cache *cache, struct cache_entry *entry)
{
    use(cache, entry);
    cache_retire(cache, entry);
    if (--entry->users == 0)
        destroy(cache, entry);
}

void cache_release(struct cache *cache, struct cache_entry *entry)
{
    if (--entry->users > 0)
        return;
    if (!list_linked(&entry->node)) {
        destroy(cache, entry);
        return;
    }
    cache->count++;
    cache->bytes += length_of(entry);
    cache->locked += entry->locked;
    for (struct list *node = cache->entries.prev, *newer;
         cache->count > ENTRIES_MAX || cache->bytes > cache->bytes_max ||
         cache->locked > cache->locked_max;
         node = newer) {
        newer = node->prev;
        if (entry_at(node)->users == 0)
            drop(cache, entry_at(node));
    }
}

bool cache_flush(struct cache *cache)
{
    const size_t before = cache->count;
    LIST_EACH (node, &cache->entries)
        if (entry_at(node)->users == 0)
            drop(cache, entry_at(node));
    return cache->count < before;
}

void cache_collect(struct cache *cache)
{
    const uint64_t changes = monitor_changes();
    if (changes == cache->changes_seen)
        return;
    cache->changes_seen = changes;
    LIST_EACH (node, &cache->entries)
        if (entry_at(node)->watch.stale)
            drop(cache, entry_at(node));
}

static void drop_enclosed(struct cache *cache, const struct cache_entry *entry)
{
    LIST_EACH (node, &cache->entries) {
        struct cache_entry *const at = entry_at(node);
        if (at->device == entry->device && entry->watch.start <= at->watch.start &&
            at->watch.end <= entry->watch.end)
            drop(cache, at);
    }
}

/* ---- Finding and making entries ---- */

static struct cache_entry *find(struct cache *cache, const void *device, uintptr_t start,
                                uintptr_t end)
{
    LIST_EACH (node, &cache->entries) {
        struct cache_entry *const at = entry_at(node);
        if (at->device == device && at->watch.start <= start && end <= at->watch.end &&
            watch_holds(&at->watch))
            return at;
    }
    return NULL;
}

static struct cache_entry *entry_create(const struct cache *cache, void *device)
{
    struct cache_entry *const entry = cache->core->allocate(cache->core, sizeof *entry);
    if (entry) {
        *entry = (struct cache_entry){.device = device, .users = 1};
        list_init(&entry->node);
    }
    return entry;
}

static int register_memory(struct cache *cache, struct cache_entry *entry, void *base,
                           size_t length, bool writable)
{
    int error;
    do
        error =
            cache->calls->register_memory(entry->device, base, length, writable, &entry->handle);
    while (error == ENOMEM && cache_flush(cache));
    *cache->core->registrations += error == 0;
    return error;
}

/* The watch comes first, so that no change after the pinning is missed. */
static struct cache_entry *register_to_keep(struct cache *cache, void *device, uint8_t *base,
                                            size_t length)
{
    const size_t page = (size_t)getpagesize(), offset = (uintptr_t)base % page;
    const size_t whole = roundup(offset + length, page);
    const uintptr_t start = (uintptr_t)base - offset;
    struct cache_entry *const entry =
        whole <= cache->bytes_max ? entry_create(cache, device) : NULL;
    if (!entry)
        return NULL;
    if (watch_start(&entry->watch, start, start + whole)) {
        cache_collect(cache);
        drop_enclosed(cache, entry);
        entry->locked = whole;
        if (register_memory(cache, entry, base - offset, whole, true) == 0)
            return entry;
        watch_stop(&entry->watch);
    }
    cache->core->release(cache->core, entry, sizeof *entry);
    return NULL;
}

bool cache_charge(const struct cache *cache, struct cache_entry *entry)
{
    if (length_of(entry) > cache->locked_max - entry->locked)
        return false;
    entry->locked += length_of(entry);
    return true;
}

struct cache_entry *cache_acquire_kept(struct cache *cache, void *device, void *base, size_t length)
{
    struct cache_entry *entry = find(cache, device, (uintptr_t)base, (uintptr_t)base + length);
    if (entry) {
        use(cache, entry);
        entry->reused = true;
        list_remove(&entry->node);
    } else if (!(entry = register_to_keep(cache, device, base, length))) {
        return NULL;
    }
    list_append(cache->entries.next, &entry->node);
    return entry;
}

int cache_acquire(struct cache *cache, void *device, void *base, size_t length, bool writable,
                  struct cache_entry **entry)
{
    struct cache_entry *at = cache_acquire_kept(cache, device, base, length);
    if (!at) {
        if (!(at = entry_create(cache, device)))
            return ENOMEM;
        const int error = register_memory(cache, at, base, length, writable);
        if (error) {
            cache->core->release(cache->core, at, sizeof *at);
            return error;
        }
    }
    *entry = at;
    return 0;
}
