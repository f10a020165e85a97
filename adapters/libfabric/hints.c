/* Whether the provider can meet a program's hints. */
#include <inttypes.h>

#include "adapter.h"

#define ALL_CAPS (TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS)

/* Each of these returns 1 if it declines the field, and else 0. */
#define FLAGS(field, offered, type) lacks_flags(#field, hints->field, offered, type)
#define AT_MOST(field, offered) exceeds(#field, hints->field, offered)
#define ONE_OF(field, met, offered, type) lacks_value(#field, &hints->field, met, offered, type)

struct words {
    char text[512];
};

static struct words words_for(const void *value, enum fi_type type)
{
    struct words words = {""};
    fi_tostr_r(words.text, sizeof words.text, value, type);
    return words;
}

static int lacks_flags(const char *field, uint64_t wanted, uint64_t offered, enum fi_type type)
{
    const uint64_t missing = wanted & ~offered;
    if (missing)
        WARN("declined %s: wanted [%s] (0x%" PRIx64 "), offered only [%s]", field,
             words_for(&missing, type).text, missing, words_for(&offered, type).text);
    return missing != 0;
}

static int exceeds(const char *field, size_t wanted, size_t offered)
{
    if (wanted > offered)
        WARN("declined %s: wanted %zu, offered at most %zu", field, wanted, offered);
    return wanted > offered;
}

static int lacks_value(const char *field, const void *wanted, bool met, const char *offered,
                       enum fi_type type)
{
    if (!met)
        WARN("declined %s: wanted %s, offered %s", field, words_for(wanted, type).text, offered);
    return !met;
}

static int lacks_name(const char *field, const char *wanted)
{
    const bool other = wanted && strcmp(wanted, "weft") != 0;
    if (other)
        WARN("declined %s: wanted %s, offered weft", field, wanted);
    return other;
}

static int has_other_size(const char *field, size_t wanted, size_t offered)
{
    if (wanted != offered)
        WARN("declined %s: wanted %zu, offered %zu", field, wanted, offered);
    return wanted != offered;
}

static int declined_for_transmit(const struct fi_info *hints)
{
    return FLAGS(tx_attr->caps, ALL_CAPS, FI_TYPE_CAPS) +
           FLAGS(tx_attr->op_flags, TRANSMIT_DEFAULTS, FI_TYPE_OP_FLAGS) +
           FLAGS(tx_attr->msg_order, ORDERS, FI_TYPE_MSG_ORDER) +
           FLAGS(tx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) +
           AT_MOST(tx_attr->inject_size, INJECT_SIZE) + AT_MOST(tx_attr->size, QUEUE_SIZE) +
           AT_MOST(tx_attr->iov_limit, IOV_LIMIT) + AT_MOST(tx_attr->rma_iov_limit, 1);
}

static int declined_for_receive(const struct fi_info *hints)
{
    return FLAGS(rx_attr->caps, ALL_CAPS, FI_TYPE_CAPS) +
           FLAGS(rx_attr->op_flags, RECEIVE_DEFAULTS, FI_TYPE_OP_FLAGS) +
           FLAGS(rx_attr->msg_order, ORDERS, FI_TYPE_MSG_ORDER) +
           FLAGS(rx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) + AT_MOST(rx_attr->size, QUEUE_SIZE) +
           AT_MOST(rx_attr->iov_limit, IOV_LIMIT);
}

static int declined_for_endpoint(const struct fi_info *hints)
{
    const struct fi_ep_attr *const attr = hints->ep_attr;
    return ONE_OF(ep_attr->type, attr->type == FI_EP_UNSPEC || attr->type == FI_EP_RDM, "FI_EP_RDM",
                  FI_TYPE_EP_TYPE) +
           ONE_OF(ep_attr->protocol, attr->protocol == FI_PROTO_UNSPEC, "FI_PROTO_UNSPEC",
                  FI_TYPE_PROTOCOL) +
           AT_MOST(ep_attr->max_msg_size, MESSAGE_MAX) +
           AT_MOST(ep_attr->max_order_raw_size, ATOMIC_SIZE_MAX) +
           AT_MOST(ep_attr->max_order_war_size, ATOMIC_SIZE_MAX) +
           AT_MOST(ep_attr->max_order_waw_size, ATOMIC_SIZE_MAX) + AT_MOST(ep_attr->tx_ctx_cnt, 1) +
           AT_MOST(ep_attr->rx_ctx_cnt, 1) + AT_MOST(ep_attr->auth_key_size, 0);
}

bool hints_allow_one_sided(const struct fi_info *hints)
{
    return !hints->domain_attr || (hints->domain_attr->mr_mode & MEMORY_MODE) == MEMORY_MODE;
}

static int declined_for_domain(const struct fi_info *hints)
{
    const struct fi_domain_attr *const attr = hints->domain_attr;
    return lacks_name("domain_attr->name", attr->name) +
           ONE_OF(domain_attr->data_progress, attr->data_progress != FI_PROGRESS_AUTO,
                  "FI_PROGRESS_MANUAL", FI_TYPE_PROGRESS) +
           ONE_OF(domain_attr->mr_mode,
                  !(hints->caps & ONE_SIDED_CAPS) || hints_allow_one_sided(hints),
                  "RMA and atomics only with FI_MR_ALLOCATED and FI_MR_PROV_KEY", FI_TYPE_MR_MODE) +
           (attr->mr_key_size &&
            has_other_size("domain_attr->mr_key_size", attr->mr_key_size, KEY_SIZE)) +
           FLAGS(domain_attr->caps, DOMAIN_CAPS, FI_TYPE_CAPS) +
           AT_MOST(domain_attr->cq_data_size, DATA_SIZE) + AT_MOST(domain_attr->mr_iov_limit, 1) +
           AT_MOST(domain_attr->max_ep_tx_ctx, 1) + AT_MOST(domain_attr->max_ep_rx_ctx, 1) +
           AT_MOST(domain_attr->max_ep_stx_ctx, 0) + AT_MOST(domain_attr->max_ep_srx_ctx, 0) +
           AT_MOST(domain_attr->auth_key_size, 0);
}

static int declined_for_addresses(const struct fi_info *hints)
{
    const uint32_t format = hints->addr_format;
    const size_t size = name_size(info_format(hints));
    if (ONE_OF(addr_format,
               format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR || format == FI_SOCKADDR_IN ||
                   format == FI_SOCKADDR_IN6,
               "FI_FORMAT_UNSPEC, FI_SOCKADDR_IN and FI_SOCKADDR_IN6", FI_TYPE_ADDR_FORMAT))
        return 1;
    return (hints->src_addr && has_other_size("src_addrlen", hints->src_addrlen, size)) +
           (hints->dest_addr && has_other_size("dest_addrlen", hints->dest_addrlen, size));
}

bool hints_are_met(const struct fi_info *hints)
{
    const int declined =
        FLAGS(caps, ALL_CAPS, FI_TYPE_CAPS) + declined_for_addresses(hints) +
        (hints->tx_attr && declined_for_transmit(hints)) +
        (hints->rx_attr && declined_for_receive(hints)) +
        (hints->ep_attr && declined_for_endpoint(hints)) +
        (hints->domain_attr && declined_for_domain(hints)) +
        (hints->fabric_attr && lacks_name("fabric_attr->name", hints->fabric_attr->name));
    return declined == 0;
}
