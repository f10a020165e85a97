/* Compiles only if the declarations of weft, its benchmark and its tests agree with cuda.h. */
#if __has_include(<cuda.h>)
#include <cuda.h>

#include "../../bench/cuda_calls.h"
#include "calls.h"

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
CUDA_CONSTANTS(SAME_VALUE)
TEST_CUDA_CONSTANTS(SAME_VALUE)

/* cuda.h defines each name as its present version. */
#define TEXT(words) #words
#define SAME_CALL(name, suffix, ...)                                                               \
    _Static_assert(_Generic(&name##suffix, CUresult(*)(__VA_ARGS__) : 1, default : 0), #name);     \
    _Static_assert(__builtin_strcmp(TEXT(name), #name #suffix) == 0, #name);
CUDA_CALLS(SAME_CALL)
CUDA_OPTIONAL_CALLS(SAME_CALL)
TEST_CUDA_CALLS(SAME_CALL)
BENCH_CUDA_CALLS(SAME_CALL)

_Static_assert(sizeof(CUresult) == sizeof(unsigned) && sizeof(CUipcMemHandle) == 64 &&
                   sizeof(CUpointer_attribute) == sizeof(unsigned) &&
                   sizeof(CUstreamCaptureMode) == sizeof(unsigned) &&
                   _Generic((CUdevice)0, int : 1, default : 0) &&
                   _Generic((CUdeviceptr)0, unsigned long long : 1, default : 0),
               "the types");
#endif
