/* What C code needs of the model checker. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MODEL_THREADS = 3 };

struct scenario {
    const char *name;
    /* Whatever this leaves in memory is the atomics' first value. It must use none itself. */
    void (*prepare)(const void *variant);
    void (*thread)(unsigned index);
    const void *variant;
};

/* Tries so many schedules, the same on every run. It finds failed checks, data races and threads
 * that sleep for ever, and if `explain` is set prints the steps that led there. */
bool model_passes(const struct scenario *scenario, unsigned schedules, bool explain);
void model_check(bool holds);

enum model_operation { MODEL_LOAD, MODEL_STORE, MODEL_EXCHANGE, MODEL_ADD };
/* `order` is a memory_order. This returns the former value. */
uint64_t model_atomic(enum model_operation operation, const volatile void *object, size_t size,
                      uint64_t operand, int order, const char *site);
bool model_compare_exchange(const volatile void *object, size_t size, void *expected,
                            uint64_t desired, int order, const char *site);
void model_fence(int order, const char *site);
/* Plain accesses to a buffer, which is known by its first byte. */
void model_write(const void *buffer);
void model_read(const void *buffer);
/* For `prepare`: leaves atomics out of the model that never change, and would only lengthen it. */
void model_freeze(const void *start, const void *end);

/* A semaphore for each thread. */
void model_sleep(unsigned thread);
void model_wake(unsigned thread);

#ifdef __cplusplus
}
#endif
