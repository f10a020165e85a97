/* Makes the creation of a communicator wait for the earlier MPI_Comm_idup calls on its parent.
 *
 * The ranks agree on a context id by a series of non-blocking allreduces on the parent. Each starts
 * when the one before it completes, and takes the parent's next tag then. So two series can
 * interleave in another order on each rank: they hang, or swap the two new communicators.
 *
 * Open MPI has no hook here but the constructors of its objects. An idup, or an agreement, gets a
 * request, makes a context, and then makes the first item of the request's schedule. While that
 * item is constructed, another is put ahead of it, which waits for a request called the gate. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "corrections.h"

/* The end of ompi_request_t, and what ompi_comm_request_t adds before its schedule. */
struct request {
    void *start, *free, *cancel;
    int (*on_completion)(void *handle);
    void *callback_data, *mpi_object;
    _Atomic(void *) context;
};

/* What ompi_comm_idup_with_info_context_t adds to opal_object_t, and then weft's additions. */
struct context {
    void *parent, *duplicate;
    void *outer; /* the context of the idup that this one is nested in */
    void *local; /* an intercommunicator's idup makes one of this, and then uses it too */
};

/* The start of what ompi_comm_cid_context_t adds to opal_object_t. */
struct agreement {
    void *created, *activated; /* the second is set only for the final barrier */
    void *parent, *bridge, *allreduce;
};

/* The end of ompi_comm_cid_context_t. */
struct agreement_end {
    bool sends_first;
    int group_tag; /* the tag of MPI_Comm_create_group, or else 0 */
    const char *pmix_tag;
};

/* One for each request in Open MPI's private pool. */
struct entry {
    struct entry *next;
    void *handle;
    uint64_t number; /* in the order of calls if it is an incomplete idup, or else 0 */
    struct context idup;
    const void *allreduce; /* once the idup's agreement has begun */
};

struct gate {
    const struct entry *awaited;
    uint64_t number;
    struct agreement agreement; /* of a blocking call, or else null */
};

typedef int step_function(void *handle);

static struct {
    struct class *request_class, *item_class, *context_class, *agreement_class;
    const struct class *list_class;
    const void *world;
    void *(*get_request)(void);
    void (*start_request)(void *handle), (*progress)(void);
    int (*append)(void *handle, step_function *step, void **awaited, int count);
    int (*test_inter)(void *communicator, int *is_inter);
} mpi;

static struct class original_request, original_item, original_agreement;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for the next two */
static struct entry *entries;
static uint64_t idup_count;

/* Contexts whose requests have no schedule yet. */
static _Thread_local void *new_idup, *new_agreement;

static struct request *request_of(void *handle)
{
    char *const end = (char *)handle + mpi.request_class->parent->instance_size;
    return (struct request *)(end - offsetof(struct request, context));
}

static struct context *context_of(void *object)
{
    return (struct context *)((char *)object + mpi.context_class->parent->instance_size);
}

/* A constructor cannot return an error. */
static void need_memory(bool allocated)
{
    if (allocated)
        return;
    fputs("weft: out of memory while creating a communicator\n", stderr);
    abort();
}

/* ---- Searching the requests, with the mutex held ---- */

/* Another thread may have freed a context at the same address, and be about to forget it. */
static struct entry *entry_with(const void *context)
{
    struct entry *found;
    int count;
    do {
        found = NULL, count = 0;
        for (struct entry *at = entries; at; at = at->next)
            if (request_of(at->handle)->context == context)
                found = at, count++;
    } while (count > 1);
    return found;
}

static struct gate gate_after_idups_of(const void *parent)
{
    struct gate gate = {0};
    for (const struct entry *at = entries; at; at = at->next)
        if (at->number > gate.number && (at->idup.parent == parent || at->idup.local == parent))
            gate = (struct gate){at, at->number};
    return gate;
}

/* MPI_Comm_create_group has an allreduce of its own, which takes no tag from the parent. It must
 * not wait, since the ranks may order it differently with respect to an idup. With a tag of 0, it
 * is recognized only by that allreduce. */
static bool is_independent(const struct agreement *agreement)
{
    for (const struct entry *at = entries; at && agreement->parent; at = at->next)
        if (at->number && at->idup.parent == agreement->parent && at->allreduce)
            return at->allreduce != agreement->allreduce;
    return false;
}

static struct entry *idup_that_creates(const void *communicator)
{
    struct entry *at = entries;
    while (at && !(at->number && at->idup.duplicate == communicator))
        at = at->next;
    return at;
}

/* ---- Waiting ---- */

static int poll_gate(void *handle)
{
    struct gate *const gate = request_of(handle)->callback_data;
    pthread_mutex_lock(&mutex);
    const bool is_open = gate->awaited->number != gate->number || is_independent(&gate->agreement);
    pthread_mutex_unlock(&mutex);
    if (!is_open)
        return mpi.append(handle, poll_gate, NULL, 0);
    free(gate);
    return 0;
}

static void wait_at(const struct entry *waiter, struct gate gate)
{
    if (!waiter || !gate.awaited)
        return;
    void *handle = mpi.get_request();
    struct gate *const kept = malloc(sizeof *kept);
    need_memory(handle && kept);
    *kept = gate;
    request_of(handle)->callback_data = kept;
    need_memory(mpi.append(handle, poll_gate, NULL, 0) == 0 &&
                mpi.append(waiter->handle, NULL, &handle, 1) == 0);
    mpi.start_request(handle);
}

static int complete_idup(void *handle)
{
    struct entry *const entry = request_of(handle)->callback_data;
    pthread_mutex_lock(&mutex);
    entry->number = 0;
    pthread_mutex_unlock(&mutex);
    return 0;
}

static void begin_idup(void *object)
{
    const struct context *const context = context_of(object);
    int is_inter = false;
    if (context->outer && !context_of(context->outer)->local &&
        mpi.test_inter(context_of(context->outer)->parent, &is_inter) == 0 && is_inter)
        context_of(context->outer)->local = context->parent;
    pthread_mutex_lock(&mutex);
    const struct gate gate = gate_after_idups_of(context->parent);
    struct entry *const entry = entry_with(object);
    if (entry) {
        *entry = (struct entry){entry->next, entry->handle, ++idup_count, *context};
        request_of(entry->handle)->callback_data = entry;
        request_of(entry->handle)->on_completion = complete_idup;
    }
    pthread_mutex_unlock(&mutex);
    wait_at(entry, gate);
}

static void begin_agreement(void *object)
{
    const struct agreement *const agreement =
        (struct agreement *)((char *)object + mpi.agreement_class->parent->instance_size);
    const struct agreement_end *const end =
        (struct agreement_end *)((char *)object + mpi.agreement_class->instance_size) - 1;
    if (agreement->activated || end->group_tag != 0)
        return;
    pthread_mutex_lock(&mutex);
    struct entry *const idup = idup_that_creates(agreement->created);
    if (idup)
        idup->allreduce = agreement->allreduce;
    pthread_mutex_unlock(&mutex);
    if (idup)
        return;
    /* A job's first partitioned call leaves two idups of the world to the next progress. */
    if (agreement->parent == mpi.world)
        mpi.progress();
    pthread_mutex_lock(&mutex);
    struct gate gate = gate_after_idups_of(agreement->parent);
    const struct entry *const entry = entry_with(object);
    pthread_mutex_unlock(&mutex);
    gate.agreement = *agreement;
    wait_at(entry, gate);
}

/* ---- Constructors and destructors ---- */

static void construct_request(void *handle)
{
    struct entry *const entry = malloc(sizeof *entry);
    need_memory(entry);
    original_request.construct(handle);
    pthread_mutex_lock(&mutex);
    *entry = (struct entry){entries, handle};
    entries = entry;
    pthread_mutex_unlock(&mutex);
}

/* Requests are destructed only when MPI ends, and then the memory of all of them is freed. */
static void destruct_request(void *handle)
{
    pthread_mutex_lock(&mutex);
    while (entries) {
        struct entry *const entry = entries;
        entries = entry->next;
        free(entry);
    }
    pthread_mutex_unlock(&mutex);
    original_request.destruct(handle);
}

static void construct_context(void *object)
{
    *context_of(object) = (struct context){.outer = new_idup};
    new_idup = object;
}

static void destruct_context(void *object)
{
    if (new_idup == object) /* the call has failed */
        new_idup = context_of(object)->outer;
}

static void construct_agreement(void *object)
{
    original_agreement.construct(object);
    new_agreement = object;
}

static void destruct_agreement(void *object)
{
    if (new_agreement == object)
        new_agreement = NULL;
    original_agreement.destruct(object);
}

static void construct_item(void *item)
{
    void *const agreement = new_agreement, *const idup = new_idup;
    if (original_item.construct)
        original_item.construct(item);
    if (agreement) {
        new_agreement = NULL;
        begin_agreement(agreement);
    } else if (idup && context_of(idup)->duplicate) {
        new_idup = context_of(idup)->outer;
        begin_idup(idup);
    }
}

/* ---- Installing them ---- */

/* The constructor sets two of the request's functions, and makes a list after the context. */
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
    class->construct(sample);
    const struct request *const request = request_of(sample);
    const bool known = !request->start && request->free && request->cancel &&
                       !request->on_completion && is_instance(request + 1, mpi.list_class);
    class->destruct(sample);
    free(sample);
    return known;
}

static bool has_known_contexts(void)
{
    const struct class *const class = mpi.context_class;
    return !class->construct && !class->destruct &&
           class->instance_size == class->parent->instance_size + offsetof(struct context, outer);
}

static bool has_known_agreements(void)
{
    const struct class *const class = mpi.agreement_class;
    return class->construct && class->destruct &&
           class->instance_size > class->parent->instance_size + sizeof(struct agreement) +
                                      sizeof(struct agreement_end);
}

/* A class that is not marked as initialized collects its constructors again. */
static void hook(struct class *class, void (*construct)(void *), void (*destruct)(void *))
{
    class->construct = construct;
    class->destruct = destruct;
    class->initialized = 0;
}

bool serialize_idups(void)
{
    const struct import imports[] = {
        {"ompi_comm_request_t_class", &mpi.request_class},
        {"ompi_comm_request_item_t_class", &mpi.item_class},
        {"ompi_comm_idup_with_info_context_t_class", &mpi.context_class},
        {"ompi_comm_cid_context_t_class", &mpi.agreement_class},
        {"opal_list_t_class", &mpi.list_class},
        {"ompi_mpi_comm_world", &mpi.world},
        {"ompi_comm_request_get", &mpi.get_request},
        {"ompi_comm_request_start", &mpi.start_request},
        {"ompi_comm_request_schedule_append", &mpi.append},
        {"opal_progress", &mpi.progress},
        {"PMPI_Comm_test_inter", &mpi.test_inter},
        {NULL, NULL},
    };
    if (!is_known_series() || !find_symbols(imports))
        return false;
    if (mpi.context_class->construct == construct_context)
        return true;
    if (!has_known_requests() || !has_known_contexts() || !has_known_agreements())
        return false;
    original_request = *mpi.request_class;
    original_item = *mpi.item_class;
    original_agreement = *mpi.agreement_class;
    mpi.context_class->instance_size += sizeof(struct context) - offsetof(struct context, outer);
    hook(mpi.request_class, construct_request, destruct_request);
    hook(mpi.item_class, construct_item, original_item.destruct);
    hook(mpi.context_class, construct_context, destruct_context);
    hook(mpi.agreement_class, construct_agreement, destruct_agreement);
    return true;
}
