/* The provider's side of weft/provider.h, between rxe0 and rxe1, with no core above it.
 * It runs only in rdma-vm, where it takes eth0 down. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "verbs.h" /* before cmocka makes `fail` a macro */

#include <cmocka.h>

#include "sides.h"

enum { MIB = 1 << 20 };
/* Aligned, since the first page of such data may have a file behind it, and so not be cached. */
static _Alignas(4096) uint8_t local[3 * MIB], remote[3 * MIB];

static struct weft_exposure *expose(struct end *end, void *base, uint32_t access)
{
    struct weft_exposure *exposure = NULL;
    assert_int_equal(
        weft_provider.expose(end->side->self, end->link, base, sizeof remote, access, &exposure),
        0);
    return exposure;
}

static struct side *open_on(const char *device)
{
    return side_open("verbs_device", device);
}

static struct end *open_pair(void)
{
    struct side *const one = open_on("rxe0");
    return link_sides(one, open_on("none, rxe[1]"));
}

static void an_orderly_end_delivers_every_byte_and_an_abrupt_one_is_an_error(void **state)
{
    (void)state;
    struct end *near = open_pair(), *far = near + 1;
    for (size_t i = 0; i < 100; i++)
        end_carry(far, near, far->sent + 1 + i % 2);
    end_carry(near, far, 2 * MIB);
    end_send(near, 3 * MIB);
    end_disconnect(near, false);
    while (!far->down)
        step();
    assert_int_equal(far->error, 0);
    assert_int_equal(far->received, near->sent);

    near = link_sides(near->side, far->side);
    far = near + 1;
    end_disconnect(near, true);
    while (!far->down)
        step();
    assert_int_equal(far->error, ECONNRESET);
}

static void copies_are_inlined_staged_or_registered_and_need_nothing_of_the_target(void **state)
{
    (void)state;
    sides_set("registration_cache", 0);
    static const size_t sizes[] = {1, 200, 8192, 20001, 100000, 2 * MIB + 5};
    struct end *const near = open_pair(), *const far = near + 1;
    struct weft_exposure *const target = expose(far, remote, WEFT_ACCESS_ALL);
    const size_t pinned = pinned_kib();
    far->side->stopped = true;
    for (size_t i = 0; i < 2 * 6; i++) {
        struct weft_exposure *const ready = i % 2 ? expose(near, local, 0) : NULL;
        const size_t size = sizes[i / 2];
        for (size_t at = 0; at < size; at++)
            local[at] = pattern_at(at + i);
        assert_int_equal(end_copy(near, local, target, true, i, size), 0);
        assert_memory_equal(remote + i, local, size);
        memset(local, 0, size);
        assert_int_equal(end_copy(near, local, target, false, i, size), 0);
        assert_memory_equal(remote + i, local, size);
        if (ready)
            weft_provider.withdraw(near->side->self, ready);
    }
    assert_int_equal(pinned_kib(), pinned);
    weft_provider.withdraw(far->side->self, target);
}

static void bad_copies_spare_the_link_and_a_withdrawn_key_is_dead(void **state)
{
    (void)state;
    struct end *const near = open_pair(), *const far = near + 1;
    struct end *const second = link_sides(open_on("rxe1"), far->side) + 1;
    struct weft_exposure *const shared = expose(far, remote, WEFT_ACCESS_GET), key = *shared;
    struct weft_exposure *const again = expose(second, remote, WEFT_ACCESS_GET);
    assert_int_equal(end_copy(near, local, &key, true, 0, 8), EACCES);
    assert_int_equal(end_copy(near, local, &key, false, sizeof remote - 7, 8), ERANGE);
    assert_int_equal(end_copy(near, local, &key, false, SIZE_MAX, 8), ERANGE);
    assert_int_equal(end_copy(near, local, &(struct weft_exposure){3}, false, 0, 8), EPROTO);
    weft_provider.withdraw(far->side->self, again);
    assert_int_equal(end_copy(near, local, &key, false, 0, 8), 0);
    weft_provider.withdraw(far->side->self, shared);
    assert_int_equal(end_copy(near, local, &key, false, 0, 8), EACCES);
    assert_int_equal(far->side->registrations, 1);
    assert_non_null(strstr(last_failure, "rxe0 port 1 to 10.78.0.2: remote access error"));
}

static void disconnecting_fences_off_the_peers_writes(void **state)
{
    for (int abrupt = 0; abrupt < 2; abrupt++) {
        struct end *const near = open_pair(), *const far = near + 1;
        struct weft_exposure *const target = expose(far, remote, WEFT_ACCESS_PUT);
        local[0] = 1;
        remote[0] = 0;
        far->side->stopped = true;
        end_disconnect(far, abrupt);
        end_copy(near, local, target, true, 0, 1);
        assert_true(near->down && near->copies == 0 && remote[0] == 0);
        weft_provider.withdraw(far->side->self, target);
        assert_int_equal(sides_close(state), 0);
    }
}

static void stopped_peers_are_waited_for_and_starve_nobody(void **state)
{
    (void)state;
    enum { STALLED = 24, EACH = 400000 };
    struct side *const sender = open_on("rxe0"), *const stopped = open_on("rxe1");
    struct end *const stalled = link_sides(sender, stopped); /* the first of the pairs */
    struct side *const third = open_on("rxe1");
    const size_t pinned = pinned_kib();
    for (size_t i = 1; i < STALLED; i++)
        link_sides(sender, stopped);
    struct end *const healthy = link_sides(sender, third);
    print_message("# each endpoint locks %zu KiB\n", pinned / 3);
    assert_true(pinned > 0 && pinned / 3 < 16 << 10);
    assert_int_equal(pinned_kib(), pinned);

    /* For far longer than any bounded number of such answers lasts. */
    stopped->stopped = true;
    const struct device *const device = ((struct verbs *)sender->self)->started[0];
    for (const double end = seconds_now() + 3; seconds_now() < end; step())
        for (size_t i = 0; i < STALLED; i++)
            end_send(&stalled[2 * i], EACH);
    /* The shares may settle with a few buffers free, but a new link always gets one. */
    while (device->buffers.free_count > 0)
        end_send(link_sides(sender, stopped), EACH);
    end_carry(healthy, healthy + 1, 50000);
    stopped->stopped = false;
    for (size_t i = 0; i < STALLED; i++)
        end_carry(&stalled[2 * i], &stalled[2 * i + 1], EACH);
}

static void a_peer_that_never_answers_times_out_and_a_damaged_offer_is_refused(void **state)
{
    (void)state;
    const struct weft_route route = {0};
    struct weft_offer offer, answer, damaged;
    struct weft_link *silent, *link;
    sides_set("peer_timeout", 2 * SECOND);
    struct side *const mute = open_on("rxe0"), *const side = open_on("rxe1");
    assert_int_equal(weft_provider.offer(mute->self, &route, 0, &silent, &offer), 0);
    static const size_t fields[] = {0, 11, 32, 33}; /* version, queue pair, kind of GID, MTU */
    for (size_t i = 0; i <= 4; i++) {
        damaged = offer;
        if (i < 4)
            damaged.bytes[fields[i]] = 0x7f;
        else
            damaged.length--;
        assert_int_equal(weft_provider.answer(side->self, &route, &damaged, &link, &answer),
                         -EPROTO);
    }
    assert_int_equal(weft_provider.answer(side->self, &route, &offer, &link, &answer), 0);
    struct end *const end = end_adopt(side, link);
    const double start = seconds_now();
    for (end_send(end, 1); !end->down;)
        step();
    print_message("# silent for %.2f s\n", seconds_now() - start);
    assert_int_equal(end->error, ETIMEDOUT);
    weft_provider.disconnect(mute->self, silent, true);
}

/* Nothing is under way, so only the device's event can tell. */
static void a_port_that_goes_down_ends_its_idle_link_with_the_cause(void **state)
{
    (void)state;
    struct end *const near = open_pair(), *const far = near + 1;
    end_carry(near, far, 1);
    /* NOLINTNEXTLINE(cert-env33-c): a constant */
    assert_int_equal(system("ip link set eth0 down"), 0);
    while (!near->down)
        step();
    assert_int_equal(near->error, ENETDOWN);
    assert_non_null(strstr(last_failure, "rxe0 port 1 to 10.78.0.2: the port went down"));
}

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, sides_close)
    const struct CMUnitTest tests[] = {
        CASE(an_orderly_end_delivers_every_byte_and_an_abrupt_one_is_an_error),
        CASE(copies_are_inlined_staged_or_registered_and_need_nothing_of_the_target),
        CASE(bad_copies_spare_the_link_and_a_withdrawn_key_is_dead),
        CASE(disconnecting_fences_off_the_peers_writes),
        CASE(stopped_peers_are_waited_for_and_starve_nobody),
        CASE(a_peer_that_never_answers_times_out_and_a_damaged_offer_is_refused),
        CASE(a_port_that_goes_down_ends_its_idle_link_with_the_cause), /* last: it stays down */
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
