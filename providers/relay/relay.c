/* The relay provider's table, and keeping the endpoint connected to its gateway. */
#include <arpa/inet.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "relay.h"

#define FOREIGN_IDLE (5 * SECOND)
#define WARN_AFTER (5 * SECOND)
#define VERSIONS "speaks version %u, and this weft version %u"

void relay_tend_by(struct relay *relay, uint64_t time)
{
    if (!relay->due || time < relay->due)
        relay->due = time;
    relay->core->progress_by(relay->core, relay->due);
}

static int relay_open(const struct weft_core *core, void **self)
{
    if (!*core->setting_text(core, "gateway"))
        return core->fail(core, WEFT_ERR_NOT_FOUND, "gateway is not set");
    if (!*core->setting_text(core, "key"))
        return core->fail(
            core, WEFT_ERR_SETTING,
            "a gateway needs a key. Set WEFT_KEY to the one that it was started with.");
    struct relay *const relay = core->allocate(core, sizeof *relay);
    if (!relay)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    relay->core = core;
    relay_derive_key(core->setting_text(core, "key"), relay->key);
    relay->for_tcp = trunk_core(core);
    const int status = weft_tcp_provider.open(&relay->for_tcp, &relay->tcp);
    if (status == WEFT_OK)
        *self = relay;
    else
        core->release(core, relay, sizeof *relay);
    return status;
}

static void relay_close(void *self)
{
    struct relay *const relay = self;
    for (struct trunk *at = LIST_FIRST(&relay->trunks), *next; at; at = next) {
        next = LIST_NEXT(at, place);
        trunk_close(at);
    }
    weft_tcp_provider.close(relay->tcp);
    sodium_memzero(relay->key, sizeof relay->key);
    relay->core->release(relay->core, relay, sizeof *relay);
}

/* ---- Trunks ---- */

static struct trunk *home_trunk(struct relay *relay)
{
    if (!relay->home && relay->address_count > 0)
        relay->home = trunk_open(relay, &relay->addresses[relay->failures % relay->address_count]);
    return relay->home;
}

static struct trunk *foreign_trunk(struct relay *relay, const union weft_socket_address *address)
{
    const size_t size = address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
    for (struct trunk *at = LIST_FIRST(&relay->trunks); at; at = LIST_NEXT(at, place))
        if (memcmp(&at->address, address, size) == 0)
            return at;
    return trunk_open(relay, address);
}

static void warn_of_home(struct relay *relay, const struct trunk *home)
{
    const struct weft_core *const core = relay->core;
    const char *const gateway = core->setting_text(core, "gateway");
    const bool denied = home->error == EKEYREJECTED || home->error == EPROTONOSUPPORT;
    if (relay->warned || (!denied && relay->now < relay->down_since + WARN_AFTER))
        return;
    relay->warned = true;
    errno = home->error;
    if (home->error == EPROTONOSUPPORT)
        core->log(core, WEFT_LOG_WARN, "the gateway %s " VERSIONS ". Upgrade the older weft.",
                  gateway, home->version, RELAY_VERSION);
    else
        core->log(core, WEFT_LOG_WARN, "the gateway %s cannot be used: %m. %s", gateway,
                  denied ? "Give it and this process the same WEFT_KEY."
                         : "Check that `weft gateway` runs there, and any tunnel to it.");
}

/* Clients that lost their gateway together should not all return together. */
static void plan_return(struct relay *relay)
{
    const uint32_t milliseconds = 8U << MIN(relay->failures, 6);
    relay->home = NULL;
    relay->failures++;
    relay->retry_at = relay->now + (milliseconds + randombytes_uniform(milliseconds)) * MILLISECOND;
    relay->down_since = relay->down_since ? relay->down_since : relay->now;
}

static void tend_trunk(struct relay *relay, struct trunk *trunk)
{
    const bool idle = trunk != relay->home && LIST_EMPTY(&trunk->streams);
    if (!trunk->deadline && !trunk->parser.trusted)
        trunk->deadline =
            relay->now + relay->core->setting_number(relay->core, "handshake_timeout");
    else if (!trunk->deadline && idle)
        trunk->deadline = relay->now + FOREIGN_IDLE;
    if (trunk->deadline && trunk->deadline <= relay->now && !trunk->error)
        trunk->error = ETIMEDOUT;
    if (!trunk->error) {
        if (trunk->deadline)
            relay_tend_by(relay, trunk->deadline);
        return;
    }
    if (trunk == relay->home) {
        plan_return(relay);
        warn_of_home(relay, trunk);
    }
    while (!LIST_EMPTY(&trunk->streams)) {
        if (trunk->error == EPROTONOSUPPORT)
            relay->core->fail(relay->core, 0, "the gateway " VERSIONS, trunk->version,
                              RELAY_VERSION);
        stream_down(LIST_FIRST(&trunk->streams), trunk->error);
    }
    trunk_close(trunk);
}

static void yield_credit(struct relay *relay)
{
    bool held = false;
    for (struct trunk *trunk = LIST_FIRST(&relay->trunks); trunk; trunk = LIST_NEXT(trunk, place))
        for (struct stream *at = LIST_FIRST(&trunk->streams); at; at = LIST_NEXT(at, place))
            held |= stream_yield(at);
    relay->yield_at = held ? relay->now + YIELD_INTERVAL : 0;
}

static void tend(struct relay *relay)
{
    relay->due = 0;
    for (struct trunk *at = LIST_FIRST(&relay->trunks), *next; at; at = next) {
        next = LIST_NEXT(at, place);
        tend_trunk(relay, at);
    }
    if (relay->yield_at && relay->yield_at <= relay->now)
        yield_credit(relay);
    if (relay->yield_at)
        relay_tend_by(relay, relay->yield_at);
    if (relay->home || relay->address_count == 0)
        return;
    if (relay->retry_at > relay->now)
        relay_tend_by(relay, relay->retry_at);
    else if (!home_trunk(relay))
        relay_tend_by(relay, relay->now + SECOND);
}

/* ---- The table ---- */

static int relay_listen(void *self, const union weft_socket_address *addresses, size_t count,
                        uint16_t port)
{
    (void)port;
    struct relay *const relay = self;
    const bool renamed = memcmp(relay->name, relay->core->guid, sizeof relay->name) != 0;
    memcpy(relay->name, relay->core->guid, sizeof relay->name);
    if (count > 0) {
        relay->address_count = MIN(count, HOME_ADDRESSES_MAX);
        memcpy(relay->addresses, addresses, relay->address_count * sizeof *addresses);
    }
    if (relay->home && renamed)
        trunk_post(relay->home, &(struct relay_frame){.kind = RELAY_NAME, .name = relay->name});
    relay_tend_by(relay, 1);
    return relay->home && relay->home->parser.trusted ? 0 : -ENOTCONN;
}

static int relay_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct relay *const relay = self;
    const bool own = route->remote.any.sa_family == AF_UNSPEC;
    uint64_t number;
    if (own && relay->address_count == 0)
        return -EDESTADDRREQ;
    randombytes_buf(&number, sizeof number);
    struct trunk *const trunk = own ? home_trunk(relay) : foreign_trunk(relay, &route->remote);
    struct stream *const stream = trunk ? stream_create(trunk, number) : NULL;
    if (!stream)
        return -ENOMEM;
    memcpy(stream->name, route->guid, sizeof stream->name);
    stream->opening = true;
    stream_announce(stream);
    *link = &stream->link;
    return 0;
}

static bool relay_progress(void *self, uint64_t now)
{
    struct relay *const relay = self;
    relay->now = now;
    relay->for_tcp.hurried = relay->core->hurried;
    const bool worked = weft_tcp_provider.progress(relay->tcp, now);
    if (relay->due && relay->due <= now)
        tend(relay);
    else if (relay->due)
        relay->core->progress_by(relay->core, relay->due);
    return worked;
}

static bool relay_arm(void *self)
{
    return weft_tcp_provider.arm(((struct relay *)self)->tcp);
}

static int relay_descriptor(void *self)
{
    return weft_tcp_provider.descriptor(((struct relay *)self)->tcp);
}

static void relay_forked(void *self)
{
    weft_tcp_provider.forked(((struct relay *)self)->tcp);
}

static void relay_describe(void *self, const struct weft_link *link, char *text, size_t capacity)
{
    (void)self;
    const union weft_socket_address *const gateway = &((const struct stream *)link)->gateway;
    const bool six = gateway->any.sa_family == AF_INET6;
    char digits[INET6_ADDRSTRLEN] = "";
    inet_ntop(gateway->any.sa_family,
              six ? (const void *)&gateway->v6.sin6_addr : (const void *)&gateway->v4.sin_addr,
              digits, sizeof digits);
    snprintf(text, capacity, "via the gateway %s%s%s:%u", six ? "[" : "", digits, six ? "]" : "",
             ntohs(gateway->v4.sin_port));
}

const struct weft_provider weft_relay_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "relay",
    .reach = WEFT_BY_GATEWAY,
    .open = relay_open,
    .close = relay_close,
    .forked = relay_forked,
    .describe = relay_describe,
    .listen = relay_listen,
    .connect = relay_connect,
    .disconnect = relay_disconnect,
    .send = relay_send,
    .progress = relay_progress,
    .arm = relay_arm,
    .descriptor = relay_descriptor,
};
