/* Credit for one channel of one peer, in one currency: bytes of eager messages, or envelopes.
 * Both sides count from the start of the session, so repeating a grant changes nothing.
 *
 * A channel always has `base` to itself, and borrows the rest from the endpoint's pool. The
 * receiver keeps at least one `unit` open or says that it is dry, so a sender that lacks credit and
 * has not heard "dry" need only wait for the grant that is on its way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum currency { CURRENCY_BYTES, CURRENCY_ENVELOPES, CURRENCIES };

struct credit_terms {
    uint64_t unit; /* the most that one message costs */
    uint64_t base;
    uint64_t widest; /* window */
};

struct credit_pool {
    uint64_t size, lent;
};

/* The sender's view. */
struct budget {
    uint64_t granted; /* beyond the base */
    uint64_t spent;
    bool dry;
};

/* The receiver's. */
struct allowance {
    uint64_t granted, spent;
    uint64_t held; /* by messages that wait */
    uint64_t borrowed;
    uint64_t window; /* how much it keeps open, beyond the base */
    bool dry;
};

static inline bool budget_covers(const struct budget *budget, const struct credit_terms *terms,
                                 uint64_t cost)
{
    return budget->spent + cost <= terms->base + budget->granted;
}

static inline uint64_t allowance_open(const struct allowance *allowance,
                                      const struct credit_terms *terms)
{
    return terms->base + allowance->granted - allowance->spent;
}

static inline bool allowance_is_low(const struct allowance *allowance,
                                    const struct credit_terms *terms)
{
    return allowance_open(allowance, terms) < (terms->base + allowance->window) / 2;
}

/* Tops it up if it is low, and squares it with the pool. True if the sender should be told. */
bool allowance_review(struct allowance *allowance, const struct credit_terms *terms,
                      struct credit_pool *pool);

/* For a session that has ended: keeps only what is held. */
void allowance_close(struct allowance *allowance, struct credit_pool *pool);
