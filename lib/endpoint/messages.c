/* The public calls for tagged and active messages. */
#include <stdlib.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

enum {
    TAGGED_SEND_FLAGS = WEFT_IMMEDIATE | WEFT_SYNC | WEFT_EARLY | WEFT_DELIVERED | WEFT_CANCELABLE
};

static inline int send_locked(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                              uint32_t known_flags)
{
    int status = use_peer(endpoint->sessions, peer, &args->peer);
    if (status == WEFT_OK && (args->flags & OP_AWAITED))
        status = endpoint_may_block(endpoint);
    if (status != WEFT_OK)
        return status;
    if (args->flags & known_flags & WEFT_TRY)
        return send_try(args);
    if (args->flags & known_flags & WEFT_QUIET)
        return send_quietly(endpoint->engine, args);
    struct op *op;
    status = send_start(endpoint->engine, args, &op);
    return status == WEFT_OK && op && (args->flags & OP_AWAITED)
               ? endpoint_await(endpoint, op, NULL)
               : status;
}

/* A quiet send's buffers are reusable on return, so it waits for the GPU's copy of them. */
NOINLINE static int send_located(weft_endpoint *endpoint, weft_peer peer, struct op_args args)
{
    struct gpu_location location;
    struct iovec copy = {NULL, args.buffers.length};
    int status = endpoint_enter_locating(endpoint, &args, &location);
    if (status != WEFT_OK)
        return status;
    if ((args.flags & (OP_GPU | WEFT_QUIET | WEFT_TRY)) == (OP_GPU | WEFT_QUIET)) {
        status = endpoint_gather_from_gpu(endpoint, &args, &copy.iov_base);
        args.flags &= ~(uint32_t)OP_GPU;
        args.buffers = (struct buffers){&copy, 1, copy.iov_len};
    }
    if (status == WEFT_OK)
        status = send_locked(endpoint, peer, &args, UINT32_MAX);
    free(copy.iov_base);
    return endpoint_leave(endpoint, status);
}

static int send_from_host(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                          uint32_t known_flags)
{
    endpoint_lock(endpoint);
    return endpoint_leave(endpoint, send_locked(endpoint, peer, args, known_flags));
}

static int send_parts(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                      const weft_options *options, uint32_t known_flags)
{
    const int status = check_args(args, options, known_flags);
    if (status != WEFT_OK)
        return status;
    if (endpoint_must_locate(endpoint, args))
        return send_located(endpoint, peer, *args);
    return send_from_host(endpoint, peer, args, known_flags);
}

static int send_blocking(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                         const void *data, size_t length)
{
    const struct iovec part = {(void *)data, length};
    struct op_args args = {
        .channel = channel, .flags = OP_AWAITED, .tag = tag, .buffers = {&part, 1}};
    return send_parts(endpoint, peer, &args, NULL, 0);
}

NOINLINE static int send_blocking_unusually(weft_endpoint *endpoint, weft_peer peer,
                                            uint32_t channel, uint64_t tag, const void *data,
                                            size_t length)
{
    return send_blocking(endpoint, peer, channel, tag, data, length);
}

FLATTEN int weft_send(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                      const void *data, size_t length)
{
    if (endpoint_is_unusual(endpoint))
        return send_blocking_unusually(endpoint, peer, channel, tag, data, length);
    return send_blocking(endpoint, peer, channel, tag, data, length);
}

FLATTEN int weft_isend(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       const void *data, size_t length, const weft_options *options, void *context)
{
    const struct iovec part = {(void *)data, length};
    struct op_args args = {
        .channel = channel, .tag = tag, .buffers = {&part, 1}, .context = context};
    /* Compiled twice, since the code is much shorter without options. */
    if (!options && !endpoint_is_unusual(endpoint))
        return send_parts(endpoint, peer, &args, NULL, 0);
    return send_parts(endpoint, peer, &args, options, TAGGED_SEND_FLAGS);
}

FLATTEN int weft_isendv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                        const struct iovec *parts, size_t count, const weft_options *options,
                        void *context)
{
    struct op_args args = {
        .channel = channel, .tag = tag, .buffers = {parts, count}, .context = context};
    return send_parts(endpoint, peer, &args, options, TAGGED_SEND_FLAGS);
}

/* How an MPI library sends every small message. Compiled apart, with its flags constant. */
FLATTEN NOINLINE static int try_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel,
                                       uint64_t tag, const struct iovec *parts, size_t count)
{
    struct op_args args = {
        .channel = channel, .flags = OP_ACTIVE | WEFT_TRY, .tag = tag, .buffers = {parts, count}};
    const int status = check_args(&args, NULL, 0);
    return status == WEFT_OK ? send_from_host(endpoint, peer, &args, WEFT_TRY) : status;
}

FLATTEN NOINLINE static int send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel,
                                        uint64_t tag, const struct iovec *parts, size_t count,
                                        const weft_options *options, void *context)
{
    struct op_args args = {.channel = channel,
                           .flags = OP_ACTIVE,
                           .tag = tag,
                           .buffers = {parts, count},
                           .context = context};
    return send_parts(endpoint, peer, &args, options,
                      WEFT_IMMEDIATE | WEFT_TRY | WEFT_QUIET | WEFT_CANCELABLE);
}

int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const struct iovec *parts, size_t count, const weft_options *options,
                     void *context)
{
    if (options && options->struct_size == sizeof *options && options->flags == WEFT_TRY &&
        !options->region && !endpoint_is_unusual(endpoint))
        return try_active(endpoint, peer, channel, tag, parts, count);
    return send_active(endpoint, peer, channel, tag, parts, count, options, context);
}

static int set_handler(weft_endpoint *endpoint, uint32_t channel, struct handler handler)
{
    int status = check_channel(channel);
    if (status == WEFT_OK)
        status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    active_set_handler(endpoint->engine, channel, handler);
    endpoint->must_rearm |= handler.async; /* the progress thread must look for messages */
    return endpoint_leave(endpoint, WEFT_OK);
}

int weft_set_handler(weft_endpoint *endpoint, uint32_t channel, weft_handler *handler,
                     void *context)
{
    return set_handler(endpoint, channel, (struct handler){handler, context, false});
}

int weft_set_async_handler(weft_endpoint *endpoint, uint32_t channel, weft_handler *handler,
                           void *context)
{
    return set_handler(endpoint, channel, (struct handler){handler, context, true});
}

/* ---- Receiving ---- */

static uint64_t mask_of(const struct op_args *args, const weft_options *options)
{
    if (options && (options->flags & WEFT_MASKED))
        return options->mask;
    return args->tag == WEFT_ANY_TAG ? 0 : UINT64_MAX;
}

static bool is_claimed(const weft_options *options)
{
    return options && options->struct_size >= sizeof *options && options->claim;
}

static int receive_locked(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                          const weft_options *options, weft_event *event)
{
    if (is_claimed(options))
        return receive_claimed(endpoint->engine, *args, options->claim);
    int status = use_peer_or_any(endpoint->sessions, peer, &args->peer);
    if (status == WEFT_OK && (args->flags & OP_AWAITED))
        status = endpoint_may_block(endpoint);
    if (status != WEFT_OK)
        return status;
    struct op *const op = receive_start(endpoint->engine, args, mask_of(args, options));
    if (args->flags & OP_AWAITED)
        return endpoint_await(endpoint, op, event);
    return op ? WEFT_OK : FAIL_MEMORY();
}

NOINLINE static int receive_located(weft_endpoint *endpoint, weft_peer peer, struct op_args args,
                                    const weft_options *options, weft_event *event)
{
    struct gpu_location location;
    const int status = endpoint_enter_locating(endpoint, &args, &location);
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, receive_locked(endpoint, peer, &args, options, event));
}

static int receive_parts(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                         const weft_options *options, weft_event *event)
{
    if (is_claimed(options))
        args->channel = 0;
    const int status = check_args(args, options, WEFT_MASKED | WEFT_CANCELABLE);
    if (status != WEFT_OK)
        return status;
    if (endpoint_must_locate(endpoint, args))
        return receive_located(endpoint, peer, *args, options, event);
    endpoint_lock(endpoint);
    return endpoint_leave(endpoint, receive_locked(endpoint, peer, args, options, event));
}

FLATTEN int weft_recv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                      void *buffer, size_t capacity, weft_event *event)
{
    const struct iovec part = {buffer, capacity};
    struct op_args args = {
        .channel = channel, .flags = OP_AWAITED, .tag = tag, .buffers = {&part, 1}};
    return receive_parts(endpoint, peer, &args, NULL, event);
}

FLATTEN int weft_irecv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       void *buffer, size_t capacity, const weft_options *options, void *context)
{
    /* Compiled apart, so that without options the arguments stay in registers. */
    if (options || endpoint_is_unusual(endpoint))
        return weft_irecvv(endpoint, peer, channel, tag, &(struct iovec){buffer, capacity}, 1,
                           options, context);
    const struct iovec part = {buffer, capacity};
    struct op_args args = {
        .channel = channel, .tag = tag, .buffers = {&part, 1}, .context = context};
    return receive_parts(endpoint, peer, &args, NULL, NULL);
}

FLATTEN int weft_irecvv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                        const struct iovec *parts, size_t count, const weft_options *options,
                        void *context)
{
    struct op_args args = {
        .channel = channel, .tag = tag, .buffers = {parts, count}, .context = context};
    return receive_parts(endpoint, peer, &args, options, NULL);
}

int weft_cancel(weft_endpoint *endpoint, void *context)
{
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    struct op *const op = op_seize(endpoint->engine, context);
    if (!op)
        return endpoint_leave(endpoint, WEFT_ERR_NOT_FOUND);
    endpoint_cancel(endpoint, op);
    op_report(endpoint->engine, op);
    return endpoint_leave(endpoint, WEFT_OK);
}

/* ---- Probing ---- */

static int probe_locked(weft_endpoint *endpoint, weft_peer peer, struct op_args *args,
                        uint64_t mask, int timeout_ms, weft_event *found)
{
    const uint64_t deadline = timeout_ms ? deadline_after(timeout_ms) : 0;
    for (bool last = false;;) {
        /* Looked up each time, since another thread or a handler may have removed the peer. */
        int result = use_peer_or_any(endpoint->sessions, peer, &args->peer);
        if (result == WEFT_OK)
            result = receive_probe(endpoint->engine, args, mask, found);
        if (result != 0 || last)
            return result;
        if (timeout_ms == 0) {
            endpoint->caught_up = false; /* its message may not be the first */
            endpoint_poll(endpoint, endpoint_time(endpoint));
        } else {
            result = endpoint_await_change(endpoint, deadline);
        }
        if (result == WEFT_ERR_INTERRUPTED)
            return result;
        last = timeout_ms == 0 || result == WEFT_ERR_TIMEOUT || clock_now() >= deadline;
    }
}

int weft_probe(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
               const weft_options *options, int timeout_ms, weft_event *found)
{
    struct op_args args = {.channel = channel, .tag = tag};
    int status = found ? check_args(&args, options, WEFT_MASKED | WEFT_CLAIM)
                       : FAIL_NULL("the place for what a probe finds");
    if (status == WEFT_OK)
        status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (timeout_ms != 0)
        status = endpoint_may_block(endpoint);
    if (status == WEFT_OK)
        status = probe_locked(endpoint, peer, &args, mask_of(&args, options), timeout_ms, found);
    return endpoint_leave(endpoint, status);
}
