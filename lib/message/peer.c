/* A peer's life: the session layer's calls, and what removal or loss does to its operations. */
#include "message/internal.h"

static void on_created(struct peer *peer, void *engine, struct session *session, weft_peer number)
{
    *peer = (struct peer){.session = session, .engine = engine, .number = number};
    list_init(&peer->rkeys);
    list_init(&peer->rma_ops);
    list_init(&peer->busy_node);
}

static void announce(struct peer *peer, uint16_t kind)
{
    struct engine *const engine = peer->engine;
    if (peer->removed || session_is_self(peer->session))
        return;
    struct op *const op = op_create_event(peer, kind);
    if (!op)
        return;
    if (kind == WEFT_EVENT_PEER_LOST) {
        const int status = session_status(peer->session);
        op->event.status = status == WEFT_OK ? WEFT_ERR_CANCELED : status;
        op->why = strdup(session_why(peer->session));
    }
    if (kind == WEFT_EVENT_PEER_JOINED)
        op_complete(engine, op);
    else
        departure_announce(op);
}

static void on_attached(struct peer *peer, bool first)
{
    peer->probed = false;
    peer->engine->changes++;
    if (!first)
        return;
    announce(peer, WEFT_EVENT_PEER_JOINED);
    barrier_on_attached(peer);
}

static void fail_all(const struct list *pending)
{
    while (!list_empty(pending))
        op_fail_with_peer(op_at(pending->next));
}

/* Eager messages that have arrived can still be received. An RTS stays too, so that a receive from
 * this peer fails in its turn rather than skip it, but a wildcard passes it over. */
static void end_channel(struct channel *channel)
{
    fail_all(&channel->flow.pending);
    flow_close(&channel->flow);
    active_drop(channel, false);
    LIST_EACH (node, &channel->unexpected)
        if (message_at(node)->incomplete)
            matcher_hide(&channel->peer->engine->matcher, message_at(node));
}

static void on_ended(struct peer *peer)
{
    struct engine *const engine = peer->engine;
    const int status = session_status(peer->session);
    fail_all(session_unwritten(peer->session));
    for (uint32_t i = 0; i < engine->ops.count && peer->ids > 0; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (op && op->peer == peer)
            op_fail_with_peer(op);
    }
    for (struct channel *channel = peer->channels; channel; channel = channel->next)
        end_channel(channel);
    shares_end(peer);
    receives_fail(engine, peer, status, session_why(peer->session));
    announce(peer, status == WEFT_ERR_PEER_LEFT ? WEFT_EVENT_PEER_LEFT : WEFT_EVENT_PEER_LOST);
    engine->changes++;
}

static void on_destroyed(struct peer *peer)
{
    channels_destroy(peer);
    engine_announce_closed(peer->engine);
}

static bool on_awaited(const struct peer *peer)
{
    return peer->posted > 0 || peer->ids > 0 || peer->probed || peer_owes_unmapping(peer);
}

static bool on_busy(const struct peer *peer)
{
    return peer->ids > 0 || shares_are_closing(peer);
}

static bool on_emit(struct flow *flow, struct pending *pending)
{
    struct channel *const channel = CONTAINER_OF(flow, struct channel, flow);
    return (flow->channel == RMA_CHANNEL ? rma_emit : send_emit)(channel, op_at(&pending->node));
}

FLATTEN static void on_written(struct peer *peer, struct pending *pending)
{
    struct op *const op = op_at(&pending->node);
    if (UNLIKELY(op->flags & OP_SOURCE))
        op_finish(peer->engine, op);
    else
        op_complete(peer->engine, op);
}

static struct transfer *on_sink(struct peer *peer, uint64_t id)
{
    struct op *const op = op_find(peer, id);
    return op && (op->flags & OP_SINK) ? &op->transfer : NULL;
}

static void on_copied(struct peer *peer, uint64_t id, int error)
{
    struct op *const op = op_find(peer, id);
    if (op && (op->flags & OP_OFFLOADED))
        offload_done(op, error);
    else if (op && (op->flags & (OP_SINK | OP_SOURCE)))
        transfer_copied(peer->session, &op->transfer, error);
}

const struct session_events peer_events = {
    .peer_size = sizeof(struct peer),
    .created = on_created,
    .destroyed = on_destroyed,
    .attached = on_attached,
    .detaching = offload_detach,
    .ended = on_ended,
    .merged = peer_merge,
    .awaited = on_awaited,
    .busy = on_busy,
    .emit = on_emit,
    .written = on_written,
    .records = dispatch_records,
    .record = dispatch_record,
    .sink = on_sink,
    .filled = rendezvous_filled,
    .failed = rendezvous_failed,
    .copied = on_copied,
    .note_share = share_note,
    .awaits_gpu = peer_awaits_gpu,
    .register_region = offload_register_region,
};

static void stop_receiving(struct engine *engine, struct peer *peer)
{
    char why[2 * sizeof(struct phrase)];
    struct text text = text_in(why, sizeof why);
    text_add(&text, "the receive was canceled: %s was removed.", session_name(peer->session).text);
    peer->removed = true;
    peer->context = NULL;
    receives_fail(engine, peer, WEFT_ERR_CANCELED, why);
    receives_forget_peer(peer);
    for (struct channel *channel = peer->channels; channel; channel = channel->next)
        active_drop(channel, true);
}

void peer_set_context(struct peer *peer, void *context)
{
    peer->context = context;
    peer->engine->has_contexts = true;
}

void peer_remove(struct engine *engine, weft_peer number)
{
    struct peer *const peer =
        sessions_find(engine->sessions, sessions_resolve(engine->sessions, number));
    /* At shutdown synchronous sends are buffered too, since nobody will see them complete early. */
    const struct record request = {RECORD_BUFFER_REQUEST, engine->shutting_down ? RECORD_SYNC : 0};
    if (peer) {
        stop_receiving(engine, peer);
        shares_close(peer);
    }
    if (peer && engine->base->settings.linger && peer->ids > 0)
        session_control(peer->session, request, NULL, 0, NO_DATA);
    engine->changes++;
    sessions_remove(engine->sessions, number);
}

void peer_abort(struct engine *engine, weft_peer number)
{
    const struct peer *const peer =
        sessions_find(engine->sessions, sessions_resolve(engine->sessions, number));
    if (peer)
        session_abort(peer->session);
    if (sessions_have(engine->sessions, number))
        peer_remove(engine, number);
}

void peers_screen(struct engine *engine, weft_acceptor *acceptor, void *context)
{
    struct list refused;
    list_init(&refused);
    LIST_EACH (node, &engine->events) {
        const weft_event *const event = &op_at(node)->event;
        weft_peer_report report;
        if (event->kind != WEFT_EVENT_PEER_JOINED ||
            !sessions_accepted(engine->sessions, event->peer))
            continue;
        sessions_report(engine->sessions, event->peer, &report);
        report.struct_size = sizeof report;
        if (acceptor(&report, context)) {
            list_remove(node);
            list_append(&refused, node);
        }
    }
    LIST_EACH (node, &refused) {
        peer_abort(engine, op_at(node)->event.peer);
        op_free(engine, op_at(node));
    }
}
