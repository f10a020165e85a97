/* Striping, the cache of registrations and a GPU's memory, driven by hand over the mock of EFA. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/fi_domain.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "sides.h"

enum { LONG = 4 << 20, SHORT = 64 << 10, BOTH = WEFT_ACCESS_GET | WEFT_ACCESS_PUT };

static uint8_t *near, *far;
static char faults[] = "/tmp/weft-efa-faults-XXXXXX";
static int faults_folder;

static uint8_t *map_at(void *address, int protection)
{
    uint8_t *const memory = mmap(address, LONG, protection,
                                 MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

static void fill(uint8_t *memory, size_t length)
{
    static size_t serial;
    serial++;
    for (size_t i = 0; i < length; i++)
        memory[i] = pattern_at(i + serial);
}

static struct end *open_pair(const char *card, const char *fabric)
{
    setenv("EFA_MOCK", card, 1);
    struct side *const one = side_open("ofi_fabric", fabric);
    return link_sides(one, side_open("ofi_fabric", fabric));
}

static struct weft_exposure *expose(const struct end *end, void *base, uint32_t access)
{
    struct weft_exposure *exposure;
    assert_int_equal(
        weft_provider.expose(end->side->self, end->link, base, LONG, access, &exposure), 0);
    return exposure;
}

static void copy_checked(struct end *end, const struct weft_exposure *key, bool write,
                         size_t length)
{
    fill(write ? near : far, length);
    assert_int_equal(end_copy(end, near, key, write, 0, length), 0);
    assert_int_equal(memcmp(near, far, length), 0);
}

static const char *route_of(const struct end *end)
{
    static char text[128];
    weft_provider.describe(end->side->self, end->link, text, sizeof text);
    return text;
}

/* ---- Striping ---- */

/* Fails or mends that of the two cards which does not carry the end's packets. */
static void set_further_card(const struct end *end, bool dead)
{
    char name[16];
    snprintf(name, sizeof name, "mock%d", (strstr(route_of(end), "mock")[4] - '0' + 1) % 2);
    if (dead)
        assert_int_equal(close(openat(faults_folder, name, O_CREAT | O_WRONLY | O_CLOEXEC, 0600)),
                         0);
    else
        assert_int_equal(unlinkat(faults_folder, name, 0), 0);
}

/* Both ends are of one side, so that each rail has one card. */
static struct end *open_loop(const char *fabric)
{
    setenv("EFA_MOCK", "read write two", 1);
    struct side *const side = side_open("ofi_fabric", fabric);
    return link_sides(side, side);
}

static void a_dead_card_gets_no_data(void **state)
{
    (void)state;
    struct end *const pair = open_loop("efa");
    struct weft_exposure *const key = expose(&pair[1], far, BOTH);
    assert_non_null(strstr(route_of(pair), "copying on 2 cards"));
    set_further_card(pair, true);
    do
        copy_checked(pair, key, true, LONG);
    while (strstr(route_of(pair), "copying on"));
    copy_checked(pair, key, false, LONG);
    set_further_card(pair, false);
    weft_provider.withdraw(pair[1].side->self, key);
}

static void a_card_that_dies_costs_one_read_or_the_link_of_a_write(void **state)
{
    for (int write = 0; write <= 1; write++) {
        struct end *const pair = open_loop("efa-direct");
        struct weft_exposure *const key = expose(&pair[1], far, BOTH);
        /* The further card takes data once a wrong key for it makes a copy fail. */
        struct weft_exposure damaged = *key;
        damaged.key[damaged.key_length - 1] ^= 1;
        while (end_copy(pair, near, &damaged, write, 0, LONG) == 0)
            continue;
        copy_checked(pair, key, write, LONG);
        set_further_card(pair, true);
        assert_int_equal(end_copy(pair, near, key, write, 0, LONG), write ? ECONNRESET : ETIMEDOUT);
        assert_int_equal(pair->down, write);
        if (!write)
            copy_checked(pair, key, true, LONG);
        set_further_card(pair, false);
        weft_provider.withdraw(pair[1].side->self, key);
        assert_int_equal(sides_close(state), 0);
    }
}

/* ---- Registrations ---- */

static void a_thousand_copies_register_once_until_the_memory_is_replaced(void **state)
{
    (void)state;
    struct end *const pair = open_pair("read write", "");
    struct weft_exposure *const key = expose(&pair[1], far, BOTH);
    for (int i = 0; i < 1000; i++)
        copy_checked(pair, key, i % 2, SHORT / 4);
    assert_int_equal(pair[0].side->registrations, 1);
    assert_int_equal(pair[1].side->registrations, 1);
    assert_int_equal(munmap(near, LONG), 0);
    map_at(near, PROT_READ | PROT_WRITE);
    copy_checked(pair, key, true, SHORT / 4);
    assert_int_equal(pair[0].side->registrations, 2);
    weft_provider.withdraw(pair[1].side->self, key);
}

static void copies_use_a_local_exposure(void **state)
{
    (void)state;
    struct end *const pair = open_pair("read write", "");
    struct weft_exposure *const key = expose(&pair[1], far, BOTH), *const own =
                                                                       expose(pair, near, 0);
    copy_checked(pair, key, true, SHORT);
    copy_checked(pair, key, false, LONG);
    assert_int_equal(pair->side->registrations, 1);
    weft_provider.withdraw(pair[0].side->self, own);
    weft_provider.withdraw(pair[1].side->self, key);
}

/* Tries to read `memory` with each key that the mock can have made so far. */
static bool is_open_to(struct end *end, const struct weft_exposure *known, const void *memory)
{
    enum { KEY_AT = 16, KEYS = 200, KEY_STEP = 16 };
    struct weft_exposure guess = *known;
    uint8_t found[8];
    memcpy(guess.key, &(uint64_t){htole64((uintptr_t)memory)}, sizeof(uint64_t));
    for (uint32_t key = 0; key < KEYS * KEY_STEP; key += KEY_STEP) {
        memcpy(guess.key + KEY_AT, &(uint32_t){htole32(key)}, sizeof key);
        if (end_copy(end, found, &guess, false, 0, sizeof found) == 0)
            return true;
    }
    return false;
}

static void the_buffer_of_a_finished_copy_is_closed_to_the_fabric(void **state)
{
    for (int lavish = 0; lavish <= 1; lavish++) {
        struct end *const pair = open_pair(lavish ? "read write lavish" : "read write", "");
        struct weft_exposure *const key = expose(&pair[1], far, BOTH);
        copy_checked(pair, key, true, SHORT);
        copy_checked(pair, key, false, SHORT);
        struct weft_exposure *const own = expose(pair, near, 0);
        copy_checked(pair, key, false, SHORT);
        assert_int_equal(pair->side->registrations, lavish ? 3 : 2);
        assert_false(is_open_to(&pair[1], key, near));
        assert_true(is_open_to(&pair[0], key, far));
        weft_provider.withdraw(pair[0].side->self, own);
        weft_provider.withdraw(pair[1].side->self, key);
        assert_int_equal(sides_close(state), 0);
    }
}

static void a_copy_fails_cleanly_if_an_ended_link_has_revoked_its_registration(void **state)
{
    (void)state;
    struct end *const pair = open_pair("read write", "");
    struct end *const other = link_sides(pair[0].side, pair[1].side);
    struct weft_exposure *const key = expose(&pair[1], far, BOTH);
    copy_checked(pair, key, false, LONG);
    /* The other link's copy waits for its probe, and so has posted nothing. */
    const struct weft_copy request = {near, LONG, false, key->key, key->key_length};
    assert_int_equal(weft_provider.copy(pair->side->self, pair->link, &request), 0);
    assert_int_equal(weft_provider.copy(pair->side->self, other->link, &request), 0);
    end_disconnect(pair, true);
    while (other->copies == 0)
        step();
    assert_int_equal(other->copy_error, ECANCELED);
    copy_checked(other, key, false, LONG);
    weft_provider.withdraw(pair[1].side->self, key);
}

/* ---- A GPU's memory ---- */

/* The CPU faults at `address`, and the test looks through `contents`. */
struct gpu_buffer {
    uint8_t *address, *contents;
    struct weft_exposure *exposure;
};

static int expose_gpu(const struct end *end, uint32_t access, struct gpu_buffer *buffer)
{
    const int file = memfd_create("gpu", MFD_CLOEXEC);
    assert_int_equal(ftruncate(file, SHORT + LONG), 0);
    buffer->address = map_at(NULL, PROT_NONE);
    buffer->contents = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_SHARED, file, SHORT);
    const int result = weft_provider.expose_dmabuf(end->side->self, end->link, buffer->address,
                                                   LONG, access, file, SHORT, &buffer->exposure);
    close(file);
    return result;
}

static void a_card_that_cannot_reach_a_gpu_says_so(void **state)
{
    (void)state;
    struct gpu_buffer buffer;
    assert_int_equal(expose_gpu(open_pair("read write", ""), BOTH, &buffer), -EOPNOTSUPP);
}

#ifdef FI_MR_DMABUF
static void copy_between_gpus(const char *card)
{
    struct end *const pair = open_pair(card, "");
    struct gpu_buffer own, peers;
    assert_int_equal(expose_gpu(&pair[0], 0, &own), 0);
    assert_int_equal(expose_gpu(&pair[1], BOTH, &peers), 0);
    for (size_t length = 2; length < LONG; length = length * 8 + 1) {
        for (int write = 0; write <= 1; write++) {
            fill(write ? own.contents + 3 : peers.contents + 5, length);
            assert_int_equal(end_copy(pair, own.address + 3, peers.exposure, write, 5, length), 0);
            assert_int_equal(memcmp(own.contents + 3, peers.contents + 5, length), 0);
        }
    }
    const struct weft_exposure key = *peers.exposure;
    weft_provider.withdraw(pair[1].side->self, peers.exposure);
    assert_int_equal(end_copy(pair, own.address, &key, true, 0, LONG), EINVAL);
    weft_provider.withdraw(pair[0].side->self, own.exposure);
}

static void only_the_cards_touch_the_memory_of_a_gpu(void **state)
{
    copy_between_gpus("read write two gpu");
    assert_int_equal(sides_close(state), 0);
    copy_between_gpus("read write two gpu lavish");
}

static void a_gpu_buffer_of_a_finished_copy_is_closed_to_the_fabric(void **state)
{
    (void)state;
    struct end *const pair = open_pair("read write gpu lavish", "");
    struct weft_exposure *const key = expose(&pair[1], far, BOTH);
    struct gpu_buffer own;
    assert_int_equal(expose_gpu(pair, 0, &own), 0);
    fill(far, SHORT);
    assert_int_equal(end_copy(pair, own.address, key, false, 0, SHORT), 0);
    assert_memory_equal(own.contents, far, SHORT);
    assert_false(is_open_to(&pair[1], key, own.address));
    weft_provider.withdraw(pair[0].side->self, own.exposure);
    weft_provider.withdraw(pair[1].side->self, key);
}
#endif

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, sides_close)
    const struct CMUnitTest tests[] = {
        CASE(a_dead_card_gets_no_data),
        CASE(a_card_that_dies_costs_one_read_or_the_link_of_a_write),
        CASE(a_thousand_copies_register_once_until_the_memory_is_replaced),
        CASE(copies_use_a_local_exposure),
        CASE(the_buffer_of_a_finished_copy_is_closed_to_the_fabric),
        CASE(a_copy_fails_cleanly_if_an_ended_link_has_revoked_its_registration),
        CASE(a_card_that_cannot_reach_a_gpu_says_so),
#ifdef FI_MR_DMABUF
        CASE(only_the_cards_touch_the_memory_of_a_gpu),
        CASE(a_gpu_buffer_of_a_finished_copy_is_closed_to_the_fabric),
#endif
    };
    near = map_at(NULL, PROT_READ | PROT_WRITE);
    far = map_at(NULL, PROT_READ | PROT_WRITE);
    if (!mkdtemp(faults))
        return 1;
    faults_folder = open(faults, O_DIRECTORY | O_CLOEXEC);
    setenv("EFA_MOCK_FAULTS", faults, 1);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return rmdir(faults) != 0 || failed;
}
