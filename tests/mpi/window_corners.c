/* Uses of windows that the generated cases leave out, on two ranks. */
#include "check.h"

enum { COUNT = 4, ROUNDS = 200 };

static int memory[COUNT];
static MPI_Win window;

static void reset(void)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    for (int i = 0; i < COUNT; i++)
        memory[i] = 10 + i;
    MPI_Win_unlock(rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void fetching_goes_beyond_the_operands(int operands)
{
    static const int ones[COUNT] = {1, 1, 1, 1};
    int found[COUNT] = {0};
    reset();
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(ones, operands, MPI_INT, found, COUNT, MPI_INT, next, 0, COUNT, MPI_INT,
                       MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < COUNT; i++)
        CHECK(found[i] == 10 + i && memory[i] == 10 + i + (i < operands));
}

/* Rank 0 changes both ranks under exclusive locks, so rank 1 must always find them equal. */
static void lock_all_excludes_exclusive_locks(void)
{
    int seen[2];
    reset();
    for (int round = 0; round < ROUNDS && rank == 0; round++) {
        for (int target = 0; target < 2; target++)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        for (int target = 0; target < 2; target++) {
            MPI_Put(&round, 1, MPI_INT, target, 0, 1, MPI_INT, window);
            MPI_Win_unlock(target, window);
        }
    }
    for (int round = 0; round < ROUNDS && rank == 1; round++) {
        MPI_Win_lock_all(0, window);
        for (int target = 0; target < 2; target++)
            MPI_Get(&seen[target], 1, MPI_INT, target, 0, 1, MPI_INT, window);
        MPI_Win_unlock_all(window);
        CHECK(seen[0] == seen[1]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void flushes_check_their_rank(void)
{
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
    CHECK(MPI_Win_flush(MPI_PROC_NULL, window) == MPI_SUCCESS);
    CHECK(MPI_Win_flush_local(MPI_PROC_NULL, window) == MPI_SUCCESS);
    CHECK(MPI_Win_flush(size, window) == MPI_ERR_RANK);
    MPI_Win_unlock_all(window);
}

static void hints_come_back(void)
{
    MPI_Info info;
    MPI_Win unlocked;
    char value[8] = "";
    int found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_create(memory, sizeof memory, sizeof *memory, info, MPI_COMM_WORLD, &unlocked);
    MPI_Info_free(&info);
    MPI_Win_get_info(unlocked, &info);
    MPI_Info_get(info, "no_locks", sizeof value - 1, value, &found);
    CHECK(found && value[0] == 't');
    MPI_Info_free(&info);
    MPI_Win_free(&unlocked);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(size == 2);
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int operands = 0; operands <= COUNT; operands++)
        fetching_goes_beyond_the_operands(operands);
    lock_all_excludes_exclusive_locks();
    flushes_check_their_rank();
    MPI_Win_free(&window);
    hints_come_back();
    return end("window_corners");
}
