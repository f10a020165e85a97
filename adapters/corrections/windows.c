/* Wraps the functions of Open MPI's one-sided components, osc/rdma and osc/sm, to keep each call
 * away from the code that would get it wrong. Every new window copies them from a template. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "corrections.h"

#define LOCAL(name) void *name##_address, int name##_count, void *name##_type
#define TARGET int rank, ptrdiff_t displacement, int count, void *type
#define BUFFER_OF(name) ((struct buffer){name##_address, name##_count, name##_type})
#define TARGET_OF ((struct target){rank, displacement, count, type})
#define SPREAD(buffer) (buffer).address, (buffer).count, (buffer).type
#define SPREAD_TARGET(target) (target).rank, (target).displacement, (target).count, (target).type

typedef int transfer_function(LOCAL(origin), TARGET, void *window);
typedef int request_function(LOCAL(origin), TARGET, void *window, void **request);

/* The start of ompi_osc_base_module_t. */
struct osc {
    void *shared_query, *attach, *detach, *free;
    transfer_function *put, *get;
    int (*accumulate)(LOCAL(origin), TARGET, void *op, void *window);
    void *compare_and_swap;
    int (*fetch_and_op)(void *origin, void *result, void *type, int rank, ptrdiff_t displacement,
                        void *op, void *window);
    int (*get_accumulate)(LOCAL(origin), LOCAL(result), TARGET, void *op, void *window);
    request_function *rput, *rget;
    int (*raccumulate)(LOCAL(origin), TARGET, void *op, void *window, void **request);
    int (*rget_accumulate)(LOCAL(origin), LOCAL(result), TARGET, void *op, void *window,
                           void **request);
};

static struct osc rdma, sm; /* the components' own functions */

static struct {
    int (*true_extent)(void *type, ptrdiff_t *lower_bound, ptrdiff_t *extent);
    int (*type_size)(void *type, long long *size);
    int (*type_create)(int count, int length, const ptrdiff_t *offsets, void *old, void **type);
    int (*type_commit)(void **type), (*type_free)(void **type);
    int (*window_attribute)(void *window, int key, int **value, int *found);
    int (*comm_rank)(void *communicator, int *rank);
    void *(*peer_lookup)(void *module, int rank);
    const struct class *window_class, *basic_peer_class, *extended_peer_class;
} mpi;

/* ---- The targets that osc/rdma mishandles ---- */

static bool is_dynamic(void *window)
{
    enum { WIN_CREATE_FLAVOR = 10, WIN_FLAVOR_DYNAMIC = 3 }; /* as in Open MPI's mpi.h */
    int *flavor, found = false;
    mpi.window_attribute(window, WIN_CREATE_FLAVOR, &flavor, &found);
    return found && *flavor == WIN_FLAVOR_DYNAMIC;
}

/* osc/rdma crashes on an empty type. In a dynamic window it looks for the attached region at the
 * displacement, which is 0 if the type holds the addresses. Returns a type to free, or NULL. */
static void *normalize(struct target *target, void *window)
{
    long long size = 0;
    ptrdiff_t start = 0;
    void *moved;
    mpi.type_size(target->type, &size);
    mpi.true_extent(target->type, &start, &(ptrdiff_t){0});
    if (size == 0)
        target->count = 0;
    if (target->count == 0 || start <= 0 || !is_dynamic(window) ||
        mpi.type_create(1, target->count, &(ptrdiff_t){-start}, target->type, &moved) != 0)
        return NULL;
    mpi.type_commit(&moved);
    *target = (struct target){target->rank, target->displacement + start, 1, moved};
    return moved;
}

static int finish(int status, void *temporary_type)
{
    if (temporary_type)
        mpi.type_free(&temporary_type);
    return status;
}

/* Defines the wrappers of a put or a get, without and with a request. */
#define WRAP_TRANSFER(name)                                                                        \
    static int rdma_##name(LOCAL(origin), TARGET, void *window)                                    \
    {                                                                                              \
        struct target target = TARGET_OF;                                                          \
        void *const temporary = normalize(&target, window);                                        \
        return finish(rdma.name(SPREAD(BUFFER_OF(origin)), SPREAD_TARGET(target), window),         \
                      temporary);                                                                  \
    }                                                                                              \
    static int rdma_r##name(LOCAL(origin), TARGET, void *window, void **request)                   \
    {                                                                                              \
        struct target target = TARGET_OF;                                                          \
        void *const temporary = normalize(&target, window);                                        \
        return finish(                                                                             \
            rdma.r##name(SPREAD(BUFFER_OF(origin)), SPREAD_TARGET(target), window, request),       \
            temporary);                                                                            \
    }

WRAP_TRANSFER(put)
WRAP_TRANSFER(get)

/* ---- Accumulates ---- */

static int call_component(const struct accumulate *call)
{
    const struct osc *const osc = call->osc;
    if (call->result.type && call->request)
        return osc->rget_accumulate(SPREAD(call->origin), SPREAD(call->result),
                                    SPREAD_TARGET(call->target), call->op, call->window,
                                    call->request);
    if (call->result.type)
        return osc->get_accumulate(SPREAD(call->origin), SPREAD(call->result),
                                   SPREAD_TARGET(call->target), call->op, call->window);
    if (call->request)
        return osc->raccumulate(SPREAD(call->origin), SPREAD_TARGET(call->target), call->op,
                                call->window, call->request);
    return osc->accumulate(SPREAD(call->origin), SPREAD_TARGET(call->target), call->op,
                           call->window);
}

int forward_accumulate(struct accumulate call)
{
    void *const temporary = call.osc == &rdma ? normalize(&call.target, call.window) : NULL;
    return finish(call_component(&call), temporary);
}

static int accumulate(const struct osc *osc, struct buffer origin, struct buffer result,
                      struct target target, void *op, void *window, void **request)
{
    const struct accumulate call = {osc, origin, result, target, op, window, request};
    return mishandles_pairs(&call, osc == &sm) ? accumulate_pairs(&call) : forward_accumulate(call);
}

/* Defines a component's wrappers of the four accumulates that take derived types. */
#define WRAP_ACCUMULATES(osc)                                                                      \
    static int osc##_raccumulate(LOCAL(origin), TARGET, void *op, void *window, void **request)    \
    {                                                                                              \
        return accumulate(&(osc), BUFFER_OF(origin), (struct buffer){0}, TARGET_OF, op, window,    \
                          request);                                                                \
    }                                                                                              \
    static int osc##_accumulate(LOCAL(origin), TARGET, void *op, void *window)                     \
    {                                                                                              \
        return accumulate(&(osc), BUFFER_OF(origin), (struct buffer){0}, TARGET_OF, op, window,    \
                          NULL);                                                                   \
    }                                                                                              \
    static int osc##_rget_accumulate(LOCAL(origin), LOCAL(result), TARGET, void *op, void *window, \
                                     void **request)                                               \
    {                                                                                              \
        return accumulate(&(osc), BUFFER_OF(origin), BUFFER_OF(result), TARGET_OF, op, window,     \
                          request);                                                                \
    }                                                                                              \
    static int osc##_get_accumulate(LOCAL(origin), LOCAL(result), TARGET, void *op, void *window)  \
    {                                                                                              \
        return accumulate(&(osc), BUFFER_OF(origin), BUFFER_OF(result), TARGET_OF, op, window,     \
                          NULL);                                                                   \
    }

WRAP_ACCUMULATES(rdma)
WRAP_ACCUMULATES(sm)

static int rdma_fetch_and_op(void *origin, void *result, void *type, int rank,
                             ptrdiff_t displacement, void *op, void *window)
{
    return rdma_get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op,
                               window);
}

/* ---- A rank's own displacement unit ----
 *
 * If the ranks' units differ, osc/rdma keeps each in a peer object. A rank that is alone on its
 * host leaves its own uninitialized. */

typedef int select_function(void *window, void **base, size_t size, int unit, void *communicator,
                            void *info, int flavor, int *model);

/* The start of ompi_osc_base_component_t. */
struct component {
    struct {
        int mca_version[3];
        char project[16];
        int project_version[3];
        char framework[32];
        int framework_version[3];
        char name[64];
        int version[3];
        void *functions[4];
        char reserved[32];
    } header;
    uint32_t data[9];
    void *init, *query;
    select_function *select;
};

/* The end of ompi_win_t. */
struct window_end {
    void *module;
    int32_t accumulate_order;
};

/* What ompi_osc_rdma_peer_extended_t adds to the basic peer. */
struct peer_extension {
    uint64_t size;
    int unit;
};

static select_function *select_rdma;

static int select_with_own_unit(void *window, void **base, size_t size, int unit,
                                void *communicator, void *info, int flavor, int *model)
{
    int rank, status = select_rdma(window, base, size, unit, communicator, info, flavor, model);
    if (status != 0 || (status = mpi.comm_rank(communicator, &rank)) != 0)
        return status;
    const struct window_end *const end =
        (struct window_end *)((char *)window + mpi.window_class->instance_size) - 1;
    char *const self = mpi.peer_lookup(end->module, rank);
    if (is_instance(self, mpi.extended_peer_class))
        ((struct peer_extension *)(self + mpi.basic_peer_class->instance_size))->unit = unit;
    return 0;
}

/* ---- Installing the wrappers ---- */

static bool holds(const void *slot, const char *component, const char *function)
{
    char name[64];
    snprintf(name, sizeof name, "ompi_osc_%s_%s", component, function);
    const void *const symbol = find_symbol(name);
    return symbol && memcmp(slot, &symbol, sizeof symbol) == 0;
}

static bool is_template_of(const struct osc *template, const char *component)
{
#define HOLDS(function) holds(&template->function, component, #function)
    return symbol_size(template) >= sizeof *template && HOLDS(put) && HOLDS(get) && HOLDS(rput) &&
           HOLDS(rget) && HOLDS(accumulate) && HOLDS(raccumulate) && HOLDS(get_accumulate) &&
           HOLDS(rget_accumulate) && HOLDS(fetch_and_op);
}

static bool is_osc_rdma(const struct component *component)
{
    return symbol_size(component) >= sizeof *component &&
           strcmp(component->header.framework, "osc") == 0 &&
           component->header.framework_version[0] == 3 &&
           strcmp(component->header.name, "rdma") == 0 && component->select;
}

static bool import_for_rdma(void)
{
    return find_symbols((const struct import[]){
               {"PMPI_Type_get_true_extent", &mpi.true_extent},
               {"PMPI_Type_size_x", &mpi.type_size},
               {"PMPI_Type_create_hindexed_block", &mpi.type_create},
               {"PMPI_Type_commit", &mpi.type_commit},
               {"PMPI_Type_free", &mpi.type_free},
               {"PMPI_Win_get_attr", &mpi.window_attribute},
               {"PMPI_Comm_rank", &mpi.comm_rank},
               {"ompi_osc_rdma_peer_lookup", &mpi.peer_lookup},
               {"ompi_win_t_class", &mpi.window_class},
               {"ompi_osc_rdma_peer_basic_t_class", &mpi.basic_peer_class},
               {"ompi_osc_rdma_peer_extended_t_class", &mpi.extended_peer_class},
               {NULL, NULL},
           }) &&
           mpi.extended_peer_class->parent == mpi.basic_peer_class &&
           mpi.extended_peer_class->instance_size ==
               mpi.basic_peer_class->instance_size + sizeof(struct peer_extension);
}

bool correct_osc_rdma(void)
{
    struct component *const component = find_symbol("mca_osc_rdma_component");
    struct osc *const template = find_symbol("ompi_osc_rdma_module_rdma_template");
    if (!component || (template && template->accumulate == rdma_accumulate))
        return true;
    if (!is_known_series() || !is_osc_rdma(component) || !template ||
        !is_template_of(template, "rdma") || !import_for_rdma() || !import_pairs())
        return false;
    select_rdma = component->select;
    component->select = select_with_own_unit;
    rdma = *template;
    template->put = rdma_put;
    template->rput = rdma_rput;
    template->get = rdma_get;
    template->rget = rdma_rget;
    template->accumulate = rdma_accumulate;
    template->raccumulate = rdma_raccumulate;
    template->get_accumulate = rdma_get_accumulate;
    template->rget_accumulate = rdma_rget_accumulate;
    template->fetch_and_op = rdma_fetch_and_op;
    return true;
}

bool correct_osc_sm(void)
{
    struct osc *const template = find_symbol("ompi_osc_sm_module_template");
    if (!find_symbol("mca_osc_sm_component") || (template && template->accumulate == sm_accumulate))
        return true;
    if (!is_known_series() || !template || !is_template_of(template, "sm") || !import_pairs())
        return false;
    sm = *template;
    template->accumulate = sm_accumulate;
    template->raccumulate = sm_raccumulate;
    template->get_accumulate = sm_get_accumulate;
    template->rget_accumulate = sm_rget_accumulate;
    return true;
}
