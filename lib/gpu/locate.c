/* Loading the driver, asking it where memory is, and setting a device up on first use. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "gpu/private.h"
#include "link/link.h"

/* A piece is at most as long as a chunk, and shorter if that gives too few to overlap. */
enum { PIECE_MAX = 1 << 20, PIECES_MIN = 16 };

const struct gpu_driver *gpu_driver;
static char why_not[PATH_MAX];

static void load_once(void)
{
    char file[PATH_MAX];
    struct text text = text_in(file, sizeof file);
    module_locate("cuda", &text);
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    const struct gpu_driver *const driver = module ? dlsym(module, "weft_gpu_driver") : NULL;
    const char *const why = driver ? WITH_STDIO_HELD(driver->load()) : dlerror();
    text = text_in(why_not, sizeof why_not);
    if (!driver)
        text_add(&text, "weft's module for it cannot be loaded: %s. Install it beside libweft.",
                 why);
    else if (why)
        text_add(&text, "%s", why);
    else
        gpu_driver = driver;
}

int gpu_load(const char *purpose)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return gpu_driver ? WEFT_OK : FAIL(WEFT_ERR_UNSUPPORTED, "cannot %s: %s", purpose, why_not);
}

/* ---- Devices ---- */

static int make_ring(struct gpu_device *device)
{
    struct ring *const ring = &device->gpu->ring;
    const uint64_t total = device->gpu->base->settings.pinned_memory;
    const size_t size = MIN(total / PIECES_MIN, PIECE_MAX) & -(size_t)4096, count = total / size;
    void *memory;
    const int error = gpu_driver->pin(device->streams, count * size, &memory);
    if (error)
        return FAIL(WEFT_ERR_MEMORY,
                    "cannot pin %zu KiB of host memory for copies to and from the GPU: %s. Lower "
                    "pinned_memory, or free some.",
                    count * size >> 10, gpu_driver->explain(error));
    *ring =
        (struct ring){.memory = memory, .pinner = device, .size = size, .count = (uint32_t)count};
    for (size_t i = count; i-- > 0;) {
        memcpy(ring->memory + i * size, &ring->free, sizeof ring->free);
        ring->free = ring->memory + i * size;
    }
    return WEFT_OK;
}

static int add_device(struct gpu *gpu, const struct gpu_allocation *allocation)
{
    struct gpu_device *const device = malloc(sizeof *device);
    if (!device)
        return FAIL_MEMORY();
    *device = (struct gpu_device){gpu->devices, gpu, NULL, allocation->owner, allocation->device};
    const int error = gpu_driver->open(allocation, &device->streams);
    const int status = error              ? FAIL(WEFT_ERR_SYSTEM,
                                                 "cannot make streams on GPU %d: %s. Check nvidia-smi, and look "
                                                              "for an earlier fault of a kernel.",
                                                 allocation->device, gpu_driver->explain(error))
                       : gpu->ring.memory ? WEFT_OK
                                          : make_ring(device);
    if (status == WEFT_OK) {
        gpu->devices = device;
        return WEFT_OK;
    }
    if (!error)
        gpu_driver->close(device->streams);
    free(device);
    return status;
}

static int find_device(struct gpu *gpu, const struct gpu_allocation *allocation,
                       struct gpu_device **found)
{
    pthread_mutex_lock(&gpu->setup);
    struct gpu_device *device = gpu->devices;
    while (device && (device->number != allocation->device || device->owner != allocation->owner))
        device = device->next;
    const int status = device ? WEFT_OK : WITH_STDIO_HELD(add_device(gpu, allocation));
    *found = device || status != WEFT_OK ? device : gpu->devices;
    pthread_mutex_unlock(&gpu->setup);
    return status;
}

void devices_close(struct gpu *gpu)
{
    if (gpu->ring.memory)
        gpu_driver->unpin(gpu->ring.pinner->streams, gpu->ring.memory);
    while (gpu->devices) {
        struct gpu_device *const device = gpu->devices;
        gpu->devices = device->next;
        gpu_driver->close(device->streams);
        free(device);
    }
}

/* ---- Where memory is ---- */

bool gpu_holds(const void *address)
{
    struct gpu_allocation allocation;
    return gpu_driver->locate(address, &allocation);
}

static int check_end(struct iovec part, const struct gpu_allocation *allocation)
{
    const size_t room = allocation->size - (size_t)((uint8_t *)part.iov_base - allocation->base);
    if (allocation->may_grow ? gpu_holds((uint8_t *)part.iov_base + part.iov_len - 1)
                             : part.iov_len <= room)
        return WEFT_OK;
    if (part.iov_len <= room)
        return FAIL(WEFT_ERR_ARGUMENT,
                    "a buffer of %zu bytes at %p is in GPU memory, but its end is not mapped. "
                    "Check the length.",
                    part.iov_len, part.iov_base);
    return FAIL(WEFT_ERR_ARGUMENT,
                "a buffer of %zu bytes at %p is in GPU memory, but its allocation ends after %zu. "
                "Check the length.",
                part.iov_len, part.iov_base, room);
}

int gpu_locate(struct gpu *gpu, const struct iovec *parts, size_t count,
               struct gpu_location *location)
{
    int status = WEFT_OK;
    *location = (struct gpu_location){NULL};
    for (size_t i = 0; i < count && status == WEFT_OK; i++) {
        struct gpu_allocation allocation;
        if (parts[i].iov_len == 0 || !gpu_driver->locate(parts[i].iov_base, &allocation))
            continue;
        gpu_location_add(location, i);
        status = check_end(parts[i], &allocation);
        if (status == WEFT_OK && !location->device) {
            location->allocation = allocation;
            status = find_device(gpu, &allocation, &location->device);
        } else if (status == WEFT_OK && allocation.device != location->allocation.device) {
            status = FAIL(WEFT_ERR_ARGUMENT,
                          "a gather list has parts on GPUs %d and %d. Send a message from each.",
                          location->allocation.device, allocation.device);
        }
    }
    return status;
}

static void export_dmabuf(struct gpu_region *region, struct iovec memory)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = (uintptr_t)memory.iov_base % page;
    uint8_t *const start = (uint8_t *)memory.iov_base - skipped;
    region->dmabuf_start = (uintptr_t)start;
    region->dmabuf = NEW_DESCRIPTOR(gpu_driver->export_dmabuf(
        region->device->streams, start, (skipped + memory.iov_len + page - 1) / page * page));
    if (region->dmabuf >= 0)
        fcntl(region->dmabuf, F_SETFD, FD_CLOEXEC);
}

int gpu_region_open(struct gpu *gpu, struct iovec memory, bool wants_dmabuf,
                    struct gpu_region *region)
{
    struct gpu_location location;
    int status = gpu_load("register CUDA memory");
    if (status == WEFT_OK)
        status = gpu_locate(gpu, &memory, 1, &location);
    if (status != WEFT_OK)
        return status;
    if (!location.device && memory.iov_len > 0)
        return FAIL(WEFT_ERR_ARGUMENT,
                    "the driver knows no GPU memory at %p. Register host memory, pinned or not, "
                    "as WEFT_MEMORY_HOST.",
                    memory.iov_base);
    *region = (struct gpu_region){location.device, location.allocation, -1, 0};
    if (location.device && wants_dmabuf)
        export_dmabuf(region, memory);
    return WEFT_OK;
}

void gpu_region_close(const struct gpu_region *region)
{
    if (region->device && region->dmabuf >= 0)
        close(region->dmabuf);
}

int gpu_gather(const struct gpu_location *location, const struct iovec *parts, size_t count,
               uint8_t *to)
{
    for (size_t i = 0; i < count; to += parts[i++].iov_len) {
        const struct gpu_move move = {to, parts[i].iov_base, parts[i].iov_len};
        if (!gpu_location_has(location, i)) {
            copy_bytes(to, move.from, move.length);
            continue;
        }
        const int error = gpu_driver->read(location->device->streams, move);
        if (error)
            return FAIL(WEFT_ERR_BUFFER, COPY_FAILED, gpu_driver->explain(error));
    }
    return WEFT_OK;
}
