/* One endpoint, the hub, dials hundreds of peers. If they are short of cores, dialling them more
 * would only slow them further. But its patience with those must not hold up the others. */
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/span.h"
#include "stage.h"

#define TICK (10 * MILLISECOND)
enum { PEERS = 640, FIRST_PORT = 7000, WIRE_SIZE = 16384 };

struct plug {
    struct weft_link link;
    struct list place;
    struct plug *other;
    bool accepted, dialled;
    uint8_t bytes[WIRE_SIZE];
    size_t length;
};

struct side {
    const struct weft_core *core;
    struct list plugs;
    uint16_t port;
    weft_peer peer;   /* as the hub knows it */
    const char *ways; /* for each address: Leads there, Mute once connected, Silent or Refused */
    weft_endpoint *endpoint;
    uint64_t sent, received;
};

static struct side sides[1 + PEERS];
static unsigned opened, connects, missed;

/* ---- The provider: as with TCP, a dial is answered while the peer does not run ---- */

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = &sides[opened];
    *side = (struct side){.core = core, .port = (uint16_t)(FIRST_PORT + opened++)};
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
    list_append(&side->plugs, &plug->place);
    return plug;
}

static int side_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct side *const peer = &sides[ntohs(route->remote.v4.sin_port) - FIRST_PORT];
    const char way = peer->ways[network_at(&route->remote)];
    connects++;
    missed += way != 'L';
    if (way == 'R')
        return -ECONNREFUSED;
    struct plug *const near = plug_into(self);
    near->dialled = way != 'S';
    *link = &near->link;
    if (way == 'L') {
        near->other = plug_into(peer);
        near->other->other = near;
        near->other->accepted = true;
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
    *plug = (struct plug){.place = plug->place};
}

static void side_close(void *self)
{
    struct side *const side = self;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, place);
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
        CHECK(other->length + length <= WIRE_SIZE);
        gather(other->bytes + other->length, parts, length);
        other->length += length;
    }
    return length;
}

static bool side_progress(void *self, uint64_t now)
{
    (void)now;
    struct side *const side = self;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, place);
        const size_t length = plug->length;
        if (plug->accepted)
            CHECK(side->core->link_accepted(side->core, &plug->link, &(struct weft_route){0}));
        if (plug->dialled)
            side->core->link_up(&plug->link);
        plug->accepted = plug->dialled = false;
        plug->length = 0;
        if (length)
            side->core->received(&plug->link, plug->bytes, length);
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

/* ---- The test ---- */

static unsigned take_events(weft_endpoint *endpoint)
{
    weft_event event;
    unsigned received = 0;
    while (weft_poll(endpoint, &event, 1, 0) == 1) {
        CHECK(event.status == WEFT_OK);
        received += event.kind == WEFT_EVENT_RECV;
    }
    return received;
}

static void open_hub(void)
{
    connects = missed = 0;
    world.networks = 2;
    sides[0].endpoint = open_endpoint(0);
    sides[0].ways = "SS"; /* so that only its own dials count */
    CHECK(unsetenv("WEFT_LISTEN") == 0);
}

static void start_send(struct side *side)
{
    side->sent = random_bits();
    CHECK(weft_isend(sides[0].endpoint, side->peer, 0, 0, &side->sent, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(side->endpoint, WEFT_ANY_PEER, 0, 0, &side->received, 8, NULL, NULL) ==
          WEFT_OK);
}

/* The hub starts a send to each of so many new peers. */
static void add_peers(unsigned count, const char *ways)
{
    char address[WEFT_ADDRESS_MAX];
    world.networks = (unsigned)strlen(ways);
    while (count-- > 0) {
        weft_endpoint *const endpoint = open_endpoint(1);
        struct side *const side = &sides[opened - 1];
        side->endpoint = endpoint;
        side->ways = ways;
        CHECK(weft_address(endpoint, address) == WEFT_OK);
        CHECK(weft_peer_add(sides[0].endpoint, address, &side->peer) == WEFT_OK);
        start_send(side);
    }
}

/* Runs the hub, and those of these whose turn in `period` it is. Returns what they received. */
static unsigned run_tick(unsigned tick, const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t ticks = period / TICK;
    unsigned received = 0;
    take_events(sides[0].endpoint);
    for (uint64_t i = tick % ticks; i < count; i += ticks)
        received += take_events(first[i].endpoint);
    return received;
}

/* How long it takes until these have their messages, if each runs once in `period`. */
static uint64_t deliver(const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t start = world.now;
    for (unsigned tick = 1, done = 0; done < count; tick++, world.now += TICK) {
        CHECK(tick < 10000);
        done += run_tick(tick, first, count, period);
    }
    for (unsigned i = 0; i < count; i++)
        CHECK(first[i].received == first[i].sent);
    return world.now - start;
}

/* The same for the `count` newest. */
static uint64_t reach(unsigned count, uint64_t period)
{
    return deliver(&sides[opened - count], count, period);
}

/* Resets the link to a peer, whose addresses then lead these ways. Returns how long it is down. */
static uint64_t resume(struct side *side, const char *ways)
{
    unsigned cut = 0;
    side->ways = ways;
    LIST_EACH (node, &side->plugs) {
        struct plug *const far = CONTAINER_OF(node, struct plug, place), *const near = far->other;
        if (!near)
            continue;
        side->core->link_down(&far->link, ECONNRESET);
        sides[0].core->link_down(&near->link, ECONNRESET);
        cut++;
    }
    CHECK(cut == 1);
    start_send(side);
    return deliver(side, 1, TICK);
}

static void close_all(void)
{
    while (opened > 0)
        weft_close(sides[--opened].endpoint);
}

static void finish(const char *what)
{
    static unsigned number;
    CHECK(missed > 0);
    printf("ok %u - %s\n", ++number, what);
    close_all();
}

/* A dial that stays open keeps the hub from forgetting at once how slow they were. Returns a peer
 * that was met before them. */
static struct side *meet_slow_peers(unsigned count, uint64_t period)
{
    open_hub();
    add_peers(1, "LML");
    reach(1, TICK);
    add_peers(1, "S");
    add_peers(count, "L");
    reach(count, period);
    return &sides[1];
}

/* Dials begin to count for longer once the first slow handshakes end. */
static void resume_while_a_crowd_forms(uint64_t after)
{
    CHECK(setenv("WEFT_LISTEN", "off", 1) == 0);
    open_hub();
    add_peers(1, "RL");
    reach(1, TICK);
    add_peers(PEERS - 1, "L");
    for (unsigned tick = 1; tick < after / TICK; tick++, world.now += TICK) {
        run_tick(tick, &sides[2], PEERS - 1, 5 * SECOND);
        take_events(sides[1].endpoint);
    }
    CHECK(connects > 128); /* more than all places */
    CHECK(resume(&sides[1], "RL") < SECOND / 2);
    close_all();
}

int main(void)
{
    CHECK(sodium_init() >= 0 && clearenv() == 0);
    printf("1..10\n");

    open_hub();
    add_peers(PEERS, "LR");
    reach(PEERS, 2 * SECOND);
    CHECK(connects < PEERS * 3 / 2);
    finish("slow peers are not dialled over and over");

    open_hub();
    add_peers(PEERS, "ML");
    CHECK(reach(PEERS, TICK) < 3 * SECOND); /* ten turns of 64 dials, each of which waits 250 ms */
    finish("a mute address holds up nobody for long");

    meet_slow_peers(1, 4 * SECOND);
    add_peers(1, "ML");
    CHECK(reach(1, TICK) < SECOND / 2);
    finish("one slow peer is no crowd");

    meet_slow_peers(60, 3 * SECOND);
    add_peers(320, "S");
    add_peers(1, "L");
    CHECK(reach(1, TICK) < 7 * SECOND); /* a second for each turn of 64 */
    finish("dead hosts get no more patience after a crowd");

    meet_slow_peers(60, 3 * SECOND);
    add_peers(1, "MRRRRRRRRRRRRRRL");
    CHECK(reach(1, TICK) < 9 * SECOND); /* a quarter of connect_timeout, and the other waves */
    finish("the last of many addresses is still tried in time after a crowd");

    CHECK(resume(meet_slow_peers(60, 3 * SECOND), "RML") < SECOND / 2);
    finish("a peer that has left its address is found at another after a crowd");

    meet_slow_peers(60, 3 * SECOND);
    add_peers(320, "M");
    add_peers(1, "L");
    CHECK(reach(1, TICK) < 14 * SECOND); /* only the first turn of 64 is patient */
    finish("patience ends when no more handshakes do");

    struct side *old = meet_slow_peers(1, TICK);
    add_peers(320, "M");
    CHECK(resume(old, "LML") < 2 * SECOND);
    finish("a broken link does not wait behind first dials");

    /* Its peer waits only 600 ms for a hub that does not listen. */
    CHECK(setenv("WEFT_LISTEN", "off", 1) == 0);
    old = meet_slow_peers(60, 3 * SECOND);
    add_peers(64, "M");
    take_events(sides[0].endpoint);
    CHECK(resume(old, "LML") < SECOND / 2);
    finish("nor for those that are under way");

    for (uint64_t after = 4 * SECOND; after <= 7 * SECOND; after += SECOND / 2)
        resume_while_a_crowd_forms(after);
    finish("nor for those that count again as a crowd forms");
    return 0;
}
