/* The setting `gateway`: telling the relay where it is, for as long as its name may move. */
#include <ctype.h>
#include <sodium.h>

#include "path/path.h"

#define CHECK_INTERVAL SECOND

/* Says whether the relay is connected. */
static bool tell_relay(struct path *path, const struct lookup_result *result)
{
    const size_t count = result ? result->count : 0;
    if (count > 0)
        path->gateway.address = result->addresses[0];
    return path->relay->calls.listen(path->relay->self, count ? result->addresses : NULL, count,
                                     0) == 0;
}

static void check(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, gateway.timer);
    struct gateway *const gateway = &path->gateway;
    const struct lookup_result *const result =
        gateway->lookup ? lookup_result(gateway->lookup) : NULL;
    const bool connected = tell_relay(path, result);
    if (result) {
        lookup_release(gateway->lookup);
        gateway->lookup = NULL;
    } else if (!connected && !gateway->lookup) {
        gateway->lookup = lookup_start(&gateway->name);
    }
    timer_by(&path->base->timers, timer, now + CHECK_INTERVAL / (gateway->lookup ? 10 : 1));
}

int gateway_open(struct path *path)
{
    const char *const given = path->base->settings.gateway;
    struct gateway *const gateway = &path->gateway;
    struct lookup_result resolved;
    ip_address literal;
    if (!*given)
        return WEFT_OK;
    if (!server_name_parse(given, &gateway->name))
        return FAIL(WEFT_ERR_SETTING,
                    "gateway=%s is not a host and port. Write HOST:PORT or [IPV6]:PORT.",
                    quoted(given).text);
    if (!path->relay)
        return FAIL(WEFT_ERR_SETTING,
                    "gateway is set, but providers=%s leaves out relay. Add that, or remove one of "
                    "the two settings.",
                    quoted(path->base->settings.providers).text);
    const bool named = !ip_parse(gateway->name.host, &literal);
    lookup_now(&gateway->name, &resolved);
    if (!named && resolved.count == 0)
        return FAIL(WEFT_ERR_SETTING, "gateway=%s cannot be used: %s.", quoted(given).text,
                    resolved.failure);
    /* Until the name resolves, peers learn only that there is a gateway. */
    ip_parse("127.0.0.1", &gateway->address);
    ip_set_port(&gateway->address, gateway->name.port);
    tell_relay(path, &resolved);
    timer_init(&gateway->timer, check);
    timer_by(&path->base->timers, &gateway->timer, named ? clock_now() + CHECK_INTERVAL : NEVER);
    return WEFT_OK;
}

void gateway_name_of(const struct server_name *server, uint8_t name[GUID_SIZE])
{
    char typed[SERVER_NAME_SIZE + sizeof ":65535"];
    struct text text = text_in(typed, sizeof typed);
    text_add(&text, "%s:%u", server->host, server->port);
    for (char *letter = typed; *letter; letter++)
        *letter = (char)tolower(*letter);
    crypto_generichash(name, GUID_SIZE, (const uint8_t *)typed, text.length, NULL, 0);
}

void gateway_serve_as(struct path *path, const struct server_name *server)
{
    if (!path->relay)
        return;
    gateway_name_of(server, path->relay->core.guid);
    tell_relay(path, NULL);
}
