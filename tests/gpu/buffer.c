/* Checked buffers, and operations on them. */
#include "buffer.h"

enum { BEFORE = GUARD + 3 };

static size_t whole(size_t length)
{
    return BEFORE + length + GUARD;
}

static struct buffer create(enum memory memory, size_t length, uint32_t access, uint8_t *bytes)
{
    weft_memory kind = WEFT_MEMORY_INIT;
    struct buffer buffer = {memory, bytes + BEFORE, length, 0, WEFT_OPTIONS_INIT};
    if (memory != IN_HOST) {
        kind.kind = WEFT_MEMORY_CUDA;
        buffer.at = device_allocate(memory, whole(length)) + BEFORE;
        device_copy(buffer.at - BEFORE, bytes, whole(length));
        free(bytes);
    }
    CHECK_OK(weft_register(ep, buffer.at, length, access, &kind, &buffer.key));
    buffer.options.region = buffer.key;
    return buffer;
}

struct buffer buffer_new(enum memory memory, size_t length, uint32_t access)
{
    return create(memory, length, access, blank_new(BEFORE + length));
}

struct buffer buffer_with(enum memory memory, size_t length, uint32_t access, uint64_t seed)
{
    uint8_t *const bytes = blank_new(BEFORE + length);
    pattern_fill(bytes + BEFORE, length, seed);
    return create(memory, length, access, bytes);
}

void buffer_check(const struct buffer *buffer, size_t length, uint64_t seed)
{
    uint8_t *const copy = buffer->memory == IN_HOST ? NULL : blank_new(BEFORE + buffer->length);
    const uint8_t *const bytes = copy ? copy : buffer->at - BEFORE;
    if (copy)
        device_copy(copy, buffer->at - BEFORE, whole(buffer->length));
    blank_check(bytes, BEFORE);
    pattern_check(bytes + BEFORE, length, seed);
    blank_check(bytes + BEFORE + length, buffer->length - length + GUARD);
    free(copy);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->key)
        CHECK_OK(weft_deregister(ep, buffer->key));
    if (buffer->memory == IN_HOST)
        free(buffer->at - BEFORE);
    else
        device_free(buffer->at - BEFORE);
}

weft_peer partner(void)
{
    return ranks == 1 ? me : other;
}

struct op *send_from(struct buffer *buffer, uint64_t tag)
{
    struct op *const op = op_new();
    CHECK_OK(weft_isend(ep, partner(), 0, tag, buffer->at, buffer->length, &buffer->options, op));
    return op;
}

struct op *receive_into(struct buffer *buffer, uint64_t tag)
{
    struct op *const op = op_new();
    CHECK_OK(weft_irecv(ep, partner(), 0, tag, buffer->at, buffer->length, &buffer->options, op));
    return op;
}

struct op *put_from(struct buffer *buffer, weft_key key)
{
    struct op *const op = op_new();
    CHECK_OK(weft_put(ep, partner(), key, 0, buffer->at, buffer->length, &buffer->options, op));
    return op;
}

struct op *get_into(struct buffer *buffer, weft_key key)
{
    struct op *const op = op_new();
    CHECK_OK(weft_get(ep, partner(), key, 0, buffer->at, buffer->length, &buffer->options, op));
    return op;
}

void pass(enum memory from, enum memory to, size_t length)
{
    static uint64_t tag;
    struct buffer source, sink;
    struct op *send = NULL;
    tag++;
    if (me == 0) {
        source = buffer_with(from, length, 0, tag);
        send = send_from(&source, tag);
    }
    if (me == ranks - 1) {
        sink = buffer_new(to, length, 0);
        CHECK_EQ(finish(receive_into(&sink, tag), WEFT_EVENT_RECV, WEFT_OK)->length, length);
        buffer_check(&sink, length, tag);
        buffer_free(&sink);
    }
    if (send) {
        CHECK_EQ(finish(send, WEFT_EVENT_SEND, WEFT_OK)->length, length);
        expect_carried(partner(), length, 0);
        buffer_free(&source);
    }
}

weft_key key_of_rank_1(const struct buffer *buffer)
{
    if (me == 0)
        return strtoull(hear_polling(1), NULL, 10);
    tell_number(0, buffer->key);
    return buffer->key;
}
