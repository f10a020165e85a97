/* Writing to a peer's inbox: to its queue, or to a ring while it lends us one. */
#include "shm.h"

void sender_follow_seat(struct shm_link *link)
{
    const uint32_t number = atomic_load(&link->seat->ring);
    if (number == link->ring_number)
        return;
    const bool lent = number != RING_NONE && number <= RINGS;
    link->ring_number = lent ? number : RING_NONE;
    link->writer = (struct ring_end){.ring = lent ? &link->inbox->rings[number - 1] : NULL};
    if (!lent) {
        atomic_store(&link->seat->ring, RING_NONE);
        shm_link_poke(link);
    }
}

static size_t write_piece(struct shm_link *link, const void *bytes, size_t length)
{
    if (!link->writer.ring)
        return queue_push(&link->inbox->queue, link->seat_number, &link->cell_hint,
                          link->pieces_sent, bytes, length);
    const size_t taken = ring_write(&link->writer, bytes, length);
    link->pieces_sent += taken > 0;
    return taken;
}

static size_t write_part(struct shm_link *link, struct iovec part)
{
    size_t done = 0;
    for (size_t taken = 1; done < part.iov_len && taken > 0; done += taken)
        taken = write_piece(link, (const char *)part.iov_base + done, part.iov_len - done);
    return done;
}

/* The flag is cleared only after the poke, or a sender that stopped in between would keep all the
 * others from waking the receiver. */
NOINLINE static void end_nap(const struct shm_link *link, uint64_t nap)
{
    if (shm_link_poke(link))
        atomic_compare_exchange_strong(&link->inbox->asleep, &nap, 0);
}

static void wake(const struct shm_link *link)
{
    const uint64_t nap = atomic_load(&link->inbox->asleep);
    if (nap)
        end_nap(link, nap);
}

static bool has_room(struct shm_link *link)
{
    if (link->state != LINK_OPEN)
        return false;
    sender_follow_seat(link);
    return link->writer.ring ? ring_room(&link->writer) > 0 : queue_has_room(&link->inbox->queue);
}

bool sender_arm(struct shm_link *link)
{
    if (link->state != LINK_OPEN)
        return true;
    atomic_store(&link->seat->wants_room, true);
    atomic_store(&link->inbox->queue.crowded, true);
    if (has_room(link))
        return false;
    /* Whoever filled the queue may have stopped before it woke the receiver. */
    if (!link->writer.ring)
        wake(link);
    return true;
}

NOINLINE static void block(struct shm *shm, struct shm_link *link)
{
    if (link->blocked || link->state > LINK_OPEN)
        return;
    link->blocked = true;
    LIST_INSERT_HEAD(&shm->blocked, link, blocked_place);
    if (shm->armed && !sender_arm(link))
        shm->core->progress_by(shm->core, 0);
}

void sender_unblock(struct shm_link *link)
{
    if (link->blocked)
        LIST_REMOVE(link, blocked_place);
    link->blocked = false;
}

FLATTEN NOINLINE static size_t write_parts(struct shm *shm, struct shm_link *link,
                                           const struct iovec *parts, size_t count)
{
    size_t total = 0;
    bool whole = link->state == LINK_OPEN;
    if (whole)
        sender_follow_seat(link);
    for (size_t i = 0; i < count && whole; i++) {
        const size_t taken = write_part(link, parts[i]);
        total += taken;
        whole = taken == parts[i].iov_len;
    }
    if (total > 0)
        wake(link);
    if (!whole)
        block(shm, link);
    return total;
}

FLATTEN size_t shm_send(void *self, struct weft_link *handle, const struct iovec *parts,
                        size_t count, uint32_t flags)
{
    (void)flags;
    struct shm_link *const link = (struct shm_link *)handle;
    /* A recall comes with a poke, so there is no need to look for one. */
    if (count != 1 || !link->writer.ring || link->state != LINK_OPEN ||
        !ring_write_line(&link->writer, parts->iov_base, parts->iov_len))
        return write_parts(self, link, parts, count);
    link->pieces_sent++;
    wake(link);
    return parts->iov_len;
}

bool senders_resume(struct shm *shm)
{
    bool worked = false;
    for (struct shm_link *link = LIST_FIRST(&shm->blocked), *next; link; link = next) {
        next = LIST_NEXT(link, blocked_place);
        if (!has_room(link))
            continue;
        worked = true;
        sender_unblock(link);
        if (link->writer.ring && ring_room(&link->writer) > RING_SIZE)
            shm_link_corrupt(shm, link);
        else
            shm->core->link_writable(&link->link);
    }
    return worked;
}
