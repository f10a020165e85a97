/* The buffers of a point-to-point case, and the check of what arrived. */
#include "messages.h"

/* Either side of the limits at which MPI libraries and weft change protocol. */
const char *const sizes[] = {"0",      "1",      "3",       "250B",     "1024B",    "4100B",
                             "8200B",  "16400B", "32700B",  "32768B",   "32800B",   "65480B",
                             "65536B", "65600B", "131080B", "1048576B", "2100000B", NULL};
const char *const matches[] = {"exact", "any_source", "any_tag", "any", NULL};
const char *const rooms[] = {"same", "longer", "truncating", NULL};

enum { MAX_ELEMENTS = 270000 };

bool constrain_transfer(int *choice, enum room room)
{
    choice[TYPE] %= RECORD_ELEMENT + 1;
    const int count = count_elements(sizes[choice[SIZE]], &elements[choice[TYPE]]);
    return route_exists(choice[HOSTS], choice[ROUTE]) && count <= MAX_ELEMENTS &&
           (room != TRUNCATING || count > 0);
}

struct transfer open_transfer(const int *choice, enum match match, enum room room)
{
    const struct element *const element = &elements[choice[TYPE]];
    const int count = count_elements(sizes[choice[SIZE]], element);
    const int space = room == LONGER       ? count + count / 4 + 5
                      : room == TRUNCATING ? count / 2
                                           : count;
    struct transfer transfer = {
        .destination = destination_of(choice[ROUTE], world_rank),
        .source = source_of(choice[ROUTE], world_rank),
        .asked_tag = match >= ANY_TAG ? MPI_ANY_TAG : TAG,
        .elements = count,
    };
    transfer.asked_source = match == EXACT || match == ANY_TAG ? transfer.source : MPI_ANY_SOURCE;
    transfer.out =
        new_buffer(element, transfer.destination == NOBODY ? 0 : count, choice[FROM], false);
    transfer.in = new_buffer(element, transfer.source == NOBODY ? 0 : space, choice[INTO], false);
    CALL(MPI_Comm_dup(MPI_COMM_WORLD, &transfer.comm));
    return transfer;
}

void close_transfer(struct transfer *transfer)
{
    free_buffer(&transfer->out);
    free_buffer(&transfer->in);
    CALL(MPI_Comm_free(&transfer->comm));
}

static uint64_t seed(int sender, int round)
{
    return (uint64_t)(round + 1) * MAX_RANKS + (uint64_t)sender;
}

void fill_message(struct transfer *transfer, int round)
{
    fill_buffer(&transfer->out, REPLACE, seed(world_rank, round));
}

void check_envelope(const struct transfer *transfer, const MPI_Status *status, bool has_length)
{
    int found[] = {status->MPI_SOURCE, status->MPI_TAG, 0};
    if (has_length)
        CALL(MPI_Get_count(status, element_type(transfer->in.element), &found[2]));
    if (found[0] != transfer->source || found[1] != TAG ||
        (has_length && found[2] != transfer->elements))
        wrong("the status has source %d, tag %d and count %d, not %d, %d and %d", found[0],
              found[1], found[2], transfer->source, TAG, has_length ? transfer->elements : 0);
    digest(found, sizeof found);
}

void check_message(struct transfer *transfer, int round, int error, const MPI_Status *status)
{
    const bool truncated = transfer->in.elements < transfer->elements;
    if (!expect_class(error, truncated ? MPI_ERR_TRUNCATE : MPI_SUCCESS, "the receive"))
        return;
    check_envelope(transfer, status, !truncated);
    if (truncated) {
        ignore_elements(&transfer->in);
    } else {
        struct buffer sent = plan_buffer(transfer->in.element, transfer->elements, PLAIN, 1, false);
        draw_expected(&sent, REPLACE, seed(transfer->source, round));
        expect_applied(&transfer->in, REPLACE, &sent, sent.elements);
        count_payload(transfer->source, (size_t)sent.elements * element_size(sent.element));
        free_buffer(&sent);
    }
    check_buffer(&transfer->in, "the receive's");
}
