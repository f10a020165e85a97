/* IP addresses of both families. */
#include "net/net.h"

#include <arpa/inet.h>

ip_address ip_from_bytes(const void *bytes, size_t length)
{
    ip_address address;
    memset(&address, 0, sizeof address);
    address.any.sa_family = length == 4 ? AF_INET : AF_INET6;
    memcpy(length == 4 ? (void *)&address.v4.sin_addr : (void *)&address.v6.sin6_addr, bytes,
           length);
    return address;
}

bool ip_parse(const char *text, ip_address *address)
{
    uint8_t bytes[16];
    const bool six = strchr(text, ':') != NULL;
    if (inet_pton(six ? AF_INET6 : AF_INET, text, bytes) != 1)
        return false;
    *address = ip_from_bytes(bytes, six ? 16 : 4);
    return true;
}

const uint8_t *ip_bytes(const ip_address *address)
{
    return address->any.sa_family == AF_INET ? (const uint8_t *)&address->v4.sin_addr
                                             : address->v6.sin6_addr.s6_addr;
}

size_t ip_length(const ip_address *address)
{
    return address->any.sa_family == AF_INET ? 4 : 16;
}

/* Both families keep the port in the same place. */
uint16_t ip_port(const ip_address *address)
{
    return ntohs(address->v4.sin_port);
}

void ip_set_port(ip_address *address, uint16_t port)
{
    address->v4.sin_port = htons(port);
}

bool ip_in_subnet(const ip_address *address, const ip_address *network, unsigned prefix)
{
    const uint8_t *const a = ip_bytes(address), *const b = ip_bytes(network);
    const unsigned whole = prefix / 8, bits = prefix % 8;
    return address->any.sa_family == network->any.sa_family && memcmp(a, b, whole) == 0 &&
           (bits == 0 || (a[whole] ^ b[whole]) >> (8 - bits) == 0);
}

bool ip_equal(const ip_address *a, const ip_address *b)
{
    return ip_in_subnet(a, b, (unsigned)ip_length(b) * 8);
}

bool ip_equal_with_port(const ip_address *a, const ip_address *b)
{
    return ip_equal(a, b) && ip_port(a) == ip_port(b);
}

bool ip_is_loopback(const ip_address *address)
{
    return address->any.sa_family == AF_INET ? ip_bytes(address)[0] == 127
                                             : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool ip_needs_scope(const ip_address *address)
{
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

bool ip_is_link_local(const ip_address *address)
{
    const uint8_t *const bytes = ip_bytes(address);
    return address->any.sa_family == AF_INET ? bytes[0] == 169 && bytes[1] == 254
                                             : ip_needs_scope(address);
}

bool ip_is_connectable(const ip_address *address)
{
    static const struct {
        const char *network;
        unsigned prefix;
    } barred[] = {
        {"0.0.0.0", 8},        {"224.0.0.0", 4},         {"255.255.255.255", 32},
        {"169.254.169.0", 24}, {"169.254.170.0", 24},    {"100.100.100.200", 32},
        {"168.63.129.16", 32}, {"192.0.0.192", 32},      {"::", 128},
        {"ff00::", 8},         {"::ffff:0:0", 96},       {"fd00:ec2::", 32},
        {"fd20:ce::254", 128}, {"fe80::a9fe:a9fe", 128},
    };
    for (size_t i = 0; i < COUNT_OF(barred); i++) {
        ip_address network;
        if (ip_parse(barred[i].network, &network) &&
            ip_in_subnet(address, &network, barred[i].prefix))
            return false;
    }
    return true;
}

struct phrase ip_phrase(const ip_address *address)
{
    char digits[INET6_ADDRSTRLEN] = "?";
    inet_ntop(address->any.sa_family, ip_bytes(address), digits, sizeof digits);
    if (ip_port(address) == 0)
        return phrase_of("%s", digits);
    return phrase_of(ip_length(address) == 4 ? "%s:%u" : "[%s]:%u", digits, ip_port(address));
}
