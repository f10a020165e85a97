/* Matching receives with messages, in a time that does not depend on how many wait. */
#include "message/internal.h"

#define NO_CLASS UINT32_MAX

/* Each class that indexes a message costs memory. An MPI needs four for a kind of communicator. */
enum { SEARCH_CLASSES = 8 };
/* Indexing a message for every class takes about as long as comparing it so many times. */
enum { UNINDEXED_SEARCHES_MAX = 16 * SEARCH_CLASSES };

static struct index_key key_of(weft_peer peer, uint32_t channel, uint64_t tag, uint32_t class)
{
    return (struct index_key){tag, (uint64_t)peer << 32 | (uint64_t) class << 8 | channel};
}

bool matcher_init(struct matcher *matcher, struct pool *pool)
{
    list_init(&matcher->posted_order);
    matcher->unindexed = &matcher->posted_order;
    for (size_t i = 0; i < WEFT_CHANNELS; i++)
        list_init(&matcher->unexpected.channels[i].messages);
    matcher->unexpected.pool = pool;
    return index_init(&matcher->posted, pool) && index_init(&matcher->unexpected.index, pool);
}

void matcher_destroy(struct matcher *matcher, struct pool *pool)
{
    index_destroy(&matcher->posted, pool);
    index_destroy(&matcher->unexpected.index, pool);
    for (size_t i = 0; i < WEFT_CHANNELS; i++)
        pool_release(pool, matcher->unexpected.channels[i].classes,
                     SEARCH_CLASSES * sizeof(struct search_class));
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

struct op *matcher_oldest_if(const struct matcher *matcher, weft_peer peer, uint32_t channel,
                             uint64_t tag)
{
    struct op *const oldest = op_at(matcher->posted_order.next);
    return !list_empty(&matcher->posted_order) && accepts(oldest, peer, channel, tag) ? oldest
                                                                                      : NULL;
}

struct op *matcher_take_receive(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                uint32_t channel, uint64_t tag)
{
    if (list_empty(&matcher->posted_order))
        return NULL;
    struct op *receive = matcher_oldest_if(matcher, peer, channel, tag);
    if (UNLIKELY(!receive))
        receive = look_up(matcher, pool, peer, channel, tag);
    if (receive)
        matcher_unpost(matcher, receive);
    return receive;
}

void matcher_reindex_receives(struct matcher *matcher)
{
    matcher->unindexed = matcher->posted_order.next;
    LIST_EACH (node, &matcher->posted_order) {
        if (op_at(node)->posted.mask_class == NO_CLASS)
            return;
        unindex(matcher, op_at(node));
        op_at(node)->posted.mask_class = NO_CLASS;
        matcher->unindexed_count++;
    }
}

/* ---- Messages that wait for receives ---- */

static struct message *queued_at(const struct list *channel_node)
{
    return CONTAINER_OF(channel_node, struct message, channel_node);
}

static struct message_queue *queue_of(struct matcher *matcher, const struct message *message)
{
    return &matcher->unexpected.channels[message->channel->flow.channel];
}

void matcher_keep(struct matcher *matcher, struct message *message)
{
    message->indexed.message = NULL;
    message->hidden = false;
    list_append(&message->channel->unexpected, &message->peer_node);
    list_append(&queue_of(matcher, message)->messages, &message->channel_node);
    matcher->unexpected.count++;
}

/* In a wildcard class, a hidden message has this key, which no search uses. */
static const struct index_key hidden_key = {0, UINT64_MAX};

static bool index_message(struct matcher *matcher, struct message *message, uint32_t number)
{
    struct message_entry *const first = &message->indexed;
    struct message_entry *const entry =
        first->message ? pool_take(matcher->unexpected.pool, sizeof *entry) : first;
    if (!entry)
        return false;
    entry->next = entry == first ? NULL : first->next;
    if (entry != first)
        first->next = entry;
    entry->message = message;
    const struct search_class *const class = &queue_of(matcher, message)->classes[number];
    const struct index_key key =
        key_of(class->any_peer ? WEFT_ANY_PEER : message->channel->peer->number,
               message->channel->flow.channel, message->tag & class->mask, number);
    index_add(&matcher->unexpected.index, matcher->unexpected.pool, &entry->entry,
              class->any_peer && message->hidden ? hidden_key : key);
    return true;
}

/* For a message that is leaving its queue, or the last that any class has indexed. */
NOINLINE static void unindex_message(struct matcher *matcher, struct message *message)
{
    struct search_class *const classes = queue_of(matcher, message)->classes;
    for (size_t i = 0; i < SEARCH_CLASSES; i++)
        if (classes[i].last == &message->channel_node)
            classes[i].last = message->channel_node.prev;
    for (struct message_entry *entry = &message->indexed, *next; entry; entry = next) {
        next = entry->next;
        index_remove(&matcher->unexpected.index, &entry->entry);
        if (entry != &message->indexed)
            pool_give(matcher->unexpected.pool, entry, sizeof *entry);
    }
    message->indexed.message = NULL;
}

static void unindex_queue(struct matcher *matcher, const struct message_queue *queue)
{
    for (struct list *at = queue->messages.prev; at != &queue->messages; at = at->prev)
        if (queued_at(at)->indexed.message)
            unindex_message(matcher, queued_at(at));
}

/* Moves the message's node back from the end of a list, whose nodes `message_of` reads. */
static void sort_in(struct list *list, struct list *node,
                    struct message *(*message_of)(const struct list *))
{
    struct list *next = list->next;
    while (arrived_before(message_of(next)->arrival, message_of(node)->arrival))
        next = next->next;
    if (next == node)
        return;
    list_remove(node);
    list_append(next, node);
}

void matcher_restore(struct matcher *matcher, struct message *message)
{
    struct message_queue *const queue = queue_of(matcher, message);
    unindex_queue(matcher, queue);
    matcher_keep(matcher, message);
    sort_in(&message->channel->unexpected, &message->peer_node, message_at);
    sort_in(&queue->messages, &message->channel_node, queued_at);
}

void matcher_hide(struct matcher *matcher, struct message *message)
{
    message->hidden = true;
    for (struct message_entry *at = &message->indexed; at && at->message; at = at->next) {
        if (at->entry.key.low >> 32 != WEFT_ANY_PEER)
            continue;
        index_remove(&matcher->unexpected.index, &at->entry);
        index_add(&matcher->unexpected.index, matcher->unexpected.pool, &at->entry, hidden_key);
    }
}

void matcher_drop(struct matcher *matcher, struct message *message)
{
    if (UNLIKELY(message->indexed.message))
        unindex_message(matcher, message);
    list_remove(&message->channel_node);
    list_remove(&message->peer_node);
    matcher->unexpected.count--;
}

/* NULL if others have all the classes, or without memory. Those may have gone out of use, so the
 * queue starts afresh once searching without a class has cost as much as that does. */
static struct search_class *search_class_for(struct matcher *matcher, struct message_queue *queue,
                                             uint64_t mask, bool any_peer)
{
    struct search_class *vacant = NULL;
    if (!queue->classes)
        queue->classes = pool_allocate(matcher->unexpected.pool, SEARCH_CLASSES * sizeof *vacant);
    if (!queue->classes)
        return NULL;
    for (struct search_class *at = queue->classes; at < queue->classes + SEARCH_CLASSES; at++) {
        if (at->last && at->mask == mask && at->any_peer == any_peer)
            return at;
        if (!vacant && (!at->last || at->last == &queue->messages))
            vacant = at;
    }
    if (vacant) {
        *vacant = (struct search_class){mask, any_peer, &queue->messages};
    } else if (++queue->unindexed_searches % UNINDEXED_SEARCHES_MAX == 0) {
        unindex_queue(matcher, queue);
    }
    return vacant;
}

static bool fits(const struct message *message, const struct channel *named, uint64_t tag,
                 uint64_t mask)
{
    return ((message->tag ^ tag) & mask) == 0 &&
           (named ? message->channel == named : !message->hidden);
}

static struct message *search_unindexed(struct matcher *matcher, const struct list *list,
                                        const struct channel *named, uint64_t tag, uint64_t mask)
{
    LIST_EACH (node, list) {
        struct message *const message = named ? message_at(node) : queued_at(node);
        matcher->unexpected.comparisons++;
        if (fits(message, named, tag, mask))
            return message;
    }
    return NULL;
}

/* A search indexes each message that it passes over, so no class compares a message twice. */
NOINLINE static struct message *search(struct matcher *matcher, const struct channel *named,
                                       uint32_t channel, uint64_t tag, uint64_t mask)
{
    struct message_queue *const queue = &matcher->unexpected.channels[channel];
    const struct list *const list = named ? &named->unexpected : &queue->messages;
    struct search_class *const class = search_class_for(matcher, queue, mask, !named);
    if (!class)
        return search_unindexed(matcher, list, named, tag, mask);
    const uint32_t number = (uint32_t)(class - queue->classes);
    struct index_entry *const entry =
        index_first(&matcher->unexpected.index, key_of(named ? named->peer->number : WEFT_ANY_PEER,
                                                       channel, tag & mask, number));
    if (entry)
        return CONTAINER_OF(entry, struct message_entry, entry)->message;
    for (; class->last->next != &queue->messages; class->last = class->last->next) {
        struct message *const message = queued_at(class->last->next);
        matcher->unexpected.comparisons++;
        if (fits(message, named, tag, mask))
            return message;
        if (!index_message(matcher, message, number))
            return search_unindexed(matcher, list, named, tag, mask);
    }
    return NULL;
}

struct message *matcher_find_message(struct matcher *matcher, const struct channel *named,
                                     uint32_t channel, uint64_t tag, uint64_t mask)
{
    const struct list *const list =
        named ? &named->unexpected : &matcher->unexpected.channels[channel].messages;
    if (list_empty(list))
        return NULL;
    struct message *const oldest = named ? message_at(list->next) : queued_at(list->next);
    return LIKELY(fits(oldest, named, tag, mask)) ? oldest
                                                  : search(matcher, named, channel, tag, mask);
}
