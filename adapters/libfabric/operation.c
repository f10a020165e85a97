/* The life of an operation: from a pool to weft, and from weft's event to a completion entry. */
#include "adapter.h"

enum {
    SMALL_ROOM = 64,
    EVENTS_AT_ONCE = 64,
    /* A program that only injects never reads its queue, so its copies are collected this often. */
    COLLECT_AFTER = 256,
};

void gather(uint8_t *to, const struct iovec *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len > 0)
            to = mempcpy(to, parts[i].iov_base, parts[i].iov_len);
}

/* The bytes follow the list of their destinations. */
static void scatter(const struct operation *operation)
{
    const struct iovec *const parts = (const struct iovec *)operation->data;
    const uint8_t *from = (const uint8_t *)(parts + operation->count);
    for (size_t i = 0; i < operation->count; from += parts[i++].iov_len)
        if (parts[i].iov_len > 0)
            memcpy(parts[i].iov_base, from, parts[i].iov_len);
}

int transmit_prepare(struct endpoint *endpoint, fi_addr_t address, uint64_t flags, weft_peer *peer)
{
    if (!endpoint->enabled || !endpoint->transmit_queue)
        return -FI_EOPBADSTATE;
    if (flags & ~(TRANSMIT_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | UNREPORTED))
        return -FI_EBADFLAGS;
    if (flags & UNREPORTED) {
        if (++endpoint->since_progress > COLLECT_AFTER || endpoint->unawaited >= QUEUE_SIZE)
            endpoint_progress(endpoint);
        if (endpoint->unawaited >= QUEUE_SIZE)
            return -FI_EAGAIN;
    }
    return peer_find(endpoint, address, peer);
}

static struct operation *allocate(struct endpoint *endpoint, size_t room)
{
    struct operations *const spare = &endpoint->spare[room > SMALL_ROOM];
    struct operation *operation = room <= INJECT_SIZE ? TAILQ_FIRST(spare) : NULL;
    if (operation) {
        TAILQ_REMOVE(spare, operation, place);
        return operation;
    }
    room = room <= SMALL_ROOM ? SMALL_ROOM : MAX(room, INJECT_SIZE);
    operation = room < INT64_MAX ? malloc(sizeof *operation + room) : NULL;
    if (operation)
        operation->room = room;
    return operation;
}

struct operation *operation_create(struct endpoint *endpoint, enum direction direction,
                                   uint64_t kind, uint64_t flags, size_t room, void *context)
{
    struct operation *const operation = allocate(endpoint, room);
    if (!operation)
        return NULL;
    flags |= direction == RECEIVING ? endpoint->receive_always : endpoint->transmit_always;
    operation->context = context;
    operation->flags = kind | (flags & UNREPORTED);
    operation->direction = direction;
    operation->reported = (flags & (FI_COMPLETION | UNREPORTED)) == FI_COMPLETION;
    operation->discards = operation->canceled = operation->orphaned = false;
    operation->count = 0;
    endpoint->unawaited += (flags & UNREPORTED) != 0;
    TAILQ_INSERT_TAIL(&endpoint->started, operation, place);
    return operation;
}

void operation_free(struct endpoint *endpoint, struct operation *operation)
{
    TAILQ_REMOVE(&endpoint->started, operation, place);
    endpoint->unawaited -= (operation->flags & UNREPORTED) != 0;
    if (operation->room > INJECT_SIZE)
        free(operation);
    else
        TAILQ_INSERT_HEAD(&endpoint->spare[operation->room > SMALL_ROOM], operation, place);
}

int operation_started(struct endpoint *endpoint, struct operation *operation, int status)
{
    if (status == WEFT_OK)
        return 0;
    operation_free(endpoint, operation);
    return -error_of(status);
}

static void destroy_all(struct operations *operations)
{
    for (struct operation *at = TAILQ_FIRST(operations), *next; at; at = next) {
        next = TAILQ_NEXT(at, place);
        free(at);
    }
}

void operations_destroy(struct endpoint *endpoint)
{
    destroy_all(&endpoint->started);
    destroy_all(&endpoint->waiting);
    destroy_all(&endpoint->ordered);
    for (size_t i = 0; i < count_of(endpoint->spare); i++)
        destroy_all(&endpoint->spare[i]);
}

/* ---- Events ---- */

static void describe_failure(const weft_event *event, struct completion *completion)
{
    const int status = event->status;
    completion->status = status;
    completion->error = error_of(status);
    if (status == WEFT_ERR_NOT_FOUND || status == WEFT_ERR_CANCELED)
        return;
    completion->why = strndup(weft_last_error(), ERROR_DATA_SIZE - 1);
    if (status == WEFT_ERR_TRUNCATED)
        completion->excess = event->full_length - event->length;
    else
        explain_once(status);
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
    queue_add(receives ? endpoint->receive_queue : endpoint->transmit_queue, &completion);
}

/* With directed receives, whatever needs the lost peer fails and is explained then. If nothing
 * does, as when a job that was disconnected crashes, this process has no cause for alarm. */
static void note_loss(struct endpoint *endpoint, int status)
{
    if (endpoint->caps & FI_DIRECTED_RECV)
        WARN("%s", weft_last_error());
    else if (endpoint->serves_btl_ofi)
        fail_a_receive(endpoint);
    else
        explain_once(status);
}

static void handle(struct endpoint *endpoint, const weft_event *event)
{
    struct operation *const operation = event->context;
    if (event->kind == WEFT_EVENT_RECV) {
        receive_finish(endpoint, operation, event);
    } else if (event->kind == WEFT_EVENT_ATOMIC) {
        atomic_finish(endpoint, operation, *event);
    } else if (operation) {
        if (event->status == WEFT_OK)
            scatter(operation);
        operation_report(endpoint, operation, event, NULL);
        operation_free(endpoint, operation);
    } else if (event->kind == WEFT_EVENT_NOTICE && endpoint->receive_queue) {
        queue_add(endpoint->receive_queue,
                  &(struct completion){{.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                        .len = event->length,
                                        .data = event->value}});
    } else if (event->kind == WEFT_EVENT_PEER_LOST) {
        note_loss(endpoint, event->status);
    }
}

void endpoint_progress(struct endpoint *endpoint)
{
    weft_event events[EVENTS_AT_ONCE];
    /* Bounded, so that a flood cannot keep the caller here. */
    int rounds = 2 * COLLECT_AFTER / EVENTS_AT_ONCE, count;
    endpoint->since_progress = 0;
    do {
        count = weft_poll(endpoint->weft, events, EVENTS_AT_ONCE, 0);
        for (int i = 0; i < count; i++)
            handle(endpoint, &events[i]);
    } while (count == EVENTS_AT_ONCE && --rounds > 0);
}

void endpoint_await(struct endpoint *endpoint, const struct operation *operation)
{
    weft_event event = {0};
    int count = 0;
    while (count >= 0 && event.context != operation)
        if ((count = weft_poll(endpoint->weft, &event, 1, WEFT_FOREVER)) > 0)
            handle(endpoint, &event);
}
