/* MPI_Comm_idup calls that overlap each other, blocking calls and non-blocking collectives. The
 * ranks have different context ids free, so that each call needs several rounds to agree on one. */
#include "check.h"

enum { ROUNDS = 24, MOST_CALLS = 5, HELD = 8 };

/* Frees a different part of the context ids on each rank and in each round. */
static void hold_some_ids(MPI_Comm *held, int round)
{
    for (int i = 0; i < HELD; i++)
        if (held[i] == MPI_COMM_NULL)
            MPI_Comm_dup(MPI_COMM_SELF, &held[i]);
    for (int i = 0; i < HELD; i++)
        if (pattern_at(round * size + rank, (size_t)i) & 16)
            MPI_Comm_free(&held[i]);
}

/* A message arrives on the same duplicate only if the ranks have paired their calls in order. */
static void duplicate(MPI_Comm parent, int calls, int blocking, int to, int from)
{
    MPI_Comm copies[MOST_CALLS] = {0};
    MPI_Request requests[MOST_CALLS];
    int sent[MOST_CALLS], received;
    for (int i = 0; i < calls; i++) {
        requests[i] = MPI_REQUEST_NULL;
        if (i == blocking)
            MPI_Comm_dup(parent, &copies[i]);
        else
            MPI_Comm_idup(parent, &copies[i], &requests[i]);
        /* So that the ranks differ in which call is the first to choose an id. */
        for (int polls = rank % 2 * 4; polls > 0; polls--)
            MPI_Request_get_status(requests[i], &(int){0}, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(calls, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < calls; i++) {
        sent[i] = i;
        MPI_Isend(&sent[i], 1, MPI_INT, to, 0, copies[i], &requests[i]);
    }
    for (int i = calls - 1; i >= 0; i--) {
        MPI_Recv(&received, 1, MPI_INT, from, 0, copies[i], MPI_STATUS_IGNORE);
        CHECK(received == i);
    }
    MPI_Waitall(calls, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < calls; i++)
        MPI_Comm_free(&copies[i]);
}

/* Each rank is at another stage of the idup when it starts each collective. */
static void reduce_during_idup(MPI_Comm parent, int round, int contributors)
{
    enum { COLLECTIVES = 12, BASE = 1000 };
    MPI_Comm copy;
    MPI_Request idup, requests[COLLECTIVES];
    int operands[COLLECTIVES], sums[COLLECTIVES], done;
    MPI_Comm_idup(parent, &copy, &idup);
    for (int i = 0; i < COLLECTIVES; i++) {
        for (int tests = pattern_at(round * size + rank, (size_t)i) % 8; tests > 0; tests--)
            MPI_Test(&idup, &done, MPI_STATUS_IGNORE);
        operands[i] = BASE + i;
        MPI_Iallreduce(&operands[i], &sums[i], 1, MPI_INT, MPI_SUM, parent, &requests[i]);
        if (round % 2)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    MPI_Waitall(COLLECTIVES, requests, MPI_STATUSES_IGNORE);
    MPI_Wait(&idup, MPI_STATUS_IGNORE);
    for (int i = 0; i < COLLECTIVES; i++)
        CHECK(sums[i] == contributors * operands[i]);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}

/* Open MPI makes the local part of the result by an idup, in which the other ranks take part. */
static void keep_leaders(MPI_Comm between_halves)
{
    MPI_Comm leaders;
    MPI_Group half, leader;
    int other = -1;
    MPI_Comm_group(between_halves, &half);
    MPI_Group_incl(half, 1, &(int){0}, &leader);
    MPI_Comm_create(between_halves, leader, &leaders);
    CHECK((leaders != MPI_COMM_NULL) == (rank < 2));
    if (rank < 2) {
        MPI_Allreduce(&rank, &other, 1, MPI_INT, MPI_SUM, leaders);
        CHECK(other == !rank);
        MPI_Comm_free(&leaders);
    }
    MPI_Group_free(&leader);
    MPI_Group_free(&half);
}

enum unordered { GROUP_WITHOUT_TAG, GROUP_WITH_TAG, OTHER_PARENT, UNORDERED_KINDS };

/* These calls are not ordered with the parent's collectives, so they must not wait for its idup. */
static void create_during_idup(enum unordered kind)
{
    MPI_Comm other, copy, created;
    MPI_Group all;
    MPI_Request request;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    if (rank == 0)
        MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    if (kind == OTHER_PARENT)
        MPI_Comm_dup(other, &created);
    else
        MPI_Comm_create_group(MPI_COMM_WORLD, all, kind == GROUP_WITH_TAG, &created);
    if (rank != 0)
        MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(created);
    MPI_Barrier(copy);
    MPI_Comm_free(&created);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&other);
    MPI_Group_free(&all);
}

/* Open MPI holds up the idup of a half behind that of the world, which the other half joins late.
 * A blocking call must not wait behind them. */
static void duplicate_behind_unjoined_idup(MPI_Comm half)
{
    enum { COPIES = 3 };
    MPI_Comm copies[COPIES];
    MPI_Request requests[2];
    if (rank % 2)
        MPI_Recv(NULL, 0, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[0], &requests[0]);
    MPI_Comm_idup(half, &copies[1], &requests[1]);
    if (rank % 2)
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_dup(half, &copies[2]);
    if (rank % 2 == 0)
        MPI_Send(NULL, 0, MPI_BYTE, next, 0, MPI_COMM_WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) {
        MPI_Barrier(copies[i]);
        MPI_Comm_free(&copies[i]);
    }
}

/* Open MPI 5's first partitioned call makes two idups of its own. Here the ranks make that call on
 * either side of a blocking one. */
static void duplicate_during_first_partitioned_call(void)
{
#if OMPI_MAJOR_VERSION >= 5
    MPI_Request requests[2];
    int received = -1;
    if (rank % 2)
        duplicate(MPI_COMM_WORLD, 1, 0, next, previous);
    MPI_Psend_init(&rank, 1, 1, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(&received, 1, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &requests[1]);
    if (rank % 2 == 0)
        duplicate(MPI_COMM_WORLD, 1, 0, next, previous);
    MPI_Startall(2, requests);
    MPI_Pready(0, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(received == previous);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
#endif
}

int main(void)
{
    MPI_Comm held[HELD], half, between_halves;
    begin(MPI_THREAD_MULTIPLE);
    CHECK(size % 2 == 0);
    for (enum unordered kind = 0; kind < UNORDERED_KINDS; kind++)
        create_during_idup(kind);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    duplicate_behind_unjoined_idup(half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !(rank % 2), 0, &between_halves);
    for (int i = 0; i < HELD; i++)
        held[i] = MPI_COMM_NULL;
    for (int round = 0; round < ROUNDS; round++) {
        const int calls = 2 + round % (MOST_CALLS - 1), blocking = round % MOST_CALLS;
        hold_some_ids(held, round);
        duplicate(MPI_COMM_WORLD, calls, blocking, next, previous);
        duplicate(between_halves, calls, blocking, rank / 2, rank / 2);
    }
    for (int round = 0; round < ROUNDS / 4; round++) {
        hold_some_ids(held, round);
        reduce_during_idup(MPI_COMM_WORLD, round, size);
        reduce_during_idup(between_halves, round, size / 2);
    }
    keep_leaders(between_halves);
    duplicate_during_first_partitioned_call();
    for (int i = 0; i < HELD; i++)
        if (held[i] != MPI_COMM_NULL)
            MPI_Comm_free(&held[i]);
    MPI_Comm_free(&between_halves);
    MPI_Comm_free(&half);
    return end("duplicates");
}
