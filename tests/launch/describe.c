/* What a user reads when a job hangs: weft_describe(), and the log. See --help. */
#include "harness.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sys/mman.h>

#define LARGE (MIB + 4099)

static void await_line(const char *line)
{
    for (int64_t end = now_ms() + patience_ms(); !strstr(describe(ep), line) && now_ms() < end;)
        sleep_ms(1);
    CHECK_TEXT(describe(ep), line);
}

static void await_nothing_waiting(void)
{
    UNTIL(!strstr(describe(ep), "\nwaiting "), poll_events(1));
    meet_polling();
}

static pthread_t start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, work, argument), 0);
    return thread;
}

/* Resets this process's TCP connections, and returns how many there were. */
static unsigned reset_connections(void)
{
    unsigned count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        struct sockaddr_in6 remote = {0};
        socklen_t length = sizeof remote;
        if (getpeername(descriptor, (struct sockaddr *)&remote, &length) == 0 &&
            (remote.sin6_family == AF_INET || remote.sin6_family == AF_INET6))
            count +=
                connect(descriptor, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
    }
    return count;
}

static void a_peer_has_its_path_its_bytes_and_its_reconnects(void)
{
    char line[256];
    for (unsigned reconnects = 0; reconnects < 3; reconnects++) {
        if (me == 0 && reconnects > 0)
            CHECK(reset_connections() > 0);
        exchange_with(other);
        await_nothing_waiting();
        const weft_peer_report report = report_of(ep, other);
        CHECK_TEXT(report.path, " via lo");
        CHECK(report.bytes_sent > 0 && report.bytes_received > 0);
        (void)snprintf(line, sizeof line,
                       " by tcp %s, sent %" PRIu64 ", received %" PRIu64 ", reconnects %u ",
                       report.path, report.bytes_sent, report.bytes_received, reconnects);
        CHECK_TEXT(describe(ep), line);
        meet();
    }
}

static void *send_large(void *unused)
{
    send_checked(other, 3, 7, LARGE);
    return unused;
}

static void *receive_small(void *unused)
{
    recv_checked(other, 3, 8, 100);
    return unused;
}

static void a_mistaken_tag_is_seen_from_both_sides_while_calls_block(void)
{
    const pthread_t thread = start_thread(me == 0 ? send_large : receive_small, NULL);
    if (me == 0) {
        await_line("\nwaiting 1 send of 1052675 bytes, channel 3, tag 7: for a receive at the peer "
                   "(a call is blocked)\n");
    } else {
        await_line("\nwaiting 0 receive of 100 bytes, channel 3, tag 8: for a message (a call is "
                   "blocked)\n");
        await_line("\nwaiting 0 message of 1052675 bytes, channel 3, tag 7: for a receive here\n");
    }
    meet();
    if (me == 0)
        send_checked(other, 3, 8, 100);
    else
        recv_checked(other, 3, 7, LARGE);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    await_nothing_waiting();
}

static void wildcards_masks_and_claims_are_shown(void)
{
    weft_event found;
    if (me == 1) {
        hear(0);
        send_checked(0, 1, 5, 10);
        send_checked(0, 2, 0x1234, 20);
        send_checked(0, 4, 6, 30);
        return;
    }
    struct op *any = start_recv(WEFT_ANY_PEER, 1, WEFT_ANY_TAG, 10, NULL);
    struct op *masked = start_recv(1, 2, 0x1200, 20, OPTIONS(.flags = WEFT_MASKED, .mask = 0xff00));
    await_line("\nwaiting any receive of 10 bytes, channel 1, any tag: for a message\n");
    await_line("\nwaiting 1 receive of 20 bytes, channel 2, tag 0x1200 under mask 0xff00: for a");
    tell(1, "go");
    finish_recv(any, 1, 5, 10);
    finish_recv(masked, 1, 0x1234, 20);
    CHECK_EQ(weft_probe(ep, 1, 4, 6, OPTIONS(.flags = WEFT_CLAIM), patience_ms(), &found), 1);
    await_line("\nwaiting 1 message of 30 bytes, channel 4, tag 6: for the receive of its claim\n");
    struct op *claimed = start_recv(1, 4, 6, 30, OPTIONS(.claim = found.claim));
    CHECK(counter(ep, "unpolled_events") > 0);
    finish_recv(claimed, 1, 6, 30);
}

static void ignore(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    (void)message;
    (void)data;
}

static void an_active_message_says_what_keeps_it(void)
{
    if (me == 1) {
        struct op *send = op_new();
        CHECK_OK(weft_send_active(ep, 0, 9, 4, &(struct iovec){"hello", 5}, 1, NULL, send));
        finish(send, WEFT_EVENT_SEND, WEFT_OK);
    } else {
        await_line("\nwaiting 1 active message of 5 bytes, channel 9, tag 4: for a handler to be");
        CHECK_OK(weft_set_handler(ep, 9, ignore, NULL));
        await_line("\nwaiting 1 active message of 5 bytes, channel 9, tag 4: for a poll here\n");
    }
    await_nothing_waiting();
}

static void *flush_all(void *unused)
{
    CHECK_OK(weft_flush(ep, WEFT_ANY_PEER));
    return unused;
}

/* Rank 1 has no progress thread, so it answers nothing while it does not poll. */
static void one_sided_operations_and_their_flush_are_shown(void)
{
    static uint64_t words[2], got;
    char line[160];
    weft_key key;
    exchange_with(other);
    if (me == 1) {
        CHECK_OK(weft_register(ep, words, sizeof words, WEFT_ACCESS_ALL, NULL, &key));
        tell_number(0, key);
        hear(0);
        hear_polling(0);
        CHECK(words[0] == 42 && words[1] == 5);
        return;
    }
    const weft_options *quiet = OPTIONS(.flags = WEFT_QUIET);
    key = hear_number(1);
    words[0] = 42;
    CHECK_OK(weft_put(ep, 1, key, 0, words, 8, quiet, NULL));
    CHECK_OK(weft_get(ep, 1, key, 4, &got, 2, quiet, NULL));
    CHECK_OK(weft_atomic(ep, 1, key, 8, WEFT_ADD64, 5, 0, NULL, quiet, NULL));
    const pthread_t thread = start_thread(flush_all, NULL);
    await_line("\nwaiting 1 flush, behind 3: for one-sided operations to end (a call is blocked)");
    (void)snprintf(line, sizeof line,
                   "\nwaiting 1 put of 8 bytes, key 0x%" PRIx64 ", offset 0: for the peer's answer",
                   key);
    await_line(line);
    await_line("\nwaiting 1 get of 2 bytes, key 0x");
    await_line("\nwaiting 1 atomic of 8 bytes, key 0x");
    await_line(" bytes: for the peer to acknowledge them\n");
    tell(1, "go");
    CHECK_EQ(pthread_join(thread, NULL), 0);
    tell(1, "done");
}

static void a_send_waits_for_a_link_and_then_for_credit(void)
{
    enum { COUNT = 8, SIZE = 30 * KIB };
    struct op *sends[COUNT];
    if (me == 1) {
        hear(0);
        take_event(WEFT_EVENT_PEER_JOINED, 0);
        hear(0);
        for (size_t i = 0; i < COUNT; i++)
            recv_checked(0, 2, i, SIZE);
        return;
    }
    struct op *first = start_recv(1, 0, 0, 0, NULL);
    for (size_t i = 0; i < COUNT; i++)
        sends[i] = start_send(1, 2, i, SIZE, NULL);
    await_line("\nwaiting 1 send of 30720 bytes, channel 2, tag 0: for a link\n");
    await_line("\nwaiting 1 4 more sends that are held back\n");
    tell(1, "accept");
    await_line(": for credit from the peer\n");
    tell(1, "receive");
    CHECK_OK(weft_cancel(ep, first));
    finish(first, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
    for (size_t i = 0; i < COUNT; i++)
        finish_send(sends[i]);
}

/* describe() has room for 64 KiB. */
static void a_flood_is_counted_and_hides_nothing_else(void)
{
    enum { FLOOD = 10000 };
    exchange_with(other);
    if (me == 1) {
        for (uint64_t tag = 0; tag < FLOOD; tag++)
            CHECK_OK(weft_send(ep, 0, 1, tag, NULL, 0));
        hear(0);
        send_checked(0, 3, 8, 100);
        return;
    }
    for (uint64_t tag = 0; tag < FLOOD; tag++)
        CHECK_OK(weft_irecv(ep, 1, 2, tag, NULL, 0, NULL, NULL));
    CHECK_OK(weft_irecv(ep, WEFT_ANY_PEER, 5, 6, NULL, 0, NULL, NULL));
    const pthread_t thread = start_thread(receive_small, NULL);
    await_line("\nwaiting 1 receive of 100 bytes, channel 3, tag 8: for a message (a call is");
    await_line("\nwaiting 1 9996 more messages that no receive has matched\n");
    await_line("\nwaiting 1 9996 more receives\n");
    await_line("\nwaiting 1 receive of 0 bytes, channel 2, tag 3: for a message\n");
    await_line("\nwaiting any receive of 0 bytes, channel 5, tag 6: for a message\n");
    CHECK_LE(strlen(strstr(describe(ep), "\nwaiting ")), 2 * KIB);
    tell(1, "go");
    CHECK_EQ(pthread_join(thread, NULL), 0);
    close_early();
}

static void *join_job(void *endpoint)
{
    weft_job job = WEFT_JOB_INIT;
    CHECK_OK(weft_join(endpoint, &job));
    return NULL;
}

static size_t count_logged(int log, const char *part)
{
    static char text[1 << 16];
    size_t count = 0;
    const ssize_t length = pread(log, text, sizeof text - 1, 0);
    CHECK(length >= 0);
    text[length] = '\0';
    for (const char *at = text; (at = strstr(at, part)); at++)
        count++;
    return count;
}

static int capture_log(void)
{
    const int log = memfd_create("log", MFD_CLOEXEC);
    CHECK(log >= 0 && dup2(log, STDERR_FILENO) == STDERR_FILENO);
    return log;
}

static void a_join_is_shown_while_it_waits_and_logs_no_path_of_its_own(void)
{
    static const char job[] =
        "rank=%d size=2 key=a-key-for-this-test rendezvous=127.0.0.1:%u log=info";
    const unsigned port = reserve_ports(1);
    weft_endpoint *first = open_endpoint(job, 0, port), *second = open_endpoint(job, 1, port);
    const int errors = dup(STDERR_FILENO), log = capture_log();
    const pthread_t thread = start_thread(join_job, first);
    UNTIL(strstr(describe(first), "\nwaiting any join: for the other ranks"), sleep_ms(1));
    join_job(second);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    for (int i = 0; i < 3; i++)
        deliver(first, 1, second);
    dup2(errors, STDERR_FILENO);
    CHECK(!strstr(describe(first), "join: for"));
    CHECK_EQ(count_logged(log, " is reached by tcp "), 2);
    CHECK_EQ(count_logged(log, "\n"), 2);
    CHECK_OK(weft_close(first));
    CHECK_OK(weft_close(second));
}

static void a_path_is_logged_once_however_often_its_link_is_evicted(void)
{
    enum { SPOKES = 5 };
    weft_endpoint *hub = open_endpoint("log=info max_links=2"), *spokes[SPOKES];
    for (weft_peer i = 0; i < SPOKES; i++) {
        spokes[i] = open_endpoint("log=warn");
        CHECK_EQ(add_endpoint(hub, spokes[i]), i);
    }
    const int errors = dup(STDERR_FILENO), log = capture_log();
    for (weft_peer i = 0; i < 4 * SPOKES; i++)
        deliver(hub, i % SPOKES, spokes[i % SPOKES]);
    dup2(errors, STDERR_FILENO);
    CHECK(counter(hub, "evictions") > SPOKES);
    CHECK_EQ(count_logged(log, " is reached by tcp "), SPOKES);
    CHECK_OK(weft_close(hub));
    for (size_t i = 0; i < SPOKES; i++)
        CHECK_OK(weft_close(spokes[i]));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_peer_has_its_path_its_bytes_and_its_reconnects, 2, .settings = "keeper=off"),
        CASE(a_mistaken_tag_is_seen_from_both_sides_while_calls_block, 2),
        CASE(wildcards_masks_and_claims_are_shown, 2),
        CASE(an_active_message_says_what_keeps_it, 2),
        CASE(one_sided_operations_and_their_flush_are_shown, 2, .only = {"", "keeper=off"}),
        CASE(a_send_waits_for_a_link_and_then_for_credit, 2, .only = {"", "keeper=off"}),
        CASE(a_flood_is_counted_and_hides_nothing_else, 2),
        CASE(a_join_is_shown_while_it_waits_and_logs_no_path_of_its_own, 1, CASE_BARE),
        CASE(a_path_is_logged_once_however_often_its_link_is_evicted, 1, CASE_BARE),
        {0},
    };
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
