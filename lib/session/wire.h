/* The frames of a session, and the records inside them. docs/wire-format.md gives the layouts. */
#pragma once

#include "path/frame.h"

enum {
    FRAME_FLAGS_AT = 9,
    FRAME_EPOCH_AT = 12,
    FRAME_NUMBER_AT = 16,
    FRAME_ACK_AT = 20,
    FRAME_HEADER = 24,

    CHUNK_SINK_AT = 24,
    CHUNK_SOURCE_AT = 32,
    CHUNK_OFFSET_AT = 40,
    CHUNK_HEADER = 48,
    CHUNK_LENT = 1 << 0,
    CHUNK_PUSHED = 1 << 1,

    RECORD_HEADER = 16,
    WORD = 8,
};

/* What an eager message costs in credit beyond its length, and a channel's first envelopes. */
enum { MESSAGE_OVERHEAD = 256, BASE_ENVELOPES = 256 };

enum record_type {
    RECORD_CREDIT = 1,
    RECORD_GOODBYE = 2,
    RECORD_MESSAGE = 3,
    RECORD_ENVELOPE = 4,
    RECORD_PULL = 5,
    RECORD_REPLY = 6,
    RECORD_CONFIRM = 7,
    RECORD_PUT = 8,
    RECORD_GET = 9,
    RECORD_ATOMIC = 10,
    RECORD_COPY = 11,
    RECORD_GRANT = 12,
    RECORD_REVOKE = 13,
    RECORD_REPLY_REQUEST = 14,
    RECORD_BUFFER_REQUEST = 15,
    RECORD_FIRST_OPTIONAL = 128, /* from here on an unknown type is skipped */
};

enum record_flag {
    RECORD_IMMEDIATE = 1 << 0, /* message, envelope */
    RECORD_ACTIVE = 1 << 1,
    RECORD_PUSHED = 1 << 2, /* envelope */
    RECORD_BUFFERED = 1 << 3,
    RECORD_SYNC = 1 << 4,        /* envelope, buffer request */
    RECORD_WANTS_REPLY = 1 << 0, /* confirm */
    RECORD_NOTIFY = 1 << 0,      /* put */
    RECORD_INLINE = 1 << 1,
    RECORD_WANTS_KEY = 1 << 2, /* put, get */
    RECORD_MAY_FETCH = 1 << 3, /* pull, get */
};

/* A copy record's flags. */
enum copy_step { COPY_FETCH = 1, COPY_WRITTEN = 2, COPY_PULL_AGAIN = 3 };

struct record {
    uint8_t type, flags;
    uint16_t channel;
    uint64_t word;      /* a tag, or the number of an operation */
    struct reader body; /* of one that arrived: words, then any data */
};

/* Writes a record's header, and returns where its body goes. */
static inline uint8_t *record_write(uint8_t *at, const struct record *record, size_t body)
{
    store64(at, record->type | (uint64_t)record->flags << 8 | (uint64_t)record->channel << 16 |
                    (uint64_t)body << 32);
    store64(at + WORD, record->word);
    return at + RECORD_HEADER;
}

/* Takes the next record off the rest of a frame; false if it is cut short. */
static inline bool record_read(struct reader *frame, struct record *record)
{
    if (frame->left < RECORD_HEADER)
        return false;
    const uint8_t *const at = read_part(frame, RECORD_HEADER).at;
    const uint64_t start = load64(at);
    *record = (struct record){(uint8_t)start, (uint8_t)(start >> 8), (uint16_t)(start >> 16),
                              load64(at + WORD), read_part(frame, start >> 32)};
    return !frame->overrun;
}

/* Frame numbers wrap. */
static inline bool number_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}
