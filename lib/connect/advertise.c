/* The setting `advertise`: addresses that lead to an endpoint, but that it does not listen on. */
#include "connect/connector.h"

#define REFUSE(item, format, ...)                                                                  \
    FAIL(WEFT_ERR_SETTING, "advertise has %s, " format, quoted_name(item).text, ##__VA_ARGS__)

/* HOST keeps the port, and HOST:FIRST-LAST gives each of `ports` one of its own. `count` is how
 * many ports the item names. */
static bool read_item(const char *item, struct server_name *name, unsigned *count)
{
    char plain[2 * SERVER_NAME_SIZE];
    struct text text = text_in(plain, sizeof plain);
    struct port_range range = {0, 0};
    ip_address literal;
    const bool bare = ip_parse(item, &literal);
    const char *const colon = strrchr(item, ':');
    const bool has_ports = colon && !bare && !strchr(colon, ']');
    if (has_ports && !value_parse(VALUE_PORTS, colon + 1, 0, 0, &range, &(struct text){0}))
        return false;
    const int length = has_ports ? (int)(colon - item) : (int)strlen(item);
    text_add(&text, bare ? "[%.*s]:%u" : "%.*s:%u", length, item, has_ports ? range.first : 1U);
    *count = has_ports ? range.last - range.first + 1U : 0;
    return server_name_parse(plain, name) && strlen(name->host) <= ADVERTISED_NAME_MAX;
}

static int add_item(struct connector *connector, const char *item)
{
    struct advertised *const advertised = &connector->advertised;
    const struct port_range ports = connector->base->settings.ports;
    const unsigned bound = ports.first ? ports.last - ports.first + 1U : 0;
    struct server_name name;
    ip_address literal;
    unsigned count;
    if (!read_item(item, &name, &count))
        return REFUSE(item, "which is not HOST, HOST:PORT, [IPV6]:PORT or HOST:FIRST-LAST.");
    if (count > 0 && count != bound)
        return REFUSE(item,
                      "but ports does not say where that leads. Set ports to the %u that %s "
                      "forwarded to.",
                      count, count > 1 ? "they are" : "it is");
    name.port = (uint16_t)(count ? name.port + connector->port - ports.first : connector->port);
    if (!ip_parse(name.host, &literal)) {
        if (advertised->name.port)
            return REFUSE(item,
                          "its second name. Give one name at most, and the rest as addresses.");
        advertised->name = name;
        return WEFT_OK;
    }
    if (!ip_is_connectable(&literal))
        return REFUSE(item,
                      "which peers will not connect to: it is a wildcard, multicast or metadata "
                      "address. Give the address at which they reach this host.");
    if (advertised->count == ADVERTISED_MAX)
        return REFUSE(item, "past the limit of %d addresses.", ADVERTISED_MAX);
    ip_set_port(&literal, name.port);
    advertised->addresses[advertised->count++] = literal;
    return WEFT_OK;
}

int advertise_read(struct connector *connector)
{
    const char *list = connector->base->settings.advertise;
    char item[SERVER_NAME_SIZE + 32];
    int status = WEFT_OK;
    while (status == WEFT_OK && next_item(&list, item, sizeof item))
        status = connector->port ? add_item(connector, item)
                                 : REFUSE(item, "but listen is off. Remove one of the two.");
    return status;
}

void address_put_first(struct address *address, const ip_address *first, size_t count)
{
    const size_t kept = MIN(address->count, CANDIDATES_MAX - count);
    memmove(address->candidates + count, address->candidates, kept * sizeof *first);
    memcpy(address->candidates, first, count * sizeof *first);
    address->count = count + kept;
}

int advertise_shorten(struct address *address)
{
    struct lookup_result resolved;
    if (!address->name.port || strlen(address->name.host) <= PACKED_NAME_MAX)
        return WEFT_OK;
    lookup_now(&address->name, &resolved);
    if (resolved.count == 0)
        return REFUSE(
            shown_name(address->name.host).text,
            "which has more than the %d letters of a packed address, and does not resolve "
            "here: %s. Give its IP address.",
            PACKED_NAME_MAX, resolved.failure);
    address->name.port = 0;
    address_put_first(address, resolved.addresses, resolved.count);
    return WEFT_OK;
}
