/* Checking what callers pass. The common case is inline, and the explanations are not. */
#pragma once

#include "message/message.h"
#include "session/session.h"

#define FAIL_NULL(what) FAIL(WEFT_ERR_ARGUMENT, what " is NULL.")

/* Checks a caller's struct_size field against the size that the struct had in the first release. */
int check_size(const char *type, uint32_t size, size_t first_size);
/* The same for a struct that is read. A later release's fields must be zero. */
int check_input(const char *type, const void *given, size_t known_size);
/* Copies all but the size field to a caller's struct, whose size has been checked. */
void copy_out(void *to, const void *from, size_t size);

COLD bool check_unusual_options(const weft_options *options, uint32_t known_flags);
COLD void explain_list(size_t count);
COLD void explain_part(struct iovec part);
COLD void explain_peer(const struct sessions *sessions, weft_peer number);

static inline int check_options(const weft_options *options, uint32_t known_flags)
{
    if (options->struct_size == sizeof *options && !(options->flags & ~known_flags))
        return WEFT_OK;
    return check_unusual_options(options, known_flags) ? WEFT_OK : WEFT_ERR_ARGUMENT;
}

/* Returns the total length of the parts, or a negative status. */
static inline int64_t check_parts(const struct iovec *parts, size_t count)
{
    if (LIKELY(count == 1 && parts && parts->iov_base && parts->iov_len <= INT64_MAX))
        return (int64_t)parts->iov_len;
    if (count > WEFT_GATHER_MAX || (count > 0 && !parts)) {
        explain_list(count);
        return WEFT_ERR_ARGUMENT;
    }
    uint64_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if ((!parts[i].iov_base && parts[i].iov_len > 0) || parts[i].iov_len > INT64_MAX - length) {
            explain_part(parts[i]);
            return WEFT_ERR_ARGUMENT;
        }
        length += parts[i].iov_len;
    }
    return (int64_t)length;
}

static inline int check_channel(uint32_t channel)
{
    if (channel < WEFT_CHANNELS)
        return WEFT_OK;
    return FAIL(WEFT_ERR_ARGUMENT, "there is no channel %u. Channels are 0 to %u.", channel,
                WEFT_CHANNELS - 1);
}

static inline int check_peer(const struct sessions *sessions, weft_peer number)
{
    if (sessions_have(sessions, number))
        return WEFT_OK;
    explain_peer(sessions, number);
    return WEFT_ERR_ARGUMENT;
}

static inline int use_peer(struct sessions *sessions, weft_peer number, struct peer **peer)
{
    *peer = sessions_use(sessions, number);
    if (LIKELY(*peer))
        return WEFT_OK;
    return check_peer(sessions, number) == WEFT_OK ? FAIL_MEMORY() : WEFT_ERR_ARGUMENT;
}

static inline int use_peer_or_any(struct sessions *sessions, weft_peer number, struct peer **peer)
{
    *peer = NULL;
    return number == WEFT_ANY_PEER ? WEFT_OK : use_peer(sessions, number, peer);
}

/* Checks the channel and the buffers, and adds what the options give. The peer is left unset. */
static inline int check_args(struct op_args *args, const weft_options *options,
                             uint32_t known_flags)
{
    struct buffers *const buffers = &args->buffers;
    if (options) {
        const int status = check_options(options, known_flags);
        if (status != WEFT_OK)
            return status;
        args->flags |= options->flags | (options->region ? OP_HAS_REGION : 0);
        args->region = options->region;
        args->immediate = options->immediate;
    }
    const int64_t length = check_parts(buffers->parts, buffers->count);
    buffers->length = (uint64_t)length;
    return length < 0 ? WEFT_ERR_ARGUMENT : check_channel(args->channel);
}
