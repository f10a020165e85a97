/* Joining a job without a launcher. */
#include "cases.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

static weft_endpoint *open_rank(uint32_t rank, uint32_t size, unsigned port, const char *more)
{
    return open_endpoint("rank=%u size=%u key=a-key-for-this-test rendezvous=127.0.0.1:%u %s", rank,
                         size, port, more);
}

static void join_and_exchange(void)
{
    weft_job job = WEFT_JOB_INIT;
    CHECK_OK(weft_join(ep, &job));
    CHECK(job.rank == me && job.size == ranks);
    CHECK(job.local_rank == me && job.local_size == ranks);
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (rank != me)
            exchange_with(rank);
    CHECK_STATUS(weft_join(ep, &job), WEFT_ERR_STATE);
}

static void join_in_order(const uint32_t order[4])
{
    unsigned port = share_ports(1);
    size_t place = 0;
    while (order[place] != me)
        place++;
    if (place > 0) {
        hear(order[place - 1]);
        sleep_ms(20); /* lets the one before get into its join */
    }
    ep = open_rank(me, ranks, port, "");
    if (place < 3)
        tell(order[place + 1], "joining");
    join_and_exchange();
}

static void ranks_join_after_rank_0(void)
{
    join_in_order((uint32_t[]){0, 3, 1, 2});
}

static void ranks_join_before_rank_0(void)
{
    join_in_order((uint32_t[]){2, 3, 1, 0});
}

/* The others come while rank 0 still waits for the first rank 1 to reconnect. */
static void a_restarted_rank_replaces_the_first(void)
{
    unsigned port = share_ports(1);
    if (me == 1) {
        int status;
        pid_t first = fork();
        CHECK(first >= 0);
        if (first == 0)
            _exit(weft_join(open_rank(1, ranks, port, "keeper=off"), &(weft_job)WEFT_JOB_INIT));
        sleep_ms(400); /* lets it register with rank 0 */
        CHECK_EQ(kill(first, SIGKILL), 0);
        CHECK_EQ(waitpid(first, &status, 0), first);
        CHECK(WIFSIGNALED(status));
        tell(2, "restarting");
    } else if (me == 2) {
        hear(1);
    }
    ep = open_rank(me, ranks, port, "");
    join_and_exchange();
}

static void ranks_join_by_the_environment(void)
{
    char text[32];
    (void)snprintf(text, sizeof text, "127.0.0.1:%u", share_ports(1));
    CHECK_EQ(setenv("WEFT_RENDEZVOUS", text, 1), 0);
    (void)snprintf(text, sizeof text, "%u", me);
    CHECK_EQ(setenv("WEFT_RANK", text, 1), 0);
    CHECK_EQ(setenv("WEFT_SIZE", "3", 1), 0);
    CHECK_EQ(setenv("WEFT_KEY", "a key with spaces in it", 1), 0);
    CHECK_OK(weft_open(me == 1 ? "keeper=off" : NULL, &ep));
    join_and_exchange();
}

static bool has_mapped_the_table(void)
{
    char line[512];
    bool found = false;
    FILE *const maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, "memfd:weft-ranks");
    CHECK_EQ(fclose(maps), 0);
    return found;
}

static void the_ranks_of_a_host_share_one_table(void)
{
    ep = open_rank(me, ranks, share_ports(1), "");
    join_and_exchange();
    CHECK(has_mapped_the_table() == (me > 0));
}

static void ranks_join_if_the_first_may_write_no_file(void)
{
    struct rlimit limit;
    weft_job job = WEFT_JOB_INIT;
    ep = open_rank(me, ranks, share_ports(1), "");
    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){me ? limit.rlim_cur : 0, limit.rlim_max}), 0);
    const int status = weft_join(ep, &job);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    CHECK_OK(status);
    CHECK(job.local_rank == me && !has_mapped_the_table());
    exchange_with(other);
}

static void without_settings_a_job_has_one_rank(void)
{
    CHECK_OK(weft_open(NULL, &ep));
    join_and_exchange();
    send_checked(0, 0, 1, 100);
    recv_checked(0, 0, 1, 100);
}

static void incomplete_job_settings_name_what_is_wrong(void)
{
    static const char *const bad[][2] = {
        {"rank=0 size=2 key=a-key-for-this-test", "rendezvous"},
        {"rank=0 size=2 rendezvous=127.0.0.1:%u", "key"},
        {"size=2 key=a-key-for-this-test rendezvous=127.0.0.1:%u", "rank"},
        {"rank=0 key=a-key-for-this-test rendezvous=127.0.0.1:%u", "size"},
        {"rank=47 size=2 key=a-key-for-this-test rendezvous=127.0.0.1:%u", "47"},
        {"rank=0 size=2 key=a-key-for-this-test rendezvous=127.0.0.1", "127.0.0.1"},
    };
    unsigned port = share_ports(1);
    for (size_t i = 0; i < COUNT(bad); i++) {
        char settings[128];
        int length = (int)strcspn(bad[i][0], "%");
        (void)snprintf(settings, sizeof settings, "%.*s%.0u", length, bad[i][0],
                       bad[i][0][length] ? port : 0);
        weft_endpoint *endpoint = NULL;
        int status = weft_open(settings, &endpoint);
        if (status == WEFT_OK)
            status = weft_join(endpoint, &(weft_job)WEFT_JOB_INIT);
        CHECK_STATUS(status, WEFT_ERR_SETTING);
        CHECK(strcasestr(weft_last_error(), bad[i][1]));
        CHECK_OK(weft_close(endpoint));
    }
}

/* Joins as `rank`, expecting failure, and returns the explanation. */
static const char *fail_to_join(uint32_t rank, uint32_t size, unsigned port, const char *more,
                                int *status)
{
    static char error[4096];
    weft_endpoint *endpoint = open_rank(rank, size, port, more);
    meet();
    *status = weft_join(endpoint, &(weft_job)WEFT_JOB_INIT);
    CHECK(*status < 0);
    (void)snprintf(error, sizeof error, "%s", weft_last_error());
    weft_close(endpoint);
    return error;
}

static void the_deadline_lists_the_ranks_that_never_came(void)
{
    static const uint32_t present[] = {0, 2};
    int status;
    const char *error =
        fail_to_join(present[me], 4, share_ports(1), me ? "" : "join_timeout=2s", &status);
    CHECK_STATUS(status, WEFT_ERR_TIMEOUT);
    CHECK_TEXT(error, "1, 3");
}

static void a_rank_that_finds_no_rank_0_names_the_rendezvous(void)
{
    char rendezvous[32];
    int status;
    unsigned port = share_ports(1);
    const char *error = fail_to_join(1, 2, port, "join_timeout=200ms log=off", &status);
    CHECK(status == WEFT_ERR_TIMEOUT || status == WEFT_ERR_UNREACHABLE);
    (void)snprintf(rendezvous, sizeof rendezvous, "127.0.0.1:%u", port);
    CHECK_TEXT(error, rendezvous);
}

static void check_all_are_told(uint32_t rank, uint32_t size, const char *part)
{
    int status;
    const char *error = fail_to_join(rank, size, share_ports(1), "eager_limit=0", &status);
    CHECK_STATUS(status, WEFT_ERR_SETTING);
    CHECK_TEXT(error, part);
}

static void a_rank_with_another_size_is_named(void)
{
    check_all_are_told(me, 2 + me, "has size=3, but rank 0 has size=2");
}

static void a_rank_given_twice_is_named(void)
{
    check_all_are_told(me > 0, 3, "two processes have rank=1");
}

/* Rank 2 starts only when rank 1 has been told that its size is wrong. */
static void a_rank_that_comes_after_a_failure_is_told_of_it(void)
{
    const unsigned port = share_ports(1);
    if (me == 2)
        hear(1);
    weft_endpoint *endpoint = open_rank(me, me == 1 ? 4 : 3, port, "log=off");
    CHECK_ERROR(weft_join(endpoint, &(weft_job)WEFT_JOB_INIT), WEFT_ERR_SETTING, "has size=4");
    if (me == 1)
        tell(2, "failed");
    CHECK_OK(weft_close(endpoint));
}

static int join_as(uint32_t rank, unsigned port, const char *more, weft_endpoint **endpoint)
{
    *endpoint = open_rank(rank, 2, port, more);
    return weft_join(*endpoint, &(weft_job)WEFT_JOB_INIT);
}

/* The harness would look for a third peer. */
static void close_job_of_two(void)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    CHECK_OK(weft_peer_info(ep, 1 - me, &report));
    CHECK_TEXT(report.provider, "tcp");
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

/* Processes 0 and 1 are the job. Process 2 is a second rank 1, while the first lives. */
static void a_rank_that_comes_after_the_join_is_told_that_it_is_over(void)
{
    const unsigned port = share_ports(1);
    if (me < 2)
        CHECK_OK(join_as(me, port, "", &ep));
    meet();
    if (me == 2) {
        weft_endpoint *late;
        CHECK_ERROR(join_as(1, port, "join_timeout=1h", &late), WEFT_ERR_REFUSED, "is over");
        CHECK_OK(weft_close(late));
    }
    meet();
    if (me == 2)
        return;
    exchange_with(1 - me);
    close_job_of_two();
}

static void a_rank_that_is_restarted_after_the_join_is_told_that_it_is_over(void)
{
    const unsigned port = share_ports(1);
    if (me == 2) {
        weft_endpoint *late;
        hear(0);
        CHECK_ERROR(join_as(1, port, "join_timeout=1h", &late), WEFT_ERR_REFUSED, "is over");
        CHECK_OK(weft_close(late));
        tell(0, "refused");
        return;
    }
    CHECK_OK(join_as(me, port, "", &ep));
    exchange_with(1 - me);
    if (me == 1) {
        hear(0);
        die();
    }
    tell(1, "die");
    CHECK_STATUS(weft_recv(ep, 1, 0, 1, NULL, 0, NULL), WEFT_ERR_PEER_LOST);
    await_death(1);
    tell(2, "restart");
    hear(2);
    close_job_of_two();
}

/* Rank 0 keeps its first endpoint, and for longer than a rank that is late would wait. */
static void a_rank_that_is_early_for_the_next_join_waits_for_it(void)
{
    const unsigned port = share_ports(1);
    weft_endpoint *first, *impatient;
    CHECK_OK(join_as(me, port, "", &first));
    meet();
    if (me == 1) {
        CHECK_ERROR(join_as(1, port, "join_timeout=2500ms", &impatient), WEFT_ERR_TIMEOUT,
                    "is over, and rank 0 began no other");
        CHECK_OK(weft_close(impatient));
    }
    meet();
    if (me == 0)
        sleep_ms(100); /* lets rank 1 be told that the first is over */
    ep = open_rank(me, ranks, port, "");
    join_and_exchange();
    CHECK_OK(weft_close(first));
}

/* Rank 0 is played by hand: it announces a table too long to come unasked, and stops. */
static void a_table_that_never_arrives_meets_the_deadline(void)
{
    enum { TAG_RECORD = 1, TAG_TABLE = 2 };
    static uint8_t table[MIB];
    const unsigned port = share_ports(1);
    int status;
    if (me == 1) {
        const char *error = fail_to_join(1, 2, port, "join_timeout=2s", &status);
        CHECK_STATUS(status, WEFT_ERR_TIMEOUT);
        CHECK_TEXT(error, "stopped answering");
        tell(0, "gave up");
        return;
    }
    weft_endpoint *host =
        open_endpoint("ports=%u key=a-key-for-this-test keeper=off close_timeout=1ms", port);
    weft_event record;
    meet();
    CHECK_OK(weft_recv(host, WEFT_ANY_PEER, 0, TAG_RECORD, table, sizeof table, &record));
    CHECK_OK(weft_isend(host, record.peer, 0, TAG_TABLE, table, sizeof table, NULL, NULL));
    hear(1);
    weft_close(host);
}

/* Rank 0 is played by hand. */
static void a_damaged_table_is_refused(void)
{
    enum { TAG_RECORD = 1, TAG_TABLE = 2 };
    uint8_t table[1024];
    const unsigned port = share_ports(1);
    int status;
    if (me == 1) {
        CHECK_TEXT(fail_to_join(1, 2, port, "", &status), "address of rank 0 is damaged");
        CHECK_STATUS(status, WEFT_ERR_ADDRESS);
        return;
    }
    weft_endpoint *root = open_endpoint("ports=%u key=a-key-for-this-test", port);
    weft_event record;
    meet();
    CHECK_OK(weft_recv(root, WEFT_ANY_PEER, 0, TAG_RECORD, table, sizeof table, &record));
    memset(table, 0xff, sizeof table);
    CHECK_OK(weft_send(root, record.peer, 0, TAG_TABLE, table, sizeof table));
    CHECK_OK(weft_close(root));
}

/* Rank 1 is played by hand: its rank, the size, and a record. */
static void a_record_of_another_version_is_refused_with_both_named(void)
{
    enum { TAG_RECORD = 1 };
    static const uint8_t record[] = {1, 0, 0, 0, 2, 0, 0, 0, 3, 'n', 'e', 'w'};
    static const char words[] = "rank 1 joins by version 3, and this weft by version 2";
    const unsigned port = share_ports(1);
    char told[256] = "";
    int status;
    if (me == 0) {
        CHECK_TEXT(fail_to_join(0, 2, port, "", &status), words);
        CHECK_STATUS(status, WEFT_ERR_REFUSED);
        return;
    }
    weft_endpoint *non_root = open_endpoint("key=a-key-for-this-test");
    meet();
    const weft_peer root = add_server(non_root, port);
    CHECK_OK(weft_send(non_root, root, 0, TAG_RECORD, record, sizeof record));
    CHECK_OK(weft_recv(non_root, root, 0, WEFT_ANY_TAG, told, sizeof told - 1, NULL));
    CHECK_TEXT(told, words);
    CHECK_OK(weft_close(non_root));
}

const struct test_case join_cases[] = {
    CASE(ranks_join_after_rank_0, 4, CASE_BARE),
    CASE(ranks_join_before_rank_0, 4, CASE_BARE),
    CASE(a_restarted_rank_replaces_the_first, 3, CASE_BARE),
    CASE(ranks_join_by_the_environment, 3, CASE_BARE),
    CASE(the_ranks_of_a_host_share_one_table, 3, CASE_BARE),
    CASE(ranks_join_if_the_first_may_write_no_file, 2, CASE_BARE),
    CASE(without_settings_a_job_has_one_rank, 1, CASE_BARE),
    CASE(incomplete_job_settings_name_what_is_wrong, 1, CASE_BARE),
    CASE(the_deadline_lists_the_ranks_that_never_came, 2, CASE_BARE),
    CASE(a_rank_that_finds_no_rank_0_names_the_rendezvous, 1, CASE_BARE),
    CASE(a_rank_with_another_size_is_named, 2, CASE_BARE),
    CASE(a_rank_given_twice_is_named, 3, CASE_BARE),
    CASE(a_rank_that_comes_after_a_failure_is_told_of_it, 3, CASE_BARE),
    CASE(a_rank_that_comes_after_the_join_is_told_that_it_is_over, 3, CASE_BARE),
    CASE(a_rank_that_is_restarted_after_the_join_is_told_that_it_is_over, 3,
         CASE_BARE | CASE_MORTAL, "log=off"),
    CASE(a_rank_that_is_early_for_the_next_join_waits_for_it, 2, CASE_BARE),
    CASE(a_table_that_never_arrives_meets_the_deadline, 2, CASE_BARE),
    CASE(a_damaged_table_is_refused, 2, CASE_BARE),
    CASE(a_record_of_another_version_is_refused_with_both_named, 2, CASE_BARE),
    {0},
};
