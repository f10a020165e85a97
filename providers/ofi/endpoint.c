/* One libfabric endpoint, with its buffers and its completion queue. */
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "ofi.h"

enum { QUEUE_SIZE = 1024 };
_Static_assert(QUEUE_SIZE >= RECEIVE_PACKETS + SEND_PACKETS, "EFA lets its queue overrun");

/* Options that libfabric gained after 1.17, by their numbers in its binary interface. */
enum {
    OPTION_SHARED_MEMORY = FI_OPT_XPU_TRIGGER + 2,
    OPTION_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1,
    OPTION_EMULATED_WRITE = FI_OPT_EFA_RNR_RETRY + 2,
};

int endpoint_register(struct ofi_endpoint *endpoint, void *base, size_t length, uint64_t access,
                      struct fid_mr **region)
{
    return fi_mr_reg(endpoint->domain, base, length, access, 0, ++endpoint->ofi->next_key, 0,
                     region, NULL);
}

static int open_domain(struct ofi_endpoint *endpoint)
{
    struct fi_info *const info = endpoint->route->info;
    struct fi_av_attr addresses = {.type = FI_AV_TABLE};
    int result = fi_fabric(info->fabric_attr, &endpoint->fabric, NULL);
    if (result == 0)
        result = fi_domain(endpoint->fabric, info, &endpoint->domain, NULL);
    return result ? result : fi_av_open(endpoint->domain, &addresses, &endpoint->av, NULL);
}

static int open_queue(struct ofi_endpoint *endpoint)
{
    struct fi_cq_attr queue = {
        .size = QUEUE_SIZE, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    endpoint->can_wait = fi_cq_open(endpoint->domain, &queue, &endpoint->cq, NULL) == 0;
    if (endpoint->can_wait)
        return 0;
    queue.wait_obj = FI_WAIT_NONE;
    endpoint->cq = NULL;
    return fi_cq_open(endpoint->domain, &queue, &endpoint->cq, NULL);
}

/* EFA aborts the process on an error that belongs to no operation, unless it can report it here. */
static int open_events(struct ofi_endpoint *endpoint)
{
    struct fi_eq_attr events = {.wait_obj = FI_WAIT_NONE};
    if (endpoint->route->family != FAMILY_EFA)
        return 0;
    return fi_eq_open(endpoint->fabric, &events, &endpoint->events, NULL);
}

int endpoint_take_event(const struct ofi_endpoint *endpoint)
{
    const struct weft_core *const core = endpoint->ofi->core;
    struct fi_eq_err_entry entry = {0};
    if (!endpoint->events || fi_eq_readerr(endpoint->events, &entry, 0) <= 0)
        return 0;
    const int code = abs(entry.err); /* EFA gives either sign */
    core->log(core, WEFT_LOG_INFO, "ofi: %s reports: %s (EFA's error %d)",
              endpoint->route->info->domain_attr->name, fi_strerror(code), entry.prov_errno);
    return errno_of(code);
}

static bool is_rxm_on_verbs(const struct route *route)
{
    return route->family == FAMILY_VERBS && strstr(route_kind(route), "ofi_rxm");
}

static bool efa_hardware_does(struct ofi_endpoint *endpoint, int option)
{
    bool emulated = true;
    size_t size = sizeof emulated;
    return fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, option, &emulated, &size) == 0 &&
           !emulated;
}

/* Only hardware may copy: libfabric's software checks a key just as a copy begins, and goes on
 * after the memory is deregistered. That also rules out EFA's shortcut through shared memory. */
static uint32_t hardware_copies(struct ofi_endpoint *endpoint)
{
    const struct route *const route = endpoint->route;
    const int needed = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    const bool permitted = false;
    if (!(route->info->caps & FI_RMA) || (route->info->domain_attr->mr_mode & needed) != needed)
        return 0;
    if (route->family == FAMILY_VERBS)
        return is_rxm_on_verbs(route) ? WEFT_CAN_READ | WEFT_CAN_WRITE : 0;
    if (strcmp(route_kind(route), "efa-direct") == 0)
        return WEFT_CAN_READ | WEFT_CAN_WRITE;
    if (fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, OPTION_SHARED_MEMORY, &permitted,
                  sizeof permitted) != 0 ||
        !efa_hardware_does(endpoint, OPTION_EMULATED_READ))
        return 0;
    return WEFT_CAN_READ |
           (efa_hardware_does(endpoint, OPTION_EMULATED_WRITE) ? WEFT_CAN_WRITE : 0);
}

/* Without peer-to-peer access, libfabric would copy a GPU's memory in software. */
static bool card_reaches_gpus(struct ofi_endpoint *endpoint)
{
    const int mode = FI_HMEM_P2P_REQUIRED;
    return (endpoint->route->info->caps & FI_HMEM) &&
           fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode) ==
               0;
}

/* Before 2.5, libfabric opens every registration on EFA to remote reads and writes, whatever is
 * asked. On iWARP, a buffer that a read may fill is open to remote writes. */
static bool local_access_stays_local(const struct route *route)
{
    const struct fi_fabric_attr *const fabric = route->info->fabric_attr;
    if (route->family == FAMILY_EFA)
        return fabric->prov_version >= FI_VERSION(205, 0); /* as its providers write 2.5.0 */
    return route->family == FAMILY_VERBS && fabric->name && !strstr(fabric->name, "iWARP");
}

/* Makes ofi_rxm over verbs use a shared receive queue. With receive buffers for each connection, it
 * crashes if a connection closes with a packet unread. The usual switch is an environment variable,
 * but this may run on the progress thread, where setenv() is unsafe. ofi_rxm also shares the queue
 * whenever the provider's name mentions tcp, even to exclude it. */
static int create_endpoint(struct ofi_endpoint *endpoint)
{
    char name[] = "verbs;ofi_rxm;^tcp";
    struct fi_info info = *endpoint->route->info;
    struct fi_fabric_attr fabric = *info.fabric_attr;
    if (!is_rxm_on_verbs(endpoint->route))
        return fi_endpoint(endpoint->domain, endpoint->route->info, &endpoint->ep, NULL);
    fabric.prov_name = name;
    info.fabric_attr = &fabric;
    return fi_endpoint(endpoint->domain, &info, &endpoint->ep, NULL);
}

static int enable_endpoint(struct ofi_endpoint *endpoint)
{
    int result = create_endpoint(endpoint);
    if (result != 0)
        return result;
    endpoint->abilities = hardware_copies(endpoint);
    endpoint->reaches_gpus = card_reaches_gpus(endpoint);
    endpoint->may_keep_registrations = local_access_stays_local(endpoint->route);
    endpoint->name_length = sizeof endpoint->name;
    result = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
    if (result == 0)
        result = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result == 0 && endpoint->events)
        result = fi_ep_bind(endpoint->ep, &endpoint->events->fid, 0);
    if (result == 0)
        result = fi_enable(endpoint->ep);
    return result ? result : fi_getname(&endpoint->ep->fid, endpoint->name, &endpoint->name_length);
}

/* The `efa` fabric registers its receive buffers only at the first poll. */
static int poll_once(struct ofi_endpoint *endpoint)
{
    struct fi_cq_msg_entry none;
    fi_cq_read(endpoint->cq, &none, 1);
    return -endpoint_take_event(endpoint);
}

/* A cache of libfabric's own gives the same key twice, and keeps it valid once it is closed. A peer
 * could then reach withdrawn memory, so nothing is copied. */
static int register_probe_page(struct ofi_endpoint *endpoint)
{
    struct probe_page *const page = endpoint->ofi->probe_page;
    const uint64_t access = FI_READ | FI_REMOTE_READ;
    struct fid_mr *again;
    if (!endpoint->abilities)
        return 0;
    endpoint->probe_sink = &page->sinks[endpoint->ofi->endpoint_count];
    int result = endpoint_register(endpoint, page, sizeof *page, access, &endpoint->probe_region);
    if (result == 0)
        result = endpoint_register(endpoint, page, sizeof *page, access, &again);
    if (result != 0)
        return result;
    if (fi_mr_key(again) == fi_mr_key(endpoint->probe_region))
        endpoint->abilities = 0;
    return fi_close(&again->fid);
}

static int register_pool(struct ofi_endpoint *endpoint, void *pool)
{
    if (!(endpoint->route->info->domain_attr->mr_mode & FI_MR_LOCAL) && !endpoint->abilities)
        return 0;
    const uint64_t access = FI_SEND | FI_RECV | local_use(endpoint->abilities);
    const int result = endpoint_register(endpoint, pool, POOL_SIZE, access, &endpoint->pool_region);
    if (result == 0)
        endpoint->pool_descriptor = fi_mr_desc(endpoint->pool_region);
    return result;
}

int endpoint_make_pool(struct ofi_endpoint *endpoint)
{
    const size_t receives = MIN(endpoint->route->info->rx_attr->size, RECEIVE_PACKETS);
    if (endpoint->pool)
        return 0;
    uint8_t *const pool =
        mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int result = pool == MAP_FAILED ? -errno : register_pool(endpoint, pool);
    if (result != 0) {
        if (pool != MAP_FAILED)
            munmap(pool, POOL_SIZE);
        return explain_endpoint(endpoint->ofi, endpoint->route, "register buffers", -result);
    }
    endpoint->pool = pool;
    for (size_t i = 0; i < endpoint->send_count + receives; i++) {
        endpoint->packets[i].bytes = pool + i * PACKET_SIZE;
        if (i >= endpoint->send_count)
            endpoint->unposted[endpoint->unposted_count++] = &endpoint->packets[i];
    }
    endpoint_post_receives(endpoint);
    return 0;
}

void endpoint_watch(struct ofi_endpoint *endpoint, bool watched)
{
    struct epoll_event readable = {.events = EPOLLIN};
    if (!endpoint->can_wait || endpoint->watched == watched)
        return;
    endpoint->watched = watched;
    endpoint->can_wait = epoll_ctl(endpoint->ofi->epoll, watched ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
                                   endpoint->descriptor, &readable) == 0;
}

int endpoint_open(struct ofi *ofi, struct route *route)
{
    static const struct {
        int (*run)(struct ofi_endpoint *endpoint);
        const char *name;
    } steps[] = {
        {open_domain, "open the device"},
        {open_queue, "create a completion queue"},
        {open_events, "create an event queue"},
        {enable_endpoint, "create an endpoint"},
        {poll_once, "register libfabric's buffers"},
        {register_probe_page, "register buffers"},
    };
    const struct weft_core *const core = ofi->core;
    if (route->endpoint)
        return 0;
    if (ofi->endpoint_count == ENDPOINTS_MAX)
        return core->fail(core, -ENOSPC,
                          "%d of libfabric's devices are open already. Choose among them with "
                          "ofi_device.",
                          ENDPOINTS_MAX);
    struct ofi_endpoint *const endpoint = core->allocate(core, sizeof *endpoint);
    if (!endpoint)
        return core->fail(core, -ENOMEM, "out of memory");
    endpoint->ofi = ofi;
    endpoint->route = route;
    endpoint->packet_size = is_rxm_on_verbs(route) ? RXM_PACKET_SIZE : PACKET_SIZE;
    endpoint->send_count = (uint32_t)MIN(route->info->tx_attr->size, SEND_PACKETS);
    for (; endpoint->free_count < endpoint->send_count; endpoint->free_count++)
        endpoint->free[endpoint->free_count] = &endpoint->packets[endpoint->free_count];
    list_init(&endpoint->remote);
    list_init(&endpoint->local);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        const int result = WITH_STDIO_HELD(steps[i].run(endpoint));
        if (result != 0) {
            endpoint_close(endpoint);
            return explain_endpoint(ofi, route, steps[i].name, -result);
        }
    }
    endpoint->can_wait = endpoint->can_wait &&
                         fi_control(&endpoint->cq->fid, FI_GETWAIT, &endpoint->descriptor) == 0;
    endpoint_watch(endpoint, true);
    route->endpoint = ofi->endpoints[ofi->endpoint_count++] = endpoint;
    core->log(core, WEFT_LOG_INFO, "ofi: opened %s on %s; hardware reads %s, writes %s; %s",
              route_kind(route), route->info->domain_attr->name,
              endpoint->abilities & WEFT_CAN_READ ? "on" : "off",
              endpoint->abilities & WEFT_CAN_WRITE ? "on" : "off",
              endpoint->can_wait ? "sleeps on a descriptor" : "polls with pauses");
    if (endpoint->abilities && !endpoint->may_keep_registrations)
        core->log(core, WEFT_LOG_INFO,
                  "ofi: each copy on %s registers its buffer anew, since libfabric would leave a "
                  "cached one open to the fabric. On EFA, libfabric 2.5 and later do not.",
                  route->info->domain_attr->name);
    return 0;
}

void endpoint_close(struct ofi_endpoint *endpoint)
{
    /* Each starts with its fid, and is closed before what it depends on. */
    void *const parts[] = {endpoint->ep,     endpoint->pool_region, endpoint->probe_region,
                           endpoint->events, endpoint->cq,          endpoint->av,
                           endpoint->domain, endpoint->fabric};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i])
            fi_close(parts[i]);
    if (endpoint->pool)
        munmap(endpoint->pool, POOL_SIZE);
    endpoint->ofi->core->release(endpoint->ofi->core, endpoint, sizeof *endpoint);
}

void endpoint_post_receives(struct ofi_endpoint *endpoint)
{
    for (; endpoint->unposted_count > 0; endpoint->unposted_count--) {
        struct packet *const packet = endpoint->unposted[endpoint->unposted_count - 1];
        if (fi_recv(endpoint->ep, packet->bytes, PACKET_SIZE, endpoint->pool_descriptor,
                    FI_ADDR_UNSPEC, packet) != 0)
            return;
    }
}
