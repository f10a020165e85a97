/* The calls of NVIDIA's driver that cuda.c makes: name, version and parameters. */
#ifndef BENCH_CUDA_CALLS_H
#define BENCH_CUDA_CALLS_H

#define BENCH_CUDA_CALLS(X)                                                                        \
    X(cuInit, , unsigned)                                                                          \
    X(cuDeviceGet, , int *, int)                                                                   \
    X(cuDeviceGetName, , char *, int, int)                                                         \
    X(cuDevicePrimaryCtxRetain, , struct CUctx_st **, int)                                         \
    X(cuCtxPushCurrent, _v2, struct CUctx_st *)                                                    \
    X(cuCtxSynchronize, , void)                                                                    \
    X(cuMemAlloc, _v2, unsigned long long *, size_t)                                               \
    X(cuMemFree, _v2, unsigned long long)                                                          \
    X(cuMemAllocHost, _v2, void **, size_t)                                                        \
    X(cuMemFreeHost, , void *)                                                                     \
    X(cuMemcpy, , unsigned long long, unsigned long long, size_t)

#endif
