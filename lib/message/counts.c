/* The numbers of weft_counters(). */
#include "message/internal.h"

static uint64_t count(const struct list *list)
{
    uint64_t length = 0;
    LIST_EACH (node, list)
        length++;
    return length;
}

static void tally(const struct peer *peer, bool unexpected_too, weft_counts *counts)
{
    if (!peer)
        return;
    counts->queued_operations += peer->queued;
    counts->queued_bytes += peer->queued_bytes;
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        counts->unreceived += count(&channel->active) + count(&channel->active_later) +
                              (unexpected_too ? count(&channel->unexpected) : 0);
}

void engine_tally(const struct engine *engine, weft_peer number, weft_counts *counts)
{
    const struct sessions *const all = engine->sessions;
    sessions_tally(all, number, counts);
    counts->unpolled_events = engine_count_events(engine);
    if (number != WEFT_ANY_PEER) {
        tally(sessions_find(all, sessions_resolve(all, number)), true, counts);
        return;
    }
    counts->unreceived = engine->matcher.unexpected.count;
    SESSIONS_EACH (i, all)
        tally(sessions_find(all, i), false, counts);
}
