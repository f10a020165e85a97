/* An inbox: the memory in which one endpoint receives from all its local peers. They can all write
 * to all of it, and may stop or die at any instruction, so it has no locks and is never trusted.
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
    INBOX_VERSION = 1,
    LINE = 64,
    SEATS = 1024,
    CELLS = 256,
    CELL_BYTES = 1012,
    RINGS = 8,
    RING_SIZE = 64 << 10,
    RING_HEADER = 8,
    LINE_BYTES = LINE - RING_HEADER, /* of a piece that takes one line */
    PIECE_MAX = RING_SIZE / 4 - RING_HEADER,
    EXPOSURES = 4096,
};

/* Besides these, a seat's `ring` may be the number of a ring, from 1. The receiver lends and
 * recalls; only the sender answers a recall, once it has stopped writing. */
enum { RING_NONE = 0, RING_RECALLED = RINGS + 1 };

/* What the receiver shares with the sender of one link. Seats are numbered from 1. */
struct seat {
    alignas(LINE) _Atomic uint32_t ring;
    _Atomic uint32_t wants_room; /* the sender sleeps until there is some */
    _Atomic uint32_t aborted;
    _Atomic uint64_t writing; /* the serial of the exposure that the sender is writing to, or 0 */
    struct {
        _Atomic uintptr_t base;
        _Atomic size_t length;
    } target; /* the iovec that the kernel reads for that write */
};

/* A sender claims any free cell, fills it, and pushes it on a stack in one step. One that stops
 * halfway is thus in nobody's way. Cells are numbered from 1. */
struct cell {
    alignas(LINE) _Atomic uint32_t older;
    _Atomic uint32_t length;
    _Atomic uint32_t after; /* how many pieces its link had sent through rings before it */
    uint8_t bytes[CELL_BYTES];
};

struct queue {
    alignas(LINE) _Atomic uint32_t newest;
    alignas(LINE) _Atomic uint32_t crowded;       /* some seat wants room here */
    alignas(LINE) _Atomic uint32_t owners[CELLS]; /* a seat, or 0 */
    struct cell cells[CELLS];
};

/* One sender's pieces. Each starts a line with a header of its position and length, so a small
 * one and the news of it are a single cache miss. None wraps around. */
struct ring {
    alignas(2 * LINE) _Atomic uint64_t consumed;
    alignas(2 * LINE) _Atomic uint64_t words[RING_SIZE / sizeof(uint64_t)];
};

struct inbox {
    alignas(2 * LINE) _Atomic uint64_t asleep; /* the number of the receiver's nap, or 0 */
    alignas(2 * LINE) struct queue queue;
    struct ring rings[RINGS];
    struct seat seats[SEATS];
    _Atomic uint64_t exposures[EXPOSURES]; /* the serial of each that stands, or 0 */
};
_Static_assert(sizeof(struct inbox) < 1 << 20, "a rank shares less than 1 MiB");

/* queue.c */
/* Returns how many bytes it took, or 0 if no cell is free. `hint` is the sender's to keep. */
size_t queue_push(struct queue *queue, uint32_t seat, uint32_t *hint, uint32_t after,
                  const void *bytes, size_t length);
bool queue_has_room(struct queue *queue);
/* Takes all pushed cells, and writes their indices, newest first. Returns -1 if it is corrupt. */
int queue_take(struct queue *queue, uint32_t indices[CELLS]);
void queue_release(struct queue *queue, uint32_t index);
/* Frees what a sender that is gone had claimed. What it had pushed must have been taken. */
void queue_reclaim(struct queue *queue, uint32_t seat);

/* ring.c */
/* What the reader or the writer keeps to itself. */
struct ring_end {
    struct ring *ring;
    uint64_t position;
    uint64_t consumed; /* as last published or seen */
};

/* Returns the bytes free, which are more than RING_SIZE if it is corrupt. */
uint64_t ring_room(struct ring_end *writer);
/* Returns how many bytes it took, or 0 if it is full or corrupt. */
size_t ring_write(struct ring_end *writer, const void *bytes, size_t length);
/* A shortcut for a small frame, which takes all or nothing. */
bool ring_write_line(struct ring_end *writer, const void *bytes, size_t length);
/* Returns the bytes of the piece that ring_peek() found, or NULL if its length is impossible. */
const void *ring_piece(const struct ring_end *reader, uint32_t length);
/* Steps past that piece, and says whether the writer has been given more room. */
bool ring_consume(struct ring_end *reader, uint32_t length);

static inline _Atomic uint64_t *ring_header(const struct ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)&ring->words[position % RING_SIZE / sizeof(uint64_t)];
}

static inline uint32_t ring_stamp(uint64_t position)
{
    return (uint32_t)(position / LINE);
}

/* Starts to fetch a line for writing, so many bytes past the next, if there is a ring. */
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

/* The length of the next piece, or 0 if there is none yet. */
static inline uint32_t ring_peek(const struct ring_end *reader)
{
    const uint64_t header = atomic_load(ring_header(reader->ring, reader->position));
    return header >> 32 == ring_stamp(reader->position) ? (uint32_t)header : 0;
}
