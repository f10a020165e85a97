/* Preloaded, it changes the middle byte of what is sent on channel 0, the benchmarks' data. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

/* The copy is never freed, since the first of them ends the benchmark. */
static const void *spoiled(uint32_t channel, const void *data, size_t length)
{
    uint8_t *const copy = channel == 0 && length > 0 ? malloc(length) : NULL;
    if (!copy)
        return data;
    memcpy(copy, data, length);
    copy[length / 2] ^= 1;
    return copy;
}

int weft_send(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
              const void *data, size_t length)
{
    __typeof__(weft_send) *const real = dlsym(RTLD_NEXT, "weft_send");
    return real(endpoint, peer, channel, tag, spoiled(channel, data, length), length);
}

int weft_isend(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
               const void *data, size_t length, const weft_options *options, void *context)
{
    __typeof__(weft_isend) *const real = dlsym(RTLD_NEXT, "weft_isend");
    return real(endpoint, peer, channel, tag, spoiled(channel, data, length), length, options,
                context);
}

/* The benchmarks' active messages have one part. */
int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const struct iovec *parts, size_t count, const weft_options *options,
                     void *context)
{
    __typeof__(weft_send_active) *const real = dlsym(RTLD_NEXT, "weft_send_active");
    const struct iovec part = {(void *)spoiled(channel, parts->iov_base, parts->iov_len),
                               parts->iov_len};
    return real(endpoint, peer, channel, tag, count == 1 ? &part : parts, count, options, context);
}
