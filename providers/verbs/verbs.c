/* The verbs provider's table, and polling and sleeping on its completion queues. */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "verbs.h"

/* Reading asynchronous events takes a system call, so a busy poller does it only this often. */
#define EVENTS_INTERVAL (10 * MILLISECOND)
enum { COMPLETIONS_AT_ONCE = 16, SPENT_MAX = 16 };

static void on_receive(struct verbs_link *link, const struct ibv_wc *completion, size_t buffer)
{
    const struct device *const device = link->device;
    const uint8_t *const bytes = device->buffers.memory + buffer * BUFFER_SIZE;
    const size_t length = MIN(completion->byte_len, BUFFER_SIZE);
    const uint32_t kind =
        completion->wc_flags & IBV_WC_WITH_IMM ? be32toh(completion->imm_data) : 0;
    if (kind == CONTROL_CLOSE || kind == CONTROL_RESET)
        link_fail(link, kind == CONTROL_CLOSE ? 0 : ECONNRESET, "the peer ended the link",
                  "Its log may say why");
    else if (link->state == LINK_OPEN && kind == CONTROL_RAIL)
        rails_on_message(link, bytes, length);
    else if (link->state == LINK_OPEN && kind == 0)
        device->verbs->core->received(&link->link, bytes, length);
}

static void on_completion(struct device *device, const struct ibv_wc *completion)
{
    struct rail *const rail = rail_find(device, completion->qp_num);
    const bool receive = completion->wr_id & RECEIVE_ID;
    const uint16_t buffer = (uint16_t)completion->wr_id;
    if (rail && (rail->link->state == LINK_OPEN || rail->link->state == LINK_LINGERING)) {
        if (completion->status != IBV_WC_SUCCESS)
            completion_failed(rail, completion);
        else if (receive)
            on_receive(rail->link, completion, buffer);
        else
            rail_completed(rail, (uint32_t)completion->wr_id);
    }
    if (receive)
        device->buffers.spent[device->buffers.spent_count++] = buffer;
}

static bool poll_device(struct device *device)
{
    struct ibv_wc completions[COMPLETIONS_AT_ONCE];
    int count = 1;
    if (device->peeked)
        completions[0] = device->peek;
    else
        count = ibv_poll_cq(device->queues.completions, COMPLETIONS_AT_ONCE, completions);
    device->peeked = false;
    for (int i = 0; i < count; i++)
        on_completion(device, &completions[i]);
    if (device->buffers.spent_count >= SPENT_MAX)
        receives_post(device);
    if (UNLIKELY(device->buffers.ran_low))
        buffers_grow(device);
    return count > 0;
}

static bool poll_devices(const struct verbs *verbs)
{
    bool worked = false;
    for (size_t i = 0; i < verbs->started_count; i++)
        worked |= poll_device(verbs->started[i]);
    return worked;
}

/* A link is destroyed only by an empty poll after the event that shows it drained. Destroying its
 * queue pair discards any completion that came with the event, and so loses a receive buffer. */
static bool verbs_progress(void *self, uint64_t now)
{
    struct verbs *const verbs = self;
    bool worked = poll_devices(verbs);
    if (!list_empty(&verbs->closing)) {
        if (worked)
            verbs->core->progress_by(verbs->core, now + EVENTS_INTERVAL);
        else
            links_expire(verbs, now);
    }
    if (now >= verbs->next_events) {
        verbs->next_events = now + EVENTS_INTERVAL;
        events_read(verbs);
        cache_collect(&verbs->cache);
    }
    for (; !list_empty(&verbs->due); worked = true)
        link_serve(CONTAINER_OF(verbs->due.next, struct verbs_link, due_node));
    return worked;
}

/* A queue signals only completions that come after the request, so it is polled once more. */
static bool verbs_arm(void *self)
{
    struct verbs *const verbs = self;
    bool idle = true;
    events_read(verbs);
    cache_collect(&verbs->cache);
    for (size_t i = 0; i < verbs->started_count; i++) {
        struct device *const device = verbs->started[i];
        if (!device->armed)
            device->armed = ibv_req_notify_cq(device->queues.completions, 0) == 0;
        if (!device->peeked)
            device->peeked = ibv_poll_cq(device->queues.completions, 1, &device->peek) > 0;
        idle &= !device->peeked && (device->armed || device->failure);
    }
    return idle && list_empty(&verbs->due);
}

static int verbs_descriptor(void *self)
{
    return ((const struct verbs *)self)->epoll;
}

static bool any_lingers(const struct verbs *verbs)
{
    LIST_EACH (node, &verbs->closing)
        if (CONTAINER_OF(node, struct verbs_link, closing_node)->state == LINK_LINGERING)
            return true;
    return false;
}

/* Waits for lingering links: unlike a socket, a destroyed queue pair drops its unsent bytes. */
static void verbs_close(void *self)
{
    struct verbs *const verbs = self;
    while (any_lingers(verbs))
        if (!verbs_progress(verbs, clock_now()) && verbs_arm(verbs))
            poll(&(struct pollfd){verbs->epoll, POLLIN, 0}, 1, EVENTS_INTERVAL / MILLISECOND);
    LIST_EACH (node, &verbs->closing)
        link_destroy(CONTAINER_OF(node, struct verbs_link, closing_node));
    cache_close(&verbs->cache);
    devices_close(verbs);
    if (verbs->epoll >= 0)
        close(verbs->epoll);
    verbs->core->release(verbs->core, verbs, sizeof *verbs);
}

static void verbs_forked(void *self)
{
    const struct verbs *const verbs = self;
    for (size_t i = 0; i < verbs->device_count; i++) {
        const struct device *const device = verbs->devices[i];
        if (device->queues.channel)
            close(device->queues.channel->fd);
        close(device->context->async_fd);
        close(device->context->cmd_fd);
    }
    close(verbs->epoll);
    if (verbs->claim >= 0)
        close(verbs->claim);
}

static int verbs_open(const struct weft_core *core, void **self)
{
    struct verbs *const verbs = core->allocate(core, sizeof *verbs);
    if (!verbs)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory.");
    verbs->core = core;
    verbs->claim = -1;
    verbs->peer_timeout = core->setting_number(core, "peer_timeout");
    verbs->close_timeout = core->setting_number(core, "close_timeout");
    verbs->rails_max = 1 + MIN(core->setting_number(core, "max_rails"), RAILS_MAX - 1);
    verbs->criteria.traffic_class = core->setting_number(core, "verbs_traffic_class");
    verbs->criteria.service_level = core->setting_number(core, "verbs_service_level");
    verbs->criteria.gid = core->setting_number(core, "verbs_gid_index");
    verbs->criteria.pkey = core->setting_number(core, "verbs_pkey");
    list_init(&verbs->registrations);
    list_init(&verbs->due);
    list_init(&verbs->closing);
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0)
        core->log(core, WEFT_LOG_WARN,
                  "fork() is unsafe with verbs on this kernel, as other code has registered "
                  "memory first. Set RDMAV_FORK_SAFE=1.");
    verbs->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    const int status = verbs->epoll < 0
                           ? core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %m.")
                           : devices_open(verbs);
    if (status != WEFT_OK) {
        verbs_close(verbs);
        return status;
    }
    registrations_start(verbs);
    *self = verbs;
    return WEFT_OK;
}

WEFT_API const struct weft_provider weft_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "verbs",
    .reach = WEFT_BY_OFFER,
    .open = verbs_open,
    .close = verbs_close,
    .disconnect = verbs_disconnect,
    .send = verbs_send,
    .progress = verbs_progress,
    .arm = verbs_arm,
    .descriptor = verbs_descriptor,
    .offer = verbs_offer,
    .answer = verbs_answer,
    .confirm = verbs_confirm,
    .forked = verbs_forked,
    .describe = verbs_describe,
    .expose = verbs_expose,
    .withdraw = verbs_withdraw,
    .copy = verbs_copy,
    .expose_dmabuf = verbs_expose_dmabuf,
};
