/* Devices, and each thread's stack of contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "private.h"

enum { DEVICES = 2, DEPTH = 8 };

struct stand_in stand_in;
static atomic_bool started;
static struct CUctx_st primary[DEVICES] = {{0}, {1}};
static _Thread_local CUcontext stack[DEPTH];
static _Thread_local size_t depth;
static _Thread_local CUstreamCaptureMode capture_mode;

void broken(const char *call, const char *rule)
{
    (void)fprintf(stderr, "the CUDA stand-in: %s needs %s\n", call, rule);
    abort();
}

CUcontext current_context(void)
{
    REQUIRE(depth > 0 && stack[depth - 1]->retains > 0);
    return stack[depth - 1];
}

CUcontext context_beside_capture(void)
{
    REQUIRE(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    return current_context();
}

void await_kernel(void)
{
    stand_in.waiting++;
    while (stand_in.runs_kernel)
        usleep(1000);
    stand_in.waiting--;
}

CUresult cuInit(unsigned flags)
{
    const char *const devices = getenv("STAND_IN_DEVICES");
    REQUIRE(flags == 0);
    started = !devices || strcmp(devices, "0") != 0;
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(constant, value) {value, #constant},
    static const struct {
        CUresult value;
        const char *name;
    } names[] = {CUDA_CONSTANTS(NAME) TEST_CUDA_CONSTANTS(NAME)};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        *name = names[i].name;
        if (names[i].value == error && strncmp(*name, "CUDA_", strlen("CUDA_")) == 0)
            return CUDA_SUCCESS;
    }
    *name = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    REQUIRE(started);
    *count = DEVICES;
    return CUDA_SUCCESS;
}

/* A handle need not equal its ordinal. */
enum { FIRST_HANDLE = 100 };

static CUcontext primary_of(CUdevice device)
{
    REQUIRE(started && device >= FIRST_HANDLE && device < FIRST_HANDLE + DEVICES);
    return &primary[device - FIRST_HANDLE];
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = FIRST_HANDLE + ordinal;
    primary_of(*device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    primary_of(device);
    (void)snprintf(name, (size_t)capacity, "stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    REQUIRE(primary_of(device) && attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    *value = !stand_in.lacks_dmabuf;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = primary_of(device)->retains > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = primary_of(device);
    (*context)->retains++;
    stand_in.objects++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    REQUIRE(primary_of(device)->retains-- > 0);
    stand_in.objects--;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    static struct CUctx_st own;
    REQUIRE(flags == 0 && own.retains++ == 0);
    own.device = primary_of(device)->device;
    *context = &own;
    return cuCtxPushCurrent_v2(&own);
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    REQUIRE(context && context->retains > 0 && depth < DEPTH);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    *context = current_context();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    const CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
