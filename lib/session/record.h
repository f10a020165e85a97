/* The records inside a session's frames. docs/wire-format.md gives the layouts. */
#pragma once

#include "base/base.h"

enum { RECORD_HEADER = 16, WORD = 8, RECORD_WORDS_MAX = 4 };

/* What an eager message costs in credit beyond its length. */
enum { MESSAGE_OVERHEAD = 256 };

enum record_type {
    RECORD_CREDIT = 1,
    RECORD_GOODBYE = 2,
    RECORD_EAGER = 3,
    RECORD_RTS = 4, /* request to send: a message without its data */
    RECORD_CTS = 5,
    RECORD_REPLY = 6,
    RECORD_FIN = 7,
    RECORD_PUT = 8,
    RECORD_GET = 9,
    RECORD_ATOMIC = 10,
    RECORD_COPY = 11,
    RECORD_RKEY = 12,
    RECORD_REVOKE = 13,
    RECORD_REPLY_REQUEST = 14,
    RECORD_BUFFER_REQUEST = 15,
    RECORD_UNMAP = 16,
    RECORD_UNMAPPED = 17,
    RECORD_CANCEL = 24,
    RECORD_BARRIER = 25,
    RECORD_FIRST_OPTIONAL = 128, /* from here on an unknown type is skipped */
};

enum record_flag {
    RECORD_IMMEDIATE = 1 << 0, /* eager, RTS */
    RECORD_ACTIVE = 1 << 1,
    RECORD_PUSHED = 1 << 2, /* RTS */
    RECORD_BUFFERED = 1 << 3,
    RECORD_SYNC = 1 << 4,        /* RTS, buffer request */
    RECORD_MAY_MAP = 1 << 5,     /* CTS, get */
    RECORD_WANTS_REPLY = 1 << 0, /* FIN */
    RECORD_NOTIFY = 1 << 0,      /* put */
    RECORD_INLINE = 1 << 1,
    RECORD_WANTS_RKEY = 1 << 2,   /* put, get */
    RECORD_MAY_FETCH = 1 << 3,    /* CTS, get */
    RECORD_NO_ZERO_COPY = 1 << 4, /* CTS */
};

struct record {
    uint8_t type, flags;
    uint16_t channel;
    uint64_t word;      /* a tag, or the id of an operation */
    struct reader body; /* of one that arrived: words, then any data */
};

#define NO_DATA ((struct iovec){NULL, 0})

/* A label is the type, flags and channel in one word. */
static inline uint32_t record_label(const struct record *record)
{
    return record->type | (uint32_t)record->flags << 8 | (uint32_t)record->channel << 16;
}

static inline struct record record_of_label(uint32_t label, uint64_t word, struct reader body)
{
    return (struct record){(uint8_t)label, (uint8_t)(label >> 8), (uint16_t)(label >> 16), word,
                           body};
}

/* Writes a record's header, and returns where its body goes. */
static inline uint8_t *record_write(uint8_t *at, const struct record *record, size_t body)
{
    store64(at, record_label(record) | (uint64_t)body << 32);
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
    *record = record_of_label((uint32_t)start, load64(at + WORD), read_part(frame, start >> 32));
    return !frame->overrun;
}

/* The part of the body that has not been read. */
static inline struct iovec record_rest(const struct record *record)
{
    return (struct iovec){(void *)record->body.at, record->body.left};
}
