/* Copies between GPU buffers on one host. The receiver maps the sender's allocation and reads it,
 * so no other process ever writes to a buffer. docs/wire-format.md gives the layout of a share. */
#include <sodium.h>

#include "gpu/private.h"

enum {
    SHARE_ID_AT = PROCESS_NAME_SIZE,
    SHARE_BASE_AT = GPU_NAME_SIZE,
    SHARE_SIZE_AT = SHARE_BASE_AT + 8,
    SHARE_OFFSET_AT = SHARE_SIZE_AT + 8,
    SHARE_HANDLE_AT = SHARE_OFFSET_AT + 8,
};
_Static_assert(SHARE_HANDLE_AT + GPU_HANDLE_SIZE == GPU_SHARE_SIZE, "the layout fills a share");

/* Random, since processes in containers may have one pid. A forked child cannot use the driver. */
static uint8_t process_name[PROCESS_NAME_SIZE];

static void name_process(void)
{
    randombytes_buf(process_name, sizeof process_name);
}

void gpu_write_name(uint8_t name[GPU_NAME_SIZE], uint64_t id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, name_process);
    memcpy(name, process_name, sizeof process_name);
    store64(name + SHARE_ID_AT, id);
}

uint64_t gpu_allocation_named(const uint8_t name[GPU_NAME_SIZE])
{
    return load64(name + SHARE_ID_AT);
}

bool gpu_is_own(const uint8_t name[GPU_NAME_SIZE])
{
    uint8_t own[GPU_NAME_SIZE];
    gpu_write_name(own, 0);
    return memcmp(own, name, PROCESS_NAME_SIZE) == 0;
}

uint8_t *gpu_share_of(struct gpu_buffers *buffers)
{
    return buffers->share;
}

/* ---- The sender ---- */

static const uint8_t *handle_of(struct gpu_device *device, const struct gpu_allocation *allocation)
{
    struct handle *const handle = &device->handles[allocation->id % COUNT_OF(device->handles)];
    if (!handle->is_set || handle->id != allocation->id) {
        *handle = (struct handle){.id = allocation->id, .is_set = true};
        handle->error = gpu_driver->share(device->streams, allocation->base, handle->bytes);
    }
    return handle->error ? NULL : handle->bytes;
}

bool gpu_share(struct gpu_buffers *buffers)
{
    uint8_t *const share = buffers->share;
    const struct gpu_allocation *const allocation = &buffers->location.allocation;
    const uint8_t *const start = buffers->span.parts[0].iov_base;
    const uint8_t *const handle = gpu_location_has(&buffers->location, 0) && allocation->shareable
                                      ? handle_of(buffers->location.device, allocation)
                                      : NULL;
    if (!handle)
        return false;
    gpu_write_name(share, allocation->id);
    store64(share + SHARE_BASE_AT, (uintptr_t)allocation->base);
    store64(share + SHARE_SIZE_AT, allocation->size);
    store64(share + SHARE_OFFSET_AT, (uint64_t)(start - allocation->base));
    memcpy(share + SHARE_HANDLE_AT, handle, GPU_HANDLE_SIZE);
    return true;
}

/* ---- The receiver ---- */

/* The driver opens no handle in the process that made it, and none is needed. But the sender may
 * have given up and freed the allocation since. */
static uint8_t *find_own(const struct mapping *wanted)
{
    struct gpu_allocation found;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it has crossed a link */
    uint8_t *const base = (uint8_t *)(uintptr_t)wanted->remote_base;
    return gpu_driver->locate(base, &found) && found.id == load64(wanted->name + SHARE_ID_AT) &&
                   found.base == base && found.size == wanted->size
               ? base
               : NULL;
}

bool gpu_fetch(struct gpu_buffers *buffers, uint32_t sender, uint64_t offset, uint64_t length)
{
    const uint8_t *const share = buffers->share;
    struct mapping wanted = {.sender = sender,
                             .remote_base = load64(share + SHARE_BASE_AT),
                             .size = load64(share + SHARE_SIZE_AT),
                             .used = true};
    const uint64_t start = load64(share + SHARE_OFFSET_AT);
    if (start > wanted.size || offset + length > wanted.size - start ||
        !gpu_location_has(&buffers->location, 0))
        return false;
    memcpy(wanted.name, share, GPU_NAME_SIZE);
    memcpy(wanted.handle, share + SHARE_HANDLE_AT, GPU_HANDLE_SIZE);
    const bool is_own = gpu_is_own(share);
    uint8_t *const own = is_own ? find_own(&wanted) : NULL;
    struct mapping *const mapping = is_own ? NULL : mapping_get(buffers->location.device, &wanted);
    struct piece *const piece =
        own || mapping ? piece_create(buffers, GPU_BETWEEN, offset, length) : NULL;
    if (!piece)
        return false;
    piece->mapping = mapping;
    piece->source_id = load64(share + SHARE_ID_AT);
    piece->mapped_at = start + offset;
    if (mapping)
        mapping->copies++;
    else
        piece->source = own + piece->mapped_at;
    piece_start(piece);
    return true;
}

bool gpu_take_refusal(struct gpu_buffers *buffers)
{
    const bool refused = buffers->refused;
    buffers->refused = false;
    return refused;
}
