/* Rank 0 runs whole passive epochs on each other rank while that one stays out of MPI.
 *
 *   busy_target DIRECTORY     the ranks signal by creating files there, which all must see */
#include "check.h"

#include <unistd.h>

enum { PATIENCE_MS = 20000, MOST = 100000 };
enum kind { CREATE, ALLOCATE, DYNAMIC };

static const char *directory;

static const char *signal_path(const char *event, int target)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d", directory, event, target);
    return path;
}

static void signal_event(const char *event, int target)
{
    FILE *const file = fopen(signal_path(event, target), "w");
    CHECK(file && fclose(file) == 0);
}

static void await_event(const char *event, int target)
{
    for (int waited = 0; unlink(signal_path(event, target)) != 0; waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
}

/* Leaves 3 * i in element i. */
static void update(MPI_Win window, int target, MPI_Aint start, int count)
{
    static int64_t values[MOST], fetched[MOST];
    MPI_Datatype type = MPI_INT64_T;
    for (int i = 0; i < count; i++)
        values[i] = i;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
    MPI_Put(values, count, type, target, start, count, type, window);
    MPI_Win_flush(target, window);
    MPI_Accumulate(values, count, type, target, start, count, type, MPI_SUM, window);
    MPI_Win_unlock(target, window);

    MPI_Win_lock_all(0, window);
    MPI_Get_accumulate(values, count, type, fetched, count, type, target, start, count, type,
                       MPI_SUM, window);
    MPI_Win_unlock_all(window);
    for (int i = 0; i < count; i++)
        CHECK(fetched[i] == 2 * values[i]);

    const int64_t zero = 0, seven = 7;
    int64_t swapped = -1, replaced = -1;
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    MPI_Compare_and_swap(&seven, &zero, &swapped, type, target, start, window);
    MPI_Win_flush(target, window);
    MPI_Fetch_and_op(&zero, &replaced, type, target, start, MPI_REPLACE, window);
    MPI_Win_flush(target, window);
    MPI_Get(fetched, count, type, target, start, count, type, window);
    MPI_Win_unlock(target, window);
    CHECK(swapped == 0 && replaced == seven);
    for (int i = 0; i < count; i++)
        CHECK(fetched[i] == 3 * values[i]);
}

static void use_window(enum kind kind)
{
    static int64_t own[MOST];
    int64_t *memory = own;
    MPI_Aint start = 0, *const starts = zeroed((size_t)size * sizeof start);
    MPI_Win window;
    if (kind == CREATE) {
        MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    } else if (kind == ALLOCATE) {
        MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_attach(window, own, sizeof own);
        MPI_Get_address(own, &start);
    }
    for (int i = 0; i < MOST; i++)
        memory[i] = -1;
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int target = 1; target < size; target++)
            await_event("left", target);
        for (int target = 1; target < size; target++) {
            update(window, target, starts[target], 2);
            update(window, target, starts[target], MOST);
        }
        for (int target = 1; target < size; target++)
            signal_event("done", target);
    } else {
        signal_event("left", rank);
        await_event("done", rank);
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
        for (int i = 0; i < MOST; i++)
            CHECK(memory[i] == 3 * (int64_t)i);
        MPI_Win_unlock(rank, window);
    }
    if (kind == DYNAMIC)
        MPI_Win_detach(window, own);
    MPI_Win_free(&window);
    free(starts);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    directory = argv[1];
    for (enum kind kind = CREATE; kind <= DYNAMIC; kind++)
        use_window(kind);
    return end("busy_target");
}
