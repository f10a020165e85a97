/* The public calls for addresses and peers. */
#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

static int own_address(weft_endpoint *endpoint, const void *destination, struct address *address)
{
    const int status =
        destination ? endpoint_enter(endpoint) : FAIL_NULL("the place for the address");
    if (status != WEFT_OK)
        return status;
    connector_check_addresses(endpoint->connector);
    connector_address(endpoint->connector, address);
    return endpoint_leave(endpoint, WEFT_OK);
}

int weft_address(weft_endpoint *endpoint, char address[WEFT_ADDRESS_MAX])
{
    struct address own;
    const int status = own_address(endpoint, address, &own);
    if (status == WEFT_OK)
        address_format(&own, address);
    return status;
}

int weft_address_packed(weft_endpoint *endpoint, uint8_t packed[WEFT_PACKED_ADDRESS_SIZE])
{
    struct address own;
    int status = own_address(endpoint, packed, &own);
    if (status == WEFT_OK)
        status = advertise_shorten(&own);
    if (status == WEFT_OK)
        address_pack(&own, packed);
    return status;
}

static int enter_to_add(weft_endpoint *endpoint)
{
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK || !engine_is_shutting_down(endpoint->engine))
        return status;
    return endpoint_leave(
        endpoint, FAIL(WEFT_ERR_STATE, "the endpoint is shutting down, and adds no peers."));
}

static int add(weft_endpoint *endpoint, const struct address *address, weft_peer *peer)
{
    const int status = enter_to_add(endpoint);
    if (status != WEFT_OK)
        return status;
    connector_recognize(endpoint->connector, address);
    connector_review_newcomers(endpoint->connector);
    return endpoint_leave(endpoint, sessions_add(endpoint->sessions, address, peer));
}

static int add_server(weft_endpoint *endpoint, const char *text, weft_peer *peer)
{
    struct server_name name;
    if (!server_name_parse(text, &name))
        return FAIL(
            WEFT_ERR_ADDRESS,
            "cannot read the address %s. Write HOST:PORT or [IPV6]:PORT, with a host of up to "
            "255 characters and a port from 1 to 65535.",
            quoted_name(text).text);
    const int status = enter_to_add(endpoint);
    if (status != WEFT_OK)
        return status;
    return endpoint_leave(endpoint, sessions_add_server(endpoint->sessions, &name, peer));
}

int weft_peer_add(weft_endpoint *endpoint, const char *address, weft_peer *peer)
{
    struct address parsed;
    if (!address || !peer)
        return FAIL_NULL("the address, or the place for the peer,");
    if (strchr(address, ':'))
        return add_server(endpoint, address, peer);
    const int status = address_parse(address, &parsed);
    return status == WEFT_OK ? add(endpoint, &parsed, peer) : status;
}

int weft_peer_add_packed(weft_endpoint *endpoint, const uint8_t packed[WEFT_PACKED_ADDRESS_SIZE],
                         weft_peer *peer)
{
    struct address parsed;
    if (!packed || !peer)
        return FAIL_NULL("the address, or the place for the peer,");
    const int status = address_decode(packed, WEFT_PACKED_ADDRESS_SIZE, &parsed);
    return status == WEFT_OK ? add(endpoint, &parsed, peer) : status;
}

int weft_set_broker(weft_endpoint *endpoint, weft_peer broker, uint32_t size)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = check_peer(endpoint->sessions, broker);
    struct connection *const connection =
        status == WEFT_OK ? sessions_connection(endpoint->sessions, broker) : NULL;
    if (connection)
        connector_use_broker(endpoint->connector, connection, size);
    return endpoint_leave(endpoint, connection || status != WEFT_OK ? status : FAIL_MEMORY());
}

int weft_peer_remove(weft_endpoint *endpoint, weft_peer peer)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = check_peer(endpoint->sessions, peer);
    if (status == WEFT_OK) {
        peer_remove(endpoint->engine, peer);
        engine_flush(endpoint->engine);
    }
    return endpoint_leave(endpoint, status);
}

/* A session ends only once no write of the peer can still land. */
int weft_peer_abort(weft_endpoint *endpoint, weft_peer peer)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    peer = sessions_resolve(endpoint->sessions, peer);
    if (!sessions_find(endpoint->sessions, peer))
        status = check_peer(endpoint->sessions, peer);
    if (status != WEFT_OK)
        return endpoint_leave(endpoint, status);
    peer_abort(endpoint->engine, peer);
    engine_flush(endpoint->engine);
    while (sessions_find(endpoint->sessions, peer))
        endpoint_await_writers(endpoint);
    return endpoint_leave(endpoint, WEFT_OK);
}

int weft_peer_set_context(weft_endpoint *endpoint, weft_peer peer, void *context)
{
    struct peer *used;
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = use_peer(endpoint->sessions, peer, &used);
    if (status == WEFT_OK)
        peer_set_context(used, context);
    return endpoint_leave(endpoint, status);
}

int weft_set_acceptor(weft_endpoint *endpoint, weft_acceptor *acceptor, void *context)
{
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    connector_set_acceptor(endpoint->connector, acceptor, context);
    if (acceptor)
        peers_screen(endpoint->engine, acceptor, context);
    engine_flush(endpoint->engine);
    return endpoint_leave(endpoint, WEFT_OK);
}

int weft_peer_info(weft_endpoint *endpoint, weft_peer peer, weft_peer_report *report)
{
    weft_peer_report whole;
    int status = report ? check_size("weft_peer_report", report->struct_size,
                                     offsetof(weft_peer_report, cipher))
                        : FAIL_NULL("the report");
    if (status == WEFT_OK)
        status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = check_peer(endpoint->sessions, peer);
    if (status == WEFT_OK) {
        sessions_report(endpoint->sessions, peer, &whole);
        copy_out(report, &whole, sizeof whole);
    }
    return endpoint_leave(endpoint, status);
}
