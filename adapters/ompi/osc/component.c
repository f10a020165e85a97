/* The component's life, and making and freeing windows.
 *
 * It exists because osc/rdma, which a BTL with atomics switches on, has these bugs, and because
 * osc/pt2pt refuses MPI_THREAD_MULTIPLE and waits for the target to call MPI:
 *
 *   4.1          A sum of single-precision complex numbers is done on 64-bit integers.
 *   4.1, 5.0     An accumulate of pairs such as MPI_DOUBLE_INT takes their size for their extent,
 *                so it loses the tail and can corrupt the heap.
 *   4.1          A compare-and-swap on one host passes the BTL a null handle or endpoint.
 *   4.1          An accumulate waits for one atomic for each element.
 *   4.1          A dynamic window hangs: it holds a remote lock while it waits to share it.
 *   4.1.0-4.1.4  MPI_Get_accumulate unpacks a derived type from beyond the results.
 *   4.1.0-4.1.4  If hosts differ in their number of ranks, it addresses the wrong rank.
 */
#include "osc.h"

#include <ompi/mca/osc/base/base.h>
#include <opal/mca/btl/base/base.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "../../corrections/corrections.h"

enum { BELOW_SM = 99, ABOVE_ALL = 1000 }; /* priorities: osc/sm has 100, and osc/rdma up to 101 */

static const struct weft_btl *find_btl(void)
{
    mca_btl_base_selected_module_t *item;
    OPAL_LIST_FOREACH(item, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (strcmp(item->btl_component->btl_version.mca_component_name, "weft") == 0)
            return (const struct weft_btl *)item->btl_module;
    }
    return NULL;
}

/* osc/sm keeps the windows that it can place in shared memory, as it does without weft. */
static int query(ompi_win_t *win, void **base, size_t size, int unit,
                 ompi_communicator_t *communicator, opal_info_t *info, int flavor)
{
    (void)win, (void)base, (void)size, (void)unit, (void)info;
    if (flavor == MPI_WIN_FLAVOR_SHARED || !find_btl())
        return -1;
    return flavor == MPI_WIN_FLAVOR_ALLOCATE &&
                   !ompi_group_have_remote_peers(communicator->c_local_group)
               ? BELOW_SM
               : ABOVE_ALL;
}

static void destroy(struct window *window, weft_key key)
{
    if (key)
        must(weft_deregister(window->weft, key));
    if (window->mapping.iov_base)
        munmap(window->mapping.iov_base, window->mapping.iov_len);
    if (window->communicator)
        ompi_comm_free(&window->communicator);
    detach_everything(window);
    pthread_mutex_destroy(&window->mutex);
    free(window->dirty.list);
    free(window->opened.list);
    free(window->members);
    free(window->records);
    free(window);
}

/* After the barrier no message for this window is in flight, but a handler may hold the mutex. */
static int free_window(ompi_win_t *win)
{
    struct window *const window = window_enter(win);
    ompi_communicator_t *const all = window->communicator;
    window_leave(window, flush_everything(window));
    const int status = all->c_coll->coll_barrier(all, all->c_coll->coll_barrier_module);
    window_leave(window_enter(win), MPI_SUCCESS);
    destroy(window, window->records[window->rank].key);
    win->w_osc_module = NULL;
    return status;
}

static struct window *create(const struct weft_btl *btl, ompi_communicator_t *communicator,
                             int flavor)
{
    struct window *const window = must_have(calloc(1, sizeof *window));
    const size_t size = (size_t)ompi_comm_size(communicator);
    window->module.osc_free = free_window;
    operations_fill_module(&window->module);
    epochs_fill_module(&window->module);
    attach_fill_module(&window->module);
    window->weft = btl->weft;
    window->peer_of = btl->peer_of;
    window->rank = ompi_comm_rank(communicator);
    window->size = (int)size;
    window->flavor = flavor;
    window->records = must_have(calloc(size, sizeof *window->records));
    window->members = must_have(calloc(size, sizeof *window->members));
    window->opened.list = must_have(calloc(size, sizeof(int)));
    window->dirty.list = must_have(calloc(size, sizeof(int)));
    for (size_t i = 0; i < size; i++)
        window->members[i].peer = WEFT_ANY_PEER;
    pthread_mutex_init(&window->mutex, NULL);
    return window;
}

/* Zeroed, as the other components' shared memory is, but not touched. */
static bool allocate(struct window *window, size_t size, opal_info_t *info)
{
    size_t alignment = 1;
#if OMPI_MAJOR_VERSION >= 5
    if (info)
        ompi_osc_base_set_memory_alignment(info, &alignment);
#else
    (void)info;
#endif
    const size_t length = size + alignment - 1;
    uint8_t *const start =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    window->mapping = (struct iovec){start, length};
    window->base = start + (alignment - (uintptr_t)start % alignment) % alignment;
    return true;
}

/* A rank that is out of memory sends an empty record, so that every rank fails and none hangs. */
static int exchange_records(struct window *window, struct window_record own)
{
    ompi_communicator_t *const all = window->communicator;
    int status =
        all->c_coll->coll_allgather(&own, sizeof own, MPI_BYTE, window->records, sizeof own,
                                    MPI_BYTE, all, all->c_coll->coll_allgather_module);
    for (int rank = 0; rank < window->size && status == MPI_SUCCESS; rank++)
        if (!window->records[rank].window)
            status = MPI_ERR_NO_MEM;
    return status;
}

#if OMPI_MAJOR_VERSION >= 5
static const char *accept_hint(opal_infosubscriber_t *win, const char *key, const char *value)
{
    (void)win, (void)key;
    return value;
}
#endif

static int open_window(ompi_win_t *win, void **base, size_t size, int unit,
                       ompi_communicator_t *communicator, opal_info_t *info, int flavor, int *model)
{
    struct window *const window = create(find_btl(), communicator, flavor);
    struct window_record own = {(uintptr_t)window, 0, size, (uint64_t)unit};
    if (flavor == MPI_WIN_FLAVOR_CREATE)
        window->base = *base;
    else if (flavor == MPI_WIN_FLAVOR_ALLOCATE && size > 0 && !allocate(window, size, info))
        own.window = 0;
    if (window->base && size > DATA_MAX)
        must(weft_register(window->weft, window->base, size, WEFT_ACCESS_GET | WEFT_ACCESS_PUT,
                           NULL, &own.key));
    must(weft_set_async_handler(window->weft, CHANNEL_OSC_REQUESTS, on_request, NULL));
    must(weft_set_handler(window->weft, CHANNEL_OSC_REPLIES, on_reply, NULL));

    int status = ompi_comm_dup(communicator, &window->communicator);
    if (status == MPI_SUCCESS)
        status = exchange_records(window, own);
    if (status != MPI_SUCCESS) {
        destroy(window, own.key);
        return status;
    }
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
        *base = window->base;
#if OMPI_MAJOR_VERSION >= 5
    /* MPI_Win_get_info shows only the hints that a component has taken. */
    opal_infosubscribe_subscribe(&win->super, "no_locks", "false", accept_hint);
#endif
    win->w_osc_module = &window->module;
    *model = MPI_WIN_UNIFIED;
    return MPI_SUCCESS;
}

/* The components do not depend on these corrections, so they work also where one does not apply. */
static int init(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    if (find_btl() &&
        !(correct_signs() && correct_osc_sm() && correct_idups() && correct_partitions()))
        opal_output(0,
                    "weft: this Open MPI is not laid out as expected, so it keeps its own faults "
                    "in reductions, shared windows, MPI_Comm_idup and partitioned calls. See "
                    "weft's docs/mpi.md.");
    return OMPI_SUCCESS;
}

static int finalize(void)
{
    return OMPI_SUCCESS;
}

OMPI_DECLSPEC ompi_osc_base_component_t mca_osc_weft_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "weft",
                    MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                          OMPI_RELEASE_VERSION)},
    .osc_init = init,
    .osc_query = query,
    .osc_select = open_window,
    .osc_finalize = finalize,
};
