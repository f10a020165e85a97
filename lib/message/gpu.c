/* Operations whose buffers are in GPU memory.
 *
 * A copy that the GPU has been given cannot be stopped, and nothing here waits for one. So an
 * operation that ends meanwhile is *settling*: the peer no longer knows it, and it finishes after
 * its last copy. Its session does not end before that. */
#include <inttypes.h>

#include "message/internal.h"

/* ---- Where buffers are ---- */

int region_locate(const struct engine *engine, const struct op_args *args,
                  struct gpu_location *location)
{
    const struct region *const region = region_find(engine, args->region);
    const struct buffers *const buffers = &args->buffers;
    location->device = NULL;
    for (size_t i = 0; engine->has_gpu_regions && i < buffers->count; i++) {
        const struct iovec part = buffers->parts[i];
        const bool held = region && region_holds(region, part);
        if (part.iov_len == 0 || (held ? !region->gpu.device : !gpu_holds(part.iov_base)))
            continue;
        if (!held)
            return FAIL(WEFT_ERR_ARGUMENT,
                        "a buffer of %zu bytes at %p is in GPU memory, but not within the region "
                        "0x%" PRIx64 ". Give options.region the key of one that holds it.",
                        part.iov_len, part.iov_base, args->region);
        if (!location->device)
            *location = (struct gpu_location){region->gpu.device, region->gpu.allocation};
        gpu_location_add(location, i);
    }
    return WEFT_OK;
}

bool op_set_location(struct op *op, const struct gpu_location *location)
{
    op->gpu = gpu_buffers_create(location, op->parts, op);
    return op->gpu != NULL;
}

bool op_set_gpu_region(struct op *op, const struct region *region)
{
    struct gpu_location location = {region->gpu.device, region->gpu.allocation};
    gpu_location_add(&location, 0);
    if (!op_set_location(op, &location))
        return false;
    op->flags |= OP_GPU | OP_HAS_REGION;
    op->local_region = region->key;
    return true;
}

/* ---- Settling ---- */

void op_leave_gpu(struct op *op)
{
    gpu_buffers_destroy(op->gpu);
    op->flags &= ~(uint32_t)(OP_GPU | OP_SETTLING);
}

bool op_has_settled(struct engine *engine, struct op *op)
{
    struct phrase why;
    if (gpu_is_busy(op->gpu)) {
        op->flags |= OP_SETTLING;
        list_append(&engine->settling, &op->pending.node);
        return false;
    }
    const int status = gpu_status(op->gpu, &why);
    op_leave_gpu(op);
    if (status == WEFT_OK ||
        (op->event.status != WEFT_OK && op->event.status != WEFT_ERR_TRUNCATED))
        return true;
    op_fail(engine, op, status, "cannot take %" PRIu64 " bytes from peer %u: %s", op->event.length,
            op->event.peer, why.text);
    return false;
}

void event_after_settling(struct engine *engine, struct op *event)
{
    if (list_empty(&engine->settling))
        op_complete(engine, event);
    else
        list_append(&engine->settling, &event->pending.node);
}

static void settle(struct engine *engine, struct op *op)
{
    list_remove(&op->pending.node);
    op_finish(engine, op);
    while (!list_empty(&engine->settling) && op_at(engine->settling.next)->role == OP_EVENT)
        op_complete(engine, op_at(list_shift(&engine->settling)));
}

bool peer_awaits_gpu(const struct peer *peer)
{
    const struct engine *const engine = peer->engine;
    LIST_EACH (node, &engine->settling)
        if (op_at(node)->peer == peer)
            return true;
    for (uint32_t i = 0; i < engine->ops.count && peer->ids > 0; i++) {
        const struct op *const op = engine->ops.slots[i].object;
        if (op && op->peer == peer && (op->flags & OP_GPU) && gpu_is_busy(op->gpu))
            return true;
    }
    return false;
}

bool engine_gpu_may_touch(const struct engine *engine, struct iovec memory)
{
    LIST_EACH (node, &engine->settling) {
        const struct op *const op = op_at(node);
        if ((op->role == OP_PUT_SINK || op->role == OP_GET_SOURCE) &&
            (uintptr_t)op->part.iov_base - (uintptr_t)memory.iov_base < memory.iov_len)
            return true;
    }
    return false;
}

/* ---- A copy has ended ---- */

static void reply_inline(struct op *source)
{
    struct phrase why;
    const struct iovec data = gpu_staged(source->gpu, 0);
    const int status = gpu_status(source->gpu, &why);
    if (status != WEFT_OK) {
        rendezvous_failed(source->peer, &source->transfer, status, why.text);
    } else if (data.iov_len > 0) {
        send_reply(source->peer, source->transfer.remote_id, WEFT_OK, 0, data);
        op_finish(source->peer->engine, source);
    }
}

void op_on_gpu_change(void *engine, void *user)
{
    struct op *const op = user;
    if ((op->flags & OP_SETTLING) && !gpu_is_busy(op->gpu))
        settle(engine, op);
    else if (op->id && op->role == OP_GET_SOURCE && op->length <= GET_INLINE_MAX)
        reply_inline(op);
    else if (op->id)
        transfer_on_gpu_change(op->peer->session, &op->transfer);
}

/* ---- Deregistering ---- */

static bool provider_is_copying(const struct op *op)
{
    return (op->flags & OP_OFFLOADED) || ((op->flags & (OP_SOURCE | OP_SINK)) &&
                                          op->transfer.copy_length > 0 && !op->transfer.by_mapping);
}

/* A provider cannot copy GPU memory that is no longer registered. On the next link, those
 * operations use the pipeline. */
void region_leave_gpu(struct engine *engine, struct region *region)
{
    for (uint32_t i = 0; i < engine->ops.count; i++) {
        const struct op *const op = engine->ops.slots[i].object;
        if (op && (op->flags & OP_GPU) && (op->flags & OP_HAS_REGION) &&
            op->local_region == region->key && provider_is_copying(op))
            session_abandon_link(op->peer->session, false);
    }
    gpu_region_close(&region->gpu);
    shares_remove_region(engine, region);
}
