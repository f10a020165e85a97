/* One libfabric endpoint, with its buffers and its completion queue. */
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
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
                  sizeof permitted) != 0)
        return 0;
    return (efa_hardware_does(endpoint, OPTION_EMULATED_READ) ? WEFT_CAN_READ : 0) |
           (efa_hardware_does(endpoint, OPTION_EMULATED_WRITE) ? WEFT_CAN_WRITE : 0);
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
    endpoint->name_length = sizeof endpoint->name;
    result = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
    if (result == 0)
        result = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result == 0)
        result = fi_enable(endpoint->ep);
    return result ? result : fi_getname(&endpoint->ep->fid, endpoint->name, &endpoint->name_length);
}

/* Detects a registration cache, which returns the same key twice and keeps it valid once closed. */
static bool closing_revokes_keys(struct ofi_endpoint *endpoint)
{
    struct fid_mr *one, *other;
    bool distinct = false;
    if (endpoint_register(endpoint, endpoint->pool, PACKET_SIZE, FI_REMOTE_READ, &one) != 0)
        return false;
    if (endpoint_register(endpoint, endpoint->pool, PACKET_SIZE, FI_REMOTE_READ, &other) == 0) {
        distinct = fi_mr_key(one) != fi_mr_key(other);
        fi_close(&other->fid);
    }
    fi_close(&one->fid);
    return distinct;
}

static int make_pool(struct ofi_endpoint *endpoint)
{
    const struct fi_info *const info = endpoint->route->info;
    void *const pool =
        mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED)
        return -errno;
    endpoint->pool = pool;
    endpoint->packet_size = is_rxm_on_verbs(endpoint->route) ? RXM_PACKET_SIZE : PACKET_SIZE;
    endpoint->free_count = endpoint->send_count = (uint32_t)MIN(info->tx_attr->size, SEND_PACKETS);
    for (size_t i = 0; i < endpoint->send_count + MIN(info->rx_attr->size, RECEIVE_PACKETS); i++) {
        endpoint->packets[i].bytes = endpoint->pool + i * PACKET_SIZE;
        if (i < endpoint->send_count)
            endpoint->free[i] = &endpoint->packets[i];
        else
            endpoint->unposted[endpoint->unposted_count++] = &endpoint->packets[i];
    }
    if (endpoint->abilities && !closing_revokes_keys(endpoint))
        endpoint->abilities = 0;
    if (!(info->domain_attr->mr_mode & FI_MR_LOCAL) && !endpoint->abilities)
        return 0;
    const uint64_t access = FI_SEND | FI_RECV | local_use(endpoint->abilities);
    const int result = endpoint_register(endpoint, pool, POOL_SIZE, access, &endpoint->pool_region);
    if (result == 0)
        endpoint->pool_descriptor = fi_mr_desc(endpoint->pool_region);
    return result;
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
        {enable_endpoint, "create an endpoint"},
        {make_pool, "register buffers"},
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
    list_init(&endpoint->registrations);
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
    endpoint_post_receives(endpoint);
    route->endpoint = ofi->endpoints[ofi->endpoint_count++] = endpoint;
    core->log(core, WEFT_LOG_INFO, "ofi: opened %s on %s; hardware reads %s, writes %s; %s",
              route_kind(route), route->info->domain_attr->name,
              endpoint->abilities & WEFT_CAN_READ ? "on" : "off",
              endpoint->abilities & WEFT_CAN_WRITE ? "on" : "off",
              endpoint->can_wait ? "sleeps on a descriptor" : "polls with pauses");
    return 0;
}

void endpoint_close(struct ofi_endpoint *endpoint)
{
    /* Each starts with its fid, and is closed before what it depends on. */
    void *const parts[] = {endpoint->ep, endpoint->pool_region, endpoint->cq,
                           endpoint->av, endpoint->domain,      endpoint->fabric};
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
