/* Keeps an MPI_Comm_idup from being mismatched with the other calls on its parent.
 *
 * The ranks agree on a context id by a series of non-blocking allreduces on the parent. Each starts
 * when the one before it completes, so they fall among the parent's other collectives in another
 * order on each rank. So an idup gets the allreduce of allreduce.c, and waits for the earlier idups
 * of its parent. A blocking call does not wait for them, since that can deadlock.
 *
 * Open MPI has no hook here but the constructors of its objects. An idup, or an agreement, gets a
 * request, makes a context, and then makes the first item of the request's schedule. While an
 * idup's item is constructed, another is put ahead of it, which waits for a request: its gate. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "requests.h"

/* What ompi_comm_idup_with_info_context_t adds to opal_object_t, and then weft's additions. */
struct context {
    void *parent, *duplicate;
    void *outer; /* the context of the idup that this one is nested in */
    void *local; /* an intercommunicator's idup makes one of this, and then uses it too */
};

typedef int allreduce_function(int *operands, int *results, int count, void *op, void *agreement,
                               void **request);

/* The start of what ompi_comm_cid_context_t adds to opal_object_t. */
struct agreement {
    void *created, *activated; /* the second is set only for the final barrier */
    void *parent, *bridge;
    allreduce_function *allreduce;
};

/* One for each request in Open MPI's private pool. */
struct entry {
    struct entry *next;
    void *handle;
    uint64_t number; /* in the order of calls if it is an incomplete idup, or else 0 */
    struct context idup;
    struct entry *earlier; /* the incomplete idup that was called before this one */
    struct entry *awaited; /* until its gate opens */
    uint64_t awaited_number;
    void *next_gate;               /* starts when this idup's gate opens */
    allreduce_function *allreduce; /* Open MPI's own */
    int attempts;                  /* to agree on an id */
};

static struct {
    struct class *item_class, *context_class, *agreement_class;
    const void *minimum, *maximum;
    int (*test_inter)(void *communicator, int *is_inter);
    int (*comm_size)(void *communicator, int *size);
    int (*initialized)(int *is_initialized);
    bool has_sessions;
} mpi;

static struct class original_request, original_item, original_agreement, original_pml_state;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for the next three */
static struct entry *entries, *latest_idup;
static uint64_t idup_count;

/* Contexts whose requests have no schedule yet. */
static _Thread_local void *new_idup, *new_agreement;

static struct context *context_of(void *object)
{
    return (struct context *)((char *)object + mpi.context_class->parent->instance_size);
}

static struct agreement *agreement_of(void *object)
{
    return (struct agreement *)((char *)object + mpi.agreement_class->parent->instance_size);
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

static struct entry *latest_idup_of(const void *parent)
{
    struct entry *at = latest_idup;
    while (at && at->idup.parent != parent && at->idup.local != parent)
        at = at->earlier;
    return at;
}

static struct entry *idup_that_creates(const void *communicator)
{
    struct entry *at = latest_idup;
    while (at && at->idup.duplicate != communicator)
        at = at->earlier;
    return at;
}

static void forget_idup(struct entry *entry)
{
    struct entry **link = &latest_idup;
    while (*link != entry)
        link = &(*link)->earlier;
    *link = entry->earlier;
    entry->number = 0;
}

/* ---- An idup's allreduce ---- */

/* A blocking call may be choosing an id too, and the two could keep taking each other's choice. So
 * each new attempt of an idup skips more ids. */
static int idup_allreduce(int *operands, int *results, int count, void *op, void *object,
                          void **request)
{
    const struct agreement *const agreement = agreement_of(object);
    pthread_mutex_lock(&mutex);
    struct entry *const entry = idup_that_creates(agreement->created);
    pthread_mutex_unlock(&mutex);
    if (count != 1 || (op != mpi.minimum && op != mpi.maximum))
        return entry->allreduce(operands, results, count, op, object, request);
    const int skipped = op == mpi.maximum && !agreement->activated ? entry->attempts++ : 0;
    void *const local = entry->idup.local;
    return start_allreduce(*operands + skipped, results, op == mpi.maximum,
                           local ? local : agreement->parent, local ? agreement->parent : NULL,
                           request);
}

/* Blocking calls make the local part of an intercommunicator by an idup that may leave ranks out.
 * Those ranks have no hook before the final barrier, so all must keep Open MPI's allreduce. */
static bool includes_every_rank(const struct agreement *agreement)
{
    int created = 0, parent = 0;
    mpi.comm_size(agreement->created, &created);
    mpi.comm_size(agreement->parent, &parent);
    return created == parent;
}

/* A spawned job makes an idup inside MPI_Init, where 4.1 refuses MPI's functions. */
static bool may_call_mpi(void)
{
    int is_initialized = false;
    return mpi.has_sessions || (mpi.initialized(&is_initialized) == 0 && is_initialized);
}

static void begin_agreement(void *object)
{
    struct agreement *const agreement = agreement_of(object);
    pthread_mutex_lock(&mutex);
    struct entry *const entry = idup_that_creates(agreement->created);
    pthread_mutex_unlock(&mutex);
    if (!entry || !may_call_mpi() || !includes_every_rank(agreement))
        return;
    entry->allreduce = agreement->allreduce;
    agreement->allreduce = idup_allreduce;
}

/* ---- Waiting ---- */

static int poll_gate(void *handle)
{
    struct entry *const entry = request_of(handle)->callback_data;
    pthread_mutex_lock(&mutex);
    const bool is_open = entry->awaited->number != entry->awaited_number;
    void *const next_gate = entry->next_gate;
    if (is_open)
        entry->awaited = NULL;
    pthread_mutex_unlock(&mutex);
    if (!is_open)
        return append_step(handle, poll_gate, NULL);
    if (next_gate)
        start_request(next_gate);
    return 0;
}

/* In a queue of idups, only the first gate is polled. */
static void add_gate(struct entry *entry)
{
    struct entry *const awaited = entry->awaited;
    void *const gate = new_request(poll_gate, entry);
    need_memory(gate && append_step(entry->handle, NULL, gate) == 0);
    pthread_mutex_lock(&mutex);
    const bool is_queued =
        awaited->number == entry->awaited_number && awaited->awaited && !awaited->next_gate;
    if (is_queued)
        awaited->next_gate = gate;
    pthread_mutex_unlock(&mutex);
    if (!is_queued)
        start_request(gate);
}

static int complete_idup(void *handle)
{
    struct entry *const entry = request_of(handle)->callback_data;
    pthread_mutex_lock(&mutex);
    forget_idup(entry);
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
    struct entry *const entry = entry_with(object);
    struct entry *awaited = NULL;
    if (entry) {
        if (entry->number) /* Open MPI reuses the request of a failed idup without completing it */
            forget_idup(entry);
        awaited = latest_idup_of(context->parent);
        *entry = (struct entry){entry->next,
                                entry->handle,
                                ++idup_count,
                                *context,
                                latest_idup,
                                awaited,
                                awaited ? awaited->number : 0};
        latest_idup = entry;
        request_of(entry->handle)->callback_data = entry;
        request_of(entry->handle)->on_completion = complete_idup;
    }
    pthread_mutex_unlock(&mutex);
    if (awaited)
        add_gate(entry);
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
    latest_idup = NULL;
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

/* The final barrier starts before its request has an item, but after ob1 has made this object. */
static void construct_pml_state(void *state)
{
    void *const agreement = new_agreement;
    original_pml_state.construct(state);
    new_agreement = NULL;
    if (agreement)
        begin_agreement(agreement);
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
           class->instance_size > class->parent->instance_size + sizeof(struct agreement);
}

/* A class that is not marked as initialized collects its constructors again. */
static void hook(struct class *class, void (*construct)(void *), void (*destruct)(void *))
{
    class->construct = construct;
    class->destruct = destruct;
    class->initialized = 0;
}

static void hook_pml_state(struct class *class)
{
    if (class->construct == construct_pml_state)
        return;
    original_pml_state = *class;
    hook(class, construct_pml_state, class->destruct);
}

bool correct_idups(void)
{
    struct class *request_class, *pml_state_class;
    const struct import imports[] = {
        {"ompi_comm_request_item_t_class", &mpi.item_class},
        {"ompi_comm_idup_with_info_context_t_class", &mpi.context_class},
        {"ompi_comm_cid_context_t_class", &mpi.agreement_class},
        {"mca_pml_ob1_comm_t_class", &pml_state_class},
        {"ompi_mpi_op_min", &mpi.minimum},
        {"ompi_mpi_op_max", &mpi.maximum},
        {"PMPI_Comm_test_inter", &mpi.test_inter},
        {"PMPI_Comm_size", &mpi.comm_size},
        {"PMPI_Initialized", &mpi.initialized},
        {NULL, NULL},
    };
    if (!is_known_series() || !find_symbols(imports) || !pml_state_class->construct)
        return false;
    if (mpi.context_class->construct == construct_context) {
        hook_pml_state(pml_state_class); /* a new session may have loaded ob1 again */
        return true;
    }
    if (!(request_class = import_requests()) || !import_allreduce() || !has_known_contexts() ||
        !has_known_agreements())
        return false;
    hook_pml_state(pml_state_class);
    mpi.has_sessions = find_symbol("PMPI_Session_init");
    original_request = *request_class;
    original_item = *mpi.item_class;
    original_agreement = *mpi.agreement_class;
    mpi.context_class->instance_size += sizeof(struct context) - offsetof(struct context, outer);
    hook(request_class, construct_request, destruct_request);
    hook(mpi.item_class, construct_item, original_item.destruct);
    hook(mpi.context_class, construct_context, destruct_context);
    hook(mpi.agreement_class, construct_agreement, destruct_agreement);
    return true;
}
