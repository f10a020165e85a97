/* The ring of a fastbox: one sender, one receiver. */
#include <string.h>
#include <sys/param.h>

#include "segment.h"

/* ThreadSanitizer ignores fences. The one here orders only the later load of `asleep`. */
#if defined __SANITIZE_THREAD__ && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wtsan"
#endif

static uint64_t footprint(uint64_t length)
{
    return (RING_HEADER + length + LINE - 1) / LINE * LINE;
}

static uint64_t longest_at(uint64_t position)
{
    return MIN(FRAGMENT_MAX, RING_SIZE - position % RING_SIZE - RING_HEADER);
}

uint64_t ring_room(struct ring_end *writer)
{
    const uint64_t consumed = atomic_load(&writer->ring->consumed);
    if (writer->position - consumed > RING_SIZE || consumed % LINE != 0)
        return UINT64_MAX;
    writer->consumed = consumed;
    return consumed + RING_SIZE - writer->position;
}

/* Reserves a fragment and returns its header. The caller has checked for room. */
static _Atomic uint64_t *begin_fragment(struct ring_end *writer, uint64_t size)
{
    _Atomic uint64_t *const header = ring_header(writer->ring, writer->position);
    writer->position += size;
    /* Clear stale data that would pass for the next header. Always clearing costs a cache miss. */
    _Atomic uint64_t *const next = ring_header(writer->ring, writer->position);
    if (atomic_load_explicit(next, memory_order_relaxed) >> 32 == ring_stamp(writer->position))
        atomic_store_explicit(next, 0, memory_order_relaxed);
    return header;
}

/* A locked store would be slower: the reader could take the cache line back between the bytes and
 * their header. */
static void publish(_Atomic uint64_t *header, uint64_t position, uint64_t length)
{
    atomic_store_explicit(header, (uint64_t)ring_stamp(position) << 32 | length,
                          memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
}

size_t ring_write(struct ring_end *writer, const void *bytes, size_t length)
{
    const uint64_t position = writer->position;
    uint64_t taken = MIN(length, longest_at(position));
    if (position + footprint(taken) > writer->consumed + RING_SIZE) {
        const uint64_t room = ring_room(writer);
        if (room == 0 || room > RING_SIZE)
            return 0;
        taken = MIN(taken, room - RING_HEADER);
    }
    _Atomic uint64_t *const header = begin_fragment(writer, footprint(taken));
    memcpy((void *)(header + 1), bytes, taken);
    publish(header, position, taken);
    return taken;
}

/* Copies in two parts of fixed length, which may overlap, so that memcpy() is inlined. */
bool ring_write_line(struct ring_end *writer, const void *bytes, size_t length)
{
    enum { HEAD = 32, TAIL = LINE_BYTES - HEAD };
    const uint64_t position = writer->position;
    if (length < HEAD || length > LINE_BYTES || position - writer->consumed >= RING_SIZE)
        return false;
    _Atomic uint64_t *const header = begin_fragment(writer, LINE);
    char *const to = (char *)(header + 1);
    memcpy(to, bytes, HEAD);
    memcpy(to + length - TAIL, (const char *)bytes + length - TAIL, TAIL);
    publish(header, position, length);
    ring_prepare(writer, 3 * LINE);
    return true;
}

const void *ring_fragment(const struct ring_end *reader, uint32_t length)
{
    if (length == 0 || length > longest_at(reader->position))
        return NULL;
    return (const void *)(ring_header(reader->ring, reader->position) + 1);
}

bool ring_consume(struct ring_end *reader, uint32_t length)
{
    reader->position += footprint(length);
    if (reader->position - reader->consumed < RING_SIZE / 4)
        return false;
    reader->consumed = reader->position;
    atomic_store(&reader->ring->consumed, reader->consumed);
    return true;
}
