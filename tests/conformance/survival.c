/* Overload, scarce descriptors, restarts and forks, between real processes. See --help. */
#include "harness.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

/* ---- Memory ---- */

enum { FLOOD_SIZE = 4 * KIB, FLOOD_WINDOW = 32, FLOOD_EACH = 4096 };

/* Each message has a get beside it, whose reply the receiver must keep for replay. */
static void flood(weft_key key)
{
    static uint8_t messages[FLOOD_WINDOW][FLOOD_SIZE], gotten[FLOOD_WINDOW][FLOOD_SIZE];
    for (size_t first = 0; first < FLOOD_EACH; first += FLOOD_WINDOW) {
        struct op *ops[FLOOD_WINDOW];
        for (size_t i = 0; i < FLOOD_WINDOW; i++) {
            pattern_fill(messages[i], FLOOD_SIZE, seed_of(first + i, FLOOD_SIZE));
            CHECK_OK(
                weft_isend(ep, 0, 0, first + i, messages[i], FLOOD_SIZE, NULL, ops[i] = op_new()));
            CHECK_OK(weft_get(ep, 0, key, 0, gotten[i], FLOOD_SIZE, OPTIONS(WEFT_QUIET), NULL));
        }
        CHECK_OK(weft_flush(ep, 0));
        for (size_t i = 0; i < FLOOD_WINDOW; i++) {
            finish(ops[i], WEFT_EVENT_SEND, WEFT_OK);
            pattern_check(gotten[i], FLOOD_SIZE, 1);
        }
    }
}

/* 128 MiB are offered, and as much is fetched. The cap is that of docs/faults.md for this load. */
static void eight_senders_flooding_a_slow_receiver_stay_under_its_cap(void)
{
    const size_t waiting = 2 * (2 * MIB + 8 * (2 * (32 * KIB))), rts_bytes = 8 * KIB * FLOOD_WINDOW;
    const size_t replay = 8 * (8 * (size_t)FLOOD_WINDOW * FLOOD_SIZE);
    if (me != 0) {
        flood(hear_number(0));
        return;
    }
    weft_key key;
    uint8_t *region = pattern_new(FLOOD_SIZE, 1);
    const uint64_t idle = counter(ep, "memory");
    uint64_t most = 0;
    CHECK_OK(weft_register(ep, region, FLOOD_SIZE, WEFT_ACCESS_GET, NULL, &key));
    for (weft_peer peer = 1; peer < ranks; peer++)
        tell_number(peer, key);
    UNTIL(counter(ep, "memory") > idle + MIB, poll_events(1));
    for (size_t i = 0; i < FLOOD_EACH; i++) {
        if (i % 64 == 0) {
            poll_for(i ? 2 : 200);
            const uint64_t used = counter(ep, "memory") - idle;
            most = used > most ? used : most;
        }
        for (weft_peer peer = 1; peer < ranks; peer++)
            recv_checked(peer, 0, i, FLOOD_SIZE);
    }
    printf("# at most %" PRIu64 " KiB, of %zu\n", most / KIB, (waiting + rts_bytes + replay) / KIB);
    (void)fflush(stdout);
    CHECK_LE(most, waiting + rts_bytes + replay);
    CHECK_OK(weft_deregister(ep, key));
    free(region);
}

/* ---- Descriptors ---- */

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = count;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

/* Returns how many it got. */
static size_t take_descriptors(int *taken, size_t most)
{
    size_t count = 0;
    while (count < most && (taken[count] = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    return count;
}

static void give_descriptors(const int *taken, size_t count)
{
    while (count > 0)
        close(taken[--count]);
}

enum { LIMIT = 64, CROWD = 80, ROUNDS = 3 };

static void be_a_crowd(void)
{
    weft_endpoint *crowd[CROWD];
    char address[WEFT_ADDRESS_MAX];
    uint64_t word;
    for (size_t i = 0; i < CROWD; i++) {
        crowd[i] = open_endpoint("spin=0");
        CHECK_OK(weft_address(crowd[i], address));
        tell(0, address);
    }
    for (size_t turn = 0; turn < (size_t)ROUNDS * CROWD; turn++) {
        CHECK_OK(weft_recv(crowd[turn % CROWD], WEFT_ANY_PEER, 0, turn, &word, sizeof word, NULL));
        CHECK_EQ(word, turn);
        CHECK_OK(weft_send(crowd[turn % CROWD], 0, 0, turn, &word, sizeof word));
    }
    hear(0);
    for (size_t i = 0; i < CROWD; i++)
        CHECK_OK(weft_close(crowd[i]));
}

static void more_peers_than_descriptors_leave_some_to_the_program(void)
{
    enum { LEFT = 8 };
    weft_peer peer;
    int taken[LEFT];
    if (me == 1) {
        be_a_crowd();
        return;
    }
    limit_descriptors(LIMIT);
    weft_endpoint *endpoint = open_endpoint("spin=0");
    for (size_t i = 0; i < CROWD; i++)
        CHECK_OK(weft_peer_add(endpoint, hear(1), &peer));
    for (uint64_t turn = 0, word; turn < (uint64_t)ROUNDS * CROWD; turn++) {
        CHECK_OK(weft_send(endpoint, turn % CROWD, 0, turn, &turn, sizeof turn));
        CHECK_OK(weft_recv(endpoint, turn % CROWD, 0, turn, &word, sizeof word, NULL));
        CHECK_EQ(word, turn);
        CHECK_EQ(take_descriptors(taken, LEFT), LEFT);
        give_descriptors(taken, LEFT);
    }
    CHECK_TEXT(report_of(endpoint, 0).provider, "tcp");
    CHECK_LE(CROWD, counter(endpoint, "evictions"));
    CHECK_OK(weft_close(endpoint));
    tell(1, "closed");
}

static int64_t processor_ms(void)
{
    return (int64_t)clock() * 1000 / CLOCKS_PER_SEC;
}

static void a_failing_accept_does_not_spin_and_costs_no_links_for_good(void)
{
    int taken[LIMIT];
    if (me != 0) {
        hear(0);
        send_checked(0, 0, me, 100);
        return;
    }
    limit_descriptors(LIMIT);
    const size_t count = take_descriptors(taken, LIMIT);
    tell(1, "connect");
    UNTIL(counter(ep, "link_limit") == 2, poll_events(10));
    const int64_t before = processor_ms();
    poll_for(400);
    CHECK_LE(processor_ms() - before, 40);
    CHECK_EQ(counter(ep, "accepts"), 0);
    give_descriptors(taken, count);
    recv_checked(1, 0, 1, 100);
    for (weft_peer peer = 2; peer < ranks; peer++) {
        poll_for(150);
        tell(peer, "connect");
        take_event(WEFT_EVENT_PEER_JOINED, peer);
        recv_checked(peer, 0, peer, 100);
    }
    UNTIL(counter(ep, "link_limit") > 16, poll_events(10));
}

/* ---- Restarts and forks ---- */

static void restart_in_place(unsigned port)
{
    char address[WEFT_ADDRESS_MAX];
    uint8_t byte;
    weft_event event;
    weft_endpoint *heir = open_endpoint("ports=%u log=off", port);
    CHECK_OK(weft_address(heir, address));
    tell(0, address);
    CHECK_OK(weft_recv(heir, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, &byte, 1, &event));
    CHECK(event.tag == 2 && byte == 'n');
    CHECK(counter(heir, "strays") > 0 && counter(heir, "peers") == 1);
    CHECK_EQ(weft_probe(heir, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, 0, &event), 0);
    CHECK_OK(weft_close(heir));
}

/* Rank 0 has no progress thread, so it learns of the death only once the port answers again. */
static void a_killed_process_restarted_on_its_port_is_a_new_peer(void)
{
    weft_peer heir;
    if (me == 2) {
        const unsigned port = (unsigned)hear_number(1);
        await_death(1);
        restart_in_place(port);
        exchange_with(0);
        return;
    }
    exchange_with(other);
    if (me == 1) {
        hear(0);
        tell_number(2, port_of(ep));
        die();
    }
    struct op *unread = start_send(1, 0, 1, MIB, NULL);
    tell(1, "die");
    CHECK_OK(weft_peer_add(ep, hear(2), &heir));
    CHECK_EQ(heir, ranks);
    finish_lost(unread, 1);
    CHECK_TEXT(unread->error, "its process has ended");
    CHECK_OK(weft_send(ep, heir, 0, 2, "n", 1));
    take_event(WEFT_EVENT_PEER_LEFT, heir);
    exchange_with(2);
}

static void forks_in_the_midst_of_transfers_change_nothing(void)
{
    unsigned forks = 0;
    exchange_with(other);
    for (size_t round = 0; round < 4; round++) {
        struct op *send = start_send(other, 0, round, 8 * MIB, NULL);
        struct op *receive = start_recv(other, 0, round, 8 * MIB, NULL);
        for (size_t i = 0; i < 8 && !(send->done && receive->done); i++, forks++) {
            int status;
            const pid_t child = fork();
            if (child == 0)
                _exit(0);
            CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
            poll_events(0);
        }
        finish_send(send);
        finish_recv(receive, other, round, 8 * MIB);
    }
    CHECK_LE(4, forks);
    CHECK_EQ(report_of(ep, other).epoch, 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(eight_senders_flooding_a_slow_receiver_stay_under_its_cap, 9, .settings = "spin=0",
             .only = {"eager_memory=2MiB"}),
        CASE(more_peers_than_descriptors_leave_some_to_the_program, 2, CASE_BARE),
        CASE(a_failing_accept_does_not_spin_and_costs_no_links_for_good, 5, .settings = "spin=0"),
        CASE(a_killed_process_restarted_on_its_port_is_a_new_peer, 3, CASE_MORTAL, "log=off",
             {"keeper=off"}),
        CASE(forks_in_the_midst_of_transfers_change_nothing, 2),
        {0},
    };
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
