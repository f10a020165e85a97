/* FI_WEFT_TRIM_FRAGMENTS: repairs the length of a fragment of Open MPI's btl/ofi.
 *
 * In 5.0 and 6.0, btl/ofi sends as many bytes as it allocated, even if ob1 has filled fewer. That
 * happens when the first fragment of an MPI_Bsend would end inside a struct's member. The receiver
 * then takes the surplus for data, and hangs. No parameter of Open MPI avoids it. */
#include "adapter.h"

/* The end of btl/ofi's descriptor. It passes `header` to fi_send, and the data follows that. */
struct fragment {
    struct iovec segments[2];
    void *others[4];
    struct {
        uint8_t tag;
        size_t length;
    } header;
};

size_t fragment_trim(const void *buffer, size_t length)
{
    struct fragment *const fragment = container_of(buffer, struct fragment, header);
    const size_t header_size = sizeof fragment->header;
    /* Only what has such a header can have a descriptor before it. */
    if (length <= header_size || (uintptr_t)buffer % _Alignof(struct fragment) != 0 ||
        fragment->header.length != length - header_size ||
        fragment->segments[0].iov_base != fragment + 1)
        return length;
    fragment->header.length = MIN(fragment->header.length, fragment->segments[0].iov_len);
    return header_size + fragment->header.length;
}
