/* Fragments: making them, and sending them as active messages. */
#include "btl.h"

#include <sys/param.h>

enum { SMALL_CAPACITY = 384 }; /* any header, or the most that ob1 sends without a request */

struct pools pools;
static size_t large_capacity;

void pool_open(opal_free_list_t *pool, size_t size, opal_class_t *class, int growth)
{
    OBJ_CONSTRUCT(pool, opal_free_list_t);
    if (opal_free_list_init(pool, size, opal_cache_line_size, class, 0, 0, 0, -1, growth, NULL, 0,
                            NULL, NULL, NULL) != OPAL_SUCCESS)
        abort_job("out of memory.");
}

struct operation *operation_allocate(struct mca_btl_base_endpoint_t *endpoint, size_t capacity)
{
    opal_free_list_t *const pool = capacity <= SMALL_CAPACITY ? &pools.small : &pools.large;
    struct operation *const operation =
        capacity <= large_capacity ? (struct operation *)opal_free_list_get(pool) : NULL;
    if (OPAL_UNLIKELY(!operation))
        return NULL;
    operation->pool = pool;
    operation->endpoint = endpoint;
    return operation;
}

static mca_btl_base_descriptor_t *allocate(mca_btl_base_module_t *module,
                                           struct mca_btl_base_endpoint_t *endpoint, uint8_t order,
                                           size_t size, uint32_t flags)
{
    (void)module, (void)order;
    struct operation *const send = operation_allocate(endpoint, size);
    if (OPAL_UNLIKELY(!send))
        return NULL;
    send->segments[0].seg_addr.pval = send->bytes;
    send->segments[0].seg_len = size;
    send->descriptor.des_segments = send->segments;
    send->descriptor.des_segment_count = 1;
    send->descriptor.des_cbfunc = NULL;
    send->descriptor.des_flags = flags;
    send->descriptor.order = MCA_BTL_NO_ORDER;
    return &send->descriptor;
}

static int release(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor)
{
    (void)module;
    operation_free((struct operation *)descriptor);
    return OPAL_SUCCESS;
}

/* Contiguous data stays where it is. The rest is packed after the space for the header. */
static mca_btl_base_descriptor_t *prepare(mca_btl_base_module_t *module,
                                          struct mca_btl_base_endpoint_t *endpoint,
                                          opal_convertor_t *convertor, uint8_t order,
                                          size_t reserve, size_t *size, uint32_t flags)
{
    const bool packed = opal_convertor_need_buffers(convertor);
    if (packed && *size > large_capacity - reserve)
        *size = large_capacity - reserve;
    struct operation *const send = (struct operation *)allocate(
        module, endpoint, order, reserve + (packed ? *size : 0), flags);
    if (OPAL_UNLIKELY(!send))
        return NULL;
    if (packed) {
        struct iovec space = {send->bytes + reserve, *size};
        if (opal_convertor_pack(convertor, &space, &(uint32_t){1}, size) < 0)
            abort_job("Open MPI could not pack a datatype.");
        send->segments[0].seg_len = reserve + *size;
    } else {
        opal_convertor_get_current_pointer(convertor, &send->segments[1].seg_addr.pval);
        send->segments[1].seg_len = *size;
        send->descriptor.des_segment_count = 2;
    }
    return &send->descriptor;
}

/* Returns whether the fragment was sent at once. */
static inline bool try_send(const struct mca_btl_base_endpoint_t *endpoint, uint64_t tag,
                            struct iovec header, struct iovec data)
{
    static const weft_options try = {.struct_size = sizeof try, .flags = WEFT_TRY};
    const struct iovec parts[] = {header, data};
    return must(
        weft_send_active(btl.weft, endpoint->peer, CHANNEL_FRAGMENTS, tag, parts, 2, &try, NULL));
}

/* Returns 1 if the fragment was sent at once. One that weft queues for a batch completes later, so
 * that the program has to call MPI again, which flushes the batch. */
static int send_fragment(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                         mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    (void)module;
    struct operation *const send = (struct operation *)descriptor;
    const struct iovec parts[] = {
        {send->segments[0].seg_addr.pval, send->segments[0].seg_len},
        {send->segments[1].seg_addr.pval,
         descriptor->des_segment_count > 1 ? send->segments[1].seg_len : 0}};
    const uint32_t flags = descriptor->des_flags;
    if (!(flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) &&
        try_send(endpoint, tag, parts[0], parts[1])) {
        if (flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)
            operation_free(send);
        return 1;
    }
    send->endpoint = endpoint;
    must(weft_send_active(btl.weft, endpoint->peer, CHANNEL_FRAGMENTS, tag, parts,
                          descriptor->des_segment_count, NULL, send));
    return OPAL_SUCCESS;
}

/* Fails during a burst. ob1 then makes a request, and waiting for that flushes the batch. */
static int send_immediate(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                          opal_convertor_t *convertor, void *header, size_t header_size,
                          size_t size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                          mca_btl_base_descriptor_t **descriptor)
{
    const bool packed = size > 0 && opal_convertor_need_buffers(convertor);
    struct iovec data = {NULL, size};
    if (size > 0 && !packed)
        opal_convertor_get_current_pointer(convertor, &data.iov_base);
    if (!packed && try_send(endpoint, tag, (struct iovec){header, header_size}, data))
        return OPAL_SUCCESS;
    if (descriptor)
        *descriptor = allocate(module, endpoint, order, header_size + size, flags);
    return OPAL_ERR_RESOURCE_BUSY;
}

void send_completed(struct operation *send, int status)
{
    mca_btl_base_descriptor_t *const descriptor = &send->descriptor;
    const bool ours = descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (descriptor->des_cbfunc)
        descriptor->des_cbfunc(&btl.module, send->endpoint, descriptor, status);
    if (ours)
        operation_free(send);
}

void send_open(void)
{
    mca_btl_base_module_t *const module = &btl.module;
    large_capacity = MAX(MAX(module->btl_eager_limit, module->btl_max_send_size), SMALL_CAPACITY);
    pool_open(&pools.small, sizeof(struct operation) + SMALL_CAPACITY,
              OBJ_CLASS(mca_btl_base_descriptor_t), 64);
    pool_open(&pools.large, sizeof(struct operation) + large_capacity,
              OBJ_CLASS(mca_btl_base_descriptor_t), 4);
    module->btl_alloc = allocate;
    module->btl_free = release;
    module->btl_prepare_src = prepare;
    module->btl_send = send_fragment;
    module->btl_sendi = send_immediate;
}
