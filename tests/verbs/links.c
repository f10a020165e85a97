/* The provider's side of weft/provider.h, between rxe0 and rxe1, with no core above it. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "mock.h"
#include "verbs.h"

enum { MIB = 1 << 20 };
static uint8_t local[3 * MIB], remote[3 * MIB];

static struct weft_exposure *expose(struct end *end, void *base, uint32_t access)
{
    struct weft_exposure *exposure = NULL;
    assert_int_equal(
        weft_provider.expose(end->side->self, end->link, base, sizeof remote, access, &exposure),
        0);
    return exposure;
}

/* Returns 0 or an errno, however it was reported. */
static int copy(struct end *end, const struct weft_exposure *target, bool write, size_t offset,
                size_t length)
{
    const struct weft_copy wanted = {local,  length,     write, target->key, target->key_length,
                                     offset, end->copies};
    const int error = -weft_provider.copy(end->side->self, end->link, &wanted);
    while (!error && end->copies == wanted.token && !end->down)
        turn();
    return error ? error : end->down ? end->error : end->copy_error;
}

static void carry(struct end *from, const struct end *to, size_t length)
{
    for (const size_t total = from->sent + length; to->received < total; turn())
        feed(from, total);
}

static size_t pinned_kib(void)
{
    char line[256];
    size_t size = 0;
    FILE *const file = fopen("/proc/self/status", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "VmPin:", 6) == 0)
            size = strtoul(line + 6, NULL, 10);
    assert_true(file && fclose(file) == 0);
    return size;
}

static void an_orderly_end_delivers_every_byte_and_an_abrupt_one_is_an_error(void **state)
{
    (void)state;
    struct end *near, *far;
    sides_open();
    near = join(&sides[0], &sides[1], &far);
    for (size_t i = 0; i < 100; i++)
        carry(far, near, 1 + i % 2);
    carry(near, far, 5 * MIB);
    feed(near, 6 * MIB);
    hang_up(near, false);
    while (!far->down)
        turn();
    assert_int_equal(far->error, 0);
    assert_int_equal(far->received, near->sent);

    hang_up(join(&sides[0], &sides[1], &far), true);
    while (!far->down)
        turn();
    assert_int_equal(far->error, ECONNRESET);
    sides_close();
}

static void copies_are_inlined_staged_or_registered_and_need_nothing_of_the_target(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 200, 8192, 20001, 100000, 2 * MIB + 5};
    struct end *near, *far;
    sides_open();
    near = join(&sides[0], &sides[1], &far);
    struct weft_exposure *const target = expose(far, remote, WEFT_ACCESS_ALL);
    const size_t pinned = pinned_kib();
    sides[1].stopped = true;
    for (size_t i = 0; i < 2 * 6; i++) {
        struct weft_exposure *const ready = i % 2 ? expose(near, local, 0) : NULL;
        const size_t size = sizes[i / 2];
        for (size_t at = 0; at < size; at++)
            local[at] = byte_at(at + i);
        assert_int_equal(copy(near, target, true, i, size), 0);
        assert_memory_equal(remote + i, local, size);
        memset(local, 0, size);
        assert_int_equal(copy(near, target, false, i, size), 0);
        assert_memory_equal(remote + i, local, size);
        if (ready)
            weft_provider.withdraw(sides[0].self, ready);
    }
    assert_int_equal(pinned_kib(), pinned);
    weft_provider.withdraw(sides[1].self, target);
    sides_close();
}

static void bad_copies_spare_the_link_and_a_withdrawn_key_is_dead(void **state)
{
    (void)state;
    struct end *near, *far, *second;
    sides_open();
    near = join(&sides[0], &sides[1], &far);
    join(&sides[2], &sides[1], &second);
    struct weft_exposure *const shared = expose(far, remote, WEFT_ACCESS_GET), key = *shared;
    assert_ptr_equal(expose(second, remote, WEFT_ACCESS_GET), shared);
    assert_int_equal(copy(near, &key, true, 0, 8), EACCES);
    assert_int_equal(copy(near, &key, false, sizeof remote - 7, 8), ERANGE);
    assert_int_equal(copy(near, &key, false, SIZE_MAX, 8), ERANGE);
    assert_int_equal(copy(near, &(struct weft_exposure){3}, false, 0, 8), EPROTO);
    weft_provider.withdraw(sides[1].self, shared);
    assert_int_equal(copy(near, &key, false, 0, 8), 0);
    weft_provider.withdraw(sides[1].self, shared);
    assert_int_equal(copy(near, &key, false, 0, 8), EACCES);
    assert_non_null(strstr(sides[0].why, "rxe0 port 1 to 10.78.0.2: remote access error"));
    sides_close();
}

static void disconnecting_fences_off_the_peers_writes(void **state)
{
    (void)state;
    sides_open();
    for (int abrupt = 0; abrupt < 2; abrupt++) {
        struct end *far, *const near = join(&sides[0], &sides[1], &far);
        struct weft_exposure *const target = expose(far, remote, WEFT_ACCESS_PUT);
        local[0] = 1;
        remote[0] = 0;
        sides[1].stopped = true;
        hang_up(far, abrupt);
        copy(near, target, true, 0, 1);
        assert_true(near->down && near->copies == 0 && remote[0] == 0);
        weft_provider.withdraw(sides[1].self, target);
    }
    sides_close();
}

static void stopped_peers_are_waited_for_and_starve_nobody(void **state)
{
    (void)state;
    enum { STALLED = 24, EACH = 400000 };
    struct end *far, *near;
    sides_open();
    const size_t pinned = pinned_kib();
    for (size_t i = 0; i < STALLED; i++)
        join(&sides[0], &sides[1], &far);
    near = join(&sides[0], &sides[2], &far);
    print_message("# each endpoint locks %zu KiB\n", pinned / 3);
    assert_true(pinned > 0 && pinned / 3 < 16 << 10);
    assert_int_equal(pinned_kib(), pinned);

    sides[1].stopped = true;
    for (const uint64_t end = clock_now() + 3000 * MILLISECOND; clock_now() < end; turn())
        for (size_t i = 0; i < STALLED; i++)
            feed(&sides[0].ends[i], EACH);
    assert_int_equal(((struct verbs *)sides[0].self)->started[0]->free_count, 0);
    carry(near, far, 50000);
    sides[1].stopped = false;
    for (size_t i = 0; i < STALLED; i++)
        carry(&sides[0].ends[i], &sides[1].ends[i], EACH - sides[0].ends[i].sent);
    sides_close();
}

static void a_peer_that_never_answers_times_out_and_a_damaged_offer_is_refused(void **state)
{
    (void)state;
    const struct weft_route route = {0};
    struct weft_offer offer, answer, damaged;
    struct weft_link *silent, *unused;
    sides_open();
    struct end *const end = &sides[1].ends[sides[1].end_count++];
    assert_int_equal(weft_provider.offer(sides[0].self, &route, 0, &silent, &offer), 0);
    for (size_t i = 0; i < 4; i++) {
        damaged = offer;
        if (i < 3)
            damaged.bytes[i] = 0x7f;
        else
            damaged.length--;
        assert_int_equal(weft_provider.answer(sides[1].self, &route, &damaged, &unused, &answer),
                         -EPROTO);
    }
    assert_int_equal(weft_provider.answer(sides[1].self, &route, &offer, &end->link, &answer), 0);
    end->side = &sides[1];
    end->link->core = end;
    const uint64_t start = clock_now();
    for (feed(end, 1); !end->down;)
        turn();
    print_message("# silent for %.2f s\n", (double)(clock_now() - start) * 1e-9);
    assert_int_equal(end->error, ETIMEDOUT);
    weft_provider.disconnect(sides[0].self, silent, true);
    sides_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_orderly_end_delivers_every_byte_and_an_abrupt_one_is_an_error),
        cmocka_unit_test(copies_are_inlined_staged_or_registered_and_need_nothing_of_the_target),
        cmocka_unit_test(bad_copies_spare_the_link_and_a_withdrawn_key_is_dead),
        cmocka_unit_test(disconnecting_fences_off_the_peers_writes),
        cmocka_unit_test(stopped_peers_are_waited_for_and_starve_nobody),
        cmocka_unit_test(a_peer_that_never_answers_times_out_and_a_damaged_offer_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
