/* Registered memory, put, get, atomics and flush: for MPI's windows, and ob1's large messages. */
#include "btl.h"

#include <opal/runtime/opal_progress.h>
#include <stdatomic.h>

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
                            (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? WEFT_ACCESS_PUT : 0) |
                            (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? WEFT_ACCESS_ATOMIC : 0);
    struct registration *const registration =
        (struct registration *)opal_free_list_get(&btl.handles);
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
    opal_free_list_return(&btl.handles, registration);
    return OPAL_SUCCESS;
}

static struct operation *begin(struct mca_btl_base_endpoint_t *endpoint,
                               struct completion completion)
{
    struct operation *const operation = operation_take(endpoint, 0);
    if (!operation)
        abort_job("out of memory.");
    operation->completion = completion;
    return operation;
}

void one_sided_completed(struct operation *operation, uint64_t found)
{
    const struct completion done = operation->completion;
    struct mca_btl_base_endpoint_t *const endpoint = operation->endpoint;
    operation_give(operation);
    if (done.result_size == sizeof(uint32_t))
        memcpy(done.local, &(uint32_t){(uint32_t)found}, sizeof(uint32_t));
    else if (done.result_size == sizeof found)
        memcpy(done.local, &found, sizeof found);
    if (done.callback)
        done.callback(&btl.module, endpoint, done.local, done.local_handle, done.context, done.data,
                      OPAL_SUCCESS);
}

static weft_options within(const mca_btl_base_registration_handle_t *local_handle)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.region = local_handle ? local_handle->key : 0;
    return options;
}

/* Without a callback, the caller will flush. */
static int put(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    const struct completion completion = {callback, context, data, local, local_handle};
    weft_options options = within(local_handle);
    options.flags = callback ? 0 : WEFT_QUIET;
    must(weft_put(btl.weft, endpoint->peer, handle->key, remote - handle->base, local, size,
                  &options, callback ? begin(endpoint, completion) : NULL));
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    const struct completion completion = {callback, context, data, local, local_handle};
    const weft_options options = within(local_handle);
    must(weft_get(btl.weft, endpoint->peer, handle->key, remote - handle->base, local, size,
                  &options, begin(endpoint, completion)));
    return OPAL_SUCCESS;
}

static size_t width_of(int flags)
{
    return flags & MCA_BTL_ATOMIC_FLAG_32BIT ? sizeof(uint32_t) : sizeof(uint64_t);
}

static int fetch_and_apply(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                           void *local, uint64_t remote,
                           mca_btl_base_registration_handle_t *local_handle,
                           mca_btl_base_registration_handle_t *handle, mca_btl_base_atomic_op_t op,
                           uint64_t operand, int flags, int order,
                           mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)order;
    /* Open MPI does what is declined here by other means, under the window's lock. */
    if ((op != MCA_BTL_ATOMIC_ADD && op != MCA_BTL_ATOMIC_SWAP) || remote % width_of(flags) != 0)
        return OPAL_ERR_NOT_SUPPORTED;
    const bool narrow = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
    const weft_atomic_op kind = op == MCA_BTL_ATOMIC_ADD ? (narrow ? WEFT_ADD32 : WEFT_ADD64)
                                                         : (narrow ? WEFT_SWAP32 : WEFT_SWAP64);
    const struct completion completion = {callback, context,      data,
                                          local,    local_handle, local ? width_of(flags) : 0};
    must(weft_atomic(btl.weft, endpoint->peer, handle->key, remote - handle->base, kind, operand, 0,
                     NULL, NULL, begin(endpoint, completion)));
    return OPAL_SUCCESS;
}

static int apply(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                 uint64_t remote, mca_btl_base_registration_handle_t *handle,
                 mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return fetch_and_apply(module, endpoint, NULL, remote, NULL, handle, op, operand, flags, order,
                           callback, context, data);
}

static int compare_and_swap(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                            void *local, uint64_t remote,
                            mca_btl_base_registration_handle_t *local_handle,
                            mca_btl_base_registration_handle_t *handle, uint64_t compare,
                            uint64_t value, int flags, int order,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)order;
    if (remote % width_of(flags) != 0)
        return OPAL_ERR_NOT_SUPPORTED;
    const weft_atomic_op kind =
        flags & MCA_BTL_ATOMIC_FLAG_32BIT ? WEFT_COMPARE_SWAP32 : WEFT_COMPARE_SWAP64;
    const struct completion completion = {callback, context,      data,
                                          local,    local_handle, width_of(flags)};
    must(weft_atomic(btl.weft, endpoint->peer, handle->key, remote - handle->base, kind, value,
                     compare, NULL, NULL, begin(endpoint, completion)));
    return OPAL_SUCCESS;
}

static void on_flushed(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                       void *local, mca_btl_base_registration_handle_t *local_handle, void *flushed,
                       void *data, int status)
{
    (void)module, (void)endpoint, (void)local, (void)local_handle, (void)data, (void)status;
    atomic_store((atomic_bool *)flushed, true);
}

/* Not weft_flush(): the callbacks of what it waits for, and the rest of Open MPI, have to run. */
static int flush(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint)
{
    (void)module;
    atomic_bool flushed = false;
    must(weft_iflush(btl.weft, endpoint ? endpoint->peer : WEFT_ANY_PEER, NULL,
                     begin(endpoint, (struct completion){on_flushed, &flushed})));
    while (!atomic_load(&flushed))
        opal_progress();
    return OPAL_SUCCESS;
}

void one_sided_describe(mca_btl_base_module_t *module)
{
    module->btl_registration_handle_size = sizeof(mca_btl_base_registration_handle_t);
    /* Local buffers need no registration. */
    module->btl_get_local_registration_threshold = SIZE_MAX;
    module->btl_put_local_registration_threshold = SIZE_MAX;
    module->btl_register_mem = register_memory;
    module->btl_deregister_mem = deregister_memory;
    module->btl_put = put;
    module->btl_get = get;
    module->btl_atomic_op = apply;
    module->btl_atomic_fop = fetch_and_apply;
    module->btl_atomic_cswap = compare_and_swap;
    module->btl_flush = flush;
}

void one_sided_open(void)
{
    pool_open(&btl.handles, sizeof(struct registration), OBJ_CLASS(opal_free_list_item_t), 16);
}
