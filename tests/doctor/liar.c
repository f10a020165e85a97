/* Preloaded, it makes weft get one thing slightly wrong: that which WRONG names. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { ODD_LENGTH = 1025 }; /* which only --certify uses */

static bool is_wrong(const char *what)
{
    const char *const wrong = getenv("WRONG");
    return wrong && strcmp(wrong, what) == 0;
}

int weft_isend(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
               const void *data, size_t length, const weft_options *options, void *context)
{
    /* The mirror's sends have a context, and no byte to spare. */
    const char *const from =
        (const char *)data + (length == ODD_LENGTH && !context && is_wrong("messages"));
    return REAL(weft_isend)(endpoint, peer, channel, tag, from, length, options, context);
}

int weft_irecv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
               void *buffer, size_t capacity, const weft_options *options, void *context)
{
    if (options && options->flags & WEFT_MASKED && is_wrong("matching"))
        return REAL(weft_irecv)(endpoint, peer, channel, WEFT_ANY_TAG, buffer, capacity, NULL,
                                context);
    return REAL(weft_irecv)(endpoint, peer, channel, tag, buffer, capacity, options, context);
}

int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const struct iovec *parts, size_t count, const weft_options *options,
                     void *context)
{
    static const char zeros[ODD_LENGTH];
    static const struct iovec blank = {(void *)zeros, ODD_LENGTH};
    if (count == 1 && parts->iov_len == ODD_LENGTH && is_wrong("active"))
        parts = &blank;
    return REAL(weft_send_active)(endpoint, peer, channel, tag, parts, count, options, context);
}

int weft_put(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
             const void *data, size_t length, const weft_options *options, void *context)
{
    length -= length == ODD_LENGTH && is_wrong("put");
    return REAL(weft_put)(endpoint, peer, key, offset, data, length, options, context);
}

int weft_get(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset, void *buffer,
             size_t length, const weft_options *options, void *context)
{
    length += length == ODD_LENGTH && is_wrong("get") ? 4 : 0;
    return REAL(weft_get)(endpoint, peer, key, offset, buffer, length, options, context);
}

int weft_atomic(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                weft_atomic_op op, uint64_t operand, uint64_t compare, uint64_t *found,
                const weft_options *options, void *context)
{
    op = op == WEFT_ADD64 && is_wrong("atomics") ? WEFT_ADD32 : op;
    return REAL(weft_atomic)(endpoint, peer, key, offset, op, operand, compare, found, options,
                             context);
}

int weft_peer_info(weft_endpoint *endpoint, weft_peer peer, weft_peer_report *report)
{
    const int status = REAL(weft_peer_info)(endpoint, peer, report);
    report->bytes_sent /= is_wrong("carrier") ? 2 : 1;
    return status;
}
