/* Matching receives with messages, in a time that does not depend on how many wait. */
#pragma once

#include "message/op.h"

/* A message that has arrived, or whose envelope has, and that nothing has taken yet. */
struct arrival {
    struct index_entry by_peer, by_tag;
    struct list in_lane, in_channel;
    struct lane *lane;
    uint64_t tag, length, immediate;
    uint64_t remote_id; /* of the send, if this came as an envelope */
    uint64_t claim;
    uint8_t *data; /* `small`, or pooled */
    uint8_t flags; /* its record's */
    bool incomplete;
    union {                     /* with RECORD_BUFFERED */
        struct list room_place; /* until it has `data` */
        struct op *receive;     /* that has matched it while its data arrives, or NULL */
    };
    _Alignas(16) uint8_t small[64];
};

/* What a receive or probe asks for. */
struct query {
    weft_peer peer;
    uint32_t channel;
    uint64_t tag, mask;
};

/* Receives that ignore the same things. A message is looked up once for each shape in use. */
struct shape {
    uint64_t mask;
    bool any_peer;
    size_t users;
};

#define NO_SHAPE UINT32_MAX

/* Most messages match the oldest receive, so the latest few are not indexed until one does not. */
struct matcher {
    struct index posted;
    struct list posted_order;
    struct list *unindexed; /* the first of them, or the list's head */
    uint32_t unindexed_count;
    struct shape *shapes;
    uint32_t shape_count, shape_capacity;
    uint64_t stamps;

    struct index unexpected;
    struct list channels[WEFT_CHANNELS];
};

bool matcher_init(struct matcher *matcher, struct pool *pool);
void matcher_destroy(struct matcher *matcher, struct pool *pool);

/* Its event holds the peer, channel and tag. */
void matcher_post(struct matcher *matcher, struct pool *pool, struct op *receive, uint64_t mask);
void matcher_unpost(struct matcher *matcher, struct op *receive);
/* Unposts and returns the oldest receive that matches, or NULL. */
struct op *matcher_take_receive(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                uint32_t channel, uint64_t tag);
struct op *matcher_find_context(const struct matcher *matcher, const void *context);

NOINLINE void matcher_keep(struct matcher *matcher, struct pool *pool, struct arrival *arrival,
                           weft_peer peer);
/* From now on only a receive that names its peer matches it. */
void matcher_hide(struct matcher *matcher, struct arrival *arrival);
void matcher_drop(struct matcher *matcher, struct arrival *arrival);
/* The oldest that matches, or NULL. `lane` is the named peer's. */
NOINLINE struct arrival *matcher_find_arrival(const struct matcher *matcher,
                                              const struct query *query, const struct lane *lane);
