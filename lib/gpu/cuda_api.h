/* The part of CUDA's driver interface that weft uses, so that it builds without CUDA. Where cuda.h
 * is installed, tests/gpu/declarations.c checks all of this against it. */
#pragma once

#include <stddef.h>

#ifndef CUDA_VERSION /* cuda.h has not been included */
typedef unsigned CUresult, CUpointer_attribute, CUdevice_attribute, CUstreamCaptureMode,
    CUmemRangeHandleType;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct {
    char reserved[64];
} CUipcMemHandle;
#endif

#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                             \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                           \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                                         \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                   \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                         \
    X(CU_POINTER_ATTRIBUTE_MAPPED, 13)                                                             \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                                                  \
    X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                                                      \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                                       \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)

#ifndef CUDA_VERSION
#define CUDA_ENUMERATOR(name, value) name = (value),
enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) };
#endif

/* The name, the suffix of its present version, and the parameters. A symbol without its suffix
 * exists too, but is an older call. All are in the drivers of CUDA 11.1 and later. */
#define CUDA_CALLS(X)                                                                              \
    X(cuInit, , unsigned)                                                                          \
    X(cuGetErrorName, , CUresult, const char **)                                                   \
    X(cuDeviceGet, , CUdevice *, int)                                                              \
    X(cuDeviceGetAttribute, , int *, CUdevice_attribute, CUdevice)                                 \
    X(cuDevicePrimaryCtxGetState, , CUdevice, unsigned *, int *)                                   \
    X(cuDevicePrimaryCtxRetain, , CUcontext *, CUdevice)                                           \
    X(cuDevicePrimaryCtxRelease, _v2, CUdevice)                                                    \
    X(cuCtxPushCurrent, _v2, CUcontext)                                                            \
    X(cuCtxPopCurrent, _v2, CUcontext *)                                                           \
    X(cuThreadExchangeStreamCaptureMode, , CUstreamCaptureMode *)                                  \
    X(cuPointerGetAttributes, , unsigned, CUpointer_attribute *, void **, CUdeviceptr)             \
    X(cuStreamCreate, , CUstream *, unsigned)                                                      \
    X(cuStreamDestroy, _v2, CUstream)                                                              \
    X(cuStreamSynchronize, , CUstream)                                                             \
    X(cuEventCreate, , CUevent *, unsigned)                                                        \
    X(cuEventDestroy, _v2, CUevent)                                                                \
    X(cuEventRecord, , CUevent, CUstream)                                                          \
    X(cuEventQuery, , CUevent)                                                                     \
    X(cuMemcpyAsync, , CUdeviceptr, CUdeviceptr, size_t, CUstream)                                 \
    X(cuMemHostAlloc, , void **, size_t, unsigned)                                                 \
    X(cuMemFreeHost, , void *)                                                                     \
    X(cuIpcGetMemHandle, , CUipcMemHandle *, CUdeviceptr)                                          \
    X(cuIpcOpenMemHandle, _v2, CUdeviceptr *, CUipcMemHandle, unsigned)                            \
    X(cuIpcCloseMemHandle, , CUdeviceptr)

/* Since CUDA 11.7. */
#define CUDA_OPTIONAL_CALLS(X)                                                                     \
    X(cuMemGetHandleForAddressRange, , void *, CUdeviceptr, size_t, CUmemRangeHandleType,          \
      unsigned long long)

#define CUDA_POINTER(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
