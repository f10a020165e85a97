/* Keeps from osc/rdma the windows that it gets wrong with any BTL, so that osc/pt2pt takes them.
 * No parameter chooses a component window by window, so this wraps the component's query. */
#include "btl.h"

#include <ompi/communicator/communicator.h>
#include <ompi/mca/osc/base/base.h>

static ompi_osc_base_component_query_fn_t rdma_query;

/* Collective, as creating a window is. */
static int count_hosts(ompi_communicator_t *communicator)
{
    int first_here = 1, hosts = 0;
    for (int rank = 0; rank < ompi_comm_rank(communicator) && first_here; rank++) {
        const ompi_proc_t *const process =
            ompi_group_peer_lookup_existing(communicator->c_local_group, rank);
        first_here = !process || !OPAL_PROC_ON_LOCAL_NODE(process->super.proc_flags);
    }
    if (communicator->c_coll->coll_allreduce(&first_here, &hosts, 1, MPI_INT, MPI_SUM, communicator,
                                             communicator->c_coll->coll_allreduce_module) != 0)
        abort_job("Open MPI could not count the hosts of a window.");
    return hosts;
}

static bool is_mishandled(ompi_communicator_t *communicator, int flavor)
{
    if (!ompi_group_have_remote_peers(communicator->c_local_group))
        return false;
    /* ompi_osc_rdma_find_dynamic_region() holds a remote lock while it waits to share it. */
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return true;
    /* Before 4.1.5, ompi_osc_rdma_peer_setup() would take one rank's memory for another's. */
    return OMPI_RELEASE_VERSION < 5 &&
           ompi_comm_size(communicator) % count_hosts(communicator) != 0;
}

static int query(struct ompi_win_t *window, void **base, size_t size, int unit,
                 struct ompi_communicator_t *communicator, struct opal_info_t *info, int flavor)
{
    if (is_mishandled(communicator, flavor))
        return -1;
    return rdma_query(window, base, size, unit, communicator, info, flavor);
}

void windows_guard(void)
{
    mca_base_component_list_item_t *item;
    if (rdma_query || !mca_base_framework_is_open(&ompi_osc_base_framework))
        return;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "rdma") != 0)
            continue;
        ompi_osc_base_component_t *const rdma = (ompi_osc_base_component_t *)item->cli_component;
        rdma_query = rdma->osc_query;
        rdma->osc_query = query;
    }
}
