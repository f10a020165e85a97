/* The words for a race that failed: what was tried, what happened, and what to do. */
#include "connect/race.h"

enum { LINES_MAX = 16 };
#define KEPT_WAITING "it keeps this endpoint waiting, since its program has not added it"

/* What an attempt suggests doing, the most specific last. */
enum cure {
    CURE_SHARE_NETWORK,
    CURE_SELECT,
    CURE_CHECK_ALIVE,
    CURE_CHECK_LOOPBACK,
    CURE_CHECK_REJECTED,
    CURE_OPEN_PORTS,
    CURE_CHECK_GATEWAY,
    CURE_CHECK_PEERS_GATEWAY,
    CURE_CHECK_STOPPED,
    CURE_MTU,
    CURE_TRY_AGAIN,
    CURE_ASK_OPERATOR,
    CURE_MORE_DESCRIPTORS,
    CURE_PROVIDERS,
    CURE_UPGRADE,
    CURE_SAME_KEY,
    CURE_OWN_KEY,
    CURE_SET_KEY,
};

static const char *const cures[] = {
    [CURE_SHARE_NETWORK] = "The two hosts need a network in common; check their routes, and "
                           "if_include and if_exclude on both. Behind NAT, set WEFT_ADVERTISE on "
                           "the peer to an address that leads to it, or WEFT_GATEWAY on both.",
    [CURE_SELECT] =
        "Add an interface that leads there to if_include, or take it out of if_exclude.",
    [CURE_CHECK_ALIVE] = "Check that the peer is still running, and has not been restarted.",
    [CURE_CHECK_LOOPBACK] =
        "Check that the peer is still running, and has not been restarted. If it is on another "
        "host, it must listen on more than loopback: give it a WEFT_IF_INCLUDE that names a "
        "network. "
        "A job that `weft run` starts on one host needs that too.",
    [CURE_CHECK_REJECTED] =
        "Check that the peer is still running, and has not been restarted. If a firewall or NAT "
        "rejects connections, set WEFT_ADVERTISE on the peer to an address that leads to it, or "
        "WEFT_GATEWAY on both.",
    [CURE_OPEN_PORTS] = "Open the ports between the hosts, or set WEFT_PORTS to a range that is "
                        "open, or WEFT_GATEWAY to a `weft gateway` that both can reach. Raise "
                        "connect_timeout if the network is just slow to come up.",
    [CURE_CHECK_GATEWAY] = "Check that `weft gateway` runs where WEFT_GATEWAY says and is not "
                           "stopped, and any tunnel to it.",
    [CURE_CHECK_PEERS_GATEWAY] = "Check that the peer is still running, and that its WEFT_GATEWAY "
                                 "leads to the same gateway or to one that this host can reach.",
    [CURE_CHECK_STOPPED] = "Check whether the peer is stopped or overloaded, or computes with "
                           "keeper=off; raise connect_timeout to wait longer.",
    [CURE_TRY_AGAIN] = "Check that it is not closing, and try again.",
    [CURE_ASK_OPERATOR] = "Try again later, or ask whoever runs it.",
    [CURE_MORE_DESCRIPTORS] = "Raise the limit on descriptors with `ulimit -n`.",
    [CURE_MTU] = "Give both ends and all between them the same MTU, or let ICMP through.",
    [CURE_PROVIDERS] = "Mend that provider, or widen the setting providers on both sides.",
    [CURE_UPGRADE] = "Upgrade the older weft.",
    [CURE_SAME_KEY] = "Give both sides the same WEFT_KEY, and check that the port does not belong "
                      "to another job.",
    [CURE_OWN_KEY] = "Give both sides the same key. `weft run` replaces WEFT_KEY in its ranks, so "
                     "pass the server's to weft_open, as key=.",
    [CURE_SET_KEY] = "Start the server with the same WEFT_KEY as its clients, or add it by its "
                     "address instead of host:port.",
};

static enum cure explain_key(const struct attempt *attempt, struct text *text)
{
    const struct settings *const settings = &connector_of(attempt)->base->settings;
    if (*attempt->refusal.text) {
        text_add(text, "it answered, but has no key, so it admits nobody by host:port");
        return CURE_SET_KEY;
    }
    text_add(text, "wrong key: it answered, but does not accept ours");
    /* weft_join sets `listen` on its endpoint for the rendezvous, which does need that key. */
    const bool has_jobs_key = *launcher_exit_notice(settings) && !*settings->gateway &&
                              settings_source(settings, "key") == SOURCE_ENVIRONMENT &&
                              settings_source(settings, "listen") != SOURCE_LAUNCHER;
    return attempt->race->connection->server && has_jobs_key ? CURE_OWN_KEY : CURE_SAME_KEY;
}

static enum cure explain_refusal(const struct attempt *attempt, struct text *text)
{
    const struct refusal *const refusal = &attempt->refusal;
    const struct interface *const own =
        interface_with_address(&connector_of(attempt)->interfaces, &attempt->route.remote);
    switch (refusal->reason) {
    case REFUSAL_KEY:
        return explain_key(attempt, text);
    case REFUSAL_VERSION:
        text_add(text, "it speaks wire versions %u to %u, and this weft speaks version %u",
                 refusal->oldest, refusal->newest, WIRE_VERSION);
        return CURE_UPGRADE;
    case REFUSAL_FEATURE:
        text_add(text, "one side requires the feature %s, which the other lacks",
                 quoted(refusal->text).text);
        return CURE_UPGRADE;
    case REFUSAL_PROVIDER:
        text_add(text, "no provider serves both: %s", refusal->text);
        return CURE_PROVIDERS;
    case REFUSAL_DECLINED:
        text_add(text, "it does not accept this endpoint: %s", refusal->text);
        return CURE_ASK_OPERATOR;
    case REFUSAL_WAIT:
        text_add(text, KEPT_WAITING);
        return CURE_ASK_OPERATOR;
    case REFUSAL_GONE:
    case REFUSAL_BUSY:
        text_add(text, "%s",
                 *refusal->text ? refusal->text
                                : "it is closing, or has a session with this endpoint already");
        return *refusal->text ? CURE_ASK_OPERATOR : CURE_TRY_AGAIN;
    case REFUSAL_WRONG_PEER:
        text_add(text, "another process answered");
        if (own && !ip_is_loopback(&own->address))
            text_add(text, ": this host has that address too, on %s", own->name);
        return attempt->priority == PRIORITY_OWN_ADDRESS ? CURE_SHARE_NETWORK : CURE_CHECK_ALIVE;
    default:
        text_add(text, "something other than weft answered");
        return CURE_CHECK_ALIVE;
    }
}

static enum cure explain_silence(const struct attempt *attempt, struct text *text)
{
    const struct port_range range = connector_of(attempt)->base->settings.ports;
    const uint16_t port = ip_port(&attempt->route.remote);
    if (attempt->stage >= STAGE_HELLO_SENT) {
        text_add(text, "connected, but the handshake got no answer");
        return CURE_CHECK_STOPPED;
    }
    if (range.first <= port && port <= range.last && range.first < range.last)
        text_add(text, "no answer; a firewall may drop ports %u-%u", range.first, range.last);
    else
        text_add(text, "no answer; a firewall may drop port %u", port);
    return CURE_OPEN_PORTS;
}

/* NULL where the errno's own words will do. */
static const char *gateway_words(int error)
{
    switch (error) {
    case ENXIO:
        return "the gateway answers, but the peer is not connected to it";
    case ESRCH:
        return "the gateway has seen the peer's process end";
    case EKEYREJECTED:
        return "wrong key: the gateway does not accept ours";
    case EPROTO:
        return "something other than a gateway answered";
    case EDESTADDRREQ:
        return "the gateway's name does not resolve";
    case EAGAIN:
        return "the gateway has no room for more links";
    case ECONNREFUSED:
        return "refused: no gateway listens there";
    case ECONNRESET:
        return "it hung up, as a tunnel to nothing does";
    default:
        return error && error != ETIMEDOUT ? NULL : "no answer";
    }
}

static enum cure explain_gateway(const struct attempt *attempt, struct text *text)
{
    const int error = attempt->error;
    const char *const words = *attempt->refusal.text ? attempt->refusal.text : gateway_words(error);
    text_add(text, "%s", words ? words : errno_phrase(error).text);
    if (error == EKEYREJECTED || error == EPROTONOSUPPORT)
        return error == EKEYREJECTED ? CURE_SAME_KEY : CURE_UPGRADE;
    return error == ENXIO || error == ESRCH ? CURE_CHECK_PEERS_GATEWAY : CURE_CHECK_GATEWAY;
}

static enum cure explain(const struct attempt *attempt, struct text *text)
{
    /* The routes are in order, so this means that none leads to another host. */
    const bool only_own = attempt->race->attempts[0].priority == PRIORITY_OWN_ADDRESS;
    const int error = attempt->error;
    if (attempt->priority == PRIORITY_NOT_SELECTED) {
        text_add(text, "not tried: no selected interface leads there");
        return CURE_SELECT;
    }
    if (attempt->tries == 0) {
        text_add(text, "not tried: time ran out");
        return CURE_SHARE_NETWORK;
    }
    if (attempt->refusal.reason != REFUSAL_NONE)
        return explain_refusal(attempt, text);
    if (attempt->priority == PRIORITY_RELAY && attempt->stage < STAGE_HELLO_SENT)
        return explain_gateway(attempt, text);
    if (attempt_suggests_mtu(attempt)) {
        text_add(text, "the handshake passed, but large packets do not; the MTU is the suspect");
        return CURE_MTU;
    }
    if (error == ETIMEDOUT || (attempt->wireup && attempt->tries == 1))
        return explain_silence(attempt, text);
    if (error == ECONNREFUSED) {
        text_add(text, "refused: nothing listens there");
        if (attempt->priority != PRIORITY_OWN_ADDRESS ||
            (only_own && !ip_is_loopback(&attempt->route.remote)))
            return CURE_CHECK_REJECTED;
        return only_own ? CURE_CHECK_LOOPBACK : CURE_SHARE_NETWORK;
    }
    if (attempt->stage >= STAGE_HELLO_SENT) {
        text_add(text, "%s",
                 error == EPROTO ? "something other than weft answered"
                                 : "it hung up during the handshake");
        return CURE_CHECK_ALIVE;
    }
    text_add(text, "%s", *attempt->refusal.text ? attempt->refusal.text : errno_phrase(error).text);
    return error == EMFILE || error == ENFILE ? CURE_MORE_DESCRIPTORS : CURE_SHARE_NETWORK;
}

static struct phrase attempt_phrase(const struct attempt *attempt)
{
    const struct connector *const connector = connector_of(attempt);
    const char *const name = provider_name(attempt->provider);
    const struct weft_route route = {.remote = attempt->route.remote, .device = attempt->device};
    if (route.remote.any.sa_family == AF_UNSPEC)
        return phrase_of("%s %s", name, connector->base->settings.gateway);
    if (attempt->priority == PRIORITY_OWN_ADDRESS)
        return phrase_of("%s %s (local)", name, ip_phrase(&route.remote).text);
    return phrase_of("%s %s", name, route_phrase(&connector->interfaces, &route).text);
}

static enum cure list_attempts(const struct race *race, struct text *text)
{
    enum cure cure = CURE_SHARE_NETWORK;
    for (size_t i = 0; i < race->count; i++) {
        struct text unseen = text_in(NULL, 0), *const line = i < LINES_MAX ? text : &unseen;
        text_add(line, "  %-36s ", attempt_phrase(&race->attempts[i]).text);
        const enum cure suggested = explain(&race->attempts[i], line);
        text_add(line, "\n");
        cure = MAX(cure, suggested);
    }
    if (race->count > LINES_MAX)
        text_add(text, "  and %zu more\n", race->count - LINES_MAX);
    if (race->lookup_failure)
        text_add(text, "  the name %s does not resolve: %s\n", quoted(race->name.host).text,
                 race->lookup_failure);
    if (race->requested)
        text_add(
            text,
            "  weft tried to reach it through other peers too, but it has not connected back\n");
    return cure;
}

/* How its last link ended. NULL where the errno's own words will do. */
static const char *error_words(const struct connection *connection)
{
    if (connection_is_evicted(connection))
        return "closed while idle, to save descriptors";
    if (connection->error == 0)
        return "it closed the connection without a goodbye";
    if (connection->error == ECONNRESET || connection->error == EPIPE)
        return "the connection was reset";
    return connection->error == ETIMEDOUT ? "it stopped answering" : NULL;
}

/* The libfabric adapter leaves a loss to the launcher if its text has "process has ended". */
static int report_loss(const struct race *race, uint64_t now, struct text *text)
{
    const struct connection *const connection = race->connection;
    const struct finding *const finding = race->finding;
    const bool proven = finding && finding->wait != WAIT_REFUSAL_TIMEOUT;
    struct text unseen = text_in(NULL, 0);
    const char *const words = error_words(connection);
    const struct phrase timeout =
        duration_phrase(connection->connector->base->settings.peer_timeout);
    text_add(text, "lost %s: ", name_of(connection).text);
    if (proven)
        text_add(text, "%s.\n", finding->words);
    else if (finding)
        text_add(text, "%s for %s.\n", finding->words, duration_phrase(now - race->found_at).text);
    else if (is_relayed(connection))
        text_add(text, "it has not been reached for %s, not even by a gateway.\n", timeout.text);
    else if (!connection->listens)
        text_add(text, "it does not listen, and has not reconnected for %s.\n", timeout.text);
    else
        text_add(text, "no path to its host has worked for %s.\n", timeout.text);
    text_add(text, "  %s %s   %s\n", provider_name(connection->route.provider),
             connection->route.phrase ? connection->route.phrase : "",
             words ? words : errno_phrase(connection->error).text);
    const enum cure cure = list_attempts(race, proven ? &unseen : text);
    if (proven)
        text_add(text, "It has exited or been killed; look at its output.");
    else if (finding)
        text_add(text,
                 "Either its process has ended, or a firewall or proxy is in the way; look at its "
                 "output, or raise %s.",
                 now < race->deadline ? "refusal_timeout" : "peer_timeout");
    else if (cure >= CURE_MTU || is_relayed(connection))
        text_add(text, "%s", cures[cure]);
    else
        text_add(text, "Check that host and the network, or raise peer_timeout.");
    return WEFT_ERR_PEER_LOST;
}

int race_report(const struct race *race, uint64_t now, struct text *text)
{
    if (race_resumes(race))
        return report_loss(race, now, text);
    text_add(text, "cannot reach %s after %s:\n", name_of(race->connection).text,
             duration_phrase(now - race->created).text);
    const bool waits = attempt_was_told_to_wait(&race->local);
    if (race->local.wireup || race->local.stage >= STAGE_HELLO_SENT ||
        race->local.error == EAGAIN || waits)
        text_add(text, "  %-36s %s\n", provider_name(race->local.provider),
                 waits ? KEPT_WAITING : "it is on this host, but the handshake did not succeed");
    if (waits)
        text_add(text, "%s", cures[CURE_ASK_OPERATOR]);
    else if (race->local.wireup || race->local.error == EAGAIN)
        text_add(text, "%s", cures[CURE_CHECK_STOPPED]);
    else if (race->count > 0)
        text_add(text, "%s", cures[list_attempts(race, text)]);
    else if (directory_lacks(race->connection))
        text_add(text, "  its address was not fetched: %s\nCheck that it is still running.",
                 race->lookup_failure ? race->lookup_failure : "the launcher did not answer");
    else if (!race->started)
        text_add(text,
                 "  not tried: it waited behind other peers, for a descriptor or for its turn\n%s",
                 cures[CURE_MORE_DESCRIPTORS]);
    else if (race->name.port)
        text_add(text, "  the name %s does not resolve: %s\nCheck the name, and this host's DNS.",
                 quoted(race->name.host).text,
                 race->lookup_failure ? race->lookup_failure : "the resolver did not answer");
    else if (!race->connection->connector->port)
        text_add(text, "  neither it nor this endpoint listens\nOpen one without listen=off.");
    else
        text_add(text, "  it does not listen, and did not connect to this endpoint\n"
                       "Let it send first, or open it without listen=off.");
    return race_was_denied(race) ? WEFT_ERR_REFUSED : WEFT_ERR_UNREACHABLE;
}
