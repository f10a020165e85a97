/* The setting `gateway`: telling the relay where the gateway is, and again if its name moves. */
#include <ctype.h>
#include <sodium.h>

#include "connect/connector.h"

/* Gives the relay any new addresses of the gateway. Returns whether the relay is connected. */
static bool tell_relay(struct connector *connector, const struct lookup_result *result)
{
    const size_t count = result ? result->count : 0;
    if (count > 0)
        connector->gateway.address = result->addresses[0];
    return provider_listen(connector->relay, count ? result->addresses : NULL, count, 0) == 0;
}

static void check(struct timer *timer, uint64_t now)
{
    struct connector *const connector = CONTAINER_OF(timer, struct connector, gateway.timer);
    struct gateway *const gateway = &connector->gateway;
    struct lookup_result result = {.count = 0};
    const bool finished = lookup_finish(&gateway->lookup, &result);
    if (!tell_relay(connector, &result) && !finished && !gateway->lookup)
        gateway->lookup = lookup_start(&gateway->name);
    set_timer(connector, timer, now + (gateway->lookup ? FALLBACK_DELAY : RETRY_INTERVAL));
}

int gateway_open(struct connector *connector)
{
    const char *const given = connector->base->settings.gateway;
    struct gateway *const gateway = &connector->gateway;
    struct lookup_result resolved;
    ip_address literal;
    if (!*given)
        return WEFT_OK;
    if (!server_name_parse(given, &gateway->name))
        return FAIL(WEFT_ERR_SETTING,
                    "gateway=%s is not a host and port. Write HOST:PORT or [IPV6]:PORT.",
                    quoted_name(given).text);
    if (!connector->relay)
        return FAIL(WEFT_ERR_SETTING,
                    "gateway is set, but providers=%s leaves out relay. Add that, or remove one of "
                    "the two settings.",
                    quoted(connector->base->settings.providers).text);
    const bool named = !ip_parse(gateway->name.host, &literal);
    lookup_now(&gateway->name, &resolved);
    if (!named && resolved.count == 0)
        return FAIL(WEFT_ERR_SETTING, "gateway=%s cannot be used: %s.", quoted(given).text,
                    resolved.failure);
    /* Until the name resolves, peers learn only that there is a gateway. */
    ip_parse("127.0.0.1", &gateway->address);
    ip_set_port(&gateway->address, gateway->name.port);
    tell_relay(connector, &resolved);
    timer_init(&gateway->timer, check);
    set_timer(connector, &gateway->timer, named ? clock_now() + RETRY_INTERVAL : NEVER);
    return WEFT_OK;
}

void gateway_name_of(const struct server_name *server, uint8_t name[GUID_SIZE])
{
    char typed[SERVER_NAME_SIZE + sizeof ":65535"];
    snprintf(typed, sizeof typed, "%s:%u", server->host, server->port);
    for (char *letter = typed; *letter; letter++)
        *letter = (char)tolower(*letter);
    crypto_generichash(name, GUID_SIZE, (const uint8_t *)typed, strlen(typed), NULL, 0);
}

void gateway_serve_as(struct connector *connector, const struct server_name *server)
{
    if (!connector->relay)
        return;
    uint8_t name[GUID_SIZE];
    gateway_name_of(server, name);
    provider_set_guid(connector->relay, name);
    tell_relay(connector, NULL);
}
