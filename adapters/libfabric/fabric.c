/* The entry point, the fabric and its domains, and errors. */
#include <errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <sys/random.h>

#include "adapter.h"

ssize_t refuse(void)
{
    return -FI_ENOSYS;
}

/* ---- Errors ---- */

int error_of(int status)
{
    static const int errors[] = {
        [-WEFT_ERR_ARGUMENT] = FI_EINVAL,       [-WEFT_ERR_MEMORY] = FI_ENOMEM,
        [-WEFT_ERR_STATE] = FI_EOPBADSTATE,     [-WEFT_ERR_UNSUPPORTED] = FI_EOPNOTSUPP,
        [-WEFT_ERR_SETTING] = FI_EINVAL,        [-WEFT_ERR_PORTS] = FI_EADDRINUSE,
        [-WEFT_ERR_ADDRESS] = FI_EADDRNOTAVAIL, [-WEFT_ERR_UNREACHABLE] = FI_EHOSTUNREACH,
        [-WEFT_ERR_REFUSED] = FI_ECONNREFUSED,  [-WEFT_ERR_PEER_LEFT] = FI_ESHUTDOWN,
        [-WEFT_ERR_PEER_LOST] = FI_ECONNRESET,  [-WEFT_ERR_TIMEOUT] = FI_ETIMEDOUT,
        [-WEFT_ERR_TRUNCATED] = FI_ETRUNC,      [-WEFT_ERR_CANCELED] = FI_ECANCELED,
        [-WEFT_ERR_NOT_FOUND] = FI_ENOMSG,      [-WEFT_ERR_KEY] = FI_EKEYREJECTED,
        [-WEFT_ERR_RANGE] = FI_EFAULT,          [-WEFT_ERR_ACCESS] = FI_EACCES,
    };
    if (status >= 0)
        return 0;
    return -status < (int)count_of(errors) && errors[-status] ? errors[-status] : FI_EIO;
}

const char *error_text(int status, const char *why, char *buffer, size_t capacity)
{
    const char *const text = why && *why ? why : weft_strerror(status);
    if (!buffer || capacity == 0)
        return text;
    snprintf(buffer, capacity, "%s", text);
    return buffer;
}

/* ---- Domains ---- */

static int domain_close(struct fid *fid)
{
    struct domain *const domain = container_of(fid, struct domain, fid.fid);
    if (domain->users > 0)
        return -FI_EBUSY;
    domain->fabric->users--;
    pthread_mutex_destroy(&domain->lock);
    free(domain);
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                       void *context)
{
    static struct fi_ops fid_ops = FID_OPS(domain_close, REFUSED, REFUSED);
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = addresses_open,
                                       .cq_open = queue_open,
                                       .endpoint = endpoint_open,
                                       .scalable_ep = REFUSED,
                                       .cntr_open = counter_open,
                                       .poll_open = REFUSED,
                                       .stx_ctx = REFUSED,
                                       .srx_ctx = REFUSED,
                                       .query_atomic = atomic_query,
                                       .query_collective = REFUSED};
    if (!info || !hints_are_met(info))
        return -FI_EINVAL;
    /* Keys count up from a random one, so that a key of one domain is stale in another. The top
     * bits keep them apart from OWN_ADDRESS_KEY and FI_KEY_NOTAVAIL. */
    weft_key key;
    if (getentropy(&key, sizeof key) != 0)
        return -errno;
    struct domain *const domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &memory_ops};
    domain->fabric = container_of(fabric, struct fabric, fid);
    domain->fabric->users++;
    domain->format = info_format(info);
    domain->next_key = key >> 2 | UINT64_C(1) << 62;
    pthread_mutex_init(&domain->lock, NULL);
    *opened = &domain->fid;
    return 0;
}

/* ---- The fabric ---- */

static int fabric_close(struct fid *fid)
{
    struct fabric *const fabric = container_of(fid, struct fabric, fid.fid);
    if (fabric->users > 0)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(fabric_close, REFUSED, REFUSED);
    static struct fi_ops_fabric ops = {.size = sizeof ops,
                                       .domain = domain_open,
                                       .passive_ep = REFUSED,
                                       .eq_open = events_open,
                                       .wait_open = REFUSED,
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

/* libfabric skips a provider that is older than the version a program asks for. All of 2.x keeps
 * the binary interface of these headers, and hints.c refuses any capability that it does not know.
 */
struct fi_provider provider = {
    .version = FI_VERSION(VERSION_MAJOR, VERSION_MINOR),
    .fi_version = FI_VERSION(2, 0xffff),
    .name = "weft",
    .getinfo = info_get,
    .fabric = fabric_open,
};

bool parameter_is_on(const char *name)
{
    int wanted = 0;
    fi_param_get_bool(&provider, name, &wanted);
    return wanted;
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
    return &provider;
}
