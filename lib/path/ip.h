/* IP addresses of both families. */
#pragma once

#include <weft/provider.h>

#include "base/text.h"

typedef union weft_socket_address ip_address;

/* From 4 or 16 bytes in network order. */
ip_address ip_from_bytes(const void *bytes, size_t length);
bool ip_parse(const char *text, ip_address *address);
const uint8_t *ip_bytes(const ip_address *address);
size_t ip_length(const ip_address *address);
uint16_t ip_port(const ip_address *address);
void ip_set_port(ip_address *address, uint16_t port);

/* Ports and scopes are ignored. */
bool ip_in_subnet(const ip_address *address, const ip_address *network, unsigned prefix);
bool ip_equal(const ip_address *a, const ip_address *b);

static inline bool ip_equal_with_port(const ip_address *a, const ip_address *b)
{
    return ip_equal(a, b) && ip_port(a) == ip_port(b);
}

bool ip_is_loopback(const ip_address *address);
/* IPv6 link-local: meaningless without an interface. */
bool ip_needs_scope(const ip_address *address);
bool ip_is_link_local(const ip_address *address);
/* False for multicast, wildcards and the metadata services of clouds. */
bool ip_may_be_dialled(const ip_address *address);

/* With the port, unless that is 0. */
struct phrase ip_phrase(const ip_address *address);
