/* A wrong one-sided call returns the class that the standard names, changes no memory, and leaves
 * the window usable. Calls to MPI_PROC_NULL succeed and do nothing. */
#include "windows.h"

enum { MISTAKE = FIRST_OWN_DIMENSION, WINDOW, ROUTE };

struct attempt {
    MPI_Win window;
    int target;
    MPI_Aint at;
    int *data;
};

static int put(const struct attempt *a)
{
    return MPI_Put(a->data, 1, MPI_INT, a->target, a->at, 1, MPI_INT, a->window);
}

static int get(const struct attempt *a)
{
    return MPI_Get(a->data, 1, MPI_INT, a->target, a->at, 1, MPI_INT, a->window);
}

static int accumulate(const struct attempt *a)
{
    return MPI_Accumulate(a->data, 1, MPI_INT, a->target, a->at, 1, MPI_INT, MPI_SUM, a->window);
}

static int fetch_and_op(const struct attempt *a)
{
    return MPI_Fetch_and_op(a->data, a->data + 1, MPI_INT, a->target, a->at, MPI_SUM, a->window);
}

static int compare_and_swap(const struct attempt *a)
{
    return MPI_Compare_and_swap(a->data, a->data + 1, a->data + 2, MPI_INT, a->target, a->at,
                                a->window);
}

static int rget(const struct attempt *a)
{
    MPI_Request request;
    const int error =
        MPI_Rget(a->data, 1, MPI_INT, a->target, a->at, 1, MPI_INT, a->window, &request);
    return error == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : error;
}

static int lock(const struct attempt *a)
{
    return MPI_Win_lock(MPI_LOCK_SHARED, a->target, 0, a->window);
}

static int lock_of_no_type(const struct attempt *a)
{
    return MPI_Win_lock(MPI_LOCK_SHARED + MPI_LOCK_EXCLUSIVE, a->target, 0, a->window);
}

static int lock_all(const struct attempt *a)
{
    return MPI_Win_lock_all(0, a->window);
}

static int unlock(const struct attempt *a)
{
    return MPI_Win_unlock(a->target, a->window);
}

static int unlock_all(const struct attempt *a)
{
    return MPI_Win_unlock_all(a->window);
}

static int flush(const struct attempt *a)
{
    return MPI_Win_flush(a->target, a->window);
}

static int flush_all(const struct attempt *a)
{
    return MPI_Win_flush_all(a->window);
}

static int complete(const struct attempt *a)
{
    return MPI_Win_complete(a->window);
}

static int wait_for_origins(const struct attempt *a)
{
    return MPI_Win_wait(a->window);
}

static int test_for_origins(const struct attempt *a)
{
    int done;
    return MPI_Win_test(a->window, &done);
}

static int attach(const struct attempt *a)
{
    return MPI_Win_attach(a->window, a->data, sizeof *a->data);
}

enum setting { NO_EPOCH, LOCKED, ALL_LOCKED, OTHER_LOCKED, NO_SUCH_RANK, NULL_RANK };

static const struct mistake {
    const char *name;
    int (*call)(const struct attempt *);
    enum setting setting;
    int error_class;
} mistakes[] = {
    {"put_outside_epoch", put, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"get_outside_epoch", get, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"accumulate_outside_epoch", accumulate, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"fetch_and_op_outside_epoch", fetch_and_op, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"compare_and_swap_outside_epoch", compare_and_swap, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"rget_outside_epoch", rget, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"unlock_without_lock", unlock, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"unlock_all_without_lock", unlock_all, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"flush_without_lock", flush, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"flush_all_without_lock", flush_all, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"complete_without_start", complete, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"wait_without_post", wait_for_origins, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"test_without_post", test_for_origins, NO_EPOCH, MPI_ERR_RMA_SYNC},
    {"lock_twice", lock, LOCKED, MPI_ERR_RMA_SYNC},
    {"lock_all_after_lock", lock_all, LOCKED, MPI_ERR_RMA_SYNC},
    {"complete_after_lock", complete, LOCKED, MPI_ERR_RMA_SYNC},
    {"lock_all_twice", lock_all, ALL_LOCKED, MPI_ERR_RMA_SYNC},
    {"lock_after_lock_all", lock, ALL_LOCKED, MPI_ERR_RMA_SYNC},
    {"put_to_unlocked_rank", put, OTHER_LOCKED, MPI_ERR_RMA_SYNC},
    {"unlock_of_unlocked_rank", unlock, OTHER_LOCKED, MPI_ERR_RMA_SYNC},
    {"lock_of_no_type", lock_of_no_type, NO_EPOCH, MPI_ERR_LOCKTYPE},
    {"attach_to_static_window", attach, NO_EPOCH, MPI_ERR_RMA_FLAVOR},
    {"put_to_no_such_rank", put, NO_SUCH_RANK, MPI_ERR_RANK},
    {"put_to_null", put, NULL_RANK, MPI_SUCCESS},
    {"rget_from_null", rget, NULL_RANK, MPI_SUCCESS},
    {"fetch_and_op_on_null", fetch_and_op, NULL_RANK, MPI_SUCCESS},
    {NULL},
};

static const struct dimension dimensions[] = {
    JOB_DIMENSIONS,
    DIMENSION("mistake", mistakes),
    DIMENSION("window", window_kinds),
    DIMENSION("to", routes),
    {NULL},
};

static bool constrain(int *choice)
{
    if (choice[WINDOW] == SHARED)
        choice[HOSTS] = ONE_HOST;
    choice[ROUTE] = choice[ROUTE] % 2 ? RING : TO_SELF;
    return choice[WINDOW] != DYNAMIC || mistakes[choice[MISTAKE]].call != attach;
}

static void make_mistake(const struct mistake *mistake, const struct attempt *right)
{
    struct attempt attempt = *right, held = *right;
    if (mistake->setting == OTHER_LOCKED)
        held.target = (held.target + 1) % world_size;
    if (mistake->setting >= NO_SUCH_RANK)
        attempt.target = mistake->setting == NULL_RANK ? MPI_PROC_NULL : world_size;
    const bool locks_one = mistake->setting == LOCKED || mistake->setting == OTHER_LOCKED;
    if (mistake->setting != NO_EPOCH)
        CALL(locks_one ? lock(&held) : lock_all(&held));
    expect_class(mistake->call(&attempt), mistake->error_class, mistake->name);
    if (mistake->setting != NO_EPOCH)
        CALL(locks_one ? unlock(&held) : unlock_all(&held));
}

static void run(const int *choice)
{
    const struct element *const element = &elements[INT_ELEMENT];
    const int target = destination_of(choice[ROUTE], world_rank);
    struct buffer memory = plan_buffer(element, 1, PLAIN, 1, false);
    struct buffer data = new_buffer(element, 3, PLAIN, false);
    struct window window;
    draw_expected(&memory, SUM, 0);
    fill_buffer(&data, SUM, 1);
    if (open_window(&window, choice[WINDOW], MPI_COMM_WORLD, &memory, 1)) {
        if (target != NOBODY) {
            const struct attempt right = {window.handle, target, window.starts[target],
                                          data.address};
            make_mistake(&mistakes[choice[MISTAKE]], &right);
            CALL(lock(&right));
            CALL(accumulate(&right));
            CALL(unlock(&right));
        }
        if (source_of(choice[ROUTE], world_rank) != NOBODY)
            expect_applied(&memory, SUM, &data, 1);
        check_window(&window);
        check_buffer(&data, "the origin's");
        close_window(&window);
    }
    free_buffer(&memory);
    free_buffer(&data);
}

const struct family misuse_family = {"misuse", dimensions, constrain, run};
