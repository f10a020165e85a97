/* The driver's calls that the tests and the benchmark make beside those of weft's module, in the
 * same form. */
#pragma once

#include "gpu/cuda_api.h"

#define TEST_CUDA_CONSTANTS(X)                                                                     \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                             \
    X(CUDA_ERROR_MAP_FAILED, 205)                                                                  \
    X(CUDA_ERROR_ALREADY_MAPPED, 208)                                                              \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                             \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                                                     \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)

#ifndef CUDA_VERSION
enum { TEST_CUDA_CONSTANTS(CUDA_ENUMERATOR) };
#endif

#define TEST_CUDA_CALLS(X)                                                                         \
    X(cuDeviceGetCount, , int *)                                                                   \
    X(cuDeviceGetName, , char *, int, CUdevice)                                                    \
    X(cuMemAllocHost, _v2, void **, size_t)                                                        \
    X(cuCtxGetCurrent, , CUcontext *)                                                              \
    X(cuMemAlloc, _v2, CUdeviceptr *, size_t)                                                      \
    X(cuMemAllocManaged, , CUdeviceptr *, size_t, unsigned)                                        \
    X(cuMemAllocAsync, , CUdeviceptr *, size_t, CUstream)                                          \
    X(cuMemFree, _v2, CUdeviceptr)                                                                 \
    X(cuMemcpy, , CUdeviceptr, CUdeviceptr, size_t)                                                \
    X(cuCtxSynchronize, , void)

/* cuda.h of CUDA 13 declares only a later version, but every driver has this one. */
#define TEST_CUDA_OLDER_CALLS(X) X(cuCtxCreate, _v2, CUcontext *, unsigned, CUdevice)
