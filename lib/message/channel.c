/* A peer's channels, which exist from their first use. */
#include "message/internal.h"

static struct channel *create(struct peer *peer, uint32_t number)
{
    struct pool *const pool = &peer->engine->base->pool;
    struct channel *channel = pool_allocate(pool, sizeof *channel);
    if (!channel && pool_spend_reserve(pool))
        channel = pool_allocate(pool, sizeof *channel);
    if (!channel)
        return NULL;
    channel->peer = peer;
    flow_init(&channel->flow, peer->session, number);
    list_init(&channel->unexpected);
    list_init(&channel->active);
    list_init(&channel->active_later);
    list_init(&channel->ready_node);
    list_init(&channel->async_node);
    return channel;
}

NOINLINE static struct channel *move_to_front(struct peer *peer, uint32_t number)
{
    struct channel **slot = &peer->channels;
    while (*slot && (*slot)->flow.channel != number)
        slot = &(*slot)->next;
    struct channel *const channel = *slot ? *slot : create(peer, number);
    if (!channel)
        return NULL;
    *slot = channel->next;
    channel->next = peer->channels;
    return peer->channels = channel;
}

struct channel *channel_find(struct peer *peer, uint32_t number)
{
    struct channel *const first = peer->channels;
    return LIKELY(first && first->flow.channel == number) ? first : move_to_front(peer, number);
}

struct channel *channel_for_record(struct peer *peer, uint32_t number)
{
    struct channel *const channel = channel_find(peer, number);
    if (!channel)
        session_fail_memory(peer->session);
    return channel;
}

void channels_destroy(struct peer *peer)
{
    while (peer->channels) {
        struct channel *const channel = peer->channels;
        peer->channels = channel->next;
        flow_destroy(&channel->flow);
        pool_release(&peer->engine->base->pool, channel, sizeof *channel);
    }
}
