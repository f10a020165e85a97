/* Publishing this process's address, and turning Open MPI's processes into weft's peers. */
#include "btl.h"

#include <inttypes.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/pmix/pmix.h>
#include <opal/util/proc.h>

/* Returns NULL for a process that does not use weft. */
static struct mca_btl_base_endpoint_t *endpoint_create(opal_proc_t *process)
{
    char *address = NULL;
    size_t size = 0;
    int status;
    OPAL_MODEX_RECV(status, &mca_btl_weft_component.btl_version, &process->proc_name,
                    (void **)&address, &size);
    if (status != OPAL_SUCCESS || !address || size == 0) {
        free(address);
        return NULL;
    }
    struct mca_btl_base_endpoint_t *const endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        abort_job("out of memory.");
    address[size - 1] = '\0';
    must(weft_peer_add(btl.weft, address, &endpoint->peer));
    free(address);
    return endpoint;
}

/* Mostly called for one process, at its first use, and then without `reachable`. */
static int add_processes(mca_btl_base_module_t *module, size_t count, opal_proc_t **processes,
                         struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void)module;
    windows_guard();
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = endpoint_create(processes[i]);
        if (endpoints[i] && reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

static void report_traffic(const opal_proc_t *process, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    if (weft_peer_info(btl.weft, peer, &report) != WEFT_OK || !report.provider[0])
        return;
    opal_output_verbose(1, opal_btl_base_framework.framework_output,
                        "weft: rank %u and %srank %u: %" PRIu64 " bytes sent, %" PRIu64
                        " received by %s %s",
                        OPAL_PROC_MY_NAME.vpid,
                        process->proc_name.jobid == OPAL_PROC_MY_NAME.jobid ? "" : "another job's ",
                        process->proc_name.vpid, report.bytes_sent, report.bytes_received,
                        report.provider, report.path);
}

/* The peer stays until weft_close(), since its process may still be using the session. */
static int remove_processes(mca_btl_base_module_t *module, size_t count, opal_proc_t **processes,
                            struct mca_btl_base_endpoint_t **endpoints)
{
    (void)module;
    for (size_t i = 0; i < count; i++) {
        if (endpoints[i])
            report_traffic(processes[i], endpoints[i]->peer);
        free(endpoints[i]);
    }
    return OPAL_SUCCESS;
}

void peers_open(void)
{
    char address[WEFT_ADDRESS_MAX];
    int status;
    must(weft_address(btl.weft, address));
    OPAL_MODEX_SEND(status, OPAL_PMIX_GLOBAL, &mca_btl_weft_component.btl_version, address,
                    strlen(address) + 1);
    if (status != OPAL_SUCCESS)
        abort_job("the launcher did not take this rank's address.");
    btl.module.btl_add_procs = add_processes;
    btl.module.btl_del_procs = remove_processes;
}
