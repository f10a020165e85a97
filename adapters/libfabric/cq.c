/* Completion queues. Errors and successes are read in the order they happened, except after a
 * cancel. */
#include <stdio.h>

#include "adapter.h"

static struct cq *cq_of(struct fid_cq *fid)
{
    return container_of(fid, struct cq, fid);
}

static ssize_t take(struct cq *cq, uint8_t *entries, size_t count, fi_addr_t *sources)
{
    if (cq->head == cq->tail || count == 0)
        domain_progress(cq->domain, cq);
    if (cq->head == cq->tail) {
        wait_reset(&cq->wait);
        return cq->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (cq_at(cq, cq->head)->error)
        return -FI_EAVAIL;
    size_t taken = 0;
    for (; taken < count && cq->head != cq->tail && !cq_at(cq, cq->head)->error; taken++) {
        memcpy(entries + taken * cq->entry_size, cq_at(cq, cq->head++), cq->entry_size);
        if (sources)
            sources[taken] = FI_ADDR_NOTAVAIL;
    }
    return (ssize_t)taken;
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
    struct cq *const cq = cq_of(fid);
    lock(cq->domain);
    return unlock(cq->domain, take(cq, entries, count, sources));
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t count)
{
    return read_from(fid, entries, count, NULL);
}

static ssize_t await_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                          const void *condition, int timeout)
{
    struct cq *const cq = cq_of(fid);
    const uint64_t deadline = deadline_after(timeout);
    ssize_t result;
    if (cq->wait.kind == FI_WAIT_NONE)
        return -FI_EINVAL;
    lock(cq->domain);
    do
        result = take(cq, entries, count, sources);
    while (result == -FI_EAGAIN && !cq->interrupted && domain_wait(cq->domain, cq, deadline));
    if (result == -FI_EAGAIN)
        cq->interrupted = false;
    return unlock(cq->domain, result);
}

static ssize_t await_entries(struct fid_cq *fid, void *entries, size_t count, const void *condition,
                             int timeout)
{
    return await_from(fid, entries, count, NULL, condition, timeout);
}

static int wake(struct fid_cq *fid)
{
    struct cq *const cq = cq_of(fid);
    lock(cq->domain);
    cq->interrupted = true;
    wait_signal(&cq->wait);
    return (int)unlock(cq->domain, 0);
}

int cq_try_wait(struct fid *fid)
{
    struct cq *const cq = container_of(fid, struct cq, fid.fid);
    lock(cq->domain);
    domain_progress(cq->domain, cq);
    if (cq->head == cq->tail && !cq->interrupted)
        wait_reset(&cq->wait);
    cq->interrupted = false;
    return (int)unlock(cq->domain, wait_try(&cq->wait));
}

void cq_put_first(struct cq *cq, const void *context, uint64_t flags)
{
    size_t at = cq->tail;
    while (at != cq->head && (cq_at(cq, at - 1)->entry.op_context != context ||
                              (cq_at(cq, at - 1)->entry.flags & flags) != flags))
        at--;
    if (at == cq->head)
        return;
    const struct completion found = *cq_at(cq, at - 1);
    for (; at != cq->tail; at++)
        *cq_at(cq, at - 1) = *cq_at(cq, at);
    cq->tail--;
    *cq_at(cq, --cq->head) = found;
}

static int cq_control(struct fid *fid, int command, void *argument)
{
    return wait_control(&container_of(fid, struct cq, fid.fid)->wait, command, argument);
}

/* The error data is weft's explanation, as a string: in the caller's buffer if it gives one. */
static void give_explanation(struct cq *cq, struct fi_cq_err_entry *entry, char *explanation)
{
    free(cq->explanation);
    cq->explanation = explanation;
    if (entry->err_data_size > 0 && entry->err_data) {
        snprintf(entry->err_data, entry->err_data_size, "%s", explanation ? explanation : "");
        entry->err_data_size = strlen(entry->err_data) + 1;
    } else {
        entry->err_data = explanation;
        entry->err_data_size = 0; /* else a reused entry would offer that memory as a buffer */
    }
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct cq *const cq = cq_of(fid);
    lock(cq->domain);
    if (cq->head == cq->tail || !cq_at(cq, cq->head)->error)
        return unlock(cq->domain, -FI_EAGAIN);
    const struct completion *const failure = cq_at(cq, cq->head++);
    memcpy(entry, &failure->entry, sizeof failure->entry);
    entry->olen = failure->overflow;
    entry->err = failure->error;
    entry->prov_errno = failure->status;
    give_explanation(cq, entry, failure->explanation);
    return unlock(cq->domain, 1);
}

static const char *describe_error(struct fid_cq *fid, int status, const void *explanation,
                                  char *buffer, size_t capacity)
{
    return error_text(status, explanation, buffer, capacity);
}

static int cq_close(struct fid *fid)
{
    struct cq *const cq = container_of(fid, struct cq, fid.fid);
    const int result = domain_release(cq->domain, cq);
    if (result != 0)
        return result;
    while (cq->head != cq->tail)
        free(cq_at(cq, cq->head++)->explanation);
    free(cq->explanation);
    free(cq->ring);
    wait_close(&cq->wait);
    free(cq);
    return 0;
}

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
            void *context)
{
    static struct fi_ops fid_ops = FID_OPS(cq_close, UNSUPPORTED, cq_control);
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
    struct cq *const cq = calloc(1, sizeof *cq);
    if (!cq)
        return -FI_ENOMEM;
    const int result = wait_open(&cq->wait, attr->wait_obj);
    if (result != 0) {
        free(cq);
        return result;
    }
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    cq->entry_size = entry_sizes[attr->format];
    cq->domain = domain_of(domain);
    cq->domain->references++;
    *opened = &cq->fid;
    return 0;
}
