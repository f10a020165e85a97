/* One endpoint, the hub, connects to hundreds of peers on a few hosts. What it learns from one peer
 * serves the rest of that host, and no host that is slow or dead holds up the others. */
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/net.h"
#include "stage.h"

#define TICK (10 * MILLISECOND)
enum { PEERS = 640, FIRST_PORT = 7000, WIRE_SIZE = 24576 };

struct plug {
    struct weft_link link;
    struct list node;
    struct plug *other;
    unsigned network;
    ip_address from; /* of an accepted one */
    bool accepted, connected, reset;
    uint8_t bytes[WIRE_SIZE];
    size_t length, total;
};

struct side {
    const struct weft_core *core;
    struct list plugs;
    unsigned host;
    uint16_t port;
    weft_peer peer; /* as the hub knows it */
    /* For each address: Leads there, Mute once connected, Silent, Refused, or to the Next side. */
    const char *ways;
    weft_endpoint *endpoint;
    uint64_t sent, received;
};

static struct side sides[1 + PEERS];
static unsigned opened, connects, missed;
static size_t link_life;  /* every link is reset after so many bytes, unless that is 0 */
static size_t fatal_send; /* and a send of so many bytes resets it before any of them arrives */

/* ---- The provider: as with TCP, the kernel accepts a connection while the peer does not run ----
 */

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = &sides[opened];
    *side = (struct side){
        .core = core, .host = world.current, .port = (uint16_t)(FIRST_PORT + opened++)};
    list_init(&side->plugs);
    return WEFT_OK;
}

static int side_listen(void *self, const union weft_socket_address *addresses, size_t count,
                       uint16_t port)
{
    (void)addresses, (void)count, (void)port;
    return ((struct side *)self)->port;
}

static struct plug *plug_into(struct side *side)
{
    struct plug *const plug = calloc(1, sizeof *plug);
    CHECK(plug);
    list_append(&side->plugs, &plug->node);
    return plug;
}

static int side_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct side *peer = &sides[ntohs(route->remote.v4.sin_port) - FIRST_PORT];
    const int way = peer->ways ? peer->ways[network_at(&route->remote)] : 'R';
    connects++;
    missed += way != 'L';
    if (way == 'R')
        return -ECONNREFUSED;
    struct plug *const near = plug_into(self);
    near->connected = way != 'S';
    near->network = network_at(&route->remote);
    *link = &near->link;
    if (way == 'L' || way == 'N') {
        peer += way == 'N';
        near->other = plug_into(peer);
        near->other->other = near;
        near->other->accepted = true;
        near->other->from = address_of(((struct side *)self)->host, near->network);
    }
    return 0;
}

/* The plug stays on its list, which side_progress() may be walking. */
static void side_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    struct plug *const plug = (struct plug *)link;
    if (plug->other)
        plug->other->other = NULL;
    *plug = (struct plug){.node = plug->node};
}

static void side_close(void *self)
{
    struct side *const side = self;
    side->ways = NULL;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, node);
        side_disconnect(self, &plug->link, true); /* the core has not, if it never accepted it */
        free(plug);
    }
}

static size_t side_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)self, (void)flags;
    struct plug *const other = ((struct plug *)link)->other;
    const size_t length = parts[0].iov_len + (count > 1 ? parts[1].iov_len : 0);
    if (other) {
        if (fatal_send && length >= fatal_send)
            other->total = link_life;
        const size_t arriving = link_life ? MIN(length, link_life - other->total) : length;
        CHECK(other->length + arriving <= WIRE_SIZE);
        gather(other->bytes + other->length, parts, arriving);
        other->length += arriving;
        other->total += arriving;
    }
    return length;
}

static bool side_progress(void *self, uint64_t now)
{
    (void)now;
    struct side *const side = self;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, node);
        const size_t length = plug->length;
        if (plug->accepted)
            CHECK(side->core->link_accepted(side->core, &plug->link,
                                            &(struct weft_route){plug->from}));
        if (plug->connected)
            side->core->link_up(&plug->link);
        plug->accepted = plug->connected = false;
        plug->length = 0;
        if (length)
            side->core->received(&plug->link, plug->bytes, length);
        if (link_life && plug->total == link_life && plug->other)
            plug->other->reset = plug->reset = true;
        if (plug->reset)
            side->core->link_down(&plug->link, ECONNRESET);
    }
    return false;
}

const struct weft_provider weft_tcp_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "tcp",
    .reach = WEFT_BY_IP,
    .open = side_open,
    .close = side_close,
    .listen = side_listen,
    .connect = side_connect,
    .disconnect = side_disconnect,
    .send = side_send,
    .progress = side_progress,
    .arm = pass_time,
    .descriptor = no_descriptor,
};

/* ---- The tests ---- */

#define TIMEOUT (20 * SECOND)

static unsigned failures;
static bool may_lose;
static char loss[2048]; /* the hub's error */

static unsigned take_events(weft_endpoint *endpoint)
{
    weft_event event;
    unsigned received = 0;
    while (weft_poll(endpoint, &event, 1, 0) == 1) {
        CHECK(event.status == WEFT_OK || event.status == WEFT_ERR_UNREACHABLE ||
              (may_lose && event.status == WEFT_ERR_PEER_LOST));
        if (event.kind == WEFT_EVENT_PEER_LOST && endpoint == sides[0].endpoint)
            snprintf(loss, sizeof loss, "%s", weft_last_error());
        failures += event.status != WEFT_OK && event.kind == WEFT_EVENT_SEND;
        received += event.kind == WEFT_EVENT_RECV;
    }
    return received;
}

/* Its own addresses are silent, so that only its own connections count. */
static void open_hub(const char *setting, const char *value)
{
    connects = missed = failures = route_lookups = 0;
    may_lose = false;
    loss[0] = '\0';
    link_life = fatal_send = 0;
    world.networks = 2;
    CHECK(setenv("WEFT_CONNECT_TIMEOUT", "20s", 1) == 0);
    CHECK(setenv("WEFT_PEER_TIMEOUT", "10s", 1) == 0 && setenv(setting, value, 1) == 0);
    sides[0].endpoint = open_endpoint(0);
    sides[0].ways = "SS";
    CHECK(unsetenv(setting) == 0);
}

static void start_send(struct side *side)
{
    side->sent = random_bits();
    CHECK(weft_isend(sides[0].endpoint, side->peer, 0, 0, &side->sent, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(side->endpoint, WEFT_ANY_PEER, 0, 0, &side->received, 8, NULL, NULL) ==
          WEFT_OK);
}

static weft_peer add(weft_endpoint *to, weft_endpoint *other)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    CHECK(weft_address(other, address) == WEFT_OK && weft_peer_add(to, address, &peer) == WEFT_OK);
    return peer;
}

static struct side *open_peer(unsigned host, const char *ways)
{
    struct side *const side = &sides[opened];
    world.networks = (unsigned)strlen(ways);
    side->endpoint = open_endpoint(host);
    side->ways = ways;
    side->peer = add(sides[0].endpoint, side->endpoint);
    return side;
}

/* The hub starts a send to each of so many new peers on a host. Returns the first. */
static struct side *add_peers(unsigned count, unsigned host, const char *ways)
{
    for (unsigned i = 0; i < count; i++)
        start_send(open_peer(host, ways));
    return &sides[opened - count];
}

/* Runs the hub, and those of these whose turn in `period` it is. Returns what they received. */
static unsigned run_tick(const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t ticks = period / TICK;
    unsigned received = 0;
    take_events(sides[0].endpoint);
    for (uint64_t i = world.now / TICK % ticks; i < count; i += ticks)
        received += take_events(first[i].endpoint);
    world.now += TICK;
    return received;
}

static void run_for(uint64_t time, const struct side *first, unsigned count)
{
    for (const uint64_t end = world.now + time; world.now < end;)
        run_tick(first, count, TICK);
}

/* How long it takes until these have their messages, if each runs once in `period`. */
static uint64_t deliver(const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t start = world.now;
    for (unsigned done = 0; done < count; done += run_tick(first, count, period))
        CHECK(world.now < start + 2 * TIMEOUT);
    for (unsigned i = 0; i < count; i++)
        CHECK(first[i].received == first[i].sent);
    return world.now - start;
}

/* The hub's end of the one link to a peer. */
static struct plug *link_to(struct side *side)
{
    struct plug *found = NULL;
    LIST_EACH (node, &side->plugs) {
        struct plug *const near = CONTAINER_OF(node, struct plug, node)->other;
        CHECK(!near || !found);
        found = near ? near : found;
    }
    CHECK(found);
    return found;
}

/* Breaks the link to a peer, whose addresses then lead these ways, and starts a send. */
static void cut(struct side *side, int error, const char *ways)
{
    struct plug *const near = link_to(side);
    side->ways = ways;
    side->core->link_down(&near->other->link, ECONNRESET);
    sides[0].core->link_down(&near->link, error);
    start_send(side);
}

static void routes_are_looked_up_once_for_a_host(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(PEERS, 1, "LR"), PEERS, TICK);
    CHECK(route_lookups == 1);
}

static void later_peers_take_the_address_that_won(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(1, 1, "SML"), 1, TICK);
    CHECK(missed == 2);
    deliver(add_peers(PEERS - 1, 1, "SML"), PEERS - 1, TICK);
    CHECK(missed == 2);
}

static void slow_peers_are_not_connected_to_over_and_over(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(PEERS, 1, "LR"), PEERS, SECOND);
    CHECK(connects - missed == PEERS && missed < PEERS / 2);
}

static void the_last_of_many_addresses_is_tried_in_time(void)
{
    open_hub("WEFT_LOG", "warn");
    CHECK(deliver(add_peers(1, 1, "MRSRSRSRSRSRSRSL"), 1, TICK) < TIMEOUT / 4 && missed >= 15);
}

static void a_dead_host_holds_up_no_other(void)
{
    open_hub("WEFT_LOG", "warn");
    add_peers(PEERS - 1, 1, "S");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 2, "L"), 1, TICK) < 10 * TICK && missed > 0);
}

static void stopped_peers_do_not_keep_their_neighbour_from_being_reached(void)
{
    open_hub("WEFT_LOG", "warn");
    add_peers(PEERS - 1, 1, "L");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 1, "L"), 1, TICK) < TIMEOUT / 2 && connects >= PEERS);
}

static void silent_hosts_share_the_descriptors_with_others(void)
{
    open_hub("WEFT_MAX_LINKS", "8");
    for (unsigned host = 1; host <= 32; host++)
        add_peers(1, host, "S");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 33, "L"), 1, TICK) < TIMEOUT / 2 && missed >= 32);
}

static void a_queued_connect_ends_within_connect_timeout(void)
{
    open_hub("WEFT_MAX_LINKS", "2");
    add_peers(PEERS, 1, "S");
    run_for(TIMEOUT - TICK, NULL, 0);
    CHECK(failures == 0);
    run_for(3 * TICK, NULL, 0);
    CHECK(failures == PEERS && connects < PEERS);
}

static void a_broken_link_does_not_wait_behind_first_connects(void)
{
    open_hub("WEFT_LISTEN", "off");
    struct side *const old = add_peers(1, 1, "LML");
    deliver(old, 1, TICK);
    add_peers(PEERS - 1, 1, "LML");
    run_for(SECOND, old, 1);
    cut(old, ECONNRESET, "LML");
    CHECK(deliver(old, 1, TICK) < 10 * TICK);
}

static void a_peer_that_has_left_its_address_is_found_at_another(void)
{
    open_hub("WEFT_LOG", "warn");
    struct side *const peer = add_peers(1, 1, "LML");
    deliver(peer, 1, TICK);
    cut(peer, ECONNRESET, "MRL");
    CHECK(deliver(peer, 1, TICK) < SECOND && link_to(peer)->network == 2);
}

static void one_connection_tries_to_fail_back_for_its_whole_host(void)
{
    enum { COUNT = 100 };
    open_hub("WEFT_LOG", "off");
    struct side *const first = add_peers(COUNT, 1, "LL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        cut(&first[i], ETIMEDOUT, "SL");
    deliver(first, COUNT, TICK);
    missed = 0;
    run_for(TIMEOUT, first, COUNT);
    CHECK(missed > 0 && missed < COUNT / 4);
    for (unsigned i = 0; i < COUNT; i++) {
        CHECK(link_to(&first[i])->network == 1);
        first[i].ways = "LL";
    }
    run_for(TIMEOUT, first, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        CHECK(link_to(&first[i])->network == 0);
}

static void peers_that_cannot_fail_back_try_once_when_others_do(void)
{
    enum { COUNT = 600 };
    open_hub("WEFT_LOG", "off");
    struct side *const first = add_peers(COUNT, 1, "LL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        cut(&first[i], ETIMEDOUT, "RL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        first[i].ways = i % 10 ? "LL" : "RL";
    missed = 0;
    run_for(TIMEOUT, first, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        CHECK(link_to(&first[i])->network == (i % 10 ? 0 : 1));
    CHECK(missed < 2 * COUNT / 10);
}

static void later_peers_take_a_route_that_a_peer_has_failed_back_to(void)
{
    open_hub("WEFT_LOG", "off");
    CHECK(setenv("WEFT_LOG", "off", 1) == 0);
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    struct plug *const near = link_to(peer);
    peer->ways = "SL";
    peer->core->link_down(&near->other->link, ETIMEDOUT);
    sides[0].core->link_down(&near->link, ETIMEDOUT);
    run_for(SECOND, peer, 1);
    CHECK(link_to(peer)->network == 1);
    sides[0].ways = "LL";
    run_for(TIMEOUT, peer, 1);
    const struct plug *const accepted = link_to(peer);
    CHECK(accepted->from.any.sa_family == AF_INET && accepted->other->network == 0);
    struct side *const later = add_peers(1, 1, "LL");
    deliver(later, 1, TICK);
    CHECK(link_to(later)->network == 0 && unsetenv("WEFT_LOG") == 0);
}

static void stop_while_connecting(uint64_t time)
{
    open_hub("WEFT_LOG", "warn");
    struct side *const first = add_peers(PEERS, 1, "L");
    run_for(3 * TICK, NULL, 0);
    CHECK(connects > 0);
    world.now += time;
    deliver(first, PEERS, TICK);
    CHECK(failures == 0);
}

static void a_process_that_is_stopped_past_connect_timeout_loses_no_peer(void)
{
    stop_while_connecting(2 * TIMEOUT);
}

static void a_process_that_is_stopped_for_most_of_connect_timeout_loses_no_peer(void)
{
    stop_while_connecting(TIMEOUT - 10 * TICK);
}

static void call_hub(struct side *caller)
{
    const weft_peer hub = add(caller->endpoint, sides[0].endpoint);
    CHECK(weft_isend(caller->endpoint, hub, 1, 0, "", 0, NULL, NULL) == WEFT_OK);
}

/* The hub has a session with it, but no link, and room for two. */
static struct side *evicted_peer(void)
{
    open_hub("WEFT_MAX_LINKS", "2");
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    /* Once it has been reached, the hub leaves evicted peers alone. */
    sides[0].ways = "LL";
    call_hub(open_peer(2, "L"));
    run_for(SECOND, peer, 2);
    add_peers(3, 2, "L");
    run_for(TIMEOUT, peer, 5);
    LIST_EACH (node, &peer->plugs)
        CHECK(!CONTAINER_OF(node, struct plug, node)->other);
    return peer;
}

static void an_evicted_peer_is_found_when_its_last_address_is_mute(void)
{
    struct side *const peer = evicted_peer();
    peer->ways = "ML";
    start_send(peer);
    run_for(TIMEOUT, peer, 5);
    CHECK(missed > 0 && peer->received == peer->sent);
}

static void add_silent_hosts(void)
{
    for (unsigned host = 10; host < 50; host++)
        add_peers(1, host, "S");
}

static void an_evicted_peer_that_hangs_up_is_not_lost_in_the_queue(void)
{
    struct side *const peer = evicted_peer();
    start_send(peer);
    run_for(3 * SECOND, peer + 1, 4);
    add_silent_hosts();
    run_for(TICK, NULL, 0);
    sides[0].core->link_down(&link_to(peer)->link, ECONNRESET);
    run_for(TIMEOUT + SECOND, peer, 5);
    CHECK(missed > 0 && peer->received == peer->sent);
}

/* The hub cannot be connected to, so the caller has a third ask it to connect back. */
static void a_connect_back_keeps_its_place_in_the_queue(void)
{
    uint64_t sent = random_bits(), got = 0;
    open_hub("WEFT_MAX_LINKS", "4");
    struct side *const third = add_peers(1, 1, "L"), *const caller = open_peer(2, "L");
    CHECK(weft_isend(caller->endpoint, add(caller->endpoint, third->endpoint), 1, 0, &sent, 8, NULL,
                     NULL) == WEFT_OK);
    run_for(SECOND, third, 2);
    CHECK(weft_isend(caller->endpoint, add(caller->endpoint, sides[0].endpoint), 0, 0, &sent, 8,
                     NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(sides[0].endpoint, WEFT_ANY_PEER, 0, 0, &got, 8, NULL, NULL) == WEFT_OK);
    for (const uint64_t end = world.now + SECOND / 4; world.now < end; world.now += TICK)
        CHECK(take_events(third->endpoint) + take_events(caller->endpoint) == 0);
    add_silent_hosts();
    world.now += TICK;
    run_for(TIMEOUT / 4, third, 2);
    CHECK(got == 0);
    run_for(TIMEOUT * 2 / 3, third, 2);
    CHECK(got == sent);
}

/* Each side receives from the other by name. The hub sends, and the peer may too. */
static void exchange(bool both_send)
{
    uint64_t reply = random_bits(), got = 0;
    open_hub("WEFT_LOG", "warn");
    sides[0].ways = "LL";
    struct side *const peer = open_peer(1, "LL");
    const weft_peer hub = add(peer->endpoint, sides[0].endpoint);
    peer->sent = random_bits();
    CHECK(weft_irecv(peer->endpoint, hub, 0, 0, &peer->received, 8, NULL, NULL) == WEFT_OK);
    take_events(peer->endpoint);
    CHECK(weft_irecv(sides[0].endpoint, peer->peer, 0, 0, &got, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_isend(sides[0].endpoint, peer->peer, 0, 0, &peer->sent, 8, NULL, NULL) == WEFT_OK);
    for (unsigned i = 0; i < 2; i++)
        take_events(sides[0].endpoint);
    if (both_send)
        CHECK(weft_isend(peer->endpoint, hub, 0, 0, &reply, 8, NULL, NULL) == WEFT_OK);
    deliver(peer, 1, TICK);
    run_for(SECOND, peer, 1);
    CHECK(connects == 1 && got == (both_send ? reply : 0));
}

static void a_sender_and_its_receiver_connect_once(void)
{
    exchange(false);
}

static void two_senders_connect_once(void)
{
    exchange(true);
}

/* The lower GUID sends right behind its attach frame, so it may not have heard from the hub yet. */
static struct side *deliver_unanswered(uint64_t *got)
{
    weft_endpoint *const hub = sides[0].endpoint;
    weft_peer_report own = WEFT_PEER_REPORT_INIT, theirs = own;
    struct side *sender;
    CHECK(weft_peer_info(hub, add(hub, hub), &own) == WEFT_OK);
    do {
        CHECK(opened < PEERS);
        sender = open_peer(1, "L");
        CHECK(weft_peer_info(hub, sender->peer, &theirs) == WEFT_OK);
    } while (memcmp(theirs.guid, own.guid, sizeof own.guid) > 0);
    sender->sent = random_bits();
    CHECK(weft_irecv(hub, sender->peer, 1, 0, got, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_isend(sender->endpoint, add(sender->endpoint, hub), 1, 0, &sender->sent, 8, NULL,
                     NULL) == WEFT_OK);
    for (unsigned rounds = 0; *got != sender->sent; rounds++) {
        CHECK(rounds < 100);
        take_events(sender->endpoint);
        world.now += MICROSECOND * 100;
        take_events(hub);
    }
    struct plug *const far = link_to(sender)->other;
    far->length = 0;
    far->other->other = NULL;
    far->other = NULL;
    sender->core->link_down(&far->link, ECONNRESET);
    return sender;
}

static void a_session_is_not_replayed_however_many_have_ended_since(void)
{
    enum { OTHERS = PEERS / 2 };
    uint64_t got = 0;
    weft_event event = {0};
    open_hub("WEFT_LOG", "off");
    sides[0].ways = "LL";
    struct side *const sender = deliver_unanswered(&got);
    sender->ways = "R";
    CHECK(weft_peer_remove(sides[0].endpoint, sender->peer) == WEFT_OK);
    struct side *const others = add_peers(OTHERS, 2, "L");
    deliver(others, OTHERS, TICK);
    for (unsigned i = 0; i < OTHERS; i++)
        CHECK(weft_peer_remove(sides[0].endpoint, others[i].peer) == WEFT_OK);
    run_for(SECOND, NULL, 0);
    for (unsigned i = 0; event.kind != WEFT_EVENT_PEER_LOST; i++) {
        CHECK(i < 100 && weft_poll(sender->endpoint, &event, 1, 0) >= 0);
        run_for(TICK, NULL, 0);
        CHECK(weft_probe(sides[0].endpoint, WEFT_ANY_PEER, 1, 0, NULL, 0, &(weft_event){0}) == 0);
    }
    CHECK(strstr(weft_last_error(), "removed it"));
}

/* ---- Failure detection ---- */

#define REFUSAL_TIMEOUT (5 * SECOND)

static struct side *connected_peer(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "L");
    deliver(peer, 1, TICK);
    return peer;
}

/* Runs the hub and so many peers until the hub gives one up, which it must do in these words. */
static void expect_loss(const struct side *first, unsigned count, uint64_t after, const char *words)
{
    const uint64_t start = world.now;
    may_lose = true;
    while (!loss[0] && world.now < start + after + SECOND)
        run_tick(first, count, TICK);
    CHECK(world.now >= start + after && strstr(loss, words));
}

static void refuse_briefly(struct side *peer)
{
    run_for(REFUSAL_TIMEOUT - SECOND, peer, 1);
    CHECK(missed > 0 && peer->received != peer->sent);
    peer->ways = "L";
    deliver(peer, 1, TICK);
}

static void a_brief_refusal_is_waited_out_however_the_link_ended(void)
{
    static const int errors[] = {0, ECONNRESET, ETIMEDOUT, EBADMSG};
    struct side *const peer = connected_peer();
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        missed = 0;
        cut(peer, errors[i], "R");
        refuse_briefly(peer);
    }
}

static void a_brief_refusal_of_a_first_link_is_waited_out(void)
{
    open_hub("WEFT_LOG", "warn");
    refuse_briefly(add_peers(1, 1, "R"));
    add_peers(1, 2, "R");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "refused");
}

static void a_lasting_refusal_is_reported_as_no_more_than_that(void)
{
    cut(connected_peer(), ECONNRESET, "R");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "its address has refused connections for 5");
    CHECK(!strstr(loss, ": its process has ended"));
}

static void a_refusal_that_turns_to_silence_is_a_partition(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ECONNRESET, "R");
    run_for(REFUSAL_TIMEOUT - SECOND, NULL, 0);
    peer->ways = "S";
    expect_loss(NULL, 0, 6 * SECOND, "no path to its host has worked");
}

static void a_death_in_an_outage_is_reported_once_the_path_returns(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ETIMEDOUT, "S");
    run_for(SECOND + 20 * TICK, NULL, 0);
    peer->ways = "R";
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "its address has refused connections");
}

static void another_process_at_its_address_is_proof(void)
{
    struct side *const peer = connected_peer(), *const heir = open_peer(1, "L");
    cut(peer, ECONNRESET, "N");
    expect_loss(heir, 1, 0, "its process has ended, and another answers");
}

static void a_peer_whose_old_address_another_has_taken_is_found_at_the_next(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    open_peer(1, "LL");
    cut(peer, ECONNRESET, "NL");
    run_for(SECOND, peer, 2);
    CHECK(missed > 0 && peer->received == peer->sent && link_to(peer)->network == 1);
}

static void a_peer_that_does_not_listen_has_time_to_return(void)
{
    open_hub("WEFT_LOG", "off");
    sides[0].ways = "LL";
    CHECK(setenv("WEFT_LISTEN", "off", 1) == 0);
    struct side *const peer = open_peer(1, "RR");
    CHECK(unsetenv("WEFT_LISTEN") == 0);
    call_hub(peer);
    run_for(SECOND, peer, 1);
    sides[0].ways = "RR";
    cut(peer, ECONNRESET, "RR");
    run_for(REFUSAL_TIMEOUT - SECOND, peer, 1);
    CHECK(missed > 0 && peer->received != peer->sent);
    sides[0].ways = "LL";
    deliver(peer, 1, TICK);
    cut(peer, ECONNRESET, "RR");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "it does not listen, and has not reconnected for 5");
}

/* The peer has no other link by which a request to connect back could reach it. */
static void an_evicted_peer_behind_a_firewall_collects_its_messages(void)
{
    CHECK(setenv("WEFT_MAX_LINKS", "2", 1) == 0);
    open_hub("WEFT_PEER_TIMEOUT", "60s");
    CHECK(unsetenv("WEFT_MAX_LINKS") == 0);
    sides[0].ways = "LL";
    struct side *const peer = open_peer(1, "RR");
    call_hub(peer);
    run_for(SECOND, peer, 1);
    add_peers(2, 2, "L");
    run_for(SECOND, peer, 3);
    start_send(peer);
    run_for(REFUSAL_TIMEOUT + 3 * SECOND, peer, 3);
    CHECK(missed > 0 && peer->received != peer->sent);
    run_for(TIMEOUT, peer, 3);
    CHECK(peer->received == peer->sent);
}

static void open_hub_with_default_connect_timeout(void)
{
    open_hub("WEFT_LOG", "off");
    weft_close(sides[--opened].endpoint);
    CHECK(unsetenv("WEFT_CONNECT_TIMEOUT") == 0 && setenv("WEFT_LOG", "off", 1) == 0);
    sides[0].endpoint = open_endpoint(0);
    sides[0].ways = "SS";
    CHECK(unsetenv("WEFT_LOG") == 0);
}

/* It may be a proxy with nothing behind it. */
static void an_address_that_stays_mute_is_given_up_by_default(void)
{
    open_hub_with_default_connect_timeout();
    add_peers(1, 1, "M");
    expect_loss(NULL, 0, 30 * SECOND, "got no answer");
}

static struct side *add_rank(const char *ways)
{
    CHECK(setenv("WEFT_RANK", "1", 1) == 0 && setenv("WEFT_LAUNCHER", "none", 1) == 0);
    struct side *const rank = add_peers(1, 1, ways);
    CHECK(unsetenv("WEFT_RANK") == 0 && unsetenv("WEFT_LAUNCHER") == 0);
    return rank;
}

static void a_rank_that_is_stopped_before_its_first_link_is_waited_for(void)
{
    open_hub_with_default_connect_timeout();
    struct side *const rank = add_rank("L");
    run_for(100 * SECOND, NULL, 0);
    CHECK(connects > 1 && failures == 0);
    deliver(rank, 1, TICK);
}

static void a_rank_that_stays_mute_is_given_up_after_join_timeout(void)
{
    open_hub_with_default_connect_timeout();
    add_rank("M");
    expect_loss(NULL, 0, 120 * SECOND, "got no answer");
}

static void a_mute_address_does_not_stand_in_for_a_rank_that_refuses(void)
{
    open_hub_with_default_connect_timeout();
    add_rank("RM");
    expect_loss(NULL, 0, 30 * SECOND, "got no answer");
}

static void a_connect_timeout_that_is_set_holds_for_a_stopped_peer(void)
{
    open_hub("WEFT_LOG", "off");
    add_rank("L");
    expect_loss(NULL, 0, TIMEOUT, "got no answer");
}

static void stops_count_for_no_part_of_a_timeout(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ECONNRESET, "R");
    for (unsigned i = 0; i < 4; i++) {
        run_for(10 * TICK, NULL, 0);
        world.now += 2 * SECOND;
    }
    run_for(REFUSAL_TIMEOUT / 2, NULL, 0);
    peer->ways = "L";
    CHECK(deliver(peer, 1, TICK) > 0 && missed > 0);
}

/* ---- Links that break again and again ---- */

/* Each part is encrypted by itself, so that some of them fit a brief link. */
enum { PART = 8192, LONG_MESSAGE = WEFT_GATHER_MAX * PART };
static uint8_t long_sent[LONG_MESSAGE], long_received[LONG_MESSAGE];

/* Returns the status of the hub's send. */
static int send_over_brief_links(struct side *peer, size_t length)
{
    weft_event events[2] = {{0}};
    weft_endpoint *const ends[] = {sides[0].endpoint, peer->endpoint};
    struct iovec parts[LONG_MESSAGE / PART];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = (struct iovec){long_sent + i * PART, PART};
    randombytes_buf(long_sent, length);
    CHECK(weft_irecv(ends[1], WEFT_ANY_PEER, 1, 0, long_received, length, NULL, peer) == WEFT_OK);
    CHECK(weft_isendv(ends[0], peer->peer, 1, 0, parts, length / PART,
                      &(weft_options){sizeof(weft_options), WEFT_DELIVERED}, peer) == WEFT_OK);
    for (const uint64_t end = world.now + 10 * TIMEOUT; !events[0].context; world.now += TICK) {
        CHECK(world.now < end);
        for (size_t i = COUNT_OF(ends); i-- > 0;)
            CHECK(weft_poll(ends[i], &events[i], !events[i].context, 0) >= 0);
    }
    CHECK(events[0].status != WEFT_OK || memcmp(long_sent, long_received, length) == 0);
    return events[0].status;
}

static struct side *connect_for_brief_links(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "L");
    link_life = WIRE_SIZE;
    deliver(peer, 1, TICK);
    return peer;
}

static void a_transfer_that_gains_on_each_link_goes_on(void)
{
    struct side *const peer = connect_for_brief_links();
    CHECK(send_over_brief_links(peer, LONG_MESSAGE) == WEFT_OK && connects > 400);
}

static void a_transfer_that_always_breaks_its_link_at_one_byte_fails_alone(void)
{
    struct side *const peer = connect_for_brief_links();
    fatal_send = PART;
    CHECK(send_over_brief_links(peer, LONG_MESSAGE) == WEFT_ERR_SYSTEM);
    CHECK(strstr(weft_last_error(), "broke at byte 0") && connects > 10 && connects < 1000);
    start_send(peer);
    for (const uint64_t end = world.now + SECOND; peer->received != peer->sent; world.now += TICK)
        CHECK(world.now < end && weft_poll(sides[0].endpoint, NULL, 0, 0) == 0 &&
              weft_poll(peer->endpoint, NULL, 0, 0) == 0);
}

static void a_short_message_that_always_breaks_its_link_costs_the_peer(void)
{
    struct side *const peer = connect_for_brief_links();
    const uint64_t start = world.now;
    fatal_send = PART;
    CHECK(send_over_brief_links(peer, PART) == WEFT_ERR_PEER_LOST);
    CHECK(strstr(weft_last_error(), "links in a row") && world.now - start >= TIMEOUT / 2);
}

#define TEST(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }

/* With a name, it runs only that test. */
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {
        TEST(routes_are_looked_up_once_for_a_host),
        TEST(later_peers_take_the_address_that_won),
        TEST(slow_peers_are_not_connected_to_over_and_over),
        TEST(the_last_of_many_addresses_is_tried_in_time),
        TEST(a_dead_host_holds_up_no_other),
        TEST(stopped_peers_do_not_keep_their_neighbour_from_being_reached),
        TEST(silent_hosts_share_the_descriptors_with_others),
        TEST(a_queued_connect_ends_within_connect_timeout),
        TEST(a_broken_link_does_not_wait_behind_first_connects),
        TEST(a_peer_that_has_left_its_address_is_found_at_another),
        TEST(one_connection_tries_to_fail_back_for_its_whole_host),
        TEST(peers_that_cannot_fail_back_try_once_when_others_do),
        TEST(later_peers_take_a_route_that_a_peer_has_failed_back_to),
        TEST(a_process_that_is_stopped_past_connect_timeout_loses_no_peer),
        TEST(a_process_that_is_stopped_for_most_of_connect_timeout_loses_no_peer),
        TEST(an_evicted_peer_is_found_when_its_last_address_is_mute),
        TEST(an_evicted_peer_that_hangs_up_is_not_lost_in_the_queue),
        TEST(a_connect_back_keeps_its_place_in_the_queue),
        TEST(a_sender_and_its_receiver_connect_once),
        TEST(two_senders_connect_once),
        TEST(a_brief_refusal_is_waited_out_however_the_link_ended),
        TEST(a_brief_refusal_of_a_first_link_is_waited_out),
        TEST(a_lasting_refusal_is_reported_as_no_more_than_that),
        TEST(a_refusal_that_turns_to_silence_is_a_partition),
        TEST(a_death_in_an_outage_is_reported_once_the_path_returns),
        TEST(another_process_at_its_address_is_proof),
        TEST(a_peer_whose_old_address_another_has_taken_is_found_at_the_next),
        TEST(a_peer_that_does_not_listen_has_time_to_return),
        TEST(an_evicted_peer_behind_a_firewall_collects_its_messages),
        TEST(an_address_that_stays_mute_is_given_up_by_default),
        TEST(a_rank_that_is_stopped_before_its_first_link_is_waited_for),
        TEST(a_rank_that_stays_mute_is_given_up_after_join_timeout),
        TEST(a_mute_address_does_not_stand_in_for_a_rank_that_refuses),
        TEST(a_connect_timeout_that_is_set_holds_for_a_stopped_peer),
        TEST(stops_count_for_no_part_of_a_timeout),
        TEST(a_session_is_not_replayed_however_many_have_ended_since),
        TEST(a_transfer_that_gains_on_each_link_goes_on),
        TEST(a_transfer_that_always_breaks_its_link_at_one_byte_fails_alone),
        TEST(a_short_message_that_always_breaks_its_link_costs_the_peer),
    };
    CHECK(sodium_init() >= 0 && clearenv() == 0);
    printf("1..%zu\n", COUNT_OF(tests));
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        const bool wanted = argc < 2 || strcmp(argv[1], tests[i].name) == 0;
        if (wanted)
            tests[i].run();
        printf("ok %zu - %s%s\n", i + 1, tests[i].name, wanted ? "" : " # SKIP");
        while (opened > 0)
            weft_close(sides[--opened].endpoint);
    }
    return 0;
}
