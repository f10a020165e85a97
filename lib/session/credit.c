/* Deciding how much credit a receiver grants. */
#include "session/credit.h"

#include <sys/param.h>

static uint64_t excess(uint64_t amount, uint64_t over)
{
    return amount > over ? amount - over : 0;
}

static void borrow(struct allowance *allowance, struct credit_pool *pool, uint64_t amount)
{
    pool->lent += amount - allowance->borrowed;
    allowance->borrowed = amount;
}

static bool top_up(struct allowance *allowance, const struct credit_terms *terms,
                   const struct credit_pool *pool)
{
    /* No channel gets more than a quarter of the pool, so a stalled one leaves the rest. */
    const uint64_t free = excess(pool->size, pool->lent);
    const uint64_t share = MIN(allowance->borrowed + free, pool->size / 4);
    const uint64_t room = excess(terms->base + share, allowance->held);
    const uint64_t open = allowance_open(allowance, terms);

    /* A grant cannot be taken back from an idle peer, so windows only get half of the pool. */
    const uint64_t wider = MIN(allowance->window * 2 + terms->base, terms->widest);
    const uint64_t window = free > pool->size / 2 ? wider : 0;
    const uint64_t more = excess(MIN(terms->base + window, room), open);

    const bool was_dry = allowance->dry;
    allowance->dry = open + more < terms->unit;
    if (allowance->dry)
        return !was_dry;
    if (!was_dry && open >= terms->unit && more < (terms->base + window) / 4)
        return false;
    allowance->window = window;
    allowance->granted += more;
    return true;
}

bool allowance_review(struct allowance *allowance, const struct credit_terms *terms,
                      struct credit_pool *pool)
{
    const bool news = allowance_is_low(allowance, terms) && top_up(allowance, terms, pool);
    borrow(allowance, pool,
           excess(allowance_open(allowance, terms) + allowance->held, terms->base));
    return news;
}

void allowance_close(struct allowance *allowance, struct credit_pool *pool)
{
    borrow(allowance, pool, MIN(allowance->borrowed, allowance->held));
}
