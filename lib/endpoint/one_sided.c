/* The public calls for registered memory and one-sided operations. */
#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

/* A program that was built for 1.0 passes a shorter struct. */
static int read_memory(const weft_memory *given, weft_memory *memory)
{
    if (!given)
        return WEFT_OK;
    if (check_size("weft_memory", given->struct_size, offsetof(weft_memory, requested_key)) !=
            WEFT_OK ||
        (given->struct_size > offsetof(weft_memory, reserved) &&
         check_input("weft_memory", given, offsetof(weft_memory, reserved)) != WEFT_OK))
        return WEFT_ERR_ARGUMENT;
    memcpy(memory, given, MIN(given->struct_size, sizeof *memory));
    if (memory->kind > WEFT_MEMORY_CUDA)
        return FAIL(WEFT_ERR_UNSUPPORTED,
                    "memory of kind %u is unknown. Use WEFT_MEMORY_HOST or WEFT_MEMORY_CUDA.",
                    memory->kind);
    return WEFT_OK;
}

static int check_region(void *base, size_t length, uint32_t access)
{
    if (access & ~(uint32_t)(WEFT_ACCESS_ALL | WEFT_ACCESS_STEADY | WEFT_ACCESS_ONE_PEER))
        return FAIL(WEFT_ERR_ARGUMENT, "the access rights 0x%x are unknown. Use WEFT_ACCESS_*.",
                    access);
    if ((access & WEFT_ACCESS_STEADY) && (access & (WEFT_ACCESS_PUT | WEFT_ACCESS_ATOMIC)))
        return FAIL(WEFT_ERR_ARGUMENT, "steady memory cannot be open to puts or atomics. Use "
                                       "WEFT_ACCESS_STEADY with WEFT_ACCESS_GET alone.");
    return check_parts(&(struct iovec){base, length}, 1) < 0 ? WEFT_ERR_ARGUMENT : WEFT_OK;
}

static int enter_with_gpu_region(weft_endpoint *endpoint, struct iovec memory, uint32_t kind,
                                 struct gpu_region *gpu)
{
    if (!endpoint || endpoint->forked)
        return endpoint_enter(endpoint);
    const bool on_gpu = kind == WEFT_MEMORY_CUDA ||
                        (endpoint->base.settings.detect_memory && gpu_holds(memory.iov_base));
    const int status = on_gpu ? gpu_region_open(engine_gpu(endpoint->engine), memory,
                                                providers_take_dmabuf(endpoint->providers), gpu)
                              : WEFT_OK;
    return status == WEFT_OK ? endpoint_enter(endpoint) : status;
}

int weft_register(weft_endpoint *endpoint, void *base, size_t length, uint32_t access,
                  const weft_memory *memory, weft_key *key)
{
    weft_memory whole = WEFT_MEMORY_INIT;
    struct gpu_region gpu = {NULL};
    int status = key ? read_memory(memory, &whole) : FAIL_NULL("the place for the key");
    if (status == WEFT_OK)
        status = check_region(base, length, access);
    /* Taking it for "all peers", or a missing one for peer 0, would open the memory too widely. */
    if (status == WEFT_OK &&
        (access & WEFT_ACCESS_ONE_PEER ? !memory || memory->struct_size < sizeof *memory
                                       : whole.peer != 0))
        status = FAIL(WEFT_ERR_ARGUMENT, "a region for one peer needs both WEFT_ACCESS_ONE_PEER "
                                         "and the peer in its weft_memory.");
    if (status == WEFT_OK)
        status = enter_with_gpu_region(endpoint, (struct iovec){base, length}, whole.kind, &gpu);
    if (status != WEFT_OK)
        return status;
    if (access & WEFT_ACCESS_ONE_PEER)
        status = check_peer(endpoint->sessions, whole.peer);
    if (status == WEFT_OK)
        status = region_register(endpoint->engine, base, length, access, &whole, key);
    if (status != WEFT_OK)
        gpu_region_close(&gpu);
    else if (gpu.device)
        region_set_gpu(endpoint->engine, *key, &gpu);
    return endpoint_leave(endpoint, status);
}

static int await_unmapping(weft_endpoint *endpoint, const void *address)
{
    const uint64_t timeout = endpoint->base.settings.peer_timeout;
    struct phrase peer;
    for (uint64_t end = 0; engine_awaits_unmapping(endpoint->engine, address, &peer);) {
        const uint64_t now = clock_now();
        end = end ? end : now + timeout;
        if (now > end)
            return FAIL(WEFT_ERR_TIMEOUT,
                        "the region is deregistered, but %s has not closed its mapping of that GPU "
                        "memory within peer_timeout (%s). Do not free the memory until that peer "
                        "has left. It may be stopped, or wait for a kernel.",
                        peer.text, duration_phrase(timeout).text);
        endpoint_await_writers(endpoint);
    }
    return WEFT_OK;
}

int weft_deregister(weft_endpoint *endpoint, weft_key key)
{
    struct iovec memory;
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = region_deregister(endpoint->engine, key, &memory);
    if (status != WEFT_OK)
        return endpoint_leave(endpoint, status);
    endpoint_reclaim(endpoint, memory);
    return endpoint_leave(endpoint, await_unmapping(endpoint, memory.iov_base));
}

static int start(weft_endpoint *endpoint, weft_peer peer, struct rma_args *rma, struct iovec local,
                 const weft_options *options, void *context)
{
    const uint32_t known =
        WEFT_QUIET | (rma->kind == WEFT_EVENT_PUT ? WEFT_NOTIFY | WEFT_EARLY | WEFT_CANCELABLE : 0);
    const bool atomic = rma->kind == WEFT_EVENT_ATOMIC;
    struct op_args args = {.buffers = {&local, !atomic || rma->found}, .context = context};
    struct gpu_location location;
    int status = check_args(&args, options, known);
    if (status == WEFT_OK)
        status = endpoint_must_locate(endpoint, &args)
                     ? endpoint_enter_locating(endpoint, &args, &location)
                     : endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (atomic && (args.flags & OP_GPU))
        return endpoint_leave(endpoint, FAIL(WEFT_ERR_UNSUPPORTED,
                                             "an atomic cannot store what it finds in GPU "
                                             "memory. Give it a word in host memory."));
    if (atomic)
        args.buffers.length = local.iov_len;
    status = use_peer(endpoint->sessions, peer, &args.peer);
    if (status == WEFT_OK)
        status = rma_start(endpoint->engine, &args, rma);
    return endpoint_leave(endpoint, status);
}

int weft_put(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
             const void *data, size_t length, const weft_options *options, void *context)
{
    struct rma_args rma = {.kind = WEFT_EVENT_PUT, .key = key, .offset = offset};
    return start(endpoint, peer, &rma, (struct iovec){(void *)data, length}, options, context);
}

int weft_get(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset, void *buffer,
             size_t length, const weft_options *options, void *context)
{
    struct rma_args rma = {.kind = WEFT_EVENT_GET, .key = key, .offset = offset};
    return start(endpoint, peer, &rma, (struct iovec){buffer, length}, options, context);
}

int weft_atomic(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                weft_atomic_op op, uint64_t operand, uint64_t compare, uint64_t *found,
                const weft_options *options, void *context)
{
    struct rma_args rma = {WEFT_EVENT_ATOMIC, key, offset, operand, compare, found, op};
    if (op < WEFT_ADD32 || op > WEFT_COMPARE_SWAP64)
        return FAIL(WEFT_ERR_ARGUMENT, "there is no atomic operation %d. Use a weft_atomic_op.",
                    op);
    return start(endpoint, peer, &rma, (struct iovec){found, atomic_width(op)}, options, context);
}

static int flush(weft_endpoint *endpoint, weft_peer peer, struct op_args *args)
{
    const bool awaited = args->flags & OP_AWAITED;
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = use_peer_or_any(endpoint->sessions, peer, &args->peer);
    if (status == WEFT_OK && awaited)
        status = endpoint_may_block(endpoint);
    if (status != WEFT_OK)
        return endpoint_leave(endpoint, status);
    struct op *const op = rma_flush_start(endpoint->engine, args);
    engine_flush(endpoint->engine);
    if (awaited)
        return endpoint_leave(endpoint, endpoint_await(endpoint, op, NULL));
    return endpoint_leave(endpoint, op ? WEFT_OK : FAIL_MEMORY());
}

int weft_flush(weft_endpoint *endpoint, weft_peer peer)
{
    return flush(endpoint, peer, &(struct op_args){.flags = OP_AWAITED});
}

int weft_iflush(weft_endpoint *endpoint, weft_peer peer, const weft_options *options, void *context)
{
    struct op_args args = {.context = context};
    const int status = check_args(&args, options, 0);
    return status == WEFT_OK ? flush(endpoint, peer, &args) : status;
}
