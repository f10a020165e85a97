/* The entry point, the fabric and its domains. */
#include <errno.h>
#include <rdma/providers/fi_prov.h>

#include "adapter.h"

/* ---- Domains ---- */

static int domain_close(struct fid *fid)
{
    struct domain *const domain = container_of(fid, struct domain, fid.fid);
    if (domain->references > 0)
        return -FI_EBUSY;
    domain->fabric->references--;
    pthread_mutex_destroy(&domain->lock);
    free(domain);
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                       void *context)
{
    static struct fi_ops fid_ops = FID_OPS(domain_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = av_open,
                                       .cq_open = cq_open,
                                       .endpoint = endpoint_open,
                                       .scalable_ep = UNSUPPORTED,
                                       .cntr_open = counter_open,
                                       .poll_open = UNSUPPORTED,
                                       .stx_ctx = UNSUPPORTED,
                                       .srx_ctx = UNSUPPORTED,
                                       .query_atomic = atomic_query,
                                       .query_collective = UNSUPPORTED};
    if (!info || !hints_are_met(info))
        return -FI_EINVAL;
    struct domain *const domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &memory_ops};
    domain->fabric = container_of(fabric, struct fabric, fid);
    domain->fabric->references++;
    domain->format = info_format(info);
    pthread_mutex_init(&domain->lock, NULL);
    *opened = &domain->fid;
    return 0;
}

/* ---- The fabric ---- */

static int fabric_close(struct fid *fid)
{
    struct fabric *const fabric = container_of(fid, struct fabric, fid.fid);
    if (fabric->references > 0)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int fabric_try_wait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    int result = 0;
    for (int i = 0; i < count && result == 0; i++)
        result = fids[i]->fclass == FI_CLASS_CQ     ? cq_try_wait(fids[i])
                 : fids[i]->fclass == FI_CLASS_CNTR ? counter_try_wait(fids[i])
                 : fids[i]->fclass == FI_CLASS_EQ   ? eq_try_wait(fids[i])
                                                    : -FI_EINVAL;
    return result;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(fabric_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_fabric ops = {.size = sizeof ops,
                                       .domain = domain_open,
                                       .passive_ep = UNSUPPORTED,
                                       .eq_open = eq_open,
                                       .wait_open = UNSUPPORTED,
                                       .trywait = fabric_try_wait};
    if (strcmp(attr->name, "weft") != 0)
        return -FI_ENODATA;
    struct fabric *const fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){{FI_CLASS_FABRIC, context, &fid_ops}, &ops};
    *opened = &fabric->fid;
    return 0;
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
    fi_param_define(&provider, "report", FI_PARAM_BOOL,
                    "On closing an endpoint, print what carried the data to each peer, and how "
                    "much (default: no). All other settings are weft's own WEFT_* variables.");
    fi_param_define(&provider, "inject_complete", FI_PARAM_BOOL,
                    "Make FI_INJECT_COMPLETE the default completion level of sends, whatever the "
                    "program asks for (default: no). Writes still complete on delivery.");
    fi_param_define(&provider, "btl_ofi", FI_PARAM_BOOL,
                    "Work around the bugs of Open MPI's btl/ofi (default: no).");
    fi_param_define(&provider, "mpich", FI_PARAM_BOOL,
                    "In a rank of MPICH or Intel MPI, let in only the endpoints in the address "
                    "vector, and those that MPI_Comm_accept invites (default: no).");
    provider.getinfo = info_get;
    provider.fabric = fabric_open;
    return &provider;
}
