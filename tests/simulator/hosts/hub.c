/* Opening the hub and its peers, running them, and breaking their links. */
#include "hosts.h"

unsigned failures;
bool may_lose;
char loss[2048];

unsigned take_events(weft_endpoint *endpoint)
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

void open_hub(const char *setting, const char *value)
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

void start_send(struct side *side)
{
    side->sent = random_bits();
    CHECK(weft_isend(sides[0].endpoint, side->peer, 0, 0, &side->sent, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(side->endpoint, WEFT_ANY_PEER, 0, 0, &side->received, 8, NULL, NULL) ==
          WEFT_OK);
}

weft_peer add(weft_endpoint *to, weft_endpoint *other)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    CHECK(weft_address(other, address) == WEFT_OK && weft_peer_add(to, address, &peer) == WEFT_OK);
    return peer;
}

struct side *open_peer(unsigned host, const char *ways)
{
    struct side *const side = &sides[opened];
    world.networks = (unsigned)strlen(ways);
    side->endpoint = open_endpoint(host);
    side->ways = ways;
    side->peer = add(sides[0].endpoint, side->endpoint);
    return side;
}

struct side *add_peers(unsigned count, unsigned host, const char *ways)
{
    for (unsigned i = 0; i < count; i++)
        start_send(open_peer(host, ways));
    return &sides[opened - count];
}

unsigned run_tick(const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t ticks = period / TICK;
    unsigned received = 0;
    take_events(sides[0].endpoint);
    for (uint64_t i = world.now / TICK % ticks; i < count; i += ticks)
        received += take_events(first[i].endpoint);
    world.now += TICK;
    return received;
}

void run_for(uint64_t time, const struct side *first, unsigned count)
{
    for (const uint64_t end = world.now + time; world.now < end;)
        run_tick(first, count, TICK);
}

uint64_t deliver(const struct side *first, unsigned count, uint64_t period)
{
    const uint64_t start = world.now;
    for (unsigned done = 0; done < count; done += run_tick(first, count, period))
        CHECK(world.now < start + 2 * TIMEOUT);
    for (unsigned i = 0; i < count; i++)
        CHECK(first[i].received == first[i].sent);
    return world.now - start;
}

struct plug *link_to(struct side *side)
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

void cut(struct side *side, int error, const char *ways)
{
    struct plug *const near = link_to(side);
    side->ways = ways;
    side->core->link_down(&near->other->link, ECONNRESET);
    sides[0].core->link_down(&near->link, error);
    start_send(side);
}

void call_hub(struct side *caller)
{
    const weft_peer hub = add(caller->endpoint, sides[0].endpoint);
    CHECK(weft_isend(caller->endpoint, hub, 1, 0, "", 0, NULL, NULL) == WEFT_OK);
}
