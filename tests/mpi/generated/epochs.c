/* The kinds of one-sided synchronisation. */
#include "windows.h"

const char *const syncs[] = {
    "fence",          "fence_asserts",    "pscw",
    "pscw_test",      "pscw_nocheck",     "lock_shared",
    "lock_exclusive", "lock_nocheck",     "lock_flush_local",
    "lock_all",       "lock_all_nocheck", "flush",
    "flush_all",      "flush_local_all",  NULL,
};

static void with_group(const struct epoch *epoch, int rank, int (*call)(MPI_Group, int, MPI_Win))
{
    MPI_Group all, one;
    if (rank == NOBODY)
        return;
    CALL(MPI_Win_get_group(epoch->window->handle, &all));
    CALL(MPI_Group_incl(all, 1, &rank, &one));
    expect_class(
        call(one, epoch->sync == PSCW_NOCHECK ? MPI_MODE_NOCHECK : 0, epoch->window->handle),
        MPI_SUCCESS, "MPI_Win_post or MPI_Win_start");
    CALL(MPI_Group_free(&one));
    CALL(MPI_Group_free(&all));
}

void open_epoch(const struct epoch *epoch)
{
    MPI_Win window = epoch->window->handle;
    const enum sync sync = epoch->sync;
    if (sync == FENCE) {
        CALL(MPI_Win_fence(0, window));
    } else if (sync == FENCE_ASSERTS) {
        const int no_put = epoch->origin == NOBODY ? MPI_MODE_NOPUT : 0;
        CALL(MPI_Win_fence(MPI_MODE_NOPRECEDE | no_put, window));
    } else if (sync < LOCK_SHARED) {
        with_group(epoch, epoch->origin, MPI_Win_post);
        if (sync == PSCW_NOCHECK)
            barrier();
        with_group(epoch, epoch->target, MPI_Win_start);
    } else if (sync >= LOCK_ALL) {
        CALL(MPI_Win_lock_all(sync == LOCK_ALL_NOCHECK ? MPI_MODE_NOCHECK : 0, window));
    } else if (epoch->target != NOBODY) {
        CALL(MPI_Win_lock(sync == LOCK_SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, epoch->target,
                          sync == LOCK_NOCHECK ? MPI_MODE_NOCHECK : 0, window));
    }
}

enum completion flush_epoch(const struct epoch *epoch)
{
    MPI_Win window = epoch->window->handle;
    switch (epoch->sync) {
    case LOCK_FLUSH_LOCAL:
        if (epoch->target != NOBODY)
            CALL(MPI_Win_flush_local(epoch->target, window));
        return AT_ORIGIN;
    case FLUSH_LOCAL_ALL:
        CALL(MPI_Win_flush_local_all(window));
        return AT_ORIGIN;
    case FLUSH:
        if (epoch->target != NOBODY)
            CALL(MPI_Win_flush(epoch->target, window));
        return AT_TARGET;
    case FLUSH_ALL:
        CALL(MPI_Win_flush_all(window));
        return AT_TARGET;
    default:
        return INCOMPLETE;
    }
}

static void close_exposure(const struct epoch *epoch)
{
    if (epoch->sync != PSCW_TEST) {
        CALL(MPI_Win_wait(epoch->window->handle));
        return;
    }
    for (int done = 0; !done;)
        if (!CALL(MPI_Win_test(epoch->window->handle, &done)))
            return;
}

void close_epoch(const struct epoch *epoch)
{
    MPI_Win window = epoch->window->handle;
    const enum sync sync = epoch->sync;
    if (sync <= FENCE_ASSERTS) {
        CALL(MPI_Win_fence(sync == FENCE ? 0 : MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, window));
    } else if (sync < LOCK_SHARED) {
        if (epoch->target != NOBODY)
            CALL(MPI_Win_complete(window));
        if (epoch->origin != NOBODY)
            close_exposure(epoch);
    } else if (sync >= LOCK_ALL) {
        CALL(MPI_Win_unlock_all(window));
    } else if (epoch->target != NOBODY) {
        CALL(MPI_Win_unlock(epoch->target, window));
    }
}
