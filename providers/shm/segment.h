/* A segment: the shared memory in which one endpoint receives from all its local peers. It has a
 * receive FIFO for any sender, and a few fastboxes, each a ring for one busy sender. Peers can
 * write to all of it, and may stop or die at any instruction, so it has no locks and is never
 * trusted.
 *
 * Accesses with no stated order are sequentially consistent on purpose: each side stores its own
 * word and then loads the other's, so that a sleeper and its waker cannot both miss. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/span.h"

enum {
    SEGMENT_VERSION = 3,
    LINE = 64,
    SLOTS = 1024,
    CELLS = 256,
    CELL_BYTES = 992,
    RINGS = 8,
    RING_SIZE = 64 << 10,
    RING_HEADER = 16,
    FRAGMENT_MAX = RING_SIZE / 4 - RING_HEADER,
    PREFETCH_MAX = 2048, /* further into a message, the processor prefetches by itself */
    REGISTRATIONS = 4096,
};

/* A fragment holds the next bytes of a link's stream, or a whole message with the core's label. */
#define LABEL_STREAM UINT32_C(0)
#define LABEL_PADDING UINT32_MAX /* fills the end of a ring, since a message may not wrap */

struct fragment {
    const void *data;
    uint64_t tag;
    uint32_t label, length;
};

/* A slot's `ring` is one of these, or the number of a ring, from 1. The receiver assigns and
 * recalls rings. The sender acknowledges a recall with RING_NONE, once it has stopped writing. */
enum { RING_NONE = 0, RING_RECALLED = RINGS + 1 };

/* A sender slot: the state that the receiver shares with one link's sender. Numbered from 1. */
struct slot {
    alignas(LINE) _Atomic uint32_t ring;
    _Atomic uint32_t wants_room; /* the sender sleeps, and wants a doorbell when there is room */
    _Atomic uint32_t aborted;
    _Atomic uint64_t writing; /* the serial of the registration being written to, or 0 */
    struct {
        _Atomic uintptr_t base;
        _Atomic size_t length;
    } guard, target; /* the iovecs that the kernel reads for that write */
};

/* A sender claims any free cell, fills it, and then pushes it on a stack in one step, so one that
 * stops halfway blocks nobody. The receiver reverses the stack. Cells are numbered from 1. */
struct cell {
    alignas(LINE) _Atomic uint32_t older;
    _Atomic uint32_t length;
    _Atomic uint32_t after; /* how many fragments the link had sent through rings before this */
    _Atomic uint32_t label;
    _Atomic uint64_t tag;
    alignas(16) uint8_t bytes[CELL_BYTES];
};

struct fifo {
    alignas(LINE) _Atomic uint32_t newest;
    alignas(LINE) _Atomic uint32_t has_waiters;   /* some slot has `wants_room` set */
    alignas(LINE) _Atomic uint32_t owners[CELLS]; /* a slot, or 0 */
    struct cell cells[CELLS];
};

/* A fastbox's ring. Each fragment starts a cache line with a header of two words: its position,
 * length and label, and then its tag. So 48 bytes cost the reader a single cache miss. */
struct ring {
    alignas(2 * LINE) _Atomic uint64_t consumed;
    alignas(2 * LINE) _Atomic uint64_t words[RING_SIZE / sizeof(uint64_t)];
};

struct segment {
    alignas(2 * LINE) _Atomic uint64_t asleep; /* the receiver's sleep generation, or 0 */
    alignas(2 * LINE) struct fifo fifo;
    struct ring rings[RINGS];
    struct slot slots[SLOTS];
    _Atomic uint64_t registrations[REGISTRATIONS]; /* the serial of each live one, or 0 */
};
_Static_assert(sizeof(struct segment) < 1 << 20, "a rank shares less than 1 MiB");

/* fifo.c */
/* Returns a free cell that now belongs to the slot, or NULL. `hint` is where the search starts. */
struct cell *fifo_claim(struct fifo *fifo, uint32_t slot, uint32_t *hint);
/* Hands over a claimed cell whose bytes are written. */
void fifo_push(struct fifo *fifo, struct cell *cell, uint32_t after, struct fragment fragment);
bool fifo_has_room(struct fifo *fifo);
/* Takes all pushed cells, and writes their indices, newest first. Returns -1 if it is corrupt. */
int fifo_take(struct fifo *fifo, uint32_t indices[CELLS]);
void fifo_release(struct fifo *fifo, uint32_t index);
/* Frees the cells that a departed sender had claimed. Call fifo_take() first. */
void fifo_reclaim(struct fifo *fifo, uint32_t slot);

/* ring.c */
/* The private state of a ring's reader or writer. */
struct ring_end {
    struct ring *ring;
    uint64_t position;
    uint64_t consumed; /* what a reader last published */
    uint64_t limit;    /* how far it may go without further checks, or 0 */
};

void ring_clear(struct ring *ring);
/* Returns the free bytes, or more than RING_SIZE if the ring is corrupt. */
uint64_t ring_room(struct ring_end *writer);
/* Says whether a fragment of that length now fits, perhaps after one of padding. */
bool ring_make_room(struct ring_end *writer, size_t length, uint32_t *fragments);
/* Writes bytes of the stream. Returns how many it took, or 0 if the ring is full or corrupt. */
size_t ring_write(struct ring_end *writer, const void *bytes, size_t length);

static inline _Atomic uint64_t *ring_header(const struct ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)&ring->words[position % RING_SIZE / sizeof(uint64_t)];
}

/* The low bits of a header, which tell it from what an earlier lap left there. */
static inline uint16_t ring_stamp(uint64_t position)
{
    return (uint16_t)(position / RING_SIZE + 1);
}

static inline uint64_t ring_footprint(uint64_t length)
{
    return (RING_HEADER + length + LINE - 1) / LINE * LINE;
}

/* Prefetches for writing the line `ahead` bytes past the next one. */
static inline void ring_prepare(const struct ring_end *writer, uint64_t ahead)
{
    const void *const line = ring_header(writer->ring, writer->position + ahead);
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(line)); /* the built-in would only fetch it for reading */
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline bool ring_fits(const struct ring_end *writer, size_t length)
{
    return length <= FRAGMENT_MAX && writer->position + ring_footprint(length) <= writer->limit;
}

/* Adds a fragment that fits, and writes only its first `filled` bytes. */
static inline void ring_add(struct ring_end *writer, uint32_t label, uint64_t tag,
                            const struct iovec *parts, size_t filled, size_t length)
{
    const uint64_t position = writer->position, end = position + ring_footprint(length);
    _Atomic uint64_t *const header = ring_header(writer->ring, position);
    /* Clear stale data that would pass for the next header. Always clearing costs a cache miss. */
    _Atomic uint64_t *const next = ring_header(writer->ring, end);
    if ((uint16_t)atomic_load_explicit(next, memory_order_relaxed) == ring_stamp(end))
        atomic_store_explicit(next, (uint16_t)~ring_stamp(end), memory_order_relaxed);
    writer->position = end;
    if (filled > 0)
        gather((uint8_t *)(header + 2), parts, filled);
    atomic_store_explicit(header + 1, tag, memory_order_relaxed);
    /* A locked store would be slower: the reader could take the cache line back before it. */
    atomic_store_explicit(header, (uint64_t)label << 32 | length << 16 | ring_stamp(position),
                          memory_order_release);
}

/* The same with all its bytes. The caller needs a fence before it looks at `asleep`. */
static inline void ring_put(struct ring_end *writer, uint32_t label, uint64_t tag,
                            const struct iovec *parts, size_t length)
{
    ring_add(writer, label, tag, parts, length, length);
}

static inline bool ring_has_fragment(const struct ring *ring, uint64_t position)
{
    return (uint16_t)atomic_load(ring_header(ring, position)) == ring_stamp(position);
}

/* Whether there is a next fragment. If so, check it with ring_holds() before reading it. */
static inline bool ring_peek(const struct ring_end *reader, struct fragment *fragment)
{
    const _Atomic uint64_t *const at = ring_header(reader->ring, reader->position);
    const uint64_t header = atomic_load(at);
    if ((uint16_t)header != ring_stamp(reader->position))
        return false;
    *fragment = (struct fragment){(const void *)(at + 2),
                                  atomic_load_explicit(at + 1, memory_order_relaxed),
                                  (uint32_t)(header >> 32), (uint16_t)(header >> 16)};
    return true;
}

static inline bool ring_holds(const struct ring_end *reader, uint32_t length)
{
    return length <= FRAGMENT_MAX &&
           reader->position % RING_SIZE + RING_HEADER + length <= RING_SIZE;
}

/* Whether the reader has gone far enough to give the writer more room, by ring_publish(). */
static inline bool ring_owes_room(const struct ring_end *reader)
{
    return reader->position - reader->consumed >= RING_SIZE / 4;
}

static inline void ring_publish(struct ring_end *reader)
{
    reader->consumed = reader->position;
    atomic_store(&reader->ring->consumed, reader->consumed);
}
