/* What only a provider with RDMA can do, forking, and cut cables, through the public interface.
 * It runs only in rdma-vm, whose links it cuts. */
#include "cases.h"

#include <signal.h>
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

/* Writing to a page that a child shares moves it, unless the NIC's hold on it is respected. */
static void registered_memory_survives_a_fork(void)
{
    struct region region = region_share(MIB, WEFT_ACCESS_PUT);
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB / 2, NULL));
    meet_polling();
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        sleep_ms(patience_ms());
        _exit(0);
    }
    if (me == 1)
        memset(region.base, BLANK, MIB);
    meet_polling();
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB, NULL));
    meet_polling();
    if (me == 1)
        pattern_check(region.base, MIB, MIB);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
    exchange_with(other);
    region_end(&region);
}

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

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_put_and_a_get_complete_while_the_target_is_stopped, 2),
        CASE(registered_memory_survives_a_fork, 2),
        CASE(a_cut_rail_gives_way_to_the_second_and_returns, 2,
             .only = {"verbs_device=rxe0,rxe2", "verbs_device=rxe1,rxe3"}),
        CASE(a_cut_rail_gives_way_to_tcp_and_returns, 2, .settings = "providers=verbs,tcp"),
        {0},
    };
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
