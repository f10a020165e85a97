/* Every rank accumulates pairs that have padding into every rank at once. The pairs are an array,
 * a derived type of an array, separate calls, or packed without their trailing padding. Each rank
 * has another displacement unit. */
#include <string.h>

#include "check.h"

enum { PAIRS = 37, START = 3 * 5 * 7, MOST_BYTES = START + PAIRS * START, UNTOUCHED = 0x5a };
enum form { ARRAY, DERIVED, ONE_BY_ONE, PACKED, FORMS };
enum kind { CREATED, ALLOCATED, SHARED, KINDS };

struct pair {
    MPI_Datatype type;
    size_t index_offset;
    void (*store)(uint8_t *to, int value);
};

#define STORE(name, type)                                                                          \
    static void name(uint8_t *to, int value)                                                       \
    {                                                                                              \
        memcpy(to, &(type){(type)value}, sizeof(type));                                            \
    }
STORE(store_short, short)
STORE(store_long, long)
STORE(store_double, double)

static int unit_of(int member)
{
    return 3 + 2 * (member % 3);
}

/* Few values, so that there are ties. */
static int value_of(int member, int i)
{
    return pattern_at(member, (size_t)i) % 3 - 1;
}

static void store(const struct pair *pair, uint8_t *to, int value, int index)
{
    pair->store(to, value);
    memcpy(to + pair->index_offset, &index, sizeof index);
}

static MPI_Win open_window(enum kind kind, MPI_Comm comm, int unit, uint8_t **memory)
{
    static uint8_t own[MOST_BYTES];
    MPI_Win window;
    if (kind == CREATED)
        MPI_Win_create(*memory = own, MOST_BYTES, unit, MPI_INFO_NULL, comm, &window);
    else if (kind == ALLOCATED)
        MPI_Win_allocate(MOST_BYTES, unit, MPI_INFO_NULL, comm, memory, &window);
    else
        MPI_Win_allocate_shared(MOST_BYTES, unit, MPI_INFO_NULL, comm, memory, &window);
    return window;
}

static void find_maxima(const struct pair *pair, enum form form, enum kind kind, MPI_Comm comm)
{
    uint8_t operands[MOST_BYTES] = {0}, expected[MOST_BYTES], *memory;
    uint8_t fetched[MOST_BYTES] = {0}, maxima[MOST_BYTES] = {0};
    int me, members;
    MPI_Aint extent;
    MPI_Datatype spaced;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &members);
    MPI_Type_get_extent(pair->type, &(MPI_Aint){0}, &extent);
    const MPI_Aint stride = form == PACKED       ? (MPI_Aint)(pair->index_offset + sizeof(int))
                            : form == ONE_BY_ONE ? START
                                                 : extent;
    MPI_Type_create_resized(pair->type, 0, stride, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Win window = open_window(kind, comm, unit_of(me), &memory);
    memset(memory, UNTOUCHED, MOST_BYTES);
    memset(expected, UNTOUCHED, MOST_BYTES);
    for (int i = 0; i < PAIRS; i++) {
        int best = 0;
        for (int member = 1; member < members; member++)
            best = value_of(member, i) > value_of(best, i) ? member : best;
        store(pair, operands + i * extent, value_of(me, i), me);
        store(pair, memory + START + i * stride, -2, -1);
        store(pair, expected + START + i * stride, value_of(best, i), best);
        store(pair, maxima + i * extent, value_of(best, i), best);
    }
    MPI_Win_fence(0, window);
    for (int to = 0; to < members; to++)
        if (form == ONE_BY_ONE)
            for (int i = 0; i < PAIRS; i++)
                MPI_Accumulate(operands + i * extent, 1, pair->type, to,
                               (START + i * stride) / unit_of(to), 1, pair->type, MPI_MAXLOC,
                               window);
        else
            MPI_Accumulate(operands, PAIRS, pair->type, to, START / unit_of(to), PAIRS,
                           form == ARRAY ? pair->type : spaced, MPI_MAXLOC, window);
    MPI_Win_fence(0, window);
    CHECK(memcmp(memory, expected, MOST_BYTES) == 0);
    const int from = (me + 1) % members;
    MPI_Get_accumulate(NULL, 0, pair->type, fetched, PAIRS, pair->type, from, START / unit_of(from),
                       PAIRS, spaced, MPI_NO_OP, window);
    MPI_Win_fence(0, window);
    CHECK(memcmp(fetched, maxima, MOST_BYTES) == 0);
    MPI_Win_free(&window);
    MPI_Type_free(&spaced);
}

int main(void)
{
    MPI_Comm host;
    begin(MPI_THREAD_SINGLE);
    const struct pair pairs[] = {
        {MPI_SHORT_INT, sizeof(int), store_short},
        {MPI_LONG_INT, sizeof(long), store_long},
        {MPI_DOUBLE_INT, sizeof(double), store_double},
    };
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    for (int i = 0; i < COUNT_OF(pairs); i++)
        for (enum kind kind = 0; kind < KINDS; kind++)
            for (enum form form = 0; form < FORMS; form++)
                find_maxima(&pairs[i], form, kind, kind == SHARED ? host : MPI_COMM_WORLD);
    MPI_Comm_free(&host);
    return end("padded_pairs");
}
