/* One-sided operations that the target must refuse, leaving its memory and the session intact. */
#include "cases.h"

static void check_refused(struct op *op, enum weft_event_kind kind, int status, const char *part)
{
    CHECK_EQ(finish(op, kind, status)->peer, 1);
    CHECK_TEXT(op->error, part);
}

static void check_key_is_refused(weft_key key)
{
    char text[32];
    (void)snprintf(text, sizeof text, "%" PRIx64, key);
    check_refused(start_put(1, key, 0, 8, OPTIONS(WEFT_NOTIFY)), WEFT_EVENT_PUT, WEFT_ERR_KEY,
                  text);
    check_refused(start_put(1, key, 0, LARGE, NULL), WEFT_EVENT_PUT, WEFT_ERR_KEY, text);
    check_refused(start_get(1, key, 0, LARGE), WEFT_EVENT_GET, WEFT_ERR_KEY, text);
    check_refused(start_atomic(1, key, 0, WEFT_ADD64, 1, 0), WEFT_EVENT_ATOMIC, WEFT_ERR_KEY, text);
}

static void check_untouched_and_end(struct region *region)
{
    exchange_with(other);
    if (me == 1)
        blank_check(region->base, region->length);
    region_end(region);
    CHECK_EQ(count_events(WEFT_EVENT_NOTICE, other), 0);
}

static void a_wrong_key_is_refused(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    if (me == 0) {
        check_key_is_refused(region.key ^ 0x40);
        check_key_is_refused(region.key ^ (uint64_t)1 << 62);
        check_key_is_refused(UINT64_MAX);
    }
    check_untouched_and_end(&region);
}

/* Keys that count up by any step would repeat a difference. */
static void one_key_does_not_reveal_another(void)
{
    struct region regions[3];
    for (size_t i = 0; i < COUNT(regions); i++)
        regions[i] = region_share(LARGE, WEFT_ACCESS_ALL);
    if (me == 0) {
        check_key_is_refused(regions[1].key - 1);
        check_key_is_refused(regions[1].key + (regions[1].key - regions[0].key));
    }
    for (size_t i = 0; i < COUNT(regions); i++)
        check_untouched_and_end(&regions[i]);
}

static void a_stale_key_is_refused_when_the_memory_is_registered_again(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    weft_key stale = region.key;
    if (me == 0)
        finish(start_get(1, stale, 0, LARGE), WEFT_EVENT_GET, WEFT_OK); /* it may be cached now */
    meet_polling();
    if (me == 1) {
        CHECK_OK(weft_deregister(ep, stale));
        CHECK_OK(weft_register(ep, region.base, LARGE, WEFT_ACCESS_ALL, NULL, &region.key));
        CHECK(region.key != stale);
        CHECK_STATUS(weft_deregister(ep, stale), WEFT_ERR_KEY);
    }
    meet_polling();
    if (me == 0)
        check_key_is_refused(stale);
    check_untouched_and_end(&region);
}

static void a_requested_key_names_one_region_at_a_time(void)
{
    static uint64_t words[2];
    weft_memory memory = WEFT_MEMORY_INIT;
    weft_key key = 0;
    memory.requested_key = 7;
    for (size_t i = 0; i < 2; i++) {
        if (me == 1) {
            CHECK_OK(weft_register(ep, &words[i], 8, WEFT_ACCESS_ALL, &memory, &key));
            CHECK_EQ(key, 7);
            CHECK_STATUS(weft_register(ep, words, 8, WEFT_ACCESS_ALL, &memory, &key), WEFT_ERR_KEY);
        }
        meet_polling();
        if (me == 0)
            finish(start_atomic(1, 7, 0, WEFT_ADD64, 5 + i, 0), WEFT_EVENT_ATOMIC, WEFT_OK);
        meet_polling();
        if (me == 1) {
            CHECK_OK(weft_deregister(ep, 7));
            CHECK_EQ(words[i], 5 + i);
        }
    }
}

static void operations_outside_the_region_are_refused(void)
{
    static const struct {
        uint64_t offset;
        size_t length;
    } outside[] = {{LARGE, 1},     {LARGE - 7, 8},      {1, LARGE},
                   {LARGE + 1, 0}, {UINT64_MAX - 3, 8}, {(uint64_t)1 << 32, 8}};
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    for (size_t i = 0; me == 0 && i < COUNT(outside); i++) {
        char text[32];
        (void)snprintf(text, sizeof text, "%" PRIu64, outside[i].offset);
        check_refused(start_put(1, region.key, outside[i].offset, outside[i].length, NULL),
                      WEFT_EVENT_PUT, WEFT_ERR_RANGE, text);
        struct op *get = start_get(1, region.key, outside[i].offset, outside[i].length);
        check_refused(get, WEFT_EVENT_GET, WEFT_ERR_RANGE, text);
        blank_check(get->buffer, get->length + GUARD);
    }
    check_untouched_and_end(&region);
}

static void misaligned_and_overhanging_atomics_are_refused(void)
{
    static const struct {
        weft_atomic_op kind;
        uint64_t offset;
    } wrong[] = {{WEFT_ADD64, 4},   {WEFT_SWAP32, 2}, {WEFT_COMPARE_SWAP64, 1},
                 {WEFT_SWAP64, 16}, {WEFT_ADD32, 20}, {WEFT_ADD64, UINT64_MAX - 7}};
    struct region region = region_share(20, WEFT_ACCESS_ALL);
    for (size_t i = 0; me == 0 && i < COUNT(wrong); i++)
        finish(start_atomic(1, region.key, wrong[i].offset, wrong[i].kind, 1, 0), WEFT_EVENT_ATOMIC,
               WEFT_ERR_RANGE);
    check_untouched_and_end(&region);
}

static void each_right_admits_only_its_own_operation(void)
{
    for (uint32_t access = 1; access <= WEFT_ACCESS_ALL; access++) {
        struct region region = region_share(24, access);
        if (me == 0) {
            finish(start_put(1, region.key, 0, 8, NULL), WEFT_EVENT_PUT,
                   access & WEFT_ACCESS_PUT ? WEFT_OK : WEFT_ERR_ACCESS);
            finish(start_get(1, region.key, 8, 8), WEFT_EVENT_GET,
                   access & WEFT_ACCESS_GET ? WEFT_OK : WEFT_ERR_ACCESS);
            finish(start_atomic(1, region.key, 16, WEFT_SWAP64, 0, 0), WEFT_EVENT_ATOMIC,
                   access & WEFT_ACCESS_ATOMIC ? WEFT_OK : WEFT_ERR_ACCESS);
        }
        meet_polling();
        if (me == 1) {
            if (access & WEFT_ACCESS_PUT)
                pattern_check(region.base, 8, 8);
            else
                blank_check(region.base, 8);
            CHECK_EQ(region.base[16], access & WEFT_ACCESS_ATOMIC ? 0 : BLANK);
        }
        region_end(&region);
    }
}

/* The refusal overtakes the large get. */
static void an_earlier_flush_leaves_a_quiet_failure_to_the_next(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    if (me == 0) {
        struct op *get = start_get(1, region.key, 0, LARGE), *first = op_new(), *second = op_new();
        CHECK_OK(weft_iflush(ep, 1, NULL, first));
        CHECK_OK(weft_put(ep, 1, ~region.key, 0, "quiet", 5, OPTIONS(WEFT_QUIET), NULL));
        CHECK_OK(weft_iflush(ep, 1, NULL, second));
        finish(get, WEFT_EVENT_GET, WEFT_OK);
        finish(first, WEFT_EVENT_FLUSH, WEFT_OK);
        finish(second, WEFT_EVENT_FLUSH, WEFT_ERR_KEY);
    }
    check_untouched_and_end(&region);
}

static void fail_quietly_at_self(void)
{
    CHECK_OK(weft_put(ep, me, 1, 0, "quiet", 5, OPTIONS(WEFT_QUIET), NULL));
    finish(start_put(me, 1, 0, 8, NULL), WEFT_EVENT_PUT, WEFT_ERR_KEY);
}

/* Rank 1 holds the flush up, while operations towards another peer fail before and after it. */
static void a_flush_of_all_peers_leaves_a_later_failure_to_the_next(void)
{
    struct region region = region_share(8, WEFT_ACCESS_ALL);
    if (me == 0) {
        hear(1);
        struct op *get = start_get(1, region.key, 0, 8), *flush = op_new();
        fail_quietly_at_self();
        CHECK_OK(weft_iflush(ep, WEFT_ANY_PEER, NULL, flush));
        fail_quietly_at_self();
        tell(1, "go on");
        finish(get, WEFT_EVENT_GET, WEFT_OK);
        finish(flush, WEFT_EVENT_FLUSH, WEFT_ERR_KEY);
        CHECK_STATUS(weft_flush(ep, me), WEFT_ERR_KEY);
        CHECK_OK(weft_flush(ep, WEFT_ANY_PEER));
    } else {
        tell(0, "stopped");
        hear(0);
    }
    check_untouched_and_end(&region);
}

static void a_flush_reports_a_quiet_failure_once(void)
{
    struct region region = region_share(8, WEFT_ACCESS_ALL);
    if (me == 0) {
        uint64_t data = 1;
        CHECK_OK(weft_put(ep, 1, region.key, 4321, &data, 8, OPTIONS(WEFT_QUIET), NULL));
        CHECK_ERROR(weft_flush(ep, 1), WEFT_ERR_RANGE, "4321");
        CHECK_OK(weft_flush(ep, 1));

        struct op *flush = op_new();
        CHECK_OK(weft_get(ep, 1, ~region.key, 0, &data, 8, OPTIONS(WEFT_QUIET), NULL));
        CHECK_OK(weft_iflush(ep, WEFT_ANY_PEER, NULL, flush));
        finish(flush, WEFT_EVENT_FLUSH, WEFT_ERR_KEY);

        /* An event has told of this one. */
        finish(start_put(1, region.key, 8, 8, NULL), WEFT_EVENT_PUT, WEFT_ERR_RANGE);
        CHECK_OK(weft_flush(ep, WEFT_ANY_PEER));

        /* An early event may come before the refusal; then the flush tells. */
        int early = await(start_put(1, region.key, 8, 8, OPTIONS(WEFT_EARLY)))->status;
        CHECK(early == WEFT_OK || early == WEFT_ERR_RANGE);
        CHECK_STATUS(weft_flush(ep, 1), early == WEFT_OK ? WEFT_ERR_RANGE : WEFT_OK);
    }
    check_untouched_and_end(&region);
}

static void deregistering_stops_a_put_halfway(void)
{
    struct region region = region_share(BULK, WEFT_ACCESS_PUT);
    exchange_with(other);
    if (me == 0) {
        struct op *put = start_put(1, region.key, 0, BULK, OPTIONS(WEFT_NOTIFY));
        advance_for_peer();
        hear(1);
        finish(put, WEFT_EVENT_PUT, WEFT_ERR_KEY);
        exchange_with(1);
        return;
    }
    advance_until_landing(region.base, BULK);
    CHECK_OK(weft_deregister(ep, region.key));
    memset(region.base, BLANK, BULK);
    tell(0, "deregistered");
    exchange_with(0);
    poll_events(0);
    blank_check(region.base, BULK);
    CHECK_EQ(count_events(WEFT_EVENT_NOTICE, 0), 0);
    free(region.base);
}

/* Over TCP the last byte of a zero-copy put lands a round trip before its notice may be given. */
static void a_put_that_succeeds_has_its_notice_despite_deregistering(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_PUT);
    exchange_with(other);
    if (me == 0) {
        struct op *put = start_put(1, region.key, 0, LARGE, OPTIONS(WEFT_NOTIFY));
        advance_for_peer();
        hear(1);
        const int status = await(put)->status;
        CHECK(status == WEFT_OK || strcmp(report_of(ep, 1).provider, "tcp") != 0);
        exchange_with(1);
        tell_number(1, status == WEFT_OK);
        return;
    }
    advance_until_landing(region.base + LARGE - 1, 1);
    CHECK_OK(weft_deregister(ep, region.key));
    tell(0, "deregistered");
    exchange_with(0);
    poll_events(0);
    const uint64_t succeeded = strtoull(hear_polling(0), NULL, 10);
    CHECK_EQ(count_events(WEFT_EVENT_NOTICE, 0), succeeded);
    if (succeeded)
        pattern_check(region.base, LARGE, LARGE);
    free(region.base);
}

static void deregister_under_a_get(uint32_t access)
{
    enum { SECRET = 0x55 };
    if (me == 1) {
        struct op *get = start_get(0, hear_number(0), 0, BULK);
        advance_until_landing(get->buffer, BULK);
        hear(0);
        finish(get, WEFT_EVENT_GET, WEFT_ERR_KEY);
        /* The pages of a zero-copy send show what they hold later, which is why such a get must
         * fail. */
        CHECK((access & WEFT_ACCESS_STEADY) || !memchr(get->buffer, SECRET, BULK));
        exchange_with(0);
        return;
    }
    weft_key key;
    uint8_t *base = memset(blank_new(BULK), 1, BULK);
    CHECK_OK(weft_register(ep, base, BULK, access, NULL, &key));
    tell_number(1, key);
    advance_for_peer();
    CHECK_OK(weft_deregister(ep, key));
    memset(base, SECRET, BULK);
    tell(1, "deregistered");
    exchange_with(1);
    free(base);
}

static void deregistering_stops_a_get_halfway(void)
{
    deregister_under_a_get(WEFT_ACCESS_GET);
}

static void deregistering_stops_a_get_halfway_through_steady_memory(void)
{
    deregister_under_a_get(WEFT_ACCESS_GET | WEFT_ACCESS_STEADY);
}

const struct test_case protection_cases[] = {
    CASE(a_wrong_key_is_refused, 2),
    CASE(one_key_does_not_reveal_another, 2),
    CASE(a_stale_key_is_refused_when_the_memory_is_registered_again, 2),
    CASE(a_requested_key_names_one_region_at_a_time, 2),
    CASE(operations_outside_the_region_are_refused, 2),
    CASE(misaligned_and_overhanging_atomics_are_refused, 2),
    CASE(each_right_admits_only_its_own_operation, 2),
    CASE(a_flush_reports_a_quiet_failure_once, 2),
    CASE(an_earlier_flush_leaves_a_quiet_failure_to_the_next, 2),
    CASE(a_flush_of_all_peers_leaves_a_later_failure_to_the_next, 2, .only = {[1] = "keeper=off"}),
    CASE(deregistering_stops_a_put_halfway, 2, .settings = "keeper=off"),
    CASE(a_put_that_succeeds_has_its_notice_despite_deregistering, 2, .settings = "keeper=off"),
    CASE(deregistering_stops_a_get_halfway, 2, .settings = "keeper=off"),
    CASE(deregistering_stops_a_get_halfway_through_steady_memory, 2, .settings = "keeper=off"),
    {0},
};
