/* Stands in for libibverbs, with InfiniBand cards in one process. It has the rules of real cards
 * that Soft-RoCE lacks, and aborts when one is broken:
 * - Two limited members of a partition exchange nothing.
 * - A write is acknowledged before it is in memory. It lands at the card's next read or completion.
 * - A queue pair that stops may report its last receive together with the event that says so, and
 *   destroying it discards its unread completions.
 * - A region with a window on it stays.
 * - GPU memory is reached only through its dma-buf, on which the kernel allows no window. */
#pragma once

#include <infiniband/verbs.h>

#include "base/list.h"

enum { MOCK_CARDS = 64, MOCK_RING = 4096 };

struct mock_card {
    struct ibv_device device;
    struct mock_context *context; /* while it is open; only one side may open it */
    uint16_t pkeys[4];
    uint8_t subnet_timeout;
    bool down, cut;  /* a cut port stays up, and passes nothing */
    bool unresolved; /* connecting to it times out, as to a RoCE port that does not answer ARP */
    bool has_no_windows, fails_binds;
    bool drains_late; /* a queue pair that stops has taken a receive */

    /* What it has seen. */
    size_t pinned, pairs, windows;
    size_t written, relaxed_written; /* bytes that peers wrote to it */
    size_t receives_lost, not_ready;
    size_t timeouts;              /* of connecting to it */
    struct ibv_qp_attr connected; /* of the last queue pair to a peer */
};

/* Named mock0_*, mock1_* and so on. */
extern struct mock_card mock_cards[MOCK_CARDS];
/* Also checks that the last test has freed everything. */
void mock_reset(size_t card_count);
void mock_take_down(struct mock_card *card);

/* ---- Between the mock's two files ---- */

#define RULE(condition) ((condition) ? (void)0 : mock_abort(#condition))
_Noreturn void mock_abort(const char *rule);

struct mock_context {
    struct verbs_context verbs;
    struct ibv_async_event events[MOCK_RING];
    size_t event_count;
};

/* A region or a window. */
struct mock_memory {
    union {
        struct ibv_mr region;
        struct ibv_mw window;
    };
    struct list node;
    struct ibv_pd *domain;
    uint32_t key, rights;
    uint64_t start, length;
    uint8_t *bytes;
    bool mapped;                /* from a dma-buf */
    struct mock_memory *parent; /* of a window that is bound */
    size_t children;
};

struct mock_card *mock_card_of(struct ibv_context *context);
void mock_raise(struct ibv_context *context, struct ibv_async_event event);
/* NULL unless the key gives these rights to all of the range. */
struct mock_memory *mock_memory_find(const struct ibv_pd *domain, uint32_t key, uint64_t start,
                                     uint64_t length, uint32_t rights);
void mock_window_bind(struct ibv_mw *window, const struct ibv_mw_bind_info *to);

void mock_install_queues(struct ibv_context_ops *ops);
void mock_land_writes(const struct mock_card *card);
void mock_pair_drains(struct ibv_qp *pair);
