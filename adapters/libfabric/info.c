/* fi_getinfo(): what the provider offers, and whether that meets a program's hints. */
#include "adapter.h"

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define ONE_SIDED_CAPS (FI_RMA | FI_ATOMIC)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define ONE_SIDED_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TRANSMIT_CAPS (MESSAGE_CAPS | ONE_SIDED_CAPS | FI_SEND | FI_READ | FI_WRITE)
#define RECEIVE_CAPS                                                                               \
    (MESSAGE_CAPS | ONE_SIDED_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |                  \
     FI_DIRECTED_RECV | FI_MULTI_RECV)
#define ALL_CAPS (TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS)

/* A weft region has a key of weft's choosing, and belongs to one endpoint. */
#define MEMORY_MODE (FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
#define MESSAGE_MAX ((size_t)INT64_MAX)
#define UNSTRUCTURED_TAG 0xaaaaaaaaaaaaaaaaULL

enum { OBJECTS_MAX = 1 << 20, KEY_SIZE = sizeof(weft_key), DATA_SIZE = sizeof(uint64_t) };

/* weft's own ofi provider asks libfabric for providers, and must not be offered this one. */
_Thread_local bool opening_weft;

static bool within(uint64_t wanted, uint64_t offered)
{
    return (wanted & ~offered) == 0;
}

static bool name_fits(const char *name)
{
    return !name || strcmp(name, "weft") == 0;
}

static bool transmit_fits(const struct fi_tx_attr *attr)
{
    return within(attr->caps, ALL_CAPS) && within(attr->op_flags, TRANSMIT_DEFAULTS) &&
           within(attr->msg_order, FI_ORDER_SAS) && attr->comp_order == FI_ORDER_NONE &&
           attr->inject_size <= INJECT_SIZE && attr->size <= QUEUE_SIZE &&
           attr->iov_limit <= IOV_LIMIT && attr->rma_iov_limit <= 1;
}

static bool receive_fits(const struct fi_rx_attr *attr)
{
    return within(attr->caps, ALL_CAPS) && within(attr->op_flags, RECEIVE_DEFAULTS) &&
           within(attr->msg_order, FI_ORDER_SAS) && attr->comp_order == FI_ORDER_NONE &&
           attr->size <= QUEUE_SIZE && attr->iov_limit <= IOV_LIMIT;
}

static bool endpoint_fits(const struct fi_ep_attr *attr)
{
    return (attr->type == FI_EP_UNSPEC || attr->type == FI_EP_RDM) &&
           attr->protocol == FI_PROTO_UNSPEC && attr->max_msg_size <= MESSAGE_MAX &&
           attr->max_order_raw_size == 0 && attr->max_order_war_size == 0 &&
           attr->max_order_waw_size == 0 && attr->tx_ctx_cnt <= 1 && attr->rx_ctx_cnt <= 1 &&
           attr->auth_key_size == 0;
}

static bool domain_fits(const struct fi_domain_attr *attr)
{
    return name_fits(attr->name) && attr->data_progress != FI_PROGRESS_AUTO &&
           within(attr->caps, DOMAIN_CAPS) && attr->cq_data_size <= DATA_SIZE &&
           (attr->mr_key_size == 0 || attr->mr_key_size == KEY_SIZE) && attr->mr_iov_limit <= 1 &&
           attr->max_ep_tx_ctx <= 1 && attr->max_ep_rx_ctx <= 1 && attr->max_ep_stx_ctx == 0 &&
           attr->max_ep_srx_ctx == 0 && attr->auth_key_size == 0;
}

static bool memory_mode_fits(const struct fi_info *info)
{
    return !info->domain_attr || within(MEMORY_MODE, (uint64_t)info->domain_attr->mr_mode);
}

bool info_is_acceptable(const struct fi_info *info)
{
    return within(info->caps, ALL_CAPS) && info->addr_format == FI_FORMAT_UNSPEC &&
           !info->src_addr && (!info->dest_addr || info->dest_addrlen == ADDRESS_SIZE) &&
           (!(info->caps & ONE_SIDED_CAPS) || memory_mode_fits(info)) &&
           (!info->tx_attr || transmit_fits(info->tx_attr)) &&
           (!info->rx_attr || receive_fits(info->rx_attr)) &&
           (!info->ep_attr || endpoint_fits(info->ep_attr)) &&
           (!info->domain_attr || domain_fits(info->domain_attr)) &&
           (!info->fabric_attr || name_fits(info->fabric_attr->name));
}

/* Primary capabilities are given only if asked for, unless none is. */
static uint64_t caps_for(const struct fi_info *hints)
{
    uint64_t caps = hints->caps | DOMAIN_CAPS;
    if (!(caps & (MESSAGE_CAPS | ONE_SIDED_CAPS)))
        caps |= MESSAGE_CAPS | FI_DIRECTED_RECV | (memory_mode_fits(hints) ? ONE_SIDED_CAPS : 0);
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
    transmit->op_flags = hints->tx_attr ? hints->tx_attr->op_flags : 0;
    receive->op_flags = hints->rx_attr ? hints->rx_attr->op_flags : 0;
    /* MPICH asks for this for the sake of its puts, which have it anyway. As a default it would
     * make every send wait for its receive. */
    if (info->caps & MESSAGE_CAPS)
        transmit->op_flags &= ~FI_DELIVERY_COMPLETE;
    transmit->msg_order = receive->msg_order = FI_ORDER_SAS;
    transmit->size = receive->size = QUEUE_SIZE;
    transmit->iov_limit = receive->iov_limit = IOV_LIMIT;
    transmit->inject_size = INJECT_SIZE;
    transmit->rma_iov_limit = 1;

    const uint64_t format = hints->ep_attr ? hints->ep_attr->mem_tag_format : 0;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = MESSAGE_MAX;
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
    attr->av_type = wanted->av_type ? wanted->av_type : FI_AV_TABLE;
    attr->mr_mode = info->caps & ONE_SIDED_CAPS ? MEMORY_MODE : 0;
    attr->mr_key_size = KEY_SIZE;
    attr->cq_data_size = DATA_SIZE;
    attr->cq_cnt = attr->ep_cnt = attr->cntr_cnt = attr->mr_cnt = OBJECTS_MAX;
    attr->tx_ctx_cnt = attr->rx_ctx_cnt = OBJECTS_MAX;
    attr->max_ep_tx_ctx = attr->max_ep_rx_ctx = attr->mr_iov_limit = 1;
    attr->caps = DOMAIN_CAPS;
    attr->max_err_data = ERROR_DATA_SIZE;
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info)
{
    static const struct fi_info no_hints;
    static const struct fi_domain_attr any_domain;
    /* libfabric's utility providers set this when they look for something to stand on. */
    const uint64_t for_layering = 1ULL << 59;
    /* Before 1.5 the structures were shorter. MPICH asks for 0 to mean any. */
    const bool too_old = version != 0 && version < FI_VERSION(1, 5);
    hints = hints ? hints : &no_hints;
    if (opening_weft || too_old || node || service || (flags & for_layering) ||
        !info_is_acceptable(hints))
        return -FI_ENODATA;
    struct fi_info *const offer = fi_allocinfo();
    if (!offer)
        return -FI_ENOMEM;
    offer->caps = caps_for(hints);
    describe_endpoint(offer, hints);
    describe_domain(offer, hints->domain_attr ? hints->domain_attr : &any_domain);
    offer->domain_attr->name = strdup("weft");
    offer->fabric_attr->name = strdup("weft");
    offer->dest_addr = hints->dest_addr ? malloc(ADDRESS_SIZE) : NULL;
    if (!offer->domain_attr->name || !offer->fabric_attr->name ||
        (hints->dest_addr && !offer->dest_addr)) {
        fi_freeinfo(offer);
        return -FI_ENOMEM;
    }
    if (hints->dest_addr) {
        memcpy(offer->dest_addr, hints->dest_addr, ADDRESS_SIZE);
        offer->dest_addrlen = ADDRESS_SIZE;
    }
    *info = offer;
    return 0;
}
