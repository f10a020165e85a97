/* The provider's table, driven by hand over the mock's cards. */
#include <errno.h>
#include <linux/capability.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "mock.h"
#include "sides.h"

#include <cmocka.h>

enum { MIB = 1 << 20, SIZE = 2 * MIB, RW = PROT_READ | PROT_WRITE };
static uint8_t *source, *target;
static struct side *sender, *receiver;

static uint8_t *map(void *at, int protection)
{
    uint8_t *const memory =
        mmap(at, SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static int start(void **state)
{
    (void)state;
    mock_reset(8);
    source = map(NULL, RW);
    target = map(NULL, RW);
    for (size_t i = 0; i < SIZE; i++)
        source[i] = pattern_at(i);
    return 0;
}

static int finish(void **state)
{
    munmap(source, SIZE);
    munmap(target, SIZE);
    return sides_close(state);
}

/* The sender has the first `count` of cards 0 to 3, and the receiver as many of cards 4 to 7. */
static struct end *open_pair(size_t count)
{
    static const char *const lists[][2] = {[1] = {"mock0_*", "mock4_*"},
                                           [2] = {"mock[01]_*", "mock[45]_*"},
                                           [4] = {"mock[0-3]_*", "mock[4-7]_*"}};
    sender = side_open("verbs_device", lists[count][0]);
    receiver = side_open("verbs_device", lists[count][1]);
    return link_sides(sender, receiver);
}

static struct weft_exposure *expose(const struct end *end, void *base, size_t length,
                                    uint32_t access)
{
    struct weft_exposure *made = NULL;
    assert_int_equal(weft_provider.expose(end->side->self, end->link, base, length, access, &made),
                     0);
    return made;
}

static void withdraw(const struct end *end, struct weft_exposure *exposure)
{
    weft_provider.withdraw(end->side->self, exposure);
}

/* As the core sends a large message. All of it must be in memory when the copy ends. */
static int send_message(struct end *near, size_t length)
{
    struct weft_exposure *const buffer = expose(near + 1, target, length, WEFT_ACCESS_PUT);
    memset(target, 0, length);
    const int error = end_copy(near, source, buffer, true, 0, length);
    assert_true(error || memcmp(target, source, length) == 0);
    withdraw(near + 1, buffer);
    return error;
}

static void send_messages(struct end *near, size_t count, size_t length)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(send_message(near, length), 0);
}

static void await_end(const struct end *end)
{
    while (!end->down)
        step();
}

/* Where the kernel lacks what the cache needs, every message registers. */
static struct end *open_caching_pair(size_t count)
{
    struct end *const near = open_pair(count);
    send_messages(near, 2, SIZE);
    if (sender->registrations > 1)
        skip();
    return near;
}

/* ---- Connecting ---- */

static void hosts_on_a_partitioned_fabric_find_a_partition_in_which_they_can_talk(void **state)
{
    static const uint16_t tables[][2][2] = {
        {{0x7fff, 0x8001}, {0x7fff, 0x8001}},
        {{0x7fff, 0x8001}, {0x8001, 0x7fff}},
        {{0x7fff, 0x8001}, {0xffff}},
        {{0x7fff}, {0x8001, 0xffff}},
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        memcpy(mock_cards[0].pkeys, tables[i][0], sizeof tables[i][0]);
        memcpy(mock_cards[4].pkeys, tables[i][1], sizeof tables[i][1]);
        struct end *const near = open_pair(1);
        assert_int_equal(send_message(near, MIB), 0);
        assert_int_equal(sides_close(state), 0);
    }
}

static uint64_t one_try(const struct mock_card *card)
{
    return UINT64_C(4096) << card->connected.timeout;
}

static void a_try_outlasts_congestion_and_all_of_them_leave_time_to_fail_over(void **state)
{
    (void)state;
    sides_set("verbs_service_level", 9);
    sides_set("peer_timeout", 30 * SECOND);
    open_pair(1);
    assert_true(one_try(&mock_cards[0]) >= SECOND);
    assert_int_equal(mock_cards[0].connected.ah_attr.sl, 9);

    sides_set("peer_timeout", 2 * SECOND);
    link_sides(side_open("verbs_device", "mock1_*"), receiver);
    assert_true(one_try(&mock_cards[1]) * (mock_cards[1].connected.retry_cnt + 1U) < SECOND);

    sides_set("peer_timeout", 3600 * SECOND);
    mock_cards[2].subnet_timeout = 20;
    link_sides(side_open("verbs_device", "mock2_*"), receiver);
    assert_int_equal(mock_cards[2].connected.timeout, 21);
}

/* The core skips the choice that went silent, and takes the next. */
static void the_second_choice_is_the_second_port_even_when_the_first_is_down(void **state)
{
    (void)state;
    struct end *near = open_pair(2);
    const struct weft_route route = {0};
    struct weft_offer offer, answer;
    struct weft_link *link, *far;
    mock_take_down(&mock_cards[0]);
    await_end(near);
    assert_int_equal(near->error, ENETDOWN);
    assert_int_equal(weft_provider.offer(sender->self, &route, 0, &link, &offer), -ENETDOWN);
    assert_non_null(strstr(last_failure, "port 1 is down"));
    assert_int_equal(weft_provider.offer(sender->self, &route, 1, &link, &offer), 0);
    near = end_adopt(sender, link);
    assert_int_equal(weft_provider.answer(receiver->self, &route, &offer, &far, &answer), 0);
    end_adopt(receiver, far);
    assert_int_equal(weft_provider.confirm(sender->self, link, &answer), 0);
    assert_int_equal(send_message(near, MIB), 0);
    assert_int_equal(mock_cards[5].written, MIB);
}

/* What the receiver says to one of the sender's choices. */
static int answer_to(uint32_t choice)
{
    const struct weft_route route = {0};
    struct weft_offer offer, answer;
    struct weft_link *near, *far;
    assert_int_equal(weft_provider.offer(sender->self, &route, choice, &near, &offer), 0);
    const int result = weft_provider.answer(receiver->self, &route, &offer, &far, &answer);
    weft_provider.disconnect(sender->self, near, true);
    if (result == 0)
        end_adopt(receiver, far);
    return result;
}

static void a_dead_port_is_waited_for_once_from_each_port_until_one_changes(void **state)
{
    (void)state;
    sides_set("peer_timeout", 3600 * SECOND);
    mock_cards[4].subnet_timeout = mock_cards[5].subnet_timeout = 24; /* for minutes of retries */
    open_pair(2);
    mock_cards[0].unresolved = true;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(answer_to(0), -EHOSTUNREACH);
        assert_non_null(strstr(last_failure, "timed out"));
        assert_int_equal(mock_cards[0].timeouts, 1);
    }
    assert_int_equal(answer_to(2), -EHOSTUNREACH);
    assert_int_equal(mock_cards[0].timeouts, 2);
    assert_int_equal(answer_to(1), 0);
    assert_int_equal(answer_to(3), 0);

    mock_cards[0].unresolved = false;
    mock_raise(&mock_cards[4].context->verbs.context,
               (struct ibv_async_event){{.port_num = 1}, IBV_EVENT_GID_CHANGE});
    assert_int_equal(answer_to(0), 0);
}

static void a_dead_port_that_is_mended_is_used_again(void **state)
{
    (void)state;
    sides_set("peer_timeout", SECOND);
    open_pair(1);
    mock_cards[0].unresolved = true;
    assert_int_equal(answer_to(0), -EHOSTUNREACH);
    mock_cards[0].unresolved = false;
    while (answer_to(0) != 0)
        step();
    assert_int_equal(send_message(link_sides(sender, receiver), MIB), 0);
}

/* ---- Buffers ---- */

static void a_link_that_ends_gives_back_the_receive_that_it_had_taken(void **state)
{
    (void)state;
    struct end *const near = open_pair(1);
    end_disconnect(near + 1, false);
    await_end(near); /* so that it has nothing more to send, and its next poll is empty */
    mock_cards[0].drains_late = true;
    end_disconnect(near, true);
    for (uint64_t now = clock_now(); mock_cards[0].pairs > 0; now += SECOND / 10)
        weft_provider.progress(sender->self, now);
    assert_int_equal(mock_cards[0].receives_lost, 0);
}

static size_t pinned_by(size_t first, size_t count)
{
    size_t total = 0;
    for (size_t i = first; i < first + count; i++)
        total += mock_cards[i].pinned;
    return total;
}

/* An unmapping returns once its event is read, which is just before the cache hears of it. */
static void await_pinned(size_t cards, size_t bytes)
{
    for (int tries = 0; tries < 30000 && pinned_by(0, cards) != bytes; tries++) {
        step();
        usleep(1000);
    }
    assert_int_equal(pinned_by(0, cards), bytes);
}

/* Returns how often a packet found no receive, while 32 peers each sent 30 to a busy receiver. */
static size_t misses_in_a_burst(struct end *links, size_t count)
{
    const size_t before = mock_cards[0].not_ready;
    receiver->stopped = true;
    for (size_t packet = 0; packet < 30; packet++, step())
        for (size_t i = 0; i < count; i++) {
            struct end *const end = &links[2 * i];
            uint8_t byte = pattern_at(end->sent++);
            assert_int_equal(
                weft_provider.send(sender->self, end->link, &(struct iovec){&byte, 1}, 1, 0), 1);
        }
    receiver->stopped = false;
    weft_provider.arm(receiver->self); /* which reads its events at once */
    for (size_t i = 0; i < count; i++)
        end_carry(&links[2 * i], &links[2 * i + 1], links[2 * i].sent);
    return mock_cards[0].not_ready - before;
}

static void the_receive_queue_grows_to_fit_a_burst_however_many_cards_there_are(void **state)
{
    (void)state;
    enum { PEERS = 32 };
    mock_reset(33);
    receiver = side_open("verbs_device", "mock?_*,mock[12]?_*,mock3[01]_*");
    sender = side_open("verbs_device", "mock32_*");
    assert_in_range(pinned_by(0, 32), 1, 4 * MIB + 4096);
    struct end *const links = link_sides(sender, receiver);
    for (size_t i = 1; i < PEERS; i++)
        link_sides(sender, receiver);
    assert_true(misses_in_a_burst(links, PEERS) > 0);
    misses_in_a_burst(links, PEERS);
    assert_int_equal(misses_in_a_burst(links, PEERS), 0);
    assert_in_range(pinned_by(0, 32), 1, 16 * MIB + 4096);
}

static void a_rank_that_uses_all_of_32_cards_pins_under_48_mib(void **state)
{
    (void)state;
    struct weft_offer offer;
    struct weft_link *link;
    mock_reset(32);
    sender = side_open("verbs_device", "");
    for (uint32_t choice = 0; choice < 32; choice++) {
        assert_int_equal(
            weft_provider.offer(sender->self, &(struct weft_route){0}, choice, &link, &offer), 0);
        end_adopt(sender, link);
        assert_int_equal(mock_cards[choice].pairs, 1);
    }
    assert_in_range(pinned_by(0, 32), 1, 48 * MIB);
}

/* ---- Registration ---- */

static void a_thousand_messages_register_once_at_each_end_with_relaxed_ordering(void **state)
{
    (void)state;
    struct end *const near = open_caching_pair(1);
    send_messages(near, 1000, 128 << 10);
    assert_true(sender->registrations == 1 && receiver->registrations == 1);
    assert_int_equal(mock_cards[4].relaxed_written, mock_cards[4].written);

    const size_t pinned = pinned_by(0, 8);
    map(source, RW);
    map(target, RW);
    await_pinned(8, pinned - 2 * SIZE);
    send_messages(near, 1, SIZE);
    assert_true(sender->registrations == 2 && receiver->registrations == 2);
}

static void a_withdrawn_key_is_dead_although_its_memory_stays_registered(void **state)
{
    (void)state;
    struct end *const near = open_caching_pair(1), *const far = near + 1;
    struct weft_exposure *exposure = expose(far, target, MIB, WEFT_ACCESS_PUT);
    const struct weft_exposure key = *exposure;
    withdraw(far, exposure);
    for (size_t i = 0; i < 300; i++) { /* more than a window has keys */
        exposure = expose(far, target, MIB, WEFT_ACCESS_PUT);
        assert_memory_not_equal(exposure->key, key.key, key.key_length);
        withdraw(far, exposure);
    }
    memset(target, 0, MIB);
    assert_int_equal(end_copy(near, source + 1, &key, true, 0, 8), EACCES);
    assert_true(target[0] == 0 && receiver->registrations == 1);
}

static void messages_in_regions_register_nothing_even_with_no_cache(void **state)
{
    (void)state;
    sides_set("registration_cache", 0);
    struct end *const near = open_pair(1), *const far = near + 1;
    struct weft_exposure *const regions[] = {expose(near, source, SIZE, 0),
                                             expose(far, target, SIZE, 0)};
    send_messages(near, 5, MIB);
    assert_true(sender->registrations == 1 && receiver->registrations == 1);
    withdraw(near, regions[0]);
    withdraw(far, regions[1]);
    send_messages(near, 5, MIB);
    assert_true(sender->registrations == 6 && receiver->registrations == 6);
}

static void a_card_whose_windows_fail_registers_each_receive(void **state)
{
    (void)state;
    struct end *const near = open_caching_pair(1), *const far = near + 1;
    struct weft_exposure *const exposure = expose(far, target, MIB, WEFT_ACCESS_PUT);
    mock_cards[4].fails_binds = true;
    withdraw(far, exposure);
    assert_int_equal(mock_cards[4].windows, 0);
    send_messages(near, 3, MIB);
    assert_true(sender->registrations == 1 && receiver->registrations == 4);

    mock_cards[5].has_no_windows = true;
    struct end *const second = link_sides(sender, side_open("verbs_device", "mock5_*"));
    send_messages(second, 3, MIB);
    assert_int_equal(second[1].side->registrations, 3);
}

static void read_only_memory_is_sent_and_fetched_and_a_region_is_not_relaxed(void **state)
{
    (void)state;
    struct end *const near = open_pair(1), *const far = near + 1;
    assert_int_equal(mprotect(source, SIZE, PROT_READ), 0);
    struct weft_exposure *exposure = expose(near, source, SIZE, WEFT_ACCESS_GET);
    assert_int_equal(end_copy(far, target, exposure, false, 0, SIZE), 0);
    assert_memory_equal(target, source, SIZE);
    withdraw(near, exposure);
    exposure = expose(far, target, SIZE, WEFT_ACCESS_ALL);
    assert_int_equal(end_copy(near, source, exposure, true, 0, SIZE), 0);
    assert_true(mock_cards[4].written == SIZE && mock_cards[4].relaxed_written == 0);
    withdraw(far, exposure);
}

/* Any touch by the CPU would fault. */
static void gpu_memory_is_copied_by_the_card_alone_at_every_size(void **state)
{
    (void)state;
    enum { OFFSET = 4096 + 64, LENGTH = MIB + 1 };
    static const size_t sizes[] = {1, 200, 8192, 100000, LENGTH};
    static const uint32_t accesses[] = {0, WEFT_ACCESS_PUT, WEFT_ACCESS_ALL};
    struct end *const near = open_pair(2), *const far = near + 1;
    struct weft_exposure *gpu, *const host = expose(far, target, SIZE, WEFT_ACCESS_ALL);
    uint8_t *const reserved = map(NULL, PROT_NONE), *const base = reserved + 64;
    const int dmabuf = memfd_create("gpu", MFD_CLOEXEC);
    assert_int_equal(ftruncate(dmabuf, SIZE), 0);
    uint8_t *const truth = mmap(NULL, SIZE, RW, MAP_SHARED, dmabuf, 0);
    assert_int_equal(
        weft_provider.expose_dmabuf(sender->self, near->link, base, LENGTH, 0, -1, OFFSET, &gpu),
        -EBADF);
    for (size_t i = 0; i < 3 * 5; i++) {
        const size_t size = sizes[i % 5];
        assert_int_equal(weft_provider.expose_dmabuf(sender->self, near->link, base, LENGTH,
                                                     accesses[i / 5], dmabuf, OFFSET, &gpu),
                         0);
        memcpy(target, source + i, size);
        assert_int_equal(end_copy(near, base, host, false, 0, size), 0);
        assert_memory_equal(truth + OFFSET, source + i, size);
        memset(target, 0, size);
        assert_int_equal(end_copy(near, base, host, true, 0, size), 0);
        end_carry(near, far, near->sent + 1);
        assert_memory_equal(target, source + i, size);
        if (accesses[i / 5]) {
            assert_int_equal(end_copy(far, source + 100, gpu, true, 0, size), 0);
            end_carry(far, near, far->sent + 1);
            assert_memory_equal(truth + OFFSET, source + 100, size);
        }
        withdraw(near, gpu);
    }
    withdraw(far, host);
    munmap(reserved, SIZE);
    munmap(truth, SIZE);
    close(dmabuf);
}

/* ---- Striping ---- */

/* Returns how many of the receiver's cards had an equal share of one more message. */
static size_t count_stripes(struct end *near)
{
    size_t count = 0, most = 0;
    send_messages(near, 3, SIZE);
    for (size_t i = 0; i < 20; i++) /* the rails' messages and probes */
        step();
    for (size_t i = 4; i < 8; i++)
        mock_cards[i].written = 0;
    send_messages(near, 1, SIZE);
    for (size_t i = 4; i < 8; i++) {
        count += mock_cards[i].written > 0;
        most = most > mock_cards[i].written ? most : mock_cards[i].written;
    }
    assert_true(most <= SIZE / count + 4096);
    return count;
}

static void large_copies_stripe_over_four_ports_and_small_ones_open_none(void **state)
{
    (void)state;
    struct end *const near = open_caching_pair(4), *const far = near + 1;
    send_messages(near, 40, 256 << 10);
    assert_int_equal(mock_cards[1].pairs, 0);
    assert_int_equal(count_stripes(near), 4);
    assert_true(sender->registrations == 4 && receiver->registrations == 4);
    assert_int_equal(pinned_by(1, 3), 3 * (SIZE + 4096));

    struct weft_exposure *const region = expose(near, source, SIZE, WEFT_ACCESS_ALL);
    memset(target, 0, SIZE);
    assert_int_equal(end_copy(far, target, region, false, 1, SIZE - 1), 0);
    assert_memory_equal(target, source + 1, SIZE - 1);
    assert_string_equal(last_warning, "");

    /* The further rails are fenced too. */
    end_disconnect(near, false);
    memset(target, 0, SIZE);
    assert_int_not_equal(end_copy(far, target, region, true, 0, SIZE) | far->down, 0);
    withdraw(near, region);
    for (size_t i = 0; i < SIZE; i += 1000)
        assert_int_equal(source[i], pattern_at(i));
}

static void one_long_copy_opens_the_rails_and_goes_on_over_them(void **state)
{
    (void)state;
    enum { LONG = 24 * MIB };
    uint8_t *const from = calloc(2, LONG), *const to = from + LONG;
    struct end *const near = open_pair(2), *const far = near + 1;
    struct weft_exposure *const regions[] = {expose(near, from, LONG, 0),
                                             expose(far, to, LONG, WEFT_ACCESS_ALL)};
    for (size_t i = 0; i < LONG; i += 1000)
        from[i] = pattern_at(i);
    assert_int_equal(end_copy(near, from, regions[1], true, 0, LONG), 0);
    end_carry(near, far, 1);
    assert_true(memcmp(from, to, LONG) == 0 && mock_cards[5].written >= MIB);
    withdraw(near, regions[0]);
    withdraw(far, regions[1]);
    free(from);
}

static void max_rails_bounds_the_further_ports(void **state)
{
    for (uint64_t rails = 0; rails < 3; rails++) {
        sides_set("max_rails", rails);
        assert_int_equal(count_stripes(open_caching_pair(4)), 1 + rails);
        assert_int_equal(sides_close(state), 0);
    }
}

static void a_further_rail_that_fails_resets_its_link_and_the_next_does_without_it(void **state)
{
    (void)state;
    struct end *near = open_caching_pair(4);
    assert_int_equal(count_stripes(near), 4);
    mock_cards[6].cut = true;
    assert_int_equal(send_message(near, SIZE), ECONNRESET); /* a silence would blame the first */
    assert_non_null(strstr(last_failure, "to LID 7"));
    assert_non_null(strstr(last_warning, "does not stripe over mock2"));
    end_disconnect(near, true);
    near = link_sides(sender, receiver);
    assert_int_equal(count_stripes(near), 3);
}

static void both_sides_may_open_the_rails_at_once(void **state)
{
    (void)state;
    struct end *const near = open_pair(4), *const far = near + 1;
    struct weft_exposure *const regions[] = {
        expose(far, target, SIZE, WEFT_ACCESS_ALL), expose(near, source, SIZE, WEFT_ACCESS_ALL),
        expose(near, source, SIZE, 0), expose(far, target, SIZE, 0)};
    for (size_t i = 0; i < 2 * 4; i++) {
        const struct end *const end = near + i % 2;
        const struct weft_copy copy = {
            i % 2 ? target : source,    SIZE, i % 2 == 0, regions[i % 2]->key,
            regions[i % 2]->key_length, 0,    i / 2};
        assert_int_equal(weft_provider.copy(end->side->self, end->link, &copy), 0);
    }
    while (near->copies + far->copies < 2 * 4)
        step();
    assert_int_equal(count_stripes(near), 4);
    for (size_t i = 0; i < 4; i++)
        withdraw(i % 3 ? near : far, regions[i]);
}

/* The kernel charges each card's registration. This gives up the right to exceed the limit, so it
 * is the last test. */
static void striped_buffers_in_the_cache_keep_to_half_of_the_limit_on_locked_memory(void **state)
{
    (void)state;
    enum { LIMIT = 8 * MIB };
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) != 0)
        skip();
    assert_int_equal(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){0}), 0);
    struct end *const near = open_caching_pair(4);
    const size_t stripes = count_stripes(near), pinned = pinned_by(0, 4);
    map(source, RW);
    await_pinned(4, pinned - LIMIT / 2);
    assert_true(stripes == 2 && sender->registrations == 2);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)
    const struct CMUnitTest tests[] = {
        CASE(hosts_on_a_partitioned_fabric_find_a_partition_in_which_they_can_talk),
        CASE(a_try_outlasts_congestion_and_all_of_them_leave_time_to_fail_over),
        CASE(the_second_choice_is_the_second_port_even_when_the_first_is_down),
        CASE(a_dead_port_is_waited_for_once_from_each_port_until_one_changes),
        CASE(a_dead_port_that_is_mended_is_used_again),
        CASE(a_link_that_ends_gives_back_the_receive_that_it_had_taken),
        CASE(the_receive_queue_grows_to_fit_a_burst_however_many_cards_there_are),
        CASE(a_rank_that_uses_all_of_32_cards_pins_under_48_mib),
        CASE(a_thousand_messages_register_once_at_each_end_with_relaxed_ordering),
        CASE(a_withdrawn_key_is_dead_although_its_memory_stays_registered),
        CASE(messages_in_regions_register_nothing_even_with_no_cache),
        CASE(a_card_whose_windows_fail_registers_each_receive),
        CASE(read_only_memory_is_sent_and_fetched_and_a_region_is_not_relaxed),
        CASE(gpu_memory_is_copied_by_the_card_alone_at_every_size),
        CASE(large_copies_stripe_over_four_ports_and_small_ones_open_none),
        CASE(one_long_copy_opens_the_rails_and_goes_on_over_them),
        CASE(max_rails_bounds_the_further_ports),
        CASE(a_further_rail_that_fails_resets_its_link_and_the_next_does_without_it),
        CASE(both_sides_may_open_the_rails_at_once),
        CASE(striped_buffers_in_the_cache_keep_to_half_of_the_limit_on_locked_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
