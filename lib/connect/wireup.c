/* Taking a new link through the handshake, at little cost while it is not authenticated. */
#include "connect/wireup.h"

#include <sodium.h>

static struct wireup *wireup_at(struct list *node)
{
    return CONTAINER_OF(node, struct wireup, node);
}

static struct connection *claimed_by(const struct wireup *wireup)
{
    return connection_find_open(wireup->connector, &wireup->handshake.claimed);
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

static bool claims(const struct wireup *wireup, const struct guid *guid)
{
    return guid_compare(&wireup->handshake.claimed, guid) == 0;
}

/* An accepted link whose hello has been answered, and whose initiator is not let in yet. */
static bool is_answered(const struct wireup *wireup)
{
    return wireup->state == WIREUP_AWAITS_FINISHED || wireup->state == WIREUP_HOLDS_WELCOME;
}

static void release_hellos(struct connector *connector, const struct guid *guid)
{
    LIST_EACH (node, &connector->incoming)
        if (wireup_at(node)->state == WIREUP_HOLDS_HELLO && claims(wireup_at(node), guid))
            set_timer(connector, &wireup_at(node)->timer, 0);
}

void wireup_end(struct wireup *wireup)
{
    struct connector *const connector = wireup->connector;
    if (wireup->attempt)
        release_hellos(connector, &wireup->handshake.guid);
    if (wireup->link)
        link_close(wireup->link, false);
    if (wireup->offered)
        link_close(wireup->offered, false);
    if (wireup->attempt)
        wireup->attempt->wireup = NULL;
    else
        connector->counters.handshakes--;
    tls_end(&wireup->handshake.tls);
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
    const struct connection *const connection =
        wireup->attempt ? connection_of(wireup) : claimed_by(wireup);
    wireup_end(wireup);
    if (wireup->attempt)
        attempt_failed(wireup->attempt, error);
    else
        wireup->connector->counters.strays +=
            guid_is_blank(&wireup->handshake.guid) && error != EALREADY;
    /* Our own race to this peer may have been waiting for this link. */
    if (connection && connection->race)
        race_wake(connection->race);
}

void wireup_fail_refused(struct wireup *wireup, const struct refusal *refusal)
{
    wireup_fail(wireup, 0);
    if (wireup->attempt) {
        wireup->attempt->refusal = *refusal;
        wireup->attempt->garbled += refusal->reason == REFUSAL_GARBLED;
    }
}

void wireups_end_incoming(struct connector *connector, const struct guid *guid)
{
    LIST_EACH (node, &connector->incoming)
        if (!guid || claims(wireup_at(node), guid))
            wireup_fail(wireup_at(node), EALREADY);
}

bool wireup_is_incoming_from(const struct connector *connector, const struct guid *guid,
                             bool proved)
{
    LIST_EACH (node, &connector->incoming) {
        const struct wireup *const wireup = wireup_at(node);
        if ((wireup->state == WIREUP_AUTHENTICATED || (is_answered(wireup) && !proved)) &&
            wireup->purpose == PURPOSE_PRIMARY && claims(wireup, guid))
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

static void on_down(struct link *link, int error)
{
    wireup_fail(link_owner(link), error);
}

static void plan_check(struct wireup *wireup, uint64_t now)
{
    wireup->due = MIN(wireup->deadline, now + STOP_CHECK_INTERVAL);
    set_timer(wireup->connector, &wireup->timer, wireup->due);
}

static void wait_for(struct wireup *wireup, uint64_t duration)
{
    const uint64_t now = clock_now();
    wireup->deadline = now + duration;
    stop_timer(wireup->connector, &wireup->timer);
    plan_check(wireup, now);
}

void wireup_extend(struct wireup *wireup)
{
    wait_for(wireup, wireup->connector->base->settings.handshake_timeout);
}

/* ---- Both sides of the handshake ---- */

/* This side's part of the handshake. Also sets the wireup's `resumes` and `probe_mtu`. */
static struct parameters own_parameters(struct wireup *wireup)
{
    const struct connection *const connection = connection_of(wireup);
    struct parameters parameters = {
        .eager_limit = (uint32_t)wireup->connector->base->settings.eager_limit,
        .sessions_ended = wireup->connector->ended_sessions.count,
        .purpose = wireup->purpose,
        .process = wireup->connector->process,
        .plain = wireup->connector->base->settings.encryption == ENCRYPTION_OFF,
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

static void on_ready(struct link *link)
{
    selection_begin(link_owner(link));
}

static void authenticate(struct wireup *wireup)
{
    static const struct link_handlers handlers = {
        .head_max = HEAD_MAX, .up = on_ready, .down = on_down, .frame = selection_on_frame};
    const bool both_off = wireup->handshake.parameters.plain &&
                          wireup->connector->base->settings.encryption == ENCRYPTION_OFF;
    if (both_off || link_is_memory(wireup->link))
        link_allow_plain(wireup->link);
    wireup->state = WIREUP_AUTHENTICATED;
    link_set_owner(wireup->link, &handlers, wireup);
    if (link_authenticated(wireup->link))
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

static void answer_hello(struct wireup *wireup)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    const struct refusal refusal = hello_answer(&wireup->handshake, &out);
    wireup_extend(wireup);
    if (refusal.reason != REFUSAL_NONE) {
        wireup_refuse(wireup, &refusal);
        return;
    }
    wireup->state = WIREUP_AWAITS_FINISHED;
    wireup->answered_at = clock_now();
    link_post(wireup->link, head, out.length);
}

/* When hellos cross, the lower GUID's is answered first, so that the pair pays for one handshake.
 */
static bool must_hold_hello(const struct wireup *wireup, uint64_t now)
{
    const struct connection *const connection = claimed_by(wireup);
    return connection && connection->race && race_has_sent_hello(connection->race, now) &&
           guid_compare(&wireup->connector->identity.guid, &connection->guid) < 0;
}

static bool repeats_pending_hello(const struct wireup *wireup)
{
    const struct handshake *const own = &wireup->handshake;
    LIST_EACH (node, &wireup->connector->incoming)
        if (wireup_at(node) != wireup && claims(wireup_at(node), &own->claimed) &&
            memcmp(wireup_at(node)->handshake.client_hello, own->client_hello, TLS_FLIGHT_MAX) == 0)
            return true;
    return false;
}

static void on_hello(struct wireup *wireup, const uint8_t *hello, size_t length)
{
    const struct refusal refusal = hello_read(&wireup->handshake, hello, length);
    if (refusal.reason != REFUSAL_NONE) {
        wireup_refuse(wireup, &refusal);
    } else if (repeats_pending_hello(wireup)) {
        wireup_fail(wireup, EPROTO);
    } else if (must_hold_hello(wireup, clock_now())) {
        wireup->state = WIREUP_HOLDS_HELLO;
        wait_for(wireup, REPLY_TIMEOUT);
    } else {
        answer_hello(wireup);
    }
}

static void send_welcome(struct wireup *wireup)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct parameters ours = own_parameters(wireup);
    /* An epoch with no session tells the initiator that its session has ended here. */
    if (ours.session == 0 && session_has_ended(wireup, wireup->handshake.parameters.session))
        ours.epoch = 1;
    welcome_write(&wireup->handshake, &ours, &out);
    /* Our own race has waited for this link, in vain if it is for another purpose. */
    if (connection_of(wireup) && connection_of(wireup)->race)
        race_wake(connection_of(wireup)->race);
    const bool attaches = wireup->purpose == PURPOSE_PRIMARY && may_choose(wireup) &&
                          !link_awaits_proof(wireup->link);
    (attaches ? link_post_more : link_post)(wireup->link, head, out.length);
    if (wireup->state != WIREUP_ENDED)
        authenticate(wireup);
}

/* An initiator that must wait is held, since a refusal would cost it another handshake. After a
 * while it is refused all the same, so that it learns why before its handshake times out. */
static void answer_finished(struct wireup *wireup, uint64_t now)
{
    const struct refusal refusal =
        selection_is_current(connection_of(wireup), wireup->purpose, &wireup->handshake.parameters)
            ? admission_decide(wireup)
            : (struct refusal){REFUSAL_BUSY};
    const uint64_t timeout = wireup->connector->base->settings.handshake_timeout;
    const uint64_t until = wireup->answered_at + MIN(REPLY_TIMEOUT, timeout / 2);
    const bool for_launcher = refusal.reason == REFUSAL_BUSY && *refusal.text;
    if ((for_launcher || refusal.reason == REFUSAL_WAIT) && now < until) {
        /* Nothing announces the launcher's answer. */
        wireup->state = WIREUP_HOLDS_WELCOME;
        wireup->kept_waiting = !for_launcher;
        set_timer(wireup->connector, &wireup->timer,
                  for_launcher ? next_poll(wireup->answered_at, now) : until);
        return;
    }
    if (wireup->state == WIREUP_HOLDS_WELCOME)
        wireup_extend(wireup);
    if (refusal.reason == REFUSAL_NONE)
        send_welcome(wireup);
    else
        wireup_refuse(wireup, &refusal);
}

static void on_finished(struct wireup *wireup, const uint8_t *finished, size_t length)
{
    const struct refusal refusal = finished_read(&wireup->handshake, finished, length);
    if (refusal.reason != REFUSAL_GARBLED)
        link_encrypt(wireup->link, &wireup->handshake.tls);
    if (refusal.reason != REFUSAL_NONE) {
        wireup_refuse(wireup, &refusal);
        return;
    }
    wireup->purpose = wireup->handshake.parameters.purpose;
    answer_finished(wireup, clock_now());
}

/* ---- The initiator ---- */

static void on_up(struct link *link)
{
    struct wireup *const wireup = link_owner(link);
    if (wireup->state != WIREUP_CONNECTING)
        return;
    struct race *const race = wireup->attempt->race;
    const struct connection *const connection = race->connection;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    if (race_defers_to_peer(race, clock_now())) {
        wireup_fail(wireup, EAGAIN);
        return;
    }
    wireup->handshake.guid = connection->guid;
    if (!hello_write(&wireup->handshake,
                     connection->address ? address_secret(connection->address) : NULL, &out)) {
        wireup_fail(wireup, ENOMEM);
        return;
    }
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

static void send_finished(struct wireup *wireup, struct writer *out)
{
    struct attempt *const attempt = wireup->attempt;
    const struct parameters ours = own_parameters(wireup);
    struct address own;
    connector_address(wireup->connector, &own);
    if (!finished_write(&wireup->handshake, &ours, &own, out)) {
        wireup_fail(wireup, ENOMEM);
        return;
    }
    wireup->state = WIREUP_AWAITS_WELCOME;
    attempt->stage = STAGE_AUTHENTICATED;
    wireup_extend(wireup);
    race_wake(attempt->race);
    link_post(wireup->link, out->bytes, out->length);
    if (wireup->state != WIREUP_ENDED)
        link_encrypt(wireup->link, &wireup->handshake.tls);
}

/* A server that showed its GUID, but never had a session with us, has been replaced by another. */
static void forget_earlier_server(struct race *race)
{
    struct connection *const connection = race->connection;
    if (!connection->server || connection->address || race_resumes(race) ||
        race_count_tries(race, STAGE_HELLO_SENT) > 0 || race->local.wireup)
        return;
    connection_forget_guid(connection);
    race->local = (struct attempt){race, race->local.provider};
}

/* A name with other addresses too means another host, which shares one with us, as on a bridge. */
static bool names_only_this_host(const struct race *race)
{
    for (size_t i = 0; i < race->count; i++) {
        const ip_address *const remote = &race->attempts[i].route.remote;
        if (race->attempts[i].priority < PRIORITY_NO_ROUTE && !ip_is_loopback(remote) &&
            !interface_with_address(&race->connection->connector->interfaces, remote))
            return false;
    }
    return true;
}

/* A server may turn out to be a known peer, or this endpoint. Returns whether that has ended its
 * race, and otherwise may set a refusal. */
static bool recognize_server(struct wireup *wireup, struct refusal *refusal)
{
    struct connector *const connector = wireup->connector;
    struct connection *const connection = connection_of(wireup);
    const bool is_self = guid_compare(&wireup->handshake.guid, &connector->identity.guid) == 0;
    if (is_self && !names_only_this_host(wireup->attempt->race)) {
        refusal->reason = REFUSAL_WRONG_PEER;
        return false;
    }
    struct connection *const known =
        connector->up->find(connector->sessions, &wireup->handshake.guid);
    if (known) {
        refusal->reason = REFUSAL_BUSY;
        return connector->up->merge(connection->session, known);
    }
    if (is_self)
        connection_become_self(connection);
    return is_self;
}

static void on_hello_ack(struct wireup *wireup, const uint8_t *ack, size_t length)
{
    struct attempt *const local = &wireup->attempt->race->local;
    struct connection *const connection = connection_of(wireup);
    const bool of_server = guid_is_blank(&connection->guid);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    /* Another try of this race may have found the server's GUID meanwhile. */
    wireup->handshake.guid = connection->guid;
    struct refusal refusal = hello_ack_read(&wireup->handshake, ack, length, &out);
    if (of_server && refusal.reason == REFUSAL_NONE && recognize_server(wireup, &refusal))
        return;
    if (refusal.reason != REFUSAL_NONE) {
        wireup_fail_refused(wireup, &refusal);
        if (refusal.reason == REFUSAL_WRONG_PEER)
            forget_earlier_server(wireup->attempt->race);
        return;
    }
    connection_set_guid(connection, &wireup->handshake.guid);
    /* Shared memory needs the GUID, which a server has only now shown. */
    if (of_server && local->provider)
        attempt_step(local, clock_now());
    if (of_server && local->wireup)
        wireup_fail(wireup, EALREADY);
    else
        send_finished(wireup, &out);
}

static void on_welcome(struct wireup *wireup, const uint8_t *head, size_t length)
{
    const struct refusal refusal = welcome_read(&wireup->handshake, head, length);
    if (refusal.reason == REFUSAL_NONE)
        authenticate(wireup);
    else
        wireup_fail_refused(wireup, &refusal);
}

/* ---- Starting ---- */

static void on_frame(struct link *link, const uint8_t *head, size_t length)
{
    struct wireup *const wireup = link_owner(link);
    if (wireup->state == WIREUP_AWAITS_HELLO)
        on_hello(wireup, head, length);
    else if (wireup->state == WIREUP_AWAITS_HELLO_ACK)
        on_hello_ack(wireup, head, length);
    else if (wireup->state == WIREUP_AWAITS_FINISHED)
        on_finished(wireup, head, length);
    else if (wireup->state == WIREUP_AWAITS_WELCOME)
        on_welcome(wireup, head, length);
    else
        wireup_fail(wireup, EPROTO);
}

static void on_timer(struct timer *timer, uint64_t now)
{
    struct wireup *const wireup = CONTAINER_OF(timer, struct wireup, timer);
    const bool holds = wireup->state == WIREUP_HOLDS_HELLO;
    wireup->deadline += time_stopped(wireup->due, now);
    if (wireup->state == WIREUP_HOLDS_WELCOME)
        answer_finished(wireup, now);
    else if (now < wireup->deadline && (!holds || must_hold_hello(wireup, now)))
        plan_check(wireup, now);
    else if (holds)
        answer_hello(wireup);
    else
        wireup_fail(wireup, ETIMEDOUT);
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
    wireup->handshake.self = &connector->identity;
    wireup->handshake.hands_over = link_awaits_proof(link);
    wireup->handshake.sealer = providers_sealer(connector->providers);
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

/* Closes the oldest link that has proved nothing, so that a flood cannot lock peers out. A hello
 * may be a replay, so a link that has sent one keeps its place only for ATTEMPT_DELAY. */
static bool make_room(struct connector *connector)
{
    if (connector->counters.handshakes < connector->base->settings.max_handshakes &&
        eviction_admits(connector))
        return true;
    const uint64_t now = clock_now();
    struct wireup *loser = NULL;
    LIST_EACH (node, &connector->incoming) {
        struct wireup *const wireup = wireup_at(node);
        if (is_answered(wireup)) {
            loser = !loser && now >= wireup->answered_at + ATTEMPT_DELAY ? wireup : loser;
        } else if (guid_is_blank(&wireup->handshake.guid)) {
            loser = wireup;
            break;
        }
    }
    /* After a bare hang-up it would count the time towards connect_timeout. */
    if (loser && loser->state == WIREUP_HOLDS_WELCOME && loser->kept_waiting)
        wireup_refuse(loser, &(struct refusal){REFUSAL_WAIT});
    if (loser)
        wireup_fail(loser, EMFILE);
    return loser != NULL;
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
