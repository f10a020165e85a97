/* The index, slots, pool, spans and timers. */
#include "unit.h"

#include "base/index.h"
#include "base/slots.h"
#include "base/span.h"
#include "base/timers.h"

TEST(an_index_keeps_each_queue_in_order_as_it_grows)
{
    enum { KEYS = 500 };
    static struct index_entry entries[3 * KEYS];
    struct pool pool = {0};
    struct index index;
    assert_true(index_init(&index, &pool));
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        index_add(&index, &pool, &entries[i], (struct index_key){i % KEYS, 1});
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        assert_ptr_equal(index_first(&index, (struct index_key){i % KEYS, 1}), &entries[i]);
        index_remove(&index, &entries[i]);
    }
    assert_int_equal(index.keys, 0);
    index_destroy(&index, &pool);
    assert_int_equal(pool.bytes, 0);
}

TEST(a_stale_number_finds_nothing_even_after_generations_wrap)
{
    struct pool pool = {0};
    struct slots slots = {0};
    uint64_t numbers[40];
    slots_remove(&slots, slots_add(&slots, &pool, &pool));
    slots.slots[0].generation = UINT32_MAX - 1;
    const uint64_t stale = slots_add(&slots, &pool, &pool);
    slots_remove(&slots, stale);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = slots_add(&slots, &pool, &numbers[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        assert_ptr_equal(slots_find(&slots, numbers[i]), &numbers[i]);
    assert_null(slots_find(&slots, stale));
    assert_null(slots_find(&slots, 0));
    slots_destroy(&slots, &pool);
}

TEST(a_pool_recycles_and_accounts_for_every_size)
{
    struct pool pool = {0};
    for (size_t size = 1; size <= POOL_LARGEST + 1; size++)
        assert_true(pool_footprint(size) >= size);
    pool_give(&pool, pool_take(&pool, 129), 129);
    pool_give(&pool, pool_take(&pool, 256), 256);
    assert_int_equal(pool.allocations, POOL_SPARE_MAX > 0 ? 1 : 2);
    pool_give(&pool, pool_take(&pool, POOL_LARGEST + 1), POOL_LARGEST + 1);
    pool_trim(&pool);
    assert_int_equal(pool.bytes, 0);
}

TEST(gather_lists_may_have_empty_parts)
{
    uint8_t first[3], second[11], joined[14];
    const struct iovec parts[] = {{first, sizeof first}, {second, 0}, {second, sizeof second}};
    scatter(parts, (const uint8_t *)"abcdefghijklmn", sizeof joined);
    gather(joined, parts, sizeof joined);
    assert_memory_equal(joined, "abcdefghijklmn", sizeof joined);
    struct span span = {parts, 0, 0};
    assert_ptr_equal(span_at(&span, 3).iov_base, second);
    assert_int_equal(span_at(&span, 1).iov_len, 2);
}

TEST(a_long_copy_is_exact_at_every_distance_within_a_page)
{
    enum { ROOM = 3 * 4096, LENGTH = 2 * COPY_PIECE + 5 };
    static uint8_t memory[2 * ROOM];
    uint8_t *const target = memory + ROOM;
    for (size_t i = 0; i < ROOM; i++)
        memory[i] = (uint8_t)(1 + i % 251);
    for (size_t ahead = 0; ahead < 4096; ahead++) {
        memset(target, 0, ROOM);
        copy_bytes(target + ahead, memory, LENGTH);
        assert_memory_equal(target + ahead, memory, LENGTH);
        assert_int_equal(target[ahead + LENGTH], 0);
    }
}

static void note_run(struct timer *timer __attribute__((unused)), uint64_t now)
{
    check_expected(now);
}

TEST(a_timer_runs_once_at_its_earliest_deadline)
{
    struct timers timers;
    struct timer timer;
    timers_init(&timers);
    timer_init(&timer, note_run);
    timer_by(&timers, &timer, 10);
    timer_by(&timers, &timer, 20);
    expect_value(note_run, now, 10);
    for (uint64_t now = 0; now < 30; now++)
        timers_run(&timers, now);
    assert_int_equal(timers.due, NEVER);
}

struct expected_timer {
    struct timer timer;
    uint64_t due;
};

static void check_run(struct timer *timer, uint64_t now)
{
    struct expected_timer *const expected = CONTAINER_OF(timer, struct expected_timer, timer);
    assert_true(expected->due <= now);
    expected->due = NEVER;
}

TEST(many_timers_run_when_due_however_they_are_moved_and_stopped)
{
    struct timers timers;
    struct expected_timer all[200];
    timers_init(&timers);
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        timer_init(&all[i].timer, check_run);
        all[i].due = NEVER;
    }
    for (uint64_t now = 0; now < 20000; now++) {
        struct expected_timer *const moved = &all[random_below(COUNT_OF(all))];
        const uint64_t due = random_below(4) ? now + random_below(500) : NEVER;
        if (due == NEVER)
            timer_stop(&timers, &moved->timer);
        timer_by(&timers, &moved->timer, due);
        moved->due = due == NEVER ? NEVER : MIN(moved->due, due);
        timers_run(&timers, now);
        for (size_t i = 0; i < COUNT_OF(all); i++)
            assert_true(all[i].due > now && all[i].due >= timers.due);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_keeps_each_queue_in_order_as_it_grows),
        cmocka_unit_test(a_stale_number_finds_nothing_even_after_generations_wrap),
        cmocka_unit_test(a_pool_recycles_and_accounts_for_every_size),
        cmocka_unit_test(gather_lists_may_have_empty_parts),
        cmocka_unit_test(a_long_copy_is_exact_at_every_distance_within_a_page),
        cmocka_unit_test(a_timer_runs_once_at_its_earliest_deadline),
        cmocka_unit_test(many_timers_run_when_due_however_they_are_moved_and_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
