/* A send and a receive in one call. A rank with only one of them names MPI_PROC_NULL. */
#include "messages.h"

enum { CALL_MADE = FIRST_MESSAGE_DIMENSION, MATCH, ROOM };

enum { SENDRECV, REPLACING };
static const char *const calls[] = {"sendrecv", "sendrecv_replace", NULL};

static const struct dimension dimensions[] = {
    MESSAGE_DIMENSIONS,
    DIMENSION("call", calls),
    DIMENSION("match", matches),
    DIMENSION("room", rooms),
    {NULL},
};

static bool constrain(int *choice)
{
    if (choice[CALL_MADE] == REPLACING) {
        choice[INTO] = choice[FROM];
        choice[ROOM] = SAME_LENGTH;
    }
    return constrain_transfer(choice, choice[ROOM]);
}

static int replace(struct transfer *transfer, int destination, int source, MPI_Status *status)
{
    struct buffer *const out = &transfer->out;
    /* The buffer that was sent becomes the one that is checked. */
    if (transfer->destination != NOBODY && transfer->source != NOBODY) {
        const struct buffer unused = transfer->in;
        transfer->in = *out;
        *out = unused;
    }
    const struct buffer *const both = transfer->source == NOBODY ? out : &transfer->in;
    return MPI_Sendrecv_replace(both->address, both->count, both->type, destination, TAG, source,
                                transfer->asked_tag, transfer->comm, status);
}

static void run(const int *choice)
{
    struct transfer transfer = open_transfer(choice, choice[MATCH], choice[ROOM]);
    const struct buffer *const out = &transfer.out, *const in = &transfer.in;
    const int destination = transfer.destination == NOBODY ? MPI_PROC_NULL : transfer.destination;
    const int source = transfer.source == NOBODY ? MPI_PROC_NULL : transfer.asked_source;
    MPI_Status status;
    fill_message(&transfer, 0);
    scramble_buffer(&transfer.in, 0);
    const int error =
        choice[CALL_MADE] == REPLACING
            ? replace(&transfer, destination, source, &status)
            : MPI_Sendrecv(out->address, out->count, out->type, destination, TAG, in->address,
                           in->count, in->type, source, transfer.asked_tag, transfer.comm, &status);
    if (transfer.source != NOBODY)
        check_message(&transfer, 0, error, &status);
    else if (expect_class(error, MPI_SUCCESS, "a receive from MPI_PROC_NULL"))
        EXPECT(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    check_buffer(out, "the send's");
    close_transfer(&transfer);
}

const struct family sendrecv_family = {"sendrecv", dimensions, constrain, run};
