/* Puts, gets, atomics and flushes that succeed, and when their effects can be seen. */
#include "cases.h"

#include <stdatomic.h>

static const size_t sizes[] = {
    0, 1, 8, 1000, 4001, 32 * KIB - 1, 32 * KIB + 1, 64 * KIB, 256 * KIB, LARGE, 3 * MIB + 7};
#define ROOM (3 * MIB + 100)

static void a_completed_put_is_visible_at_the_target(void)
{
    struct region region = region_share(ROOM, WEFT_ACCESS_PUT);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == 0) {
            finish_put(start_put(1, region.key, i, sizes[i], NULL));
            tell(1, "put");
            hear(1);
            continue;
        }
        hear(0);
        blank_check(region.base, i);
        pattern_check(region.base + i, sizes[i], sizes[i]);
        blank_check(region.base + i + sizes[i], GUARD);
        memset(region.base + i, BLANK, sizes[i]);
        expect_served(0, 0, sizes[i]);
        tell(0, "checked");
    }
    region_end(&region);
}

static void gets_of_every_size_read_the_region(void)
{
    struct region region = region_share(ROOM, WEFT_ACCESS_GET);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t offset = ROOM - sizes[i]; /* up to the very last byte */
        if (me == 0) {
            hear(1);
            finish_get(start_get(1, region.key, offset, sizes[i]), i);
            tell(1, "got");
            continue;
        }
        pattern_fill(region.base + offset, sizes[i], i);
        expect_served(0, sizes[i], 0);
        tell(0, "filled");
        hear_polling(0);
    }
    region_end(&region);
}

static void gets_read_steady_memory(void)
{
    weft_key key;
    if (me == 0) {
        key = hear_number(1);
        finish_get(start_get(1, key, 0, ROOM), 1);
        finish_get(start_get(1, key, 0, ROOM), 1);
        tell(1, "got");
        return;
    }
    uint8_t *base = pattern_new(ROOM, 1);
    CHECK_EQ(weft_register(ep, base, ROOM, WEFT_ACCESS_PUT | WEFT_ACCESS_STEADY, NULL, &key),
             WEFT_ERR_ARGUMENT);
    CHECK_OK(weft_register(ep, base, ROOM, WEFT_ACCESS_GET | WEFT_ACCESS_STEADY, NULL, &key));
    tell_number(0, key);
    hear_polling(0);
    CHECK_OK(weft_deregister(ep, key));
    free(base);
}

static void one_sided_operations_on_oneself_work(void)
{
    weft_key key;
    uint8_t *base = blank_new(ROOM);
    CHECK_OK(weft_register(ep, base, ROOM, WEFT_ACCESS_ALL, NULL, &key));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        finish_put(start_put(me, key, 8, sizes[i], OPTIONS(WEFT_NOTIFY, .immediate = i)));
        pattern_check(base + 8, sizes[i], sizes[i]);
        CHECK_EQ(take_event(WEFT_EVENT_NOTICE, me).value, i);
        finish_get(start_get(me, key, 8, sizes[i]), sizes[i]);
    }
    finish(start_atomic(me, key, 0, WEFT_SWAP64, 5, 0), WEFT_EVENT_ATOMIC, WEFT_OK);
    CHECK_EQ(*(uint64_t *)base, 5);
    finish(start_put(me, key, ROOM, 1, NULL), WEFT_EVENT_PUT, WEFT_ERR_RANGE);
    CHECK_OK(weft_flush(ep, me));
    CHECK_OK(weft_deregister(ep, key));
    free(base);
}

static void quiet_puts_are_visible_after_a_flush(void)
{
    enum { PIECES = 300, PIECE = 10007 };
    struct region region = region_share((size_t)PIECES * PIECE, WEFT_ACCESS_ALL);
    for (uint64_t round = 0; round < 3; round++) {
        if (me == 1) {
            hear(0);
            pattern_check(region.base, region.length, round);
            tell(0, "checked");
            continue;
        }
        uint8_t *data = pattern_new(region.length, round);
        for (size_t at = 0; at < region.length; at += PIECE)
            CHECK_OK(weft_put(ep, 1, region.key, at, data + at, PIECE, OPTIONS(WEFT_QUIET), NULL));
        if (round < 2) {
            CHECK_OK(weft_flush(ep, round ? WEFT_ANY_PEER : 1));
        } else {
            struct op *flush = op_new();
            CHECK_OK(weft_iflush(ep, 1, NULL, flush));
            finish(flush, WEFT_EVENT_FLUSH, WEFT_OK);
        }
        tell(1, "flushed");
        memset(data, 0, region.length);
        hear(1);
        free(data);
        expect_carried(1, region.length, 0);
    }
    region_end(&region);
}

static void a_flush_of_all_peers_covers_each(void)
{
    if (me != 0) {
        weft_key key;
        uint8_t *base = blank_new(LARGE);
        CHECK_OK(weft_register(ep, base, LARGE, WEFT_ACCESS_PUT, NULL, &key));
        tell_number(0, key);
        hear(0);
        pattern_check(base, LARGE, 1);
        CHECK_OK(weft_deregister(ep, key));
        free(base);
        return;
    }
    uint8_t *data = pattern_new(LARGE, 1);
    CHECK_OK(weft_flush(ep, WEFT_ANY_PEER)); /* nothing to wait for */
    for (weft_peer peer = 1; peer < ranks; peer++)
        CHECK_OK(weft_put(ep, peer, hear_number(peer), 0, data, LARGE, OPTIONS(WEFT_QUIET), NULL));
    CHECK_OK(weft_flush(ep, WEFT_ANY_PEER));
    for (weft_peer peer = 1; peer < ranks; peer++) {
        tell(peer, "flushed");
        expect_carried(peer, LARGE, 0);
    }
    free(data);
}

static void quiet_gets_and_atomics_are_done_after_a_flush(void)
{
    struct region region = region_share(LARGE + 8, WEFT_ACCESS_ALL);
    if (me == 0) {
        uint64_t found = 0;
        uint8_t *buffer = blank_new(LARGE);
        finish_put(start_put(1, region.key, 8, LARGE, NULL));
        CHECK_OK(weft_get(ep, 1, region.key, 8, buffer, LARGE, OPTIONS(WEFT_QUIET), NULL));
        CHECK_OK(
            weft_atomic(ep, 1, region.key, 0, WEFT_ADD64, 1, 0, &found, OPTIONS(WEFT_QUIET), NULL));
        CHECK_OK(weft_flush(ep, 1));
        pattern_check(buffer, LARGE, LARGE);
        blank_check(&found, sizeof found);
        free(buffer);
    }
    region_end(&region);
}

static void an_early_put_frees_its_buffer_first(void)
{
    struct region region = region_share(ROOM, WEFT_ACCESS_PUT);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == 0) {
            finish_put(start_put(1, region.key, 0, sizes[i], OPTIONS(WEFT_EARLY))); /* wipes it */
            CHECK_OK(weft_flush(ep, 1));
            tell(1, "flushed");
            hear(1);
        } else {
            hear(0);
            pattern_check(region.base, sizes[i], sizes[i]);
            tell(0, "checked");
        }
    }
    region_end(&region);
}

static void a_notice_follows_its_data(void)
{
    struct region region = region_share(ROOM, WEFT_ACCESS_PUT);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == 0) {
            finish_put(start_put(1, region.key, ROOM - 1, 1, NULL)); /* gives none */
            finish_put(
                start_put(1, region.key, 0, sizes[i], OPTIONS(WEFT_NOTIFY, .immediate = ~i)));
            hear(1);
            continue;
        }
        weft_event notice = take_event(WEFT_EVENT_NOTICE, 0);
        pattern_check(region.base, sizes[i], sizes[i]);
        CHECK(notice.tag == region.key && notice.value == ~i && notice.status == WEFT_OK);
        tell(0, "checked");
    }
    region_end(&region);
    CHECK_EQ(count_events(WEFT_EVENT_NOTICE, other), 0);
}

static void local_buffers_may_name_their_region(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    if (me == 0) {
        weft_key local;
        struct op *put = op_new();
        struct op *get = op_new();
        uint8_t *data = pattern_new(2 * LARGE, 3);
        CHECK_OK(weft_register(ep, data, 2 * LARGE, WEFT_ACCESS_GET, NULL, &local));
        CHECK_OK(weft_put(ep, 1, region.key, 0, data, LARGE, OPTIONS(.region = local), put));
        finish(put, WEFT_EVENT_PUT, WEFT_OK);
        CHECK_OK(
            weft_get(ep, 1, region.key, 0, data + LARGE, LARGE, OPTIONS(.region = local), get));
        finish(get, WEFT_EVENT_GET, WEFT_OK);
        pattern_check(data + LARGE, LARGE, 3);
        CHECK_OK(weft_deregister(ep, local));
        free(data);
    }
    region_end(&region);
}

static void atomics_return_what_they_found(void)
{
    static const struct {
        weft_atomic_op kind;
        uint64_t offset, operand, compare, found;
    } steps[] = {
        {WEFT_SWAP64, 8, UINT64_MAX, 0, 0xeeeeeeeeeeeeeeee},
        {WEFT_ADD64, 8, 0x100000002, 0, UINT64_MAX},
        {WEFT_COMPARE_SWAP64, 8, 7, 1, 0x100000001}, /* equal only in the low half */
        {WEFT_COMPARE_SWAP64, 8, 0x700000007, 0x100000001, 0x100000001},
        {WEFT_SWAP32, 20, UINT32_MAX, 0, 0xeeeeeeee},
        {WEFT_ADD32, 20, 3, 0, UINT32_MAX}, /* wraps without touching its neighbour */
        {WEFT_COMPARE_SWAP32, 20, 9, 1, 2},
        {WEFT_COMPARE_SWAP32, 20, 9, 2, 2},
    };
    struct region region = region_share(32, WEFT_ACCESS_ATOMIC);
    for (size_t i = 0; me == 0 && i < COUNT(steps); i++) {
        uint64_t found = 1234;
        struct op *op = op_new();
        CHECK_OK(weft_atomic(ep, 1, region.key, steps[i].offset, steps[i].kind, steps[i].operand,
                             steps[i].compare, &found, NULL, op));
        CHECK_EQ(finish(op, WEFT_EVENT_ATOMIC, WEFT_OK)->value, steps[i].found);
        CHECK_EQ(found, steps[i].found);
    }
    meet_polling();
    if (me == 1) {
        CHECK_EQ(*(uint64_t *)(region.base + 8), 0x700000007);
        CHECK_EQ(*(uint32_t *)(region.base + 20), 9);
        blank_check(region.base, 8);
        blank_check(region.base + 16, 4);
        blank_check(region.base + 24, 8);
    }
    region_end(&region);
}

static void atomics_from_peers_and_the_target_all_count(void)
{
    enum { ADDS = 500 };
    static _Atomic uint64_t word;
    if (me != 0) {
        struct op *ops[ADDS];
        weft_key key = hear_number(0);
        for (size_t i = 0; i < ADDS; i++)
            ops[i] = start_atomic(0, key, 0, WEFT_ADD64, 1, 0);
        for (size_t i = 0; i < ADDS; i++)
            finish(ops[i], WEFT_EVENT_ATOMIC, WEFT_OK);
        meet();
        return;
    }
    /* The target counts in the upper half, for as long as the peers count in the lower. */
    weft_key key;
    uint64_t own = 0;
    uint64_t remote = (uint64_t)ADDS * (ranks - 1);
    CHECK_OK(weft_register(ep, (void *)&word, sizeof word, WEFT_ACCESS_ATOMIC, NULL, &key));
    for (uint32_t rank = 1; rank < ranks; rank++)
        tell_number(rank, key);
    UNTIL((uint32_t)atomic_fetch_add(&word, (uint64_t)1 << 32) >= remote, own++);
    meet();
    CHECK_EQ(atomic_load(&word), (own + 1) << 32 | remote);
}

const struct test_case memory_cases[] = {
    CASE(a_completed_put_is_visible_at_the_target, 2, .settings = "keeper=on"),
    CASE(gets_of_every_size_read_the_region, 2),
    CASE(gets_read_steady_memory, 2),
    CASE(one_sided_operations_on_oneself_work, 1),
    CASE(quiet_puts_are_visible_after_a_flush, 2, .settings = "keeper=on"),
    CASE(a_flush_of_all_peers_covers_each, 3, .settings = "keeper=on"),
    CASE(quiet_gets_and_atomics_are_done_after_a_flush, 2),
    CASE(an_early_put_frees_its_buffer_first, 2, .settings = "keeper=on"),
    CASE(a_notice_follows_its_data, 2),
    CASE(local_buffers_may_name_their_region, 2),
    CASE(atomics_return_what_they_found, 2),
    CASE(atomics_from_peers_and_the_target_all_count, 3, .settings = "keeper=on"),
    {0},
};
