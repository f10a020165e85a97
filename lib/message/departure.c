/* The event that a peer has left or is lost comes after its messages, since the program is likely
 * to remove the peer then, which drops them. So it is held until they have been received.
 *
 * But a program need not receive them, and may wait for the event. A poll that has nothing to
 * return therefore reviews the held events, at most once in REVIEW_INTERVAL. It releases one if,
 * since the last review, the program took no message that had arrived before that peer's end. A
 * marker in the event queue asks for the review, so polls pay nothing while no event is held. */
#include "message/internal.h"

#define REVIEW_INTERVAL (400 * MILLISECOND)

static void ask_for_review(struct timer *timer, uint64_t now)
{
    (void)now;
    struct engine *const engine = CONTAINER_OF(timer, struct engine, departures.timer);
    list_append(&engine->events, &engine->departures.marker.pending.node);
}

void departures_init(struct departures *departures)
{
    list_init(&departures->held);
    timer_init(&departures->timer, ask_for_review);
    op_init(&departures->marker, OP_EVENT, 0, NULL);
    departures->marker.event.status = WEFT_ERR_NOT_FOUND; /* like a failure, it ends a batch */
}

static uint32_t count_whole(const struct list *messages)
{
    uint32_t count = 0;
    LIST_EACH (node, messages)
        count += !message_at(node)->incomplete;
    return count;
}

static uint32_t count_unreceived(const struct peer *peer)
{
    const struct slots *const claims = &peer->engine->claims;
    uint32_t count = 0;
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        count += count_whole(&channel->unexpected) + count_whole(&channel->active);
    for (uint32_t i = 0; i < claims->count; i++) {
        const struct message *const message = claims->slots[i].object;
        count += message && message->channel->peer == peer && !message->incomplete;
    }
    return count;
}

void departure_announce(struct op *event)
{
    struct peer *const peer = event->peer;
    struct engine *const engine = peer->engine;
    struct departures *const departures = &engine->departures;
    event->departure.unreceived = count_unreceived(peer);
    if (event->departure.unreceived == 0) {
        op_complete(engine, event);
        return;
    }
    if (list_empty(&departures->held)) {
        departures->oldest_taken = engine->arrivals;
        ask_for_review(&departures->timer, 0);
    }
    event->departure.arrivals = ++engine->arrivals;
    list_append(&departures->held, &event->pending.node);
    peer->departure = event;
}

static void release(struct engine *engine, struct op *event)
{
    struct departures *const departures = &engine->departures;
    event->peer->departure = NULL;
    list_remove(&event->pending.node);
    event_after_settling(engine, event);
    if (list_empty(&departures->held)) {
        list_remove(&departures->marker.pending.node);
        timer_stop(&engine->base->timers, &departures->timer);
    }
}

void departures_note_taken(const struct message *message)
{
    const struct peer *const peer = message->channel->peer;
    struct departures *const departures = &peer->engine->departures;
    if (arrived_before(message->arrival, departures->oldest_taken))
        departures->oldest_taken = message->arrival;
    if (peer->departure && !message->incomplete && --peer->departure->departure.unreceived == 0)
        release(peer->engine, peer->departure);
}

/* A program whose receive is busy with a large message cannot post the next one yet. */
static void find_busy_channels(const struct engine *engine, bool busy[WEFT_CHANNELS])
{
    for (uint32_t i = 0; i < engine->ops.count; i++) {
        const struct op *const op = engine->ops.slots[i].object;
        if (op && (op->role == OP_RECEIVE || (op->role == OP_BUFFER_SINK && op->message->receive)))
            busy[op->role == OP_RECEIVE ? op->event.channel : op->message->channel->flow.channel] =
                true;
    }
}

static bool waits_on_any(const struct peer *peer, const bool channels[WEFT_CHANNELS])
{
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        if (!list_empty(&channel->unexpected) && channels[channel->flow.channel])
            return true;
    return false;
}

COLD static void review(struct engine *engine)
{
    struct departures *const departures = &engine->departures;
    bool busy[WEFT_CHANNELS] = {false};
    find_busy_channels(engine, busy);
    timer_by(&engine->base->timers, &departures->timer, clock_now() + REVIEW_INTERVAL);
    LIST_EACH (node, &departures->held) {
        struct op *const event = op_at(node);
        if (arrived_before(departures->oldest_taken, event->departure.arrivals))
            break;
        if (!waits_on_any(event->peer, busy))
            release(engine, event);
    }
    departures->oldest_taken = engine->arrivals;
}

bool engine_review_departures(struct engine *engine)
{
    struct list *const marker = &engine->departures.marker.pending.node;
    if (LIKELY(engine->events.next != marker))
        return false;
    list_remove(marker);
    if (list_empty(&engine->events))
        review(engine);
    else
        list_append(&engine->events, marker);
    return true;
}

void engine_announce_closed(struct engine *engine)
{
    struct op *const closed = engine->closed;
    if (!closed || engine->seized > 0 || sessions_live(engine->sessions) > 0)
        return;
    engine->closed = NULL;
    closed->event.status = engine->shutdown_status;
    closed->why = engine->shutdown_why ? strdup(engine->shutdown_why) : NULL;
    event_after_settling(engine, closed);
}
