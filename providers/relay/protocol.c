/* The gateway's protocol as bytes in and bytes out, for both of its ends. */
#include "protocol.h"

#include <netdb.h>
#include <sodium.h>
#include <stdio.h>

static const uint8_t magic[8] = {'w', 'e', 'f', 't', 'g', 'a', 't', 'e'};

static size_t head_size(uint8_t kind)
{
    const bool has_name = kind == RELAY_NAME || kind == RELAY_OPEN || kind == RELAY_MONITOR;
    return has_name ? RELAY_HEAD_MAX : RELAY_HEADER;
}

size_t relay_write_head(const struct relay_frame *frame, uint8_t head[RELAY_HEAD_MAX])
{
    const bool is_data = frame->kind == RELAY_DATA;
    struct writer writer = frame_begin(head, RELAY_HEAD_MAX, (uint8_t)frame->kind);
    write_number(&writer, frame->stream, 8);
    write_number(&writer, is_data ? 0 : frame->value, 4);
    write_bytes(&writer, frame->name, head_size(frame->kind) - RELAY_HEADER);
    frame_end_with_payload(&writer, is_data ? frame->value : 0);
    return writer.length;
}

static bool has_valid_lengths(const uint8_t *head)
{
    const uint8_t kind = frame_kind(head);
    return frame_head_length(head) == head_size(kind) &&
           frame_payload_length(head) <= (kind == RELAY_DATA ? RELAY_PAYLOAD_MAX : 0);
}

static bool take_head(struct relay_parser *parser, const struct relay_handlers *handlers,
                      void *self)
{
    struct reader body = frame_body(parser->head, frame_head_length(parser->head));
    struct relay_frame frame = {.kind = frame_kind(parser->head)};
    frame.stream = read_number(&body, 8);
    frame.value = (uint32_t)read_number(&body, 4);
    frame.name = body.at;
    if (frame.kind != RELAY_DATA)
        return handlers->frame(self, &frame);
    parser->stream = frame.stream;
    parser->data_left = frame_payload_length(parser->head);
    return true;
}

static size_t wanted(const struct relay_parser *parser)
{
    if (!parser->authenticated)
        return sizeof(struct relay_hello);
    return parser->have < RELAY_HEADER ? RELAY_HEADER : head_size(frame_kind(parser->head));
}

static bool take_gathered(struct relay_parser *parser, const struct relay_handlers *handlers,
                          void *self)
{
    struct relay_hello hello;
    if (!parser->authenticated && memcmp(parser->head, magic, MIN(parser->have, sizeof magic)) != 0)
        return false;
    if (parser->authenticated && parser->have >= FRAME_PREFIX && !has_valid_lengths(parser->head))
        return false;
    if (parser->have < wanted(parser))
        return true;
    parser->have = 0;
    if (parser->authenticated)
        return take_head(parser, handlers, self);
    memcpy(&hello, parser->head, sizeof hello);
    return handlers->hello(self, &hello);
}

bool relay_parse(struct relay_parser *parser, const uint8_t *bytes, size_t length,
                 const struct relay_handlers *handlers, void *self)
{
    bool good = true;
    while (length > 0 && good) {
        const size_t step =
            MIN(length, parser->data_left ? parser->data_left : wanted(parser) - parser->have);
        if (parser->data_left) {
            parser->data_left -= (uint32_t)step;
            good = handlers->data(self, parser->stream, bytes, step);
        } else {
            memcpy(parser->head + parser->have, bytes, step);
            parser->have += (uint32_t)step;
            good = take_gathered(parser, handlers, self);
        }
        bytes += step;
        length -= step;
    }
    return good;
}

void relay_derive_key(const char *setting, uint8_t key[RELAY_KEY_SIZE])
{
    static const uint8_t purpose[] = "weft gateway key";
    crypto_generichash(key, RELAY_KEY_SIZE, (const uint8_t *)setting, strlen(setting), purpose,
                       sizeof purpose - 1);
}

struct relay_hello relay_make_hello(void)
{
    struct relay_hello hello = {.version = RELAY_VERSION};
    memcpy(hello.magic, magic, sizeof magic);
    randombytes_buf(hello.nonce, sizeof hello.nonce);
    return hello;
}

void relay_sign(struct relay_hello *own, const struct relay_hello *other, enum relay_role role,
                const uint8_t key[RELAY_KEY_SIZE])
{
    enum { NONCES_AT = 3 };
    uint8_t signed_bytes[NONCES_AT + 2 * RELAY_NONCE_SIZE] = {(uint8_t)role, own->version,
                                                              other->version};
    memcpy(signed_bytes + NONCES_AT, own->nonce, RELAY_NONCE_SIZE);
    memcpy(signed_bytes + NONCES_AT + RELAY_NONCE_SIZE, other->nonce, RELAY_NONCE_SIZE);
    crypto_generichash(own->tag, sizeof own->tag, signed_bytes, sizeof signed_bytes, key,
                       RELAY_KEY_SIZE);
}

bool relay_verify(const struct relay_hello *other, const struct relay_hello *own,
                  enum relay_role role, const uint8_t key[RELAY_KEY_SIZE])
{
    struct relay_hello expected = *other;
    relay_sign(&expected, own, role, key);
    return sodium_memcmp(expected.tag, other->tag, sizeof other->tag) == 0;
}

int relay_by_number(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

void relay_format_address(const struct sockaddr *address, char text[RELAY_ADDRESS_TEXT_SIZE])
{
    const bool six = address->sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "?", port[sizeof "65535"] = "?";
    getnameinfo(address, six ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in), host,
                sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, RELAY_ADDRESS_TEXT_SIZE, "%s%s%s:%s", six ? "[" : "", host, six ? "]" : "",
             port);
}
