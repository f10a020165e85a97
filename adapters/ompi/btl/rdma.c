/* Registered memory, put and get, which ob1 uses for large messages. */
#include "btl.h"

/* Open MPI copies it to peers, to any alignment, and names remote memory by its address. */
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
    /* ob1 registers a send buffer so, and MPI forbids writing it until the send is complete. */
    const bool steady = flags == MCA_BTL_REG_FLAG_REMOTE_READ;
    const uint32_t access = (steady ? WEFT_ACCESS_STEADY : 0) |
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
    operation_give(operation);
    done.callback(&btl.module, endpoint, done.local, done.local_handle, done.context, done.data,
                  status);
}

static struct completion *begin(struct mca_btl_base_endpoint_t *endpoint, struct rdma rdma)
{
    struct operation *const operation = must_have(operation_take(endpoint, 0));
    operation->rdma = rdma;
    return &operation->rdma.completion;
}

static weft_options within(const mca_btl_base_registration_handle_t *local_handle)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.region = local_handle ? local_handle->key : 0;
    return options;
}

static int put(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    const struct rdma rdma = {{on_completed}, callback, context, data, local, local_handle};
    const weft_options options = within(local_handle);
    must(weft_put(btl.weft, endpoint->peer, handle->key, remote - handle->base, local, size,
                  &options, begin(endpoint, rdma)));
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    const struct rdma rdma = {{on_completed}, callback, context, data, local, local_handle};
    const weft_options options = within(local_handle);
    must(weft_get(btl.weft, endpoint->peer, handle->key, remote - handle->base, local, size,
                  &options, begin(endpoint, rdma)));
    return OPAL_SUCCESS;
}

void rdma_describe(mca_btl_base_module_t *module)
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
