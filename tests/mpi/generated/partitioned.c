/* Partitioned sends, marked ready last partition first, and started twice. */
#include "messages.h"

enum { SENT_PARTS = FIRST_MESSAGE_DIMENSION, RECEIVED_PARTS };

static const char *const partitions[] = {"1", "2", "8", NULL};

static const struct dimension dimensions[] = {
    MESSAGE_DIMENSIONS,
    DIMENSION("sent", partitions),
    DIMENSION("received", partitions),
    {NULL},
};

/* Open MPI 5 has these calls of MPI 4, and calls itself MPI 3.1. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

static int count_parts(int value)
{
    return count_elements(partitions[value], &elements[BYTE_ELEMENT]);
}

static bool constrain(int *choice)
{
    /* Open MPI 5 hangs unless every rank makes its first partitioned call in the same case. */
    choice[ROUTE] = RING;
    /* Only these two layouts are a count of elements, which can be divided. */
    choice[FROM] = choice[FROM] % 2 ? RESIZED : PLAIN;
    choice[INTO] = choice[INTO] % 2 ? RESIZED : PLAIN;
    if (!constrain_transfer(choice, SAME_LENGTH))
        return false;
    const int count = count_elements(sizes[choice[SIZE]], &elements[choice[TYPE]]);
    return count % count_parts(choice[SENT_PARTS]) == 0 &&
           count % count_parts(choice[RECEIVED_PARTS]) == 0;
}

static void run(const int *choice)
{
    struct transfer transfer = open_transfer(choice, EXACT, SAME_LENGTH);
    const struct buffer *const out = &transfer.out, *const in = &transfer.in;
    const int sent = count_parts(choice[SENT_PARTS]),
              received = count_parts(choice[RECEIVED_PARTS]);
    const bool is_sender = transfer.destination != NOBODY, is_receiver = transfer.source != NOBODY;
    MPI_Request sending = MPI_REQUEST_NULL, receiving = MPI_REQUEST_NULL;
    MPI_Status status;
    if (is_sender)
        CALL(MPI_Psend_init(out->address, sent, out->count / sent, out->type, transfer.destination,
                            TAG, transfer.comm, MPI_INFO_NULL, &sending));
    if (is_receiver)
        CALL(MPI_Precv_init(in->address, received, in->count / received, in->type, transfer.source,
                            TAG, transfer.comm, MPI_INFO_NULL, &receiving));
    for (int round = 0; round < 2; round++) {
        fill_message(&transfer, round);
        scramble_buffer(&transfer.in, 0);
        if (is_receiver)
            CALL(MPI_Start(&receiving));
        if (is_sender)
            CALL(MPI_Start(&sending));
        for (int part = sent - 1; is_sender && part >= 0; part--)
            CALL(MPI_Pready(part, sending));
        const int error = MPI_Wait(&receiving, &status);
        CALL(MPI_Wait(&sending, MPI_STATUS_IGNORE));
        if (is_receiver)
            check_message(&transfer, round, error, &status);
    }
    if (is_sender)
        CALL(MPI_Request_free(&sending));
    if (is_receiver)
        CALL(MPI_Request_free(&receiving));
    close_transfer(&transfer);
}

const struct family partitioned_family = {"partitioned", dimensions, constrain, run};

#else

static bool allow_none(int *choice)
{
    (void)choice;
    return false;
}

const struct family partitioned_family = {"partitioned", dimensions, allow_none};

#endif
