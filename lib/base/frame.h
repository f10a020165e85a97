/* The framing of every byte stream that weft speaks. A frame is a head, which the receiver parses,
 * and a payload, which it only moves. A head starts with both lengths and the frame's kind. */
#pragma once

#include "base/bytes.h"

enum {
    FRAME_HEAD_LENGTH_AT = 0,
    FRAME_PAYLOAD_LENGTH_AT = 4,
    FRAME_KIND_AT = 8,
    FRAME_PREFIX = 9,
};

static inline struct writer frame_begin(uint8_t *bytes, size_t capacity, uint8_t kind)
{
    struct writer writer = {bytes, capacity, 0, false};
    write_number(&writer, 0, 8);
    write_number(&writer, kind, 1);
    return writer;
}

/* `trailer` more bytes of the head are still to be written. */
static inline void frame_end(struct writer *writer, size_t trailer)
{
    store32(writer->bytes + FRAME_HEAD_LENGTH_AT, (uint32_t)(writer->length + trailer));
}

static inline void frame_end_with_payload(struct writer *writer, size_t payload_length)
{
    frame_end(writer, 0);
    store32(writer->bytes + FRAME_PAYLOAD_LENGTH_AT, (uint32_t)payload_length);
}

/* These three need only the first FRAME_PREFIX bytes. The lengths are not checked. */
static inline uint32_t frame_head_length(const uint8_t *head)
{
    return load32(head + FRAME_HEAD_LENGTH_AT);
}

static inline uint32_t frame_payload_length(const uint8_t *head)
{
    return load32(head + FRAME_PAYLOAD_LENGTH_AT);
}

static inline uint8_t frame_kind(const uint8_t *head)
{
    return head[FRAME_KIND_AT];
}

/* The rest of a head that is at least FRAME_PREFIX long. */
static inline struct reader frame_body(const uint8_t *head, size_t length)
{
    return (struct reader){head + FRAME_PREFIX, length - FRAME_PREFIX, false};
}
