/* The provider's table, driven by hand over libfabric's verbs;ofi_rxm on an RDMA device. */
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "sides.h"

static struct side *open_rxm(void)
{
    return side_open("ofi_provider", "verbs;ofi_rxm");
}

static struct end *connect_sides(struct side *one, struct side *other)
{
    struct end *const pair = link_sides(one, other);
    end_carry(&pair[0], &pair[1], 1);
    end_carry(&pair[1], &pair[0], 1);
    return pair;
}

static void closing_with_packets_unread_is_safe(void **state)
{
    (void)state;
    struct side *const sender = open_rxm(), *const receiver = open_rxm();
    struct end *const pair = connect_sides(sender, receiver);
    receiver->stopped = true;
    for (const double end = seconds_now() + 0.5; seconds_now() < end; step())
        end_send(pair, 300000);
    assert_true(pair[0].sent > 1 && pair[1].received == 1);
    side_close(receiver);
}

/* Unless they share them, each connection takes an eighth of one of libfabric's pools. */
static void locked_memory_does_not_grow_with_the_peers(void **state)
{
    (void)state;
    enum { SIDES = 10 };
    struct side *const hub = open_rxm();
    connect_sides(hub, open_rxm());
    const size_t each = pinned_kib() / 2;
    print_message("# each endpoint locks %zu KiB\n", each);
    assert_in_range(each, 1, 16 << 10);
    for (size_t i = 2; i < SIDES; i++)
        connect_sides(hub, open_rxm());
    assert_in_range(pinned_kib(), SIDES * each - 64, SIDES * each + 64);
}

/* Takes a pattern of the names to run. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(closing_with_packets_unread_is_safe, sides_close),
        cmocka_unit_test_teardown(locked_memory_does_not_grow_with_the_peers, sides_close),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    mallopt(M_PERTURB, 0x5a); /* so that libfabric cannot get away with using what it has freed */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
