/* Gather lists, and copying into and out of them. */
#pragma once

#include <sys/param.h>
#include <sys/uio.h>

#include "base/bytes.h"
#include "base/hints.h"

struct span {
    const struct iovec *parts;
    size_t index;   /* of the part last used, which the next use most likely wants too */
    uint64_t start; /* of that part */
};

/* The contiguous bytes from `offset`, which must lie inside the list. */
static inline struct iovec span_at(struct span *span, uint64_t offset)
{
    if (offset < span->start)
        *span = (struct span){span->parts, 0, 0};
    while (offset - span->start >= span->parts[span->index].iov_len)
        span->start += span->parts[span->index++].iov_len;
    const struct iovec part = span->parts[span->index];
    const size_t skip = offset - span->start;
    return (struct iovec){(char *)part.iov_base + skip, part.iov_len - skip};
}

enum { COPY_PIECE = 2048 };

/* Above COPY_PIECE glibc copies with `rep movsb`. On AMD Zen that is many times slower if the
 * target starts less than 32 bytes further into its page than the source. */
NOINLINE __attribute__((unused)) static void copy_long(uint8_t *to, const uint8_t *from,
                                                       size_t length)
{
    enum { PAGE = 4096, TOO_CLOSE = 32 };
    const size_t ahead = ((uintptr_t)to - (uintptr_t)from) % PAGE;
    const size_t piece = ahead > 0 && ahead < TOO_CLOSE ? COPY_PIECE : length;
    for (size_t done = 0; done < length; done += piece)
        memcpy(to + done, from + done, MIN(piece, length - done));
}

/* Avoids a call of memcpy for the commonest small sizes. */
/* NOLINTBEGIN(clang-analyzer-core.NonNullParamChecker): only an empty buffer may be NULL */
static inline void copy_bytes(uint8_t *to, const uint8_t *from, size_t length)
{
    if (LIKELY(length >= 8 && length <= 16)) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length > COPY_PIECE) {
        copy_long(to, from, length);
    } else if (length > 0) {
        memcpy(to, from, length);
    }
}
/* NOLINTEND(clang-analyzer-core.NonNullParamChecker) */

/* These two copy the first `length` bytes. The list needs a part, and at least that many bytes. */
static inline void gather(uint8_t *to, const struct iovec *parts, size_t length)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the list is that long */
    for (; UNLIKELY(length > parts->iov_len); parts++) {
        copy_bytes(to, parts->iov_base, parts->iov_len);
        to += parts->iov_len;
        length -= parts->iov_len;
    }
    copy_bytes(to, parts->iov_base, length);
}

static inline void scatter(const struct iovec *parts, const uint8_t *from, size_t length)
{
    for (; UNLIKELY(length > parts->iov_len); parts++) {
        copy_bytes(parts->iov_base, from, parts->iov_len);
        from += parts->iov_len;
        length -= parts->iov_len;
    }
    copy_bytes(parts->iov_base, from, length);
}
