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

/* Port 0 stands for all. */
static void fail_links(struct device *device, int port, int error, const char *cause,
                       const char *cure)
{
    for (size_t i = 0; i < LINK_BUCKETS; i++)
        LIST_EACH (node, &device->links[i]) {
            struct verbs_link *const link = CONTAINER_OF(node, struct verbs_link, node);
            if (port == 0 || link->route.port->number == port)
                link_fail(link, error, cause, cure);
        }
}

/* The descriptors of a device that has been removed stay readable for good. */
static void fail_device(struct device *device, const char *cause)
{
    const int epoll = device->verbs->epoll;
    device->failure = cause;
    device->verbs->ports_stale = true;
    fail_links(device, 0, ENODEV, cause, "The device is out of use; see the kernel's log");
    epoll_ctl(epoll, EPOLL_CTL_DEL, device->context->async_fd, NULL);
    if (device->channel)
        epoll_ctl(epoll, EPOLL_CTL_DEL, device->channel->fd, NULL);
}

static void on_event(struct device *device, const struct ibv_async_event *event)
{
    const char *const cause = ibv_event_type_str(event->event_type);
    switch (event->event_type) {
    case IBV_EVENT_QP_ACCESS_ERR:
        link_fail(event->element.qp->qp_context, EACCES, cause, stale_key);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
        link_fail(event->element.qp->qp_context, EIO, cause, see_log);
        break;
    case IBV_EVENT_QP_LAST_WQE_REACHED: {
        struct verbs_link *const link = event->element.qp->qp_context;
        if (link->state == LINK_DRAINING)
            link->deadline = 0;
        else
            link_fail(link, EIO, "the queue pair has stopped", see_log);
        break;
    }
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        fail_device(device, cause);
        break;
    case IBV_EVENT_PORT_ERR:
        fail_links(device, event->element.port_num, ENETDOWN, "the port went down",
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
    if (device->armed && ibv_get_cq_event(device->channel, &completions, &context) == 0) {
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
        read_device(events[i].data.ptr);
}

void completion_failed(struct verbs_link *link, const struct ibv_wc *completion)
{
    const char *const cause = ibv_wc_status_str(completion->status);
    if (link->state != LINK_OPEN && link->state != LINK_LINGERING)
        return;
    switch (completion->status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
        link_fail(link, ETIMEDOUT, cause,
                  "Nothing answers there: the peer has ended, or the fabric passes no packets. "
                  "Check it with ibv_rc_pingpong; RoCE v2 needs UDP port 4791");
        break;
    case IBV_WC_REM_ACCESS_ERR:
        link_fail(link, EACCES, cause, stale_key);
        break;
    default:
        events_read(link->device->verbs); /* an asynchronous event may give a more exact cause */
        link_fail(link, EIO, cause, see_log);
    }
}
