/* Shared regions and checked one-sided operations, for the cases. */
#include "cases.h"

struct region region_share(size_t length, uint32_t access)
{
    struct region region = {.length = length};
    if (me == 1) {
        region.base = blank_new(length);
        CHECK_OK(weft_register(ep, region.base, length, access, NULL, &region.key));
        CHECK(region.key != 0);
        tell_number(0, region.key);
    } else if (me == 0) {
        region.key = hear_number(1);
    }
    return region;
}

void region_end(struct region *region)
{
    meet_polling();
    if (!region->base)
        return;
    CHECK_OK(weft_deregister(ep, region->key));
    blank_check(region->base + region->length, GUARD);
    free(region->base);
}

struct op *start_put(weft_peer peer, weft_key key, uint64_t offset, size_t length,
                     const weft_options *options)
{
    struct op *op = op_new();
    op->buffer = pattern_new(length, length);
    op->length = length;
    CHECK_OK(weft_put(ep, peer, key, offset, op->buffer, length, options, op));
    return op;
}

struct op *start_get(weft_peer peer, weft_key key, uint64_t offset, size_t length)
{
    struct op *op = op_new();
    op->buffer = blank_new(length);
    op->length = length;
    CHECK_OK(weft_get(ep, peer, key, offset, op->buffer, length, NULL, op));
    return op;
}

struct op *start_atomic(weft_peer peer, weft_key key, uint64_t offset, weft_atomic_op kind,
                        uint64_t operand, uint64_t compare)
{
    struct op *op = op_new();
    CHECK_OK(weft_atomic(ep, peer, key, offset, kind, operand, compare, NULL, NULL, op));
    return op;
}

void finish_put(struct op *op)
{
    const weft_event *event = finish(op, WEFT_EVENT_PUT, WEFT_OK);
    CHECK_EQ(event->length, op->length);
    expect_carried(event->peer, op->length, 0);
    memset(op->buffer, 0, op->length);
}

void finish_get(struct op *op, uint64_t seed)
{
    CHECK_EQ(finish(op, WEFT_EVENT_GET, WEFT_OK)->length, op->length);
    pattern_check(op->buffer, op->length, seed);
    blank_check(op->buffer + op->length, GUARD);
}
