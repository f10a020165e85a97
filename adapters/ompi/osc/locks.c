/* The locks that a target keeps.
 *
 * Each rank has one for its own memory. Rank 0 also has the window's global lock, so that
 * MPI_Win_lock_all needs no message to every rank: that call holds it in one mode, and every
 * exclusive lock holds it in the other. */
#include "osc.h"

struct lock_waiter {
    struct lock_waiter *next;
    weft_peer peer;
    uint64_t origin_window;
    enum request_kind mode;
};

/* A request in the holders' mode overtakes queued ones, as in Open MPI's own components, since a
 * holder may be waiting for the requesting rank. */
static bool try_grant(struct window *window, struct lock *lock, const struct lock_waiter *waiter)
{
    if (lock->holders > 0 && (lock->mode != waiter->mode || lock->mode == REQUEST_LOCK_EXCLUSIVE))
        return false;
    lock->mode = waiter->mode;
    lock->holders++;
    send_reply(window, waiter->peer, waiter->origin_window,
               lock == &window->global_lock ? REPLY_GLOBALLY_LOCKED : REPLY_LOCKED, 0,
               (struct iovec){0});
    return true;
}

void lock_request(struct window *window, struct lock *lock, weft_peer peer,
                  const struct request *request)
{
    const struct lock_waiter waiter = {NULL, peer, request->origin_window, request->kind};
    if (try_grant(window, lock, &waiter))
        return;
    struct lock_waiter *const queued = must_have(malloc(sizeof *queued));
    *queued = waiter;
    *(lock->waiters ? lock->last : &lock->waiters) = queued;
    lock->last = &queued->next;
}

void lock_release(struct window *window, struct lock *lock)
{
    if (--lock->holders > 0)
        return;
    for (struct lock_waiter **link = &lock->waiters; *link;) {
        struct lock_waiter *const waiter = *link;
        if (!try_grant(window, lock, waiter)) {
            link = &waiter->next;
            continue;
        }
        *link = waiter->next;
        if (!*link)
            lock->last = link;
        free(waiter);
        if (lock->mode == REQUEST_LOCK_EXCLUSIVE)
            return;
    }
}
