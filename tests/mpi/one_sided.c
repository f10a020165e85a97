/* Put, get, accumulate and atomics, under fences, epochs and locks, on each kind of window. */
#include "check.h"

enum { ROOM = 1 << 20, TURNS = 20, WORDS = 1000 };

static void put_and_get_between_fences(MPI_Win window, const uint8_t *base, int length)
{
    uint8_t *const out = filled(length, rank + length), *const in = zeroed(length);
    MPI_Win_fence(0, window);
    MPI_Put(out, length, MPI_BYTE, next, 3, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(intact(base + 3, length, previous + length));
    MPI_Get(in, length, MPI_BYTE, next, 3, length, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(intact(in, length, rank + length));
    free(in);
    free(out);
}

static void put_with_gaps_in_an_epoch(MPI_Win window, const uint8_t *base)
{
    MPI_Group world, origin, target;
    MPI_Datatype every_third;
    uint8_t *const out = filled(WORDS, rank);
    MPI_Type_vector(WORDS, 1, 3, MPI_BYTE, &every_third);
    MPI_Type_commit(&every_third);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Put(out, WORDS, MPI_BYTE, next, 0, 1, every_third, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    for (size_t i = 0; i < WORDS; i++)
        CHECK(base[3 * i] == pattern_at(previous, i));
    MPI_Group_free(&target);
    MPI_Group_free(&origin);
    MPI_Group_free(&world);
    MPI_Type_free(&every_third);
    free(out);
}

static void clear(MPI_Win window)
{
    static const int64_t zeros[WORDS];
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    MPI_Put(zeros, WORDS, MPI_INT64_T, rank, 0, WORDS, MPI_INT64_T, window);
    MPI_Win_unlock(rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void count_under_a_lock(MPI_Win window)
{
    int64_t count;
    clear(window);
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&count, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        count++;
        MPI_Put(&count, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    CHECK(count == TURNS * size);
}

/* Every ticket is drawn once, and one rank wins the swap. */
static void draw_tickets(MPI_Win window)
{
    const int64_t one = 1, all = TURNS * size;
    const int32_t nobody = 0, me = rank + 1;
    int64_t ticket, sum = 0;
    int32_t holder;
    clear(window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, size - 1, 0, MPI_SUM, window);
        MPI_Win_flush(size - 1, window);
        sum += ticket;
    }
    MPI_Compare_and_swap(&me, &nobody, &holder, MPI_INT32_T, 0, 12, window);
    MPI_Win_unlock_all(window);
    int64_t totals[] = {sum, holder == nobody};
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(totals[0] == all * (all - 1) / 2 && totals[1] == 1);
}

static void add_one_by_comparing(MPI_Win window, int home)
{
    for (int64_t guess = -1, found = 0; found != guess;) {
        guess = found;
        const int64_t sum = guess + 1;
        MPI_Compare_and_swap(&sum, &guess, &found, MPI_INT64_T, home, 0, window);
        MPI_Win_flush(home, window);
    }
}

/* MPI does not promise that two operations on one word are atomic, but its own TCP makes them so,
 * and MCS locks rely on that. */
static void mix_sums_and_comparisons(MPI_Win window, const uint8_t *base)
{
    const int64_t ones[] = {1, 1};
    const int home = size - 1;
    int64_t old;
    clear(window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < 3 * TURNS && rank != home; turn++) {
        if ((turn + rank) % 3 == 0)
            add_one_by_comparing(window, home);
        else if ((turn + rank) % 3 == 1)
            MPI_Fetch_and_op(ones, &old, MPI_INT64_T, home, 0, MPI_SUM, window);
        else
            MPI_Accumulate(ones, 2, MPI_INT64_T, home, 0, 2, MPI_INT64_T, MPI_SUM, window);
        MPI_Win_flush(home, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    CHECK(rank != home || *(const int64_t *)base == 3 * TURNS * home);
    MPI_Win_unlock(rank, window);
}

static void accumulate_everywhere(MPI_Win window, const uint8_t *base)
{
    int64_t words[WORDS];
    for (int i = 0; i < WORDS; i++)
        words[i] = i + rank;
    clear(window);
    MPI_Win_fence(0, window);
    for (int peer = 0; peer < size; peer++)
        MPI_Accumulate(words, WORDS, MPI_INT64_T, peer, 0, WORDS, MPI_INT64_T, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < WORDS; i++)
        CHECK(((const int64_t *)base)[i] == i * size + size * (size - 1) / 2);
}

/* Few networks have these as atomics of their own. */
static void apply_rare_operations(MPI_Win window, const uint8_t *base)
{
    const int64_t number = rank;
    const double half = 0.5;
    clear(window);
    MPI_Win_fence(0, window);
    MPI_Accumulate(&number, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_MAX, window);
    MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, 8, 1, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    if (rank == 0)
        CHECK(((const int64_t *)base)[0] == size - 1 && ((const double *)base)[1] == half * size);
}

static void use(MPI_Win window, const uint8_t *base)
{
    for (int i = 0; i < COUNT_OF(lengths); i++)
        put_and_get_between_fences(window, base, lengths[i]);
    put_with_gaps_in_an_epoch(window, base);
    count_under_a_lock(window);
    draw_tickets(window);
    mix_sums_and_comparisons(window, base);
    accumulate_everywhere(window, base);
    apply_rare_operations(window, base);
    MPI_Win_free(&window);
}

static void get_attached_memory(void)
{
    uint8_t *const mine = filled(ROOM, rank), *const in = zeroed(ROOM);
    MPI_Aint here, there;
    MPI_Request request;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, mine, ROOM);
    MPI_Get_address(mine, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Rget(in, ROOM, MPI_BYTE, next, there, ROOM, MPI_BYTE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(intact(in, ROOM, next));
    MPI_Win_unlock(next, window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(window, mine);
    MPI_Win_free(&window);
    free(in);
    free(mine);
}

int main(void)
{
    MPI_Win window;
    begin(MPI_THREAD_SINGLE);
    uint8_t *base = zeroed(ROOM + 8);
    MPI_Win_create(base, ROOM + 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    use(window, base);
    free(base);
    MPI_Win_allocate(ROOM + 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    use(window, base);
    get_attached_memory();
    return end("one_sided");
}
