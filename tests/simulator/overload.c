/* One endpoint dials hundreds of peers that have two addresses each. If the peers are short of
 * cores, dialling them more would only slow them further. If they are not, it must not dawdle. */
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/span.h"
#include "stage.h"

enum { PEERS = 640, FIRST_PORT = 7000, WIRE_SIZE = 1024 };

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
};

static struct side sides[1 + PEERS];
static unsigned opened, connects, missed;
/* Else the first address leads to the peer, and the second is refused. */
static bool first_swallows;

/* ---- The provider: as with TCP, a peer's kernel answers a dial while the peer does not run ----
 */

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = &sides[opened];
    *side = (struct side){.core = core, .port = (uint16_t)(FIRST_PORT + opened++)};
    list_init(&side->plugs);
    return WEFT_OK;
}

static void side_close(void *self)
{
    struct side *const side = self;
    LIST_EACH (node, &side->plugs)
        free(OWNER(node, struct plug, place));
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
    const bool leads_there = (network_at(&route->remote) == 0) != first_swallows;
    connects++;
    missed += !leads_there;
    if (!leads_there && !first_swallows)
        return -ECONNREFUSED;
    struct plug *const near = plug_into(self);
    near->dialled = true;
    *link = &near->link;
    if (leads_there) {
        near->other = plug_into(&sides[ntohs(route->remote.v4.sin_port) - FIRST_PORT]);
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
        struct plug *const plug = OWNER(node, struct plug, place);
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

/* Sends to every peer, each of which runs once in `period` ticks. Returns the time it took. */
static uint64_t reach_all(unsigned period)
{
    static uint64_t sent[PEERS], received[PEERS];
    weft_endpoint *spokes[PEERS];
    char address[WEFT_ADDRESS_MAX];
    const uint64_t start = world.now;
    opened = connects = missed = 0;
    weft_endpoint *const hub = open_endpoint(0);
    for (unsigned i = 0; i < PEERS; i++) {
        weft_peer peer;
        spokes[i] = open_endpoint(1);
        sent[i] = random_bits();
        CHECK(weft_address(spokes[i], address) == WEFT_OK);
        CHECK(weft_peer_add(hub, address, &peer) == WEFT_OK);
        CHECK(weft_isend(hub, peer, 0, 0, &sent[i], 8, NULL, NULL) == WEFT_OK);
        CHECK(weft_irecv(spokes[i], WEFT_ANY_PEER, 0, 0, &received[i], 8, NULL, NULL) == WEFT_OK);
    }
    for (unsigned tick = 0, done = 0; done < PEERS; tick++, world.now += 10 * MILLISECOND) {
        CHECK(tick < 10000);
        take_events(hub);
        for (unsigned i = tick % period; i < PEERS; i += period)
            done += take_events(spokes[i]);
    }
    const uint64_t took = world.now - start;
    CHECK(memcmp(sent, received, sizeof sent) == 0);
    printf("# %u connects, of which %u missed, in %.2f s\n", connects, missed,
           (double)took / SECOND);
    CHECK(missed > 0);
    weft_close(hub);
    for (unsigned i = 0; i < PEERS; i++)
        weft_close(spokes[i]);
    return took;
}

int main(void)
{
    CHECK(sodium_init() >= 0 && clearenv() == 0);
    world.networks = 2;
    printf("1..2\n");
    reach_all(200);
    CHECK(connects < PEERS * 3 / 2);
    printf("ok 1 - slow peers are not dialled over and over\n");
    first_swallows = true;
    CHECK(reach_all(1) < 3 * SECOND); /* ten turns of 64 dials, each of which waits 250 ms */
    printf("ok 2 - an address that answers and says nothing holds up nobody for long\n");
    return 0;
}
