/* Bytes that both sides can compute from a seed, and that differ at every offset. */
#include "bench.h"

#include <string.h>

uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 31) * UINT64_C(0xd1342543de82ef95);
    x = (x ^ x >> 29) * UINT64_C(0xd1342543de82ef95);
    return x ^ x >> 32;
}

/* Neighbouring seeds must not give the same bytes shifted, nor seed 0 a word of zeros. */
static uint64_t origin_of(uint64_t seed)
{
    return scramble(~seed);
}

void payload_fill(uint8_t *bytes, size_t length, uint64_t seed)
{
    const uint64_t origin = origin_of(seed);
    size_t at = 0;
    for (; length - at >= sizeof(uint64_t); at += sizeof(uint64_t)) {
        const uint64_t word = scramble(origin + at);
        memcpy(bytes + at, &word, sizeof word);
    }
    const uint64_t last = scramble(origin + at);
    memcpy(bytes + at, &last, length - at);
}

bool payload_intact(const uint8_t *bytes, size_t length, uint64_t seed)
{
    const uint64_t origin = origin_of(seed);
    size_t at = 0;
    for (; length - at >= sizeof(uint64_t); at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        if (word != scramble(origin + at))
            return false;
    }
    const uint64_t last = scramble(origin + at);
    return memcmp(bytes + at, &last, length - at) == 0;
}
