/* An endpoint's address, in binary and as a word. Nothing here dials or resolves. */
#pragma once

#include "path/identity.h"
#include "path/ip.h"

enum {
    CANDIDATES_MAX = 64,
    ADDRESS_BYTES_MAX = 760, /* what fits in WEFT_ADDRESS_MAX as text */
    SERVER_NAME_SIZE = 256,
    BADGE_SIZE = 20,
    ADVERTISED_NAME_MAX = 253,
    PACKED_NAME_MAX = 16,
};

/* "host:port" or "[IPv6]:port", for an endpoint whose GUID is not known. */
struct server_name {
    char host[SERVER_NAME_SIZE];
    uint16_t port;
};

struct address {
    struct guid guid;
    uint8_t secret[SECRET_SIZE];
    char host[HOST_NAME_SIZE];
    struct shown_rank rank;
    uint8_t badge[BADGE_SIZE]; /* see struct directory; all zero if it has none */
    struct server_name name;   /* to dial as well, unless its port is 0 */
    ip_address gateway;        /* likewise; a loopback address stands for the endpoint's host */
    size_t count;
    ip_address candidates[CANDIDATES_MAX]; /* the best first */
};

/* Keeps the best candidates that fit, and returns the length. */
size_t address_encode(const struct address *address, uint8_t *bytes, size_t capacity);
bool address_is_intact(const uint8_t *bytes, size_t length);
int address_decode(const uint8_t *bytes, size_t length, struct address *address);

static inline const uint8_t *address_secret(const uint8_t *encoded)
{
    return encoded + 1 + GUID_SIZE;
}

void address_pack(const struct address *address, uint8_t packed[WEFT_PACKED_ADDRESS_SIZE]);
void address_format(const struct address *address, char word[WEFT_ADDRESS_MAX]);
int address_parse(const char *word, struct address *address);
/* For text that may hold an address among other things. */
struct phrase quoted_without_secret(const char *text);

bool server_name_parse(const char *text, struct server_name *name);
