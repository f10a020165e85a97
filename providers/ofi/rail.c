/* One libfabric endpoint, with its buffers and its completion queue. */
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "ofi.h"

enum { COMPLETIONS_AT_ONCE = 32, QUEUE_SIZE = 1024 };
_Static_assert(QUEUE_SIZE >= RECEIVE_PACKETS + SEND_PACKETS, "EFA lets its queue overrun");

/* Options that libfabric gained after 1.17, by their numbers in its binary interface. */
enum {
    OPTION_SHARED_MEMORY = FI_OPT_XPU_TRIGGER + 2,
    OPTION_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1,
    OPTION_EMULATED_WRITE = FI_OPT_EFA_RNR_RETRY + 2,
};

int rail_register(struct rail *rail, void *base, size_t length, uint64_t access,
                  struct fid_mr **region)
{
    return fi_mr_reg(rail->domain, base, length, access, 0, ++rail->ofi->next_key, 0, region, NULL);
}

static int open_domain(struct rail *rail)
{
    struct fi_info *const info = rail->way->info;
    struct fi_av_attr addresses = {.type = FI_AV_TABLE};
    int result = fi_fabric(info->fabric_attr, &rail->fabric, NULL);
    if (result == 0)
        result = fi_domain(rail->fabric, info, &rail->domain, NULL);
    return result ? result : fi_av_open(rail->domain, &addresses, &rail->av, NULL);
}

static int open_queue(struct rail *rail)
{
    struct fi_cq_attr queue = {
        .size = QUEUE_SIZE, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    rail->can_wait = fi_cq_open(rail->domain, &queue, &rail->cq, NULL) == 0;
    if (rail->can_wait)
        return 0;
    queue.wait_obj = FI_WAIT_NONE;
    rail->cq = NULL;
    return fi_cq_open(rail->domain, &queue, &rail->cq, NULL);
}

static bool is_rxm_on_verbs(const struct way *way)
{
    return way->family == FAMILY_VERBS && strstr(way_kind(way), "ofi_rxm");
}

static bool efa_hardware_does(struct rail *rail, int option)
{
    bool emulated = true;
    size_t size = sizeof emulated;
    return fi_getopt(&rail->ep->fid, FI_OPT_ENDPOINT, option, &emulated, &size) == 0 && !emulated;
}

/* Software checks a key only as a copy begins, and goes on after the memory is withdrawn. So only
 * hardware copies, and EFA must not take its shortcut through shared memory. */
static uint32_t hardware_copies(struct rail *rail)
{
    const struct way *const way = rail->way;
    const int needed = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    const bool permitted = false;
    if (!(way->info->caps & FI_RMA) || (way->info->domain_attr->mr_mode & needed) != needed)
        return 0;
    if (way->family == FAMILY_VERBS)
        return is_rxm_on_verbs(way) ? WEFT_CAN_READ | WEFT_CAN_WRITE : 0;
    if (strcmp(way_kind(way), "efa-direct") == 0)
        return WEFT_CAN_READ | WEFT_CAN_WRITE;
    if (fi_setopt(&rail->ep->fid, FI_OPT_ENDPOINT, OPTION_SHARED_MEMORY, &permitted,
                  sizeof permitted) != 0)
        return 0;
    return (efa_hardware_does(rail, OPTION_EMULATED_READ) ? WEFT_CAN_READ : 0) |
           (efa_hardware_does(rail, OPTION_EMULATED_WRITE) ? WEFT_CAN_WRITE : 0);
}

/* Over verbs, ofi_rxm gives each connection its own receive buffers. It then crashes if one closes
 * with a packet unread, by posting that buffer again to what it has just freed. A shared queue
 * outlives the connections, and does not grow with them. The variable that asks for one is read
 * here, perhaps on the keeper's thread, which must not set it. But ofi_rxm also shares the queue
 * whenever the provider's name mentions tcp, even to exclude it. */
static int create_endpoint(struct rail *rail)
{
    char name[] = "verbs;ofi_rxm;^tcp";
    struct fi_info info = *rail->way->info;
    struct fi_fabric_attr fabric = *info.fabric_attr;
    if (!is_rxm_on_verbs(rail->way))
        return fi_endpoint(rail->domain, rail->way->info, &rail->ep, NULL);
    fabric.prov_name = name;
    info.fabric_attr = &fabric;
    return fi_endpoint(rail->domain, &info, &rail->ep, NULL);
}

static int open_endpoint(struct rail *rail)
{
    int result = create_endpoint(rail);
    if (result != 0)
        return result;
    rail->abilities = hardware_copies(rail);
    rail->name_length = sizeof rail->name;
    result = fi_ep_bind(rail->ep, &rail->av->fid, 0);
    if (result == 0)
        result = fi_ep_bind(rail->ep, &rail->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result == 0)
        result = fi_enable(rail->ep);
    return result ? result : fi_getname(&rail->ep->fid, rail->name, &rail->name_length);
}

/* A cache of registrations gives the same key twice, and keeps it working after it is closed. */
static bool closing_revokes_keys(struct rail *rail)
{
    struct fid_mr *one, *other;
    bool distinct = false;
    if (rail_register(rail, rail->pool, PACKET_SIZE, FI_REMOTE_READ, &one) != 0)
        return false;
    if (rail_register(rail, rail->pool, PACKET_SIZE, FI_REMOTE_READ, &other) == 0) {
        distinct = fi_mr_key(one) != fi_mr_key(other);
        fi_close(&other->fid);
    }
    fi_close(&one->fid);
    return distinct;
}

static int make_pool(struct rail *rail)
{
    const struct fi_info *const info = rail->way->info;
    void *const pool =
        mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED)
        return -errno;
    rail->pool = pool;
    rail->packet_size = is_rxm_on_verbs(rail->way) ? RXM_PACKET_SIZE : PACKET_SIZE;
    rail->free_count = rail->send_count = (uint32_t)MIN(info->tx_attr->size, SEND_PACKETS);
    for (size_t i = 0; i < rail->send_count + MIN(info->rx_attr->size, RECEIVE_PACKETS); i++) {
        struct packets *const list = i < rail->send_count ? &rail->free : &rail->unposted;
        rail->packets[i].bytes = rail->pool + i * PACKET_SIZE;
        SLIST_INSERT_HEAD(list, &rail->packets[i], place);
    }
    if (rail->abilities && !closing_revokes_keys(rail))
        rail->abilities = 0;
    if (!(info->domain_attr->mr_mode & FI_MR_LOCAL) && !rail->abilities)
        return 0;
    const uint64_t access = FI_SEND | FI_RECV | local_use(rail->abilities);
    const int result = rail_register(rail, pool, POOL_SIZE, access, &rail->pool_region);
    if (result == 0)
        rail->pool_descriptor = fi_mr_desc(rail->pool_region);
    return result;
}

void rail_watch(struct rail *rail, bool watched)
{
    struct epoll_event readable = {.events = EPOLLIN};
    if (!rail->can_wait || rail->watched == watched)
        return;
    rail->watched = watched;
    rail->can_wait = epoll_ctl(rail->ofi->epoll, watched ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
                               rail->descriptor, &readable) == 0;
}

int rail_open(struct ofi *ofi, struct way *way)
{
    static const struct {
        int (*run)(struct rail *rail);
        const char *name;
    } steps[] = {
        {open_domain, "open the device"},
        {open_queue, "create a completion queue"},
        {open_endpoint, "create an endpoint"},
        {make_pool, "register buffers"},
    };
    const struct weft_core *const core = ofi->core;
    if (way->rail)
        return 0;
    if (ofi->rail_count == RAILS_MAX)
        return core->fail(core, -ENOSPC,
                          "%d of libfabric's devices are open already. Choose among them with "
                          "ofi_device.",
                          RAILS_MAX);
    struct rail *const rail = core->allocate(core, sizeof *rail);
    if (!rail)
        return core->fail(core, -ENOMEM, "out of memory");
    rail->ofi = ofi;
    rail->way = way;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        const int result = steps[i].run(rail);
        if (result != 0) {
            rail_close(rail);
            return explain_rail(ofi, way, steps[i].name, -result);
        }
    }
    rail->can_wait =
        rail->can_wait && fi_control(&rail->cq->fid, FI_GETWAIT, &rail->descriptor) == 0;
    rail_watch(rail, true);
    rail_post_receives(rail);
    way->rail = ofi->rails[ofi->rail_count++] = rail;
    core->log(core, WEFT_LOG_INFO, "ofi: opened %s on %s; hardware reads %s, writes %s; %s",
              way_kind(way), way->info->domain_attr->name,
              rail->abilities & WEFT_CAN_READ ? "on" : "off",
              rail->abilities & WEFT_CAN_WRITE ? "on" : "off",
              rail->can_wait ? "sleeps on a descriptor" : "polls with pauses");
    return 0;
}

void rail_close(struct rail *rail)
{
    /* Each starts with its fid, and is closed before what it depends on. */
    void *const parts[] = {rail->ep, rail->pool_region, rail->cq,
                           rail->av, rail->domain,      rail->fabric};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i])
            fi_close(parts[i]);
    if (rail->pool)
        munmap(rail->pool, POOL_SIZE);
    rail->ofi->core->release(rail->ofi->core, rail, sizeof *rail);
}

void rail_post_receives(struct rail *rail)
{
    for (struct packet *packet; (packet = SLIST_FIRST(&rail->unposted));) {
        if (fi_recv(rail->ep, packet->bytes, PACKET_SIZE, rail->pool_descriptor, FI_ADDR_UNSPEC,
                    packet) != 0)
            return;
        SLIST_REMOVE_HEAD(&rail->unposted, place);
    }
}

static bool take_error(struct rail *rail)
{
    struct fi_cq_err_entry entry = {0};
    char text[256] = "";
    if (fi_cq_readerr(rail->cq, &entry, 0) != 1)
        return false;
    const char *const detail =
        fi_cq_strerror(rail->cq, entry.prov_errno, entry.err_data, text, sizeof text);
    rail->ofi->core->log(rail->ofi->core, WEFT_LOG_INFO, "ofi: an operation failed: %s (%s)",
                         fi_strerror(entry.err), detail ? detail : "");
    struct packet *const packet = entry.op_context;
    /* Layered providers also report failures of their own operations. */
    if ((uintptr_t)packet - (uintptr_t)rail->packets >= sizeof rail->packets)
        return true;
    /* This is how EFA says that a peer has stopped answering. */
    const bool silent = rail->way->family == FAMILY_EFA && entry.err == FI_ECONNABORTED;
    if (packet->link)
        packet_left(packet, silent ? ETIMEDOUT : errno_of(entry.err));
    else
        SLIST_INSERT_HEAD(&rail->unposted, packet, place);
    return true;
}

bool rail_poll(struct rail *rail)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
    /* Buffers go back one poll late, so that a reply does not wait for it. */
    rail_post_receives(rail);
    const ssize_t count = fi_cq_read(rail->cq, entries, COMPLETIONS_AT_ONCE);
    if (count == -FI_EAVAIL)
        return take_error(rail);
    for (ssize_t i = 0; i < count; i++) {
        struct packet *const packet = entries[i].op_context;
        if (packet->link) {
            packet_left(packet, 0);
        } else {
            packet_arrived(rail, packet->bytes, entries[i].len);
            SLIST_INSERT_HEAD(&rail->unposted, packet, place);
        }
    }
    return count > 0;
}
