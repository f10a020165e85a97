/* Operating an endpoint: peers' contexts, explanations, the logger and the counters. */
#include <stdatomic.h>

#include "control.h"

static int handled;

static void on_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint, (void)data;
    CHECK(message->peer_context == &handled && !message->explanation);
    handled++;
}

static void events_carry_the_peers_context_until_it_is_removed(void)
{
    if (me == 1) {
        send_checked(0, 0, 1, 10);
        CHECK_TEXT(hear(0), "set");
        for (int i = 0; i < 2; i++)
            CHECK_OK(weft_send_active(ep, 0, 0, 0, NULL, 0, OPTIONS(WEFT_QUIET), NULL));
        send_checked(0, 0, 2, 10);
        return;
    }
    weft_event event;
    uint8_t buffer[10];
    struct op *const early = start_recv(1, 0, 1, 10, NULL);
    UNTIL(counts_of(ep, 1).unpolled_events == 2, sleep_ms(1));
    CHECK_OK(weft_peer_set_context(ep, 1, &handled));
    CHECK(await(early)->peer_context == &handled);
    CHECK(take_event(WEFT_EVENT_PEER_JOINED, 1).peer_context == &handled);
    CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
    tell(1, "set");
    CHECK_EQ(weft_probe(ep, WEFT_ANY_PEER, 0, 2, NULL, patience_ms(), &event), 1);
    CHECK(event.peer_context == &handled);
    CHECK_OK(weft_recv(ep, WEFT_ANY_PEER, 0, 2, buffer, sizeof buffer, &event));
    CHECK(event.peer_context == &handled);
    UNTIL(handled == 2, poll_events(1));

    struct op *const own = start_send(0, 0, 0, 0, NULL), *const late = start_recv(1, 0, 3, 1, NULL);
    CHECK(await(own)->peer_context == NULL);
    check_carried();
    CHECK_OK(weft_peer_remove(ep, 1));
    CHECK(finish(late, WEFT_EVENT_RECV, WEFT_ERR_CANCELED)->peer_context == NULL);
    CHECK_STATUS(weft_peer_set_context(ep, 1, NULL), WEFT_ERR_ARGUMENT);
}

static void an_explanation_outlasts_other_errors(void)
{
    weft_event events[4], blocking;
    uint8_t byte;
    CHECK_OK(weft_irecv(ep, 0, 0, 1, &byte, 1, NULL, NULL));
    CHECK_OK(weft_irecv(ep, 0, 0, 2, &byte, 1, NULL, NULL));
    send_checked(0, 0, 1, 1);
    send_checked(0, 0, 2, 5);
    UNTIL(counts_of(ep, 0).unpolled_events == 2, sleep_ms(1));
    CHECK_EQ(weft_poll(ep, events, COUNT(events), 0), 2);
    CHECK_STATUS(weft_cancel(ep, &byte), WEFT_ERR_NOT_FOUND);
    CHECK(!events[0].explanation && events[1].status == WEFT_ERR_TRUNCATED);
    CHECK_TEXT(events[1].explanation, "a message of 5 bytes");
    send_checked(0, 0, 3, 7);
    CHECK_STATUS(weft_recv(ep, 0, 0, 3, &byte, 1, &blocking), WEFT_ERR_TRUNCATED);
    CHECK_TEXT(blocking.explanation, "a message of 7 bytes");
}

static void count_line(enum weft_log_level level, const char *line, void *count)
{
    CHECK(level <= WEFT_LOG_INFO && !strchr(line, '\n') && !strstr(line, "weft["));
    *(atomic_int *)count += strstr(line, "is reached by") != NULL;
}

static void a_logger_takes_the_lines_from_stderr(void)
{
    static atomic_int lines;
    FILE *const captured = tmpfile();
    const int saved = dup(STDERR_FILENO);
    CHECK(captured && saved >= 0 && dup2(fileno(captured), STDERR_FILENO) >= 0);
    weft_set_logger(count_line, &lines);
    weft_endpoint *const from = open_endpoint("log=info"), *const to = open_endpoint("log=off");
    deliver(from, add_endpoint(from, to), to);
    const off_t with_logger = lseek(STDERR_FILENO, 0, SEEK_END);
    weft_set_logger(NULL, NULL);
    CHECK_OK(weft_close(to));
    for (weft_event event = {0}; event.kind != WEFT_EVENT_PEER_LEFT;)
        CHECK_EQ(weft_poll(from, &event, 1, patience_ms()), 1);
    CHECK_OK(weft_close(from));
    const off_t without = lseek(STDERR_FILENO, 0, SEEK_END);
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && fclose(captured) == 0);
    CHECK(lines == 1 && with_logger == 0 && without > 0);
}

static void counters_add_up_and_outlast_their_peers(void)
{
    if (me > 0) {
        send_checked(0, 0, 1, me * 1000);
        recv_checked(0, 0, 2, me * LARGE);
        return;
    }
    struct op *const sends[] = {start_send(1, 0, 2, LARGE, NULL),
                                start_send(2, 0, 2, 2 * LARGE, NULL)};
    CHECK_EQ(counts_of(ep, WEFT_ANY_PEER).queued_operations, 2);
    CHECK_LE(2 * LARGE, counts_of(ep, 2).queued_bytes);
    for (size_t i = 0; i < COUNT(sends); i++)
        finish_send(sends[i]);
    const weft_counts one = counts_of(ep, 1), two = counts_of(ep, 2),
                      all = counts_of(ep, WEFT_ANY_PEER);
    CHECK(one.bytes_sent > LARGE && one.bytes_sent < 2 * LARGE && two.bytes_received > 2000);
    CHECK(one.peers == 1 && one.unreceived == 1 && one.queued_bytes == 0 && one.blocked_ns > 0);
    CHECK(all.peers == 3 && all.unreceived == 2 && all.resumes == 0 && all.bad_records == 0);
    CHECK_EQ(all.bytes_sent, one.bytes_sent + two.bytes_sent);
    CHECK_EQ(all.blocked_ns, one.blocked_ns + two.blocked_ns);
    CHECK_EQ(all.memory, counter(ep, "memory"));
    recv_checked(1, 0, 1, 1000);
    CHECK_OK(weft_peer_remove(ep, 2));
    UNTIL(counts_of(ep, WEFT_ANY_PEER).peers == 2, poll_events(1));
    CHECK_LE(all.bytes_sent, counts_of(ep, WEFT_ANY_PEER).bytes_sent);
    CHECK_EQ(counts_of(ep, WEFT_ANY_PEER).unreceived, 0);
    CHECK_STATUS(weft_counters(ep, 2, &(weft_counts)WEFT_COUNTS_INIT), WEFT_ERR_ARGUMENT);
    CHECK_STATUS(weft_counters(ep, 1, &(weft_counts){0}), WEFT_ERR_ARGUMENT);
}

const struct test_case observing_cases[] = {
    CASE(events_carry_the_peers_context_until_it_is_removed, 2),
    CASE(an_explanation_outlasts_other_errors, 1),
    CASE(a_logger_takes_the_lines_from_stderr, 1, CASE_BARE),
    CASE(counters_add_up_and_outlast_their_peers, 3, 0, NULL, {FROZEN}),
    {0},
};
