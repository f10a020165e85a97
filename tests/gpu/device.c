/* Loading the driver, and the tests' own calls of it. */
#include "device.h"

#include <dlfcn.h>
#include <pthread.h>

struct cuda_calls cuda;
struct stand_in *stand_in;

void driver_load(void)
{
    void *const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        FAIL("cannot load NVIDIA's driver: %s", dlerror());
#define FIND(name, suffix, ...) CHECK((*(void **)&cuda.name = dlsym(library, #name #suffix)));
    CUDA_CALLS(FIND)
    TEST_CUDA_CALLS(FIND)
    TEST_CUDA_OLDER_CALLS(FIND)
    stand_in = dlsym(library, "cuda_stand_in");
}

CUdevice device_of_rank(void)
{
    int count;
    CUdevice device;
    CHECK_CUDA(cuInit(0));
    CHECK_CUDA(cuDeviceGetCount(&count));
    CHECK_CUDA(cuDeviceGet(&device, (int)me % count));
    return device;
}

static CUcontext primary;

static void retain(void)
{
    CHECK_CUDA(cuDevicePrimaryCtxRetain(&primary, device_of_rank()));
}

static void enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, retain);
    CHECK_CUDA(cuCtxPushCurrent(primary));
}

static void leave(void)
{
    CUcontext popped;
    CHECK_CUDA(cuCtxSynchronize());
    CHECK_CUDA(cuCtxPopCurrent(&popped));
}

uint8_t *device_allocate(enum memory memory, size_t length)
{
    CUdeviceptr address;
    enter();
    if (memory == IN_MANAGED)
        CHECK_CUDA(cuMemAllocManaged(&address, length, CU_MEM_ATTACH_GLOBAL));
    else if (memory == IN_POOL)
        CHECK_CUDA(cuMemAllocAsync(&address, length, NULL));
    else
        CHECK_CUDA(cuMemAlloc(&address, length));
    leave();
    return (uint8_t *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

void device_free(uint8_t *address)
{
    enter();
    CHECK_CUDA(cuMemFree((uintptr_t)address));
    leave();
}

void device_copy(void *to, const void *from, size_t length)
{
    enter();
    if (length > 0)
        CHECK_CUDA(cuMemcpy((uintptr_t)to, (uintptr_t)from, length));
    leave();
}
