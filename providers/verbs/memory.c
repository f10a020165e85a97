/* Registering the caller's memory. A registration with remote access lives only while it is
 * exposed. A local one lives while it is exposed, while a copy or a window uses it, or in the
 * cache. */
#include <errno.h>
#include <sys/epoll.h>

#include "verbs.h"

static void warn_once(struct device *device, int error, size_t length)
{
    struct verbs *const verbs = device->verbs;
    char why[REASON_SIZE];
    if (verbs->warned_of_memory || (error != ENOMEM && error != EPERM))
        return;
    verbs->warned_of_memory = true;
    explain_refusal(device, "register the program's memory", error, length, why);
    verbs->core->log(verbs->core, WEFT_LOG_WARN, "verbs copies data through its buffers, as %s",
                     why);
}

/* ---- Regions ---- */

/* Returns 0 or an errno. The right to bind windows would have a dma-buf or read-only memory
 * refused. */
static int add_region(struct registration *at, const struct device *device,
                      const struct dmabuf *dmabuf)
{
    const bool binds = at->access == 0 && at->writable && !dmabuf && windows_are_offered(device);
    const unsigned rights =
        (at->writable ? IBV_ACCESS_LOCAL_WRITE : 0) | (binds ? IBV_ACCESS_MW_BIND : 0) |
        (at->relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0) | remote_rights(at->access);
    struct ibv_pd *const domain = device->queues.domain;
    at->regions[device->index] =
        dmabuf ? ibv_reg_dmabuf_mr(domain, dmabuf->offset, at->length, (uintptr_t)at->base,
                                   dmabuf->descriptor, (int)rights)
               : ibv_reg_mr(domain, at->base, at->length, rights);
    return at->regions[device->index] ? 0 : errno ? errno : ENOMEM;
}

static struct registration *create(const struct device *device, const struct registration *wanted)
{
    const struct weft_core *const core = device->verbs->core;
    struct registration *const made = core->allocate(core, sizeof *made);
    if (made) {
        *made = *wanted;
        made->verbs = device->verbs;
    }
    return made;
}

static void destroy(struct registration *registration)
{
    const struct verbs *const verbs = registration->verbs;
    for (size_t i = 0; i < verbs->device_count; i++)
        if (registration->regions[i])
            ibv_dereg_mr(registration->regions[i]);
    verbs->core->release(verbs->core, registration, sizeof *registration);
}

struct ibv_mr *registration_extend(struct registration *registration, struct device *device)
{
    if (!registration->regions[device->index] && !registration->on_gpu && !registration->refused) {
        struct cache_entry *const cached = registration->cached;
        registration->refused = (cached && !cache_charge(&device->verbs->cache, cached)) ||
                                add_region(registration, device, NULL) != 0;
        *device->verbs->core->registrations += !registration->refused;
    }
    return registration->regions[device->index];
}

/* A GPU's memory goes by the link's own card, since the peer could not flush writes to it. */
bool registration_is_worth_striping(const struct registration *registration)
{
    return !registration->on_gpu && (!registration->cached || registration->cached->reused);
}

void registration_release(struct registration *registration)
{
    if (--registration->users > 0)
        return;
    if (registration->cached)
        cache_release(&registration->verbs->cache, registration->cached);
    else
        destroy(registration);
}

/* ---- Cached registrations ---- */

static int register_for_cache(void *device, void *base, size_t length, bool writable, void **handle)
{
    struct registration *const made =
        create(device, &(struct registration){
                           .base = base, .length = length, .writable = writable, .relaxed = true});
    const int error = made ? add_region(made, device, NULL) : ENOMEM;
    if (!error)
        *handle = made;
    else if (made)
        destroy(made);
    return error;
}

static void deregister_for_cache(void *device, void *handle)
{
    (void)device;
    destroy(handle);
}

void registrations_start(struct verbs *verbs)
{
    static const struct cache_calls calls = {register_for_cache, deregister_for_cache};
    cache_open(&verbs->cache, verbs->core, &calls);
    if (cache_descriptor(&verbs->cache) >= 0)
        epoll_ctl(verbs->epoll, EPOLL_CTL_ADD, cache_descriptor(&verbs->cache),
                  &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

static struct registration *hold_cached(struct cache_entry *entry)
{
    struct registration *const registration = entry->handle;
    registration->cached = entry;
    if (registration->users++ > 0)
        cache_release(&registration->verbs->cache, entry);
    return registration;
}

struct registration *registration_keep(struct device *device, void *base, size_t length)
{
    struct cache_entry *const entry =
        cache_acquire_kept(&device->verbs->cache, device, base, length);
    return entry ? hold_cached(entry) : NULL;
}

int registration_acquire(struct device *device, void *base, size_t length, bool writable,
                         struct registration **acquired)
{
    struct cache_entry *entry;
    const int error = cache_acquire(&device->verbs->cache, device, base, length, writable, &entry);
    if (error)
        warn_once(device, error, length);
    else
        *acquired = hold_cached(entry);
    return error;
}

/* ---- Exposed registrations ---- */

void registration_list(struct registration *registration)
{
    struct verbs *const verbs = registration->verbs;
    if (registration->exposures++ > 0)
        return;
    list_append(verbs->registrations.next, &registration->node);
    verbs->gpu_count += registration->on_gpu;
}

void registration_unlist(struct registration *registration)
{
    if (--registration->exposures > 0)
        return;
    list_remove(&registration->node);
    registration->verbs->gpu_count -= registration->on_gpu;
}

static struct registration *find_same(const struct verbs *verbs, const struct registration *wanted)
{
    LIST_EACH (node, &verbs->registrations) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (at->base == wanted->base && at->length == wanted->length &&
            at->access == wanted->access && at->on_gpu == wanted->on_gpu)
            return at;
    }
    return NULL;
}

static int add_exposed_region(struct registration *at, struct device *device,
                              const struct dmabuf *dmabuf)
{
    int error = add_region(at, device, dmabuf);
    if (error == EFAULT && at->access == 0 && at->exposures == 0) {
        at->writable = false; /* it may be read-only */
        error = add_region(at, device, dmabuf);
    }
    if (error == ENOMEM && cache_flush(&device->verbs->cache))
        error = add_region(at, device, dmabuf);
    if (error && !dmabuf)
        warn_once(device, error, at->length);
    *device->verbs->core->registrations += !error;
    return error;
}

struct registration *registration_share(struct device *device, const struct registration *wanted,
                                        const struct dmabuf *dmabuf)
{
    struct registration *at = find_same(device->verbs, wanted);
    if (!at && !(at = create(device, wanted))) {
        errno = ENOMEM;
        return NULL;
    }
    const int error = at->regions[device->index] ? 0 : add_exposed_region(at, device, dmabuf);
    at->users++;
    if (error) {
        registration_release(at);
        errno = error;
        return NULL;
    }
    registration_list(at);
    return at;
}

/* A copy keeps its registration alive, so it must not share one with remote access: that key would
 * outlive its withdrawal. */
struct registration *registration_find(struct device *device, const void *base, size_t length,
                                       bool writable)
{
    struct list *const list = &device->verbs->registrations;
    LIST_EACH (node, list) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        const uintptr_t offset = (uintptr_t)base - (uintptr_t)at->base;
        if (at->access != 0 || offset >= at->length || length > at->length - offset ||
            (writable && !at->writable) || !at->regions[device->index])
            continue;
        list_remove(node);
        list_append(list->next, node);
        at->users++;
        return at;
    }
    return NULL;
}
