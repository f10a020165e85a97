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

_Static_assert(sizeof(CUipcMemHandle) == 64, "the handle");
#define SAME_TYPE(type, ours) _Static_assert(__builtin_types_compatible_p(type, ours), #type)
SAME_TYPE(CUresult, unsigned);
SAME_TYPE(CUpointer_attribute, unsigned);
SAME_TYPE(CUdevice_attribute, unsigned);
SAME_TYPE(CUstreamCaptureMode, unsigned);
SAME_TYPE(CUmemRangeHandleType, unsigned);
SAME_TYPE(CUdevice, int);
SAME_TYPE(CUdeviceptr, unsigned long long);
#endif
