/* Recognizing Open MPI's requests for creating communicators, and running weft's steps in them. */
#include "requests.h"

#include <stdlib.h>

/* The start of what ompi_request_t adds to opal_free_list_item_t. */
struct request_start {
    int type;
    struct {
        int source, tag, error, cancelled;
        size_t length;
    } status;
};

static struct {
    struct class *request_class;
    const struct class *list_class;
    void *(*get_request)(void);
    void (*start_request)(void *handle);
    int (*append)(void *handle, step_function *step, void **awaited, int count);
} mpi;

struct request *request_of(void *handle)
{
    char *const end = (char *)handle + mpi.request_class->parent->instance_size;
    return (struct request *)(end - offsetof(struct request, context));
}

static struct request_start *start_of(void *handle)
{
    const struct class *const free_list_item = mpi.request_class->parent->parent;
    return (struct request_start *)((char *)handle + free_list_item->instance_size);
}

int request_error(void *handle)
{
    return start_of(handle)->status.error;
}

int append_step(void *handle, step_function *step, void *awaited)
{
    return mpi.append(handle, step, &awaited, awaited != NULL);
}

void *new_request(step_function *step, void *callback_data)
{
    void *const handle = mpi.get_request();
    if (!handle || append_step(handle, step, NULL) != 0)
        return NULL;
    request_of(handle)->callback_data = callback_data;
    start_of(handle)->status.error = 0;
    return handle;
}

void start_request(void *handle)
{
    mpi.start_request(handle);
}

/* The constructor clears `cancelled`, sets two functions, and makes a list after the context. */
static bool has_known_requests(void)
{
    const struct class *const class = mpi.request_class;
    if (!class->construct || !class->destruct ||
        class->instance_size !=
            class->parent->instance_size + sizeof(void *) + mpi.list_class->instance_size)
        return false;
    void *const sample = calloc(1, class->instance_size);
    if (!sample)
        return false;
    start_of(sample)->status.cancelled = true;
    class->construct(sample);
    const struct request *const request = request_of(sample);
    const bool known = !request->start && request->free && request->cancel &&
                       !request->on_completion && is_instance(request + 1, mpi.list_class) &&
                       !start_of(sample)->status.cancelled;
    class->destruct(sample);
    free(sample);
    return known;
}

struct class *import_requests(void)
{
    const struct import imports[] = {
        {"ompi_comm_request_t_class", &mpi.request_class},
        {"opal_list_t_class", &mpi.list_class},
        {"ompi_comm_request_get", &mpi.get_request},
        {"ompi_comm_request_start", &mpi.start_request},
        {"ompi_comm_request_schedule_append", &mpi.append},
        {NULL, NULL},
    };
    return find_symbols(imports) && has_known_requests() ? mpi.request_class : NULL;
}
