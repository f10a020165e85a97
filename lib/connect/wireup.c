/* Taking a new link through the handshake, at little cost while it is not authenticated. */
#include "connect/wireup.h"

#include <sodium.h>

static struct wireup *wireup_at(struct list *node)
{
    return CONTAINER_OF(node, struct wireup, node);
}

/* ---- Ending ---- */

static void free_ended(struct timer *timer, uint64_t now)
{
    (void)now;
    struct connector *const connector = CONTAINER_OF(timer, struct connector, free_timer);
    while (!list_empty(&connector->ended_wireups)) {
        struct wireup *const wireup = wireup_at(list_shift(&connector->ended_wireups));
        sodium_memzero(wireup, sizeof *wireup);
        pool_release(&connector->base->pool, wireup, sizeof *wireup);
    }
}

void wireup_end(struct wireup *wireup)
{
    struct connector *const connector = wireup->connector;
    if (wireup->link)
        link_close(wireup->link, false);
    if (wireup->offered)
        link_close(wireup->offered, false);
    if (wireup->attempt)
        wireup->attempt->wireup = NULL;
    else
        connector->counters.handshakes--;
    wireup->state = WIREUP_ENDED;
    stop_timer(connector, &wireup->timer);
    stop_timer(connector, &wireup->offer_timer);
    list_remove(&wireup->node);
    list_append(&connector->ended_wireups, &wireup->node);
    set_timer(connector, &connector->free_timer, 0);
}

void wireup_fail(struct wireup *wireup, int error)
{
    if (wireup->state == WIREUP_ENDED)
        return;
    const struct connection *const connection = connection_of(wireup);
    const bool stray =
        guid_is_blank(&wireup->handshake.guid) || wireup->state == WIREUP_AWAITS_FINISHED;
    wireup_end(wireup);
    if (wireup->attempt)
        attempt_failed(wireup->attempt, error);
    else
        wireup->connector->counters.strays += stray;
    /* Our own race to this peer may have been waiting for this link. */
    if (connection && connection->race)
        race_wake(connection->race);
}

void wireup_fail_refused(struct wireup *wireup, const struct refusal *refusal)
{
    wireup_fail(wireup, 0);
    if (wireup->attempt)
        wireup->attempt->refusal = *refusal;
}

void wireups_end_incoming(struct connector *connector, const struct guid *guid)
{
    LIST_EACH (node, &connector->incoming)
        if (!guid || guid_compare(&wireup_at(node)->handshake.guid, guid) == 0)
            wireup_fail(wireup_at(node), EALREADY);
}

bool wireup_is_incoming_from(const struct connector *connector, const struct guid *guid)
{
    LIST_EACH (node, &connector->incoming) {
        const struct wireup *const wireup = wireup_at(node);
        if ((wireup->state == WIREUP_AWAITS_FINISHED || wireup->state == WIREUP_AUTHENTICATED) &&
            wireup->purpose == PURPOSE_PRIMARY && guid_compare(&wireup->handshake.guid, guid) == 0)
            return true;
    }
    return false;
}

void wireups_init(struct connector *connector)
{
    list_init(&connector->incoming);
    list_init(&connector->ended_wireups);
    timer_init(&connector->free_timer, free_ended);
}

void wireups_close(struct connector *connector)
{
    wireups_end_incoming(connector, NULL);
    free_ended(&connector->free_timer, 0);
}

static void on_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    wireup_fail(CONTAINER_OF(timer, struct wireup, timer), ETIMEDOUT);
}

static void on_down(struct link *link, int error)
{
    wireup_fail(link_owner(link), error);
}

void wireup_extend(struct wireup *wireup)
{
    const struct connector *const connector = wireup->connector;
    stop_timer(connector, &wireup->timer);
    set_timer(connector, &wireup->timer, clock_now() + connector->base->settings.handshake_timeout);
}

/* ---- Both sides of the handshake ---- */

/* This side's part of the handshake. Also sets the wireup's `resumes` and `probe_mtu`. */
static struct parameters own_parameters(struct wireup *wireup)
{
    const struct connection *const connection = connection_of(wireup);
    struct parameters parameters = {
        .eager_limit = (uint32_t)wireup->connector->base->settings.eager_limit,
        .purpose = wireup->purpose,
        .process = wireup->connector->process,
    };
    providers_name(wireup->connector->providers, parameters.providers, PROVIDER_NAMES_SIZE);
    if (connection) {
        parameters.session = connection->session_id;
        parameters.epoch = connection->epoch;
        parameters.resume = status_of(connection).expected;
        wireup->resumes = connection->session_id != 0;
        wireup->probe_mtu = parameters.probe_mtu =
            connection->error == ETIMEDOUT || wireup->purpose == PURPOSE_BETTER_ROUTE ||
            (wireup->purpose == PURPOSE_BETTER_PROVIDER && is_relayed(connection));
    }
    return parameters;
}

/* The key agreement is most of a handshake's cost, and a pair of GUIDs needs only one. So the
 * connection keeps the key for later handshakes. */
static void share_key(struct wireup *wireup)
{
    struct connection *const connection = connection_of(wireup);
    struct handshake *const handshake = &wireup->handshake;
    if (!connection || guid_is_blank(&connection->guid))
        return;
    if (sodium_is_zero(handshake->shared_key, KEY_SIZE))
        memcpy(handshake->shared_key, connection->shared_key, KEY_SIZE);
    else
        memcpy(connection->shared_key, handshake->shared_key, KEY_SIZE);
}

static void authenticate(struct wireup *wireup)
{
    static const struct link_handlers handlers = {
        .head_max = HEAD_MAX, .down = on_down, .frame = selection_on_frame};
    wireup->state = WIREUP_AUTHENTICATED;
    link_set_owner(wireup->link, &handlers, wireup);
    selection_begin(wireup);
}

/* ---- The acceptor ---- */

void wireup_refuse(struct wireup *wireup, const struct refusal *refusal)
{
    struct connector *const connector = wireup->connector;
    const struct phrase link = describe_link(connector, wireup->link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    LOG(connector->base, DEBUG, "refused a hello from %s, for reason %d", link.text,
        refusal->reason);
    /* Not a warning, since anybody on the network could cause it. */
    if (refusal->reason == REFUSAL_VERSION)
        LOG(connector->base, INFO,
            "%s speaks wire versions %u to %u, and this weft speaks version %u", link.text,
            refusal->oldest, refusal->newest, WIRE_VERSION);
    connector->counters.wrong_keys += refusal->reason == REFUSAL_KEY;
    if (refusal->reason == REFUSAL_GARBLED) {
        wireup_fail(wireup, EPROTO);
        return;
    }
    wireup->state = WIREUP_REFUSING;
    refusal_write(refusal, &out);
    link_post(wireup->link, head, out.length);
}

static enum refusal_reason answer_hello(struct wireup *wireup, struct writer *out)
{
    struct connector *const connector = wireup->connector;
    const struct parameters *const theirs = &wireup->handshake.parameters;
    const struct connection *const connection = connection_of(wireup);
    wireup->purpose = theirs->purpose;
    struct parameters ours = own_parameters(wireup);
    /* An epoch with no session tells the initiator that its session has ended here. */
    if (ours.session == 0 && session_has_ended(connector, theirs->session))
        ours.epoch = 1;
    if (!selection_is_current(connection, ours.purpose, theirs) ||
        (!connection && connector->closing))
        return REFUSAL_BUSY;
    share_key(wireup);
    if (!hello_ack_write(&wireup->handshake, &connector->identity, &ours, out))
        return REFUSAL_GARBLED;
    share_key(wireup);
    return REFUSAL_NONE;
}

static void on_hello(struct wireup *wireup, const uint8_t *hello, size_t length)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct refusal refusal =
        hello_read(&wireup->handshake, &wireup->connector->identity, hello, length);
    if (refusal.reason == REFUSAL_NONE)
        refusal.reason = answer_hello(wireup, &out);
    if (refusal.reason != REFUSAL_NONE) {
        wireup_refuse(wireup, &refusal);
        return;
    }
    wireup->state = WIREUP_AWAITS_FINISHED;
    link_post(wireup->link, head, out.length);
}

/* ---- The initiator ---- */

static void on_up(struct link *link)
{
    struct wireup *const wireup = link_owner(link);
    if (wireup->state != WIREUP_CONNECTING)
        return;
    const struct identity *const self = &wireup->connector->identity;
    struct race *const race = wireup->attempt->race;
    const struct connection *const connection = race->connection;
    const struct parameters ours = own_parameters(wireup);
    struct handshake *const handshake = &wireup->handshake;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    handshake->guid = connection->guid;
    handshake->by_key = !connection->address;
    memcpy(handshake->secret,
           connection->address ? address_secret(connection->address) : self->key_secret,
           SECRET_SIZE);
    hello_write(handshake, self, &ours, &out);
    wireup->state = WIREUP_AWAITS_HELLO_ACK;
    wireup->attempt->stage = STAGE_HELLO_SENT;
    /* A stopped peer's kernel keeps the hello for it, and the provider notices if that host goes
     * silent. So a local peer and a session's peer are waited for without a timeout. */
    if (race_resumes(race) || wireup->attempt == &race->local)
        stop_timer(wireup->connector, &wireup->timer);
    else
        wireup_extend(wireup);
    race_wake(race);
    link_post(link, head, out.length);
}

static void send_finished(struct wireup *wireup)
{
    struct handshake *const handshake = &wireup->handshake;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct address own;
    connector_address(wireup->connector, &own);
    handshake->address_length = address_encode(&own, handshake->address, sizeof handshake->address);
    finished_write(handshake, &out);
    link_post(wireup->link, head, out.length);
}

static void on_hello_ack(struct wireup *wireup, const uint8_t *head, size_t length)
{
    struct connector *const connector = wireup->connector;
    struct attempt *const attempt = wireup->attempt, *const local = &attempt->race->local;
    struct connection *const connection = connection_of(wireup);
    const bool of_server = guid_is_blank(&connection->guid);
    share_key(wireup);
    struct refusal refusal =
        frame_kind(head) == FRAME_REFUSAL
            ? refusal_read(head, length)
            : hello_ack_read(&wireup->handshake, &connector->identity, head, length);
    /* A server that is named by host:port may turn out to be a peer that was added by address. */
    if (of_server && refusal.reason == REFUSAL_NONE &&
        connector->up->find(connector->sessions, &wireup->handshake.guid))
        refusal.reason = REFUSAL_BUSY;
    if (refusal.reason != REFUSAL_NONE) {
        wireup_fail_refused(wireup, &refusal);
        return;
    }
    connection_set_guid(connection, &wireup->handshake.guid);
    share_key(wireup);
    /* Shared memory needs the GUID, which a server has only now shown. */
    if (of_server && local->provider)
        attempt_step(local, clock_now());
    if (of_server && local->wireup) {
        wireup_fail(wireup, EALREADY);
        return;
    }
    wireup_extend(wireup);
    send_finished(wireup);
    if (wireup->state == WIREUP_ENDED)
        return;
    attempt->stage = STAGE_AUTHENTICATED;
    race_wake(attempt->race);
    authenticate(wireup);
}

/* ---- Starting ---- */

static void on_frame(struct link *link, const uint8_t *head, size_t length)
{
    struct wireup *const wireup = link_owner(link);
    if (wireup->state == WIREUP_AWAITS_HELLO)
        on_hello(wireup, head, length);
    else if (wireup->state == WIREUP_AWAITS_HELLO_ACK)
        on_hello_ack(wireup, head, length);
    else if (wireup->state == WIREUP_AWAITS_FINISHED &&
             finished_read(&wireup->handshake, head, length))
        authenticate(wireup);
    else
        wireup_fail(wireup, EPROTO);
}

/* Without memory it closes the link, and returns NULL. */
static struct wireup *create(struct connector *connector, struct link *link,
                             enum wireup_state state)
{
    static const struct link_handlers handlers = {
        .head_max = HANDSHAKE_HEAD_MAX, .up = on_up, .down = on_down, .frame = on_frame};
    struct wireup *const wireup = pool_allocate(&connector->base->pool, sizeof *wireup);
    if (!wireup) {
        link_close(link, true);
        return NULL;
    }
    *wireup = (struct wireup){connector, state, link};
    list_init(&wireup->node);
    timer_init(&wireup->timer, on_timer);
    timer_init(&wireup->offer_timer, offers_on_timer);
    link_set_owner(link, &handlers, wireup);
    return wireup;
}

int wireup_connect(struct attempt *attempt, uint64_t deadline)
{
    struct connector *const connector = connector_of(attempt);
    const enum purpose purpose = attempt->race->purpose;
    int error;
    struct link *const link = link_connect(attempt->provider, &attempt->route, &error);
    struct wireup *const wireup = link ? create(connector, link, WIREUP_CONNECTING) : NULL;
    if (!wireup)
        return link ? ENOMEM : error;
    wireup->attempt = attempt;
    wireup->purpose = purpose == PURPOSE_CONNECT_BACK ? PURPOSE_PRIMARY : purpose;
    attempt->wireup = wireup;
    link_route(wireup->link)->device = attempt->device;
    set_timer(connector, &wireup->timer, deadline);
    return 0;
}

/* Closes the oldest link that has not proved the secret, so that a flood cannot lock peers out. */
static bool make_room(struct connector *connector)
{
    if (connector->counters.handshakes < connector->base->settings.max_handshakes &&
        eviction_admits(connector))
        return true;
    LIST_EACH (node, &connector->incoming) {
        if (guid_is_blank(&wireup_at(node)->handshake.guid)) {
            wireup_fail(wireup_at(node), EMFILE);
            return true;
        }
    }
    return false;
}

bool wireup_accept(void *owner, struct provider *provider, struct weft_link *handle,
                   const struct weft_route *route)
{
    struct connector *const connector = owner;
    connector->counters.accepts++;
    struct link *const link = make_room(connector) ? link_accept(provider, handle, route) : NULL;
    struct wireup *const wireup = link ? create(connector, link, WIREUP_AWAITS_HELLO) : NULL;
    if (!wireup)
        return link != NULL;
    const struct interface *const own =
        interface_with_address(&connector->interfaces, &route->local);
    if (own)
        link_route(wireup->link)->device = own->index;
    list_append(&connector->incoming, &wireup->node);
    connector->counters.handshakes++;
    wireup_extend(wireup);
    return true;
}
