/* The table of peers: adding and removing them, and what their end does to operations. */
#include "message/engine.h"

uint32_t peer_count(const struct engine *engine)
{
    return engine->peer_count;
}

struct peer *peer_find(const struct engine *engine, weft_peer number)
{
    struct peer *const peer = number < engine->peer_count ? engine->peers[number] : NULL;
    return peer && !peer->removed ? peer : NULL;
}

static bool grow_table(struct engine *engine)
{
    struct pool *const pool = &engine->base->pool;
    const uint32_t capacity = engine->peer_capacity ? engine->peer_capacity * 2 : 16;
    struct peer **const peers = capacity ? pool_allocate(pool, capacity * sizeof(void *)) : NULL;
    if (!peers)
        return false;
    for (uint32_t i = 0; i < engine->peer_count; i++)
        peers[i] = engine->peers[i];
    pool_release(pool, engine->peers, engine->peer_capacity * sizeof(void *));
    engine->peers = peers;
    engine->peer_capacity = capacity;
    return true;
}

struct peer *peer_create(struct engine *engine)
{
    if (engine->peer_count == engine->peer_capacity && !grow_table(engine))
        return NULL;
    struct peer *const peer = pool_allocate(&engine->base->pool, sizeof *peer);
    if (!peer)
        return NULL;
    session_init(&peer->session, &engine->sessions);
    list_init(&peer->grants);
    list_init(&peer->requests);
    list_init(&peer->busy_place);
    peer->number = engine->peer_count++;
    engine->peers[peer->number] = peer;
    engine->live_peers++;
    return peer;
}

static void destroy(struct engine *engine, struct peer *peer)
{
    engine->peers[peer->number] = NULL;
    engine->live_peers--;
    engine->news++;
    session_destroy(&peer->session);
    pool_release(&engine->base->pool, peer, sizeof *peer);
}

static int fail_to_create(const struct engine *engine)
{
    if (engine->peer_count < NUMBERS_MAX)
        return FAIL_MEMORY();
    return FAIL(WEFT_ERR_MEMORY,
                "this endpoint has had %u peers, which is the most: their numbers are never "
                "reused. Open another endpoint.",
                NUMBERS_MAX);
}

/* A peer that could not be given its address never existed. */
static int finish_adding(struct engine *engine, struct peer *peer, int status, weft_peer *number)
{
    if (status == WEFT_OK) {
        *number = peer->number;
    } else if (peer) {
        destroy(engine, peer);
        engine->peer_count--;
    }
    return status;
}

static struct peer *peer_of_contact(const struct contact *contact)
{
    return CONTAINER_OF(contact, struct peer, session.contact);
}

int peer_add(struct engine *engine, const struct address *address, weft_peer *number)
{
    struct path *const path = &engine->sessions.path;
    struct contact *known = contact_find(path, &address->guid);
    while (known && peer_of_contact(known)->removed)
        known = contact_successor(path, known);
    if (known) {
        *number = peer_of_contact(known)->number;
        return known->closed || known->address ? WEFT_OK
                                               : contact_set_address(path, known, address);
    }
    struct peer *const peer = peer_create(engine);
    return finish_adding(engine, peer,
                         peer ? contact_set_address(path, &peer->session.contact, address)
                              : fail_to_create(engine),
                         number);
}

int peer_add_server(struct engine *engine, const struct server_name *name, weft_peer *number)
{
    struct path *const path = &engine->sessions.path;
    if (!path->identity.has_key)
        return FAIL(WEFT_ERR_SETTING,
                    "a peer named by host and port (%s, %u) needs a key. Set WEFT_KEY to the same "
                    "secret on both sides.",
                    quoted(name->host).text, name->port);
    for (*number = 0; *number < engine->peer_count; ++*number) {
        const struct peer *const known = peer_find(engine, *number);
        const struct server_name *const server = known ? known->session.contact.server : NULL;
        if (server && server->port == name->port && strcasecmp(server->host, name->host) == 0)
            return WEFT_OK;
    }
    struct peer *const peer = peer_create(engine);
    return finish_adding(engine, peer,
                         peer ? contact_set_server(path, &peer->session.contact, name)
                              : fail_to_create(engine),
                         number);
}

void peer_remove(struct engine *engine, struct peer *peer)
{
    char why[2 * sizeof(struct phrase)];
    struct text text = text_in(why, sizeof why);
    text_add(&text, "the receive was canceled: %s was removed.", peer_name(peer).text);
    peer->removed = true;
    receives_fail(engine, peer, WEFT_ERR_CANCELED, why);
    receives_forget_peer(engine, peer);
    for (struct lane *lane = peer->session.lanes; lane; lane = lane->next)
        active_drop(engine, lane, true);
    /* Once the endpoint closes, nobody can take a synchronous send's event for a match. */
    const struct record request = {.type = RECORD_BUFFER_REQUEST,
                                   .flags = engine->sessions.path.closing ? RECORD_SYNC : 0};
    if (engine->base->settings.linger && peer->enlisted > 0)
        session_control(&peer->session, &request, NULL, 0, (struct iovec){NULL, 0});
    engine->news++;
    if (peer->session.state == SESSION_ENDED)
        destroy(engine, peer);
    else
        session_leave(&peer->session);
}

static void announce(struct engine *engine, struct peer *peer, uint16_t kind)
{
    if (peer->removed || contact_is_self(&engine->sessions.path, &peer->session.contact))
        return;
    struct op *op = op_create(engine, OP_EVENT, kind, peer);
    if (!op && pool_spend_reserve(&engine->base->pool))
        op = op_create(engine, OP_EVENT, kind, peer);
    if (op && kind == WEFT_EVENT_PEER_LOST)
        op_fail_with_peer(engine, op, peer);
    else if (op)
        op_complete(engine, op);
}

void peer_attached(struct engine *engine, struct peer *peer, bool first)
{
    peer->probed = false;
    engine->news++;
    if (first)
        announce(engine, peer, WEFT_EVENT_PEER_JOINED);
}

static void fail_tickets(struct engine *engine, struct peer *peer, struct list *tickets)
{
    while (!list_empty(tickets))
        op_fail_with_peer(engine, CONTAINER_OF(list_shift(tickets), struct op, ticket.place), peer);
}

/* Whole messages that have arrived can still be received. An envelope stays too, so that a receive
 * from this peer fails in its turn rather than skip it, but a wildcard passes it over. */
static void end_lane(struct engine *engine, struct peer *peer, struct lane *lane)
{
    fail_tickets(engine, peer, &lane->tickets);
    list_remove(&lane->stalled_place);
    active_drop(engine, lane, false);
    LIST_EACH (node, &lane->unexpected) {
        struct arrival *const arrival = CONTAINER_OF(node, struct arrival, in_lane);
        if (arrival->incomplete)
            matcher_hide(&engine->matcher, arrival);
    }
}

void peer_ended(struct engine *engine, struct peer *peer)
{
    struct session *const session = &peer->session;
    fail_tickets(engine, peer, &session->tickets);
    for (uint32_t i = 0; i < engine->ops.count && peer->enlisted > 0; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (op && op->peer == peer)
            op_fail_with_peer(engine, op, peer);
    }
    for (struct lane *lane = session->lanes; lane; lane = lane->next)
        end_lane(engine, peer, lane);
    receives_fail(engine, peer, session->status, session_why(session));
    announce(engine, peer,
             session->status == WEFT_ERR_PEER_LEFT ? WEFT_EVENT_PEER_LEFT : WEFT_EVENT_PEER_LOST);
    engine->news++;
    if (peer->removed)
        destroy(engine, peer);
}

static uint32_t rank_of(const struct peer *peer)
{
    const struct shown_rank shown = peer->session.contact.rank;
    if (peer->number < engine_of(&peer->session)->ranks)
        return peer->number;
    return shown.known ? shown.number : WEFT_NO_RANK;
}

struct phrase peer_name(const struct peer *peer)
{
    const struct contact *const contact = &peer->session.contact;
    const bool known = !guid_is_blank(&contact->guid);
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    const bool ranked = rank_of(peer) != WEFT_NO_RANK;
    text_add(&text, "%s %u", ranked ? "rank" : "peer", ranked ? rank_of(peer) : peer->number);
    if (known || contact->host[0])
        text_add(&text, " (%s%s%s)", contact->host, contact->host[0] && known ? ", " : "",
                 known ? guid_phrase(&contact->guid).text : "");
    return phrase;
}

static uint32_t public_state(const struct session *session)
{
    switch (session->state) {
    case SESSION_IDLE:
        return WEFT_PEER_IDLE;
    case SESSION_CONNECTING:
        return WEFT_PEER_CONNECTING;
    case SESSION_OPEN:
        return session->contact.link || session->contact.parked ? WEFT_PEER_CONNECTED
                                                                : WEFT_PEER_CONNECTING;
    default:
        return session->status == WEFT_ERR_PEER_LEFT ? WEFT_PEER_LEFT : WEFT_PEER_LOST;
    }
}

void peer_report(const struct peer *peer, weft_peer_report *report)
{
    const struct contact *const contact = &peer->session.contact;
    const struct provider *const provider = contact->way.provider;
    *report = (weft_peer_report){
        .state = public_state(&peer->session),
        .links = contact->link != NULL,
        .epoch = contact->epoch,
        .rank = rank_of(peer),
    };
    LIST_EACH (node, &contact->companions)
        report->links++;
    if (contact->dial)
        report->links += dial_count_links(contact->dial, LINK_DIALLING);
    carrier_count_bytes(contact, &report->bytes_sent, &report->bytes_received);
    memcpy(report->guid, contact->guid.bytes, sizeof report->guid);
    memcpy(report->host, contact->host, sizeof report->host);
    if (!provider)
        return;
    struct text text = text_in(report->provider, sizeof report->provider);
    text_add(&text, "%s", provider->calls.name);
    text = text_in(report->path, sizeof report->path);
    if (contact->link || contact->way.phrase)
        text_add(&text, "%s",
                 contact->link ? link_phrase(contact->link).text : contact->way.phrase);
    text = text_in(report->passed_over, sizeof report->passed_over);
    providers_passed_over(provider->path, provider, contact->providers, contact->trial_failure,
                          &text);
}
