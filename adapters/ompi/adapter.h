/* What weft's two components for Open MPI share. The BTL owns the endpoint and polls it; the
 * one-sided component (osc) borrows it. Both are built from these sources for 4.1 and for 5. */
#pragma once

#include <ompi_config.h>

/* Headers may come from another build of Open MPI 5, so the build asks the one that it is for. */
#ifdef WEFT_OMPI_GDR
#undef OPAL_CUDA_GDR_SUPPORT
#define OPAL_CUDA_GDR_SUPPORT WEFT_OMPI_GDR
#endif

#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>
#include <weft.h>

enum channel {
    CHANNEL_FRAGMENTS,    /* the BTL's, tagged as Open MPI tags them */
    CHANNEL_OSC_REQUESTS, /* from the origin of a one-sided call to its target */
    CHANNEL_OSC_REPLIES,
};

/* The context of every put and get. The BTL's progress function calls it, with an OPAL status. */
struct completion {
    void (*run)(struct completion *completion, int status);
};

/* A process has one module, with one weft endpoint. */
struct weft_btl {
    mca_btl_base_module_t module;
    weft_endpoint *weft;
    /* Returns WEFT_ANY_PEER for a process that does not use weft. */
    weft_peer (*peer_of)(const opal_proc_t *process);
};

/* abort.c */
_Noreturn void abort_job(const char *explanation);

/* For the failures that Open MPI has no way to report. */
static inline int must(int result)
{
    if (OPAL_UNLIKELY(result < 0))
        abort_job(weft_last_error());
    return result;
}

static inline void *must_have(void *memory)
{
    if (OPAL_UNLIKELY(!memory))
        abort_job("out of memory.");
    return memory;
}
