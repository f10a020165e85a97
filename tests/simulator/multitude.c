/* multitude PEERS: one endpoint, the hub, with so many connected and idle peers. It checks what
 * each costs in memory, and tells what a message to one of the first ten costs. Then it adds as
 * many peers that are never used, and as many by host:port.
 *
 * All but those ten vanish without a word once they have exchanged a message, so that the hub keeps
 * its links to them, and the test needs no memory for their endpoints. */
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "connect/connector.h"
#include "endpoint/endpoint.h"
#include "stage.h"

enum {
    LASTING = 10,
    TRIPS = 100000,
    PEER_BYTES_MAX = 2048,
    UNUSED_BYTES_MAX = 256,
    COMPARISONS_MAX = 16,
    WIRE_SIZE = 4096
};

/* A link's end. As large as TCP's, and counted like it. */
struct plug {
    struct weft_link link;
    struct plug *other;
    struct side *side;
    bool accepted, connected;
    uint8_t rest[16];
};

/* An endpoint's provider. Only one link has traffic at a time. */
struct side {
    const struct weft_core *core;
    struct plug *busy;
    uint8_t bytes[WIRE_SIZE];
    size_t length;
};

static struct side *hub_side;
static bool vanishing;

/* ---- The provider ---- */

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = calloc(1, sizeof *side);
    CHECK(side);
    side->core = core;
    hub_side = hub_side ? hub_side : side;
    return WEFT_OK;
}

static int side_listen(void *self, const union weft_socket_address *addresses, size_t count,
                       uint16_t port)
{
    (void)self, (void)addresses, (void)count, (void)port;
    return 7000;
}

static struct plug *plug_into(struct side *side)
{
    struct plug *const plug = side->core->allocate(side->core, sizeof *plug);
    CHECK(plug);
    plug->side = side;
    return side->busy = plug;
}

static int side_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)route;
    struct plug *const near = plug_into(self), *const far = plug_into(hub_side);
    near->other = far;
    far->other = near;
    near->connected = far->accepted = true;
    *link = &near->link;
    return 0;
}

static void side_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)abrupt;
    struct side *const side = self;
    struct plug *const plug = (struct plug *)link;
    if (plug->other)
        plug->other->other = NULL;
    side->busy = side->busy == plug ? NULL : side->busy;
    side->core->release(side->core, plug, sizeof *plug);
}

static size_t side_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)self, (void)flags;
    struct plug *const other = vanishing ? NULL : ((struct plug *)link)->other;
    const size_t length = parts[0].iov_len + (count > 1 ? parts[1].iov_len : 0);
    if (!other)
        return length;
    struct side *const side = other->side;
    CHECK(side->length + length <= WIRE_SIZE && (side->length == 0 || side->busy == other));
    gather(side->bytes + side->length, parts, length);
    side->length += length;
    side->busy = other;
    return length;
}

static bool side_progress(void *self, uint64_t now)
{
    (void)now;
    struct side *const side = self;
    struct plug *const plug = side->busy;
    const size_t length = side->length;
    if (!plug)
        return false;
    side->length = 0;
    if (plug->accepted)
        CHECK(side->core->link_accepted(side->core, &plug->link, &(struct weft_route){0}));
    if (plug->connected)
        side->core->link_up(&plug->link);
    plug->accepted = plug->connected = false;
    if (length)
        side->core->received(&plug->link, side->bytes, length);
    return length > 0;
}

const struct weft_provider weft_tcp_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "tcp",
    .reach = WEFT_BY_IP,
    .open = side_open,
    .close = free,
    .listen = side_listen,
    .connect = side_connect,
    .disconnect = side_disconnect,
    .send = side_send,
    .progress = side_progress,
    .arm = pass_time,
    .descriptor = no_descriptor,
};

/* ---- The test ---- */

static void pass(weft_endpoint *from, weft_peer to_peer, weft_endpoint *to, weft_peer from_peer)
{
    const uint64_t sent = random_bits();
    uint64_t received = ~sent;
    weft_event event;
    CHECK(weft_isend(from, to_peer, 0, 0, &sent, sizeof sent, NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(to, from_peer, 0, 0, &received, sizeof received, NULL, NULL) == WEFT_OK);
    for (unsigned done = 0, polls = 0; done < 2; polls++) {
        CHECK(polls < 1000);
        if (weft_poll(polls % 2 ? from : to, &event, 1, 0) == 1) {
            CHECK(event.status == WEFT_OK);
            done += event.kind != WEFT_EVENT_PEER_JOINED;
        }
    }
    CHECK(received == sent);
}

static weft_endpoint *visit(weft_endpoint *hub, const char *address, weft_peer number)
{
    weft_endpoint *const spoke = open_endpoint(1);
    weft_peer peer;
    CHECK(weft_peer_add(spoke, address, &peer) == WEFT_OK);
    pass(spoke, peer, hub, WEFT_ANY_PEER);
    pass(hub, number, spoke, peer);
    pass(spoke, peer, hub, number); /* which acknowledges the hub's */
    return spoke;
}

static void vanish(weft_endpoint *endpoint)
{
    const uint64_t now = world.now;
    vanishing = true;
    weft_close(endpoint);
    vanishing = false;
    world.now = now;
}

static uint64_t memory_when_idle(weft_endpoint *hub)
{
    weft_event event;
    vanishing = true;
    for (int i = 0; i < 8; i++, world.now += SECOND)
        CHECK(weft_poll(hub, &event, 1, 0) == 0);
    vanishing = false;
    return hub->base.pool.bytes;
}

/* Apart, for callgrind's --toggle-collect. */
__attribute__((noinline)) static double exchange(weft_endpoint *hub, weft_endpoint **spokes)
{
    const clock_t start = clock();
    for (unsigned trip = 0; trip < TRIPS; trip++) {
        pass(hub, trip % LASTING, spokes[trip % LASTING], 0);
        pass(spokes[trip % LASTING], 0, hub, trip % LASTING);
    }
    return (double)(clock() - start) * 1e9 / CLOCKS_PER_SEC / TRIPS / 2;
}

static weft_peer add_address(weft_endpoint *hub, const char *address)
{
    weft_peer peer;
    CHECK(weft_peer_add(hub, address, &peer) == WEFT_OK);
    return peer;
}

/* Adds peers whose addresses differ from the hub's only in their GUID, and looks at each. */
static uint64_t bytes_of_unused_peer(weft_endpoint *hub, const char *own, uint32_t peers)
{
    struct address address;
    char word[WEFT_ADDRESS_MAX];
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    const uint64_t before = memory_when_idle(hub);
    CHECK(peers > 0 && address_parse(own, &address) == WEFT_OK);
    for (uint32_t i = 0; i < peers; i++) {
        randombytes_buf(&address.guid, sizeof address.guid);
        address_format(&address, word);
        const weft_peer peer = add_address(hub, word);
        CHECK(add_address(hub, word) == peer && weft_peer_info(hub, peer, &report) == WEFT_OK);
        CHECK(report.state == WEFT_PEER_IDLE && strcmp(report.host, address.host) == 0 &&
              memcmp(report.guid, &address.guid, sizeof report.guid) == 0);
    }
    CHECK(weft_describe(hub, NULL, 0) > 0);
    return (memory_when_idle(hub) - before) / peers;
}

static void unused_peer_keeps_its_number_when_it_connects(weft_endpoint *hub, const char *own)
{
    weft_endpoint *const spoke = open_endpoint(1);
    char address[WEFT_ADDRESS_MAX];
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    CHECK(weft_address(spoke, address) == WEFT_OK);
    const weft_peer number = add_address(hub, address);
    pass(spoke, add_address(spoke, own), hub, WEFT_ANY_PEER);
    CHECK(weft_peer_info(hub, number, &report) == WEFT_OK && report.state == WEFT_PEER_CONNECTED);
    CHECK(weft_peer_info(hub, number + 1, &report) == WEFT_ERR_ARGUMENT);
    vanish(spoke);
}

static weft_peer add_server(weft_endpoint *client, const char *prefix, uint32_t number)
{
    char name[32];
    (void)snprintf(name, sizeof name, "%s-%u:%u", prefix, number / 2, 7000 + number % 2);
    return add_address(client, name);
}

/* The most names that finding a server compares. */
static size_t comparisons_among_servers(uint32_t servers)
{
    size_t most = 0;
    CHECK(setenv("WEFT_KEY", "a-key-for-this-test", 1) == 0);
    weft_endpoint *const client = open_endpoint(1);
    for (uint32_t i = 0; i < servers; i++)
        CHECK(add_server(client, "server", i) == i && add_server(client, "SERVER", i / 2) == i / 2);
    const struct index *const index = &client->connector->servers;
    CHECK(index->keys == servers);
    for (size_t i = 0; i <= index->mask; i++) {
        size_t length = 0;
        for (const struct index_entry *entry = index->buckets[i]; entry; entry = entry->chain)
            length++;
        most = MAX(most, length);
    }
    CHECK(weft_peer_remove(client, 1) == WEFT_OK && add_server(client, "server", 1) == servers);
    CHECK(add_server(client, "server", 1) == servers);
    vanish(client);
    return most;
}

int main(int argc, char **argv)
{
    const uint32_t peers = argc == 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
    weft_endpoint *spokes[LASTING];
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    char address[WEFT_ADDRESS_MAX];
    CHECK(peers > LASTING && sodium_init() >= 0 && clearenv() == 0);
    weft_endpoint *const hub = open_endpoint(0);
    CHECK(weft_address(hub, address) == WEFT_OK);
    for (weft_peer i = 0; i < LASTING; i++)
        spokes[i] = visit(hub, address, i);
    const double few_ns = exchange(hub, spokes);
    struct utsname system;
    CHECK(uname(&system) == 0);
    const uint64_t few = memory_when_idle(hub);
    for (weft_peer i = LASTING; i < peers; i++)
        vanish(visit(hub, address, i));
    /* Each peer's address also holds its host's name, which is this machine's. */
    const uint64_t each =
        (memory_when_idle(hub) - few) / (peers - LASTING) - strlen(system.nodename);
    const double many_ns = exchange(hub, spokes);

    CHECK(links_open(hub->providers) == peers);
    CHECK(weft_peer_info(hub, peers - 1, &report) == WEFT_OK);
    CHECK(report.state == WEFT_PEER_CONNECTED && strcmp(report.provider, "tcp") == 0);
    printf("1..3\n# a message took %.0f ns with %d peers, and %.0f ns with %u\n", few_ns, LASTING,
           many_ns, peers);
    printf("%s 1 - each of %u idle peers holds %" PRIu64 " bytes and its host's name\n",
           each < PEER_BYTES_MAX ? "ok" : "not ok", peers, each);
    const uint64_t unused = bytes_of_unused_peer(hub, address, peers);
    unused_peer_keeps_its_number_when_it_connects(hub, address);
    printf("%s 2 - each of %u unused peers holds %" PRIu64 " bytes\n",
           unused < UNUSED_BYTES_MAX ? "ok" : "not ok", peers, unused);
    const size_t comparisons = comparisons_among_servers(peers);
    printf("%s 3 - finding one of %u servers by name takes at most %zu comparisons\n",
           comparisons < COMPARISONS_MAX ? "ok" : "not ok", peers, comparisons);
    for (size_t i = 0; i < LASTING; i++)
        vanish(spokes[i]);
    vanish(hub);
    return each >= PEER_BYTES_MAX || unused >= UNUSED_BYTES_MAX || comparisons >= COMPARISONS_MAX;
}
