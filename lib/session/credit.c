/* Deciding how much credit a receiver grants. */
#include "session/credit.h"

#include <sys/param.h>

static uint64_t excess(uint64_t amount, uint64_t over)
{
    return amount > over ? amount - over : 0;
}

static void borrow(struct rx_credit *rx, struct credit_pool *pool, uint64_t amount)
{
    pool->lent += amount - rx->borrowed;
    rx->borrowed = amount;
}

static bool top_up(struct rx_credit *rx, const struct credit_limits *limits,
                   const struct credit_pool *pool)
{
    /* One channel may borrow the whole pool. If it then stalls, the others have their base. */
    const uint64_t free = excess(pool->size, pool->lent);
    const uint64_t room = excess(limits->base + rx->borrowed + free, rx->held);
    const uint64_t available = credit_available(rx, limits);

    /* A grant cannot be taken back from an idle peer, so windows only get half of the pool. */
    const uint64_t wider = MIN(rx->window * 2 + limits->base, limits->max_window);
    const uint64_t window = free > pool->size / 2 ? wider : 0;
    const uint64_t more = excess(MIN(limits->base + window, room), available);

    const bool was_exhausted = rx->exhausted;
    rx->exhausted = available + more < limits->unit;
    if (rx->exhausted)
        return !was_exhausted;
    if (!was_exhausted && available >= limits->unit && more < (limits->base + window) / 4)
        return false;
    rx->window = (uint32_t)window;
    rx->granted += more;
    return true;
}

bool credit_update(struct rx_credit *rx, const struct credit_limits *limits,
                   struct credit_pool *pool)
{
    const bool changed = credit_is_low(rx, limits) && top_up(rx, limits, pool);
    borrow(rx, pool, excess(credit_available(rx, limits) + rx->held, limits->base));
    rx->low_at = limits->base + rx->granted - (limits->base + rx->window) / 2;
    return changed;
}

void credit_close(struct rx_credit *rx, struct credit_pool *pool)
{
    borrow(rx, pool, MIN(rx->borrowed, rx->held));
}
