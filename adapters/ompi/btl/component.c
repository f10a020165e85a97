/* The component's life: registering, opening the endpoint, and closing it. */
#include "btl.h"

#include <opal/mca/btl/base/base.h>

static int finalize(mca_btl_base_module_t *module);

static const char *difference; /* between this Open MPI and the headers */

/* Static, since Open MPI reads a module's limits and flags before it initializes the BTL. */
struct weft_btl btl = {
    .module = {
        .btl_component = &mca_btl_weft_component,
        /* As in the TCP BTL: programs rely on sends of this size not waiting for a receive. */
        .btl_eager_limit = 64 << 10,
        /* ob1 adds its header to this. Past weft's eager_limit, a probe would see the message only
         * after a rendezvous of weft's own. */
        .btl_rndv_eager_limit = 31 << 10,
        .btl_max_send_size = 32 << 10,
        /* weft cuts up large transfers itself. */
        .btl_rdma_pipeline_frag_size = INT_MAX,
        .btl_min_rdma_pipeline_size = INT_MAX,
        /* Above every network, but below `self`. */
        .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH - 1,
        .btl_latency = 1,
        .btl_bandwidth = 100000,
        /* No atomics, which keeps osc/rdma away: see osc/component.c. */
        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA,
        .btl_finalize = finalize,
        .btl_dump = mca_btl_base_dump,
    }};

/* `weft mpi-env` takes the settings' parameters as the sign that the layouts agree. */
static int register_parameters(void)
{
    rdma_fill_module(&btl.module);
    const int status =
        mca_btl_base_param_register(&mca_btl_weft_component.btl_version, &btl.module);
    difference = layout_difference();
    return status == OPAL_SUCCESS && !difference ? settings_register() : status;
}

static void refuse_other_layout(void)
{
    char text[512];
    snprintf(text, sizeof text,
             "mca_btl_weft.so was built for another Open MPI than this one: %s differs. Build weft "
             "again with this Open MPI's headers.",
             difference);
    abort_job(text);
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    (void)progress_threads; /* 4.1 always passes true */
    if (difference)
        refuse_other_layout();
    char *const settings = settings_gather();
    must(weft_open(settings, &btl.weft));
    free(settings);
    if (mpi_threads && !settings_allow_threads())
        abort_job("MPI_THREAD_MULTIPLE needs weft's locking, which keeper=off removes. "
                  "Leave btl_weft_keeper and WEFT_KEEPER unset.");
    send_open();
    rdma_open();
    progress_open();
    peers_open();
    startup_open();

    mca_btl_base_module_t **const modules = must_have(malloc(sizeof(mca_btl_base_module_t *)));
    modules[0] = &btl.module;
    *count = 1;
    return modules;
}

static int finalize(mca_btl_base_module_t *module)
{
    (void)module;
    if (!btl.weft)
        return OPAL_SUCCESS;
    startup_close();
    peers_close();
    /* Every rank is past MPI_Finalize's fence, so no rank needs a send that fails now. */
    if (weft_close(btl.weft) != WEFT_OK)
        opal_output_verbose(1, opal_btl_base_framework.framework_output, "weft: %s",
                            weft_last_error());
    btl.weft = NULL;
    OBJ_DESTRUCT(&pools.small);
    OBJ_DESTRUCT(&pools.large);
    OBJ_DESTRUCT(&pools.handles);
    return OPAL_SUCCESS;
}

mca_btl_base_component_t mca_btl_weft_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("weft"),
                    .mca_register_component_params = register_parameters},
    .btl_init = init,
    .btl_progress = progress,
};
