/* Asynchronous events and failed completions, turned into link failures with a cause and a cure. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include "verbs.h"

static const char see_log[] = "See the kernel's log on both hosts";
static const char stale_key[] = "A copy reached for memory that is no longer registered";

bool events_watch(struct device *device, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = device};
    return fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0 &&
           epoll_ctl(device->verbs->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void link_set_due(struct verbs_link *link)
{
    struct verbs *const verbs = link->device->verbs;
    if (list_linked(&link->due_node))
        return;
    list_append(&verbs->due, &link->due_node);
    verbs->core->progress_by(verbs->core, 0);
}

void link_stop_lingering(struct verbs_link *link)
{
    if (link->state != LINK_LINGERING)
        return;
    link->deadline = 0;
    link_set_due(link);
}

void link_fail(struct verbs_link *link, int error, const char *cause, const char *cure)
{
    link_stop_lingering(link);
    if (link->state >= LINK_DOWN)
        return;
    link->state = LINK_DOWN;
    link->error = error;
    link->cause = cause;
    link->cure = cure;
    link_set_due(link);
}

/* Once the peer may have copied on a rail, only ending the link makes it safe to repeat a copy. The
 * core would take a silence for the first rail's, and avoid that port, so it hears of a reset. */
void rail_fail(struct rail *rail, int error, const char *cause, const char *cure)
{
    struct verbs_link *const link = rail->link;
    struct verbs *const verbs = rail->device->verbs;
    const enum rail_state state = rail->state;
    if (rail == &link->first) {
        link_fail(link, error, cause, cure);
        return;
    }
    rail->state = RAIL_DEAD;
    if (state == RAIL_DEAD || link->state != LINK_OPEN)
        return;
    if (error != EACCES) {
        char route[ROUTE_TEXT_SIZE];
        path_describe(rail->path, route, sizeof route);
        verbs->core->log(verbs->core, verbs->warned_of_rail ? WEFT_LOG_INFO : WEFT_LOG_WARN,
                         "verbs does not stripe over %s: %s. %s.", route, cause, cure);
        verbs->warned_of_rail = true;
    }
    if (state == RAIL_READY) {
        link->failed = rail->path;
        link_fail(link, error == EACCES ? EACCES : ECONNRESET, cause, cure);
    }
}

/* Port 0 stands for all. */
static void fail_rails(struct device *device, int port, int error, const char *cause,
                       const char *cure)
{
    for (size_t i = 0; i < RAIL_BUCKETS; i++)
        LIST_EACH (node, &device->rails[i]) {
            struct rail *const rail = CONTAINER_OF(node, struct rail, node);
            if (port == 0 || rail->path->route.port->number == port)
                rail_fail(rail, error, cause, cure);
        }
}

/* The descriptors of a device that has been removed stay readable for good. */
static void fail_device(struct device *device, const char *cause)
{
    const int epoll = device->verbs->epoll;
    device->failure = cause;
    device->verbs->ports_stale = true;
    fail_rails(device, 0, ENODEV, cause, "The device is out of use; see the kernel's log");
    epoll_ctl(epoll, EPOLL_CTL_DEL, device->context->async_fd, NULL);
    if (device->queues.channel)
        epoll_ctl(epoll, EPOLL_CTL_DEL, device->queues.channel->fd, NULL);
}

static void on_pair_event(struct rail *rail, enum ibv_event_type type)
{
    const struct weft_core *const core = rail->device->verbs->core;
    if (type == IBV_EVENT_QP_ACCESS_ERR) {
        rail_fail(rail, EACCES, ibv_event_type_str(type), stale_key);
    } else if (type != IBV_EVENT_QP_LAST_WQE_REACHED) {
        rail_fail(rail, EIO, ibv_event_type_str(type), see_log);
    } else if (rail->link->state != LINK_DRAINING) {
        rail_fail(rail, EIO, "the queue pair has stopped", see_log);
    } else {
        rail->link->deadline = 0;
        core->progress_by(core, 0);
    }
}

static void on_event(struct device *device, const struct ibv_async_event *event)
{
    const char *const cause = ibv_event_type_str(event->event_type);
    switch (event->event_type) {
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        if (event->element.qp->qp_context) /* the pair that binds windows has none */
            on_pair_event(event->element.qp->qp_context, event->event_type);
        break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        device->buffers.ran_low = true;
        break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        fail_device(device, cause);
        break;
    case IBV_EVENT_PORT_ERR:
        fail_rails(device, event->element.port_num, ENETDOWN, "the port went down",
                   "Check its cable and its network interface");
        device->verbs->ports_stale = true;
        break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        device->verbs->ports_stale = true;
        break;
    default:
        break;
    }
}

static void read_device(struct device *device)
{
    struct ibv_async_event event;
    struct ibv_cq *completions;
    void *context;
    if (device->armed && ibv_get_cq_event(device->queues.channel, &completions, &context) == 0) {
        ibv_ack_cq_events(completions, 1);
        device->armed = false;
        return; /* an asynchronous event keeps its descriptor readable for the next call */
    }
    while (ibv_get_async_event(device->context, &event) == 0) {
        on_event(device, &event);
        ibv_ack_async_event(&event);
    }
    if (errno == EIO)
        fail_device(device, "the device was removed");
}

void events_read(struct verbs *verbs)
{
    struct epoll_event events[2 * PORTS_MAX];
    const int count = epoll_wait(verbs->epoll, events, 2 * PORTS_MAX, 0);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr) /* the cache's descriptor only ends a sleep */
            read_device(events[i].data.ptr);
}

void completion_failed(struct rail *rail, const struct ibv_wc *completion)
{
    const struct verbs_link *const link = rail->link;
    const char *const cause = ibv_wc_status_str(completion->status);
    if (link->state != LINK_OPEN && link->state != LINK_LINGERING)
        return;
    switch (completion->status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
        rail_fail(rail, ETIMEDOUT, cause,
                  "Nothing answers there: the peer has ended, or the fabric passes no packets. "
                  "Check it with ibv_rc_pingpong; RoCE v2 needs UDP port 4791");
        break;
    case IBV_WC_REM_ACCESS_ERR:
        rail_fail(rail, EACCES, cause, stale_key);
        break;
    default:
        events_read(link->device->verbs); /* an asynchronous event may give a more exact cause */
        rail_fail(rail, EIO, cause, see_log);
    }
}
