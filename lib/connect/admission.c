/* Whether an endpoint that has connected and proved its GUID may become a peer. */
#include "connect/wireup.h"

void connector_stop_accepting(struct connector *connector)
{
    connector->closing = true;
}

void connector_shut_down(struct connector *connector)
{
    connector->shut_down = true;
}

static const char *ask_acceptor(const struct wireup *wireup)
{
    const struct connector *const connector = wireup->connector;
    const struct parameters *const theirs = &wireup->handshake.parameters;
    weft_peer_report report = {.struct_size = sizeof report,
                               .state = WEFT_PEER_CONNECTING,
                               .rank = theirs->rank.known ? theirs->rank.number : WEFT_NO_RANK};
    memcpy(report.guid, wireup->handshake.guid.bytes, sizeof report.guid);
    memcpy(report.host, theirs->host, sizeof report.host);
    snprintf(report.provider, sizeof report.provider, "%s",
             provider_name(link_provider(wireup->link)));
    struct text path = text_in(report.path, sizeof report.path);
    text_add(&path, "%s", describe_link(connector, wireup->link).text);
    return connector->acceptor(&report, connector->acceptor_context);
}

void connector_review_newcomers(struct connector *connector)
{
    LIST_EACH (node, &connector->incoming) {
        struct wireup *const wireup = CONTAINER_OF(node, struct wireup, node);
        if (wireup->state == WIREUP_HOLDS_WELCOME)
            set_timer(connector, &wireup->timer, 0);
    }
}

/* A newcomer may have been admitted already, and not be a peer yet. */
void connector_set_acceptor(struct connector *connector, weft_acceptor *acceptor, void *context)
{
    connector->acceptor = acceptor;
    connector->acceptor_context = context;
    connector_review_newcomers(connector);
    LIST_EACH (node, &connector->incoming) {
        struct wireup *const wireup = CONTAINER_OF(node, struct wireup, node);
        if (acceptor && wireup->admitted && wireup->state == WIREUP_AUTHENTICATED)
            wireup->admitted = !ask_acceptor(wireup);
    }
}

struct refusal admission_decide(struct wireup *wireup)
{
    struct connector *const connector = wireup->connector;
    struct refusal refusal = {REFUSAL_NONE};
    if (connection_of(wireup))
        return refusal;
    const enum membership membership = directory_membership(wireup);
    if (membership == MEMBERSHIP_PENDING)
        return (struct refusal){REFUSAL_BUSY, .text = "its launcher has not told it of this rank"};
    if (membership == MEMBERSHIP_NONE && wireup->handshake.only_guid)
        return (struct refusal){REFUSAL_DECLINED,
                                .text = "that address is only for the job's ranks"};
    if (connection_of(wireup))
        return refusal;
    if (connector->closing && !connector->shut_down)
        return (struct refusal){REFUSAL_BUSY};
    /* Neither of these asks to become a peer. */
    if (wireup->purpose == PURPOSE_REQUEST ||
        session_has_ended(wireup, wireup->handshake.parameters.session))
        return refusal;
    const bool filters = connector->shut_down || connector->acceptor;
    if (filters && connector->up->find(connector->sessions, &wireup->handshake.guid))
        return refusal;
    const char *const why = connector->shut_down  ? "it is shutting down"
                            : connector->acceptor ? ask_acceptor(wireup)
                                                  : NULL;
    wireup->admitted = !why;
    if (why && !*why)
        return (struct refusal){REFUSAL_WAIT};
    if (why) {
        refusal.reason = REFUSAL_DECLINED;
        snprintf(refusal.text, sizeof refusal.text, "%s", why);
    }
    return refusal;
}

/* The peer that it was for may have been removed during the handshake. */
bool admission_holds(const struct wireup *wireup)
{
    const struct connector *const connector = wireup->connector;
    return !connector->closing && !connector->shut_down &&
           (wireup->admitted || !connector->acceptor);
}
