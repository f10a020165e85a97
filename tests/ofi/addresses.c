/* When peers' addresses leave libfabric's table, driven by hand over the mock of EFA. */
#include <dlfcn.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "sides.h"

enum { LENGTH = 100000, FORGETS = 0 };
#define REMEMBERS UINT64_MAX

static const char *const fabrics[] = {"efa", "efa-direct"};

static size_t addresses(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/libefa-mock-fi.so", getenv("FI_PROVIDER_PATH"));
    void *const mock = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(mock);
    const size_t count = *(const _Atomic size_t *)dlsym(mock, "efa_mock_addresses");
    dlclose(mock);
    return count;
}

static void await_addresses(size_t count)
{
    while (addresses() != count)
        step();
}

static struct side *open_side(const char *fabric, uint64_t peer_timeout)
{
    sides_set("peer_timeout", peer_timeout);
    return side_open("ofi_fabric", fabric);
}

static struct end *link_and_carry(struct side *one, struct side *other)
{
    struct end *const pair = link_sides(one, other);
    end_carry(&pair[0], &pair[1], LENGTH);
    end_carry(&pair[1], &pair[0], LENGTH);
    return pair;
}

static void end_both(struct end *pair)
{
    end_disconnect(&pair[0], false);
    while (!pair[1].down)
        step();
    end_disconnect(&pair[1], false);
}

/* It is refused only until the operations of the earlier link have ended. */
static struct end *link_when_possible(struct side *one, struct side *other)
{
    const struct weft_route there = route_to(other), back = route_to(one);
    for (;; step()) {
        struct weft_offer offer, answer;
        struct weft_link *near, *far = NULL;
        assert_int_equal(weft_provider.offer(one->self, &there, 0, &near, &offer), 0);
        int result = weft_provider.answer(other->self, &back, &offer, &far, &answer);
        const bool answered = result == 0;
        if (answered && (result = weft_provider.confirm(one->self, near, &answer)) == 0) {
            struct end *const pair = end_adopt(one, near);
            end_adopt(other, far);
            end_carry(&pair[0], &pair[1], LENGTH);
            end_carry(&pair[1], &pair[0], LENGTH);
            return pair;
        }
        assert_int_equal(result, -EBUSY);
        weft_provider.disconnect(one->self, near, true);
        if (answered)
            weft_provider.disconnect(other->self, far, true);
    }
}

static void a_server_keeps_no_address_of_a_client_that_has_gone(void **state)
{
    setenv("EFA_MOCK", "read write two", 1);
    for (size_t i = 0; i < 2; i++) {
        struct side *const server = open_side(fabrics[i], FORGETS);
        for (int abrupt = 0; abrupt <= 1; abrupt++) {
            struct side *const client = open_side(fabrics[i], REMEMBERS);
            struct end *const pair = link_and_carry(client, server);
            /* The mock never ends a send whose peer has closed without answering. */
            end_carry(&pair[0], &pair[1], 2 * LENGTH);
            assert_int_equal(addresses(), 4);
            if (!abrupt)
                end_both(pair);
            side_close(client);
            if (abrupt)
                end_disconnect(&pair[1], true);
            await_addresses(0);
        }
        assert_int_equal(sides_close(state), 0);
    }
}

static void links_to_one_peer_share_its_address_until_the_last_ends(void **state)
{
    (void)state;
    setenv("EFA_MOCK", "", 1);
    struct side *const one = open_side("efa", FORGETS), *const other = open_side("efa", FORGETS);
    struct end *const first = link_and_carry(one, other), *const second =
                                                              link_and_carry(one, other);
    end_both(first);
    end_carry(&second[0], &second[1], 2 * LENGTH);
    assert_int_equal(addresses(), 2);
    end_both(second);
    await_addresses(0);
}

static void a_peer_comes_back_though_only_one_side_has_forgotten(void **state)
{
    setenv("EFA_MOCK", "", 1);
    for (int offerer_forgets = 0; offerer_forgets <= 1; offerer_forgets++) {
        struct side *const one = open_side("efa", offerer_forgets ? FORGETS : REMEMBERS);
        struct side *const other = open_side("efa", offerer_forgets ? REMEMBERS : FORGETS);
        for (int round = 0; round < 3; round++) {
            end_both(link_when_possible(one, other));
            await_addresses(1);
        }
        assert_int_equal(sides_close(state), 0);
    }
}

/* The sleeper sends before it hears that its link has ended, which puts it back in the table. */
static struct end *forget_a_sleeper(struct side *sleeper, struct side *server)
{
    struct end *const old = link_and_carry(sleeper, server);
    sleeper->stopped = true;
    end_disconnect(&old[1], true);
    await_addresses(1);
    for (; old->sent == LENGTH; old->blocked = false)
        end_send(old, LENGTH + 1);
    await_addresses(2);
    sleeper->stopped = false;
    return old;
}

static void a_peer_that_was_stopped_and_forgotten_comes_back(void **state)
{
    (void)state;
    setenv("EFA_MOCK", "", 1);
    struct side *const sleeper = open_side("efa", REMEMBERS);
    struct side *const server = open_side("efa", FORGETS);
    const struct end *const old = forget_a_sleeper(sleeper, server);
    /* With its send still in flight, the first try would be refused, which clears the table too. */
    for (int i = 0; i < 20 || !old->down; i++)
        step();
    link_when_possible(sleeper, server);
    assert_int_equal(addresses(), 2);
}

static void it_comes_back_though_its_first_answer_is_lost(void **state)
{
    (void)state;
    setenv("EFA_MOCK", "", 1);
    struct side *const sleeper = open_side("efa", REMEMBERS);
    struct side *const server = open_side("efa", FORGETS);
    const struct weft_route there = route_to(sleeper), back = route_to(server);
    struct weft_offer offer, lost;
    struct weft_link *near, *far;
    forget_a_sleeper(sleeper, server);
    assert_int_equal(weft_provider.offer(server->self, &there, 0, &near, &offer), 0);
    if (weft_provider.answer(sleeper->self, &back, &offer, &far, &lost) == 0)
        weft_provider.disconnect(sleeper->self, far, true);
    /* Until then the unanswered link keeps the server from forgetting again. */
    link_when_possible(server, sleeper);
    weft_provider.disconnect(server->self, near, true);
}

/* The server has not noticed the first client's end, and would remember it for ever. */
static void a_client_with_the_queue_pair_of_an_earlier_one_replaces_it(void **state)
{
    setenv("EFA_MOCK", "", 1);
    for (size_t i = 0; i < 2; i++) {
        struct side *const server = open_side(fabrics[i], REMEMBERS);
        struct side *const first = open_side(fabrics[i], REMEMBERS);
        struct end *const old = link_sides(first, server);
        side_close(first);
        link_and_carry(open_side(fabrics[i], REMEMBERS), server);
        assert_true(old[1].down);
        assert_int_equal(addresses(), 2);
        assert_int_equal(sides_close(state), 0);
    }
}

int main(int argc, char **argv)
{
#define CASE(name) cmocka_unit_test_teardown(name, sides_close)
    const struct CMUnitTest tests[] = {
        CASE(a_server_keeps_no_address_of_a_client_that_has_gone),
        CASE(links_to_one_peer_share_its_address_until_the_last_ends),
        CASE(a_peer_comes_back_though_only_one_side_has_forgotten),
        CASE(a_peer_that_was_stopped_and_forgotten_comes_back),
        CASE(it_comes_back_though_its_first_answer_is_lost),
        CASE(a_client_with_the_queue_pair_of_an_earlier_one_replaces_it),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
