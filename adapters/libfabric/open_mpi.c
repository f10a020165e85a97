/* Changes to the Open MPI 5 that has loaded this provider, where it has no parameter that would
 * make btl/ofi behave like its TCP BTL. Open MPI's headers are not available here, so its objects
 * are found by symbol, and each layout below is checked before anything is written. */
#include "../corrections/corrections.h"

#include "adapter.h"

/* ---- The size of fragments ----
 *
 * In 5.0 and 6.0, btl/ofi sets its eager limit to 4 KiB whatever its parameters say, and makes its
 * fragments that size. A longer send waits for its receive, so two ranks that both send first hang,
 * where the TCP BTL buffers 64 KiB. */

enum {
    EAGER_LIMIT = 64 << 10,
    /* The pieces of a longer message stay below weft's own eager limit, to need no rendezvous. */
    PIPELINE_FRAGMENT_SIZE = 16 << 10,
    FRAGMENT_ALIGNMENT = 64,
    FRAGMENTS_PER_ALLOCATION = 8,
};

/* The start of mca_btl_base_module_t. */
struct module {
    const void *component;
    size_t eager_limit, rndv_eager_limit, max_send_size;
};

/* The end of mca_btl_ofi_base_frag_t. libfabric is given `header`, and the data follows that. */
struct fragment {
    struct iovec segments[2];
    int context_id;
    struct module *module;
    const void *endpoint;
    void *free_list;
    struct {
        uint8_t tag;
        size_t length;
    } header;
};

enum { HEADER_SIZE = sizeof((struct fragment){0}).header };

/* opal_free_list_init(). The last five arguments are for registered memory and callbacks. */
typedef int free_list_init_function(void *list, size_t item_size, size_t item_alignment,
                                    const struct class *item_class, size_t payload_size,
                                    size_t payload_alignment, int initial_count, int max_count,
                                    int count_per_allocation, void *, int, void *, void *, void *);

/* The header is checked first, so that nothing before the buffer is read unless it has one. */
static const struct fragment *receive_fragment_at(const void *buffer, size_t length)
{
    if (length <= HEADER_SIZE || (uintptr_t)buffer % _Alignof(struct fragment) != 0)
        return NULL;
    const struct fragment *const fragment = container_of(buffer, struct fragment, header);
    const size_t size = length - HEADER_SIZE;
    return fragment->header.length == size && fragment->segments[0].iov_base == fragment + 1 &&
                   fragment->segments[0].iov_len == size && fragment->context_id == 0 &&
                   fragment->module && !fragment->endpoint
               ? fragment
               : NULL;
}

static bool is_btl_ofi(const struct module *module, size_t fragment_size)
{
    return module->component == find_symbol("mca_btl_ofi_component") &&
           module->eager_limit == fragment_size && module->rndv_eager_limit == fragment_size &&
           module->max_send_size == fragment_size;
}

static bool enlarge_fragments(const struct fragment *first)
{
    const struct class *const list_class = find_symbol("opal_free_list_t_class");
    const struct class *const lifo_class = find_symbol("opal_lifo_t_class");
    const struct class *const fragment_class = find_symbol("mca_btl_ofi_base_frag_t_class");
    free_list_init_function *const free_list_init = find_symbol("opal_free_list_init");
    if (!is_instance(first->free_list, list_class) || !lifo_class ||
        list_class->parent != lifo_class || !fragment_class || !free_list_init ||
        !is_btl_ofi(first->module, first->header.length))
        return false;
    const size_t overhead = fragment_class->instance_size;
    if (overhead > first->header.length ||
        !is_instance((const char *)(first + 1) - overhead, fragment_class))
        return false;
    /* From now on the free list allocates large fragments. Constructing its LIFO again makes it
     * forget the small ones, whose memory it still frees at the end. */
    if (free_list_init(first->free_list, overhead + EAGER_LIMIT, FRAGMENT_ALIGNMENT, NULL, 0, 0, 0,
                       -1, FRAGMENTS_PER_ALLOCATION, NULL, 0, NULL, NULL, NULL) != 0)
        return false;
    lifo_class->construct(first->free_list);
    first->module->eager_limit = EAGER_LIMIT;
    first->module->rndv_eager_limit = first->module->max_send_size = PIPELINE_FRAGMENT_SIZE;
    return true;
}

ssize_t open_mpi_adjust(const void *buffer, size_t length)
{
    static atomic_bool adjusted_before; /* then an unknown buffer is the program's own */
    if (!find_symbol("mca_btl_ofi_component"))
        return 0;
    const struct fragment *const first = receive_fragment_at(buffer, length);
    if (first && correct_signs() && correct_osc_rdma() && correct_osc_sm() && correct_idups() &&
        correct_partitions() && open_mpi_insert_every_process() && enlarge_fragments(first)) {
        adjusted_before = true;
        return HEADER_SIZE + EAGER_LIMIT;
    }
    if (adjusted_before)
        return 0;
    print_failure(
        "this Open MPI or its btl/ofi is not laid out as in 5.0, so weft cannot keep it from "
        "hanging or from giving wrong results. Build weft's components for this Open MPI, "
        "or run `weft mpi-env --unset` to do without weft.");
    return -FI_EOPNOTSUPP;
}

/* ---- The length of a send ----
 *
 * In 5.0 and 6.0, btl/ofi sends as many bytes as it allocated, even if ob1 has filled fewer. That
 * happens when the first fragment of an MPI_Bsend would end inside a struct's member. The receiver
 * then takes the surplus for data, and hangs. */

size_t open_mpi_trim(const void *buffer)
{
    struct fragment *const fragment = container_of(buffer, struct fragment, header);
    fragment->header.length = MIN(fragment->header.length, fragment->segments[0].iov_len);
    return HEADER_SIZE + fragment->header.length;
}
