/* Every rank, and under MPI_THREAD_MULTIPLE several threads of each, update one place. */
#include "windows.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum { PATTERN = FIRST_OWN_DIMENSION, TYPE, COUNT, TARGET, WINDOW, HOME };
enum { MAX_THREADS = 3, ROUNDS = 12 };

enum pattern { MIXED_SUMS, TICKETS, SWAPS, COMPARE_AND_SWAP, MUTEX, EXCLUSIVE_LOCK, READERS };
static const char *const patterns[] = {
    "mixed_sums", "tickets",        "swaps",   "compare_and_swap",
    "mutex",      "exclusive_lock", "readers", NULL,
};
enum { ONE, THREE };
static const char *const counts[] = {"1", "3", "33", "1025", NULL};
static const char *const homes[] = {"first", "last", NULL};

static const struct dimension dimensions[] = {
    JOB_DIMENSIONS,
    DIMENSION("pattern", patterns),
    DIMENSION("type", elements),
    DIMENSION("count", counts),
    DIMENSION("target", layouts),
    DIMENSION("window", window_kinds),
    DIMENSION("home", homes),
    {NULL},
};

static bool constrain(int *choice)
{
    const struct element *const element = &elements[choice[TYPE]];
    const enum pattern pattern = choice[PATTERN];
    const bool compares = pattern == COMPARE_AND_SWAP || pattern == MUTEX;
    if (pattern != MIXED_SUMS && pattern < EXCLUSIVE_LOCK) {
        choice[COUNT] = pattern == MUTEX ? THREE : ONE;
        choice[TARGET] = PLAIN;
    }
    choice[TARGET] = choice[TARGET] < VECTOR ? PLAIN : VECTOR;
    if (choice[TARGET] == VECTOR && count_elements(counts[choice[COUNT]], element) > 100)
        return false;
    /* One type of each size and encoding, wide enough for the total. */
    for (const struct element *other = elements; other < element; other++)
        if (other->group <= COMPLEX && other->extent == element->extent &&
            other->fields[0].size == element->fields[0].size &&
            (other->fields[0].encoding == REAL) == (element->fields[0].encoding == REAL))
            return false;
    return element->extent > 1 && element->group <= (compares ? C_INTEGER : COMPLEX) &&
           (choice[WINDOW] != SHARED || choice[HOSTS] == ONE_HOST);
}

struct worker {
    const int *choice;
    const struct window *window;
    int home, number; /* the second is unique in the job, and from 1 */
    struct buffer one, value, result;
    int64_t fetched; /* the sum of the values that it fetched */
};

#define LOCAL(buffer) worker->buffer.address, worker->buffer.count, worker->buffer.type
#define PLACE worker->home, worker->window->starts[worker->home]
#define REMOTE PLACE, worker->window->memory->count, worker->window->memory->type

static uint8_t *element_at(const struct buffer *buffer, int index)
{
    return buffer->bytes + buffer->start + buffer->offsets[index];
}

static void set_all(const struct buffer *buffer, int64_t value)
{
    for (int i = 0; i < buffer->elements; i++)
        set_element(buffer->element, value, element_at(buffer, i));
}

static int64_t flush_result(const struct worker *worker)
{
    CALL(MPI_Win_flush(worker->home, worker->window->handle));
    return (int64_t)element_value(worker->result.element, element_at(&worker->result, 0));
}

/* The fetch-and-op adds to the first element only, and must be atomic with the longer calls. */
static void add_by_turns(struct worker *worker, int round)
{
    MPI_Win window = worker->window->handle;
    MPI_Request request = MPI_REQUEST_NULL;
    switch ((round + worker->number) % 4) {
    case 0:
        CALL(MPI_Accumulate(LOCAL(one), REMOTE, MPI_SUM, window));
        break;
    case 1:
        CALL(MPI_Raccumulate(LOCAL(one), REMOTE, MPI_SUM, window, &request));
        break;
    case 2:
        CALL(MPI_Get_accumulate(LOCAL(one), LOCAL(result), REMOTE, MPI_SUM, window));
        break;
    default:
        CALL(MPI_Fetch_and_op(worker->one.address, worker->result.address, worker->one.type, PLACE,
                              MPI_SUM, window));
    }
    CALL(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CALL(MPI_Win_flush_local(worker->home, window));
}

static int64_t fetch_and_op(struct worker *worker, int64_t value, MPI_Op op)
{
    set_all(&worker->value, value);
    CALL(MPI_Fetch_and_op(worker->value.address, worker->result.address, worker->value.type, PLACE,
                          op, worker->window->handle));
    return flush_result(worker);
}

static int64_t compare_and_swap(struct worker *worker, int64_t from, int64_t to)
{
    _Alignas(uint64_t) uint8_t compare[MAX_EXTENT];
    set_element(worker->value.element, from, compare);
    set_all(&worker->value, to);
    if (!CALL(MPI_Compare_and_swap(worker->value.address, compare, worker->result.address,
                                   worker->value.type, PLACE, worker->window->handle)))
        return from;
    return flush_result(worker);
}

static void increment_by_comparing(struct worker *worker)
{
    int64_t guess = 0;
    for (int64_t found; (found = compare_and_swap(worker, guess, guess + 1)) != guess;)
        guess = found;
    worker->fetched += guess;
}

/* The first element is the mutex, and guards the second. */
static void increment_under_mutex(struct worker *worker)
{
    MPI_Win window = worker->window->handle;
    MPI_Datatype type = worker->value.type;
    const MPI_Aint at = worker->window->starts[worker->home] + worker->value.offsets[1];
    while (compare_and_swap(worker, 0, worker->number) != 0)
        sched_yield();
    CALL(MPI_Get(worker->result.address, 1, type, worker->home, at, 1, type, window));
    const int64_t old = flush_result(worker);
    set_all(&worker->value, old + 1);
    CALL(MPI_Put(worker->value.address, 1, type, worker->home, at, 1, type, window));
    CALL(MPI_Win_flush(worker->home, window));
    EXPECT(compare_and_swap(worker, worker->number, 0) == worker->number);
    worker->fetched += old;
}

static int64_t read_all(struct worker *worker)
{
    CALL(MPI_Get(LOCAL(result), REMOTE, worker->window->handle));
    const int64_t first = flush_result(worker);
    for (int i = 1; i < worker->result.elements; i++)
        EXPECT(element_value(worker->result.element, element_at(&worker->result, i)) == first);
    return first;
}

static void increment_under_lock(struct worker *worker)
{
    MPI_Win window = worker->window->handle;
    CALL(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, worker->home, 0, window));
    const int64_t old = read_all(worker);
    set_all(&worker->value, old + 1);
    CALL(MPI_Put(LOCAL(value), REMOTE, window));
    CALL(MPI_Win_unlock(worker->home, window));
    worker->fetched += old;
}

static void read_twice_under_shared_lock(struct worker *worker, bool all)
{
    MPI_Win window = worker->window->handle;
    if (all)
        CALL(MPI_Win_lock_all(0, window));
    else
        CALL(MPI_Win_lock(MPI_LOCK_SHARED, worker->home, 0, window));
    const int64_t first = read_all(worker);
    EXPECT(read_all(worker) == first);
    if (all)
        CALL(MPI_Win_unlock_all(window));
    else
        CALL(MPI_Win_unlock(worker->home, window));
}

static void *work(void *argument)
{
    struct worker *const worker = argument;
    const enum pattern pattern = worker->choice[PATTERN];
    set_all(&worker->one, 1);
    for (int round = 0; round < ROUNDS; round++) {
        if (pattern == MIXED_SUMS)
            add_by_turns(worker, round);
        else if (pattern == TICKETS)
            worker->fetched += fetch_and_op(worker, 1, MPI_SUM);
        else if (pattern == SWAPS)
            worker->fetched +=
                fetch_and_op(worker, (worker->number - 1) * ROUNDS + round + 1, MPI_REPLACE);
        else if (pattern == COMPARE_AND_SWAP)
            increment_by_comparing(worker);
        else if (pattern == MUTEX)
            increment_under_mutex(worker);
        else
            increment_under_lock(worker);
        if (pattern == READERS)
            read_twice_under_shared_lock(worker, round % 2);
    }
    return NULL;
}

static int64_t run_workers(const int *choice, const struct window *windows, int window_count,
                           int threads, int home)
{
    struct worker workers[MAX_THREADS];
    pthread_t ids[MAX_THREADS];
    const struct buffer *const memory = windows[0].memory;
    int64_t fetched = 0;
    for (int i = 0; i < threads; i++)
        workers[i] = (struct worker){
            choice,
            &windows[i % window_count],
            home,
            world_rank * threads + i + 1,
            new_buffer(memory->element, memory->elements, PLAIN, false),
            new_buffer(memory->element, memory->elements, PLAIN, false),
            new_buffer(memory->element, memory->elements, PLAIN, false),
        };
    for (int i = 1; i < threads; i++)
        if (pthread_create(&ids[i], NULL, work, &workers[i]) != 0)
            abort();
    work(&workers[0]);
    for (int i = 0; i < threads; i++) {
        if (i > 0)
            pthread_join(ids[i], NULL);
        fetched += workers[i].fetched;
        free_buffer(&workers[i].one);
        free_buffer(&workers[i].value);
        free_buffer(&workers[i].result);
    }
    count_payload(home, (size_t)threads * ROUNDS * element_size(memory->element));
    return fetched;
}

static void expect_total(struct buffer *memory, enum pattern pattern, int64_t updates)
{
    for (int i = 0; i < memory->elements; i++) {
        int64_t total = updates;
        if (pattern == MUTEX && i != 1)
            total = 0;
        else if (pattern == MIXED_SUMS && i > 0) /* every fourth call is a fetch-and-op */
            total -= updates / 4;
        set_element(memory->element, total, expected_element(memory, i));
    }
}

/* The last swap puts back the total, so that the final bytes do not depend on the order. */
static int64_t swap_last(const int *choice, const struct window *window, int home, int64_t total)
{
    const struct element *const element = window->memory->element;
    struct worker worker = {choice, window, home, .value = new_buffer(element, 1, PLAIN, false),
                            .result = new_buffer(element, 1, PLAIN, false)};
    barrier();
    const int64_t last = world_rank == 0 ? fetch_and_op(&worker, total, MPI_REPLACE) - total : 0;
    free_buffer(&worker.value);
    free_buffer(&worker.result);
    return last;
}

static void contend(const int *choice, struct window *windows, int window_count, int threads)
{
    const enum pattern pattern = choice[PATTERN];
    const int home = choice[HOME] ? world_size - 1 : 0;
    const int64_t updates = (int64_t)world_size * threads / window_count * ROUNDS;
    if (pattern < EXCLUSIVE_LOCK)
        CALL(MPI_Win_lock_all(0, windows[0].handle));
    int64_t fetched = run_workers(choice, windows, window_count, threads, home);
    if (pattern == SWAPS)
        fetched += swap_last(choice, windows, home, updates);
    if (pattern < EXCLUSIVE_LOCK)
        CALL(MPI_Win_unlock_all(windows[0].handle));
    /* Each value from 0 up was fetched once. */
    CALL(MPI_Allreduce(MPI_IN_PLACE, &fetched, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD));
    EXPECT(pattern == MIXED_SUMS || fetched == window_count * updates * (updates - 1) / 2);
    for (int i = 0; i < window_count; i++) {
        if (world_rank == home)
            expect_total(windows[i].memory, pattern, updates);
        check_window(&windows[i]);
    }
}

static void run(const int *choice)
{
    const struct element *const element = &elements[choice[TYPE]];
    const int threads = choice[THREADS] == MULTIPLE ? MAX_THREADS : 1;
    /* A process holds one lock on a target at a time, so threads that lock have a window each. */
    const int window_count = choice[PATTERN] >= EXCLUSIVE_LOCK ? threads : 1;
    struct buffer memories[MAX_THREADS];
    struct window windows[MAX_THREADS];
    int opened = 0;
    for (int i = 0; i < window_count; i++) {
        memories[i] = plan_buffer(element, count_elements(counts[choice[COUNT]], element),
                                  choice[TARGET], 1, false);
        make_type(&memories[i], 0);
        draw_expected(&memories[i], REPLACE, 0);
        expect_total(&memories[i], choice[PATTERN], 0);
    }
    while (opened < window_count &&
           open_window(&windows[opened], choice[WINDOW], MPI_COMM_WORLD, &memories[opened], 1))
        opened++;
    if (opened == window_count)
        contend(choice, windows, window_count, threads);
    for (int i = 0; i < window_count; i++) {
        if (i < opened)
            close_window(&windows[i]);
        free_buffer(&memories[i]);
    }
}

const struct family contention_family = {"contention", dimensions, constrain, run};
