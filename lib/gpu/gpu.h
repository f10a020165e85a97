/* GPU memory: finding out where buffers are, and copying them through pinned host memory or from
 * another process. Nothing here knows of peers. This is the folder's only exported header. */
#pragma once

#include "base/base.h"
#include "gpu/driver.h"

struct gpu;         /* one endpoint's state */
struct gpu_device;  /* its streams on one device */
struct gpu_buffers; /* the buffers of one operation, and the copies that touch them */

/* Both are called from a timer: `changed` with the `user` of buffers whose copy has ended, and
 * `mapping_closed` with the `sender` of a mapping that has been closed. */
struct gpu *gpu_create(struct base *base, void (*changed)(void *owner, void *user),
                       void (*mapping_closed)(void *owner, uint32_t sender), void *owner);
/* Waits for the last copies, and calls `changed` for them. */
void gpu_drain(struct gpu *gpu);
/* After that. Takes NULL. */
void gpu_destroy(struct gpu *gpu);

/* ---- locate.c. These may wait for the GPU, so the endpoint must not be locked. An int is a
 * weft_status, with the last error set. ---- */

/* Which parts of a gather list are in GPU memory. All of those are on one device. */
struct gpu_location {
    struct gpu_device *device;        /* NULL if none is */
    struct gpu_allocation allocation; /* of the first */
    uint8_t parts[WEFT_GATHER_MAX / 8];
};

struct gpu_region {
    struct gpu_device *device; /* NULL for host memory */
    struct gpu_allocation allocation;
    int dmabuf;             /* or -1 */
    uintptr_t dmabuf_start; /* the address of its first byte */
};

/* Loads the driver, once. `purpose` completes "cannot ...". */
int gpu_load(const char *purpose);
/* After that: asks the driver about each part. */
int gpu_locate(struct gpu *gpu, const struct iovec *parts, size_t count,
               struct gpu_location *location);
bool gpu_holds(const void *address);
/* Fails unless all of the memory is a GPU's. */
int gpu_region_open(struct gpu *gpu, struct iovec memory, bool wants_dmabuf,
                    struct gpu_region *region);
void gpu_region_close(const struct gpu_region *region);
/* Gathers the parts into host memory. */
int gpu_gather(const struct gpu_location *location, const struct iovec *parts, size_t count,
               uint8_t *to);

static inline void gpu_location_add(struct gpu_location *location, size_t part)
{
    location->parts[part / 8] |= (uint8_t)(1U << part % 8);
}

static inline bool gpu_location_has(const struct gpu_location *location, size_t part)
{
    return location->parts[part / 8] & 1U << part % 8;
}

/* ---- copies.c. From here on the endpoint is locked, and nothing waits. ---- */

/* `parts` must outlive them. NULL without memory. */
struct gpu_buffers *gpu_buffers_create(const struct gpu_location *location,
                                       const struct iovec *parts, void *user);
/* Copies that are in flight go on, and nobody is told of their end. */
void gpu_buffers_destroy(struct gpu_buffers *buffers);
/* Drops all that has not been handed to the GPU. */
void gpu_stop(struct gpu_buffers *buffers);
/* Whether `changed` will be called again. Until then, a copy may touch the buffers. */
bool gpu_is_busy(const struct gpu_buffers *buffers);
/* WEFT_OK, or how a copy has failed, with the cause and the cure. */
int gpu_status(const struct gpu_buffers *buffers, struct phrase *why);

/* ---- staging.c: the pipeline through host memory. A failure is reported by `changed`. ---- */

/* Starts to read what follows `from` and lies before `end`, until `most` pieces are held. Returns
 * how many are. Only `urgent` ones may do without a pinned buffer of their own. */
size_t gpu_read_ahead(struct gpu_buffers *buffers, uint64_t from, uint64_t end, size_t most,
                      bool urgent);
/* The bytes from `offset` that have been read, which may be none. */
struct iovec gpu_staged(const struct gpu_buffers *buffers, uint64_t offset);
/* Whether a piece that ends by `offset` is held; and to free those. */
bool gpu_has_spent(const struct gpu_buffers *buffers, uint64_t offset);
void gpu_free_spent(struct gpu_buffers *buffers, uint64_t offset);

/* Host memory for the first of `length` bytes that will arrive in a row. Its base is NULL after a
 * failure. They go to the GPU once they have landed. */
struct iovec gpu_place(struct gpu_buffers *buffers, uint64_t offset, size_t length);
void gpu_landed(struct gpu_buffers *buffers, uint64_t offset, size_t length);
/* The rest of those bytes will not arrive, so what has landed goes now. */
void gpu_flush(struct gpu_buffers *buffers);
/* Copies the data to the start of the buffers. It is needed only during the call. */
void gpu_write(struct gpu_buffers *buffers, const uint8_t *data, size_t length);

/* ---- ipc.c: copies between GPU buffers on one host. Both must be one part. ---- */

enum { GPU_NAME_SIZE = 24, GPU_SHARE_SIZE = GPU_NAME_SIZE + 24 + GPU_HANDLE_SIZE };

/* The GPU_SHARE_SIZE bytes that describe a sender's buffer. They begin with its allocation's name.
 */
uint8_t *gpu_share_of(struct gpu_buffers *buffers);
/* At the sender: fills those in. False if the driver cannot share the buffer. */
bool gpu_share(struct gpu_buffers *buffers);
/* At the receiver: starts to copy that range from the buffer that they describe. False if it
 * cannot. `sender` is any number, which labels the mapping. */
bool gpu_fetch(struct gpu_buffers *buffers, uint32_t sender, uint64_t offset, uint64_t length);
/* True once, if the driver has refused that copy later. */
bool gpu_take_refusal(struct gpu_buffers *buffers);

/* Of one of this process's allocations, by its id; and back. */
void gpu_write_name(uint8_t name[GPU_NAME_SIZE], uint64_t id);
uint64_t gpu_allocation_named(const uint8_t name[GPU_NAME_SIZE]);
/* Whether the allocation is this process's, which needs no mapping. */
bool gpu_is_own(const uint8_t name[GPU_NAME_SIZE]);

/* ---- mappings.c. A `name` of NULL means all of the sender's allocations. ---- */

/* Each mapping is closed once its copies have ended. */
void gpu_unmap(struct gpu *gpu, uint32_t sender, const uint8_t *name);
bool gpu_is_unmapping(const struct gpu *gpu, uint32_t sender, const uint8_t *name);
