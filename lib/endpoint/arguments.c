/* Checking what callers pass. */
#include "endpoint/arguments.h"

int check_size(const char *type, uint32_t size, size_t first_size)
{
    if (size >= first_size)
        return WEFT_OK;
    return FAIL(WEFT_ERR_ARGUMENT, "a %s gives its size as %u. Start it from its _INIT macro.",
                type, size);
}

void copy_out(void *to, const void *from, size_t size)
{
    uint32_t room;
    memcpy(&room, to, sizeof room);
    memcpy(to, from, MIN(size, room));
    memcpy(to, &room, sizeof room);
}

int check_options(const weft_options *options, uint32_t known_flags)
{
    if (options->size < sizeof *options)
        return check_size("weft_options", options->size, sizeof *options);
    if (options->flags & ~known_flags)
        return FAIL(WEFT_ERR_ARGUMENT, "this call does not know the flags 0x%x; it takes 0x%x.",
                    options->flags & ~known_flags, known_flags);
    return WEFT_OK;
}

int64_t check_parts(const struct iovec *parts, size_t count)
{
    if (count > WEFT_GATHER_MAX)
        return FAIL(WEFT_ERR_ARGUMENT, "a gather list of %zu parts is too long; the most is %u.",
                    count, WEFT_GATHER_MAX);
    if (count > 0 && !parts)
        return FAIL_NULL("the gather list");
    uint64_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i].iov_base && parts[i].iov_len > 0)
            return FAIL(WEFT_ERR_ARGUMENT, "a buffer of %zu bytes is NULL.", parts[i].iov_len);
        if (parts[i].iov_len > INT64_MAX - length)
            return FAIL(WEFT_ERR_ARGUMENT, "a length of %zu makes 2^63 bytes or more.",
                        parts[i].iov_len);
        length += parts[i].iov_len;
    }
    return (int64_t)length;
}

void explain_peer(const struct engine *engine, weft_peer number)
{
    if (number == WEFT_ANY_PEER)
        error_set("this call needs one peer, not WEFT_ANY_PEER.");
    else if (number < engine->peer_count)
        error_set("peer %u has been removed. Add its address again for a new number.", number);
    else
        error_set(
            "there is no peer %u: this endpoint has %u. Call weft_join or weft_peer_add first.",
            number, engine->peer_count);
}
