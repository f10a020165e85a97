/* Matching receives with messages. */
#include "message/match.h"

static struct index_key key_of(weft_peer peer, uint32_t channel, uint64_t tag, uint32_t shape)
{
    return (struct index_key){tag, (uint64_t)peer << 32 | (uint64_t)shape << 8 | channel};
}

bool matcher_init(struct matcher *matcher, struct pool *pool)
{
    list_init(&matcher->posted_order);
    matcher->unindexed = &matcher->posted_order;
    for (size_t i = 0; i < WEFT_CHANNELS; i++)
        list_init(&matcher->channels[i]);
    return index_init(&matcher->posted, pool) && index_init(&matcher->unexpected, pool);
}

void matcher_destroy(struct matcher *matcher, struct pool *pool)
{
    index_destroy(&matcher->posted, pool);
    index_destroy(&matcher->unexpected, pool);
    pool_release(pool, matcher->shapes, matcher->shape_capacity * sizeof *matcher->shapes);
}

/* ---- Receives that wait for messages ---- */

static bool grow_shapes(struct matcher *matcher, struct pool *pool)
{
    const uint32_t capacity = matcher->shape_capacity * 2 + 4;
    struct shape *const shapes =
        capacity < 1 << 24 ? pool_allocate(pool, capacity * sizeof *shapes) : NULL;
    if (!shapes)
        return false;
    for (uint32_t i = 0; i < matcher->shape_count; i++)
        shapes[i] = matcher->shapes[i];
    pool_release(pool, matcher->shapes, matcher->shape_capacity * sizeof *shapes);
    matcher->shapes = shapes;
    matcher->shape_capacity = capacity;
    return true;
}

static struct shape *shape_for(struct matcher *matcher, struct pool *pool, uint64_t mask,
                               bool any_peer)
{
    uint32_t vacant = matcher->shape_count;
    for (uint32_t i = 0; i < matcher->shape_count; i++) {
        struct shape *const shape = &matcher->shapes[i];
        if (shape->mask == mask && shape->any_peer == any_peer)
            return shape;
        if (shape->users == 0)
            vacant = i;
    }
    if (vacant == matcher->shape_capacity && !grow_shapes(matcher, pool))
        return NULL;
    matcher->shape_count += vacant == matcher->shape_count;
    matcher->shapes[vacant] = (struct shape){mask, any_peer, 0};
    return &matcher->shapes[vacant];
}

static struct op *receive_at(const struct list *node)
{
    return CONTAINER_OF(node, struct op, ticket.place);
}

/* Without memory for a shape, the rest stay unindexed and are searched one by one. */
NOINLINE static void index_receives(struct matcher *matcher, struct pool *pool)
{
    for (; matcher->unindexed_count > 0; matcher->unindexed_count--) {
        struct op *const receive = receive_at(matcher->unindexed);
        const weft_event *const wanted = &receive->event;
        struct shape *const shape =
            shape_for(matcher, pool, receive->posted.mask, wanted->peer == WEFT_ANY_PEER);
        if (!shape)
            return;
        shape->users++;
        receive->posted.shape = (uint32_t)(shape - matcher->shapes);
        receive->posted.stamp = matcher->stamps++;
        index_add(&matcher->posted, pool, &receive->posted.entry,
                  key_of(wanted->peer, wanted->channel, wanted->tag & shape->mask,
                         receive->posted.shape));
        matcher->unindexed = matcher->unindexed->next;
    }
}

void matcher_post(struct matcher *matcher, struct pool *pool, struct op *receive, uint64_t mask)
{
    enum { UNINDEXED_MAX = 256 };
    receive->posted.mask = mask;
    receive->posted.shape = NO_SHAPE;
    list_append(&matcher->posted_order, &receive->ticket.place);
    if (matcher->unindexed_count++ == 0)
        matcher->unindexed = &receive->ticket.place;
    else if (UNLIKELY(matcher->unindexed_count > UNINDEXED_MAX))
        index_receives(matcher, pool);
}

NOINLINE static void unindex(struct matcher *matcher, struct op *receive)
{
    matcher->shapes[receive->posted.shape].users--;
    while (matcher->shape_count > 1 && matcher->shapes[matcher->shape_count - 1].users == 0)
        matcher->shape_count--;
    index_remove(&matcher->posted, &receive->posted.entry);
}

void matcher_unpost(struct matcher *matcher, struct op *receive)
{
    if (UNLIKELY(receive->posted.shape != NO_SHAPE))
        unindex(matcher, receive);
    else
        matcher->unindexed_count--;
    if (matcher->unindexed == &receive->ticket.place)
        matcher->unindexed = matcher->unindexed->next;
    list_remove(&receive->ticket.place);
}

static bool accepts(const struct op *receive, weft_peer peer, uint32_t channel, uint64_t tag)
{
    const weft_event *const wanted = &receive->event;
    return ((wanted->tag ^ tag) & receive->posted.mask) == 0 && wanted->channel == channel &&
           (wanted->peer == peer || wanted->peer == WEFT_ANY_PEER);
}

NOINLINE static struct op *look_up(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                   uint32_t channel, uint64_t tag)
{
    struct op *oldest = NULL;
    index_receives(matcher, pool);
    for (uint32_t i = 0; i < matcher->shape_count; i++) {
        const struct shape *const shape = &matcher->shapes[i];
        if (shape->users == 0)
            continue;
        struct index_entry *const entry =
            index_first(&matcher->posted, key_of(shape->any_peer ? WEFT_ANY_PEER : peer, channel,
                                                 tag & shape->mask, i));
        struct op *const receive = entry ? CONTAINER_OF(entry, struct op, posted.entry) : NULL;
        if (receive && (!oldest || receive->posted.stamp < oldest->posted.stamp))
            oldest = receive;
    }
    for (const struct list *at = matcher->unindexed; !oldest && at != &matcher->posted_order;
         at = at->next)
        if (accepts(receive_at(at), peer, channel, tag))
            oldest = receive_at(at);
    return oldest;
}

struct op *matcher_take_receive(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                uint32_t channel, uint64_t tag)
{
    if (list_empty(&matcher->posted_order))
        return NULL;
    struct op *receive = receive_at(matcher->posted_order.next);
    if (UNLIKELY(!accepts(receive, peer, channel, tag)))
        receive = look_up(matcher, pool, peer, channel, tag);
    if (receive)
        matcher_unpost(matcher, receive);
    return receive;
}

/* From both ends, since programs cancel either their oldest receives or their newest. */
struct op *matcher_find_context(const struct matcher *matcher, const void *context)
{
    const struct list *const head = &matcher->posted_order;
    for (struct list *front = head->next, *back = head->prev; front != head;
         front = front->next, back = back->prev) {
        struct op *const ends[] = {receive_at(front), receive_at(back)};
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            if (ends[i]->event.context == context && !(ends[i]->flags & OP_AWAITED))
                return ends[i];
    }
    return NULL;
}

/* ---- Messages that wait for receives ---- */

void matcher_keep(struct matcher *matcher, struct pool *pool, struct arrival *arrival,
                  weft_peer peer)
{
    const uint32_t channel = arrival->lane->channel;
    index_add(&matcher->unexpected, pool, &arrival->by_peer,
              key_of(peer, channel, arrival->tag, 0));
    index_add(&matcher->unexpected, pool, &arrival->by_tag,
              key_of(WEFT_ANY_PEER, channel, arrival->tag, 0));
    list_append(&arrival->lane->unexpected, &arrival->in_lane);
    list_append(&matcher->channels[channel], &arrival->in_channel);
}

void matcher_hide(struct matcher *matcher, struct arrival *arrival)
{
    if (list_linked(&arrival->in_channel))
        index_remove(&matcher->unexpected, &arrival->by_tag);
    list_remove(&arrival->in_channel);
}

void matcher_drop(struct matcher *matcher, struct arrival *arrival)
{
    matcher_hide(matcher, arrival);
    index_remove(&matcher->unexpected, &arrival->by_peer);
    list_remove(&arrival->in_lane);
}

struct arrival *matcher_find_arrival(const struct matcher *matcher, const struct query *query,
                                     const struct lane *lane)
{
    const struct list *const list = lane ? &lane->unexpected : &matcher->channels[query->channel];
    if (list_empty(list))
        return NULL;
    if (query->mask == UINT64_MAX) {
        struct index_entry *const entry =
            index_first(&matcher->unexpected, key_of(query->peer, query->channel, query->tag, 0));
        if (!entry)
            return NULL;
        return lane ? CONTAINER_OF(entry, struct arrival, by_peer)
                    : CONTAINER_OF(entry, struct arrival, by_tag);
    }
    LIST_EACH (node, list) {
        struct arrival *const arrival = lane ? CONTAINER_OF(node, struct arrival, in_lane)
                                             : CONTAINER_OF(node, struct arrival, in_channel);
        if (((arrival->tag ^ query->tag) & query->mask) == 0)
            return arrival;
    }
    return NULL;
}
