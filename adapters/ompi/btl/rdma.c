/* Registered memory, put and get, which ob1 uses for large messages. */
#include "btl.h"

/* Packed, since Open MPI copies it to any alignment. `base` turns a remote address into an offset.
 */
struct __attribute__((packed)) mca_btl_base_registration_handle_t {
    weft_key key;
    uint64_t base;
};

struct registration {
    opal_free_list_item_t item;
    mca_btl_base_registration_handle_t handle;
};

static mca_btl_base_registration_handle_t *register_memory(mca_btl_base_module_t *module,
                                                           struct mca_btl_base_endpoint_t *endpoint,
                                                           void *base, size_t size, uint32_t flags)
{
    (void)module, (void)endpoint;
    /* Only send buffers are read-only, and MPI forbids writing them until the send completes. */
    const bool immutable = flags == MCA_BTL_REG_FLAG_REMOTE_READ;
    const uint32_t access = (immutable ? WEFT_ACCESS_STEADY : 0) |
                            (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? WEFT_ACCESS_GET : 0) |
                            (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? WEFT_ACCESS_PUT : 0);
    struct registration *const registration =
        (struct registration *)opal_free_list_get(&pools.handles);
    if (!registration)
        return NULL;
    weft_key key;
    must(weft_register(btl.weft, base, size, access, NULL, &key));
    registration->handle = (mca_btl_base_registration_handle_t){key, (uintptr_t)base};
    return &registration->handle;
}

static int deregister_memory(mca_btl_base_module_t *module,
                             mca_btl_base_registration_handle_t *handle)
{
    (void)module;
    must(weft_deregister(btl.weft, handle->key));
    void *const registration = (char *)handle - offsetof(struct registration, handle);
    opal_free_list_return(&pools.handles, registration);
    return OPAL_SUCCESS;
}

static void on_completed(struct completion *completion, int status)
{
    struct operation *const operation =
        (struct operation *)((char *)completion - offsetof(struct operation, rdma.completion));
    const struct rdma done = operation->rdma;
    struct mca_btl_base_endpoint_t *const endpoint = operation->endpoint;
    operation_free(operation);
    done.callback(&btl.module, endpoint, done.local, done.local_handle, done.context, done.data,
                  status);
}

enum direction { PUT, GET };

static int start(enum direction direction, struct mca_btl_base_endpoint_t *endpoint,
                 uint64_t remote, const mca_btl_base_registration_handle_t *handle, size_t size,
                 struct rdma rdma)
{
    struct operation *const operation = must_have(operation_allocate(endpoint, 0));
    operation->rdma = rdma;
    struct completion *const completion = &operation->rdma.completion;
    const weft_options options = {.struct_size = sizeof options,
                                  .region = rdma.local_handle ? rdma.local_handle->key : 0};
    const uint64_t offset = remote - handle->base;
    must(direction == PUT ? weft_put(btl.weft, endpoint->peer, handle->key, offset, rdma.local,
                                     size, &options, completion)
                          : weft_get(btl.weft, endpoint->peer, handle->key, offset, rdma.local,
                                     size, &options, completion));
    return OPAL_SUCCESS;
}

static int put(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(PUT, endpoint, remote, handle, size,
                 (struct rdma){{on_completed}, callback, context, data, local, local_handle});
}

static int get(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(GET, endpoint, remote, handle, size,
                 (struct rdma){{on_completed}, callback, context, data, local, local_handle});
}

void rdma_fill_module(mca_btl_base_module_t *module)
{
    module->btl_registration_handle_size = sizeof(mca_btl_base_registration_handle_t);
    /* Local buffers need no registration. */
    module->btl_get_local_registration_threshold = SIZE_MAX;
    module->btl_put_local_registration_threshold = SIZE_MAX;
    module->btl_register_mem = register_memory;
    module->btl_deregister_mem = deregister_memory;
    module->btl_put = put;
    module->btl_get = get;
}

void rdma_open(void)
{
    pool_open(&pools.handles, sizeof(struct registration), OBJ_CLASS(opal_free_list_item_t), 16);
}
