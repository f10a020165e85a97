/* Opening and closing the libfabric provider, its progress, and how it sleeps. */
#include <rdma/fi_eq.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ofi.h"

/* How long closing waits for the last packets. It is short because they never complete if the
 * peer is closing too. */
#define LINGER (100 * MILLISECOND)
enum { BUSY_STREAK = 64 };

bool ofi_progress(void *self, uint64_t now)
{
    struct ofi *const ofi = self;
    const bool full = now != ofi->full_poll_at;
    bool worked = false;
    ofi->armed = false;
    ofi->full_poll_at = now;
    for (size_t i = 0; i < ofi->endpoint_count; i++) {
        struct ofi_endpoint *const endpoint = ofi->endpoints[i];
        /* An endpoint with no pool and nothing under way only answers libfabric's handshakes. */
        if (full || endpoint->pool || endpoint->free_count < endpoint->send_count)
            worked |= endpoint_poll(endpoint);
        if (full)
            worked |= endpoint_check_events(endpoint);
    }
    if (full)
        peers_forget(ofi, now);
    if (ofi->cache.core)
        cache_collect(&ofi->cache);
    if (!list_empty(&ofi->waiting))
        worked |= links_serve(ofi, now);
    if (!worked)
        return false;
    ofi->last_work = now;
    /* Over sockets, epoll's callback delays every packet, so leave the epoll set while busy. */
    if (++ofi->streak == BUSY_STREAK)
        for (size_t i = 0; i < ofi->endpoint_count; i++)
            endpoint_watch(ofi->endpoints[i], false);
    return true;
}

/* Some fabrics resend and connect only while they are polled, and signal no descriptor for it. */
static bool needs_polling(const struct ofi_endpoint *endpoint)
{
    return !endpoint->can_wait ||
           endpoint->free_count + endpoint->abandoned < endpoint->send_count ||
           endpoint->unposted_count > 0;
}

bool ofi_arm(void *self)
{
    struct ofi *const ofi = self;
    struct epoll_event edges[1 + ENDPOINTS_MAX];
    const uint64_t now = clock_now(), forget_at = peers_forget(ofi, now);
    bool polls = !list_empty(&ofi->waiting);
    ofi->streak = 0;
    ofi->full_poll_at = 0;
    if (cache_descriptor(&ofi->cache) >= 0) {
        epoll_wait(ofi->epoll, edges, sizeof edges / sizeof *edges, 0);
        cache_collect(&ofi->cache);
    }
    for (size_t i = 0; i < ofi->endpoint_count; i++) {
        struct ofi_endpoint *const endpoint = ofi->endpoints[i];
        struct fid *queue = &endpoint->cq->fid;
        endpoint_post_receives(endpoint);
        endpoint_watch(endpoint, true);
        if (endpoint_check_events(endpoint) ||
            (endpoint->can_wait && fi_trywait(endpoint->fabric, &queue, 1) == -FI_EAGAIN))
            return false;
        polls |= needs_polling(endpoint);
    }
    if (polls && ofi->link_count > 0)
        ofi->core->progress_by(ofi->core, now + pause_after(now - ofi->last_work));
    if (forget_at != NEVER)
        ofi->core->progress_by(ofi->core, forget_at);
    ofi->armed = true;
    return true;
}

static bool any_lingers(const struct ofi *ofi)
{
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++)
        if (ofi->links[slot] && ofi->links[slot]->lingers)
            return true;
    return false;
}

/* Unlike a socket, a libfabric endpoint that closes drops what it has yet to deliver. */
static void linger(struct ofi *ofi)
{
    const uint64_t start = clock_now();
    for (uint64_t now = start; now - start < LINGER && any_lingers(ofi); now = clock_now())
        if (!ofi_progress(ofi, now))
            nanosleep(&(struct timespec){.tv_nsec = (long)pause_after(now - start)}, NULL);
}

/* In a forked child, libfabric has no way to drop its own without disturbing the parent. */
void ofi_close_descriptors(void *self)
{
    const struct ofi *const ofi = self;
    if (ofi->epoll >= 0)
        close(ofi->epoll);
    if (ofi->claim >= 0)
        close(ofi->claim);
}

void ofi_close(void *self)
{
    struct ofi *const ofi = self;
    const struct weft_core *const core = ofi->core;
    linger(ofi);
    ofi->closing = true;
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++)
        if (ofi->links[slot])
            link_free(ofi->links[slot]);
    peers_forget(ofi, NEVER);
    cache_close(&ofi->cache);
    for (size_t i = 0; i < ofi->endpoint_count; i++)
        endpoint_close(ofi->endpoints[i]);
    if (ofi->probe_page != MAP_FAILED)
        munmap(ofi->probe_page, sizeof *ofi->probe_page);
    routes_free(ofi);
    if (ofi->links)
        core->release(core, ofi->links, ofi->slot_count * sizeof(struct ofi_link *));
    ofi_close_descriptors(ofi);
    core->release(core, ofi, sizeof *ofi);
}

/* Opens hardware at once, so that its faults show at the start. A provider over sockets waits for
 * the first link, whose local IP address says where it may listen. */
static int open_first_endpoint(struct ofi *ofi)
{
    static const struct weft_route anywhere;
    for (size_t i = 0; i < ofi->route_count; i++)
        if (ofi->routes[i].family == FAMILY_SOCKETS)
            return WEFT_OK;
    for (struct route *listed[ENDPOINTS_MAX]; routes_list(ofi, &anywhere, NULL, 0, listed) > 0;) {
        struct route *const route = listed[0];
        if (endpoint_open(ofi, route) == 0 && endpoint_make_pool(route->endpoint) == 0)
            return WEFT_OK;
        if (route->endpoint)
            endpoint_close(ofi->endpoints[--ofi->endpoint_count]);
        route->endpoint = NULL;
        route->failed = true;
    }
    return WEFT_ERR_SYSTEM;
}

int ofi_open(const struct weft_core *core, void **self)
{
    struct ofi *const ofi = core->allocate(core, sizeof *ofi);
    if (!ofi)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    ofi->core = core;
    ofi->peer_timeout = core->setting_number(core, "peer_timeout");
    ofi->rails_max = 1 + (uint32_t)MIN(core->setting_number(core, "max_rails"), RAILS_MAX - 1);
    ofi->claim = -1;
    list_init(&ofi->waiting);
    list_init(&ofi->idle_peers);
    ofi->probe_page = mmap(NULL, sizeof *ofi->probe_page, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ofi->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    int status = ofi->probe_page == MAP_FAILED ? core->fail(core, WEFT_ERR_MEMORY, "out of memory")
                 : ofi->epoll < 0
                     ? core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %m")
                     : routes_find(ofi);
    if (status == WEFT_OK)
        status = open_first_endpoint(ofi);
    if (status == WEFT_OK)
        *self = ofi;
    else
        ofi_close(ofi);
    return status;
}
