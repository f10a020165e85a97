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

void explain_options(const weft_options *options, uint32_t known_flags)
{
    if (check_size("weft_options", options->size, sizeof *options) == WEFT_OK)
        error_set("this call does not know the flags 0x%x; it takes 0x%x.",
                  options->flags & ~known_flags, known_flags);
}

void explain_list(size_t count)
{
    if (count > WEFT_GATHER_MAX)
        error_set("a gather list of %zu parts is too long; the most is %u.", count,
                  WEFT_GATHER_MAX);
    else
        error_set("the gather list is NULL.");
}

void explain_part(struct iovec part)
{
    if (!part.iov_base)
        error_set("a buffer of %zu bytes is NULL.", part.iov_len);
    else
        error_set("a length of %zu makes 2^63 bytes or more.", part.iov_len);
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
