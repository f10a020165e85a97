/* A segment's receive FIFO: many senders, one receiver. */
#include "segment.h"

struct cell *fifo_claim(struct fifo *fifo, uint32_t slot, uint32_t *hint)
{
    for (uint32_t i = 0; i < CELLS; i++) {
        const uint32_t index = (*hint + i) % CELLS;
        uint32_t owner = atomic_load_explicit(&fifo->owners[index], memory_order_relaxed);
        if (owner == 0 && atomic_compare_exchange_strong(&fifo->owners[index], &owner, slot))
            return &fifo->cells[*hint = index];
    }
    return NULL;
}

void fifo_push(struct fifo *fifo, struct cell *cell, uint32_t after, struct fragment fragment)
{
    const uint32_t index = (uint32_t)(cell - fifo->cells);
    atomic_store_explicit(&cell->length, fragment.length, memory_order_relaxed);
    atomic_store_explicit(&cell->after, after, memory_order_relaxed);
    atomic_store_explicit(&cell->label, fragment.label, memory_order_relaxed);
    atomic_store_explicit(&cell->tag, fragment.tag, memory_order_relaxed);
    /* There is no ABA problem, since the receiver takes the whole stack or nothing. */
    uint32_t newest = atomic_load_explicit(&fifo->newest, memory_order_relaxed);
    do
        atomic_store_explicit(&cell->older, newest, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&fifo->newest, &newest, index + 1));
}

bool fifo_has_room(struct fifo *fifo)
{
    for (uint32_t i = 0; i < CELLS; i++)
        if (atomic_load(&fifo->owners[i]) == 0)
            return true;
    return false;
}

int fifo_take(struct fifo *fifo, uint32_t indices[CELLS])
{
    int count = 0;
    for (uint32_t number = atomic_exchange(&fifo->newest, 0); number != 0; count++) {
        if (number > CELLS || count == CELLS)
            return -1;
        indices[count] = number - 1;
        number = atomic_load_explicit(&fifo->cells[number - 1].older, memory_order_relaxed);
    }
    return count;
}

void fifo_release(struct fifo *fifo, uint32_t index)
{
    atomic_store(&fifo->owners[index], 0);
}

void fifo_reclaim(struct fifo *fifo, uint32_t slot)
{
    for (uint32_t i = 0; i < CELLS; i++)
        if (atomic_load(&fifo->owners[i]) == slot)
            fifo_release(fifo, i);
}
