/* Synchronization: fences, post-start-complete-wait, locks and flushes. */
#include "osc.h"

static void send_control(struct window *window, int rank, enum request_kind kind)
{
    const bool answered = kind == REQUEST_FLUSH || kind == REQUEST_UNLOCK;
    send_request(window, rank, (struct request){.kind = kind, .wants_reply = answered}, 0, NULL, 0);
}

static int take_error(struct window *window)
{
    const int error = window->error;
    window->error = MPI_SUCCESS;
    return error;
}

/* ---- Flushing ---- */

static void request_acknowledgement(struct window *window, int rank)
{
    if (window->members[rank].unacknowledged > 0)
        send_control(window, rank, REQUEST_FLUSH);
}

static int await_none(struct window *window, const uint32_t *pending)
{
    while (*pending > 0)
        window_progress(window);
    return take_error(window);
}

int flush_everything(struct window *window)
{
    while (window->dirty.count > 0) {
        const int rank = window->dirty.list[--window->dirty.count];
        window->members[rank].is_dirty = false;
        request_acknowledgement(window, rank);
    }
    window_progress(window); /* also with nothing to wait for: programs poll by flushing */
    return await_none(window, &window->pending);
}

static bool is_passive(const struct window *window)
{
    return window->epoch == EPOCH_LOCK || window->epoch == EPOCH_LOCK_ALL;
}

/* Open MPI passes on any rank that the program gives to a flush. */
static int flush_one(ompi_win_t *win, int rank, bool remotely)
{
    struct window *const window = window_enter(win);
    if (rank == MPI_PROC_NULL)
        return window_leave(window, MPI_SUCCESS);
    if (rank < 0 || rank >= window->size)
        return window_leave(window, MPI_ERR_RANK);
    if (!is_passive(window))
        return window_leave(window, MPI_ERR_RMA_SYNC);
    if (remotely) {
        request_acknowledgement(window, rank);
        window_progress(window);
    }
    const struct member *const member = &window->members[rank];
    return window_leave(window,
                        await_none(window, remotely ? &member->pending : &member->transfers));
}

static int flush(int rank, ompi_win_t *win)
{
    return flush_one(win, rank, true);
}

static int flush_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    return window_leave(window, is_passive(window) ? flush_everything(window) : MPI_ERR_RMA_SYNC);
}

/* weft copies a request's data, so a local flush needs no acknowledgement. */
static int flush_local(int rank, ompi_win_t *win)
{
    return flush_one(win, rank, false);
}

static int flush_local_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    return window_leave(window, is_passive(window) ? await_none(window, &window->transfers)
                                                   : MPI_ERR_RMA_SYNC);
}

/* The mutex orders the program's loads and stores against the handler's. */
static int synchronize(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    window_progress(window);
    return window_leave(window, MPI_SUCCESS);
}

/* ---- Access to a target ---- */

int epoch_await_access(struct window *window, int rank)
{
    struct member *const member = &window->members[rank];
    if (window->epoch == EPOCH_NONE)
        return window->after_fence ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
    if (window->epoch == EPOCH_LOCK_ALL)
        return MPI_SUCCESS;
    while (member->access == ACCESS_AWAITS_LOCK ||
           (member->access == ACCESS_AWAITS_POST && member->posts == 0))
        window_progress(window);
    if (member->access == ACCESS_AWAITS_POST) {
        member->posts--;
        member->access = ACCESS_OPEN;
    }
    return member->access == ACCESS_CLOSED ? MPI_ERR_RMA_SYNC : MPI_SUCCESS;
}

/* ---- Fence ---- */

static int fence(int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_NONE)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    const int error = flush_everything(window);
    window->after_fence = !(assertions & MPI_MODE_NOSUCCEED);
    window_leave(window, MPI_SUCCESS);
    ompi_communicator_t *const all = window->communicator;
    const int status = all->c_coll->coll_barrier(all, all->c_coll->coll_barrier_module);
    return error != MPI_SUCCESS ? error : status;
}

/* ---- Post, start, complete and wait ---- */

/* Writes the window's ranks of the group's members to `ranks`, which has room for all. */
static int translate(const struct window *window, ompi_group_t *group, struct ranks *ranks)
{
    const int count = ompi_group_size(group);
    if (count > window->size)
        return MPI_ERR_GROUP;
    int *const in_group = must_have(calloc((size_t)count + 1, sizeof *in_group));
    for (int i = 0; i < count; i++)
        in_group[i] = i;
    int status = ompi_group_translate_ranks(group, count, in_group,
                                            window->communicator->c_local_group, ranks->list);
    free(in_group);
    for (int i = 0; i < count && status == MPI_SUCCESS; i++)
        if (ranks->list[i] == MPI_UNDEFINED)
            status = MPI_ERR_GROUP;
    ranks->count = status == MPI_SUCCESS ? count : 0;
    return status;
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->exposed)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    struct ranks origins = {must_have(calloc((size_t)ompi_group_size(group) + 1, sizeof(int))), 0};
    const int status = translate(window, group, &origins);
    window->exposed = status == MPI_SUCCESS;
    window->expected_completes = origins.count;
    for (int i = 0; i < origins.count && !(assertions & MPI_MODE_NOCHECK); i++)
        send_reply(window, member_peer(window, origins.list[i]),
                   window->records[origins.list[i]].window, REPLY_POSTED, 0, (struct iovec){0});
    free(origins.list);
    window_progress(window); /* flushes weft's batch */
    return window_leave(window, status);
}

static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    const int status =
        window->epoch == EPOCH_NONE ? translate(window, group, &window->opened) : MPI_ERR_RMA_SYNC;
    if (status != MPI_SUCCESS)
        return window_leave(window, status);
    window->epoch = EPOCH_START;
    for (int i = 0; i < window->opened.count; i++)
        window->members[window->opened.list[i]].access =
            assertions & MPI_MODE_NOCHECK ? ACCESS_OPEN : ACCESS_AWAITS_POST;
    return window_leave(window, MPI_SUCCESS);
}

/* REQUEST_COMPLETE follows the other requests in order, but could overtake weft's own puts and
 * gets. Sent before the target's post, it would count for an earlier epoch there. So it waits for
 * both the transfers and the post. */
static int complete(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_START)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    const int error = await_none(window, &window->transfers);
    for (int i = 0; i < window->opened.count; i++) {
        const int rank = window->opened.list[i];
        epoch_await_access(window, rank);
        send_control(window, rank, REQUEST_COMPLETE);
        window->members[rank].access = ACCESS_CLOSED;
    }
    window->opened.count = 0;
    window->epoch = EPOCH_NONE;
    window_progress(window); /* flushes weft's batch */
    return window_leave(window, error);
}

static bool try_to_end_exposure(struct window *window)
{
    window_progress(window);
    if (window->exposed && window->completes >= window->expected_completes) {
        window->completes -= window->expected_completes;
        window->exposed = false;
    }
    return !window->exposed;
}

static int wait_for_origins(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (!window->exposed)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    while (!try_to_end_exposure(window))
        continue;
    return window_leave(window, MPI_SUCCESS);
}

static int test_for_origins(ompi_win_t *win, int *ended)
{
    struct window *const window = window_enter(win);
    if (!window->exposed)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    *ended = try_to_end_exposure(window);
    return window_leave(window, MPI_SUCCESS);
}

/* ---- Locks ---- */

/* One origin's requests are all in one mode, so they are granted in order. */
static void acquire_global_lock(struct window *window, enum request_kind mode)
{
    const uint64_t number = ++window->global_requests;
    send_control(window, 0, mode);
    while (window->global_grants < number)
        window_progress(window);
}

static void release_global_lock(struct window *window)
{
    send_control(window, 0, REQUEST_GLOBAL_UNLOCK);
    window_progress(window); /* flushes weft's batch */
}

static int lock(int type, int rank, int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (rank == MPI_PROC_NULL)
        return window_leave(window, MPI_SUCCESS);
    struct member *const member = &window->members[rank];
    if ((window->epoch != EPOCH_NONE && window->epoch != EPOCH_LOCK) ||
        member->access != ACCESS_CLOSED)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    window->epoch = EPOCH_LOCK;
    window->locks++;
    member->access = assertions & MPI_MODE_NOCHECK ? ACCESS_OPEN : ACCESS_AWAITS_LOCK;
    member->is_exclusive = type == MPI_LOCK_EXCLUSIVE && member->access != ACCESS_OPEN;
    if (member->is_exclusive)
        acquire_global_lock(window, REQUEST_GLOBAL_FOR_EXCLUSIVE);
    if (member->access != ACCESS_OPEN)
        send_control(window, rank,
                     member->is_exclusive ? REQUEST_LOCK_EXCLUSIVE : REQUEST_LOCK_SHARED);
    return window_leave(window, epoch_await_access(window, rank));
}

static int unlock(int rank, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (rank == MPI_PROC_NULL)
        return window_leave(window, MPI_SUCCESS);
    struct member *const member = &window->members[rank];
    if (window->epoch != EPOCH_LOCK || member->access == ACCESS_CLOSED)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    while (member->transfers > 0) /* REQUEST_UNLOCK could overtake weft's own puts and gets */
        window_progress(window);
    const bool was_exclusive = member->is_exclusive;
    if (member->access == ACCESS_LOCKED)
        send_control(window, rank, REQUEST_UNLOCK);
    request_acknowledgement(window, rank);
    member->access = ACCESS_CLOSED;
    if (--window->locks == 0)
        window->epoch = EPOCH_NONE;
    window_progress(window);
    const int error = await_none(window, &member->pending);
    if (was_exclusive)
        release_global_lock(window);
    return window_leave(window, error);
}

static int lock_all(int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_NONE)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    window->epoch = EPOCH_LOCK_ALL;
    window->holds_global_lock = !(assertions & MPI_MODE_NOCHECK);
    if (window->holds_global_lock)
        acquire_global_lock(window, REQUEST_GLOBAL_FOR_LOCK_ALL);
    return window_leave(window, MPI_SUCCESS);
}

static int unlock_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_LOCK_ALL)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    const int error = flush_everything(window);
    window->epoch = EPOCH_NONE;
    if (window->holds_global_lock)
        release_global_lock(window);
    return window_leave(window, error);
}

void epochs_fill_module(ompi_osc_base_module_t *module)
{
    module->osc_fence = fence;
    module->osc_post = post;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_wait = wait_for_origins;
    module->osc_test = test_for_origins;
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_sync = synchronize;
    module->osc_flush = flush;
    module->osc_flush_all = flush_all;
    module->osc_flush_local = flush_local;
    module->osc_flush_local_all = flush_local_all;
}
