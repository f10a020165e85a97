/* The lines of weft_describe() on what waits, read from the queues that the data path keeps. */
#include <inttypes.h>
#include <stdlib.h>

#include "message/internal.h"

/* Lines for each kind and peer. The rest are counted, so that one flood hides nothing else. */
enum { LISTED_MAX = 4 };

struct listing {
    const struct engine *engine;
    struct text *text;
    uint32_t places;
    uint64_t *counts; /* of the present kind, by the peer's place; the last is for any peer */
};

/* ---- One line for one thing that waits ---- */

static void begin_line(struct text *text, weft_peer peer)
{
    if (peer == WEFT_ANY_PEER)
        text_add(text, "waiting any ");
    else
        text_add(text, "waiting %u ", peer);
}

/* Begins a line, unless enough of its kind have been listed. */
static bool begin_entry(const struct listing *listing, weft_peer peer, bool always)
{
    const bool listed =
        always ||
        ++listing->counts[sessions_place_of(listing->engine->sessions, peer)] <= LISTED_MAX;
    if (listed)
        begin_line(listing->text, peer);
    return listed;
}

static void count_rest(const struct listing *listing, const char *kind)
{
    for (uint32_t i = 0; i <= listing->places; i++) {
        if (listing->counts[i] > LISTED_MAX) {
            begin_line(listing->text, i < listing->places
                                          ? sessions_number_at(listing->engine->sessions, i)
                                          : WEFT_ANY_PEER);
            text_add(listing->text, "%" PRIu64 " more %s\n", listing->counts[i] - LISTED_MAX, kind);
        }
        listing->counts[i] = 0;
    }
}

static void add_match(struct text *text, uint32_t channel, uint64_t tag, uint64_t mask)
{
    text_add(text, ", channel %u, ", channel);
    if (mask == UINT64_MAX)
        text_add(text, "tag %" PRIu64, tag);
    else if (mask == 0)
        text_add(text, "any tag");
    else
        text_add(text, "tag 0x%" PRIx64 " under mask 0x%" PRIx64, tag, mask);
}

static void end_line(struct text *text, const char *awaited, bool blocks)
{
    text_add(text, ": for %s%s\n", awaited, blocks ? " (a call is blocked)" : "");
}

static void list_op(const struct listing *listing, const struct op *op, const char *awaited)
{
    static const char *const nouns[] = {
        [OP_SEND] = "send",
        [OP_RECEIVE] = "receive",
        [OP_PUT] = "put",
        [OP_GET] = "get",
        [OP_ATOMIC] = "atomic",
        [OP_PUT_SINK] = "incoming put",
        [OP_GET_SOURCE] = "incoming get",
    };
    struct text *const text = listing->text;
    const bool blocks = op->flags & OP_AWAITED;
    if (!begin_entry(listing, op->event.peer, blocks))
        return;
    text_add(text, "%s%s of %" PRIu64 " bytes", op->flags & OP_ACTIVE ? "active " : "",
             nouns[op->role], op->length);
    if (op->role == OP_RECEIVE && !(op->flags & OP_SINK))
        add_match(text, op->event.channel, op->event.tag, op->posted.mask);
    else if (op->role == OP_SEND || op->role == OP_RECEIVE)
        add_match(text, op->event.channel, op->event.tag, UINT64_MAX);
    else if (op->role == OP_PUT_SINK || op->role == OP_GET_SOURCE)
        text_add(text, ", key 0x%" PRIx64, op->event.tag);
    else
        text_add(text, ", key 0x%" PRIx64 ", offset %" PRIu64, op->rma.args.key,
                 op->rma.args.offset);
    end_line(text, awaited, blocks);
}

static void list_message(const struct listing *listing, const struct message *message,
                         const char *awaited)
{
    if (!begin_entry(listing, message->channel->peer->number, false))
        return;
    text_add(listing->text, "%smessage of %" PRIu64 " bytes",
             message->flags & RECORD_ACTIVE ? "active " : "", message->length);
    add_match(listing->text, message->channel->flow.channel, message->tag, UINT64_MAX);
    end_line(listing->text, awaited, false);
}

/* ---- The kinds that a peer's queues hold ---- */

/* What a pending operation lacks. */
static const char *obstacle(const struct peer *peer, const struct op *op)
{
    if (!peer_is_open(peer) || !session_has_link(peer->session))
        return "a link";
    if (!session_has_room(peer->session))
        return "the peer to acknowledge earlier data";
    return op->role != OP_SEND && peer->in_flight >= IN_FLIGHT_MAX ? "answers to earlier ones"
                                                                   : "credit from the peer";
}

/* What an operation lacks once its record is in the replay log. */
static const char *write_obstacle(const struct peer *peer)
{
    return session_has_link(peer->session) ? "the link to take it" : "a link";
}

static void list_unwritten(const struct listing *listing, const struct peer *peer)
{
    LIST_EACH (node, session_unwritten(peer->session))
        if (op_at(node)->role == OP_SEND)
            list_op(listing, op_at(node), write_obstacle(peer));
}

static void list_pending(const struct listing *listing, const struct peer *peer)
{
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        LIST_EACH (node, &channel->flow.pending)
            if (op_at(node)->role == OP_SEND)
                list_op(listing, op_at(node), obstacle(peer, op_at(node)));
}

static void list_rma(const struct listing *listing, const struct peer *peer)
{
    LIST_EACH (node, &peer->rma_ops) {
        const struct op *const op = CONTAINER_OF(node, struct op, rma.node);
        if (op->role != OP_FLUSH_MARK && !(op->flags & OP_UNREPORTED))
            list_op(listing, op,
                    op->id                  ? "the peer's answer"
                    : op->flags & OP_SOURCE ? write_obstacle(peer)
                                            : obstacle(peer, op));
    }
}

static void list_flushes(const struct listing *listing, const struct peer *peer)
{
    uint64_t ahead = 0;
    LIST_EACH (node, &peer->rma_ops) {
        const struct op *const op = CONTAINER_OF(node, struct op, rma.node);
        const bool is_mark = op->role == OP_FLUSH_MARK;
        const bool blocks = is_mark && (op->rma.flush->flags & OP_AWAITED);
        ahead += !is_mark && !(op->flags & OP_UNREPORTED);
        if (is_mark && begin_entry(listing, peer->number, blocks)) {
            text_add(listing->text, "flush, behind %" PRIu64, ahead);
            end_line(listing->text, "one-sided operations to end", blocks);
        }
    }
}

static void list_unmatched(const struct listing *listing, const struct peer *peer)
{
    for (const struct channel *channel = peer->channels; channel; channel = channel->next)
        LIST_EACH (node, &channel->unexpected)
            list_message(listing, message_at(node), "a receive here");
}

static void list_unhandled(const struct listing *listing, const struct peer *peer)
{
    for (const struct channel *channel = peer->channels; channel; channel = channel->next) {
        LIST_EACH (node, &channel->active) {
            const struct message *const message = message_at(node);
            list_message(listing, message,
                         !listing->engine->handlers[channel->flow.channel].run
                             ? "a handler to be set"
                         : message->incomplete ? "its data"
                                               : "a poll here");
        }
        LIST_EACH (node, &channel->active_later)
            list_message(listing, message_at(node), "earlier ones to be handled");
    }
}

static void list_log(const struct listing *listing, const struct peer *peer)
{
    const size_t bytes = session_unacked_bytes(peer->session);
    if (bytes > 0 && begin_entry(listing, peer->number, true)) {
        text_add(listing->text, "frames of %zu bytes", bytes);
        end_line(listing->text, "the peer to acknowledge them", false);
    }
}

/* Also for peers that have been removed, and whose operations are finishing. */
static void list_peers(const struct listing *listing, const char *kind,
                       void (*list)(const struct listing *listing, const struct peer *peer))
{
    SESSIONS_EACH (number, listing->engine->sessions) {
        const struct peer *const peer = sessions_find(listing->engine->sessions, number);
        if (peer)
            list(listing, peer);
    }
    count_rest(listing, kind);
}

/* ---- The kinds that the endpoint's queues hold ---- */

static void list_receives(const struct listing *listing)
{
    LIST_EACH (node, &listing->engine->matcher.posted_order)
        list_op(listing, op_at(node), "a message");
    count_rest(listing, "receives");
}

static void list_unmatched_sends(const struct listing *listing)
{
    for (uint32_t i = 0; i < listing->engine->ops.count; i++) {
        const struct op *const op = listing->engine->ops.slots[i].object;
        if (op && op->role == OP_SEND && !(op->flags & OP_SOURCE))
            list_op(listing, op,
                    (op->flags & (OP_ACTIVE | WEFT_EARLY | WEFT_DELIVERED)) &&
                            !(op->flags & WEFT_SYNC)
                        ? "the peer to take it"
                        : "a receive at the peer");
    }
    count_rest(listing, "sends that the peer has yet to match");
}

static void list_transfers(const struct listing *listing)
{
    for (uint32_t i = 0; i < listing->engine->ops.count; i++) {
        const struct op *const op = listing->engine->ops.slots[i].object;
        if (op && (op->role == OP_RECEIVE || op->role == OP_PUT_SINK))
            list_op(listing, op, "the peer to send its data");
        else if (op && op->role == OP_BUFFER_SINK)
            list_message(listing, op->message, "the peer to send its data");
        else if (op && (op->role == OP_SEND || op->role == OP_GET_SOURCE) && op->flags & OP_SOURCE)
            list_op(listing, op, "the peer to acknowledge its data");
    }
    count_rest(listing, "transfers");
}

static void list_claims(const struct listing *listing)
{
    for (uint32_t i = 0; i < listing->engine->claims.count; i++)
        if (listing->engine->claims.slots[i].object)
            list_message(listing, listing->engine->claims.slots[i].object,
                         "the receive of its claim");
    count_rest(listing, "claimed messages");
}

void engine_describe_waits(const struct engine *engine, struct text *text)
{
    const uint32_t places = sessions_places(engine->sessions);
    const struct listing listing = {engine, text, places, calloc(places + 1UL, sizeof(uint64_t))};
    if (!listing.counts) {
        text_add(text, "waiting any unknown: out of memory\n");
        return;
    }
    list_receives(&listing);
    list_peers(&listing, "messages that no receive has matched", list_unmatched);
    list_claims(&listing);
    list_peers(&listing, "active messages", list_unhandled);
    list_unmatched_sends(&listing);
    list_transfers(&listing);
    list_peers(&listing, "sends that are on their way out", list_unwritten);
    list_peers(&listing, "sends that are held back", list_pending);
    list_peers(&listing, "one-sided operations", list_rma);
    list_peers(&listing, "flushes", list_flushes);
    list_peers(&listing, "frames", list_log);
    free(listing.counts);
}

size_t engine_count_events(const struct engine *engine)
{
    size_t count = 0;
    LIST_EACH (node, &engine->events)
        count += op_at(node) != &engine->departures.marker;
    return count;
}
