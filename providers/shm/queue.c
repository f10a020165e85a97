/* The queue of an inbox: many senders, one receiver. */
#include <string.h>

#include "inbox.h"

/* Returns the index of a cell that is now the seat's, or CELLS. */
static uint32_t claim(struct queue *queue, uint32_t seat, uint32_t first)
{
    for (uint32_t i = 0; i < CELLS; i++) {
        const uint32_t index = (first + i) % CELLS;
        uint32_t owner = atomic_load_explicit(&queue->owners[index], memory_order_relaxed);
        if (owner == 0 && atomic_compare_exchange_strong(&queue->owners[index], &owner, seat))
            return index;
    }
    return CELLS;
}

size_t queue_push(struct queue *queue, uint32_t seat, uint32_t *hint, uint32_t after,
                  const void *bytes, size_t length)
{
    const uint32_t index = claim(queue, seat, *hint);
    if (index == CELLS)
        return 0;
    *hint = index;
    struct cell *const cell = &queue->cells[index];
    const uint32_t taken = length < CELL_BYTES ? (uint32_t)length : CELL_BYTES;
    memcpy(cell->bytes, bytes, taken);
    atomic_store_explicit(&cell->length, taken, memory_order_relaxed);
    atomic_store_explicit(&cell->after, after, memory_order_relaxed);
    /* The receiver takes the whole stack or nothing, so a number that comes back is no danger. */
    uint32_t newest = atomic_load_explicit(&queue->newest, memory_order_relaxed);
    do
        atomic_store_explicit(&cell->older, newest, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&queue->newest, &newest, index + 1));
    return taken;
}

bool queue_has_room(struct queue *queue)
{
    for (uint32_t i = 0; i < CELLS; i++)
        if (atomic_load(&queue->owners[i]) == 0)
            return true;
    return false;
}

int queue_take(struct queue *queue, uint32_t indices[CELLS])
{
    int count = 0;
    for (uint32_t number = atomic_exchange(&queue->newest, 0); number != 0; count++) {
        if (number > CELLS || count == CELLS)
            return -1;
        indices[count] = number - 1;
        number = atomic_load_explicit(&queue->cells[number - 1].older, memory_order_relaxed);
    }
    return count;
}

void queue_release(struct queue *queue, uint32_t index)
{
    atomic_store(&queue->owners[index], 0);
}

void queue_reclaim(struct queue *queue, uint32_t seat)
{
    for (uint32_t i = 0; i < CELLS; i++)
        if (atomic_load(&queue->owners[i]) == seat)
            queue_release(queue, i);
}
