/* What only a provider with RDMA can do, forking, and cut cables, through the public interface.
 * It runs only in rdma-vm, whose links it cuts. */
#include "cases.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static bool is_stopped(pid_t pid)
{
    char path[64], text[512] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *const file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strstr(text, ") T ");
}

static void a_put_and_a_get_complete_while_the_target_is_stopped(void)
{
    static const size_t sizes[] = {8, 20000, 2 * MIB};
    struct region region = region_share(2 * MIB, WEFT_ACCESS_ALL);
    if (me == 1) {
        tell_number(0, (uint64_t)getpid());
    } else {
        const pid_t target = (pid_t)hear_number(1);
        /* The first use fetches the key, which takes the target's help. */
        finish_put(start_put(1, region.key, 0, MIB, NULL));
        finish_get(start_get(1, region.key, 0, MIB), MIB);
        CHECK_EQ(kill(target, SIGSTOP), 0);
        UNTIL(is_stopped(target), sleep_ms(1));
        for (size_t i = 0; i < COUNT(sizes); i++) {
            finish_put(start_put(1, region.key, 0, sizes[i], NULL));
            finish_get(start_get(1, region.key, 0, sizes[i]), sizes[i]);
        }
        CHECK(is_stopped(target));
        CHECK_EQ(kill(target, SIGCONT), 0);
    }
    meet_polling();
    if (me == 1)
        pattern_check(region.base, 2 * MIB, 2 * MIB);
    region_end(&region);
}

static pid_t start_child(void)
{
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        sleep_ms(patience_ms());
        _exit(0);
    }
    return child;
}

static void end_child(pid_t child)
{
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

/* Writing to a page that a child shares moves it, unless the NIC's hold on it is respected. */
static void registered_memory_survives_a_fork(void)
{
    struct region region = region_share(MIB, WEFT_ACCESS_PUT);
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB / 2, NULL));
    meet_polling();
    const pid_t child = start_child();
    if (me == 1)
        memset(region.base, BLANK, MIB);
    meet_polling();
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB, NULL));
    meet_polling();
    if (me == 1)
        pattern_check(region.base, MIB, MIB);
    end_child(child);
    exchange_with(other);
    region_end(&region);
}

/* ---- Registration ---- */

static uint8_t *map(void *at, size_t length)
{
    uint8_t *const memory = mmap(at, length, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static uint64_t registrations(void)
{
    weft_counts counts = WEFT_COUNTS_INIT;
    CHECK_OK(weft_counters(ep, WEFT_ANY_PEER, &counts));
    return counts.registrations;
}

/* From rank 0's buffer to rank 1's, with new bytes each time. */
static void pass(uint8_t *buffer, size_t length, const weft_options *options)
{
    static uint64_t seed;
    struct op *const op = op_new();
    op->length = length;
    seed++;
    if (me == 0) {
        pattern_fill(buffer, length, seed);
        CHECK_OK(weft_isend(ep, 1, 0, 0, buffer, length, options, op));
        finish(op, WEFT_EVENT_SEND, WEFT_OK);
    } else {
        CHECK_OK(weft_irecv(ep, 0, 0, 0, buffer, length, options, op));
        finish(op, WEFT_EVENT_RECV, WEFT_OK);
        pattern_check(buffer, length, seed);
    }
}

static void a_thousand_sends_from_one_buffer_register_once(void)
{
    uint8_t *const buffer = map(NULL, 128 * KIB);
    for (size_t i = 0; i < 1000; i++)
        pass(buffer, 128 * KIB, NULL);
    CHECK_EQ(registrations(), 1);
}

/* A stale registration would send the old pages' bytes, or receive into them. */
static void new_pages_at_the_same_address_are_sent_and_received(void)
{
    const size_t length = 128 * KIB;
    uint8_t *const buffer = map(NULL, length);
    for (size_t change = 1; change <= 5; change++) {
        pass(buffer, length, NULL);
        pass(buffer, length, NULL);
        CHECK_EQ(registrations(), change);
        if (change == 1)
            CHECK_EQ(munmap(buffer, length), 0);
        if (change <= 2)
            map(buffer, length);
        if (change == 3)
            CHECK_EQ(madvise(buffer, length, MADV_DONTNEED), 0);
        if (change == 4)
            CHECK(mremap(map(NULL, length), length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
                         buffer) == buffer);
    }
    const pid_t child = start_child();
    pass(buffer, length, NULL);
    CHECK_EQ(registrations(), 5);
    end_child(child);
}

static void messages_in_a_region_register_once_with_no_cache(void)
{
    uint8_t *const buffer = map(NULL, MIB);
    weft_key key;
    CHECK_OK(weft_register(ep, buffer, MIB, 0, NULL, &key));
    for (size_t i = 0; i < 4; i++)
        pass(buffer + i * 200 * KIB, 128 * KIB, OPTIONS(.region = key));
    CHECK_EQ(registrations(), 1);
    CHECK_OK(weft_deregister(ep, key));
}

/* ---- Cut cables ---- */

static void run(const char *command)
{
    CHECK_EQ(system(command), 0); /* NOLINT(cert-env33-c): a constant */
}

/* Rank 0 says in each round whether it was the last. */
static void work_until_rank_0_is_on(const struct region *region, const char *provider,
                                    const char *path)
{
    for (bool there = false; !there;) {
        const weft_peer_report report = report_of(ep, other);
        struct op *const large = start_recv(other, 1, 1, 200000, NULL);
        if (me == 0) {
            finish_put(start_put(1, region->key, 0, region->length, NULL));
            finish_get(start_get(1, region->key, 0, region->length), region->length);
        }
        send_checked(other, 1, 1, 200000);
        finish_recv(large, other, 1, 200000);
        there = strcmp(report.provider, provider) == 0 && strstr(report.path, path);
        if (me == 0)
            tell(1, there ? "yes" : "");
        else
            there = *hear_polling(0);
    }
}

/* The port stays up, so only silence tells of the cut. */
static void cut_and_mend(const char *provider, const char *path)
{
    struct region region = region_share(20000, WEFT_ACCESS_ALL);
    work_until_rank_0_is_on(&region, "verbs", "rxe0 port 1 to 10.78.0.2");
    if (me == 0)
        run("tc qdisc add dev to-eth1 root netem loss 100%");
    work_until_rank_0_is_on(&region, provider, path);
    if (me == 0)
        run("tc -s qdisc show dev to-eth1 | grep -q 'dropped [1-9]' && "
            "tc qdisc del dev to-eth1 root");
    work_until_rank_0_is_on(&region, "verbs", "rxe0 port 1 to 10.78.0.2");
    region_end(&region);
    meet_polling();
    /* The harness would expect the last provider to have carried all bytes. */
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

static void a_cut_rail_gives_way_to_the_second_and_returns(void)
{
    cut_and_mend("verbs", "rxe2 port 1 to 10.78.0.4");
}

static void a_cut_rail_gives_way_to_tcp_and_returns(void)
{
    cut_and_mend("tcp", "");
}

static uint64_t packets_of(const char *device)
{
    char path[128], text[32] = "";
    (void)snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/hw_counters/sent_pkts",
                   device);
    FILE *const file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strtoull(text, NULL, 10);
}

/* Until a quarter of a message has gone by the device, and rank 0 is on the path. */
static void send_until_carried_by(uint8_t *buffer, const char *device, const char *path)
{
    for (size_t round = 0;; round++) {
        CHECK_LE(round, 50);
        const uint64_t before = packets_of(device);
        pass(buffer, MIB, NULL);
        const weft_peer_report report = report_of(ep, other);
        const bool there =
            packets_of(device) - before >= MIB / 4096 / 4 && strstr(report.path, path);
        CHECK_TEXT(report.provider, "verbs");
        if (me == 0)
            tell(1, there ? "yes" : "");
        if (me == 0 ? there : *hear_polling(0))
            return;
    }
}

static void large_messages_stripe_and_outlive_a_cut_of_the_second_port(void)
{
    uint8_t *const buffer = map(NULL, MIB);
    send_until_carried_by(buffer, "rxe2", "rxe0");
    CHECK_EQ(registrations(), 2);
    if (me == 0)
        run("tc qdisc add dev to-eth3 root netem loss 100%");
    send_until_carried_by(buffer, "rxe0", "rxe0");
    if (me == 0)
        run("tc -s qdisc show dev to-eth3 | grep -q 'dropped [1-9]'");
    meet_polling();
}

static void a_port_that_goes_down_gives_way_to_the_second_and_not_to_tcp(void)
{
    uint8_t *const buffer = map(NULL, MIB);
    send_until_carried_by(buffer, "rxe2", "rxe0");
    if (me == 0)
        run("ip link set eth0 down");
    send_until_carried_by(buffer, "rxe2", "rxe2 port 1 to 10.78.0.4");
    meet_polling();
}

#define TWO_PORTS .only = {"verbs_device=rxe0,rxe2", "verbs_device=rxe1,rxe3"}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_put_and_a_get_complete_while_the_target_is_stopped, 2),
        CASE(registered_memory_survives_a_fork, 2),
        CASE(a_thousand_sends_from_one_buffer_register_once, 2),
        CASE(new_pages_at_the_same_address_are_sent_and_received, 2),
        CASE(messages_in_a_region_register_once_with_no_cache, 2,
             .settings = "registration_cache=0"),
        CASE(large_messages_stripe_and_outlive_a_cut_of_the_second_port, 2, TWO_PORTS),
        CASE(a_port_that_goes_down_gives_way_to_the_second_and_not_to_tcp, 2, TWO_PORTS,
             .settings = "providers=verbs,tcp if_include=lo"),
        CASE(a_cut_rail_gives_way_to_the_second_and_returns, 2, TWO_PORTS),
        CASE(a_cut_rail_gives_way_to_tcp_and_returns, 2, .settings = "providers=verbs,tcp"),
        {0},
    };
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
