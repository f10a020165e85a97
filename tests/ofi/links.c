/* The provider's table, driven by hand over the mock of EFA. */
#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "sides.h"

enum { LONG = 3 << 20, BOTH = WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_ONE_SIDED };

static uint8_t near[LONG], far[LONG];

static struct end *open_pair(const char *card, const char *fabric)
{
    setenv("EFA_MOCK", card, 1);
    struct side *const one = side_open("ofi_fabric", fabric);
    return link_sides(one, side_open("ofi_fabric", fabric));
}

static void exchange(struct end *pair, size_t total)
{
    for (; pair[0].received < total || pair[1].received < total; step()) {
        end_send(&pair[0], total);
        end_send(&pair[1], total);
    }
}

static void each_card_carries_streams_and_claims_only_its_hardware(void **state)
{
    static const struct {
        const char *card, *fabric;
        uint32_t abilities;
    } kinds[] = {
        {"read write", "", BOTH},    {"read write", "efa", BOTH},
        {"", "efa-direct", 0},       {"read", "", WEFT_CAN_READ | WEFT_ONE_SIDED},
        {"old read write", "", 0},   {"", "", 0},
        {"read write cache", "", 0}, {"two broken", "", 0},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        struct end *const pair = open_pair(kinds[i].card, kinds[i].fabric);
        assert_int_equal(pair->link->abilities, kinds[i].abilities);
        exchange(pair, LONG);
        assert_int_equal(sides_close(state), 0);
    }
}

static void a_peer_that_takes_nothing_holds_up_no_other(void **state)
{
    (void)state;
    setenv("EFA_MOCK_STUCK", "1", 1);
    struct end *const healthy = open_pair("", "efa");
    struct end *const stuck = link_sides(healthy->side, side_open("ofi_fabric", "efa"));
    for (; healthy[1].received < LONG; step()) {
        end_send(stuck, LONG);
        end_send(healthy, LONG);
    }
    unsetenv("EFA_MOCK_STUCK");
    assert_int_equal(stuck->sent, 0);
    exchange(stuck, LONG);
}

static void packets_of_an_ended_link_miss_the_next_in_its_slot(void **state)
{
    (void)state;
    struct end *const old = open_pair("", "efa-direct");
    end_disconnect(&old[1], true);
    step();
    struct end *const fresh = link_sides(old[0].side, old[1].side);
    for (; old->sent < 100000; step())
        end_send(old, 100000);
    exchange(fresh, LONG);
    assert_int_equal(fresh[1].received, LONG);
    assert_false(fresh[1].down);
}

static void an_end_follows_the_last_byte_and_an_abrupt_one_is_an_error(void **state)
{
    for (int abrupt = 0; abrupt <= 1; abrupt++) {
        struct end *const pair = open_pair("", "");
        for (; pair->sent < 300000; step())
            end_send(pair, 300000);
        end_disconnect(pair, abrupt);
        while (!pair[1].down)
            step();
        assert_int_equal(pair[1].error, abrupt ? ECONNRESET : 0);
        assert_true(abrupt || pair[1].received == 300000);
        assert_int_equal(sides_close(state), 0);
    }
}

static void sleep_until_a_packet_comes(const char *fabric)
{
    struct end *const pair = open_pair("", fabric);
    struct side *const sleeper = pair[1].side;
    struct pollfd watched = {weft_provider.descriptor(sleeper->self), POLLIN, 0};
    sleeper->stopped = true; /* since step() would arm it */
    for (; pair[1].received < 100; step()) {
        end_send(pair, pair[1].received + 1);
        weft_provider.progress(sleeper->self, (uint64_t)(seconds_now() * 1e9));
    }
    sleeper->stopped = false;
    while (!weft_provider.arm(sleeper->self) || poll(&watched, 1, 0) > 0)
        step();
    sleeper->stopped = true;
    for (; poll(&watched, 1, 0) == 0; step())
        end_send(pair, 101);
    sleeper->stopped = false;
    assert_int_equal(pair[1].received, 100);
    end_carry(&pair[0], &pair[1], 101);
}

static void the_descriptor_shows_a_packet_after_a_busy_time(void **state)
{
    sleep_until_a_packet_comes("efa-direct");
    assert_int_equal(sides_close(state), 0);
    sleep_until_a_packet_comes("efa");
}

static void damaged_offers_are_refused(void **state)
{
    (void)state;
    setenv("EFA_MOCK", "", 1);
    const struct side *const side = side_open("ofi_fabric", "");
    const struct weft_route route = {0};
    struct weft_offer good, bad[4], answer;
    struct weft_link *link, *refused;
    assert_int_equal(weft_provider.offer(side->self, &route, 0, &link, &good), 0);
    bad[0] = bad[1] = bad[2] = bad[3] = good;
    bad[0].length--;
    bad[1].bytes[0]++;                                    /* the version */
    bad[2].bytes[24]++;                                   /* the fabric */
    memset(bad[3].bytes + 4, 'x', sizeof good.bytes - 4); /* no terminator */
    for (size_t i = 0; i < 4; i++) {
        assert_true(weft_provider.answer(side->self, &route, &bad[i], &refused, &answer) < 0);
        assert_true(weft_provider.confirm(side->self, link, &bad[i]) < 0);
        assert_true(i != 1 || strstr(last_failure, ", and this side reads version"));
    }
    weft_provider.disconnect(side->self, link, true);
}

static void copies_move_their_bytes_until_the_memory_is_withdrawn(void **state)
{
    (void)state;
    struct end *const pair = open_pair("read write", "");
    struct weft_exposure *exposure;
    assert_int_equal(weft_provider.expose(pair[1].side->self, pair[1].link, far, LONG,
                                          WEFT_ACCESS_GET | WEFT_ACCESS_PUT, &exposure),
                     0);
    const struct weft_exposure key = *exposure;
    for (size_t length = 2; length < LONG; length = length * 8 + 1) {
        for (size_t i = 0; i < length; i++)
            near[i] = pattern_at(i + length);
        assert_int_equal(end_copy(pair, near, &key, true, 5, length), 0);
        assert_memory_equal(far + 5, near, length);
        assert_int_equal(end_copy(pair, near, &key, false, 6, length), 0);
        assert_memory_equal(far + 6, near, length);
    }
    assert_int_equal(end_copy(pair, near, &key, true, 1, LONG), ERANGE);
    weft_provider.withdraw(pair[1].side->self, exposure);
    memset(far, 0, LONG);
    memset(near, 1, LONG);
    assert_int_equal(end_copy(pair, near, &key, true, 0, LONG), EINVAL);
    assert_null(memchr(far, 1, LONG));
    exchange(pair, 1000);
}

static void end_a_link_under_a_read(bool after_another)
{
    struct end *const pair = open_pair("read", "");
    struct weft_exposure *key;
    memset(far, 1, LONG);
    assert_int_equal(
        weft_provider.expose(pair[1].side->self, pair[1].link, far, LONG, WEFT_ACCESS_GET, &key),
        0);
    exchange(pair, 1);
    if (after_another)
        assert_int_equal(end_copy(pair, near, key, false, 0, LONG), 0);
    const struct weft_copy request = {near, LONG, false, key->key, key->key_length};
    assert_int_equal(weft_provider.copy(pair->side->self, pair->link, &request), 0);
    end_disconnect(pair, true);
    memset(near, 0, LONG);
    exchange(link_sides(pair[0].side, pair[1].side), LONG);
    assert_null(memchr(near, 1, LONG));
    weft_provider.withdraw(pair[1].side->self, key);
}

/* A first read would wait inside libfabric for the handshake, and a later one has a registration
 * from the cache. */
static void a_read_touches_nothing_after_its_link_has_ended(void **state)
{
    end_a_link_under_a_read(false);
    assert_int_equal(sides_close(state), 0);
    end_a_link_under_a_read(true);
}

static void an_unreachable_peer_ends_the_link_and_names_the_security_group(void **state)
{
    (void)state;
    struct end *const pair = open_pair("unreachable", "efa");
    for (; !pair->down; step())
        end_send(pair, 1);
    assert_int_equal(pair->error, EHOSTUNREACH);
    assert_non_null(strstr(last_failure, "security group"));
}

int main(int argc, char **argv)
{
#define CASE(name) cmocka_unit_test_teardown(name, sides_close)
    const struct CMUnitTest tests[] = {
        CASE(each_card_carries_streams_and_claims_only_its_hardware),
        CASE(a_peer_that_takes_nothing_holds_up_no_other),
        CASE(packets_of_an_ended_link_miss_the_next_in_its_slot),
        CASE(an_end_follows_the_last_byte_and_an_abrupt_one_is_an_error),
        CASE(the_descriptor_shows_a_packet_after_a_busy_time),
        CASE(damaged_offers_are_refused),
        CASE(copies_move_their_bytes_until_the_memory_is_withdrawn),
        CASE(a_read_touches_nothing_after_its_link_has_ended),
        CASE(an_unreachable_peer_ends_the_link_and_names_the_security_group),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
