/* Reading our inbox, and lending its rings to the peers that keep the queue busy. A link's bytes
 * stay in order as it moves: a cell says how many pieces of rings precede it, and the queue is
 * emptied before the first piece of a ring is read. */
#include <string.h>

#include "shm.h"

enum { BUSY_CELLS = 16, TURN = 8 };
#define IDLE_LOAN (10 * MILLISECOND)

/* The core parses only a private copy, which no peer can change after it has been checked. */
NOINLINE static void deliver(struct shm *shm, struct shm_link *link, const uint8_t *bytes,
                             size_t length)
{
    const struct weft_core *const core = shm->core;
    /* A full piece most likely starts a longer frame, for which the core has a place of its own. */
    if (length > PIECE_MAX / 2 && link->state == LINK_OPEN && !core->place(&link->link).iov_len) {
        memcpy(shm->staging, bytes, LINE);
        core->received(&link->link, shm->staging, LINE);
        bytes += LINE;
        length -= LINE;
    }
    while (length > LINE && link->state == LINK_OPEN) {
        const struct iovec place = core->place(&link->link);
        const size_t step = place.iov_len < length ? place.iov_len : length;
        if (step == 0)
            break;
        memcpy(place.iov_base, bytes, step);
        core->landed(&link->link, step);
        bytes += step;
        length -= step;
    }
    if (length == 0 || link->state != LINK_OPEN)
        return;
    memcpy(shm->staging, bytes, length);
    core->received(&link->link, shm->staging, length);
}

NOINLINE static void offer_room(const struct shm *shm, const struct shm_link *link)
{
    _Atomic uint32_t *const wanted = &seat_here(shm, link)->wants_room;
    if (atomic_load(wanted) && atomic_exchange(wanted, false))
        shm_link_poke(link);
}

static void offer_cells(const struct shm *shm)
{
    _Atomic uint32_t *const crowded = &shm->inbox->queue.crowded;
    if (!atomic_load(crowded) || !atomic_exchange(crowded, false))
        return;
    for (uint32_t i = 0; i < shm->seats_used; i++)
        if (shm->links[i] && shm->links[i]->greeted)
            offer_room(shm, shm->links[i]);
}

/* ---- Rings ---- */

static uint32_t bit_of(const struct shm *shm, const struct loan *loan)
{
    return UINT32_C(1) << (loan - shm->loans);
}

static void finish_piece(struct shm *shm, struct loan *loan, uint32_t length)
{
    loan->link->pieces_received++;
    loan->last_used = shm->now;
    if (ring_consume(&loan->reader, length))
        offer_room(shm, loan->link);
}

static bool read_piece(struct shm *shm, struct loan *loan, uint32_t length)
{
    struct shm_link *const link = loan->link;
    const void *const bytes = ring_piece(&loan->reader, length);
    if (!bytes) {
        shm->polled &= ~bit_of(shm, loan);
        shm_link_corrupt(shm, link);
        return false;
    }
    deliver(shm, link, bytes, length);
    finish_piece(shm, loan, length);
    return true;
}

static void lend(struct shm *shm, struct loan *loan, struct shm_link *link)
{
    const uint32_t index = (uint32_t)(loan - shm->loans);
    *loan = (struct loan){{.ring = &shm->inbox->rings[index]}, link, shm->now};
    memset(loan->reader.ring, 0, sizeof(struct ring));
    link->loan = loan;
    shm->polled |= bit_of(shm, loan);
    atomic_store(&seat_here(shm, link)->ring, index + 1);
}

/* Lends a free ring, or else recalls the idlest for the next time that a peer proves busy. */
static void find_ring(struct shm *shm, struct shm_link *link)
{
    struct loan *idlest = NULL;
    for (struct loan *loan = shm->loans; loan < shm->loans + RINGS; loan++) {
        if (!loan->link) {
            lend(shm, loan, link);
            return;
        }
        if (!loan->recalled && (!idlest || loan->last_used < idlest->last_used))
            idlest = loan;
    }
    if (idlest && idlest->last_used + IDLE_LOAN < shm->now) {
        idlest->recalled = true;
        atomic_store(&seat_here(shm, idlest->link)->ring, RING_RECALLED);
        shm_link_poke(idlest->link);
    }
}

/* ---- The queue ---- */

static bool catch_up(struct shm *shm, struct shm_link *link, uint32_t pieces)
{
    while (link->pieces_received != pieces)
        if (!link->loan || !read_piece(shm, link->loan, ring_peek(&link->loan->reader)))
            return false;
    return true;
}

static bool read_cell(struct shm *shm, uint32_t index)
{
    struct queue *const queue = &shm->inbox->queue;
    struct cell *const cell = &queue->cells[index];
    const uint32_t seat = atomic_load_explicit(&queue->owners[index], memory_order_relaxed);
    const uint32_t length = atomic_load_explicit(&cell->length, memory_order_relaxed);
    const uint32_t after = atomic_load_explicit(&cell->after, memory_order_relaxed);
    struct shm_link *const link = seat > 0 && seat <= SEATS ? shm->links[seat - 1] : NULL;
    if (!link || link->state > LINK_OPEN)
        return link != NULL;
    if (link->state != LINK_OPEN || length > CELL_BYTES || !catch_up(shm, link, after)) {
        shm_link_corrupt(shm, link);
        return true;
    }
    deliver(shm, link, cell->bytes, length);
    if (!link->loan && !link->ended && ++link->cells_received % BUSY_CELLS == 0)
        find_ring(shm, link);
    return true;
}

/* Nobody can tell whose bytes are missing. */
static void drop_all_links(struct shm *shm)
{
    for (uint32_t i = 0; i < shm->seats_used; i++)
        if (shm->links[i] && shm->links[i]->greeted)
            shm_link_corrupt(shm, shm->links[i]);
}

NOINLINE static void read_queue(struct shm *shm)
{
    uint32_t indices[CELLS];
    int count = queue_take(&shm->inbox->queue, indices);
    if (count < 0)
        drop_all_links(shm);
    while (count-- > 0) {
        if (!read_cell(shm, indices[count]))
            drop_all_links(shm);
        queue_release(&shm->inbox->queue, indices[count]);
    }
    offer_cells(shm);
}

/* ---- Both ---- */

NOINLINE static void read_ring(struct shm *shm, struct loan *loan, uint32_t most)
{
    if (loan->reader.position == 0)
        read_queue(shm);
    for (uint32_t length; most-- > 0 && (length = ring_peek(&loan->reader));)
        if (!read_piece(shm, loan, length))
            return;
}

static bool is_line(const struct loan *loan, uint32_t length)
{
    return length - 1 < LINE_BYTES && loan->reader.position > 0 && loan->link->state == LINK_OPEN;
}

static void read_line(struct shm *shm, struct loan *loan, uint32_t length)
{
    memcpy(shm->staging, (const void *)(ring_header(loan->reader.ring, loan->reader.position) + 1),
           LINE_BYTES);
    shm->core->received(&loan->link->link, shm->staging, length);
    finish_piece(shm, loan, length);
}

/* Turns are short, so that the caller works on the start of a stream while the rest is written. */
static void take_turn(struct shm *shm, struct loan *loan, uint32_t length)
{
    for (uint32_t lines = 0; is_line(loan, length);) {
        read_line(shm, loan, length);
        if (++lines == TURN)
            return;
        length = ring_peek(&loan->reader);
    }
    /* A lone line is often answered, so the line for the answer is fetched while the caller works.
     * Any sooner, and the peer's polling would have taken it back. */
    if (length == 0)
        ring_prepare(&loan->link->writer, 0);
    else
        read_ring(shm, loan, TURN);
}

bool inbox_read(struct shm *shm)
{
    bool worked = atomic_load_explicit(&shm->inbox->queue.newest, memory_order_relaxed);
    if (worked)
        read_queue(shm);
    for (uint32_t left = shm->polled; left; left &= left - 1) {
        struct loan *const loan = &shm->loans[__builtin_ctz(left)];
        const uint32_t length = ring_peek(&loan->reader);
        if (length == 0)
            continue;
        worked = true;
        take_turn(shm, loan, length);
    }
    return worked;
}

bool inbox_is_empty(const struct shm *shm)
{
    for (uint32_t left = shm->polled; left; left &= left - 1)
        if (ring_peek(&shm->loans[__builtin_ctz(left)].reader))
            return false;
    return atomic_load(&shm->inbox->queue.newest) == 0;
}

static void take_back(struct shm *shm, struct loan *loan)
{
    read_ring(shm, loan, RING_SIZE / LINE);
    shm->polled &= ~bit_of(shm, loan);
    loan->link->loan = NULL;
    loan->link = NULL;
}

void loan_review(struct shm *shm, struct shm_link *link)
{
    if (link->loan && link->loan->recalled && atomic_load(&seat_here(shm, link)->ring) == RING_NONE)
        take_back(shm, link->loan);
}

void inbox_vacate(struct shm *shm, struct shm_link *link)
{
    read_queue(shm);
    if (link->loan)
        take_back(shm, link->loan);
    queue_reclaim(&shm->inbox->queue, link->number);
    offer_cells(shm);
}
