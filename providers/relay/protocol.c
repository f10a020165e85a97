/* The gateway's protocol as bytes in and bytes out, for both of its ends. */
#include "protocol.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>
#include <sys/param.h>

enum { KIND_AT = 8 };
static const uint8_t magic[8] = {'w', 'e', 'f', 't', 'g', 'a', 't', 'e'};

static size_t head_size(uint8_t kind)
{
    return kind == RELAY_NAME || kind == RELAY_OPEN ? RELAY_HEAD_MAX : RELAY_HEADER;
}

size_t relay_write_head(const struct relay_frame *frame, uint8_t head[RELAY_HEAD_MAX])
{
    const uint64_t stream = htole64(frame->stream);
    const uint32_t rest = htole32(frame->kind | frame->value << 8);
    memcpy(head, &stream, sizeof stream);
    memcpy(head + KIND_AT, &rest, sizeof rest);
    if (frame->name)
        memcpy(head + RELAY_HEADER, frame->name, RELAY_NAME_SIZE);
    return head_size(frame->kind);
}

static bool take_head(struct relay_parser *parser, const struct relay_handlers *handlers,
                      void *self)
{
    uint64_t stream;
    uint32_t rest;
    memcpy(&stream, parser->head, sizeof stream);
    memcpy(&rest, parser->head + KIND_AT, sizeof rest);
    const struct relay_frame frame = {le64toh(stream), parser->head[KIND_AT], le32toh(rest) >> 8,
                                      parser->head + RELAY_HEADER};
    if (frame.kind != RELAY_DATA)
        return handlers->frame(self, &frame);
    parser->stream = frame.stream;
    parser->data_left = frame.value;
    return frame.value <= RELAY_PIECE_MAX;
}

static size_t wanted(const struct relay_parser *parser)
{
    if (!parser->trusted)
        return sizeof(struct relay_greeting);
    return parser->have < RELAY_HEADER ? RELAY_HEADER : head_size(parser->head[KIND_AT]);
}

static bool take_gathered(struct relay_parser *parser, const struct relay_handlers *handlers,
                          void *self)
{
    struct relay_greeting greeting;
    if (!parser->trusted && memcmp(parser->head, magic, MIN(parser->have, sizeof magic)) != 0)
        return false;
    if (parser->have < wanted(parser))
        return true;
    parser->have = 0;
    if (parser->trusted)
        return take_head(parser, handlers, self);
    memcpy(&greeting, parser->head, sizeof greeting);
    return handlers->greeting(self, &greeting);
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

struct relay_greeting relay_greet(void)
{
    struct relay_greeting greeting = {.version = RELAY_VERSION};
    memcpy(greeting.magic, magic, sizeof magic);
    randombytes_buf(greeting.nonce, sizeof greeting.nonce);
    return greeting;
}

void relay_sign(struct relay_greeting *own, const struct relay_greeting *other,
                enum relay_role role, const uint8_t key[RELAY_KEY_SIZE])
{
    enum { NONCES_AT = 3 };
    uint8_t said[NONCES_AT + 2 * RELAY_NONCE_SIZE] = {(uint8_t)role, own->version, other->version};
    memcpy(said + NONCES_AT, own->nonce, RELAY_NONCE_SIZE);
    memcpy(said + NONCES_AT + RELAY_NONCE_SIZE, other->nonce, RELAY_NONCE_SIZE);
    crypto_generichash(own->tag, sizeof own->tag, said, sizeof said, key, RELAY_KEY_SIZE);
}

bool relay_verify(const struct relay_greeting *other, const struct relay_greeting *own,
                  enum relay_role role, const uint8_t key[RELAY_KEY_SIZE])
{
    struct relay_greeting expected = *other;
    relay_sign(&expected, own, role, key);
    return sodium_memcmp(expected.tag, other->tag, sizeof other->tag) == 0;
}

int relay_by_number(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}
