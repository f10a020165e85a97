/* What every frame on a link begins with. docs/wire-format.md gives the layouts. */
#pragma once

#include "base/bytes.h"

enum { WIRE_VERSION = 1 };

/* A frame is a head, which the core reads, and a payload, which lands in the user's memory. */
enum {
    FRAME_HEAD_LENGTH_AT = 0,
    FRAME_PAYLOAD_LENGTH_AT = 4,
    FRAME_KIND_AT = 8,
    FRAME_PREFIX = 9,
    HANDSHAKE_HEAD_MAX = 2048,
    HEAD_MAX = 64 << 10,
};

enum frame_kind {
    FRAME_HELLO = 1,
    FRAME_WELCOME = 2,
    FRAME_PROOF = 3,
    FRAME_REFUSAL = 4,
    FRAME_ATTACH = 5,
    FRAME_PROBE = 6,
    FRAME_ECHO = 7,
    FRAME_OFFER = 8,
    FRAME_ANSWER = 9,
    FRAME_RAIL = 10,
    FRAME_CALL = 11,
    FRAME_RECORDS = 16,
    FRAME_ACK = 17,
    FRAME_CHUNK = 18,
    FRAME_PARK = 19,
};

/* For the frames that have no payload and are not on the fast path. */
static inline struct writer frame_begin(uint8_t *bytes, size_t capacity, enum frame_kind kind)
{
    struct writer writer = {bytes, capacity, 0, false};
    write_number(&writer, 0, 8);
    write_number(&writer, kind, 1);
    return writer;
}

/* `trailer` bytes are still to be written. */
static inline void frame_end(struct writer *writer, size_t trailer)
{
    store32(writer->bytes + FRAME_HEAD_LENGTH_AT, (uint32_t)(writer->length + trailer));
}

static inline struct reader frame_body(const uint8_t *head, size_t length)
{
    return (struct reader){head + FRAME_PREFIX, length - FRAME_PREFIX, false};
}
