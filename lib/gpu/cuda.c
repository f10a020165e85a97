/* The module libweft-cuda.so: the memory operations on NVIDIA's driver, which it loads itself. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"
#include "driver.h"

_Static_assert(sizeof(CUipcMemHandle) == GPU_HANDLE_SIZE, "a handle goes on the wire whole");

static struct {
    CUDA_CALLS(CUDA_POINTER)
    CUDA_OPTIONAL_CALLS(CUDA_POINTER)
} cuda;

struct gpu_streams {
    CUcontext context;
    CUdevice device;
    bool retained; /* it is the device's primary context */
    CUstream streams[GPU_STREAMS];
};

static const char *explain(int error)
{
    const char *name = NULL;
    return cuda.cuGetErrorName((CUresult)error, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

/* ---- Loading ---- */

static char why_not[512];

static void *find(void *library, const char *name, bool needed)
{
    void *const symbol = dlsym(library, name);
    if (!symbol && needed)
        snprintf(why_not, sizeof why_not,
                 "NVIDIA's driver lacks %s. Install one for CUDA 11.1 or later.", name);
    return symbol;
}

#define FIND_NEEDED(name, suffix, ...) *(void **)&cuda.name = find(library, #name #suffix, true);
#define FIND_OPTIONAL(name, suffix, ...) *(void **)&cuda.name = find(library, #name #suffix, false);

static void load_once(void)
{
    void *const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(why_not, sizeof why_not,
                 "NVIDIA's driver cannot be loaded: %s. Install it, or start the container with "
                 "its GPUs.",
                 dlerror());
        return;
    }
    CUDA_CALLS(FIND_NEEDED)
    CUDA_OPTIONAL_CALLS(FIND_OPTIONAL)
    const CUresult result = *why_not ? CUDA_SUCCESS : cuda.cuInit(0);
    if (result != CUDA_SUCCESS)
        snprintf(why_not, sizeof why_not, "NVIDIA's driver %s (%s). Check nvidia-smi%s.",
                 result == CUDA_ERROR_NO_DEVICE ? "finds no GPU" : "does not start",
                 explain((int)result),
                 result == CUDA_ERROR_NO_DEVICE ? " and CUDA_VISIBLE_DEVICES" : "");
}

static const char *load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return *why_not ? why_not : NULL;
}

/* ---- Contexts ---- */

struct visit {
    CUresult entered;
    CUstreamCaptureMode mode;
};

/* Without the relaxed mode, a call here would spoil a graph that any thread is capturing. */
static struct visit enter(const struct gpu_streams *streams)
{
    struct visit visit = {cuda.cuCtxPushCurrent(streams->context), CU_STREAM_CAPTURE_MODE_RELAXED};
    if (visit.entered == CUDA_SUCCESS)
        cuda.cuThreadExchangeStreamCaptureMode(&visit.mode);
    return visit;
}

static int leave(struct visit visit, CUresult result)
{
    CUcontext popped;
    if (visit.entered != CUDA_SUCCESS)
        return (int)visit.entered;
    cuda.cuThreadExchangeStreamCaptureMode(&visit.mode);
    cuda.cuCtxPopCurrent(&popped);
    return (int)result;
}

/* Evaluates a call of the driver in the streams' context, and gives its result as an int. */
#define IN_CONTEXT(streams, call)                                                                  \
    __extension__({                                                                                \
        const struct visit visit_ = enter(streams);                                                \
        leave(visit_, visit_.entered == CUDA_SUCCESS ? (call) : visit_.entered);                   \
    })

/* Memory from a pool or from cuMemMap() has no context, and any on its device will do. A primary
 * context is retained, so that it outlives the program's own use of it. But one that is not active
 * is left so, since it would take hundreds of megabytes. */
static CUresult choose_context(struct gpu_streams *streams, CUcontext owner)
{
    unsigned flags;
    int active = 0;
    CUresult result = cuda.cuDevicePrimaryCtxGetState(streams->device, &flags, &active);
    if (result == CUDA_SUCCESS && (active || !owner)) {
        result = cuda.cuDevicePrimaryCtxRetain(&streams->context, streams->device);
        streams->retained = result == CUDA_SUCCESS;
    }
    if (owner)
        streams->context = owner;
    return result;
}

/* They do not wait for the program's default stream. */
static CUresult create_streams(struct gpu_streams *streams)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < GPU_STREAMS && result == CUDA_SUCCESS; i++)
        result = cuda.cuStreamCreate(&streams->streams[i], CU_STREAM_NON_BLOCKING);
    return result;
}

static void close_streams(struct gpu_streams *streams)
{
    for (size_t i = 0; i < GPU_STREAMS && streams->streams[i]; i++)
        IN_CONTEXT(streams, cuda.cuStreamDestroy(streams->streams[i]));
    if (streams->retained)
        cuda.cuDevicePrimaryCtxRelease(streams->device);
    free(streams);
}

static int open_streams(const struct gpu_allocation *allocation, struct gpu_streams **opened)
{
    struct gpu_streams *const streams = calloc(1, sizeof *streams);
    if (!streams)
        return CUDA_ERROR_OUT_OF_MEMORY;
    int error = (int)cuda.cuDeviceGet(&streams->device, allocation->device);
    if (!error)
        error = (int)choose_context(streams, allocation->owner);
    if (!error)
        error = IN_CONTEXT(streams, create_streams(streams));
    if (error)
        close_streams(streams);
    else
        *opened = streams;
    return error;
}

/* ---- Memory ---- */

static CUdeviceptr device_pointer(const void *address)
{
    return (uintptr_t)address;
}

static void *pointer_of(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): CUDA's are numbers */
}

/* This call needs no context. The documentation gives its booleans no width, so they get room. */
static bool locate(const void *address, struct gpu_allocation *allocation)
{
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MAPPED,
    };
    unsigned type = 0;
    uint64_t managed = 0, shareable = 0, mapped = 0;
    CUcontext context = NULL;
    int device = 0;
    unsigned long long id = 0;
    CUdeviceptr base = 0;
    size_t size = 0;
    void *answers[] = {&type, &managed, &context, &device, &id, &shareable, &base, &size, &mapped};
    if (cuda.cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, answers,
                                    device_pointer(address)) != CUDA_SUCCESS ||
        (!managed && (type != CU_MEMORYTYPE_DEVICE || (!context && !mapped))))
        return false;
    *allocation = (struct gpu_allocation){.id = id,
                                          .base = pointer_of(base),
                                          .size = size,
                                          .owner = context,
                                          .device = device,
                                          .may_grow = !context,
                                          .shareable = shareable && !managed};
    return true;
}

static int pin(struct gpu_streams *streams, size_t size, void **memory)
{
    return IN_CONTEXT(streams, cuda.cuMemHostAlloc(memory, size, CU_MEMHOSTALLOC_PORTABLE));
}

static void unpin(struct gpu_streams *streams, void *memory)
{
    IN_CONTEXT(streams, cuda.cuMemFreeHost(memory));
}

static int export_dmabuf(struct gpu_streams *streams, void *base, size_t length)
{
    int supported = 0, descriptor = -1;
    if (!cuda.cuMemGetHandleForAddressRange ||
        cuda.cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                                  streams->device) != CUDA_SUCCESS ||
        !supported)
        return -1;
    const int error = IN_CONTEXT(
        streams, cuda.cuMemGetHandleForAddressRange(&descriptor, device_pointer(base), length,
                                                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
    return error ? -1 : descriptor;
}

/* ---- Copies ---- */

static CUresult start_move(CUstream stream, struct gpu_move move)
{
    return cuda.cuMemcpyAsync(device_pointer(move.to), device_pointer(move.from), move.length,
                              stream);
}

/* Recording fails only in a context that a fault has stopped, where no copy runs any more. */
static CUresult start_moves(CUstream stream, const struct gpu_move *moves, size_t count,
                            void **recorded)
{
    CUevent event;
    CUresult result = cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = start_move(stream, moves[i]);
    const CUresult recording = cuda.cuEventRecord(event, stream);
    if (recording == CUDA_SUCCESS)
        *recorded = event;
    else
        cuda.cuEventDestroy(event);
    return result == CUDA_SUCCESS ? recording : result;
}

static int copy(struct gpu_streams *streams, enum gpu_stream stream, const struct gpu_move *moves,
                size_t count, void **event)
{
    *event = NULL;
    return IN_CONTEXT(streams, start_moves(streams->streams[stream], moves, count, event));
}

static CUresult query(CUevent event)
{
    const CUresult result = cuda.cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY)
        cuda.cuEventDestroy(event);
    return result;
}

static bool has_ended(struct gpu_streams *streams, void *event, int *error)
{
    const int result = IN_CONTEXT(streams, query(event));
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        *error = result;
    return result != CUDA_ERROR_NOT_READY;
}

/* In a stream of its own: a copy to pageable memory would hold up the endpoint's. */
static CUresult move_and_wait(struct gpu_move move)
{
    CUstream stream;
    CUresult result = cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result != CUDA_SUCCESS)
        return result;
    result = start_move(stream, move);
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamSynchronize(stream);
    cuda.cuStreamDestroy(stream);
    return result;
}

static int read_now(struct gpu_streams *streams, struct gpu_move move)
{
    return IN_CONTEXT(streams, move_and_wait(move));
}

/* ---- IPC ---- */

static int share(struct gpu_streams *streams, void *base, uint8_t handle[GPU_HANDLE_SIZE])
{
    CUipcMemHandle made = {{0}};
    const int error = IN_CONTEXT(streams, cuda.cuIpcGetMemHandle(&made, device_pointer(base)));
    memcpy(handle, &made, sizeof made);
    return error;
}

static void unmap(struct gpu_streams *streams, void *base)
{
    IN_CONTEXT(streams, cuda.cuIpcCloseMemHandle(device_pointer(base)));
}

static bool has_size(const uint8_t *start, uint64_t size)
{
    struct gpu_allocation found;
    return locate(start, &found) && size <= found.size - (size_t)(start - found.base);
}

/* The driver copies from any address in this process, so the peer's word on the size is checked. */
static int map(struct gpu_streams *streams, const uint8_t handle[GPU_HANDLE_SIZE], uint64_t size,
               void **base)
{
    CUipcMemHandle given;
    CUdeviceptr mapped = 0;
    memcpy(&given, handle, sizeof given);
    const int error = IN_CONTEXT(
        streams, cuda.cuIpcOpenMemHandle(&mapped, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    *base = pointer_of(mapped);
    if (error || has_size(*base, size))
        return error;
    unmap(streams, *base);
    return CUDA_ERROR_INVALID_VALUE;
}

const struct gpu_driver weft_gpu_driver = {
    .explain = explain,
    .locate = locate,
    .copy = copy,
    .has_ended = has_ended,
    .share = share,
    .load = load,
    .open = open_streams,
    .close = close_streams,
    .pin = pin,
    .unpin = unpin,
    .read = read_now,
    .map = map,
    .unmap = unmap,
    .export_dmabuf = export_dmabuf,
};
