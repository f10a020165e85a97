/* Large tagged messages that were sent with WEFT_EARLY or WEFT_DELIVERED, or whose sender lingers,
 * and found no receive. Their data is pulled into a buffer here, so that the send can complete. One
 * for which there is no room stays an envelope, until a buffer is freed or its receive pulls it. */
#include "message/engine.h"

static uint64_t cost_of(const struct arrival *arrival)
{
    return arrival->length > sizeof arrival->small ? pool_footprint(arrival->length) : 0;
}

static bool has_room(const struct engine *engine, const struct arrival *arrival)
{
    return engine->buffered_bytes == 0 ||
           engine->buffered_bytes + cost_of(arrival) <= engine->base->settings.eager_memory;
}

static void keep_as_envelope(struct arrival *arrival)
{
    arrival->flags &= (uint8_t)~RECORD_BUFFERED;
}

/* Without memory it stays an envelope: a probe may have seen it, so it cannot be refused. */
static void pull(struct engine *engine, struct arrival *arrival, bool pushed)
{
    struct peer *const peer = peer_of(arrival->lane->session);
    struct op *const sink = peer->session.state == SESSION_OPEN && !peer->removed
                                ? op_create(engine, OP_BUFFER_SINK, 0, peer)
                                : NULL;
    if (!sink || !op_enlist(engine, sink) || !arrival_make_room(engine, arrival)) {
        if (sink) {
            op_delist(engine, sink);
            op_free(engine, sink);
        }
        keep_as_envelope(arrival);
        return;
    }
    engine->buffered_bytes += cost_of(arrival);
    arrival->receive = NULL;
    sink->arrival = arrival;
    sink->part = (struct iovec){arrival->data, arrival->length};
    transfer_pull(engine, sink, arrival->length, arrival->remote_id, pushed);
}

void buffered_arrived(struct engine *engine, struct arrival *arrival, bool pushed)
{
    if (has_room(engine, arrival))
        pull(engine, arrival, pushed);
    else
        list_append(&engine->awaiting_room, &arrival->room_place);
}

void buffered_requested(struct engine *engine, struct peer *peer, bool synchronous_too)
{
    const unsigned exempt = RECORD_BUFFERED | RECORD_ACTIVE | (synchronous_too ? 0 : RECORD_SYNC);
    for (struct lane *lane = peer->session.lanes; lane; lane = lane->next) {
        LIST_EACH (node, &lane->unexpected) {
            struct arrival *const arrival = CONTAINER_OF(node, struct arrival, in_lane);
            if (arrival->remote_id && !(arrival->flags & exempt)) {
                arrival->flags |= RECORD_BUFFERED;
                buffered_arrived(engine, arrival, false);
            }
        }
    }
}

static void free_buffer(struct engine *engine, struct arrival *arrival)
{
    if (arrival->data != arrival->small)
        pool_give(&engine->base->pool, arrival->data, arrival->length);
    arrival->data = NULL;
    engine->buffered_bytes -= cost_of(arrival);
    while (!list_empty(&engine->awaiting_room)) {
        struct arrival *const next =
            CONTAINER_OF(engine->awaiting_room.next, struct arrival, room_place);
        if (!has_room(engine, next))
            break;
        list_remove(&next->room_place);
        pull(engine, next, false);
    }
}

static void destroy(struct engine *engine, struct arrival *arrival)
{
    if (arrival->data)
        free_buffer(engine, arrival);
    arrival_release(arrival);
    arrival_free(engine, arrival);
}

/* It has all its data, or none. */
static void deliver(struct engine *engine, struct op *receive, struct arrival *arrival)
{
    const struct arrival message = {.lane = arrival->lane,
                                    .tag = arrival->tag,
                                    .length = arrival->length,
                                    .immediate = arrival->immediate,
                                    .remote_id = arrival->data ? 0 : arrival->remote_id,
                                    .flags = arrival->flags};
    receive_deliver(engine, receive, peer_of(arrival->lane->session), &message, arrival->data);
    destroy(engine, arrival);
}

void buffered_filled(struct engine *engine, struct arrival *arrival, bool whole)
{
    arrival->incomplete = !whole;
    if (!whole) {
        keep_as_envelope(arrival);
        free_buffer(engine, arrival);
    }
    if (arrival->receive)
        deliver(engine, arrival->receive, arrival);
    else if (peer_of(arrival->lane->session)->removed)
        destroy(engine, arrival);
}

void buffered_receive(struct engine *engine, struct op *receive, struct arrival *arrival)
{
    if (!arrival->data)
        list_remove(&arrival->room_place);
    if (arrival->data && arrival->incomplete)
        arrival->receive = receive;
    else
        deliver(engine, receive, arrival);
}

void buffered_discard(struct engine *engine, struct arrival *arrival)
{
    if (!arrival->data) {
        list_remove(&arrival->room_place);
        arrival_discard(engine, arrival, WEFT_ERR_PEER_LEFT);
    } else if (!arrival->incomplete) {
        destroy(engine, arrival);
    }
}
