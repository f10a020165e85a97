/* weft as a byte transfer layer (BTL) of Open MPI 4.1: what its files share. */
#pragma once

#include <opal_config.h>

#include <opal/mca/btl/btl.h>
#include <weft.h>

enum { CHANNEL = 0 }; /* every fragment is an active message on it, tagged as Open MPI tags it */

/* weft's tag holds Open MPI's in its low byte. With ob1's header, a message of one number is just
 * too long for a cache line of shared memory, so its tail rides there too: a length, then bytes. */
enum { LINE_ROOM = 16, TAIL_MAX = 6, TAIL_LENGTH_SHIFT = 8, TAIL_SHIFT = 16 };

struct mca_btl_base_endpoint_t {
    weft_peer peer;
};

/* What Open MPI gets back when a one-sided operation completes. */
struct completion {
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data, *local;
    mca_btl_base_registration_handle_t *local_handle;
    size_t result_size; /* how much of what an atomic found goes to `local` */
};

/* The context of every weft operation: a fragment to send, or a put, get or atomic. */
struct operation {
    mca_btl_base_descriptor_t descriptor;
    opal_free_list_t *home;
    struct mca_btl_base_endpoint_t *endpoint;
    union {
        mca_btl_base_segment_t segments[2]; /* `bytes`, and perhaps the sender's own memory */
        struct completion completion;
    };
    _Alignas(16) uint8_t bytes[];
};

/* A process has one module, with one weft endpoint. */
struct btl {
    mca_btl_base_module_t module;
    weft_endpoint *weft;
    opal_free_list_t small, large; /* operations, by the room in their `bytes` */
    opal_free_list_t handles;
};

extern struct btl btl;
OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_weft_component;

/* component.c */
void pool_open(opal_free_list_t *pool, size_t size, opal_class_t *class, int growth);
/* Ends the job. However many ranks fail at once, mpirun prints one explanation. */
_Noreturn void abort_job(const char *explanation);

/* No failure of weft is one that Open MPI 4 could recover from. */
static inline int must(int result)
{
    if (OPAL_UNLIKELY(result < 0))
        abort_job(weft_last_error());
    return result;
}

/* settings.c */
int settings_register(void);
/* Returns weft_open()'s string, for the caller to free. */
char *settings_gather(void);
bool settings_allow_threads(void);

/* peers.c */
void peers_open(void);

/* send.c */
void send_open(void);
/* Returns NULL without memory, which Open MPI takes for "try again". */
struct operation *operation_take(struct mca_btl_base_endpoint_t *endpoint, size_t room);
void send_completed(struct operation *send);

static inline void operation_give(struct operation *operation)
{
    opal_free_list_return(operation->home, &operation->descriptor.super);
}

/* one_sided.c */
void one_sided_describe(mca_btl_base_module_t *module);
void one_sided_open(void);
void one_sided_completed(struct operation *operation, uint64_t found);

/* windows.c. Does nothing until Open MPI has loaded its one-sided components. */
void windows_guard(void);

/* progress.c */
void progress_open(void);
int progress(void);
