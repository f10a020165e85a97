/* Matching receives with messages, in a time that does not depend on how many wait. */
#include "message/internal.h"

#define NO_CLASS UINT32_MAX

static struct index_key key_of(weft_peer peer, uint32_t channel, uint64_t tag, uint32_t class)
{
    return (struct index_key){tag, (uint64_t)peer << 32 | (uint64_t) class << 8 | channel};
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
    pool_release(pool, matcher->classes, matcher->class_capacity * sizeof *matcher->classes);
}

/* ---- Receives that wait for messages ---- */

static bool grow_classes(struct matcher *matcher, struct pool *pool)
{
    const uint32_t capacity = matcher->class_capacity * 2 + 4;
    struct mask_class *const classes =
        capacity < 1 << 24 ? pool_allocate(pool, capacity * sizeof *classes) : NULL;
    if (!classes)
        return false;
    for (uint32_t i = 0; i < matcher->class_count; i++)
        classes[i] = matcher->classes[i];
    pool_release(pool, matcher->classes, matcher->class_capacity * sizeof *classes);
    matcher->classes = classes;
    matcher->class_capacity = capacity;
    return true;
}

static struct mask_class *class_for(struct matcher *matcher, struct pool *pool, uint64_t mask,
                                    bool any_peer)
{
    uint32_t vacant = matcher->class_count;
    for (uint32_t i = 0; i < matcher->class_count; i++) {
        struct mask_class *const class = &matcher->classes[i];
        if (class->mask == mask && class->any_peer == any_peer)
            return class;
        if (class->users == 0)
            vacant = i;
    }
    if (vacant == matcher->class_capacity && !grow_classes(matcher, pool))
        return NULL;
    matcher->class_count += vacant == matcher->class_count;
    matcher->classes[vacant] = (struct mask_class){mask, any_peer, 0};
    return &matcher->classes[vacant];
}

/* Without memory for a class, the rest stay unindexed and are searched one by one. */
NOINLINE static void index_receives(struct matcher *matcher, struct pool *pool)
{
    for (; matcher->unindexed_count > 0; matcher->unindexed_count--) {
        struct op *const receive = op_at(matcher->unindexed);
        const weft_event *const wanted = &receive->event;
        struct mask_class *const class =
            class_for(matcher, pool, receive->posted.mask, wanted->peer == WEFT_ANY_PEER);
        if (!class)
            return;
        class->users++;
        receive->posted.mask_class = (uint32_t)(class - matcher->classes);
        receive->posted.sequence = matcher->sequence++;
        index_add(&matcher->posted, pool, &receive->posted.entry,
                  key_of(wanted->peer, wanted->channel, wanted->tag & class->mask,
                         receive->posted.mask_class));
        matcher->unindexed = matcher->unindexed->next;
    }
}

void matcher_post(struct matcher *matcher, struct pool *pool, struct op *receive, uint64_t mask)
{
    enum { UNINDEXED_MAX = 256 };
    receive->posted.mask = mask;
    receive->posted.mask_class = NO_CLASS;
    list_append(&matcher->posted_order, &receive->pending.node);
    if (matcher->unindexed_count++ == 0)
        matcher->unindexed = &receive->pending.node;
    else if (UNLIKELY(matcher->unindexed_count > UNINDEXED_MAX))
        index_receives(matcher, pool);
}

NOINLINE static void unindex(struct matcher *matcher, struct op *receive)
{
    matcher->classes[receive->posted.mask_class].users--;
    while (matcher->class_count > 1 && matcher->classes[matcher->class_count - 1].users == 0)
        matcher->class_count--;
    index_remove(&matcher->posted, &receive->posted.entry);
}

void matcher_unpost(struct matcher *matcher, struct op *receive)
{
    if (UNLIKELY(receive->posted.mask_class != NO_CLASS))
        unindex(matcher, receive);
    else
        matcher->unindexed_count--;
    if (matcher->unindexed == &receive->pending.node)
        matcher->unindexed = matcher->unindexed->next;
    list_remove(&receive->pending.node);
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
    for (uint32_t i = 0; i < matcher->class_count; i++) {
        const struct mask_class *const class = &matcher->classes[i];
        if (class->users == 0)
            continue;
        struct index_entry *const entry =
            index_first(&matcher->posted, key_of(class->any_peer ? WEFT_ANY_PEER : peer, channel,
                                                 tag & class->mask, i));
        struct op *const receive = entry ? CONTAINER_OF(entry, struct op, posted.entry) : NULL;
        if (receive && (!oldest || receive->posted.sequence < oldest->posted.sequence))
            oldest = receive;
    }
    for (const struct list *at = matcher->unindexed; !oldest && at != &matcher->posted_order;
         at = at->next)
        if (accepts(op_at(at), peer, channel, tag))
            oldest = op_at(at);
    return oldest;
}

struct op *matcher_take_receive(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                uint32_t channel, uint64_t tag)
{
    if (list_empty(&matcher->posted_order))
        return NULL;
    struct op *receive = op_at(matcher->posted_order.next);
    if (UNLIKELY(!accepts(receive, peer, channel, tag)))
        receive = look_up(matcher, pool, peer, channel, tag);
    if (receive)
        matcher_unpost(matcher, receive);
    return receive;
}

/* Searches from both ends, since programs cancel either their oldest receives or their newest. */
struct op *matcher_find_context(const struct matcher *matcher, const void *context)
{
    const struct list *const head = &matcher->posted_order;
    for (struct list *front = head->next, *back = head->prev; front != head;
         front = front->next, back = back->prev) {
        struct op *const ends[] = {op_at(front), op_at(back)};
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            if (ends[i]->event.context == context && !(ends[i]->flags & OP_AWAITED))
                return ends[i];
    }
    return NULL;
}

/* ---- Messages that wait for receives ---- */

void matcher_keep(struct matcher *matcher, struct pool *pool, struct message *message)
{
    const uint32_t channel = message->channel->flow.channel;
    index_add(&matcher->unexpected, pool, &message->by_peer,
              key_of(message->channel->peer->number, channel, message->tag, 0));
    index_add(&matcher->unexpected, pool, &message->by_tag,
              key_of(WEFT_ANY_PEER, channel, message->tag, 0));
    list_append(&message->channel->unexpected, &message->peer_node);
    list_append(&matcher->channels[channel], &message->channel_node);
}

void matcher_hide(struct matcher *matcher, struct message *message)
{
    if (list_linked(&message->channel_node))
        index_remove(&matcher->unexpected, &message->by_tag);
    list_remove(&message->channel_node);
}

void matcher_drop(struct matcher *matcher, struct message *message)
{
    matcher_hide(matcher, message);
    index_remove(&matcher->unexpected, &message->by_peer);
    list_remove(&message->peer_node);
}

struct message *matcher_find_message(const struct matcher *matcher, const struct channel *named,
                                     uint32_t channel, uint64_t tag, uint64_t mask)
{
    const struct list *const list = named ? &named->unexpected : &matcher->channels[channel];
    if (list_empty(list))
        return NULL;
    if (mask == UINT64_MAX) {
        const weft_peer peer = named ? named->peer->number : WEFT_ANY_PEER;
        struct index_entry *const entry =
            index_first(&matcher->unexpected, key_of(peer, channel, tag, 0));
        if (!entry)
            return NULL;
        return named ? CONTAINER_OF(entry, struct message, by_peer)
                     : CONTAINER_OF(entry, struct message, by_tag);
    }
    LIST_EACH (node, list) {
        struct message *const message =
            named ? message_at(node) : CONTAINER_OF(node, struct message, channel_node);
        if (((message->tag ^ tag) & mask) == 0)
            return message;
    }
    return NULL;
}
