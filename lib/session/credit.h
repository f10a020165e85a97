/* Credit of one type for one channel of one peer: bytes of eager messages, or RTS records. Both
 * sides count from the start of the session, so repeating a grant changes nothing.
 *
 * A channel always has `base` to itself, and borrows the rest from the endpoint's pool. The
 * receiver keeps at least one `unit` available, or says that its credit is exhausted. So a sender
 * that lacks credit and has not heard that need only wait for the grant that is on its way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum credit_type { CREDIT_BYTES, CREDIT_RTS, CREDIT_TYPES };

struct credit_limits {
    uint64_t base;
    uint32_t unit; /* the most that one message costs */
    uint32_t max_window;
};

struct credit_pool {
    uint64_t size, lent;
};

struct tx_credit {
    uint64_t granted; /* beyond the base */
    uint64_t spent;
    bool exhausted;
};

struct rx_credit {
    uint64_t granted, spent;
    uint64_t low_at; /* it is not low while `spent` is at most this */
    uint64_t held;   /* by messages that wait */
    uint64_t borrowed;
    uint32_t window; /* how much it keeps available, beyond the base */
    bool exhausted;
};

static inline uint64_t credit_available(const struct rx_credit *rx,
                                        const struct credit_limits *limits)
{
    return limits->base + rx->granted - rx->spent;
}

static inline bool credit_is_low(const struct rx_credit *rx, const struct credit_limits *limits)
{
    return credit_available(rx, limits) < (limits->base + rx->window) / 2;
}

/* Grants more if it is low, and settles with the pool. True if the sender should be told. */
bool credit_update(struct rx_credit *rx, const struct credit_limits *limits,
                   struct credit_pool *pool);

/* For a session that has ended: keeps only what is held. */
void credit_close(struct rx_credit *rx, struct credit_pool *pool);
