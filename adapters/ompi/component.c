/* The component's life: registering, opening the endpoint, closing it, and ending a broken job. */
#include "btl.h"

#include <ompi/mca/rte/rte.h>
#include <opal/mca/btl/base/base.h>
#include <opal/util/proc.h>
#include <orte/util/show_help.h>

#define RULE "--------------------------------------------------------------------------\n"

static int finalize(mca_btl_base_module_t *module);

/* Open MPI wants to know what a module can do before it is opened. */
struct btl btl = {
    .module = {
        .btl_component = &mca_btl_weft_component,
        .btl_eager_limit = 32 << 10,
        .btl_rndv_eager_limit = 32 << 10,
        .btl_max_send_size = 32 << 10,
        /* weft cuts up large transfers itself. */
        .btl_rdma_pipeline_frag_size = INT_MAX,
        .btl_min_rdma_pipeline_size = INT_MAX,
        /* Above every network, but below `self`. */
        .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH - 1,
        .btl_latency = 1,
        .btl_bandwidth = 100000,
        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA |
                     MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS |
                     MCA_BTL_FLAGS_RDMA_FLUSH,
        /* With GLOB, they are atomic against the target's own CPU too. */
        .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_SWAP |
                            MCA_BTL_ATOMIC_SUPPORTS_CSWAP | MCA_BTL_ATOMIC_SUPPORTS_32BIT |
                            MCA_BTL_ATOMIC_SUPPORTS_GLOB,
        .btl_finalize = finalize,
        .btl_dump = mca_btl_base_dump,
    }};

void abort_job(const char *explanation)
{
    char text[8192];
    snprintf(text, sizeof text, RULE "weft ends the job at rank %u on %s:\n%.7000s\n" RULE,
             OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, explanation);
    /* The names are only the key by which mpirun drops repeats; no file is read. */
    orte_show_help_norender("btl_weft", "failure", false, text);
    ompi_rte_abort(EXIT_FAILURE, NULL);
}

void pool_open(opal_free_list_t *pool, size_t size, opal_class_t *class, int growth)
{
    OBJ_CONSTRUCT(pool, opal_free_list_t);
    if (opal_free_list_init(pool, size, opal_cache_line_size, class, 0, 0, 0, -1, growth, NULL, 0,
                            NULL, NULL, NULL) != OPAL_SUCCESS)
        abort_job("out of memory.");
}

static int register_parameters(void)
{
    one_sided_describe(&btl.module);
    const int status =
        mca_btl_base_param_register(&mca_btl_weft_component.btl_version, &btl.module);
    return status == OPAL_SUCCESS ? settings_register() : status;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    char *const settings = settings_gather();
    must(weft_open(settings, &btl.weft));
    free(settings);
    if ((progress_threads || mpi_threads) && !settings_allow_threads())
        abort_job("MPI_THREAD_MULTIPLE needs weft's locking, which keeper=off removes. "
                  "Leave btl_weft_keeper and WEFT_KEEPER unset.");
    send_open();
    one_sided_open();
    progress_open();
    peers_open();

    mca_btl_base_module_t **const modules = malloc(sizeof(mca_btl_base_module_t *));
    if (!modules)
        abort_job("out of memory.");
    modules[0] = &btl.module;
    *count = 1;
    return modules;
}

static int finalize(mca_btl_base_module_t *module)
{
    (void)module;
    if (!btl.weft)
        return OPAL_SUCCESS;
    /* Every rank is past MPI_Finalize's fence, so nobody waits for what might be given up. */
    if (weft_close(btl.weft) != WEFT_OK)
        opal_output_verbose(1, opal_btl_base_framework.framework_output, "weft: %s",
                            weft_last_error());
    btl.weft = NULL;
    OBJ_DESTRUCT(&btl.small);
    OBJ_DESTRUCT(&btl.large);
    OBJ_DESTRUCT(&btl.handles);
    return OPAL_SUCCESS;
}

mca_btl_base_component_t mca_btl_weft_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("weft"),
                    .mca_register_component_params = register_parameters},
    .btl_init = init,
    .btl_progress = progress,
};
