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

enum {
    SEGMENT_VERSION = 1,
    LINE = 64,
    SLOTS = 1024,
    CELLS = 256,
    CELL_BYTES = 1012,
    RINGS = 8,
    RING_SIZE = 64 << 10,
    RING_HEADER = 8,
    LINE_BYTES = LINE - RING_HEADER, /* of a fragment that takes one line */
    FRAGMENT_MAX = RING_SIZE / 4 - RING_HEADER,
    REGISTRATIONS = 4096,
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
    } target; /* the iovec that the kernel reads for that write */
};

/* A sender claims any free cell, fills it, and then pushes it on a stack in one step, so one that
 * stops halfway blocks nobody. The receiver reverses the stack. Cells are numbered from 1. */
struct cell {
    alignas(LINE) _Atomic uint32_t older;
    _Atomic uint32_t length;
    _Atomic uint32_t after; /* how many fragments the link had sent through rings before this */
    uint8_t bytes[CELL_BYTES];
};

struct fifo {
    alignas(LINE) _Atomic uint32_t newest;
    alignas(LINE) _Atomic uint32_t has_waiters;   /* some slot has `wants_room` set */
    alignas(LINE) _Atomic uint32_t owners[CELLS]; /* a slot, or 0 */
    struct cell cells[CELLS];
};

/* A fastbox's ring. Each fragment starts a cache line with a header of its position and length, so
 * a small one costs the reader a single cache miss. No fragment wraps around. */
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
/* Returns how many bytes it took, or 0 if no cell is free. `hint` is where the search starts. */
size_t fifo_push(struct fifo *fifo, uint32_t slot, uint32_t *hint, uint32_t after,
                 const void *bytes, size_t length);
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
    uint64_t consumed; /* as last published or seen */
};

/* Returns the free bytes, or more than RING_SIZE if the ring is corrupt. */
uint64_t ring_room(struct ring_end *writer);
/* Returns how many bytes it took, or 0 if it is full or corrupt. */
size_t ring_write(struct ring_end *writer, const void *bytes, size_t length);
/* A shortcut for a small frame, which takes all or nothing. */
bool ring_write_line(struct ring_end *writer, const void *bytes, size_t length);
/* Returns the bytes of the fragment that ring_peek() found, or NULL if its length is impossible. */
const void *ring_fragment(const struct ring_end *reader, uint32_t length);
/* Steps past that fragment, and says whether the writer has been given more room. */
bool ring_consume(struct ring_end *reader, uint32_t length);

static inline _Atomic uint64_t *ring_header(const struct ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)&ring->words[position % RING_SIZE / sizeof(uint64_t)];
}

static inline uint32_t ring_stamp(uint64_t position)
{
    return (uint32_t)(position / LINE);
}

/* Prefetches for writing the line `ahead` bytes past the next one, if there is a ring. */
static inline void ring_prepare(const struct ring_end *writer, uint64_t ahead)
{
    if (!writer->ring)
        return;
    const void *const line = ring_header(writer->ring, writer->position + ahead);
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(line)); /* the built-in would only fetch it for reading */
#else
    __builtin_prefetch(line, 1);
#endif
}

/* The length of the next fragment, or 0 if there is none yet. */
static inline uint32_t ring_peek(const struct ring_end *reader)
{
    const uint64_t header = atomic_load(ring_header(reader->ring, reader->position));
    return header >> 32 == ring_stamp(reader->position) ? (uint32_t)header : 0;
}
