/* Writing to a peer's segment: to its FIFO, or to a fastbox while it assigns us one. */
#include "shm.h"

void sender_update_ring(struct shm_link *link)
{
    const uint32_t number = atomic_load(&link->slot->ring);
    if (number == link->ring_number)
        return;
    const bool assigned = number != RING_NONE && number <= RINGS;
    link->ring_number = assigned ? number : RING_NONE;
    link->writer = (struct ring_end){.ring = assigned ? &link->segment->rings[number - 1] : NULL};
    if (!assigned) {
        atomic_store(&link->slot->ring, RING_NONE);
        send_doorbell(link);
    }
}

static bool write_cell(struct shm_link *link, uint32_t label, uint64_t tag,
                       const struct iovec *parts, size_t length)
{
    struct fifo *const fifo = &link->segment->fifo;
    struct cell *const cell = fifo_claim(fifo, link->slot_number, &link->cell_hint);
    if (!cell)
        return false;
    if (length > 0)
        gather(cell->bytes, parts, length);
    fifo_push(fifo, cell, link->fragments_sent,
              (struct fragment){.tag = tag, .label = label, .length = (uint32_t)length});
    return true;
}

static size_t write_fragment(struct shm_link *link, const void *bytes, size_t length)
{
    if (!link->writer.ring) {
        const struct iovec part = {(void *)bytes, length < CELL_BYTES ? length : CELL_BYTES};
        return write_cell(link, LABEL_STREAM, 0, &part, part.iov_len) ? part.iov_len : 0;
    }
    const size_t taken = ring_write(&link->writer, bytes, length);
    link->fragments_sent += taken > 0;
    return taken;
}

static size_t write_part(struct shm_link *link, struct iovec part)
{
    size_t done = 0;
    for (size_t taken = 1; done < part.iov_len && taken > 0; done += taken)
        taken = write_fragment(link, (const char *)part.iov_base + done, part.iov_len - done);
    return done;
}

/* Clears `asleep` only after the doorbell. Otherwise a sender that stopped between the two would
 * keep all the others from waking the receiver. */
NOINLINE static void wake_sleeper(const struct shm_link *link, uint64_t generation)
{
    if (send_doorbell(link))
        atomic_compare_exchange_strong(&link->segment->asleep, &generation, 0);
}

static void wake(const struct shm_link *link)
{
    const uint64_t generation = atomic_load(&link->segment->asleep);
    if (generation)
        wake_sleeper(link, generation);
}

/* ThreadSanitizer ignores fences. This one orders only the load of `asleep`. */
#if defined __SANITIZE_THREAD__ && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wtsan"
#endif

static void fence_and_wake(const struct shm_link *link)
{
    atomic_thread_fence(memory_order_seq_cst);
    wake(link);
}

static bool has_room(struct shm_link *link)
{
    if (link->state != LINK_OPEN)
        return false;
    sender_update_ring(link);
    return link->writer.ring ? ring_room(&link->writer) > 0 : fifo_has_room(&link->segment->fifo);
}

bool sender_arm(struct shm_link *link)
{
    if (link->state != LINK_OPEN)
        return true;
    atomic_store(&link->slot->wants_room, true);
    atomic_store(&link->segment->fifo.has_waiters, true);
    if (has_room(link))
        return false;
    /* Whoever filled the FIFO may have stopped before it woke the receiver. */
    if (!link->writer.ring)
        wake(link);
    return true;
}

NOINLINE static void block(struct shm *shm, struct shm_link *link)
{
    if (list_linked(&link->blocked_node) || link->state > LINK_OPEN)
        return;
    /* At the front, so that senders_resume() does not meet the link twice in one pass. */
    list_append(shm->blocked.next, &link->blocked_node);
    if (shm->armed && !sender_arm(link))
        shm->core->progress_by(shm->core, 0);
}

NOINLINE static size_t send_packets(const struct shm_link *link, const struct iovec *parts,
                                    size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count && packet_send(link, parts[i].iov_base, parts[i].iov_len); i++)
        total += parts[i].iov_len;
    return total;
}

size_t shm_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags)
{
    (void)flags;
    struct shm_link *const link = (struct shm_link *)handle;
    size_t total = 0;
    bool whole = link->state == LINK_OPEN;
    if (whole)
        sender_update_ring(link);
    else if (link->state == LINK_HANDSHAKE)
        return send_packets(link, parts, count);
    for (size_t i = 0; i < count && whole; i++) {
        const size_t taken = write_part(link, parts[i]);
        total += taken;
        whole = taken == parts[i].iov_len;
    }
    if (total > 0)
        fence_and_wake(link);
    if (!whole)
        block(self, link);
    return total;
}

static bool inject_into_ring(struct shm_link *link, uint32_t label, uint64_t tag,
                             const struct iovec *parts, size_t length)
{
    ring_put(&link->writer, label, tag, parts, length);
    link->fragments_sent++;
    /* The fence stalls until we own every line written, so fetch the next message's lines
     * meanwhile. Skip its first line: the reader polls that, and would take it back. */
    const uint64_t size = ring_footprint(length < PREFETCH_MAX ? length : PREFETCH_MAX);
    for (uint64_t ahead = LINE; ahead <= size + LINE; ahead += LINE)
        ring_prepare(&link->writer, ahead);
    fence_and_wake(link);
    return true;
}

NOINLINE static bool inject_slowly(struct shm_link *link, uint32_t label, uint64_t tag,
                                   const struct iovec *parts, size_t length)
{
    if (link->state != LINK_OPEN)
        return false;
    sender_update_ring(link);
    if (link->writer.ring)
        return ring_make_room(&link->writer, length, &link->fragments_sent) &&
               inject_into_ring(link, label, tag, parts, length);
    if (length > CELL_BYTES || !write_cell(link, label, tag, parts, length))
        return false;
    wake(link);
    return true;
}

/* A recall comes with a doorbell, so the short path need not check for one. A link that has no
 * ring, or is not open, has no room. */
FLATTEN bool shm_inject(struct weft_link *handle, uint32_t label, uint64_t tag,
                        const struct iovec *parts, size_t length)
{
    struct shm_link *const link = (struct shm_link *)handle;
    return LIKELY(ring_fits(&link->writer, length))
               ? inject_into_ring(link, label, tag, parts, length)
               : inject_slowly(link, label, tag, parts, length);
}

bool senders_resume(struct shm *shm)
{
    bool worked = false;
    LIST_EACH (node, &shm->blocked) {
        struct shm_link *const link = CONTAINER_OF(node, struct shm_link, blocked_node);
        if (!has_room(link))
            continue;
        worked = true;
        list_remove(node);
        if (link->writer.ring && ring_room(&link->writer) > RING_SIZE)
            shm_link_corrupt(shm, link);
        else
            shm->core->link_writable(&link->link);
    }
    return worked;
}
