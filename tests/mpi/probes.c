/* Matching: probes, claimed messages, wildcards, order, and cancelled receives. */
#include "check.h"

enum { UNUSED_TAG = 999, FLOOD = 5000 };

static void receive_probed(int length, int tag)
{
    MPI_Status status;
    uint8_t *const in = zeroed(length);
    MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == tag && bytes_in(&status) == length);
    MPI_Recv(in, length, MPI_BYTE, previous, tag, MPI_COMM_WORLD, &status);
    CHECK(intact(in, length, previous));
    free(in);
}

static void receive_claimed(int length, int tag)
{
    MPI_Status status;
    MPI_Message message;
    int found = 0;
    uint8_t *const in = zeroed(length);
    while (!found)
        MPI_Improbe(previous, tag, MPI_COMM_WORLD, &found, &message, &status);
    CHECK(bytes_in(&status) == length);
    MPI_Iprobe(previous, tag, MPI_COMM_WORLD, &found, &status);
    CHECK(!found);
    MPI_Mrecv(in, length, MPI_BYTE, &message, &status);
    CHECK(intact(in, length, previous));
    free(in);
}

/* The later message is taken first. */
static void probe_both_ways(int length, int tag)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];
    uint8_t *const out = filled(length, rank);
    MPI_Isend(out, length, MPI_BYTE, next, tag, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, length, MPI_BYTE, next, tag + 1, MPI_COMM_WORLD, &requests[1]);
    receive_claimed(length, tag + 1);
    receive_probed(length, tag);
    MPI_Waitall(2, requests, statuses);
    free(out);
}

static void unexpected_messages_keep_their_order(void)
{
    static MPI_Request requests[FLOOD];
    static int numbers[FLOOD];
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < FLOOD; i++) {
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, next, i % 7, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < FLOOD; i++) {
        MPI_Status status;
        int number;
        MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        CHECK(number == i && status.MPI_TAG == i % 7 && status.MPI_SOURCE == previous);
    }
    for (int i = 0; i < FLOOD; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void cancel_a_receive(void)
{
    MPI_Request request;
    MPI_Status status;
    int word = 0, cancelled;
    MPI_Irecv(&word, 1, MPI_INT, previous, UNUSED_TAG, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled && word == 0);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT_OF(lengths); i++)
        probe_both_ways(lengths[i], 2 * i);
    unexpected_messages_keep_their_order();
    cancel_a_receive();
    return end("probes");
}
