/* Endpoints: opening, binding and closing them. */
#include <stdio.h>

#include "adapter.h"

enum { DEFAULT_MIN_MULTI_RECEIVE = 64 };

static struct endpoint *endpoint_at(struct fid *fid)
{
    return container_of(fid, struct endpoint, fid.fid);
}

/* ---- Binding ---- */

static int bind_cq(struct endpoint *endpoint, struct cq *cq, uint64_t flags)
{
    const uint64_t bind_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
        !(flags & (FI_TRANSMIT | FI_RECV)))
        return -FI_EBADFLAGS;
    if (cq->domain != endpoint->domain || ((flags & FI_TRANSMIT) && endpoint->tx_cq) ||
        ((flags & FI_RECV) && endpoint->rx_cq))
        return -FI_EINVAL;
    const int result = wait_watch(&cq->wait, endpoint->weft);
    if (result != 0)
        return result;
    if (flags & FI_TRANSMIT) {
        endpoint->tx_cq = cq;
        endpoint->tx_bind_flags = bind_flags;
    }
    if (flags & FI_RECV) {
        endpoint->rx_cq = cq;
        endpoint->rx_bind_flags = bind_flags;
    }
    return 0;
}

static int bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
    static const uint64_t counted[DIRECTIONS] = {
        [SENDING] = FI_SEND, [RECEIVING] = FI_RECV, [READING] = FI_READ, [WRITING] = FI_WRITE};
    if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
        return -FI_EBADFLAGS;
    for (size_t i = 0; i < DIRECTIONS; i++)
        if (counter->domain != endpoint->domain || ((flags & counted[i]) && endpoint->counters[i]))
            return -FI_EINVAL;
    const int result = wait_watch(&counter->wait, endpoint->weft);
    for (size_t i = 0; i < DIRECTIONS && result == 0; i++)
        if (flags & counted[i])
            endpoint->counters[i] = counter;
    return result;
}

static int bind_av(struct endpoint *endpoint, struct av *av)
{
    if (av->domain != endpoint->domain || endpoint->av)
        return -FI_EINVAL;
    for (size_t i = 0; i < av->count; i++)
        if (av->entries[i].used && admission_add(endpoint, &av->entries[i].name) != 0)
            return -FI_ENOMEM;
    endpoint->av = av;
    return 0;
}

static int bind_object(struct endpoint *endpoint, struct fid *object, uint64_t flags)
{
    if (endpoint->enabled)
        return -FI_EOPBADSTATE;
    switch (object->fclass) {
    case FI_CLASS_CQ:
        return bind_cq(endpoint, container_of(object, struct cq, fid.fid), flags);
    case FI_CLASS_CNTR:
        return bind_counter(endpoint, container_of(object, struct counter, fid.fid), flags);
    case FI_CLASS_AV:
        return bind_av(endpoint, container_of(object, struct av, fid.fid));
    case FI_CLASS_EQ:
        return 0;
    default:
        return -FI_ENOSYS;
    }
}

static int endpoint_bind(struct fid *fid, struct fid *object, uint64_t flags)
{
    struct endpoint *const endpoint = endpoint_at(fid);
    lock(endpoint->domain);
    return (int)unlock(endpoint->domain, bind_object(endpoint, object, flags));
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    struct endpoint *const endpoint = endpoint_at(fid);
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    if (!endpoint->av)
        return -FI_ENOAV;
    if (((endpoint->caps & (FI_SEND | FI_READ | FI_WRITE)) && !endpoint->tx_cq) ||
        ((endpoint->caps & FI_RECV) && !endpoint->rx_cq))
        return -FI_ENOCQ;
    endpoint->enabled = true;
    return 0;
}

/* ---- Options and the name ---- */

static int get_option(fid_t fid, int level, int name, void *value, size_t *length)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    const size_t capacity = *length;
    *length = sizeof(size_t);
    if (capacity < sizeof(size_t))
        return -FI_ETOOSMALL;
    memcpy(value, &endpoint_at(fid)->min_multi_receive, sizeof(size_t));
    return 0;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t length)
{
    struct endpoint *const endpoint = endpoint_at(fid);
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (length != sizeof(size_t))
        return -FI_EINVAL;
    lock(endpoint->domain);
    memcpy(&endpoint->min_multi_receive, value, length);
    return (int)unlock(endpoint->domain, 0);
}

static int get_name(fid_t fid, void *bytes, size_t *length)
{
    const struct endpoint *const endpoint = endpoint_at(fid);
    const uint32_t format = endpoint->domain->format;
    const size_t capacity = *length;
    union name name = name_read(FI_FORMAT_UNSPEC, endpoint->packed);
    const int result =
        format == FI_FORMAT_UNSPEC ? 0 : name_of_listener(endpoint->weft, format, &name);
    if (result != 0)
        return result;
    name_write(format, &name, bytes, length);
    return capacity < *length ? -FI_ETOOSMALL : 0;
}

/* ---- Opening and closing ---- */

/* The weft endpoint may stay open, so closing its descriptor cannot be relied on for this. */
static void leave_wait_objects(struct endpoint *endpoint)
{
    if (endpoint->tx_cq)
        wait_unwatch(&endpoint->tx_cq->wait, endpoint->weft);
    if (endpoint->rx_cq)
        wait_unwatch(&endpoint->rx_cq->wait, endpoint->weft);
    for (size_t i = 0; i < DIRECTIONS; i++)
        if (endpoint->counters[i])
            wait_unwatch(&endpoint->counters[i]->wait, endpoint->weft);
}

static int endpoint_close(struct fid *fid)
{
    struct endpoint *const endpoint = endpoint_at(fid);
    lock(endpoint->domain);
    LIST_REMOVE(endpoint, list_node);
    regions_deregister(endpoint->domain, endpoint->weft);
    leave_wait_objects(endpoint);
    if (parameter_is_on("report"))
        report_traffic(endpoint->weft);
    weft_endpoint *const closing =
        endpoint->serves_btl_ofi ? endpoint_cache_store(endpoint) : endpoint->weft;
    unlock(endpoint->domain, 0);
    /* This waits for outstanding sends, and frees the endpoint even if they fail. */
    if (weft_close(closing) != WEFT_OK)
        print_last_error();
    operations_destroy(endpoint);
    endpoint->domain->references--;
    free(endpoint->sequences);
    free(endpoint->peers);
    free(endpoint);
    return 0;
}

static struct fi_ops fid_ops = FID_OPS(endpoint_close, endpoint_bind, endpoint_control);
static struct fi_ops_ep endpoint_ops = {sizeof endpoint_ops, receive_cancel, get_option,
                                        set_option,          UNSUPPORTED,    UNSUPPORTED,
                                        UNSUPPORTED,         UNSUPPORTED};
static struct fi_ops_cm connection_ops = {
    sizeof connection_ops, UNSUPPORTED, get_name,    UNSUPPORTED, UNSUPPORTED,
    UNSUPPORTED,           UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
static struct fi_ops_collective collective_ops = {
    sizeof collective_ops, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,
    UNSUPPORTED,           UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};

/* The interface and port that `info` asks for. They are "" and 0 where any will do, as for a packed
 * address, which a new endpoint cannot take over. */
static struct socket_text source_of(const struct fi_info *info)
{
    const union name source =
        info->src_addr ? name_read(info_format(info), info->src_addr) : (union name){{0}};
    if (name_format(&source) == FI_FORMAT_UNSPEC)
        return (struct socket_text){.port = 0};
    struct socket_text text = name_text(&source);
    const bool is_wildcard = strcmp(text.host, "0.0.0.0") == 0 || strcmp(text.host, "::") == 0;
    text.host[is_wildcard ? 0 : strcspn(text.host, "%")] = '\0';
    return text;
}

/* Other programs in the same shell see FI_WEFT_BTL_OFI too. */
static bool may_be_btl_ofi(const struct fi_info *info)
{
    const struct socket_text source = source_of(info);
    return parameter_is_on("btl_ofi") && !source.host[0] && source.port == 0 &&
           !(info->caps & (FI_TAGGED | FI_DIRECTED_RECV));
}

static void initialise(struct endpoint *endpoint, const struct fi_info *info, void *context)
{
    endpoint->fid = (struct fid_ep){.fid = {FI_CLASS_EP, context, &fid_ops},
                                    .ops = &endpoint_ops,
                                    .cm = &connection_ops,
                                    .msg = &message_ops,
                                    .rma = &rma_ops,
                                    .tagged = &tagged_ops,
                                    .atomic = &atomic_ops,
                                    .collective = &collective_ops};
    endpoint->caps = info->caps;
    endpoint->serves_btl_ofi = may_be_btl_ofi(info);
    endpoint->transmit_flags = info_transmit_flags(info);
    endpoint->receive_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
    endpoint->min_multi_receive = DEFAULT_MIN_MULTI_RECEIVE;
    TAILQ_INIT(&endpoint->transmits);
    TAILQ_INIT(&endpoint->receives);
    TAILQ_INIT(&endpoint->deferred_receives);
    TAILQ_INIT(&endpoint->ordered_atomics);
    for (size_t i = 0; i < count_of(endpoint->free_lists); i++)
        TAILQ_INIT(&endpoint->free_lists[i]);
}

static bool write_settings(char *text, size_t capacity, const struct fi_info *info)
{
    FILE *const settings = fmemopen(text, capacity, "w");
    if (!settings)
        return false;
    /* A program need not poll after an inject, so the progress thread has to send it. An inject
     * counts as sent, so closing must not drop it. */
    fputs("launcher=none keeper=on linger=on", settings);
    fputs(" max_queued= max_active=", settings); /* a service's bounds may be in the environment */
    if (own_rank() != WEFT_NO_RANK)
        fprintf(settings, " rank=%u", own_rank());
    const struct socket_text source = source_of(info);
    if (source.host[0])
        fprintf(settings, " if_include=%s", source.host);
    if (source.port != 0)
        fprintf(settings, " ports=%u", source.port);
    return fclose(settings) == 0;
}

static int publish_address(struct endpoint *endpoint)
{
    const weft_memory memory = {.struct_size = sizeof memory, .requested_key = OWN_ADDRESS_KEY};
    weft_key key;
    const int status = weft_address_packed(endpoint->weft, endpoint->packed);
    return status != WEFT_OK ? status
                             : weft_register(endpoint->weft, endpoint->packed, ADDRESS_SIZE,
                                             WEFT_ACCESS_GET, &memory, &key);
}

static int join_domain(struct endpoint *endpoint, struct domain *domain)
{
    endpoint->domain = domain;
    lock(domain);
    const int status = regions_register(domain, endpoint->weft);
    if (status == WEFT_OK) {
        LIST_INSERT_HEAD(&domain->endpoints, endpoint, list_node);
        domain->references++;
    }
    return (int)unlock(domain, status);
}

int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context)
{
    char settings[256];
    if (!info || opening_weft || !hints_are_met(info))
        return -FI_EINVAL;
    struct endpoint *const endpoint =
        write_settings(settings, sizeof settings, info) ? calloc(1, sizeof *endpoint) : NULL;
    if (!endpoint)
        return -FI_ENOMEM;
    initialise(endpoint, info, context);
    endpoint->weft = endpoint->serves_btl_ofi ? endpoint_cache_take() : NULL;
    int status = endpoint->weft ? WEFT_OK : open_weft(settings, &endpoint->weft);
    if (status == WEFT_OK)
        status = admission_restrict(endpoint, domain_of(domain)->format);
    if (status == WEFT_OK)
        status = publish_address(endpoint);
    if (status == WEFT_OK)
        status = join_domain(endpoint, domain_of(domain));
    if (status != WEFT_OK) {
        print_last_error();
        weft_close(endpoint->weft);
        free(endpoint);
        return -error_of(status);
    }
    *opened = &endpoint->fid;
    return 0;
}
