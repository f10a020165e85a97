/* Reading our segment, and assigning its fastboxes to the peers that keep the FIFO busy. A link's
 * bytes stay in order when it switches: a cell says how many ring fragments precede it, and the
 * FIFO is emptied before the first fragment of a ring is read. */
#include <string.h>

#include "shm.h"

enum { BUSY_CELLS = 16, BATCH = 8 };
#define RECALL_AFTER (10 * MILLISECOND)

/* The core parses only a private copy, which no peer can change after it has been checked. */
NOINLINE static void deliver(struct shm *shm, struct shm_link *link, const uint8_t *bytes,
                             size_t length)
{
    const struct weft_core *const core = shm->core;
    /* A long fragment probably starts a large frame. Deliver its head first, so that the core can
     * say where the payload belongs. */
    if (length > FRAGMENT_MAX / 2 && link->state == LINK_OPEN &&
        !core->place(&link->link).iov_len) {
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

NOINLINE static void notify_of_room(const struct shm *shm, const struct shm_link *link)
{
    _Atomic uint32_t *const wanted = &local_slot(shm, link)->wants_room;
    if (atomic_load(wanted) && atomic_exchange(wanted, false))
        send_doorbell(link);
}

static void notify_waiters(const struct shm *shm)
{
    _Atomic uint32_t *const waiters = &shm->segment->fifo.has_waiters;
    if (!atomic_load(waiters) || !atomic_exchange(waiters, false))
        return;
    for (uint32_t i = 0; i < shm->slots_used; i++)
        if (shm->links[i] && shm->links[i]->hello_sent)
            notify_of_room(shm, shm->links[i]);
}

/* ---- Fastboxes ---- */

static uint32_t bit_of(const struct shm *shm, const struct fastbox *fastbox)
{
    return UINT32_C(1) << (fastbox - shm->fastboxes);
}

static void finish_fragment(struct shm *shm, struct fastbox *fastbox, uint32_t length)
{
    fastbox->link->fragments_received++;
    fastbox->last_used = shm->now;
    if (ring_consume(&fastbox->reader, length))
        notify_of_room(shm, fastbox->link);
}

static bool read_fragment(struct shm *shm, struct fastbox *fastbox, uint32_t length)
{
    struct shm_link *const link = fastbox->link;
    const void *const bytes = ring_fragment(&fastbox->reader, length);
    if (!bytes) {
        shm->polled &= ~bit_of(shm, fastbox);
        shm_link_corrupt(shm, link);
        return false;
    }
    deliver(shm, link, bytes, length);
    finish_fragment(shm, fastbox, length);
    return true;
}

static void assign(struct shm *shm, struct fastbox *fastbox, struct shm_link *link)
{
    const uint32_t index = (uint32_t)(fastbox - shm->fastboxes);
    *fastbox = (struct fastbox){{.ring = &shm->segment->rings[index]}, link, shm->now};
    memset(fastbox->reader.ring, 0, sizeof(struct ring));
    link->fastbox = fastbox;
    shm->polled |= bit_of(shm, fastbox);
    atomic_store(&local_slot(shm, link)->ring, index + 1);
}

/* Assigns a free fastbox. If there is none, recalls the idlest, for the next busy peer to get. */
static void find_fastbox(struct shm *shm, struct shm_link *link)
{
    struct fastbox *idlest = NULL;
    for (struct fastbox *fastbox = shm->fastboxes; fastbox < shm->fastboxes + RINGS; fastbox++) {
        if (!fastbox->link) {
            assign(shm, fastbox, link);
            return;
        }
        if (!fastbox->recalled && (!idlest || fastbox->last_used < idlest->last_used))
            idlest = fastbox;
    }
    if (idlest && idlest->last_used + RECALL_AFTER < shm->now) {
        idlest->recalled = true;
        atomic_store(&local_slot(shm, idlest->link)->ring, RING_RECALLED);
        send_doorbell(idlest->link);
    }
}

/* ---- The FIFO ---- */

static bool catch_up(struct shm *shm, struct shm_link *link, uint32_t fragments)
{
    while (link->fragments_received != fragments)
        if (!link->fastbox || !read_fragment(shm, link->fastbox, ring_peek(&link->fastbox->reader)))
            return false;
    return true;
}

static bool read_cell(struct shm *shm, uint32_t index)
{
    struct fifo *const fifo = &shm->segment->fifo;
    struct cell *const cell = &fifo->cells[index];
    const uint32_t slot = atomic_load_explicit(&fifo->owners[index], memory_order_relaxed);
    const uint32_t length = atomic_load_explicit(&cell->length, memory_order_relaxed);
    const uint32_t after = atomic_load_explicit(&cell->after, memory_order_relaxed);
    struct shm_link *const link = slot > 0 && slot <= SLOTS ? shm->links[slot - 1] : NULL;
    if (!link || link->state > LINK_OPEN)
        return link != NULL;
    if (link->state != LINK_OPEN || length > CELL_BYTES || !catch_up(shm, link, after)) {
        shm_link_corrupt(shm, link);
        return true;
    }
    deliver(shm, link, cell->bytes, length);
    if (!link->fastbox && !link->ended && ++link->cells_received % BUSY_CELLS == 0)
        find_fastbox(shm, link);
    return true;
}

/* After corruption in the FIFO, there is no telling which link has lost bytes. */
static void drop_all_links(struct shm *shm)
{
    for (uint32_t i = 0; i < shm->slots_used; i++)
        if (shm->links[i] && shm->links[i]->hello_sent)
            shm_link_corrupt(shm, shm->links[i]);
}

NOINLINE static void read_fifo(struct shm *shm)
{
    uint32_t indices[CELLS];
    int count = fifo_take(&shm->segment->fifo, indices);
    if (count < 0)
        drop_all_links(shm);
    while (count-- > 0) {
        if (!read_cell(shm, indices[count]))
            drop_all_links(shm);
        fifo_release(&shm->segment->fifo, indices[count]);
    }
    notify_waiters(shm);
}

/* ---- Polling ---- */

NOINLINE static void read_ring(struct shm *shm, struct fastbox *fastbox, uint32_t most)
{
    if (fastbox->reader.position == 0)
        read_fifo(shm);
    for (uint32_t length; most-- > 0 && (length = ring_peek(&fastbox->reader));)
        if (!read_fragment(shm, fastbox, length))
            return;
}

static bool is_line(const struct fastbox *fastbox, uint32_t length)
{
    return length - 1 < LINE_BYTES && fastbox->reader.position > 0 &&
           fastbox->link->state == LINK_OPEN;
}

static void read_line(struct shm *shm, struct fastbox *fastbox, uint32_t length)
{
    memcpy(shm->staging,
           (const void *)(ring_header(fastbox->reader.ring, fastbox->reader.position) + 1),
           LINE_BYTES);
    shm->core->received(&fastbox->link->link, shm->staging, length);
    finish_fragment(shm, fastbox, length);
}

/* Reads only a few fragments, so that the caller works on the start of a stream while the sender
 * writes the rest. */
static void poll_fastbox(struct shm *shm, struct fastbox *fastbox, uint32_t length)
{
    for (uint32_t lines = 0; is_line(fastbox, length);) {
        read_line(shm, fastbox, length);
        if (++lines == BATCH)
            return;
        length = ring_peek(&fastbox->reader);
    }
    /* A single short message is often answered, so prefetch the line for the answer while the
     * caller works. Any sooner, and the peer's polling would take that line back. */
    if (length == 0)
        ring_prepare(&fastbox->link->writer, 0);
    else
        read_ring(shm, fastbox, BATCH);
}

bool segment_read(struct shm *shm)
{
    bool worked = atomic_load_explicit(&shm->segment->fifo.newest, memory_order_relaxed);
    if (worked)
        read_fifo(shm);
    for (uint32_t left = shm->polled; left; left &= left - 1) {
        struct fastbox *const fastbox = &shm->fastboxes[__builtin_ctz(left)];
        const uint32_t length = ring_peek(&fastbox->reader);
        if (length == 0)
            continue;
        worked = true;
        poll_fastbox(shm, fastbox, length);
    }
    return worked;
}

bool segment_is_empty(const struct shm *shm)
{
    for (uint32_t left = shm->polled; left; left &= left - 1)
        if (ring_peek(&shm->fastboxes[__builtin_ctz(left)].reader))
            return false;
    return atomic_load(&shm->segment->fifo.newest) == 0;
}

static void reclaim_fastbox(struct shm *shm, struct fastbox *fastbox)
{
    read_ring(shm, fastbox, RING_SIZE / LINE);
    shm->polled &= ~bit_of(shm, fastbox);
    fastbox->link->fastbox = NULL;
    fastbox->link = NULL;
}

void fastbox_check_recall(struct shm *shm, struct shm_link *link)
{
    if (link->fastbox && link->fastbox->recalled &&
        atomic_load(&local_slot(shm, link)->ring) == RING_NONE)
        reclaim_fastbox(shm, link->fastbox);
}

void segment_release_link(struct shm *shm, struct shm_link *link)
{
    read_fifo(shm);
    if (link->fastbox)
        reclaim_fastbox(shm, link->fastbox);
    fifo_reclaim(&shm->segment->fifo, link->number);
    notify_waiters(shm);
}
