/* Completion queues. Failures keep their place among the successes. */
#include <stdio.h>

#include "adapter.h"

enum { FIRST_CAPACITY = 128 };

static struct queue *queue_of(struct fid_cq *fid)
{
    return container_of(fid, struct queue, fid);
}

static struct completion *at(const struct queue *queue, size_t position)
{
    return &queue->ring[position & (queue->capacity - 1)];
}

static bool grow(struct queue *queue)
{
    const size_t capacity = MAX(2 * queue->capacity, FIRST_CAPACITY);
    struct completion *const ring = reallocarray(NULL, capacity, sizeof *ring);
    if (!ring)
        return false;
    for (size_t position = queue->head; position != queue->tail; position++)
        ring[position & (capacity - 1)] = *at(queue, position);
    free(queue->ring);
    queue->ring = ring;
    queue->capacity = capacity;
    return true;
}

void queue_add(struct queue *queue, const struct completion *completion)
{
    if (queue->tail - queue->head < queue->capacity || grow(queue)) {
        *at(queue, queue->tail++) = *completion;
    } else {
        queue->overrun = true;
        free(completion->why);
    }
    wait_signal(&queue->wait);
}

static ssize_t take(struct queue *queue, uint8_t *entries, size_t count, fi_addr_t *sources)
{
    if (queue->head == queue->tail || count == 0)
        domain_progress(queue->domain, queue);
    if (queue->head == queue->tail) {
        wait_reset(&queue->wait);
        return queue->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (at(queue, queue->head)->error)
        return -FI_EAVAIL;
    size_t taken = 0;
    for (; taken < count && queue->head != queue->tail && !at(queue, queue->head)->error; taken++) {
        memcpy(entries + taken * queue->entry_size, at(queue, queue->head++), queue->entry_size);
        if (sources)
            sources[taken] = FI_ADDR_NOTAVAIL;
    }
    return (ssize_t)taken;
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
    struct queue *const queue = queue_of(fid);
    lock(queue->domain);
    return unlock(queue->domain, take(queue, entries, count, sources));
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t count)
{
    return read_from(fid, entries, count, NULL);
}

static ssize_t await_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                          const void *condition, int timeout)
{
    struct queue *const queue = queue_of(fid);
    const uint64_t deadline = deadline_after(timeout);
    ssize_t result;
    if (queue->wait.kind == FI_WAIT_NONE)
        return -FI_EINVAL;
    lock(queue->domain);
    do
        result = take(queue, entries, count, sources);
    while (result == -FI_EAGAIN && !queue->interrupted &&
           domain_doze(queue->domain, queue, deadline));
    if (result == -FI_EAGAIN)
        queue->interrupted = false;
    return unlock(queue->domain, result);
}

static ssize_t await_entries(struct fid_cq *fid, void *entries, size_t count, const void *condition,
                             int timeout)
{
    return await_from(fid, entries, count, NULL, condition, timeout);
}

static int wake(struct fid_cq *fid)
{
    struct queue *const queue = queue_of(fid);
    lock(queue->domain);
    queue->interrupted = true;
    wait_signal(&queue->wait);
    return (int)unlock(queue->domain, 0);
}

int queue_try_wait(struct fid *fid)
{
    struct queue *const queue = container_of(fid, struct queue, fid.fid);
    lock(queue->domain);
    domain_progress(queue->domain, queue);
    if (queue->head == queue->tail && !queue->interrupted)
        wait_reset(&queue->wait);
    queue->interrupted = false;
    return (int)unlock(queue->domain, wait_try(&queue->wait));
}

static int queue_control(struct fid *fid, int command, void *argument)
{
    return wait_control(&container_of(fid, struct queue, fid.fid)->wait, command, argument);
}

/* The error data is weft's explanation, as a string: in the caller's buffer if it gives one. */
static void give_explanation(struct queue *queue, struct fi_cq_err_entry *entry, char *why)
{
    free(queue->why);
    queue->why = why;
    if (entry->err_data_size > 0 && entry->err_data) {
        snprintf(entry->err_data, entry->err_data_size, "%s", why ? why : "");
        entry->err_data_size = strlen(entry->err_data) + 1;
    } else {
        entry->err_data = why;
        entry->err_data_size = 0; /* so that an entry that is used again lends no freed memory */
    }
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct queue *const queue = queue_of(fid);
    lock(queue->domain);
    if (queue->head == queue->tail || !at(queue, queue->head)->error)
        return unlock(queue->domain, -FI_EAGAIN);
    const struct completion *const failure = at(queue, queue->head++);
    memcpy(entry, &failure->entry, sizeof failure->entry);
    entry->olen = failure->excess;
    entry->err = failure->error;
    entry->prov_errno = failure->status;
    give_explanation(queue, entry, failure->why);
    return unlock(queue->domain, 1);
}

static const char *describe_error(struct fid_cq *fid, int status, const void *why, char *buffer,
                                  size_t capacity)
{
    return error_text(status, why, buffer, capacity);
}

static int queue_close(struct fid *fid)
{
    struct queue *const queue = container_of(fid, struct queue, fid.fid);
    const int result = domain_release(queue->domain, queue);
    if (result != 0)
        return result;
    while (queue->head != queue->tail)
        free(at(queue, queue->head++)->why);
    free(queue->why);
    free(queue->ring);
    wait_close(&queue->wait);
    free(queue);
    return 0;
}

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
               void *context)
{
    static struct fi_ops fid_ops = FID_OPS(queue_close, REFUSED, queue_control);
    static struct fi_ops_cq ops = {.size = sizeof ops,
                                   .read = read_entries,
                                   .readfrom = read_from,
                                   .readerr = read_error,
                                   .sread = await_entries,
                                   .sreadfrom = await_from,
                                   .signal = wake,
                                   .strerror = describe_error};
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    if (attr->format >= count_of(entry_sizes))
        return -FI_ENOSYS;
    if (attr->flags & ~FI_AFFINITY)
        return -FI_EBADFLAGS;
    struct queue *const queue = calloc(1, sizeof *queue);
    if (!queue)
        return -FI_ENOMEM;
    const int result = wait_open(&queue->wait, attr->wait_obj);
    if (result != 0) {
        free(queue);
        return result;
    }
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    queue->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    queue->entry_size = entry_sizes[attr->format];
    queue->domain = domain_of(domain);
    queue->domain->users++;
    *opened = &queue->fid;
    return 0;
}
