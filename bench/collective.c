/* Barriers and reductions, over a binary tree so that they connect few pairs of ranks. */
#include "bench.h"

#include <stdlib.h>

enum { TAG_UP, TAG_DOWN };

void bench_reduce(const struct bench *bench, void *value, size_t size, bench_combine *combine)
{
    const uint32_t first = 2 * bench->rank + 1;
    const uint32_t end = first + 2 < bench->size ? first + 2 : bench->size;

    void *other = bench_allocate(bench, 1, size);
    for (weft_peer child = first; child < end; child++) {
        bench_receive(bench, child, CONTROL_CHANNEL, TAG_UP, other, size);
        combine(value, other, size);
    }
    free(other);
    if (bench->rank > 0) {
        const weft_peer parent = (bench->rank - 1) / 2;
        bench_send(bench, parent, CONTROL_CHANNEL, TAG_UP, value, size);
        bench_receive(bench, parent, CONTROL_CHANNEL, TAG_DOWN, value, size);
    }
    for (weft_peer child = first; child < end; child++)
        bench_send(bench, child, CONTROL_CHANNEL, TAG_DOWN, value, size);
}

static void combine_bits(void *into, const void *other, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)into)[i] |= ((const uint8_t *)other)[i];
}

static void combine_sum(void *into, const void *other, size_t size)
{
    (void)size;
    *(uint64_t *)into += *(const uint64_t *)other;
}

static void combine_max(void *into, const void *other, size_t size)
{
    (void)size;
    if (*(const double *)other > *(double *)into)
        *(double *)into = *(const double *)other;
}

void bench_share(const struct bench *bench, void *table, size_t size)
{
    bench_reduce(bench, table, size, combine_bits);
}

void bench_barrier(const struct bench *bench)
{
    bench_sum(bench, 0);
}

uint64_t bench_sum(const struct bench *bench, uint64_t value)
{
    bench_reduce(bench, &value, sizeof value, combine_sum);
    return value;
}

double bench_max(const struct bench *bench, double value)
{
    bench_reduce(bench, &value, sizeof value, combine_max);
    return value;
}
