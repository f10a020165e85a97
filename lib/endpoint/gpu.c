/* Finding out whether a call's buffers are in GPU memory. The driver is asked with the endpoint
 * unlocked, since its first use on a device may wait for the program's kernels. */
#include <stdlib.h>

#include "endpoint/endpoint.h"

int endpoint_enter_locating(weft_endpoint *endpoint, struct op_args *args,
                            struct gpu_location *location)
{
    if (!endpoint || endpoint->forked)
        return endpoint_enter(endpoint);
    const bool detects = endpoint->base.settings.detect_memory;
    int status = detects ? gpu_locate(engine_gpu(endpoint->engine), args->buffers.parts,
                                      args->buffers.count, location)
                         : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    endpoint_lock(endpoint);
    location->device = detects ? location->device : NULL;
    if (!detects && args->region)
        status = region_locate(endpoint->engine, args, location);
    args->flags |= location->device ? OP_GPU : 0;
    args->location = location;
    return status == WEFT_OK ? WEFT_OK : endpoint_leave(endpoint, status);
}

int endpoint_gather_from_gpu(weft_endpoint *endpoint, const struct op_args *args, void **copy)
{
    const struct buffers *const buffers = &args->buffers;
    for (size_t i = 0; i < buffers->count; i++) {
        const struct iovec *const part = &buffers->parts[i];
        if (!gpu_location_has(args->location, i) &&
            !probe_parts(&endpoint->base.prober, part, part->iov_len, PROBE_READ))
            return FAIL(WEFT_ERR_BUFFER, "cannot send: %s", probe_phrase(part, PROBE_READ).text);
    }
    *copy = malloc(buffers->length);
    if (!*copy)
        return FAIL_MEMORY();
    endpoint_unlock(endpoint);
    const int status = gpu_gather(args->location, buffers->parts, buffers->count, *copy);
    endpoint_lock(endpoint);
    return status;
}
