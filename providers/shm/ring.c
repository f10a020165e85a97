/* The ring of a fastbox: one sender, one receiver. The short paths are inline, in segment.h. */
#include <sys/param.h>

#include "segment.h"

static uint64_t left_in_lap(const struct ring_end *writer)
{
    return RING_SIZE - writer->position % RING_SIZE;
}

/* Not by memset(), since shm_is_idle() may be reading a header. */
void ring_clear(struct ring *ring)
{
    atomic_store_explicit(&ring->consumed, 0, memory_order_relaxed);
    for (uint64_t position = 0; position < RING_SIZE; position += LINE)
        atomic_store_explicit(ring_header(ring, position), 0, memory_order_release);
}

uint64_t ring_room(struct ring_end *writer)
{
    const uint64_t consumed = atomic_load(&writer->ring->consumed);
    if (writer->position - consumed > RING_SIZE || consumed % LINE != 0)
        return UINT64_MAX;
    const uint64_t room = consumed + RING_SIZE - writer->position;
    writer->limit = writer->position + MIN(room, left_in_lap(writer));
    return room;
}

bool ring_make_room(struct ring_end *writer, size_t length, uint32_t *fragments)
{
    const uint64_t room = ring_room(writer), rest = left_in_lap(writer);
    if (length > FRAGMENT_MAX || room > RING_SIZE)
        return false;
    if (rest < ring_footprint(length) && rest + ring_footprint(length) <= room) {
        ring_add(writer, LABEL_PADDING, 0, NULL, 0, rest - RING_HEADER);
        ++*fragments;
        ring_room(writer);
    }
    return ring_fits(writer, length);
}

size_t ring_write(struct ring_end *writer, const void *bytes, size_t length)
{
    length = MIN(length, FRAGMENT_MAX);
    if (!ring_fits(writer, length)) {
        const uint64_t room = ring_room(writer);
        if (room == 0 || room > RING_SIZE)
            return 0;
        length = MIN(length, writer->limit - writer->position - RING_HEADER);
    }
    ring_put(writer, LABEL_STREAM, 0, &(struct iovec){(void *)bytes, length}, length);
    return length;
}
