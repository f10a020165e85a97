/* Reporting a finished operation: its counter, and its entry in a completion queue. */
#include "adapter.h"

enum { FIRST_CAPACITY = 128 };

static bool grow(struct cq *cq)
{
    const size_t capacity = MAX(2 * cq->capacity, FIRST_CAPACITY);
    struct completion *const ring = reallocarray(NULL, capacity, sizeof *ring);
    if (!ring)
        return false;
    for (size_t position = cq->head; position != cq->tail; position++)
        ring[position & (capacity - 1)] = *cq_at(cq, position);
    free(cq->ring);
    cq->ring = ring;
    cq->capacity = capacity;
    return true;
}

void cq_add(struct cq *cq, const struct completion *completion)
{
    if (cq->tail - cq->head < cq->capacity || grow(cq)) {
        *cq_at(cq, cq->tail++) = *completion;
    } else {
        cq->overrun = true;
        free(completion->explanation);
    }
    wait_signal(&cq->wait);
}

static void describe_failure(const weft_event *event, struct completion *completion)
{
    const int status = event->status;
    completion->status = status;
    completion->error = error_of(status);
    if (status == WEFT_ERR_NOT_FOUND || status == WEFT_ERR_CANCELED)
        return;
    completion->explanation = strndup(weft_last_error(), ERROR_DATA_SIZE - 1);
    if (status == WEFT_ERR_TRUNCATED)
        completion->overflow = event->full_length - event->length;
    else
        print_last_error_once(status);
}

void operation_report(struct endpoint *endpoint, const struct operation *operation,
                      const weft_event *event, void *buffer)
{
    const bool receives = operation->direction == RECEIVING, failed = event->status != WEFT_OK;
    struct counter *const counter = endpoint->counters[operation->direction];
    if (counter && !(operation->flags & FI_PEEK)) {
        ++*(failed ? &counter->errors : &counter->value);
        wait_signal(&counter->wait);
    }
    if (!operation->reported && !failed && !(operation->flags & FI_MULTI_RECV))
        return;
    struct completion completion = {
        {operation->context, operation->flags & ~(UNREPORTED | FI_PEEK)}};
    if (receives) {
        completion.entry.flags |= event->flags & WEFT_IMMEDIATE ? FI_REMOTE_CQ_DATA : 0;
        completion.entry.len = event->length;
        completion.entry.buf = buffer;
        completion.entry.data = event->value;
        completion.entry.tag = event->tag;
    }
    if (failed)
        describe_failure(event, &completion);
    cq_add(receives ? endpoint->rx_cq : endpoint->tx_cq, &completion);
}
