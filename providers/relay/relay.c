/* The relay provider's table, and keeping the endpoint connected to its gateway. */
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "relay.h"

#define VERSIONS "speaks version %u, and this weft version %u"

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
    list_init(&relay->muxes);
    relay->handshake_timeout = core->setting_number(core, "handshake_timeout");
    relay->beat_interval = MAX(core->setting_number(core, "peer_timeout") / 10, SECOND / 2);
    relay->handlers = &mux_handlers;
    relay->for_tcp = mux_core(core);
    const int status = relay_keyring_open(&relay->keyring, core->setting_text(core, "key"))
                           ? weft_tcp_provider.open(&relay->for_tcp, &relay->tcp)
                           : core->fail(core, WEFT_ERR_SYSTEM, "cannot start OpenSSL");
    if (status == WEFT_OK) {
        *self = relay;
        return WEFT_OK;
    }
    relay_keyring_close(&relay->keyring);
    core->release(core, relay, sizeof *relay);
    return status;
}

static void relay_close(void *self)
{
    struct relay *const relay = self;
    LIST_EACH (node, &relay->muxes)
        mux_close(CONTAINER_OF(node, struct mux, node));
    weft_tcp_provider.close(relay->tcp);
    relay_keyring_close(&relay->keyring);
    relay->core->release(relay->core, relay, sizeof *relay);
}

/* ---- Muxes and timers ---- */

static struct mux *home_mux(struct relay *relay)
{
    if (!relay->home && relay->address_count > 0)
        relay->home = mux_open(relay, &relay->addresses[relay->failures % relay->address_count]);
    return relay->home;
}

static struct mux *foreign_mux(struct relay *relay, const union weft_socket_address *address)
{
    const size_t size = address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
    LIST_EACH (node, &relay->muxes) {
        struct mux *const mux = CONTAINER_OF(node, struct mux, node);
        if (mux != relay->monitor && memcmp(&mux->address, address, size) == 0)
            return mux;
    }
    return mux_open(relay, address);
}

/* A gateway that is merely restarted earns no warning. */
static void warn_of_home(struct relay *relay, const struct mux *home)
{
    const struct weft_core *const core = relay->core;
    const char *const gateway = core->setting_text(core, "gateway");
    const bool denied = home->error == EKEYREJECTED || home->error == EPROTONOSUPPORT;
    if (relay->warned || (!denied && relay->now < relay->down_since + relay->handshake_timeout))
        return;
    relay->warned = true;
    errno = home->error;
    if (home->error == EPROTONOSUPPORT)
        core->log(core, WEFT_LOG_WARN, "the gateway %s " VERSIONS ". Upgrade the older weft.",
                  gateway, home->wire.version, RELAY_VERSION);
    else
        core->log(core, WEFT_LOG_WARN, "the gateway %s cannot be used: %m. %s", gateway,
                  denied ? "Give it and this process the same WEFT_KEY."
                         : "Check that `weft gateway` runs there, and any tunnel to it.");
}

/* Backs off with jitter, so that a restarted gateway's clients do not all reconnect at once. */
static void schedule_reconnect(struct relay *relay)
{
    const uint32_t milliseconds = 8U << MIN(relay->failures, 6);
    relay->home = NULL;
    relay->failures++;
    relay->retry_at = relay->now + (milliseconds + randombytes_uniform(milliseconds)) * MILLISECOND;
    relay->down_since = relay->down_since ? relay->down_since : relay->now;
}

static void check_mux(struct relay *relay, struct mux *mux)
{
    const bool unused = mux != relay->home && mux != relay->monitor && list_empty(&mux->streams);
    if (!mux->deadline && (unused || !mux->wire.authenticated))
        mux->deadline = relay->now + relay->handshake_timeout;
    if (mux->deadline && mux->deadline <= relay->now && !mux->error)
        mux->error = ETIMEDOUT;
    if (!mux->error) {
        if (mux->deadline)
            relay_schedule(relay, mux->deadline);
        return;
    }
    if (mux == relay->home) {
        schedule_reconnect(relay);
        warn_of_home(relay, mux);
        if (relay->monitor)
            mux_fail(relay->monitor, mux->error);
    } else if (mux == relay->monitor) {
        relay->monitor = NULL;
    }
    while (!list_empty(&mux->streams)) {
        if (mux->error == EPROTONOSUPPORT)
            relay->core->fail(relay->core, 0, "the gateway " VERSIONS, mux->wire.version,
                              RELAY_VERSION);
        stream_down(CONTAINER_OF(mux->streams.next, struct stream, node), mux->error);
    }
    mux_close(mux);
}

static void yield_credit(struct relay *relay)
{
    bool held = false;
    LIST_EACH (at, &relay->muxes)
        LIST_EACH (node, &CONTAINER_OF(at, struct mux, node)->streams)
            held |= stream_yield(CONTAINER_OF(node, struct stream, node));
    relay->yield_at = held ? relay->now + YIELD_INTERVAL : 0;
}

/* A stopped gateway's kernel still answers, so only a ping shows it. Beats are counted, and not
 * time, so that a stop of this process does not count. */
static void beat(struct mux *mux)
{
    enum { PING_AT = 2, GIVE_UP_AT = 4 };
    if (++mux->quiet == PING_AT)
        mux_post(mux, &(struct relay_frame){.kind = RELAY_PING});
    else if (mux->quiet == GIVE_UP_AT)
        mux_fail(mux, ETIMEDOUT);
}

static void run_heartbeat(struct relay *relay)
{
    const bool due = relay->beat_at <= relay->now;
    bool used = false;
    LIST_EACH (node, &relay->muxes) {
        struct mux *const mux = CONTAINER_OF(node, struct mux, node);
        used |= !list_empty(&mux->streams);
        if (due && !list_empty(&mux->streams) && mux->wire.authenticated)
            beat(mux);
    }
    if (due)
        relay->beat_at = used ? relay->now + relay->beat_interval : 0;
    if (relay->beat_at)
        relay_schedule(relay, relay->beat_at);
}

/* An endpoint that relays nothing needs none. */
static void open_monitor(struct relay *relay)
{
    if (relay->monitor || !relay->beat_at || relay->now < relay->next_monitor || !relay->home ||
        !relay->home->wire.authenticated)
        return;
    relay->monitor = mux_open(relay, &relay->home->address);
    relay->next_monitor = relay->now + relay->beat_interval;
}

static void run_timers(struct relay *relay)
{
    relay->due = 0;
    run_heartbeat(relay);
    open_monitor(relay);
    LIST_EACH (node, &relay->muxes)
        check_mux(relay, CONTAINER_OF(node, struct mux, node));
    if (relay->yield_at && relay->yield_at <= relay->now)
        yield_credit(relay);
    if (relay->yield_at)
        relay_schedule(relay, relay->yield_at);
    if (relay->home || relay->address_count == 0)
        return;
    if (relay->retry_at <= relay->now && !home_mux(relay))
        schedule_reconnect(relay);
    if (!relay->home)
        relay_schedule(relay, relay->retry_at);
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
        mux_post_name(relay->home, RELAY_NAME);
    relay_schedule(relay, AT_ONCE);
    return relay->home && relay->home->wire.authenticated ? 0 : -ENOTCONN;
}

static int relay_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct relay *const relay = self;
    const bool own = route->remote.any.sa_family == AF_UNSPEC;
    uint64_t number;
    if (own && relay->address_count == 0)
        return -EDESTADDRREQ;
    randombytes_buf(&number, sizeof number);
    struct mux *const mux = own ? home_mux(relay) : foreign_mux(relay, &route->remote);
    struct stream *const stream = mux ? stream_create(mux, number) : NULL;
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
    const bool worked = weft_tcp_provider.progress(relay->tcp, now);
    if (relay->due && relay->due <= now)
        run_timers(relay);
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
    char gateway[RELAY_ADDRESS_TEXT_SIZE];
    relay_format_address(&((const struct stream *)link)->gateway.any, gateway);
    snprintf(text, capacity, "via the gateway %s", gateway);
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
