/* What libweft-pmix.so offers the library. A `const char *` result is NULL, or says in static words
 * what failed. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <weft.h>

enum { PMIX_CLIENT_VERSION = 1, ERRAND_BYTES_MAX = 1024 };

/* A request that PMIx answers on its own thread. */
struct errand {
    atomic_int users; /* it cannot be withdrawn, so the last of the two frees it */
    const char *failure;
    size_t length;
    uint8_t bytes[ERRAND_BYTES_MAX];
};

static inline bool errand_is_done(struct errand *errand)
{
    return atomic_load(&errand->users) == 1;
}

static inline void errand_release(struct errand *errand)
{
    if (errand && atomic_fetch_sub(&errand->users, 1) == 1)
        free(errand);
}

struct pmix_client {
    uint32_t version;
    /* `second` says that something in this process, such as an MPI library, used PMIx before. */
    const char *(*open)(weft_job *job, bool *second);
    const char *(*publish)(const char *key, const void *bytes, size_t length);
    /* These do not block, and return NULL without memory. A fence that collects brings every
     * rank's data to this host. */
    struct errand *(*fence)(bool collect);
    struct errand *(*get)(uint32_t rank, const char *key, int seconds);
};
