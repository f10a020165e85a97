/* fi_getinfo(): what the provider offers. */
#include "adapter.h"

#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define ONE_SIDED_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define UNSTRUCTURED_TAG 0xaaaaaaaaaaaaaaaaULL

enum { OBJECTS_MAX = 1 << 20 };

uint64_t info_transmit_flags(const struct fi_info *info)
{
    const uint64_t flags = info->tx_attr ? info->tx_attr->op_flags : 0;
    return parameter_is_on("inject_complete") ? (flags & ~COMPLETION_LEVELS) | FI_INJECT_COMPLETE
                                              : flags;
}

/* Primary capabilities are given only if asked for, unless none is. */
static uint64_t caps_for(const struct fi_info *hints)
{
    uint64_t caps = hints->caps | DOMAIN_CAPS;
    if (!(caps & (MESSAGE_CAPS | ONE_SIDED_CAPS)))
        caps |=
            MESSAGE_CAPS | FI_DIRECTED_RECV | (hints_allow_one_sided(hints) ? ONE_SIDED_CAPS : 0);
    if ((caps & MESSAGE_CAPS) && !(caps & MESSAGE_MODIFIERS))
        caps |= MESSAGE_MODIFIERS;
    if ((caps & ONE_SIDED_CAPS) && !(caps & ONE_SIDED_MODIFIERS))
        caps |= ONE_SIDED_MODIFIERS;
    return caps & FI_MSG ? caps | FI_MULTI_RECV : caps;
}

/* Field by field, since the structures are longer under a newer libfabric. */
static void describe_endpoint(struct fi_info *info, const struct fi_info *hints)
{
    struct fi_tx_attr *const transmit = info->tx_attr;
    struct fi_rx_attr *const receive = info->rx_attr;
    transmit->caps = info->caps & TRANSMIT_CAPS;
    receive->caps = info->caps & RECEIVE_CAPS;
    transmit->op_flags = info_transmit_flags(hints);
    receive->op_flags = hints->rx_attr ? hints->rx_attr->op_flags : 0;
    transmit->msg_order = receive->msg_order = ORDERS;
    transmit->size = receive->size = QUEUE_SIZE;
    transmit->iov_limit = receive->iov_limit = IOV_LIMIT;
    transmit->inject_size = INJECT_SIZE;
    transmit->rma_iov_limit = 1;

    const uint64_t format = hints->ep_attr ? hints->ep_attr->mem_tag_format : 0;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = MESSAGE_MAX;
    info->ep_attr->max_order_raw_size = info->ep_attr->max_order_war_size = ATOMIC_SIZE_MAX;
    info->ep_attr->max_order_waw_size = ATOMIC_SIZE_MAX;
    info->ep_attr->mem_tag_format = format ? format : UNSTRUCTURED_TAG;
    info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = 1;
}

static void describe_domain(struct fi_info *info, const struct fi_domain_attr *wanted)
{
    struct fi_domain_attr *const attr = info->domain_attr;
    attr->threading = wanted->threading ? wanted->threading : FI_THREAD_SAFE;
    attr->control_progress = wanted->control_progress ? wanted->control_progress : FI_PROGRESS_AUTO;
    attr->data_progress = FI_PROGRESS_MANUAL;
    attr->resource_mgmt = FI_RM_ENABLED;
    attr->av_type = wanted->av_type; /* FI_AV_UNSPEC says that both are offered */
    attr->mr_mode = info->caps & ONE_SIDED_CAPS ? MEMORY_MODE : 0;
    attr->mr_key_size = KEY_SIZE;
    attr->cq_data_size = DATA_SIZE;
    attr->cq_cnt = attr->ep_cnt = attr->cntr_cnt = attr->mr_cnt = OBJECTS_MAX;
    attr->tx_ctx_cnt = attr->rx_ctx_cnt = OBJECTS_MAX;
    attr->max_ep_tx_ctx = attr->max_ep_rx_ctx = attr->mr_iov_limit = 1;
    attr->caps = DOMAIN_CAPS;
    attr->max_err_data = ERROR_DATA_SIZE;
}

static bool copy_name(uint32_t format, const union name *name, void **bytes, size_t *length)
{
    *length = name_size(format);
    *bytes = malloc(*length);
    if (*bytes)
        name_write(format, name, *bytes, length);
    return *bytes != NULL;
}

/* Node and service replace the source in the hints with FI_SOURCE, and else the destination. */
static int describe_addresses(struct fi_info *info, const char *node, const char *service,
                              uint64_t flags, const struct fi_info *hints)
{
    const bool named = node || service, is_source = flags & FI_SOURCE;
    const bool any_family =
        hints->addr_format == FI_SOCKADDR && !hints->src_addr && !hints->dest_addr;
    uint32_t format = info_format(hints);
    union name resolved, source = {{0}}, destination = {{0}};
    if (named && !name_resolve(any_family ? FI_SOCKADDR : format, node, service, flags, &resolved))
        return -FI_ENODATA;
    if (named && any_family)
        format = name_format(&resolved);
    source.socket.any.sa_family = format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
    if (hints->src_addr)
        source = name_read(format, hints->src_addr);
    if (hints->dest_addr)
        destination = name_read(format, hints->dest_addr);
    if (named)
        *(is_source ? &source : &destination) = resolved;
    info->addr_format = format;
    if (!copy_name(format, &source, &info->src_addr, &info->src_addrlen) ||
        ((hints->dest_addr || (named && !is_source)) &&
         !copy_name(format, &destination, &info->dest_addr, &info->dest_addrlen)))
        return -FI_ENOMEM;
    return 0;
}

/* libfabric loads every provider in its own directory, where a package puts this one. An MPI that
 * then chose it by itself would lack the variables of `weft mpi-env`. */
static bool is_requested(const struct fi_info *hints)
{
    const char *const named = hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
    const char *const listed = secure_getenv("FI_PROVIDER");
    return (named && strcasestr(named, "weft")) || (listed && strcasestr(listed, "weft")) ||
           secure_getenv("FI_PROVIDER_PATH");
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info)
{
    static const struct fi_info no_hints;
    static const struct fi_domain_attr any_domain;
    /* libfabric's utility providers set this when they look for a core provider. */
    const uint64_t for_layering = 1ULL << 59;
    /* Before 1.5 the structures were shorter. MPICH asks for 0 to mean any. */
    const bool too_old = version != 0 && version < FI_VERSION(1, 5);
    hints = hints ? hints : &no_hints;
    if (opening_weft || (flags & for_layering) || !is_requested(hints))
        return -FI_ENODATA;
    if (too_old)
        WARN("declined version: wanted %u.%u, offered 1.5 and later", FI_MAJOR(version),
             FI_MINOR(version));
    if (too_old || !hints_are_met(hints))
        return -FI_ENODATA;
    struct fi_info *const offer = fi_allocinfo();
    if (!offer)
        return -FI_ENOMEM;
    offer->caps = caps_for(hints);
    describe_endpoint(offer, hints);
    describe_domain(offer, hints->domain_attr ? hints->domain_attr : &any_domain);
    offer->domain_attr->name = strdup("weft");
    offer->fabric_attr->name = strdup("weft");
    const int result = offer->domain_attr->name && offer->fabric_attr->name
                           ? describe_addresses(offer, node, service, flags, hints)
                           : -FI_ENOMEM;
    if (result != 0) {
        fi_freeinfo(offer);
        return result;
    }
    *info = offer;
    return 0;
}
