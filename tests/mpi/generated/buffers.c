/* Fills buffers, predicts what they should hold, and compares every byte. */
#include "buffers.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD = 64, ALIGNMENT = 16 };

int count_elements(const char *amount, const struct element *element)
{
    char *end;
    const size_t number = strtoul(amount, &end, 10), size = element_size(element);
    return (int)(*end == 'B' ? (number + size - 1) / size : number);
}

static size_t round_up(size_t number, size_t step)
{
    return (number + step - 1) / step * step;
}

struct buffer plan_buffer(const struct element *element, int count, enum layout layout, int unit,
                          bool odd)
{
    struct buffer buffer = {element, layout, count, .type = MPI_DATATYPE_NULL};
    MPI_Aint lowest = 0, highest = 0;
    compute_offsets(&buffer);
    for (int i = 0; i < count; i++) {
        lowest = buffer.offsets[i] < lowest ? buffer.offsets[i] : lowest;
        highest = buffer.offsets[i] > highest ? buffer.offsets[i] : highest;
    }
    buffer.start = round_up((size_t)(GUARD - lowest), (size_t)unit * ALIGNMENT) + (odd ? unit : 0);
    buffer.length = round_up(buffer.start + (size_t)highest + element->extent + GUARD, ALIGNMENT);
    buffer.expected = allocate(buffer.length);
    return buffer;
}

struct buffer new_buffer(const struct element *element, int count, enum layout layout, bool odd)
{
    struct buffer buffer = plan_buffer(element, count, layout, 1, odd);
    MPI_Aint base;
    buffer.bytes = allocate(buffer.length);
    buffer.owns_bytes = true;
    buffer.address = layout == ABSOLUTE ? MPI_BOTTOM : buffer.bytes + buffer.start;
    MPI_Get_address(buffer.bytes + buffer.start, &base);
    make_type(&buffer, base);
    return buffer;
}

void free_buffer(struct buffer *buffer)
{
    free_type(buffer);
    if (buffer->owns_bytes)
        free(buffer->bytes);
    free(buffer->expected);
    free(buffer->offsets);
}

uint8_t *expected_element(const struct buffer *buffer, int index)
{
    return buffer->expected + buffer->start + buffer->offsets[index];
}

static void scramble_expected(struct buffer *buffer, uint64_t seed)
{
    for (size_t at = 0; at < buffer->length; at += sizeof(uint64_t)) {
        const uint64_t bits = next_random(&seed);
        memcpy(buffer->expected + at, &bits, sizeof bits);
    }
}

void scramble_buffer(struct buffer *buffer, uint64_t seed)
{
    scramble_expected(buffer, ~seed);
    memcpy(buffer->bytes, buffer->expected, buffer->length);
}

void draw_expected(struct buffer *buffer, enum op op, uint64_t seed)
{
    scramble_expected(buffer, ~seed);
    for (int i = 0; i < buffer->elements; i++)
        draw_element(buffer->element, op, &seed, expected_element(buffer, i));
}

void fill_buffer(struct buffer *buffer, enum op op, uint64_t seed)
{
    draw_expected(buffer, op, seed);
    memcpy(buffer->bytes, buffer->expected, buffer->length);
}

void expect_applied(struct buffer *to, enum op op, const struct buffer *from, int count)
{
    for (int i = 0; i < count; i++)
        apply(to->element, op, expected_element(from, i), expected_element(to, i));
}

void ignore_elements(struct buffer *buffer)
{
    for (int i = 0; i < buffer->elements; i++) {
        set_element(buffer->element, 0, expected_element(buffer, i));
        set_element(buffer->element, 0, buffer->bytes + buffer->start + buffer->offsets[i]);
    }
}

static uint8_t *copy_without_padding(const struct buffer *buffer, const uint8_t *bytes)
{
    uint8_t *const copy = memcpy(allocate(buffer->length), bytes, buffer->length);
    for (int i = 0; i < buffer->elements; i++)
        clear_padding(buffer->element, copy + buffer->start + buffer->offsets[i]);
    return copy;
}

static void report_difference(const struct buffer *buffer, const char *role, const uint8_t *found,
                              const uint8_t *expected)
{
    size_t at = 0;
    while (found[at] == expected[at])
        at++;
    for (int i = 0; i < buffer->elements; i++) {
        const size_t first = buffer->start + (size_t)buffer->offsets[i];
        if (at < first || at >= first + buffer->element->extent)
            continue;
        wrong("%s element %d is %.20Lg, not %.20Lg (byte %zu differs)", role, i,
              element_value(buffer->element, found + first),
              element_value(buffer->element, expected + first), at - first);
        return;
    }
    wrong("%s changed outside its elements, at byte %td", role, (ptrdiff_t)(at - buffer->start));
}

static void compare(const struct buffer *buffer, const char *role, const uint8_t *found,
                    const uint8_t *expected)
{
    if (memcmp(found, expected, buffer->length) != 0)
        report_difference(buffer, role, found, expected);
    digest(found, buffer->length);
}

void check_buffer(const struct buffer *buffer, const char *role)
{
    if (!has_padding(buffer->element)) {
        compare(buffer, role, buffer->bytes, buffer->expected);
        return;
    }
    uint8_t *const found = copy_without_padding(buffer, buffer->bytes);
    uint8_t *const expected = copy_without_padding(buffer, buffer->expected);
    compare(buffer, role, found, expected);
    free(found);
    free(expected);
}
