/* Little-endian fields, and cursors that cannot run past their buffer. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint32_t load32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return le32toh(value);
}

static inline uint64_t load64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return le64toh(value);
}

static inline void store32(uint8_t *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof value);
}

static inline void store64(uint8_t *at, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, sizeof value);
}

/* Reading past the end gives zeros and sets `overrun`, so a parser checks once, when done. */
struct reader {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

static inline struct reader read_part(struct reader *reader, size_t length)
{
    if (length > reader->left) {
        *reader = (struct reader){reader->at, 0, true};
        return *reader;
    }
    reader->at += length;
    reader->left -= length;
    return (struct reader){reader->at - length, length, false};
}

static inline void read_bytes(struct reader *reader, void *to, size_t length)
{
    const struct reader part = read_part(reader, length);
    if (part.overrun)
        memset(to, 0, length);
    else
        memcpy(to, part.at, length);
}

static inline uint64_t read_number(struct reader *reader, size_t width)
{
    uint8_t bytes[8] = {0};
    read_bytes(reader, bytes, width);
    return load64(bytes);
}

/* What does not fit is left out, and sets `overrun`. */
struct writer {
    uint8_t *bytes;
    size_t capacity, length;
    bool overrun;
};

static inline void write_bytes(struct writer *writer, const void *from, size_t length)
{
    if (length > writer->capacity - writer->length) {
        writer->overrun = true;
    } else if (length > 0) {
        memcpy(writer->bytes + writer->length, from, length);
        writer->length += length;
    }
}

static inline void write_number(struct writer *writer, uint64_t value, size_t width)
{
    uint8_t bytes[8];
    store64(bytes, value);
    write_bytes(writer, bytes, width);
}
