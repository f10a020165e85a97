/* Active messages on their way to a handler. Each lane keeps them in order, in two queues: those
 * that have memory here, and behind them those that wait for some. */
#include "message/engine.h"

/* Large messages are pulled this far ahead of the handler, but always at least one. */
enum { PULL_AHEAD = 4 << 20 };

static struct arrival *first_of(const struct list *queue)
{
    return list_empty(queue) ? NULL : CONTAINER_OF(queue->next, struct arrival, in_lane);
}

static void update_readiness(struct engine *engine, struct lane *lane)
{
    const struct arrival *const first = first_of(&lane->active);
    if (first && !first->incomplete && engine->handlers[lane->channel].run) {
        list_append_once(&engine->active_lanes, &lane->active_place);
        engine->news++;
    } else {
        list_remove(&lane->active_place);
    }
}

static void pull(struct engine *engine, struct lane *lane, struct arrival *arrival)
{
    struct op *const sink = op_create(engine, OP_ACTIVE_SINK, 0, peer_of(lane->session));
    if (!sink || !arrival_make_room(engine, arrival)) {
        if (sink)
            op_free(engine, sink);
        list_remove(&arrival->in_lane);
        arrival_discard(engine, arrival, WEFT_ERR_MEMORY);
        return;
    }
    lane->active_bytes += arrival->length;
    sink->arrival = arrival;
    sink->part = (struct iovec){arrival->data, arrival->length};
    transfer_pull(engine, sink, arrival->length, arrival->remote_id, false);
}

NOINLINE static void advance(struct engine *engine, struct lane *lane)
{
    struct arrival *next;
    while ((next = first_of(&lane->active_later))) {
        if (next->incomplete &&
            (lane->session->state != SESSION_OPEN ||
             (lane->active_bytes > 0 && lane->active_bytes + next->length > PULL_AHEAD)))
            break;
        list_append(&lane->active, list_shift(&lane->active_later));
        if (next->incomplete)
            pull(engine, lane, next);
    }
    update_readiness(engine, lane);
}

void active_arrived(struct engine *engine, struct arrival *arrival)
{
    struct lane *const lane = arrival->lane;
    if (UNLIKELY(arrival->incomplete || !list_empty(&lane->active_later))) {
        list_append(&lane->active_later, &arrival->in_lane);
        advance(engine, lane);
        return;
    }
    list_append(&lane->active, &arrival->in_lane);
    if (!list_linked(&lane->active_place))
        update_readiness(engine, lane);
}

static void take_off(struct arrival *arrival)
{
    list_remove(&arrival->in_lane);
    if (arrival->remote_id && arrival->data)
        arrival->lane->active_bytes -= arrival->length;
}

static void drop(struct engine *engine, struct arrival *arrival)
{
    take_off(arrival);
    arrival_discard(engine, arrival, WEFT_ERR_PEER_LEFT);
}

void active_filled(struct engine *engine, struct arrival *arrival, bool whole)
{
    struct lane *const lane = arrival->lane;
    arrival->incomplete = !whole;
    /* When the session has ended, active_drop() needs to see where the gap is. */
    if (peer_of(lane->session)->removed || (!whole && lane->session->state != SESSION_ENDED))
        drop(engine, arrival);
    update_readiness(engine, lane);
}

static struct lane *ready_lane(const struct engine *engine, bool async_only)
{
    LIST_EACH (node, &engine->active_lanes) {
        struct lane *const lane = CONTAINER_OF(node, struct lane, active_place);
        if (!async_only || engine->handlers[lane->channel].async)
            return lane;
    }
    return NULL;
}

bool active_is_ready(const struct engine *engine, bool async_only)
{
    return ready_lane(engine, async_only) != NULL;
}

FLATTEN bool active_begin(struct engine *engine, bool async_only, struct active_call *call)
{
    struct lane *const lane = ready_lane(engine, async_only);
    if (!lane)
        return false;
    list_remove(&lane->active_place);
    struct arrival *const arrival = first_of(&lane->active);
    const struct handler *const handler = &engine->handlers[lane->channel];
    *call = (struct active_call){handler->run, arrival_event(arrival, WEFT_EVENT_ACTIVE),
                                 arrival->data, arrival};
    call->event.context = handler->context;
    take_off(arrival);
    arrival_release(arrival);
    if (list_empty(&lane->active_later))
        update_readiness(engine, lane);
    else
        advance(engine, lane);
    return true;
}

void active_end(struct engine *engine, const struct active_call *call)
{
    arrival_free(engine, call->message);
}

void active_set_handler(struct engine *engine, uint32_t channel, struct handler handler)
{
    engine->handlers[channel] = handler;
    for (uint32_t i = 0; i < engine->peer_count; i++) {
        struct lane *lane = engine->peers[i] ? engine->peers[i]->session.lanes : NULL;
        for (; lane; lane = lane->next)
            update_readiness(engine, lane);
    }
}

void active_drop(struct engine *engine, struct lane *lane, bool all)
{
    const bool ended = lane->session->state == SESSION_ENDED;
    LIST_EACH (node, &lane->active) {
        struct arrival *const arrival = CONTAINER_OF(node, struct arrival, in_lane);
        all |= arrival->incomplete;
        /* One that is being filled is dropped when that ends. */
        if (all && (ended || !arrival->incomplete))
            drop(engine, arrival);
    }
    LIST_EACH (node, &lane->active_later)
        drop(engine, CONTAINER_OF(node, struct arrival, in_lane));
    update_readiness(engine, lane);
}
