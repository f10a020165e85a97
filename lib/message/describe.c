/* The lines of weft_describe() on peers and on what waits, which is read from the queues that the
 * data path keeps anyway. */
#include <inttypes.h>
#include <stdlib.h>

#include "message/engine.h"

/* Of each kind and peer. The rest are counted, so that one flood hides nothing else. */
enum { LISTED_MAX = 4 };

struct listing {
    const struct engine *engine;
    struct text *text;
    uint64_t *counts; /* of the present kind, by peer; the last is for any peer */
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
static bool admit(const struct listing *listing, weft_peer peer, bool always)
{
    const bool listed =
        always || ++listing->counts[MIN(peer, listing->engine->peer_count)] <= LISTED_MAX;
    if (listed)
        begin_line(listing->text, peer);
    return listed;
}

static void count_rest(const struct listing *listing, const char *kind)
{
    const uint32_t peers = listing->engine->peer_count;
    for (uint32_t i = 0; i <= peers; i++) {
        if (listing->counts[i] > LISTED_MAX) {
            begin_line(listing->text, i < peers ? i : WEFT_ANY_PEER);
            text_add(listing->text, "%" PRIu64 " more %s\n", listing->counts[i] - LISTED_MAX, kind);
        }
        listing->counts[i] = 0;
    }
}

static void add_envelope(struct text *text, uint32_t channel, uint64_t tag, uint64_t mask)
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
    if (!admit(listing, op->event.peer, blocks))
        return;
    text_add(text, "%s%s of %" PRIu64 " bytes", op->flags & OP_ACTIVE ? "active " : "",
             nouns[op->role], op->length);
    if (op->role == OP_RECEIVE && !(op->flags & OP_SINK))
        add_envelope(text, op->event.channel, op->event.tag, op->posted.mask);
    else if (op->role == OP_SEND || op->role == OP_RECEIVE)
        add_envelope(text, op->event.channel, op->event.tag, UINT64_MAX);
    else if (op->role == OP_PUT_SINK || op->role == OP_GET_SOURCE)
        text_add(text, ", key 0x%" PRIx64, op->event.tag);
    else
        text_add(text, ", key 0x%" PRIx64 ", offset %" PRIu64, op->request.key, op->request.offset);
    end_line(text, awaited, blocks);
}

static void list_arrival(const struct listing *listing, const struct arrival *arrival,
                         const char *awaited)
{
    if (!admit(listing, peer_of(arrival->lane->session)->number, false))
        return;
    text_add(listing->text, "%smessage of %" PRIu64 " bytes",
             arrival->flags & RECORD_ACTIVE ? "active " : "", arrival->length);
    add_envelope(listing->text, arrival->lane->channel, arrival->tag, UINT64_MAX);
    end_line(listing->text, awaited, false);
}

/* ---- The kinds that a peer's queues hold ---- */

static const struct op *op_at(const struct list *node)
{
    return CONTAINER_OF(node, struct op, ticket.place);
}

/* Why an operation has not left its lane. */
static const char *obstacle(const struct peer *peer, const struct op *op)
{
    if (peer->session.state != SESSION_OPEN || !peer->session.contact.link)
        return "a link";
    if (!session_has_room(&peer->session))
        return "the peer to acknowledge earlier data";
    return op->role != OP_SEND && peer->in_flight >= IN_FLIGHT_MAX ? "answers to earlier ones"
                                                                   : "credit from the peer";
}

static const char *way_out(const struct peer *peer)
{
    return peer->session.contact.link ? "the link to take it" : "a link";
}

static void list_unsent(const struct listing *listing, const struct peer *peer)
{
    LIST_EACH (node, &peer->session.tickets)
        if (op_at(node)->role == OP_SEND)
            list_op(listing, op_at(node), way_out(peer));
}

static void list_stalled(const struct listing *listing, const struct peer *peer)
{
    for (const struct lane *lane = peer->session.lanes; lane; lane = lane->next)
        LIST_EACH (node, &lane->tickets)
            if (op_at(node)->role == OP_SEND)
                list_op(listing, op_at(node), obstacle(peer, op_at(node)));
}

static void list_requests(const struct listing *listing, const struct peer *peer)
{
    LIST_EACH (node, &peer->requests) {
        const struct op *const op = CONTAINER_OF(node, struct op, request.place);
        if (op->role != OP_FLUSH_MARK)
            list_op(listing, op,
                    op->id                  ? "the peer's answer"
                    : op->flags & OP_SOURCE ? way_out(peer)
                                            : obstacle(peer, op));
    }
}

static void list_flushes(const struct listing *listing, const struct peer *peer)
{
    uint64_t ahead = 0;
    LIST_EACH (node, &peer->requests) {
        const struct op *const op = CONTAINER_OF(node, struct op, request.place);
        const bool is_mark = op->role == OP_FLUSH_MARK;
        const bool blocks = is_mark && (op->request.flush->flags & OP_AWAITED);
        ahead += !is_mark;
        if (is_mark && admit(listing, peer->number, blocks)) {
            text_add(listing->text, "flush, behind %" PRIu64, ahead);
            end_line(listing->text, "one-sided operations to end", blocks);
        }
    }
}

static void list_unmatched(const struct listing *listing, const struct peer *peer)
{
    for (const struct lane *lane = peer->session.lanes; lane; lane = lane->next)
        LIST_EACH (node, &lane->unexpected)
            list_arrival(listing, CONTAINER_OF(node, struct arrival, in_lane), "a receive here");
}

static void list_unhandled(const struct listing *listing, const struct peer *peer)
{
    for (const struct lane *lane = peer->session.lanes; lane; lane = lane->next) {
        LIST_EACH (node, &lane->active) {
            const struct arrival *const arrival = CONTAINER_OF(node, struct arrival, in_lane);
            list_arrival(listing, arrival,
                         !listing->engine->handlers[lane->channel].run ? "a handler to be set"
                         : arrival->incomplete                         ? "its data"
                                                                       : "a poll here");
        }
        LIST_EACH (node, &lane->active_later)
            list_arrival(listing, CONTAINER_OF(node, struct arrival, in_lane),
                         "earlier ones to be handled");
    }
}

static void list_log(const struct listing *listing, const struct peer *peer)
{
    if (peer->session.log_bytes > 0 && admit(listing, peer->number, true)) {
        text_add(listing->text, "frames of %zu bytes", peer->session.log_bytes);
        end_line(listing->text, "the peer to acknowledge them", false);
    }
}

/* Also for peers that have been removed, and whose operations are finishing. */
static void list_peers(const struct listing *listing, const char *kind,
                       void (*list)(const struct listing *listing, const struct peer *peer))
{
    for (weft_peer number = 0; number < listing->engine->peer_count; number++)
        if (listing->engine->peers[number])
            list(listing, listing->engine->peers[number]);
    count_rest(listing, kind);
}

/* ---- The kinds that the endpoint's queues hold ---- */

static void list_receives(const struct listing *listing)
{
    LIST_EACH (node, &listing->engine->matcher.posted_order)
        list_op(listing, op_at(node), "a message");
    count_rest(listing, "receives");
}

static void list_envelopes(const struct listing *listing)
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
            list_arrival(listing, op->arrival, "the peer to send its data");
        else if (op && (op->role == OP_SEND || op->role == OP_GET_SOURCE) && op->flags & OP_SOURCE)
            list_op(listing, op, "the peer to acknowledge its data");
    }
    count_rest(listing, "transfers");
}

static void list_claims(const struct listing *listing)
{
    for (uint32_t i = 0; i < listing->engine->claims.count; i++)
        if (listing->engine->claims.slots[i].object)
            list_arrival(listing, listing->engine->claims.slots[i].object,
                         "the receive of its claim");
    count_rest(listing, "claimed messages");
}

void engine_describe_waits(const struct engine *engine, struct text *text)
{
    const struct listing listing = {engine, text,
                                    calloc(engine->peer_count + 1UL, sizeof(uint64_t))};
    if (!listing.counts) {
        text_add(text, "waiting any unknown: out of memory\n");
        return;
    }
    list_receives(&listing);
    list_peers(&listing, "messages that no receive has matched", list_unmatched);
    list_claims(&listing);
    list_peers(&listing, "active messages", list_unhandled);
    list_envelopes(&listing);
    list_transfers(&listing);
    list_peers(&listing, "sends that are on their way out", list_unsent);
    list_peers(&listing, "sends that are held back", list_stalled);
    list_peers(&listing, "one-sided operations", list_requests);
    list_peers(&listing, "flushes", list_flushes);
    list_peers(&listing, "frames", list_log);
    free(listing.counts);
}

/* ---- Peers ---- */

static void describe_peer(const struct peer *peer, struct text *text)
{
    static const char *const states[] = {
        [WEFT_PEER_IDLE] = "idle",           [WEFT_PEER_CONNECTING] = "connecting",
        [WEFT_PEER_CONNECTED] = "connected", [WEFT_PEER_LEFT] = "left",
        [WEFT_PEER_LOST] = "lost",
    };
    weft_peer_report report;
    peer_report(peer, &report);
    text_add(text, "peer %u %s %s %s", peer->number, states[report.state],
             report.host[0] ? report.host : "-", guid_phrase(&peer->session.contact.guid).text);
    if (report.provider[0])
        text_add(text, " by %s%s%s, sent %" PRIu64 ", received %" PRIu64 ", reconnects %u",
                 report.provider, report.path[0] ? " " : "", report.path, report.bytes_sent,
                 report.bytes_received, MAX(peer->session.contact.epoch, 1) - 1);
    if (report.passed_over[0])
        text_add(text, " (%s)", report.passed_over);
    text_add(text, "\n");
}

void engine_describe_peers(const struct engine *engine, struct text *text)
{
    size_t events = 0;
    LIST_EACH (node, &engine->events)
        events++;
    text_add(text, "counter unpolled_events=%zu\n", events);
    for (weft_peer number = 0; number < engine->peer_count; number++)
        if (peer_find(engine, number))
            describe_peer(peer_find(engine, number), text);
}
