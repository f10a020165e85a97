/* Synchronization: fences, post-start-complete-wait, locks and flushes. */
#include "osc.h"

static void send_signal(struct window *window, int rank, enum request_kind kind)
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

static void ask_for_confirmation(struct window *window, int rank)
{
    if (window->members[rank].unconfirmed > 0)
        send_signal(window, rank, REQUEST_FLUSH);
}

/* Requests hold copies of their data, so this is all that local completion takes. */
static int await_none(struct window *window, const uint32_t *awaited)
{
    while (*awaited > 0)
        window_progress(window);
    return take_error(window);
}

int flush_everything(struct window *window)
{
    while (window->dirty.count > 0) {
        const int rank = window->dirty.list[--window->dirty.count];
        window->members[rank].is_dirty = false;
        ask_for_confirmation(window, rank);
    }
    window_progress(window); /* also with nothing to wait for: programs poll by flushing */
    return await_none(window, &window->awaited);
}

static bool is_passive(const struct window *window)
{
    return window->epoch == EPOCH_LOCK || window->epoch == EPOCH_LOCK_ALL;
}

static int flush(int rank, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (!is_passive(window))
        return window_leave(window, MPI_ERR_RMA_SYNC);
    ask_for_confirmation(window, rank);
    window_progress(window);
    return window_leave(window, await_none(window, &window->members[rank].awaited));
}

static int flush_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    return window_leave(window, is_passive(window) ? flush_everything(window) : MPI_ERR_RMA_SYNC);
}

static int flush_local(int rank, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    return window_leave(window, is_passive(window)
                                    ? await_none(window, &window->members[rank].awaited)
                                    : MPI_ERR_RMA_SYNC);
}

static int flush_local_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    return window_leave(window, is_passive(window) ? await_none(window, &window->awaited)
                                                   : MPI_ERR_RMA_SYNC);
}

/* The mutex orders the program's loads and stores against the handler's. */
static int synchronize(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    window_progress(window);
    return window_leave(window, MPI_SUCCESS);
}

/* ---- Admission ---- */

static void request_lock(struct window *window, int rank, enum request_kind kind)
{
    window->members[rank].access = ACCESS_AWAITS_LOCK;
    send_signal(window, rank, kind);
}

int epoch_admit(struct window *window, int rank)
{
    struct member *const member = &window->members[rank];
    if (window->epoch == EPOCH_NONE)
        return window->after_fence ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
    /* Locking every rank in MPI_Win_lock_all would connect all pairs. */
    if (window->epoch == EPOCH_LOCK_ALL && member->access == ACCESS_CLOSED) {
        if (!window->needs_locks)
            return MPI_SUCCESS;
        window->opened.list[window->opened.count++] = rank;
        request_lock(window, rank, REQUEST_LOCK_SHARED);
    }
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
    window_progress(window); /* sends what weft holds for a batch */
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

/* The signal follows the requests in order, but could overtake weft's own puts and gets. It also
 * waits for the target's post, or it would count for an earlier epoch there. */
static int complete(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_START)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    const int error = await_none(window, &window->awaited);
    for (int i = 0; i < window->opened.count; i++) {
        const int rank = window->opened.list[i];
        epoch_admit(window, rank);
        send_signal(window, rank, REQUEST_COMPLETE);
        window->members[rank].access = ACCESS_CLOSED;
    }
    window->opened.count = 0;
    window->epoch = EPOCH_NONE;
    window_progress(window); /* sends what weft holds for a batch */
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

static int lock(int type, int rank, int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if ((window->epoch != EPOCH_NONE && window->epoch != EPOCH_LOCK) ||
        window->members[rank].access != ACCESS_CLOSED)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    window->epoch = EPOCH_LOCK;
    window->locks++;
    if (assertions & MPI_MODE_NOCHECK)
        window->members[rank].access = ACCESS_OPEN;
    else
        request_lock(window, rank,
                     type == MPI_LOCK_EXCLUSIVE ? REQUEST_LOCK_EXCLUSIVE : REQUEST_LOCK_SHARED);
    return window_leave(window, epoch_admit(window, rank));
}

static void release(struct window *window, int rank)
{
    if (window->members[rank].access == ACCESS_LOCKED)
        send_signal(window, rank, REQUEST_UNLOCK);
    ask_for_confirmation(window, rank);
    window->members[rank].access = ACCESS_CLOSED;
}

/* The first wait is for weft's own puts and gets, which the signal could overtake. */
static int unlock(int rank, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    struct member *const member = &window->members[rank];
    if (window->epoch != EPOCH_LOCK || member->access == ACCESS_CLOSED)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    while (member->awaited > 0)
        window_progress(window);
    release(window, rank);
    if (--window->locks == 0)
        window->epoch = EPOCH_NONE;
    window_progress(window);
    return window_leave(window, await_none(window, &member->awaited));
}

/* The own lock is taken at once, since it also covers loads and stores. */
static int lock_all(int assertions, ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_NONE)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    window->epoch = EPOCH_LOCK_ALL;
    window->needs_locks = !(assertions & MPI_MODE_NOCHECK);
    return window_leave(window, epoch_admit(window, window->rank));
}

static int unlock_all(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    if (window->epoch != EPOCH_LOCK_ALL)
        return window_leave(window, MPI_ERR_RMA_SYNC);
    while (window->awaited > 0)
        window_progress(window);
    while (window->opened.count > 0)
        release(window, window->opened.list[--window->opened.count]);
    window->epoch = EPOCH_NONE;
    return window_leave(window, flush_everything(window));
}

void epochs_describe(ompi_osc_base_module_t *module)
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
