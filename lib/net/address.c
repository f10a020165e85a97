/* An endpoint's address, in binary and as text. docs/wire-format.md gives the layout. */
#include "net/net.h"

#include <ctype.h>
#include <sodium.h>

enum { ADDRESS_VERSION = 1, CHECK_SIZE = 3, FIXED_SIZE = 1 + GUID_SIZE + SECRET_SIZE };
enum { BASE64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING };

enum item {
    ITEM_PADDING = 0,
    ITEM_PORT = 1, /* of the candidates that follow */
    ITEM_IPV4 = 2,
    ITEM_IPV6 = 3,
    ITEM_LINK_LOCAL = 4, /* the last 8 bytes of an address in fe80::/64 */
    ITEM_RANK = 5,
    ITEM_FIRST_SIZED = 16, /* from here on an item gives its length, and may be skipped */
    ITEM_HOST = 16,
    ITEM_NAME = 17,    /* a port, and a name to resolve */
    ITEM_GATEWAY = 18, /* a port, and an IP address unless it is on the same host */
    ITEM_RANK_MAC = 24,
};

static const char prefix[] = "weft.";
/* Enough of an address's start to tell it from others, and too little of a key to matter. */
enum { SHOWN_LETTERS = sizeof prefix - 1 + 7, SHOWN_BYTES = 3 };
static const uint8_t link_local_network[8] = {0xfe, 0x80};

_Static_assert(sizeof prefix + (ADDRESS_BYTES_MAX * 4 + 2) / 3 <= WEFT_ADDRESS_MAX,
               "the text form fits");

int guid_compare(const struct guid *a, const struct guid *b)
{
    return memcmp(a->bytes, b->bytes, GUID_SIZE);
}

bool guid_is_blank(const struct guid *guid)
{
    return sodium_is_zero(guid->bytes, GUID_SIZE);
}

struct phrase guid_phrase(const struct guid *guid)
{
    return phrase_of("%02x%02x..%02x", guid->bytes[0], guid->bytes[1], guid->bytes[GUID_SIZE - 1]);
}

const uint8_t *address_secret(const uint8_t *encoded)
{
    return encoded + 1 + GUID_SIZE;
}

static void checksum(const uint8_t *bytes, size_t length, uint8_t check[CHECK_SIZE])
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, bytes, length, NULL, 0);
    memcpy(check, hash, CHECK_SIZE);
}

static void write_candidate(struct writer *writer, const ip_address *candidate, uint16_t *port)
{
    const uint8_t *bytes = ip_bytes(candidate);
    size_t length = ip_length(candidate);
    enum item item = length == 4 ? ITEM_IPV4 : ITEM_IPV6;
    if (item == ITEM_IPV6 && memcmp(bytes, link_local_network, 8) == 0) {
        item = ITEM_LINK_LOCAL;
        bytes += 8;
        length = 8;
    }
    const bool new_port = ip_port(candidate) != *port;
    if (writer->length + (new_port ? 3 : 0) + 1 + length > writer->capacity)
        return;
    if (new_port) {
        *port = ip_port(candidate);
        write_number(writer, ITEM_PORT, 1);
        write_number(writer, *port, 2);
    }
    write_number(writer, item, 1);
    write_bytes(writer, bytes, length);
}

/* `port` goes before the bytes, unless it is 0. An item that does not fit is left out. */
static void write_sized(struct writer *writer, enum item item, uint16_t port, const void *bytes,
                        size_t length)
{
    const size_t size = (port ? 2 : 0) + length;
    if (writer->length + 2 + size > writer->capacity)
        return;
    write_number(writer, item, 1);
    write_number(writer, size, 1);
    if (port)
        write_number(writer, port, 2);
    write_bytes(writer, bytes, length);
}

static void write_sized_items(struct writer *writer, const struct address *address, bool packed)
{
    const ip_address *const gateway = &address->gateway;
    const struct server_name *const name = &address->name;
    /* A packed address has no room for a gateway's IPv6 address beside a candidate's. */
    const bool implied = ip_is_loopback(gateway) || (packed && ip_length(gateway) > 4);
    if (!packed && address->host[0])
        write_sized(writer, ITEM_HOST, 0, address->host, strlen(address->host));
    if (!packed && !sodium_is_zero(address->rank_mac, RANK_MAC_SIZE))
        write_sized(writer, ITEM_RANK_MAC, 0, address->rank_mac, RANK_MAC_SIZE);
    if (ip_port(gateway))
        write_sized(writer, ITEM_GATEWAY, ip_port(gateway), ip_bytes(gateway),
                    implied ? 0 : ip_length(gateway));
    if (name->port)
        write_sized(writer, ITEM_NAME, name->port, name->host, strlen(name->host));
}

static size_t encode(const struct address *address, uint8_t *bytes, size_t capacity, bool packed)
{
    struct writer writer = {bytes, capacity - CHECK_SIZE, 0, false};
    uint16_t port = 0;
    write_number(&writer, ADDRESS_VERSION, 1);
    write_bytes(&writer, address->guid.bytes, GUID_SIZE);
    write_bytes(&writer, address->secret, SECRET_SIZE);
    write_sized_items(&writer, address, packed);
    /* Where room is short, two candidates matter more than a rank, which the handshake repeats. */
    size_t i = 0;
    for (; i < MIN(address->count, 2); i++)
        write_candidate(&writer, &address->candidates[i], &port);
    if (address->rank.known && writer.length + 1 + RANK_SIZE <= writer.capacity) {
        write_number(&writer, ITEM_RANK, 1);
        write_number(&writer, address->rank.number, RANK_SIZE);
    }
    for (; i < address->count; i++)
        write_candidate(&writer, &address->candidates[i], &port);
    while (packed && writer.length < writer.capacity)
        write_number(&writer, ITEM_PADDING, 1);
    checksum(bytes, writer.length, bytes + writer.length);
    return writer.length + CHECK_SIZE;
}

size_t address_encode(const struct address *address, uint8_t *bytes, size_t capacity)
{
    return encode(address, bytes, capacity, false);
}

void address_pack(const struct address *address, uint8_t packed[WEFT_PACKED_ADDRESS_SIZE])
{
    encode(address, packed, WEFT_PACKED_ADDRESS_SIZE, true);
}

static void read_candidate(struct reader *reader, enum item item, uint16_t port,
                           struct address *address)
{
    uint8_t bytes[16];
    const size_t length = item == ITEM_IPV4 ? 4 : 16, implied = item == ITEM_LINK_LOCAL ? 8 : 0;
    memcpy(bytes, link_local_network, implied);
    read_bytes(reader, bytes + implied, length - implied);
    ip_address candidate = ip_from_bytes(bytes, length);
    ip_set_port(&candidate, port);
    if (port != 0 && address->count < CANDIDATES_MAX && ip_is_connectable(&candidate))
        address->candidates[address->count++] = candidate;
}

static void read_gateway_or_name(enum item item, struct reader value, struct address *address)
{
    const uint16_t port = (uint16_t)read_number(&value, 2);
    if (item == ITEM_NAME && value.left > 0) {
        copy_printable(address->name.host, sizeof address->name.host, value.at, value.left);
        address->name.port = port;
    } else if (item == ITEM_GATEWAY && (value.left == 0 || value.left == 4 || value.left == 16)) {
        address->gateway =
            value.left ? ip_from_bytes(value.at, value.left) : ip_from_bytes(&in6addr_loopback, 16);
        ip_set_port(&address->gateway, ip_is_connectable(&address->gateway) ? port : 0);
    }
}

/* Returns the first item that it neither knows nor may skip, or else ITEM_PADDING. */
static enum item read_items(struct reader *reader, struct address *address)
{
    uint16_t port = 0;
    while (reader->left > 0) {
        const enum item item = (enum item)read_number(reader, 1);
        if (item == ITEM_PORT) {
            port = (uint16_t)read_number(reader, 2);
        } else if (item == ITEM_IPV4 || item == ITEM_IPV6 || item == ITEM_LINK_LOCAL) {
            read_candidate(reader, item, port, address);
        } else if (item == ITEM_RANK) {
            address->rank = (struct display_rank){read_number(reader, RANK_SIZE), true};
        } else if (item >= ITEM_FIRST_SIZED) {
            const struct reader value = read_part(reader, read_number(reader, 1));
            if (item == ITEM_HOST)
                copy_printable(address->host, sizeof address->host, value.at, value.left);
            if (item == ITEM_RANK_MAC && value.left == RANK_MAC_SIZE)
                memcpy(address->rank_mac, value.at, RANK_MAC_SIZE);
            if (item == ITEM_NAME || item == ITEM_GATEWAY)
                read_gateway_or_name(item, value, address);
        } else if (item != ITEM_PADDING) {
            return item;
        }
    }
    return ITEM_PADDING;
}

bool address_is_intact(const uint8_t *bytes, size_t length)
{
    uint8_t check[CHECK_SIZE];
    if (length < FIXED_SIZE + CHECK_SIZE)
        return false;
    checksum(bytes, length - CHECK_SIZE, check);
    return memcmp(check, bytes + length - CHECK_SIZE, CHECK_SIZE) == 0;
}

/* `shown` stops short of the secret. */
static int decode(const uint8_t *bytes, size_t length, const char *shown, struct address *address)
{
    if (address_is_intact(bytes, length)) {
        struct reader reader = {bytes, length - CHECK_SIZE, false};
        const uint64_t version = read_number(&reader, 1);
        if (version != ADDRESS_VERSION)
            return FAIL(WEFT_ERR_ADDRESS,
                        "the address %s has format %u, and this weft reads format %u. Upgrade it.",
                        quoted(shown).text, (unsigned)version, ADDRESS_VERSION);
        *address = (struct address){.count = 0};
        read_bytes(&reader, address->guid.bytes, GUID_SIZE);
        read_bytes(&reader, address->secret, SECRET_SIZE);
        const enum item unknown = read_items(&reader, address);
        if (unknown != ITEM_PADDING)
            return FAIL(WEFT_ERR_ADDRESS,
                        "the address %s has an item of type %u, which this weft does not know. "
                        "Upgrade it.",
                        quoted(shown).text, unknown);
        if (!reader.overrun && !guid_is_blank(&address->guid))
            return WEFT_OK;
    }
    return FAIL(WEFT_ERR_ADDRESS,
                "the address %s is damaged, cut short or not weft's. Pass on exactly what "
                "weft_address or weft_address_packed gave the peer, or else its host:port.",
                quoted(shown).text);
}

int address_decode(const uint8_t *bytes, size_t length, struct address *address)
{
    char shown[2 * SHOWN_BYTES + sizeof "..."];
    const size_t start = MIN(length, SHOWN_BYTES);
    sodium_bin2hex(shown, sizeof shown, bytes, start);
    memcpy(shown + 2 * start, "...", sizeof "...");
    return decode(bytes, length, shown, address);
}

void address_format(const struct address *address, char word[WEFT_ADDRESS_MAX])
{
    uint8_t bytes[ADDRESS_BYTES_MAX];
    const size_t length = address_encode(address, bytes, sizeof bytes);
    memcpy(word, prefix, sizeof prefix);
    sodium_bin2base64(word + strlen(prefix), WEFT_ADDRESS_MAX - strlen(prefix), bytes, length,
                      BASE64);
}

int address_parse(const char *word, struct address *address)
{
    uint8_t bytes[ADDRESS_BYTES_MAX];
    size_t letters = strnlen(word, 2 * (size_t)WEFT_ADDRESS_MAX), length = 0;
    trim_spaces(&word, &letters);
    const bool prefixed = strncmp(word, prefix, strlen(prefix)) == 0;
    const struct phrase shown = prefixed && letters > SHOWN_LETTERS
                                    ? phrase_of("%.*s...", SHOWN_LETTERS, word)
                                    : phrase_of("%.*s", (int)letters, shown_name(word).text);
    if (letters >= WEFT_ADDRESS_MAX)
        return FAIL(WEFT_ERR_ADDRESS,
                    "the address %s is longer than %u characters, so it is not weft's. Pass on "
                    "exactly what weft_address gave the peer.",
                    quoted(shown.text).text, WEFT_ADDRESS_MAX - 1);
    if (!prefixed || sodium_base642bin(bytes, sizeof bytes, word + strlen(prefix),
                                       letters - strlen(prefix), NULL, &length, NULL, BASE64) != 0)
        length = 0;
    return decode(bytes, length, shown.text, address);
}

bool server_name_parse(const char *text, struct server_name *name)
{
    size_t length = strlen(text);
    trim_spaces(&text, &length);
    const char *const end = text + length, *const colon = memrchr(text, ':', length);
    if (!colon || end - colon > 6)
        return false;
    unsigned port = 0;
    for (const char *digit = colon + 1; digit < end; digit++)
        port = isdigit((unsigned char)*digit) ? port * 10 + (unsigned)(*digit - '0') : 1 << 16;

    length = (size_t)(colon - text);
    const bool bracketed = length >= 2 && text[0] == '[' && colon[-1] == ']';
    if (bracketed) {
        text++;
        length -= 2;
    }
    if (port < 1 || port > UINT16_MAX || length == 0 || length >= sizeof name->host)
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr(bracketed ? ":%._-" : "._-", text[i]))
            return false;
    copy_printable(name->host, sizeof name->host, text, length);
    name->port = (uint16_t)port;
    return true;
}
