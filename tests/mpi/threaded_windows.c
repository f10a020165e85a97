/* Under MPI_THREAD_MULTIPLE, makes a window of each kind, and several threads of every rank add to
 * the next rank's part of it at once. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 3, ROUNDS = 20, LENGTH = 500 };
enum kind { CREATE, ALLOCATE, DYNAMIC, SHARED };

struct destination {
    MPI_Win window;
    int rank;
    MPI_Aint start;
};

static void *add(void *argument)
{
    const struct destination *const to = argument;
    int values[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        values[i] = i + 1;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(values, LENGTH, MPI_INT, to->rank, to->start, LENGTH, MPI_INT, MPI_SUM,
                       to->window);
        MPI_Win_flush(to->rank, to->window);
    }
    return NULL;
}

static void use_window(enum kind kind, MPI_Comm comm)
{
    int own[LENGTH], *memory = own, self, ranks;
    struct destination to = {0};
    MPI_Comm_rank(comm, &self);
    MPI_Comm_size(comm, &ranks);
    to.rank = (self + 1) % ranks;
    if (kind == CREATE) {
        MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, comm, &to.window);
    } else if (kind == ALLOCATE) {
        MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &memory, &to.window);
    } else if (kind == SHARED) {
        MPI_Win_allocate_shared(sizeof own, 1, MPI_INFO_NULL, comm, &memory, &to.window);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &to.window);
        MPI_Win_attach(to.window, own, sizeof own);
        MPI_Get_address(own, &to.start);
        MPI_Sendrecv_replace(&to.start, 1, MPI_AINT, (self + ranks - 1) % ranks, 0, to.rank, 0,
                             comm, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < LENGTH; i++)
        memory[i] = 0;
    MPI_Barrier(comm);

    pthread_t threads[THREADS];
    MPI_Win_lock_all(0, to.window);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, add, &to) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    MPI_Barrier(comm);
    MPI_Win_sync(to.window);
    for (int i = 0; i < LENGTH; i++)
        CHECK(memory[i] == THREADS * ROUNDS * (i + 1));
    MPI_Win_unlock_all(to.window);

    if (kind == DYNAMIC)
        MPI_Win_detach(to.window, own);
    MPI_Win_free(&to.window);
}

int main(void)
{
    MPI_Comm host;
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    for (enum kind kind = CREATE; kind <= SHARED; kind++) {
        use_window(kind, MPI_COMM_SELF);
        use_window(kind, host);
        if (kind != SHARED)
            use_window(kind, MPI_COMM_WORLD);
    }
    MPI_Comm_free(&host);
    return end("threaded_windows");
}
