/* The allreduce of an MPI_Comm_idup, by messages up and down a binomial tree.
 *
 * Open MPI's own takes the parent's next tag whenever the idup's last one has completed. A
 * non-blocking collective that the program starts meanwhile then gets another tag on each rank. */
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>

#include "requests.h"

enum {
    /* Among the tags of collectives, which a failed rank interrupts. Only a neighbour collective
     * in 500 dimensions would use it. */
    TAG = -INT_MAX / 2 - 1000,
    SEND_STANDARD = 4,        /* mca_pml_base_send_mode_t */
    ERR_OUT_OF_RESOURCE = -2, /* Open MPI's internal code */
};

static struct {
    void *int_type;
    int (*comm_rank)(void *communicator, int *rank), (*comm_size)(void *communicator, int *size);
    send_function *const *isend;
    receive_function *const *irecv;
} mpi;

struct allreduce {
    int value, received, *result;
    bool is_maximum;
    void *local, *inter;
    int rank, size;
    int distance; /* to the next child, or after the last one to the parent */
};

bool import_allreduce(void)
{
    mpi.isend = find_pml_slot("mca_pml_ob1_isend");
    mpi.irecv = find_pml_slot("mca_pml_ob1_irecv");
    return mpi.isend && mpi.irecv &&
           find_symbols((const struct import[]){
               {"ompi_mpi_int", &mpi.int_type},
               {"PMPI_Comm_rank", &mpi.comm_rank},
               {"PMPI_Comm_size", &mpi.comm_size},
               {NULL, NULL},
           });
}

static int finish(void *handle, int error)
{
    struct allreduce *const state = request_of(handle)->callback_data;
    *state->result = state->value;
    free(state);
    return error;
}

enum direction { SEND, RECEIVE };

static int transfer(void *handle, enum direction direction, int peer, void *communicator,
                    step_function *next)
{
    struct allreduce *const state = request_of(handle)->callback_data;
    void *message;
    int error = request_error(handle);
    if (error == 0 && direction == SEND)
        error = (*mpi.isend)(&state->value, 1, mpi.int_type, peer, TAG, SEND_STANDARD, communicator,
                             &message);
    else if (error == 0)
        error = (*mpi.irecv)(&state->received, 1, mpi.int_type, peer, TAG, communicator, &message);
    return error == 0 ? append_step(handle, next, message) : finish(handle, error);
}

static struct allreduce *combine(void *handle)
{
    struct allreduce *const state = request_of(handle)->callback_data;
    state->value =
        state->is_maximum ? MAX(state->value, state->received) : MIN(state->value, state->received);
    return state;
}

/* The root of one group takes the root of the other for its parent. */
static int transfer_with_parent(void *handle, enum direction direction, step_function *next)
{
    const struct allreduce *const state = request_of(handle)->callback_data;
    if (state->rank > 0)
        return transfer(handle, direction, state->rank - state->distance, state->local, next);
    return state->inter ? transfer(handle, direction, 0, state->inter, next) : next(handle);
}

static int send_to_children(void *handle)
{
    struct allreduce *const state = combine(handle);
    while ((state->distance /= 2) > 0)
        if (state->distance < state->size - state->rank)
            return transfer(handle, SEND, state->rank + state->distance, state->local,
                            send_to_children);
    return finish(handle, request_error(handle));
}

static int receive_from_parent(void *handle)
{
    return transfer_with_parent(handle, RECEIVE, send_to_children);
}

static int receive_from_children(void *handle)
{
    struct allreduce *const state = combine(handle);
    while (state->distance < state->size && !(state->rank & state->distance)) {
        const int child = state->rank + state->distance;
        state->distance *= 2;
        if (child < state->size)
            return transfer(handle, RECEIVE, child, state->local, receive_from_children);
    }
    return transfer_with_parent(handle, SEND, receive_from_parent);
}

int start_allreduce(int operand, int *result, bool is_maximum, void *local, void *inter,
                    void **request)
{
    struct allreduce *const state = malloc(sizeof *state);
    if (!state)
        return ERR_OUT_OF_RESOURCE;
    *state = (struct allreduce){operand, operand, result, is_maximum, local, inter, .distance = 1};
    mpi.comm_rank(local, &state->rank);
    mpi.comm_size(local, &state->size);
    if ((*request = new_request(receive_from_children, state))) {
        start_request(*request);
        return 0;
    }
    free(state);
    return ERR_OUT_OF_RESOURCE;
}
