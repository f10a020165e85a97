/* Reading our segment, and assigning its fastboxes to the peers that keep the FIFO busy. A link's
 * bytes stay in order when it switches: a cell says how many ring fragments precede it, and the
 * FIFO is emptied before the first fragment of a ring is read. */
#include <string.h>
#include <sys/param.h>

#include "shm.h"

enum { BUSY_CELLS = 16, BATCH = 8 };
#define RECALL_AFTER (10 * MILLISECOND)

/* The core parses frames only in a private copy, which no peer can change once it is checked. */
static void deliver_bytes(struct shm *shm, struct shm_link *link, const uint8_t *bytes,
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
        copy_bytes(place.iov_base, bytes, step);
        core->landed(&link->link, step);
        bytes += step;
        length -= step;
    }
    if (length == 0 || link->state != LINK_OPEN)
        return;
    copy_bytes(shm->staging, bytes, length);
    core->received(&link->link, shm->staging, length);
}

static struct weft_message message_of(struct shm_link *link, const struct fragment *fragment)
{
    return (struct weft_message){&link->link, fragment->data, fragment->tag, fragment->label,
                                 fragment->length};
}

static bool is_message_label(uint32_t label)
{
    return label != LABEL_STREAM && label != LABEL_PADDING;
}

static bool is_message(const struct shm_link *link, const struct fragment *fragment)
{
    return is_message_label(fragment->label) && link->state == LINK_OPEN;
}

NOINLINE static void deliver(struct shm *shm, struct shm_link *link,
                             const struct fragment *fragment)
{
    const struct weft_message message = message_of(link, fragment);
    if (fragment->label == LABEL_STREAM)
        deliver_bytes(shm, link, fragment->data, fragment->length);
    else if (is_message(link, fragment))
        shm->core->message(&message);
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

/* Leaves its `next` intact, since the caller may be iterating over the list. */
static void stop_polling(struct shm *shm, const struct fastbox *fastbox)
{
    struct fastbox **at = &shm->polled;
    while (*at && *at != fastbox)
        at = &(*at)->next;
    if (*at)
        *at = fastbox->next;
}

static bool is_pinned(const struct shm *shm, const struct fastbox *fastbox)
{
    const struct ring *const ring = &shm->segment->rings[fastbox - shm->fastboxes];
    return (uintptr_t)shm->core->pinned - (uintptr_t)ring < sizeof *ring;
}

static void recall(struct shm *shm, struct fastbox *fastbox)
{
    if (fastbox->recalled)
        return;
    fastbox->recalled = true;
    atomic_store(&local_slot(shm, fastbox->link)->ring, RING_RECALLED);
    if (!fastbox->link->ended)
        send_doorbell(fastbox->link);
}

/* While a handler reads the ring, it must not be written over. The handler may be waiting for later
 * messages, so the sender is moved to the FIFO. */
NOINLINE static void give_room(struct shm *shm, struct fastbox *fastbox)
{
    if (is_pinned(shm, fastbox)) {
        recall(shm, fastbox);
        return;
    }
    ring_publish(&fastbox->reader);
    notify_of_room(shm, fastbox->link);
}

static void step_past(const struct shm *shm, struct fastbox *fastbox, uint32_t length)
{
    fastbox->reader.position += ring_footprint(length);
    fastbox->link->fragments_received++;
    fastbox->last_used = shm->now;
}

/* False if there is none, or it is corrupt. */
static bool read_fragment(struct shm *shm, struct fastbox *fastbox)
{
    struct fragment fragment;
    if (!ring_peek(&fastbox->reader, &fragment))
        return false;
    if (!ring_holds(&fastbox->reader, fragment.length)) {
        stop_polling(shm, fastbox);
        shm_link_corrupt(shm, fastbox->link);
        return false;
    }
    deliver(shm, fastbox->link, &fragment);
    step_past(shm, fastbox, fragment.length);
    if (ring_owes_room(&fastbox->reader))
        give_room(shm, fastbox);
    return true;
}

static void assign(struct shm *shm, struct fastbox *fastbox, struct shm_link *link)
{
    const uint32_t index = (uint32_t)(fastbox - shm->fastboxes);
    *fastbox = (struct fastbox){{.ring = &shm->segment->rings[index]}, link, shm->polled, shm->now};
    ring_clear(fastbox->reader.ring);
    link->fastbox = fastbox;
    shm->polled = fastbox;
    atomic_store(&local_slot(shm, link)->ring, index + 1);
}

/* Assigns a free fastbox. If there is none, recalls the idlest, for the next busy peer to get. */
static void find_fastbox(struct shm *shm, struct shm_link *link)
{
    struct fastbox *idlest = NULL;
    for (struct fastbox *fastbox = shm->fastboxes; fastbox < shm->fastboxes + RINGS; fastbox++) {
        if (is_pinned(shm, fastbox))
            continue;
        if (!fastbox->link) {
            assign(shm, fastbox, link);
            return;
        }
        if (!fastbox->recalled && (!idlest || fastbox->last_used < idlest->last_used))
            idlest = fastbox;
    }
    if (idlest && idlest->last_used + RECALL_AFTER < shm->now)
        recall(shm, idlest);
}

/* ---- The FIFO ---- */

static bool catch_up(struct shm *shm, struct shm_link *link, uint32_t fragments)
{
    while (link->fragments_received != fragments)
        if (!link->fastbox || !read_fragment(shm, link->fastbox))
            return false;
    return true;
}

static bool read_cell(struct shm *shm, uint32_t index)
{
    struct fifo *const fifo = &shm->segment->fifo;
    struct cell *const cell = &fifo->cells[index];
    const uint32_t slot = atomic_load_explicit(&fifo->owners[index], memory_order_relaxed);
    const struct fragment fragment = {cell->bytes,
                                      atomic_load_explicit(&cell->tag, memory_order_relaxed),
                                      atomic_load_explicit(&cell->label, memory_order_relaxed),
                                      atomic_load_explicit(&cell->length, memory_order_relaxed)};
    const uint32_t after = atomic_load_explicit(&cell->after, memory_order_relaxed);
    struct shm_link *const link = slot > 0 && slot <= SLOTS ? shm->links[slot - 1] : NULL;
    if (link && link->state == LINK_AUTHENTICATED)
        shm_link_set_up(shm, link); /* the cell has overtaken the last packet */
    if (!link || link->state > LINK_OPEN)
        return link != NULL;
    if (link->state != LINK_OPEN || fragment.length > CELL_BYTES || !catch_up(shm, link, after)) {
        shm_link_corrupt(shm, link);
        return true;
    }
    deliver(shm, link, &fragment);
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
    while (most-- > 0 && read_fragment(shm, fastbox)) {
    }
}

static bool has_fragment(const struct fastbox *fastbox)
{
    return ring_has_fragment(fastbox->reader.ring, fastbox->reader.position);
}

/* Reads only a few fragments, so that the caller works on the start of a stream while the sender
 * writes the rest. */
bool segment_read(struct shm *shm)
{
    bool worked = atomic_load_explicit(&shm->segment->fifo.newest, memory_order_relaxed);
    if (worked)
        read_fifo(shm);
    for (struct fastbox *fastbox = shm->polled; fastbox; fastbox = fastbox->next) {
        if (!has_fragment(fastbox))
            continue;
        worked = true;
        read_ring(shm, fastbox, BATCH);
    }
    return worked;
}

static enum weft_peeked take_message(struct shm *shm, struct fastbox *fastbox,
                                     const struct fragment *fragment, struct weft_message *message)
{
    struct shm_link *const link = fastbox->link;
    const uint64_t size = ring_footprint(fragment->length);
    *message = message_of(link, fragment);
    step_past(shm, fastbox, fragment->length);
    /* Prefetch the rest of this message. In a stream, also prefetch the next. If we were waiting
     * for this one, a reply is likelier, so prefetch the reply's lines for writing instead. */
    const uint64_t like_this = MIN(size, PREFETCH_MAX);
    const bool answered = shm->caught_up && link->writer.ring;
    for (uint64_t ahead = LINE; ahead < (answered ? like_this : 2 * like_this); ahead += LINE)
        __builtin_prefetch((const char *)fragment->data + ahead);
    for (uint64_t ahead = 0; answered && ahead < like_this; ahead += LINE)
        ring_prepare(&link->writer, ahead);
    shm->caught_up = false;
    return WEFT_PEEK_MESSAGE;
}

/* Makes the checks that shm_peek() skips below the reader's limit, and advances that limit. */
NOINLINE static enum weft_peeked take_slowly(struct shm *shm, struct fastbox *fastbox,
                                             struct weft_message *message)
{
    struct ring_end *const reader = &fastbox->reader;
    struct fragment fragment;
    if (!ring_peek(reader, &fragment) || !is_message(fastbox->link, &fragment) ||
        !ring_holds(reader, fragment.length) || reader->position == 0)
        return WEFT_PEEK_OTHER;
    if (ring_owes_room(reader))
        give_room(shm, fastbox);
    reader->limit = MIN(reader->consumed + RING_SIZE / 4, (reader->position | (RING_SIZE - 1)) + 1);
    return take_message(shm, fastbox, &fragment, message);
}

FLATTEN enum weft_peeked shm_peek(void *self, struct weft_message *message)
{
    struct shm *const shm = self;
    for (struct fastbox *fastbox = shm->polled; fastbox; fastbox = fastbox->next) {
        struct fragment fragment;
        if (!ring_peek(&fastbox->reader, &fragment))
            continue;
        if (LIKELY(is_message_label(fragment.label) &&
                   fastbox->reader.position + ring_footprint(fragment.length) <=
                       fastbox->reader.limit))
            return take_message(shm, fastbox, &fragment, message);
        return take_slowly(shm, fastbox, message);
    }
    shm->caught_up = true;
    const bool has_work =
        !list_empty(&shm->copies) || !list_empty(&shm->blocked) || shm->sockets_busy ||
        (shm->segment && atomic_load_explicit(&shm->segment->fifo.newest, memory_order_relaxed));
    return has_work ? WEFT_PEEK_OTHER : WEFT_PEEK_NOTHING;
}

bool segment_is_empty(const struct shm *shm)
{
    for (const struct fastbox *fastbox = shm->polled; fastbox; fastbox = fastbox->next)
        if (has_fragment(fastbox))
            return false;
    return atomic_load(&shm->segment->fifo.newest) == 0;
}

static void reclaim_fastbox(struct shm *shm, struct fastbox *fastbox)
{
    read_ring(shm, fastbox, RING_SIZE / LINE);
    stop_polling(shm, fastbox);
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
