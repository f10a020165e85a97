/* Asking a peer that we cannot connect to, by way of a third, to connect to us.
 *
 * A request travels on a session's link, or else on a link that is opened for it and starts no
 * session. It may be lost, so it is repeated for as long as the requester's race lasts.
 *
 * A request cannot be passed on to a rank that nobody can connect to. So each rank has the job's
 * broker connect to it once, and keeps a link to the broker if that fails. A broker that no other
 * host connects to opens a link to every rank. */
#include <sodium.h>

#include "connect/race.h"

enum { REQUESTS_MAX = 1024, ASKED_AT_ONCE = 4, ASKED_MAX = 256 };

/* How a receiver that is not the target passes the request on. */
enum forwarding { FORWARD_IF_LINKED = 0, FORWARD_ANYHOW = 1, FORWARD_BY_NEW_LINK = 2 };

/* The rank identifies the peer to a receiver that has not fetched its address yet. */
struct party {
    struct guid guid;
    uint32_t rank; /* or WEFT_NO_RANK */
};

struct request {
    struct party target, requester;
    enum forwarding forwarding;
};

struct pending_request {
    struct request request;
    struct connection *to;
    bool by_new_link;
    uint64_t expires, next_race;
    struct list node;
};

static const struct party nobody = {.rank = WEFT_NO_RANK};

static struct party own_party(const struct connector *connector)
{
    return (struct party){connector->identity.guid,
                          connector->directory ? connector->directory->rank : WEFT_NO_RANK};
}

static bool is_broker(const struct connector *connector)
{
    return connector->connect_back.broker && connection_is_self(connector->connect_back.broker);
}

static struct connection *find_party(const struct connector *connector, const struct party *party)
{
    struct connection *connection = connector->up->find(connector->sessions, &party->guid);
    if (!connection && connector->directory)
        connection = connector->up->by_rank(connector->sessions, party->rank);
    return connection && connection->state != CONNECTION_CLOSED && !status_of(connection).leaving &&
                   !connection_is_self(connection)
               ? connection
               : NULL;
}

static void write_party(struct writer *out, const struct party *party)
{
    write_bytes(out, party->guid.bytes, GUID_SIZE);
    write_number(out, party->rank, 4);
}

static void read_party(struct reader *in, struct party *party)
{
    read_bytes(in, party->guid.bytes, GUID_SIZE);
    party->rank = (uint32_t)read_number(in, 4);
}

/* ---- Requests that wait for a link ---- */

static struct pending_request *pending_at(const struct list *node)
{
    return CONTAINER_OF(node, struct pending_request, node);
}

static void drop(struct connector *connector, struct pending_request *pending)
{
    list_remove(&pending->node);
    pool_release(&connector->base->pool, pending, sizeof *pending);
}

/* Drops a request that is waiting already, or for which there is no room. */
static void enqueue(struct connection *to, const struct request *request, bool by_new_link)
{
    struct connector *const connector = to->connector;
    struct connect_back *const all = &connector->connect_back;
    uint32_t count = 0;
    LIST_EACH (node, &all->requests)
        if (++count == REQUESTS_MAX ||
            (pending_at(node)->to == to &&
             memcmp(&pending_at(node)->request, request, sizeof *request) == 0))
            return;
    struct pending_request *const pending = pool_allocate(&connector->base->pool, sizeof *pending);
    if (!pending)
        return;
    *pending = (struct pending_request){*request, to, by_new_link, clock_now() + REPLY_TIMEOUT};
    list_append(&all->requests, &pending->node);
    set_timer(connector, &all->request_timer, 0);
}

static void send_request(struct connector *connector, struct pending_request *pending,
                         struct link *link)
{
    struct connect_back *const all = &connector->connect_back;
    uint8_t head[FRAME_PREFIX + sizeof(struct request) + BOX_OVERHEAD + ADDRESS_BYTES_MAX];
    struct writer out = frame_begin(head, sizeof head, FRAME_CONNECT_BACK);
    write_party(&out, &pending->request.target);
    write_party(&out, &pending->request.requester);
    write_number(&out, pending->request.forwarding, 1);
    /* Without a directory, the target may not have added the requester. */
    const struct connection *const requester =
        is_broker(connector) && !connector->directory &&
                guid_compare(&pending->to->guid, &pending->request.target.guid) == 0
            ? find_party(connector, &pending->request.requester)
            : NULL;
    if (requester && requester->address && pending->to->address)
        address_box(address_secret(pending->to->address), requester->address,
                    requester->address_size, &out);
    frame_end(&out, 0);
    if (pending->request.forwarding == FORWARD_BY_NEW_LINK && all->reachability == REACH_UNKNOWN) {
        all->reachability = REACH_TESTING;
        stop_timer(connector, &all->test_timer);
        set_timer(connector, &all->test_timer, clock_now() + RETRY_INTERVAL);
    }
    drop(connector, pending);
    link_post(link, head, out.length);
}

void connect_back_deliver(struct connection *connection, struct link *link)
{
    LIST_EACH (node, &connection->connector->connect_back.requests)
        if (pending_at(node)->to == connection)
            send_request(connection->connector, pending_at(node), link);
}

static void on_request_timer(struct timer *timer, uint64_t now)
{
    struct connector *const connector =
        CONTAINER_OF(timer, struct connector, connect_back.request_timer);
    LIST_EACH (node, &connector->connect_back.requests) {
        struct pending_request *const pending = pending_at(node);
        struct connection *const to = pending->to;
        /* A blocked link would have to keep a copy of every request. */
        const bool ready = to->link && !link_is_blocked(to->link) && !connection_is_evicted(to);
        if (pending->expires <= now) {
            drop(connector, pending);
        } else if (ready && !pending->by_new_link) {
            send_request(connector, pending, to->link);
        } else if (!to->race && (pending->by_new_link || !to->link) && pending->next_race <= now) {
            pending->next_race = now + RETRY_INTERVAL;
            race_start(to, PURPOSE_REQUEST);
        }
    }
    if (!list_empty(&connector->connect_back.requests))
        set_timer(connector, timer, now + ATTEMPT_DELAY);
}

void connect_back_forget(const struct connection *connection)
{
    struct connect_back *const all = &connection->connector->connect_back;
    if (all->broker == connection)
        all->broker = NULL;
    LIST_EACH (node, &all->requests)
        if (pending_at(node)->to == connection)
            drop(connection->connector, pending_at(node));
}

/* ---- Whether the broker can connect to this rank ---- */

static void keep_link_to(struct connection *broker)
{
    struct connect_back *const all = &broker->connector->connect_back;
    if (all->reachability == REACH_TESTING)
        LOG(broker->connector->base, INFO,
            "%s has not connected to this rank, which keeps a link to it for connect-back requests",
            name_of(broker).text);
    all->reachability = REACH_BLOCKED;
    if (!broker->link && !broker->race)
        race_start(broker, PURPOSE_CONNECT_BACK);
}

static void open_links_to_all(struct connector *connector)
{
    for (weft_peer number = 0; number < connector->up->count(connector->sessions); number++) {
        struct connection *const to = connector->up->by_number(connector->sessions, number);
        if (to && to->state == CONNECTION_IDLE && !to->race && !connection_is_self(to))
            race_start(to, PURPOSE_CONNECT_BACK);
    }
}

/* The broker may be busy for long, or have ended, so it is tried ever less often. */
static void on_test_timer(struct timer *timer, uint64_t now)
{
    struct connector *const connector =
        CONTAINER_OF(timer, struct connector, connect_back.test_timer);
    struct connect_back *const all = &connector->connect_back;
    if (!all->broker || connector->closing || status_of(all->broker).leaving ||
        all->reachability == REACH_OPEN)
        return;
    if (is_broker(connector)) {
        all->reachability = REACH_BLOCKED;
        open_links_to_all(connector);
        return;
    }
    if (all->reachability == REACH_UNKNOWN)
        enqueue(all->broker, &(struct request){own_party(connector), nobody, FORWARD_BY_NEW_LINK},
                false);
    else
        keep_link_to(all->broker);
    if (all->reachability == REACH_UNKNOWN || all->broker->epoch == 0)
        set_timer(connector, timer, now + MAX(2 * RETRY_INTERVAL, (now - all->since) / 2));
}

/* Ranks without a link know only the old address. */
void connect_back_on_lost_address(struct connector *connector)
{
    connector->connect_back.reachability = REACH_BLOCKED;
    set_timer(connector, &connector->connect_back.test_timer, 0);
}

static bool is_of_another_host(const struct connector *connector, const ip_address *source)
{
    return source->any.sa_family != AF_UNSPEC && !ip_is_loopback(source) &&
           !interface_with_address(&connector->interfaces, source);
}

void connect_back_on_incoming(struct connector *connector, const struct connection *from,
                              const ip_address *source)
{
    connector->connect_back.was_reached |= is_of_another_host(connector, source);
    if (is_broker(connector) ? is_of_another_host(connector, source)
                             : from && from == connector->connect_back.broker)
        connector->connect_back.reachability = REACH_OPEN;
}

bool connect_back_may_be_hidden(const struct connection *connection)
{
    const struct connector *const connector = connection->connector;
    return !connector->connect_back.broker && !connector->relay &&
           !connector->connect_back.was_reached && connection->route.initiated &&
           is_of_another_host(connector, &connection->route.remote);
}

bool connect_back_depends_on(const struct connection *connection)
{
    const struct connect_back *const all = &connection->connector->connect_back;
    return (all->broker == connection || is_broker(connection->connector)) &&
           all->reachability == REACH_BLOCKED;
}

void connect_back_init(struct connector *connector)
{
    list_init(&connector->connect_back.requests);
    timer_init(&connector->connect_back.request_timer, on_request_timer);
    timer_init(&connector->connect_back.test_timer, on_test_timer);
}

void connector_use_broker(struct connector *connector, struct connection *broker, uint32_t ranks)
{
    struct connect_back *const all = &connector->connect_back;
    if (broker == all->broker || broker->state == CONNECTION_CLOSED)
        return;
    all->broker = broker;
    all->reachability = REACH_UNKNOWN;
    all->since = clock_now();
    renumber_watch(connector);
    /* The tests are spread out, so that the broker gets about one in a millisecond. */
    const uint64_t delay = is_broker(connector) ? 2 * RETRY_INTERVAL + ranks * MILLISECOND
                                                : randombytes_uniform(ranks) * MILLISECOND;
    set_timer(connector, &all->test_timer, all->since + FALLBACK_DELAY + delay);
}

/* ---- Asking and answering ---- */

bool connect_back_ask(const struct connection *target, uint32_t round)
{
    const struct connector *const connector = target->connector;
    const struct list *const linked = &connector->eviction.lru;
    struct connection *const broker = connector->connect_back.broker;
    const uint32_t rank = connector->directory ? status_of(target).rank : WEFT_NO_RANK;
    struct request request = {{target->guid, rank}, own_party(connector), FORWARD_ANYHOW};
    struct connection *others[ASKED_MAX];
    uint32_t count = 0;
    if (broker && broker != target && !connection_is_self(broker))
        enqueue(broker, &request, false);
    /* Other peers are asked in turn, the most recently linked first. */
    request.forwarding = FORWARD_IF_LINKED;
    for (struct list *node = linked->prev; node != linked && count < ASKED_MAX; node = node->prev)
        others[count++] = CONTAINER_OF(node, struct connection, lru_node);
    for (uint32_t i = 0; i < MIN(count, ASKED_AT_ONCE); i++)
        enqueue(others[(round * ASKED_AT_ONCE + i) % count], &request, false);
    /* If this is the broker, a rank that it cannot reach connects to it unasked. */
    return (broker && broker != target) || count > 0;
}

/* If we still have a link that the requester has lost, sending anything on it makes it fail. */
static void connect_back(struct connection *requester)
{
    if (requester->link)
        enqueue(requester, &(struct request){{requester->guid, WEFT_NO_RANK}, nobody}, false);
    else if (!requester->race || requester->race->purpose == PURPOSE_REQUEST)
        race_start(requester, PURPOSE_CONNECT_BACK);
}

/* Only the broker may name a peer that the program has not added. */
static void meet_requester(struct connector *connector, const struct connection *from,
                           const struct guid *guid, struct reader rest)
{
    struct address address;
    uint8_t bytes[ADDRESS_BYTES_MAX];
    const size_t length = address_unbox(&connector->identity, rest, bytes);
    if (length == 0 || !from || from != connector->connect_back.broker || connector->directory ||
        !address_is_intact(bytes, length) || address_decode(bytes, length, &address) != WEFT_OK ||
        guid_compare(&address.guid, guid) != 0 || connector->up->find(connector->sessions, guid))
        return;
    struct connection *const requester = connector->up->accept(connector->sessions, guid);
    if (requester)
        connection_set_address(requester, &address);
}

void connect_back_on_frame(struct connector *connector, const struct connection *from,
                           struct reader body)
{
    struct request request = {.forwarding = FORWARD_IF_LINKED};
    read_party(&body, &request.target);
    read_party(&body, &request.requester);
    const uint64_t forwarding = read_number(&body, 1);
    const bool for_us = guid_compare(&request.target.guid, &connector->identity.guid) == 0;
    if (for_us && !body.overrun && !connector->closing)
        meet_requester(connector, from, &request.requester.guid, body);
    struct connection *const connection =
        body.overrun || connector->closing
            ? NULL
            : find_party(connector, for_us ? &request.requester : &request.target);
    if (connection && for_us)
        connect_back(connection);
    else if (connection && (forwarding != FORWARD_IF_LINKED || connection->link))
        enqueue(connection, &request, forwarding == FORWARD_BY_NEW_LINK);
}
