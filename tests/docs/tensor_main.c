/* Runs send_tensor() of docs/gpu.md as two ranks, on the stand-in for NVIDIA's driver. The tensor
 * is written by a copy that takes effect only when its stream is synchronized. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#include "calls.h"
#include "cuda/cuda_runtime.h"

#define DECLARE(name, suffix, ...) CUresult name##suffix(__VA_ARGS__);
CUDA_CALLS(DECLARE)
TEST_CUDA_CALLS(DECLARE)

#define REQUIRE(condition) require(condition, #condition)

enum { SIZE = 1 << 20 };

int send_tensor(weft_endpoint *endpoint, weft_peer peer, void *tensor, size_t size,
                cudaStream_t stream, weft_key *region);

static void require(int holds, const char *condition)
{
    if (holds)
        return;
    fprintf(stderr, "not %s: %s\n", condition, weft_last_error());
    exit(1);
}

int cudaStreamSynchronize(cudaStream_t stream)
{
    return (int)cuStreamSynchronize(stream);
}

static void fill(uint8_t *bytes)
{
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)(i % 251);
}

static void send_from_gpu(weft_endpoint *endpoint)
{
    CUdevice device = 0;
    CUcontext context;
    CUstream stream;
    CUdeviceptr tensor;
    void *source = NULL;
    weft_key region;
    weft_event event;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* the stand-in demands it */
    REQUIRE(!cuInit(0) && !cuDeviceGet(&device, 0) && !cuThreadExchangeStreamCaptureMode(&mode));
    REQUIRE(!cuDevicePrimaryCtxRetain(&context, device) && !cuCtxPushCurrent_v2(context));
    REQUIRE(!cuMemAlloc_v2(&tensor, SIZE) && !cuMemAllocHost_v2(&source, SIZE));
    fill(source);
    REQUIRE(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    REQUIRE(!cuMemcpyAsync(tensor, (uintptr_t)source, SIZE, stream));

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    REQUIRE(send_tensor(endpoint, 1, (void *)(uintptr_t)tensor, SIZE, stream, &region) >= 0);
    do
        REQUIRE(weft_poll(endpoint, &event, 1, WEFT_FOREVER) == 1);
    while (event.kind != WEFT_EVENT_SEND);
    REQUIRE(event.status == WEFT_OK);
    REQUIRE(weft_deregister(endpoint, region) == WEFT_OK);
}

static void receive_on_host(weft_endpoint *endpoint)
{
    static uint8_t expected[SIZE], received[SIZE];
    weft_peer_report report = {.struct_size = sizeof report};
    fill(expected);
    REQUIRE(weft_recv(endpoint, 0, 0, 0, received, SIZE, NULL) >= 0);
    REQUIRE(memcmp(received, expected, SIZE) == 0);
    REQUIRE(weft_peer_info(endpoint, 0, &report) == WEFT_OK);
    printf("the tensor came by %s\n", report.provider);
}

int main(void)
{
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    REQUIRE(weft_open(NULL, &endpoint) >= 0 && weft_join(endpoint, &job) >= 0);
    if (job.rank == 0)
        send_from_gpu(endpoint);
    else
        receive_on_host(endpoint);
    return weft_close(endpoint) < 0;
}
