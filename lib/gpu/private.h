/* The structs behind gpu.h. */
#pragma once

#include "gpu/gpu.h"

/* The driver blocks its caller once a stream holds about a thousand moves. */
enum { IN_FLIGHT_COPIES = 24, COPY_MOVES = 32 };

enum { PROCESS_NAME_SIZE = 16 };

#define COPY_FAILED                                                                                \
    "the GPU cannot copy the buffer: %s. Look for an early free, or a fault of a kernel."

/* The module's table, once gpu_load() has succeeded. */
extern const struct gpu_driver *gpu_driver;

/* What the driver has answered about sharing an allocation. */
struct handle {
    uint64_t id;
    bool is_set;
    int error;
    uint8_t bytes[GPU_HANDLE_SIZE];
};

struct gpu_device {
    struct gpu_device *next;
    struct gpu *gpu;
    struct gpu_streams *streams;
    void *owner;
    int32_t number;
    struct handle handles[64]; /* a cache, by id */
};

/* The pinned buffers. A piece may keep one while it waits for the network, but a quarter of them
 * are left to those that only wait for the GPU. So no stalled peer can hold up another. */
struct ring {
    uint8_t *memory;
    struct gpu_device *pinner;
    size_t size; /* of each */
    uint32_t count, kept;
    uint8_t *free; /* each begins with a pointer to the next */
};

enum mapping_state {
    MAPPING_OPENING,
    MAPPING_OPEN,
    MAPPING_REFUSED,
    MAPPING_CLOSING,
    MAPPING_CLOSED
};

/* Another process's allocation. */
struct mapping {
    struct list node, job_node;
    struct gpu_device *device;
    uint32_t sender;
    uint8_t name[GPU_NAME_SIZE];
    uint64_t remote_base, size;
    uint8_t handle[GPU_HANDLE_SIZE];
    _Atomic enum mapping_state state;
    void *base;
    int error;
    uint32_t copies;
    bool used;    /* since the last look for idle ones */
    bool revoked; /* so it takes no further copy */
};

/* A thread that runs while there are mappings to open or close. */
struct mapper {
    pthread_mutex_t lock;
    struct list jobs;
    pthread_cond_t stopped;
    bool running;
};

struct gpu {
    struct base *base;
    void (*changed)(void *owner, void *user);
    void (*mapping_closed)(void *owner, uint32_t sender);
    void *owner;

    pthread_mutex_t setup; /* for adding a device, and for making the ring with the first */
    struct gpu_device *devices;
    struct ring ring;

    struct list unmapped, queued, in_flight[GPU_STREAMS]; /* pieces */
    uint32_t in_flight_count;
    struct list notices; /* buffers for which `changed` is due */
    struct timer timer;
    uint64_t quiet_since; /* when a copy last started or ended */

    struct list mappings;
    struct timer mappings_timer, closing_timer;
    struct mapper mapper;
};

struct gpu_buffers {
    struct gpu *gpu;
    struct gpu_location location;
    struct span span;
    void *user;
    struct list pieces; /* in the order made */
    uint32_t copies;    /* those that are queued or in flight */
    struct list notice_node;
    int status;
    struct phrase why;
    bool refused;
    uint8_t share[GPU_SHARE_SIZE];
};

enum piece_state {
    PIECE_HELD, /* being filled from the network, or read and waiting for it */
    PIECE_QUEUED,
    PIECE_IN_FLIGHT,
};

/* A range of the buffers on its way to or from them. */
struct piece {
    struct list node, copy_node;
    struct gpu_buffers *buffers; /* NULL once they are destroyed */
    struct gpu_device *device;
    enum gpu_stream stream;
    enum piece_state state;
    bool dropped; /* while in flight */
    uint64_t offset;
    size_t length, landed;
    uint8_t *pinned;
    uint8_t *spill; /* pooled: holds the data instead, and `pinned` is borrowed for the copy */
    size_t spill_size;
    struct mapping *mapping; /* or NULL */
    uint64_t mapped_at;      /* the offset of `source` in that */
    uint8_t *source;         /* with GPU_BETWEEN */
    uint64_t source_id;      /* of its allocation, if that is this process's own */
    void *event;
    int error;
};

static inline struct piece *piece_at(const struct list *node)
{
    return CONTAINER_OF(node, struct piece, node);
}

/* locate.c */
void devices_close(struct gpu *gpu);

/* mappings.c */
void mappings_init(struct gpu *gpu);
/* Finds it or starts to open it. NULL if it cannot be had. */
struct mapping *mapping_get(struct gpu_device *device, const struct mapping *wanted);
void mappings_destroy(struct gpu *gpu);

/* copies.c */
/* Without memory, the buffers fail and this returns NULL. */
struct piece *piece_create(struct gpu_buffers *buffers, enum gpu_stream stream, uint64_t offset,
                           size_t length);
/* Gives it a pinned buffer to keep, if one can be spared. */
bool piece_pin(struct piece *piece);
/* Or else pooled memory. Without that, the buffers fail and the piece is freed. */
bool piece_spill(struct piece *piece);
void piece_start(struct piece *piece);
void piece_free(struct piece *piece);
