/* The gateway's protocol as bytes in and bytes out, for both of its ends. Each frame's head is a
 * TLS record. Its payload is not, since the link that it belongs to protects it from end to end. */
#include "protocol.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>

static size_t head_size(uint8_t kind)
{
    const bool has_name = kind == RELAY_NAME || kind == RELAY_OPEN || kind == RELAY_MONITOR;
    return has_name ? RELAY_HEAD_MAX : RELAY_HEADER;
}

size_t relay_seal_head(struct relay_wire *wire, const struct relay_frame *frame,
                       uint8_t record[RELAY_RECORD_MAX])
{
    const bool is_data = frame->kind == RELAY_DATA;
    uint8_t head[RELAY_HEAD_MAX];
    struct writer writer = frame_begin(head, sizeof head, (uint8_t)frame->kind);
    write_number(&writer, frame->stream, 8);
    write_number(&writer, is_data ? 0 : frame->value, 4);
    write_bytes(&writer, frame->name, head_size(frame->kind) - RELAY_HEADER);
    frame_end_with_payload(&writer, is_data ? frame->value : 0);
    return tls_seal(wire->keyring->sealer, &wire->tls.sending, TLS_DATA, head, writer.length,
                    record);
}

static bool has_valid_lengths(const uint8_t *head, size_t length)
{
    return length >= RELAY_HEADER && length == head_size(frame_kind(head)) &&
           frame_head_length(head) == length &&
           frame_payload_length(head) <= (frame_kind(head) == RELAY_DATA ? RELAY_PAYLOAD_MAX : 0);
}

static int take_record(struct relay_wire *wire, size_t record_length)
{
    const size_t length = record_length - tls_overhead(&wire->tls.receiving);
    uint8_t head[RELAY_RECORD_MAX];
    if (!tls_open(wire->keyring->sealer, &wire->tls.receiving, wire->gathered, record_length, head))
        return EBADMSG;
    if (!has_valid_lengths(head, length))
        return EPROTO;
    struct reader body = frame_body(head, length);
    struct relay_frame frame = {.kind = frame_kind(head)};
    frame.stream = read_number(&body, 8);
    frame.value = (uint32_t)read_number(&body, 4);
    frame.name = body.at;
    if (frame.kind != RELAY_DATA)
        return wire->handlers->frame(wire->owner, &frame) ? 0 : EPROTO;
    wire->stream = frame.stream;
    wire->data_left = frame_payload_length(head);
    return 0;
}

/* The length of the hello or record that is being gathered, as far as known, or 0 if it is none. */
static size_t wanted(const struct relay_wire *wire)
{
    if (!wire->authenticated)
        return relay_hello_length(wire->gathered, wire->have);
    if (wire->have < TLS_HEADER)
        return TLS_HEADER;
    const size_t length = tls_record_length(&wire->tls.receiving, wire->gathered);
    return length <= RELAY_RECORD_MAX ? length : 0;
}

static int take_gathered(struct relay_wire *wire)
{
    const size_t length = wanted(wire);
    if (length == 0)
        return wire->authenticated ? EBADMSG : EPROTO;
    if (wire->have < length)
        return 0;
    wire->have = 0;
    return wire->authenticated ? take_record(wire, length)
                               : relay_take_hello(wire, wire->gathered, length);
}

int relay_parse(struct relay_wire *wire, const uint8_t *bytes, size_t length)
{
    int error = 0;
    while (length > 0 && !error) {
        const size_t step =
            MIN(length, wire->data_left ? wire->data_left : wanted(wire) - wire->have);
        if (wire->data_left) {
            wire->data_left -= (uint32_t)step;
            error = wire->handlers->data(wire->owner, wire->stream, bytes, step) ? 0 : EPROTO;
        } else {
            memcpy(wire->gathered + wire->have, bytes, step);
            wire->have += (uint32_t)step;
            error = take_gathered(wire);
        }
        bytes += step;
        length -= step;
    }
    return error;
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
