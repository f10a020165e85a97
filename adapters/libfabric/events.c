/* Event queues. Without connections, they hold only what the program itself writes. */
#include <poll.h>

#include "adapter.h"

struct event {
    STAILQ_ENTRY(event) place;
    uint32_t type;
    size_t length;
    uint8_t data[];
};

struct events {
    struct fid_eq fid;
    struct fabric *fabric;
    pthread_mutex_t lock;
    STAILQ_HEAD(, event) unread;
    struct wait_object wait;
};

static struct events *events_of(struct fid *fid)
{
    return container_of(fid, struct events, fid.fid);
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *data, size_t length,
                           uint64_t flags)
{
    struct events *const events = events_of(&fid->fid);
    struct event *const event = length < INT64_MAX ? malloc(sizeof *event + length) : NULL;
    if (!event)
        return -FI_ENOMEM;
    event->type = type;
    event->length = length;
    if (length > 0)
        memcpy(event->data, data, length);
    pthread_mutex_lock(&events->lock);
    STAILQ_INSERT_TAIL(&events->unread, event, place);
    wait_signal(&events->wait);
    pthread_mutex_unlock(&events->lock);
    return (ssize_t)length;
}

static void drop_first(struct events *events)
{
    struct event *const event = STAILQ_FIRST(&events->unread);
    STAILQ_REMOVE_HEAD(&events->unread, place);
    free(event);
    if (STAILQ_EMPTY(&events->unread))
        wait_reset(&events->wait);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t capacity,
                          uint64_t flags)
{
    struct events *const events = events_of(&fid->fid);
    pthread_mutex_lock(&events->lock);
    const struct event *const event = STAILQ_FIRST(&events->unread);
    const ssize_t result = !event                     ? -FI_EAGAIN
                           : event->length > capacity ? -FI_ETOOSMALL
                                                      : (ssize_t)event->length;
    if (result > 0)
        memcpy(buffer, event->data, event->length);
    if (result >= 0)
        *type = event->type;
    if (result >= 0 && !(flags & FI_PEEK))
        drop_first(events);
    pthread_mutex_unlock(&events->lock);
    return result;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t capacity,
                           int timeout, uint64_t flags)
{
    const struct wait_object *const wait = &events_of(&fid->fid)->wait;
    const uint64_t deadline = deadline_after(timeout);
    ssize_t result;
    if (wait->kind == FI_WAIT_NONE)
        return -FI_EINVAL;
    do
        result = read_event(fid, type, buffer, capacity, flags);
    while (result == -FI_EAGAIN &&
           poll(&(struct pollfd){wait->epoll, POLLIN, 0}, 1, timeout_until(deadline)) > 0);
    return result;
}

int events_try_wait(struct fid *fid)
{
    struct events *const events = events_of(fid);
    pthread_mutex_lock(&events->lock);
    const int result = wait_try(&events->wait);
    pthread_mutex_unlock(&events->lock);
    return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    return -FI_EAGAIN;
}

static const char *describe_error(struct fid_eq *fid, int status, const void *why, char *buffer,
                                  size_t capacity)
{
    return error_text(status, why, buffer, capacity);
}

static int events_control(struct fid *fid, int command, void *argument)
{
    return wait_control(&events_of(fid)->wait, command, argument);
}

static int events_close(struct fid *fid)
{
    struct events *const events = events_of(fid);
    while (!STAILQ_EMPTY(&events->unread))
        drop_first(events);
    wait_close(&events->wait);
    pthread_mutex_destroy(&events->lock);
    events->fabric->users--;
    free(events);
    return 0;
}

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
                void *context)
{
    static struct fi_ops fid_ops = FID_OPS(events_close, REFUSED, events_control);
    static struct fi_ops_eq ops = {.size = sizeof ops,
                                   .read = read_event,
                                   .readerr = read_error,
                                   .write = write_event,
                                   .sread = await_event,
                                   .strerror = describe_error};
    struct events *const events = calloc(1, sizeof *events);
    if (!events)
        return -FI_ENOMEM;
    const int result =
        wait_open(&events->wait, attr->wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : attr->wait_obj);
    if (result != 0) {
        free(events);
        return result;
    }
    events->fid = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
    events->fabric = container_of(fabric, struct fabric, fid);
    events->fabric->users++;
    pthread_mutex_init(&events->lock, NULL);
    STAILQ_INIT(&events->unread);
    *opened = &events->fid;
    return 0;
}
