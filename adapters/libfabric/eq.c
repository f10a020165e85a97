/* Event queues. Without connections, they hold only what the program itself writes. */
#include <poll.h>

#include "adapter.h"

struct event {
    STAILQ_ENTRY(event) list_node;
    uint32_t type;
    size_t length;
    uint8_t data[];
};

struct eq {
    struct fid_eq fid;
    struct fabric *fabric;
    pthread_mutex_t lock;
    STAILQ_HEAD(, event) unread;
    struct wait_object wait;
};

static struct eq *eq_of(struct fid *fid)
{
    return container_of(fid, struct eq, fid.fid);
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *data, size_t length,
                           uint64_t flags)
{
    struct eq *const eq = eq_of(&fid->fid);
    struct event *const event = length < INT64_MAX ? malloc(sizeof *event + length) : NULL;
    if (!event)
        return -FI_ENOMEM;
    event->type = type;
    event->length = length;
    if (length > 0)
        memcpy(event->data, data, length);
    pthread_mutex_lock(&eq->lock);
    STAILQ_INSERT_TAIL(&eq->unread, event, list_node);
    wait_signal(&eq->wait);
    pthread_mutex_unlock(&eq->lock);
    return (ssize_t)length;
}

static void drop_first(struct eq *eq)
{
    struct event *const event = STAILQ_FIRST(&eq->unread);
    STAILQ_REMOVE_HEAD(&eq->unread, list_node);
    free(event);
    if (STAILQ_EMPTY(&eq->unread))
        wait_reset(&eq->wait);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t capacity,
                          uint64_t flags)
{
    struct eq *const eq = eq_of(&fid->fid);
    pthread_mutex_lock(&eq->lock);
    const struct event *const event = STAILQ_FIRST(&eq->unread);
    const ssize_t result = !event                     ? -FI_EAGAIN
                           : event->length > capacity ? -FI_ETOOSMALL
                                                      : (ssize_t)event->length;
    if (result > 0)
        memcpy(buffer, event->data, event->length);
    if (result >= 0)
        *type = event->type;
    if (result >= 0 && !(flags & FI_PEEK))
        drop_first(eq);
    pthread_mutex_unlock(&eq->lock);
    return result;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t capacity,
                           int timeout, uint64_t flags)
{
    const struct wait_object *const wait = &eq_of(&fid->fid)->wait;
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

int eq_try_wait(struct fid *fid)
{
    struct eq *const eq = eq_of(fid);
    pthread_mutex_lock(&eq->lock);
    const int result = wait_try(&eq->wait);
    pthread_mutex_unlock(&eq->lock);
    return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    return -FI_EAGAIN;
}

static const char *describe_error(struct fid_eq *fid, int status, const void *explanation,
                                  char *buffer, size_t capacity)
{
    return error_text(status, explanation, buffer, capacity);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
    return wait_control(&eq_of(fid)->wait, command, argument);
}

static int eq_close(struct fid *fid)
{
    struct eq *const eq = eq_of(fid);
    while (!STAILQ_EMPTY(&eq->unread))
        drop_first(eq);
    wait_close(&eq->wait);
    pthread_mutex_destroy(&eq->lock);
    eq->fabric->references--;
    free(eq);
    return 0;
}

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
            void *context)
{
    static struct fi_ops fid_ops = FID_OPS(eq_close, UNSUPPORTED, eq_control);
    static struct fi_ops_eq ops = {.size = sizeof ops,
                                   .read = read_event,
                                   .readerr = read_error,
                                   .write = write_event,
                                   .sread = await_event,
                                   .strerror = describe_error};
    struct eq *const eq = calloc(1, sizeof *eq);
    if (!eq)
        return -FI_ENOMEM;
    const int result =
        wait_open(&eq->wait, attr->wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : attr->wait_obj);
    if (result != 0) {
        free(eq);
        return result;
    }
    eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
    eq->fabric = container_of(fabric, struct fabric, fid);
    eq->fabric->references++;
    pthread_mutex_init(&eq->lock, NULL);
    STAILQ_INIT(&eq->unread);
    *opened = &eq->fid;
    return 0;
}
