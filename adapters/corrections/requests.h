/* Open MPI's requests for creating communicators. Each works through a schedule of steps. */
#pragma once

#include "corrections.h"

/* The end of ompi_request_t, and what ompi_comm_request_t adds before its schedule. */
struct request {
    void *start, *free, *cancel;
    int (*on_completion)(void *handle);
    void *callback_data, *mpi_object;
    _Atomic(void *) context;
};

/* The request completes with the step's result, unless the step appends another. */
typedef int step_function(void *handle);

/* ---- requests.c ---- */

/* Returns their class, or NULL if they are not laid out as expected. */
struct class *import_requests(void);
struct request *request_of(void *handle);
/* The error of any request that the schedule has waited for, or 0. */
int request_error(void *handle);
/* Appends a step that runs once `awaited` is complete and freed. Either may be NULL. */
int append_step(void *handle, step_function *step, void *awaited);
/* Returns a request whose first step this is, or NULL if memory is short. */
void *new_request(step_function *step, void *callback_data);
void start_request(void *handle);

/* ---- allreduce.c ---- */

bool import_allreduce(void);
/* Starts an MPI_MIN or MPI_MAX that takes no tag from a communicator's sequence, so only one may be
 * under way on `local`. If `inter` is not NULL, `local` is its local part, and both groups count.
 */
int start_allreduce(int operand, int *result, bool is_maximum, void *local, void *inter,
                    void **request);
