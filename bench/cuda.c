/* Bandwidth between GPU buffers, in turns with three things to compare it with: host memory, the
 * plain way of copying to the host and back around a send, and the driver's own copy on the GPU. */
#include "bench.h"

#include <dlfcn.h>
#include <stdlib.h>

struct CUctx_st;
#include "cuda_calls.h"

enum { ROUNDS = 9, TAG_GPU = 8 };
static const double round_seconds = 0.1;

#define POINTER(name, suffix, ...) unsigned (*name)(__VA_ARGS__);
static struct {
    BENCH_CUDA_CALLS(POINTER)
} cuda;

#define CALL(bench, name, ...) check_call(bench, #name, cuda.name(__VA_ARGS__))

static void check_call(const struct bench *bench, const char *name, unsigned result)
{
    if (result != 0)
        bench_fail(bench, BENCH_EXIT_ERROR, "%s gave CUDA error %u. Check nvidia-smi.", name,
                   result);
}

static void *find(const struct bench *bench, void *library, const char *name)
{
    void *const symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        bench_fail(bench, BENCH_EXIT_ERROR, "--memory cuda needs NVIDIA's driver: %s", dlerror());
    return symbol;
}

/* The first that the rank can see, so that ranks on one host share it unless told otherwise. */
static void open_device(const struct bench *bench, char *name, int capacity)
{
    void *const library = dlopen("libcuda.so.1", RTLD_NOW);
    struct CUctx_st *context;
    int device;
#define FIND(name, suffix, ...) *(void **)&cuda.name = find(bench, library, #name #suffix);
    BENCH_CUDA_CALLS(FIND)
    CALL(bench, cuInit, 0);
    CALL(bench, cuDeviceGet, &device, 0);
    CALL(bench, cuDeviceGetName, name, capacity, device);
    CALL(bench, cuDevicePrimaryCtxRetain, &context, device);
    CALL(bench, cuCtxPushCurrent, context);
}

/* A window in GPU memory, with room for a second behind it, and its twin in pinned host memory. */
struct gpu_window {
    struct window pinned;
    unsigned long long device;
    weft_options options;
};

static size_t bytes_of(const struct gpu_window *window)
{
    return window->pinned.count * window->pinned.size;
}

static void *message_at(const struct gpu_window *window, size_t index)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA's addresses are numbers */
    return (void *)(uintptr_t)(window->device + index * window->pinned.size);
}

static void copy_message(const struct bench *bench, const struct gpu_window *window, size_t index,
                         bool to_gpu)
{
    const size_t size = window->pinned.size;
    const uintptr_t host = (uintptr_t)(window->pinned.buffer + index * size);
    const uintptr_t gpu = (uintptr_t)message_at(window, index);
    CALL(bench, cuMemcpy, to_gpu ? gpu : host, to_gpu ? host : gpu, size);
}

/* Reaching into GPU memory takes longer than many a message, so timed rounds check nothing. */
static void fill(const struct bench *bench, struct gpu_window *window, enum payload_check check)
{
    struct window *const pinned = &window->pinned;
    for (size_t i = 0; check == CHECK_EVERY_BYTE && i < pinned->count; i++) {
        payload_fill(pinned->buffer + i * pinned->size, pinned->size, pinned->number + i);
        copy_message(bench, window, i, true);
    }
    pinned->number++;
    if (check == CHECK_EVERY_BYTE)
        CALL(bench, cuCtxSynchronize, );
}

static void end_window(const struct bench *bench, struct gpu_window *window,
                       enum payload_check check)
{
    if (bench->rank == 0) {
        bench_await(bench, window->pinned.count, window->pinned.size);
        window_await_acknowledgement(bench, &window->pinned);
        return;
    }
    for (size_t i = 0; check == CHECK_EVERY_BYTE && i < window->pinned.count; i++)
        copy_message(bench, window, i, false);
    if (check == CHECK_EVERY_BYTE)
        window_check(bench, &window->pinned, check);
    else
        window->pinned.number++;
    window_acknowledge(bench, &window->pinned);
}

static void by_weft(const struct bench *bench, void *state, uint64_t repeats,
                    enum payload_check check)
{
    struct gpu_window *const window = state;
    const struct window *const shape = &window->pinned;
    while (repeats--) {
        if (bench->rank == 0)
            fill(bench, window, check);
        for (size_t i = 0; i < shape->count; i++)
            bench_check(bench, bench->rank == 0 ? weft_isend(bench->endpoint, 1, DATA_CHANNEL,
                                                             TAG_GPU, message_at(window, i),
                                                             shape->size, &window->options, NULL)
                                                : weft_irecv(bench->endpoint, 0, DATA_CHANNEL,
                                                             TAG_GPU, message_at(window, i),
                                                             shape->size, &window->options, NULL));
        if (bench->rank == 1)
            bench_await(bench, shape->count, shape->size);
        end_window(bench, window, check);
    }
}

/* Each message is copied while the one before it travels. */
static void by_hand(const struct bench *bench, void *state, uint64_t repeats,
                    enum payload_check check)
{
    struct gpu_window *const window = state;
    const struct window *const pinned = &window->pinned;
    while (repeats--) {
        if (bench->rank == 0)
            fill(bench, window, check);
        for (size_t i = 0; i < pinned->count; i++) {
            uint8_t *const message = pinned->buffer + i * pinned->size;
            if (bench->rank == 1)
                bench_receive(bench, 0, DATA_CHANNEL, TAG_GPU, message, pinned->size);
            copy_message(bench, window, i, bench->rank == 1);
            if (bench->rank == 0)
                bench_start_send(bench, 1, TAG_GPU, message, pinned->size);
        }
        end_window(bench, window, check);
    }
}

/* Rank 0 idles, since it may share the GPU. */
static void by_driver(const struct bench *bench, void *state, uint64_t repeats,
                      enum payload_check check)
{
    const struct gpu_window *const window = state;
    (void)check;
    while (bench->rank == 1 && repeats--) {
        for (size_t i = 0; i < window->pinned.count; i++) {
            const uintptr_t from = (uintptr_t)message_at(window, i);
            CALL(bench, cuMemcpy, from + bytes_of(window), from, window->pinned.size);
        }
        CALL(bench, cuCtxSynchronize, );
    }
}

static struct gpu_window gpu_window_new(const struct bench *bench, size_t count, size_t size)
{
    const weft_memory memory = {sizeof memory, WEFT_MEMORY_CUDA};
    struct gpu_window window = {{NULL, count, size, 1 - bench->rank}, 0, WEFT_OPTIONS_INIT};
    void *pinned;
    CALL(bench, cuMemAllocHost, &pinned, bytes_of(&window) + 1);
    CALL(bench, cuMemAlloc, &window.device, 2 * bytes_of(&window) + 1);
    window.pinned.buffer = pinned;
    bench_check(bench, weft_register(bench->endpoint, message_at(&window, 0), bytes_of(&window), 0,
                                     &memory, &window.options.region));
    return window;
}

static void gpu_window_free(const struct bench *bench, const struct gpu_window *window)
{
    bench_check(bench, weft_deregister(bench->endpoint, window->options.region));
    CALL(bench, cuMemFree, window->device);
    CALL(bench, cuMemFreeHost, window->pinned.buffer);
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static void cuda_row(const struct bench *bench, size_t size, const char *device)
{
    enum { GPU, HOST, PLAIN, DRIVER, WAYS };
    const size_t count = window_for(bench, size);
    struct gpu_window gpu = gpu_window_new(bench, count, size);
    struct window host = window_new(bench, 1 - bench->rank, count, size);
    struct workload ways[WAYS] = {
        {by_weft, &gpu, round_seconds},
        {bench->rank == 0 ? send_windows : receive_windows, &host, round_seconds},
        {by_hand, &gpu, round_seconds},
        {by_driver, &gpu, round_seconds}};
    double seconds[WAYS][ROUNDS], speed[WAYS];
    for (size_t way = 0; way < WAYS; way++)
        workload_prepare(bench, &ways[way]);
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t way = 0; way < WAYS; way++)
            seconds[way][round] = workload_time(bench, &ways[way]);
    by_weft(bench, &gpu, 1, CHECK_EVERY_BYTE);
    for (size_t way = 0; way < WAYS; way++)
        speed[way] = ratio((double)bytes_of(&gpu), percentile(seconds[way], ROUNDS, 50));

    report_text(bench, "%12zu %10.3f %10.3f %10.3f %12.3f %9.2f %9.2f %9.2f\n", size,
                speed[GPU] * 1e-9, speed[HOST] * 1e-9, speed[PLAIN] * 1e-9, speed[DRIVER] * 1e-9,
                ratio(speed[GPU], speed[HOST]), ratio(speed[GPU], speed[PLAIN]),
                ratio(speed[GPU], speed[DRIVER]));
    report_result(bench, "{sI sI ss sf sf sf sf}", "size_bytes", (json_int_t)size, "window",
                  (json_int_t)count, "device", device, "bytes_per_s", speed[GPU],
                  "host_bytes_per_s", speed[HOST], "plain_bytes_per_s", speed[PLAIN],
                  "device_copy_bytes_per_s", speed[DRIVER]);
    gpu_window_free(bench, &gpu);
    free(host.buffer);
}

void measure_cuda_stream(struct bench *bench)
{
    char device[128];
    open_device(bench, device, sizeof device);
    report_text(bench, "device %s; bandwidths in GB/s\n%12s %10s %10s %10s %12s %9s %9s %9s\n",
                device, "size (B)", "cuda", "host", "plain", "device copy", "/ host", "/ plain",
                "/ copy");
    for (size_t i = 0; i < bench->options->size_count; i++)
        cuda_row(bench, report_row(bench, i), device);
}
