/* weft as a byte transfer layer (BTL) of Open MPI: what its files share. */
#pragma once

#include "../adapter.h"

struct mca_btl_base_endpoint_t {
    weft_peer peer;
};

/* What Open MPI gets back when a put or get completes. */
struct rdma {
    struct completion completion;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data, *local;
    mca_btl_base_registration_handle_t *local_handle;
};

/* A fragment to send, or a put or get. */
struct operation {
    mca_btl_base_descriptor_t descriptor;
    opal_free_list_t *pool;
    struct mca_btl_base_endpoint_t *endpoint;
    union {
        mca_btl_base_segment_t segments[2]; /* `bytes`, and perhaps the sender's own memory */
        struct rdma rdma;
    };
    _Alignas(16) uint8_t bytes[];
};

struct pools {
    opal_free_list_t small, large; /* operations, by the capacity of their `bytes` */
    opal_free_list_t handles;
};

extern struct weft_btl btl;
extern struct pools pools;
OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_weft_component;

/* layout.c. Returns what differs, or NULL. The module's parameters must be registered. */
const char *layout_difference(void);

/* settings.c */
int settings_register(void);
/* Returns weft_open()'s string, for the caller to free. */
char *settings_gather(void);
bool settings_allow_threads(void);

/* startup.c */
void startup_open(void);
void startup_close(void);

/* peers.c */
void peers_open(void);
void peers_close(void);
/* Ends the job unless the launcher has published this peer's address. The launcher carries the
 * addresses in the clear, so knowing one proves nothing. A verified peer gets a context. */
void peer_verify(weft_peer peer);
/* Whether the job can go on without a peer that weft has lost. */
bool peer_failure_is_survivable(weft_peer peer);

/* send.c */
void pool_open(opal_free_list_t *pool, size_t size, opal_class_t *class, int growth);
void send_open(void);
/* Returns NULL when out of memory, which makes Open MPI retry. */
struct operation *operation_allocate(struct mca_btl_base_endpoint_t *endpoint, size_t capacity);
void send_completed(struct operation *send, int status);

static inline void operation_free(struct operation *operation)
{
    opal_free_list_return(operation->pool, &operation->descriptor.super);
}

/* rdma.c */
void rdma_fill_module(mca_btl_base_module_t *module);
void rdma_open(void);

/* progress.c */
void progress_open(void);
int progress(void);
