/* Test data in which every word depends on its offset and a seed, so that bytes which are lost,
 * repeated, misplaced or from another message never pass. */
#include "harness.h"

#include <sys/mman.h>

enum { BLOCK_WORDS = 512, BLOCK = BLOCK_WORDS * sizeof(uint64_t) };

uint64_t seed_of(uint64_t tag, size_t length)
{
    return tag * 0xff51afd7ed558ccdU + length;
}

static void make_block(uint64_t block[BLOCK_WORDS], size_t offset, size_t length, uint64_t seed)
{
    uint64_t word = (seed + 1) * 0xd6e8feb86659fd93U + offset / 8 * 0x9e3779b97f4a7c15U;
    for (size_t i = 0; i * 8 < length; i++, word += 0x9e3779b97f4a7c15U)
        block[i] = word ^ word >> 32;
}

static size_t block_length(size_t offset, size_t length)
{
    return length - offset < BLOCK ? length - offset : BLOCK;
}

void pattern_fill(void *buffer, size_t length, uint64_t seed)
{
    uint64_t block[BLOCK_WORDS];
    for (size_t offset = 0; offset < length; offset += BLOCK) {
        make_block(block, offset, block_length(offset, length), seed);
        memcpy((uint8_t *)buffer + offset, block, block_length(offset, length));
    }
}

static void compare_block(const uint8_t *got, const void *block, size_t offset, size_t length)
{
    const uint8_t *want = block;
    if (memcmp(got + offset, want, block_length(offset, length)) == 0)
        return;
    size_t i = 0;
    while (i + 1 < block_length(offset, length) && got[offset + i] == want[i])
        i++;
    FAIL("byte %zu of %zu is 0x%02x, not 0x%02x", offset + i, length, got[offset + i], want[i]);
}

void pattern_check(const void *buffer, size_t length, uint64_t seed)
{
    uint64_t block[BLOCK_WORDS] = {0};
    for (size_t offset = 0; offset < length; offset += BLOCK) {
        make_block(block, offset, block_length(offset, length), seed);
        compare_block(buffer, block, offset, length);
    }
}

void blank_check(const void *buffer, size_t length)
{
    uint8_t block[BLOCK];
    memset(block, BLANK, sizeof block);
    for (size_t offset = 0; offset < length; offset += BLOCK)
        compare_block(buffer, block, offset, length);
}

static uint8_t *allocate(size_t length)
{
    uint8_t *buffer = malloc(length ? length : 1);
    CHECK(buffer);
    /* Page faults would be most of the time that large cases take. */
    if (length >= 4 * MIB)
        madvise(buffer + -(uintptr_t)buffer % (2 * MIB), length - 2 * MIB, MADV_HUGEPAGE);
    return buffer;
}

uint8_t *pattern_new(size_t length, uint64_t seed)
{
    uint8_t *buffer = allocate(length);
    pattern_fill(buffer, length, seed);
    return buffer;
}

uint8_t *blank_new(size_t length)
{
    return memset(allocate(length + GUARD), BLANK, length + GUARD);
}
