/* Anonymous memory with the right protection cannot fault, and from Linux 6.11 one call tells that
 * of a whole mapping. For all else the kernel copies one byte of each page through a pipe. That is
 * faster than MADV_POPULATE_READ, and also works on a device's memory and on any kernel. */
#include "base/probe.h"

#include <sys/ioctl.h>

#include "base/descriptor.h"

/* The argument of the PROCMAP_QUERY ioctl, which older kernel headers lack. */
struct mapping {
    uint64_t size, query_flags, query_address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint64_t unused[4];
};
#define QUERY_MAPPING _IOWR('f', 17, struct mapping)
enum { MAPPING_READABLE = 1, MAPPING_WRITABLE = 2 };

enum { SMALLEST_PAGE = 4096, PAGES_AT_ONCE = 257 }; /* as many as 1 MiB can lie on */

static struct iovec part_at(struct span *span, uint64_t from, uint64_t to)
{
    const struct iovec part = span_at(span, from);
    return (struct iovec){part.iov_base, MIN(part.iov_len, to - from)};
}

/* Finds the mapping at `address`, if it is anonymous and allows the access. */
static bool find_anonymous(struct prober *prober, uintptr_t address, enum probe probe,
                           struct mapping *found)
{
    if (prober->maps == 0)
        prober->maps = NEW_DESCRIPTOR(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    if (prober->maps < 0)
        return false;
    *found = (struct mapping){sizeof *found,
                              probe == PROBE_WRITE ? MAPPING_WRITABLE : MAPPING_READABLE, address};
    if (ioctl(prober->maps, QUERY_MAPPING, found) == 0)
        return found->inode == 0;
    if (errno != ENOENT) {
        close(prober->maps);
        prober->maps = -1;
    }
    return false;
}

/* Returns the first offset that is not known to lie in such a mapping. */
static uint64_t skip_anonymous(struct prober *prober, struct span *span, uint64_t from, uint64_t to,
                               enum probe probe)
{
    for (struct mapping mapping = {0}; from < to;) {
        const struct iovec part = part_at(span, from, to);
        const uintptr_t start = (uintptr_t)part.iov_base;
        if ((start < mapping.start || start >= mapping.end) &&
            !find_anonymous(prober, start, probe, &mapping))
            break;
        from += MIN(part.iov_len, mapping.end - start);
    }
    return from;
}

static void close_pipe(struct prober *prober)
{
    for (size_t i = 0; i < 2 && prober->pipe[i]; i++)
        close(prober->pipe[i]);
    prober->pipe[0] = prober->pipe[1] = 0;
}

/* Only a fault counts against the memory. If the kernel cannot be asked, the caller is trusted. */
static bool copy_through_pipe(struct prober *prober, const struct iovec *bytes, int count,
                              enum probe probe)
{
    uint8_t discarded[PAGES_AT_ONCE];
    if (!prober->pipe[0] && WITH_STDIO_HELD(pipe2(prober->pipe, O_NONBLOCK | O_CLOEXEC)) < 0)
        return true;
    ssize_t done = writev(prober->pipe[1], bytes, count);
    if (done == count)
        done = probe == PROBE_WRITE ? readv(prober->pipe[0], bytes, count)
                                    : read(prober->pipe[0], discarded, sizeof discarded);
    const bool usable = done == count || (done < 0 && errno != EFAULT);
    if (done != count)
        close_pipe(prober); /* it may hold some of the bytes */
    return usable;
}

bool probe_span(struct prober *prober, struct span span, uint64_t from, uint64_t to,
                enum probe probe)
{
    from = skip_anonymous(prober, &span, from, to, probe);
    while (from < to) {
        struct iovec bytes[PAGES_AT_ONCE];
        int count = 0;
        for (uintptr_t last_page = UINTPTR_MAX; count < PAGES_AT_ONCE && from < to;) {
            const struct iovec part = part_at(&span, from, to);
            const uintptr_t start = (uintptr_t)part.iov_base;
            if (start / SMALLEST_PAGE != last_page)
                bytes[count++] = (struct iovec){part.iov_base, 1};
            last_page = start / SMALLEST_PAGE;
            from += MIN(part.iov_len, SMALLEST_PAGE - start % SMALLEST_PAGE);
        }
        if (!copy_through_pipe(prober, bytes, count, probe))
            return false;
    }
    return true;
}

void prober_close(struct prober *prober)
{
    if (prober->maps > 0)
        close(prober->maps);
    prober->maps = 0;
    close_pipe(prober);
}

struct phrase probe_phrase(const struct iovec *parts, enum probe probe)
{
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    text_add(&text,
             "the buffer at %p cannot be %s. Check its length, its protection, and the size of any "
             "file behind it.",
             parts->iov_base, probe == PROBE_WRITE ? "written" : "read");
    return phrase;
}
