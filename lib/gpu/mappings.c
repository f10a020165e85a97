/* The cache of other processes' allocations that are mapped here. The driver may wait for running
 * kernels as it maps or unmaps one, so a thread does both, in the order asked.
 *
 * A mapping keeps its memory from being freed. So it is closed when its owner revokes it, when a
 * newer allocation has taken its address, and when it has been idle for a while. */
#include <stdlib.h>

#include "gpu/private.h"

#define MAPPING_IDLE_DELAY SECOND
#define CLOSING_POLL_INTERVAL MILLISECOND

static struct mapping *mapping_at(const struct list *node)
{
    return CONTAINER_OF(node, struct mapping, node);
}

/* ---- The thread ---- */

static void do_job(struct mapping *mapping)
{
    struct gpu_streams *const streams = mapping->device->streams;
    if (atomic_load(&mapping->state) == MAPPING_OPENING) {
        mapping->error = gpu_driver->map(streams, mapping->handle, mapping->size, &mapping->base);
        atomic_store(&mapping->state, mapping->error ? MAPPING_REFUSED : MAPPING_OPEN);
        return;
    }
    if (!mapping->error)
        gpu_driver->unmap(streams, mapping->base);
    atomic_store(&mapping->state, MAPPING_CLOSED);
}

static void *do_jobs(void *argument)
{
    struct mapper *const mapper = argument;
    pthread_mutex_lock(&mapper->lock);
    while (!list_empty(&mapper->jobs)) {
        struct list *const job = list_shift(&mapper->jobs);
        pthread_mutex_unlock(&mapper->lock);
        do_job(CONTAINER_OF(job, struct mapping, job_node));
        pthread_mutex_lock(&mapper->lock);
    }
    mapper->running = false;
    pthread_cond_signal(&mapper->stopped);
    pthread_mutex_unlock(&mapper->lock);
    return NULL;
}

/* Returns whether the thread runs. If not, the jobs wait for the next call. `mapping` may be NULL.
 */
static bool add_job(struct mapper *mapper, struct mapping *mapping)
{
    pthread_t thread;
    pthread_mutex_lock(&mapper->lock);
    if (mapping)
        list_append(&mapper->jobs, &mapping->job_node);
    if (!mapper->running && !list_empty(&mapper->jobs) &&
        thread_start(&thread, "weft-gpu-map", do_jobs, mapper) == 0) {
        pthread_detach(thread);
        mapper->running = true;
    }
    const bool running = mapper->running;
    pthread_mutex_unlock(&mapper->lock);
    return running;
}

/* ---- The cache ---- */

static void revoke_mapping(struct mapping *mapping)
{
    struct gpu *const gpu = mapping->device->gpu;
    mapping->revoked = true;
    timer_by(&gpu->base->timers, &gpu->closing_timer, clock_now() + CLOSING_POLL_INTERVAL);
}

/* False if it is in use. It stays listed until the thread has closed it. */
static bool try_close(struct mapping *mapping)
{
    const enum mapping_state state = atomic_load(&mapping->state);
    if (mapping->copies > 0 || state == MAPPING_OPENING)
        return false;
    if (state == MAPPING_CLOSING || state == MAPPING_CLOSED)
        return true;
    revoke_mapping(mapping);
    atomic_store(&mapping->state, MAPPING_CLOSING);
    add_job(&mapping->device->gpu->mapper, mapping);
    return true;
}

static void poll_closing(struct timer *timer, uint64_t now)
{
    struct gpu *const gpu = CONTAINER_OF(timer, struct gpu, closing_timer);
    add_job(&gpu->mapper, NULL);
    LIST_EACH (node, &gpu->mappings) {
        struct mapping *const mapping = mapping_at(node);
        const uint32_t sender = mapping->sender;
        if (atomic_load(&mapping->state) == MAPPING_CLOSED) {
            list_remove(node);
            free(mapping);
            gpu->mapping_closed(gpu->owner, sender);
        } else if (mapping->revoked) {
            try_close(mapping);
            timer_by(&gpu->base->timers, timer, now + CLOSING_POLL_INTERVAL);
        }
    }
}

static void close_idle(struct timer *timer, uint64_t now)
{
    struct gpu *const gpu = CONTAINER_OF(timer, struct gpu, mappings_timer);
    LIST_EACH (node, &gpu->mappings)
        if (mapping_at(node)->used || !try_close(mapping_at(node)))
            mapping_at(node)->used = false;
    if (!list_empty(&gpu->mappings))
        timer_by(&gpu->base->timers, timer, now + MAPPING_IDLE_DELAY);
}

static bool matches(const struct mapping *mapping, uint32_t sender, const uint8_t *name)
{
    return mapping->sender == sender && (!name || memcmp(mapping->name, name, GPU_NAME_SIZE) == 0);
}

void gpu_unmap(struct gpu *gpu, uint32_t sender, const uint8_t *name)
{
    LIST_EACH (node, &gpu->mappings)
        if (matches(mapping_at(node), sender, name) && !try_close(mapping_at(node)))
            revoke_mapping(mapping_at(node));
}

bool gpu_is_unmapping(const struct gpu *gpu, uint32_t sender, const uint8_t *name)
{
    LIST_EACH (node, &gpu->mappings)
        if (mapping_at(node)->revoked && matches(mapping_at(node), sender, name))
            return true;
    return false;
}

/* The driver refuses an allocation while a freed one at its address is still mapped. */
static bool is_replaced_by(const struct mapping *old, const struct mapping *wanted)
{
    return memcmp(old->name, wanted->name, PROCESS_NAME_SIZE) == 0 &&
           memcmp(old->name, wanted->name, GPU_NAME_SIZE) != 0 &&
           old->remote_base < wanted->remote_base + wanted->size &&
           wanted->remote_base < old->remote_base + old->size;
}

static struct mapping *open_mapping(struct gpu_device *device, const struct mapping *wanted)
{
    struct gpu *const gpu = device->gpu;
    LIST_EACH (node, &gpu->mappings)
        if (is_replaced_by(mapping_at(node), wanted) && !try_close(mapping_at(node)))
            return NULL;
    struct mapping *const mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    *mapping = *wanted;
    mapping->device = device;
    if (!add_job(&gpu->mapper, mapping)) {
        list_remove(&mapping->job_node);
        free(mapping);
        return NULL;
    }
    list_append(&gpu->mappings, &mapping->node);
    timer_by(&gpu->base->timers, &gpu->mappings_timer, clock_now() + MAPPING_IDLE_DELAY);
    return mapping;
}

struct mapping *mapping_get(struct gpu_device *device, const struct mapping *wanted)
{
    LIST_EACH (node, &device->gpu->mappings) {
        struct mapping *const mapping = mapping_at(node);
        if (mapping->device != device || mapping->revoked ||
            !matches(mapping, wanted->sender, wanted->name))
            continue;
        mapping->used = true;
        return mapping->size == wanted->size && atomic_load(&mapping->state) != MAPPING_REFUSED
                   ? mapping
                   : NULL;
    }
    return open_mapping(device, wanted);
}

void mappings_init(struct gpu *gpu)
{
    list_init(&gpu->mappings);
    timer_init(&gpu->mappings_timer, close_idle);
    timer_init(&gpu->closing_timer, poll_closing);
    pthread_mutex_init(&gpu->mapper.lock, NULL);
    pthread_cond_init(&gpu->mapper.stopped, NULL);
    list_init(&gpu->mapper.jobs);
}

void mappings_destroy(struct gpu *gpu)
{
    struct mapper *const mapper = &gpu->mapper;
    timer_stop(&gpu->base->timers, &gpu->mappings_timer);
    timer_stop(&gpu->base->timers, &gpu->closing_timer);
    pthread_mutex_lock(&mapper->lock);
    while (mapper->running)
        pthread_cond_wait(&mapper->stopped, &mapper->lock);
    pthread_mutex_unlock(&mapper->lock);
    do_jobs(mapper);
    LIST_EACH (node, &gpu->mappings) {
        if (atomic_load(&mapping_at(node)->state) != MAPPING_CLOSED)
            do_job(mapping_at(node));
        free(mapping_at(node));
    }
    pthread_cond_destroy(&mapper->stopped);
    pthread_mutex_destroy(&mapper->lock);
}
