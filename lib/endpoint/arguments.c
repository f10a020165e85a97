/* Checking what callers pass. */
#include "endpoint/arguments.h"

/* No struct will ever be larger, so a larger size means that the caller did not set the field. */
enum { STRUCT_SIZE_MAX = 4096 };

int check_size(const char *type, uint32_t size, size_t first_size)
{
    if (size >= first_size && size <= STRUCT_SIZE_MAX)
        return WEFT_OK;
    return FAIL(WEFT_ERR_ARGUMENT,
                "a %s gives its size as %u, not %zu to %u. Start it from its _INIT macro.", type,
                size, first_size, STRUCT_SIZE_MAX);
}

int check_input(const char *type, const void *given, size_t known_size)
{
    uint32_t size;
    memcpy(&size, given, sizeof size);
    if (check_size(type, size, known_size) != WEFT_OK)
        return WEFT_ERR_ARGUMENT;
    for (size_t at = known_size; at < size; at++)
        if (((const uint8_t *)given)[at] != 0)
            return FAIL(WEFT_ERR_ARGUMENT,
                        "a %s sets a field at byte %zu, which weft %s does not know. Upgrade "
                        "weft, or leave it zero.",
                        type, at, weft_version());
    return WEFT_OK;
}

void copy_out(void *to, const void *from, size_t size)
{
    uint32_t room;
    memcpy(&room, to, sizeof room);
    memcpy(to, from, MIN(size, room));
    memcpy(to, &room, sizeof room);
}

bool check_unusual_options(const weft_options *options, uint32_t known_flags)
{
    if (check_input("weft_options", options, sizeof *options) != WEFT_OK)
        return false;
    const uint32_t unknown = options->flags & ~known_flags;
    if (unknown)
        error_set("this call does not know the flags 0x%x; it takes 0x%x.", unknown, known_flags);
    return !unknown;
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

void explain_peer(const struct sessions *sessions, weft_peer number)
{
    if (number == WEFT_ANY_PEER)
        error_set("this call needs one peer, not WEFT_ANY_PEER.");
    else if (number < sessions_count(sessions))
        error_set("peer %u has been removed. Add its address again for a new number.", number);
    else
        error_set(
            "there is no peer %u: this endpoint has %u. Call weft_join or weft_peer_add first.",
            number, sessions_count(sessions));
}
