/* Copying a long message into or out of a caller's buffer. */
#include "base/span.h"

/* Above COPY_PIECE glibc copies with `rep movsb`. On AMD Zen that is up to 28 times slower if the
 * target starts less than 32 bytes further into its page than the source. */
NOINLINE void copy_long(uint8_t *to, const uint8_t *from, size_t length)
{
    enum { PAGE = 4096, TOO_CLOSE = 32 };
    const size_t ahead = ((uintptr_t)to - (uintptr_t)from) % PAGE;
    const size_t piece = ahead > 0 && ahead < TOO_CLOSE ? COPY_PIECE : length;
    for (size_t done = 0; done < length; done += piece)
        memcpy(to + done, from + done, MIN(piece, length - done));
}
