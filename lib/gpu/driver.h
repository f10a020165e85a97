/* The table of memory operations that a GPU vendor's module implements. Any thread may make any
 * call, and finds its own state in the vendor's runtime unchanged afterwards. A call that returns
 * an int gives 0, or a code for `explain`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GPU_HANDLE_SIZE = 64 };

/* Copies in one stream finish in order. */
enum gpu_stream { GPU_TO_HOST, GPU_FROM_HOST, GPU_BETWEEN, GPU_STREAMS };

struct gpu_allocation {
    uint64_t id; /* never reused in this process, unlike its address */
    uint8_t *base;
    size_t size;
    void *owner; /* the vendor's context that made it, or NULL */
    int32_t device;
    bool may_grow;  /* it may end before `size`, or another allocation may continue it */
    bool shareable; /* with `share` */
};

struct gpu_move {
    void *to;
    const void *from;
    size_t length;
};

struct gpu_streams; /* the module's state for one device and owner */

struct gpu_driver {
    /* These never wait for the GPU. */

    const char *(*explain)(int error);
    /* False unless the address is in a GPU's memory. */
    bool (*locate)(const void *address, struct gpu_allocation *allocation);
    /* Starts the moves. Even after an error some may have started, unless `*event` is NULL. */
    int (*copy)(struct gpu_streams *streams, enum gpu_stream stream, const struct gpu_move *moves,
                size_t count, void **event);
    /* Whether the event's moves have ended. If so it frees the event, and may set `*error`. */
    bool (*has_ended)(struct gpu_streams *streams, void *event, int *error);
    /* Makes a handle by which another process on this host can map the allocation. */
    int (*share)(struct gpu_streams *streams, void *base, uint8_t handle[GPU_HANDLE_SIZE]);

    /* These may wait even for the program's own kernels, so no endpoint is locked meanwhile. */

    /* Returns NULL, or why no GPU can be used. Comes before all other calls. */
    const char *(*load)(void);
    int (*open)(const struct gpu_allocation *allocation, struct gpu_streams **streams);
    void (*close)(struct gpu_streams *streams);
    /* Host memory that all devices can copy to and from without the CPU. */
    int (*pin)(struct gpu_streams *streams, size_t size, void **memory);
    void (*unpin)(struct gpu_streams *streams, void *memory);
    /* Copies to any host memory, and waits for that. */
    int (*read)(struct gpu_streams *streams, struct gpu_move move);
    /* Fails if the allocation is shorter than `size`. */
    int (*map)(struct gpu_streams *streams, const uint8_t handle[GPU_HANDLE_SIZE], uint64_t size,
               void **base);
    void (*unmap)(struct gpu_streams *streams, void *base);
    /* Returns a dma-buf of whole pages, or -1. */
    int (*export_dmabuf)(struct gpu_streams *streams, void *base, size_t length);
};

/* What a module defines. */
__attribute__((visibility("default"))) extern const struct gpu_driver weft_gpu_driver;
