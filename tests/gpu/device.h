/* GPU memory for the tests, from whichever libcuda.so.1 the loader finds. */
#pragma once

#include "calls.h"
#include "harness.h"
#include "stand_in/stand_in.h"

struct cuda_calls {
    CUDA_CALLS(CUDA_POINTER)
    TEST_CUDA_CALLS(CUDA_POINTER)
    TEST_CUDA_OLDER_CALLS(CUDA_POINTER)
};
extern struct cuda_calls cuda;
#define CHECK_CUDA(call) CHECK_EQ(cuda.call, CUDA_SUCCESS)

/* The stand-in's controls and counts, or NULL on a real card. */
extern struct stand_in *stand_in;
#define CHECK_COUNT(name, count) (stand_in ? CHECK_EQ(stand_in->name, count) : (void)0)

/* These two come first. Ranks take different devices, where there are several. */
void driver_load(void);
CUdevice device_of_rank(void);

enum memory { IN_HOST, IN_DEVICE, IN_MANAGED, IN_POOL };

/* Each of these makes the rank's primary context current only while it runs. */
uint8_t *device_allocate(enum memory memory, size_t length);
void device_free(uint8_t *address);
/* Between any two kinds of memory. It has finished on return. */
void device_copy(void *to, const void *from, size_t length);
