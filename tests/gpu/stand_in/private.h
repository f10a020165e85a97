/* What the files of the stand-in share. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "../calls.h"
#include "stand_in.h"

#define EXPORTED __attribute__((visibility("default")))

/* Only the versioned names exist, so a lookup of an older call fails. */
#define DECLARE(name, suffix, ...) EXPORTED CUresult name##suffix(__VA_ARGS__);
CUDA_CALLS(DECLARE)
CUDA_OPTIONAL_CALLS(DECLARE)
TEST_CUDA_CALLS(DECLARE)
TEST_CUDA_OLDER_CALLS(DECLARE)

EXPORTED extern struct stand_in stand_in __asm__("cuda_stand_in");

_Noreturn void broken(const char *call, const char *rule);
#define REQUIRE(rule) ((rule) ? (void)0 : broken(__func__, #rule))

/* contexts.c */
struct CUctx_st {
    int device;
    atomic_int retains; /* 1 for one that is not primary */
};
/* Aborts without one. */
CUcontext current_context(void);
/* The same for a call that would spoil a capture by another thread. */
CUcontext context_beside_capture(void);
void await_kernel(void);

/* memory.c */
enum kind { PLAIN, MANAGED, POOLED, IMPORTED, PINNED };

struct allocation {
    CUdeviceptr base;
    size_t size;
    enum kind kind;
    CUcontext context;
    uint64_t id;
    uint8_t *bytes;
    uint64_t file_offset;
    atomic_int copies; /* in flight */
    int opens;
    int owner_pid; /* this and the next: of an imported one */
    CUdeviceptr owner_base;
    struct allocation *next; /* among the imported, or the free addresses */
};
/* NULL for pageable host memory. Aborts if the range is freed device memory or overhangs. */
struct allocation *allocation_of(CUdeviceptr address, size_t length);
uint8_t *bytes_of(const struct allocation *allocation, CUdeviceptr address);
