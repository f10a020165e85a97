/* The choice of a card, on made-up hosts. */
#include "cards.h"

#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

enum { CPUS = 192, CARDS = 32 };

static char sysfs[64], names[CARDS][32];
static struct card cards[CARDS];
static size_t card_count;
static int claims[2 * CPUS];
static size_t claim_count;

__attribute__((format(printf, 2, 3))) static void put(const char *text, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    const size_t root = (size_t)sprintf(path, "%s/", sysfs);
    va_start(arguments, format);
    vsnprintf(path + root, sizeof path - root, format, arguments); /* NOLINT: it is started */
    va_end(arguments);
    for (char *slash = path + root; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *const file = fopen(path, "we");
    assert_true(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

static void add_node(int node, const char *cpus, const char *distances)
{
    put(cpus, "devices/system/node/node%d/cpulist", node);
    put(distances, "devices/system/node/node%d/distance", node);
}

/* Claims are seen by the whole host, so the names are this process's own. */
static void add_card(const char *node)
{
    char *const name = names[card_count];
    snprintf(name, sizeof *names, "test%d_%zu", getpid(), card_count);
    put(node, "class/infiniband/%s/device/numa_node", name);
    cards[card_count++] = (struct card){name, .speed = 100};
}

static void two_sockets(size_t count)
{
    put("0-1", "devices/system/node/online");
    add_node(0, "0-47,96-143", "10 32");
    add_node(1, "48-95,144-191", "32 10");
    for (size_t i = 0; i < count; i++)
        add_card(i < count / 2 ? "0" : "1");
}

static size_t card_in_place(uint32_t place)
{
    size_t i = 0;
    while (i < card_count && cards[i].place != place)
        i++;
    assert_true(i < card_count);
    return i;
}

/* Returns the first card of a new rank on these CPUs. */
static size_t start_rank(size_t first_cpu, size_t last_cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (size_t cpu = first_cpu; cpu <= last_cpu; cpu++)
        CPU_SET(cpu, &cpus);
    claims[claim_count++] = cards_order_for(sysfs, &cpus, cards, card_count);
    for (uint32_t place = 0; place < card_count; place++)
        card_in_place(place);
    return card_in_place(0);
}

static int make_host(void **state)
{
    (void)state;
    card_count = 0;
    return !mkdtemp(strcpy(sysfs, "/tmp/weft-cards-XXXXXX"));
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_host(void **state)
{
    (void)state;
    while (claim_count > 0)
        close(claims[--claim_count]);
    return nftw(sysfs, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static void ranks_dealt_to_sockets_in_turn_share_their_own_sockets_cards_evenly(void **state)
{
    (void)state;
    size_t ranks[CARDS] = {0};
    two_sockets(CARDS);
    for (size_t rank = 0; rank < CPUS; rank++) {
        const size_t socket = rank % 2, cpu = rank / 96 * 96 + socket * 48 + rank % 96 / 2;
        const size_t card = start_rank(cpu, cpu);
        assert_int_equal(card / (CARDS / 2), socket);
        assert_int_equal(card_in_place(CARDS / 2 - 1) / (CARDS / 2), socket);
        ranks[card]++;
    }
    for (size_t card = 0; card < CARDS; card++)
        assert_int_equal(ranks[card], CPUS / CARDS);
}

static void unbound_ranks_take_every_card_and_one_that_ends_frees_its_own(void **state)
{
    (void)state;
    two_sockets(8);
    for (size_t rank = 0; rank < 8; rank++)
        assert_int_equal(start_rank(0, CPUS - 1), rank);
    close(claims[5]);
    claims[5] = -1;
    assert_int_equal(start_rank(0, CPUS - 1), 5);
}

static void a_node_without_a_card_takes_one_of_its_socket(void **state)
{
    (void)state;
    put("0-1,4-5", "devices/system/node/online");
    add_node(0, "0-7", "10 12 32 32");
    add_node(1, "8-15", "12 10 32 32");
    add_node(4, "16-23", "32 32 10 12");
    add_node(5, "24-31", "32 32 12 10");
    add_card("5");
    add_card("0");
    assert_int_equal(start_rank(9, 9), 1);
    assert_int_equal(start_rank(16, 19), 0);
    assert_int_equal(start_rank(8, 17), 1);
}

static void speed_comes_before_nearness(void **state)
{
    (void)state;
    two_sockets(4);
    cards[0].speed = 0;
    cards[1].speed = 25;
    assert_int_equal(start_rank(0, 0), 2);
    assert_int_equal(card_in_place(2), 1);
    assert_int_equal(card_in_place(3), 0);
}

static void cards_of_unknown_place_are_shared_out_too(void **state)
{
    (void)state;
    add_card("-1");
    add_card("");
    cards[card_count++] = (struct card){names[0], .port = 2, .speed = 100};
    for (size_t rank = 0; rank < 6; rank++)
        assert_int_equal(start_rank(0, 0), rank % 3);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, make_host, remove_host)
    const struct CMUnitTest tests[] = {
        CASE(ranks_dealt_to_sockets_in_turn_share_their_own_sockets_cards_evenly),
        CASE(unbound_ranks_take_every_card_and_one_that_ends_frees_its_own),
        CASE(a_node_without_a_card_takes_one_of_its_socket),
        CASE(speed_comes_before_nearness),
        CASE(cards_of_unknown_place_are_shared_out_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
