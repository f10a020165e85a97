/* What becomes of an authenticated link. The lower GUID probes it if need be, offers RDMA over it,
 * and attaches the session to the best link that works. The higher GUID answers. */
#include "connect/wireup.h"

/* BACKLOG_MAX bounds the unsent echoes, in case a peer sends probes and never reads. */
enum { PROBE_SIZE = 12000, BACKLOG_MAX = 8 * PROBE_SIZE };

bool selection_is_current(const struct connection *connection, enum purpose purpose,
                          const struct parameters *parameters)
{
    if (!connection || !connection->link || purpose == PURPOSE_REQUEST)
        return purpose != PURPOSE_RAIL;
    /* A peer that knows of our link and still asks for one has lost its end. */
    return parameters->session == connection->session_id &&
           (purpose == PURPOSE_PRIMARY ? parameters->epoch >= connection->epoch
                                       : parameters->epoch == connection->epoch);
}

static void post_zeros(struct link *link, enum control_frame kind, size_t length)
{
    uint8_t head[PROBE_SIZE] = {0};
    struct writer out = frame_begin(head, sizeof head, kind);
    out.length = length;
    frame_end(&out, 0);
    link_post(link, head, length);
}

void selection_probe(struct link *link)
{
    post_zeros(link, FRAME_PROBE, PROBE_SIZE);
}

/* After REFUSAL_GONE the peer ends its old session, so the initiator tries again. */
static void refuse(struct wireup *wireup, const struct refusal *refusal)
{
    wireup_refuse(wireup, refusal);
    if (wireup->attempt)
        wireup_fail_refused(
            wireup, refusal->reason == REFUSAL_GONE ? &(struct refusal){REFUSAL_BUSY} : refusal);
}

static void end_forgotten_session(const struct connection *connection)
{
    char why[3 * sizeof(struct phrase)];
    snprintf(why, sizeof why,
             "lost %s: it has aborted this endpoint, removed it, or given it up in an outage. Look "
             "at its output. After an outage, raise peer_timeout.",
             name_of(connection).text);
    connection->connector->up->unreachable(connection->session, WEFT_ERR_PEER_LOST, why);
}

/* An attach ends only the rivals that have shown their GUID. Another may arrive even after the
 * session's link has gone, with parameters from before the session began. The peer tries again. */
static bool may_be_stale(const struct wireup *wireup)
{
    const struct connection *const known =
        connection_find(wireup->connector, &wireup->handshake.guid);
    return wireup->predates_close && wireup->handshake.parameters.epoch == 0 && known &&
           status_of(known).heard_epoch != 0;
}

/* Ends the wireup unless both sides mean the same session. A peer that missed our first attach
 * knows of none yet. */
static bool check_session(struct wireup *wireup)
{
    const struct connection *const connection = connection_of(wireup);
    const struct parameters *const theirs = &wireup->handshake.parameters;
    const bool same = theirs->session == (connection ? connection->session_id : 0);
    if (may_be_stale(wireup) || !selection_is_current(connection, wireup->purpose, theirs)) {
        wireup_fail(wireup, EALREADY);
    } else if (!same && theirs->session != 0) {
        refuse(wireup, &(struct refusal){REFUSAL_GONE});
    } else if (!same && (status_of(connection).heard_epoch != 0 || theirs->epoch != 0)) {
        wireup_fail(wireup, EALREADY);
        end_forgotten_session(connection);
    } else {
        return true;
    }
    return false;
}

void selection_begin(struct wireup *wireup)
{
    struct connector *const connector = wireup->connector;
    const struct settings *const settings = &connector->base->settings;
    struct attempt *const attempt = wireup->attempt;
    if (!attempt && link_provider(wireup->link) != connector->relay)
        connect_back_on_incoming(connector, connection_of(wireup),
                                 &link_route(wireup->link)->remote);
    if (wireup->purpose == PURPOSE_REQUEST) {
        if (attempt) {
            attempt->race->phase = RACE_FINISHED;
            connect_back_deliver(attempt->race->connection, wireup->link);
        }
        return;
    }
    wireup->last_choice_at =
        clock_now() + MIN(settings->connect_timeout, settings->peer_timeout) / 4;
    wireup->probe_mtu |= wireup->handshake.parameters.probe_mtu;
    wireup->common =
        providers_in_common(connector->providers, wireup->handshake.parameters.providers);
    /* Only one side takes the next step: a rail's initiator, or else the lower GUID. */
    if (wireup->purpose == PURPOSE_RAIL ? !attempt : !may_choose(wireup) || !check_session(wireup))
        return;
    wireup->probing = wireup->purpose == PURPOSE_RAIL || wireup->probe_mtu;
    if (wireup->probing)
        selection_probe(wireup->link);
    else
        offers_continue(wireup);
}

/* ---- Attaching ---- */

/* Finds or makes the wireup's connection. Without one, the wireup ends. */
static struct connection *take_connection(struct wireup *wireup)
{
    struct connector *const connector = wireup->connector;
    struct connection *connection = connection_of(wireup);
    struct address address;
    if (!connection && admission_holds(wireup))
        connection = connector->up->accept(connector->sessions, &wireup->handshake.guid);
    if (!connection) {
        wireup_fail(wireup, EALREADY);
        return NULL;
    }
    connection_set_guid(connection, &wireup->handshake.guid);
    if (!connection->address && !connection->server &&
        initiator_address(&wireup->handshake, &address))
        connection_set_address(connection, &address);
    return connection;
}

/* Hands `chosen`, one of the wireup's two links, to the connection, and ends all rivals. */
static void attach(struct wireup *wireup, struct link *chosen, struct connection *connection,
                   const struct parameters *parameters)
{
    const struct attachment attachment = {
        .link = chosen,
        .monitor = chosen == wireup->link ? NULL : wireup->link,
        .parameters = parameters,
        .initiated = wireup->attempt != NULL,
        .choice = wireup->choice,
        .providers = wireup->common,
        .offer_failure = wireup->failure,
    };
    if (chosen == wireup->offered)
        wireup->offered = NULL;
    link_end_handshake(chosen);
    wireup->link = NULL;
    wireup_end(wireup);
    race_won(connection, wireup->attempt);
    wireups_end_incoming(wireup->connector, &connection->guid);
    connection_attach(connection, &attachment);
}

static void refuse_for_providers(struct wireup *wireup)
{
    const struct connector *const connector = wireup->connector;
    struct refusal refusal = {REFUSAL_PROVIDER};
    struct text text = text_in(refusal.text, sizeof refusal.text);
    char names[PROVIDER_NAMES_SIZE];
    providers_name(connector->providers, names, sizeof names);
    text_add(&text, "%s may use %s, and %s may use %s", connector->identity.host, names,
             wireup->handshake.parameters.host, wireup->handshake.parameters.providers);
    if (wireup->failure[0])
        text_add(&text, "; %s", wireup->failure);
    else if (connector->local && (wireup->common & provider_bit(connector->local)))
        text_add(&text, "; %s needs both on one host", provider_name(connector->local));
    refuse(wireup, &refusal);
}

static bool is_no_better(const struct wireup *wireup, const struct provider *provider)
{
    const struct connection *const connection = connection_of(wireup);
    if (!connection || !connection->link || wireup->purpose == PURPOSE_PRIMARY)
        return false;
    if (provider != connection->route.provider)
        return provider_bit(provider) > provider_bit(connection->route.provider);
    return wireup->purpose == PURPOSE_BETTER_PROVIDER &&
           (!wireup->offered || wireup->choice >= connection->route.choice);
}

void selection_finish(struct wireup *wireup)
{
    struct link *const chosen = wireup->offered ? wireup->offered : wireup->link;
    if (!check_session(wireup))
        return;
    if (is_no_better(wireup, link_provider(chosen))) {
        wireup_fail(wireup, EALREADY);
        return;
    }
    if (!(wireup->common & provider_bit(link_provider(chosen)))) {
        refuse_for_providers(wireup);
        return;
    }
    struct connection *const connection = take_connection(wireup);
    if (!connection)
        return;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct parameters parameters = wireup->handshake.parameters;
    struct writer out = frame_begin(head, sizeof head, FRAME_ATTACH);
    parameters.session =
        connection->session_id ? connection->session_id : session_id_choose(&parameters);
    parameters.epoch = MAX(parameters.epoch, connection->epoch) + 1;
    write_number(&out, parameters.session, 8);
    write_number(&out, parameters.epoch, 4);
    write_number(&out, status_of(connection).expected, 4);
    write_bytes(&out, wireup->failure, strlen(wireup->failure));
    frame_end(&out, 0);
    /* Attaching only queues the session's frames, so this one still goes first. */
    attach(wireup, chosen, connection, &parameters);
    link_post_more(chosen, head, out.length);
}

static void on_attach(struct wireup *wireup, struct link *chosen, struct reader body)
{
    const struct connection *const known = connection_of(wireup);
    struct parameters parameters = wireup->handshake.parameters;
    parameters.session = read_number(&body, 8);
    parameters.epoch = (uint32_t)read_number(&body, 4);
    parameters.resume = (uint32_t)read_number(&body, 4);
    copy_sentence(wireup->failure, sizeof wireup->failure, body.at, body.left);
    /* Since the handshake, the session may have ended here, or gone on to a later link. */
    const bool stale = !known || known->session_id == 0 ? parameters.resume != 0 || wireup->resumes
                                                        : parameters.session != known->session_id ||
                                                              parameters.epoch <= known->epoch;
    if (body.overrun || stale || parameters.session == 0 ||
        session_has_ended(wireup, parameters.session) ||
        !(wireup->common & provider_bit(link_provider(chosen)))) {
        wireup_fail(wireup, EALREADY);
        return;
    }
    struct connection *const connection = take_connection(wireup);
    if (connection)
        attach(wireup, chosen, connection, &parameters);
}

static void join_as_rail(struct wireup *wireup)
{
    struct connection *const connection = connection_of(wireup);
    struct link *const link = wireup->link;
    if (!selection_is_current(connection, PURPOSE_RAIL, &wireup->handshake.parameters) ||
        link_provider(connection->link) != link_provider(link) || !rails_add(connection, link)) {
        wireup_fail(wireup, EALREADY);
        return;
    }
    link_end_handshake(link);
    wireup->link = NULL;
    wireup_end(wireup);
    if (wireup->attempt) {
        race_wake(wireup->attempt->race);
        post_zeros(link, FRAME_RAIL, FRAME_PREFIX);
    }
}

/* ---- Frames ---- */

static void on_echo(struct wireup *wireup)
{
    const bool was_probing = wireup->probing;
    wireup->probing = false;
    if (!was_probing)
        offers_start_timer(wireup);
    else if (wireup->purpose == PURPOSE_RAIL)
        join_as_rail(wireup);
    else
        offers_continue(wireup);
}

static void on_refusal(struct wireup *wireup, struct refusal refusal)
{
    const struct connection *const connection = connection_of(wireup);
    wireup_fail_refused(wireup, &refusal);
    if (refusal.reason == REFUSAL_GONE && connection && connection->session_id && wireup->resumes)
        end_forgotten_session(connection);
}

/* False for a frame that makes no sense on that link, or from that side. */
static bool take_frame(struct wireup *wireup, struct link *link, const uint8_t *head, size_t length)
{
    const uint8_t kind = frame_kind(head);
    const bool rail = wireup->purpose == PURPOSE_RAIL, own = link == wireup->link;
    const bool chooses = !rail && may_choose(wireup), follows = !rail && !chooses;
    if (kind == FRAME_PROBE && link_bytes(link)->sent + BACKLOG_MAX > link_bytes(link)->received)
        post_zeros(link, FRAME_ECHO, PROBE_SIZE);
    else if (kind == FRAME_ECHO && own)
        on_echo(wireup);
    else if (kind == FRAME_ECHO && chooses)
        selection_finish(wireup);
    else if (kind == FRAME_RAIL && rail && !wireup->attempt)
        join_as_rail(wireup);
    else if (kind == FRAME_ANSWER && own && chooses)
        offers_on_answer(wireup, frame_body(head, length));
    else if (kind == FRAME_OFFER && own && follows)
        offers_on_offer(wireup, frame_body(head, length));
    else if (kind == FRAME_ATTACH && follows)
        on_attach(wireup, link, frame_body(head, length));
    else if (kind == FRAME_REFUSAL && own && follows)
        on_refusal(wireup, refusal_read(head, length));
    else
        return false;
    return true;
}

void selection_on_frame(struct link *link, const uint8_t *head, size_t length)
{
    struct wireup *const wireup = link_owner(link);
    const bool usable = wireup->state == WIREUP_AUTHENTICATED && wireup->purpose != PURPOSE_REQUEST;
    if (frame_kind(head) == FRAME_CONNECT_BACK)
        connect_back_on_frame(wireup->connector, connection_of(wireup), frame_body(head, length));
    else if (!usable || !take_frame(wireup, link, head, length))
        link_fail(link, EPROTO);
}

/* The last frames of a failed offer may still be on their way when the TCP link has taken over. */
bool connection_control_frame(struct link *link, const uint8_t *head, size_t length)
{
    struct connection *const connection = link_owner(link);
    const uint8_t kind = frame_kind(head);
    if (kind == FRAME_ADDRESS)
        return renumber_on_frame(connection, frame_body(head, length));
    if (kind == FRAME_CONNECT_BACK)
        connect_back_on_frame(connection->connector, connection, frame_body(head, length));
    return kind == FRAME_CONNECT_BACK || kind == FRAME_ECHO || kind == FRAME_ANSWER;
}
