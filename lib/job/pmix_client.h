/* What libweft-pmix.so offers the library. A `const char *` result is NULL on success, and
 * otherwise a static error text. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <weft.h>

enum { PMIX_CLIENT_VERSION = 2, PMIX_REPLY_MAX = 1024 };

/* A request that PMIx answers on its own thread. */
struct pmix_request {
    atomic_int users; /* PMIx cannot cancel it, so the last of PMIx and the caller frees it */
    sem_t done;       /* posted once the fields below are set */
    const char *failure;
    size_t length;
    uint8_t bytes[PMIX_REPLY_MAX];
};

static inline void pmix_request_release(struct pmix_request *request)
{
    if (request && atomic_fetch_sub(&request->users, 1) == 1)
        free(request);
}

struct pmix_client {
    uint32_t version;
    /* `used_before` says that something in this process, such as an MPI library, used PMIx before.
     */
    const char *(*open)(weft_job *job, bool *used_before);
    const char *(*publish)(const char *key, const void *bytes, size_t length);
    /* These do not block, and return NULL without memory. A fence that collects brings every
     * rank's data to this host. */
    struct pmix_request *(*fence)(bool collect);
    struct pmix_request *(*get)(uint32_t rank, const char *key, int seconds);
};
