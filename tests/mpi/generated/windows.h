/* Windows of every kind, and every way to open and close an epoch on one. */
#ifndef TESTS_MPI_GENERATED_WINDOWS_H
#define TESTS_MPI_GENERATED_WINDOWS_H

#include "buffers.h"

enum window_kind { CREATE, ALLOCATE, SHARED, DYNAMIC };
extern const char *const window_kinds[];

struct window {
    MPI_Win handle;
    MPI_Comm comm;
    enum window_kind kind;
    struct buffer *memory;      /* NULL on a rank that exposes none */
    MPI_Aint starts[MAX_RANKS]; /* by rank in `comm`: the displacement of that buffer's start */
};

/* windows.c */
/* Gives a planned buffer its bytes, and copies into them what it expects. Every rank of the job
 * calls this, and it is false on all if any has no window. */
bool open_window(struct window *window, enum window_kind kind, MPI_Comm comm, struct buffer *memory,
                 int unit);
void close_window(struct window *window);
int rank_in(MPI_Comm comm, int rank_in_world);
/* Checks this rank's memory, once every rank has ended its passive epochs. */
void check_window(const struct window *window);

enum sync {
    FENCE,
    FENCE_ASSERTS,
    PSCW,
    PSCW_TEST,
    PSCW_NOCHECK,
    /* The rest are passive. */
    LOCK_SHARED,
    LOCK_EXCLUSIVE,
    LOCK_NOCHECK,
    LOCK_FLUSH_LOCAL,
    /* The rest lock all ranks. */
    LOCK_ALL,
    LOCK_ALL_NOCHECK,
    FLUSH,
    FLUSH_ALL,
    FLUSH_LOCAL_ALL,
};
extern const char *const syncs[];

struct epoch {
    const struct window *window;
    enum sync sync;
    int target, origin; /* this rank's, in the window's communicator, or NOBODY */
};

enum completion { INCOMPLETE, AT_ORIGIN, AT_TARGET };

/* epochs.c. Every rank of the job calls each of these. */
void open_epoch(const struct epoch *epoch);
enum completion flush_epoch(const struct epoch *epoch);
void close_epoch(const struct epoch *epoch);

#endif
