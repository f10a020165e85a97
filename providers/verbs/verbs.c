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
/* Each try of a request lasts 4,096 ns times two to this power. */
enum { ACK_TIMEOUT_268_MS = 16, ACK_TIMEOUT_67_MS = 14 };

static void on_receive(struct verbs_link *link, const struct ibv_wc *completion, size_t buffer)
{
    const struct device *const device = link->device;
    if (!(completion->wc_flags & IBV_WC_WITH_IMM))
        device->verbs->core->received(&link->link, device->buffers + buffer * BUFFER_SIZE,
                                      MIN(completion->byte_len, BUFFER_SIZE));
    else
        link_fail(link, be32toh(completion->imm_data) == CLOSE_ORDERLY ? 0 : ECONNRESET,
                  "the peer ended the link", "Its log may say why");
}

static void on_completion(struct device *device, const struct ibv_wc *completion)
{
    struct verbs_link *const link = link_find(device, completion->qp_num);
    const bool receive = completion->wr_id & RECEIVE_ID;
    const uint16_t buffer = (uint16_t)completion->wr_id;
    if (link && completion->status != IBV_WC_SUCCESS)
        completion_failed(link, completion);
    else if (link && receive && link->state == LINK_OPEN)
        on_receive(link, completion, buffer);
    else if (link && !receive && (link->state == LINK_OPEN || link->state == LINK_LINGERING))
        transmit_completed(link, (uint32_t)completion->wr_id);
    if (receive)
        device->spent[device->spent_count++] = buffer;
}

static bool poll_device(struct device *device)
{
    struct ibv_wc completions[COMPLETIONS_AT_ONCE];
    int count = 1;
    if (device->peeked)
        completions[0] = device->peek;
    else
        count = ibv_poll_cq(device->completions, COMPLETIONS_AT_ONCE, completions);
    device->peeked = false;
    for (int i = 0; i < count; i++)
        on_completion(device, &completions[i]);
    if (device->spent_count >= SPENT_MAX)
        receives_post(device);
    return count > 0;
}

static bool poll_devices(const struct verbs *verbs)
{
    bool worked = false;
    for (size_t i = 0; i < verbs->started_count; i++)
        worked |= poll_device(verbs->started[i]);
    return worked;
}

static bool verbs_progress(void *self, uint64_t now)
{
    struct verbs *const verbs = self;
    bool worked = poll_devices(verbs);
    if (now >= verbs->next_events) {
        verbs->next_events = now + EVENTS_INTERVAL;
        events_read(verbs);
    }
    if (!list_empty(&verbs->closing)) {
        if (worked)
            verbs->core->progress_by(verbs->core, now + EVENTS_INTERVAL);
        else
            links_expire(verbs, now);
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
    for (size_t i = 0; i < verbs->started_count; i++) {
        struct device *const device = verbs->started[i];
        if (!device->armed)
            device->armed = ibv_req_notify_cq(device->completions, 0) == 0;
        if (!device->peeked)
            device->peeked = ibv_poll_cq(device->completions, 1, &device->peek) > 0;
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
        if (device->channel)
            close(device->channel->fd);
        close(device->context->async_fd);
        close(device->context->cmd_fd);
    }
    close(verbs->epoll);
}

static int verbs_open(const struct weft_core *core, void **self)
{
    struct verbs *const verbs = core->allocate(core, sizeof *verbs);
    if (!verbs)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory.");
    const bool short_timeout = core->setting_number(core, "peer_timeout") < 5 * SECOND;
    verbs->core = core;
    verbs->ack_timeout = short_timeout ? ACK_TIMEOUT_67_MS : ACK_TIMEOUT_268_MS;
    verbs->retry_time = (RETRIES + 1) * (UINT64_C(4096) << verbs->ack_timeout);
    verbs->criteria.gid = core->setting_number(core, "verbs_gid_index");
    verbs->criteria.pkey = core->setting_number(core, "verbs_pkey");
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
    if (status == WEFT_OK)
        *self = verbs;
    else
        verbs_close(verbs);
    return status;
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
};
