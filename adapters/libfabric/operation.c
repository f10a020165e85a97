/* Allocating, finishing and freeing operations. */
#include "adapter.h"

enum { SMALL_CAPACITY = 64 };

void gather(uint8_t *to, const struct iovec *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len > 0)
            to = mempcpy(to, parts[i].iov_base, parts[i].iov_len);
}

/* The operation's data is a list of iovecs, and then the bytes to copy to them. */
static void scatter(const struct operation *operation)
{
    const struct iovec *const parts = (const struct iovec *)operation->data;
    const uint8_t *from = (const uint8_t *)(parts + operation->count);
    for (size_t i = 0; i < operation->count; from += parts[i++].iov_len)
        if (parts[i].iov_len > 0)
            memcpy(parts[i].iov_base, from, parts[i].iov_len);
}

static void finish_transmit(struct endpoint *endpoint, struct operation *operation,
                            const weft_event *event)
{
    if (event->status == WEFT_OK)
        scatter(operation);
    operation_report(endpoint, operation, event, NULL);
    operation_free(endpoint, operation);
}

static struct operation *allocate(struct endpoint *endpoint, size_t capacity)
{
    struct operations *const free_list = &endpoint->free_lists[capacity > SMALL_CAPACITY];
    struct operation *operation = capacity <= INJECT_SIZE ? TAILQ_FIRST(free_list) : NULL;
    if (operation) {
        TAILQ_REMOVE(free_list, operation, list_node);
        return operation;
    }
    capacity = capacity <= SMALL_CAPACITY ? SMALL_CAPACITY : MAX(capacity, INJECT_SIZE);
    operation = capacity < INT64_MAX ? malloc(sizeof *operation + capacity) : NULL;
    if (operation)
        operation->capacity = capacity;
    return operation;
}

static struct operations *list_of(struct endpoint *endpoint, const struct operation *operation)
{
    return operation->direction == RECEIVING ? &endpoint->receives : &endpoint->transmits;
}

struct operation *operation_create(struct endpoint *endpoint, enum direction direction,
                                   uint64_t kind, uint64_t flags, size_t capacity, void *context)
{
    struct operation *const operation = allocate(endpoint, capacity);
    if (!operation)
        return NULL;
    flags |= direction == RECEIVING ? endpoint->rx_bind_flags : endpoint->tx_bind_flags;
    operation->finish = finish_transmit;
    operation->context = context;
    operation->flags = kind | (flags & UNREPORTED);
    operation->direction = direction;
    operation->reported = (flags & (FI_COMPLETION | UNREPORTED)) == FI_COMPLETION;
    operation->discards = operation->canceled = operation->peer_closed = operation->held = false;
    operation->count = 0;
    endpoint->pending_injects += (flags & UNREPORTED) != 0;
    struct operations *const list = list_of(endpoint, operation);
    TAILQ_INSERT_TAIL(list, operation, list_node);
    return operation;
}

void operation_free(struct endpoint *endpoint, struct operation *operation)
{
    TAILQ_REMOVE(list_of(endpoint, operation), operation, list_node);
    endpoint->pending_injects -= (operation->flags & UNREPORTED) != 0;
    if (operation->capacity > INJECT_SIZE)
        free(operation);
    else
        TAILQ_INSERT_HEAD(&endpoint->free_lists[operation->capacity > SMALL_CAPACITY], operation,
                          list_node);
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
        next = TAILQ_NEXT(at, list_node);
        free(at);
    }
}

void operations_destroy(struct endpoint *endpoint)
{
    destroy_all(&endpoint->transmits);
    destroy_all(&endpoint->receives);
    destroy_all(&endpoint->deferred_receives);
    destroy_all(&endpoint->ordered_atomics);
    for (size_t i = 0; i < count_of(endpoint->free_lists); i++)
        destroy_all(&endpoint->free_lists[i]);
}
