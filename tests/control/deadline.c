/* weft_set_deadline() ends blocking calls by time, by weft_wake() and by a signal. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "control.h"

static void every_blocking_call_keeps_the_deadline(void)
{
    struct region region = region_share(8, WEFT_ACCESS_ALL);
    exchange_with(other);
    if (me == 1) {
        CHECK_TEXT(hear(0), "go");
        recv_checked(0, 0, 2, LARGE);
        CHECK_EQ(counts_of(ep, 0).unreceived, 0);
        region_end(&region);
        return;
    }
    weft_event event;
    uint8_t *const buffer = blank_new(LARGE);
    struct op *const put = start_put(1, region.key, 0, 8, NULL);
    const int64_t start = now_ms();
    CHECK_OK(weft_set_deadline(ep, 30, 0));
    CHECK_ERROR(weft_recv(ep, 1, 0, 1, buffer, LARGE, &event), WEFT_ERR_TIMEOUT, "deadline");
    CHECK(event.status == WEFT_ERR_TIMEOUT && now_ms() - start >= 29);
    CHECK_ERROR(weft_send(ep, 1, 0, 1, buffer, LARGE), WEFT_ERR_TIMEOUT, "before peer 1");
    CHECK_STATUS(weft_flush(ep, 1), WEFT_ERR_TIMEOUT);
    CHECK_EQ(weft_probe(ep, 1, 0, 1, NULL, WEFT_FOREVER, &event), 0);
    while (poll_events(WEFT_FOREVER) > 0)
        continue;
    CHECK_LE(29 * 1000000, counts_of(ep, WEFT_ANY_PEER).waited_ns);
    CHECK(!put->done && !strstr(describe(ep), "flush"));
    free(buffer);

    CHECK_OK(weft_set_deadline(ep, WEFT_FOREVER, 0));
    tell(1, "go");
    send_checked(1, 0, 2, LARGE);
    finish_put(put);
    region_end(&region);
}

static void a_receive_that_times_out_halfway_loses_nothing(void)
{
    weft_event found;
    exchange_with(other);
    if (me == 0) {
        struct op *const send = start_send(1, 0, 1, LARGE, NULL);
        poll_events(0);
        tell(1, "frozen");
        CHECK_TEXT(hear(1), "timed out");
        finish_send(send);
        return;
    }
    uint8_t *const buffer = blank_new(LARGE);
    CHECK_TEXT(hear(0), "frozen");
    CHECK_EQ(weft_probe(ep, 0, 0, 1, NULL, patience_ms(), &found), 1);
    CHECK_OK(weft_set_deadline(ep, 5, 0));
    CHECK_STATUS(weft_recv(ep, 0, 0, 1, buffer, LARGE, NULL), WEFT_ERR_TIMEOUT);
    CHECK_OK(weft_set_deadline(ep, WEFT_FOREVER, 0));
    tell(0, "timed out");
    recv_checked(0, 0, 1, LARGE);
    blank_check(buffer, LARGE);
    free(buffer);
}

static atomic_int signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

struct blocked {
    pthread_t thread;
    uint32_t interruptions;
    uint64_t tag;
    atomic_int status; /* 1 while it waits */
};

static void *receive(void *argument)
{
    struct blocked *const blocked = argument;
    CHECK_OK(weft_set_deadline(ep, WEFT_FOREVER, blocked->interruptions));
    blocked->status = weft_recv(ep, 1, 0, blocked->tag, NULL, 0, NULL);
    return NULL;
}

static void block(struct blocked *blocked)
{
    char line[64];
    blocked->status = 1;
    (void)snprintf(line, sizeof line, "tag %" PRIu64 ": for a message (a call", blocked->tag);
    CHECK(pthread_create(&blocked->thread, NULL, receive, blocked) == 0);
    UNTIL(strstr(describe(ep), line), sleep_ms(1));
}

static int outcome_of(struct blocked *blocked)
{
    CHECK(pthread_join(blocked->thread, NULL) == 0);
    return blocked->status;
}

/* Returns once the handler has run. With SA_RESTART, as most programs' handlers have it. */
static void signal_thread(const struct blocked *blocked)
{
    const int before = signals;
    CHECK(sigaction(SIGUSR1,
                    &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART},
                    NULL) == 0);
    CHECK(pthread_kill(blocked->thread, SIGUSR1) == 0);
    UNTIL(signals > before, sleep_ms(1));
}

/* The first thread to block leads, and the others follow it, so both ways of sleeping are tried. */
static void only_the_calls_that_ask_are_interrupted(void)
{
    exchange_with(other);
    if (me == 1) {
        CHECK_TEXT(hear(0), "go");
        CHECK_OK(weft_send(ep, 0, 0, 1, NULL, 0));
        return;
    }
    struct blocked plain = {.tag = 1}, by_wake = {.interruptions = WEFT_BY_WAKE, .tag = 2};
    struct blocked by_signal = {.interruptions = WEFT_BY_SIGNAL, .tag = 3};
    for (int follows = 0; follows <= 1; follows++) {
        if (follows)
            block(&plain);
        block(&by_wake);
        signal_thread(&by_wake);
        CHECK_EQ(by_wake.status, 1);
        CHECK_OK(weft_wake(ep));
        CHECK_EQ(outcome_of(&by_wake), WEFT_ERR_INTERRUPTED);
        block(&by_signal);
        UNTIL(by_signal.status != 1, (pthread_kill(by_signal.thread, SIGUSR1), sleep_ms(1)));
        CHECK_EQ(outcome_of(&by_signal), WEFT_ERR_INTERRUPTED);
    }
    signal_thread(&plain);
    tell(1, "go");
    CHECK_EQ(outcome_of(&plain), WEFT_OK);
}

/* The send that finds the link full is in the replay log, so it succeeds when it is canceled. */
static void a_wake_outlasts_a_send_that_it_came_too_late_for(void)
{
    enum { LENGTH = 30000, CHANNELS = 200 };
    exchange_with(other);
    if (me == 1) {
        for (uint64_t tag = 0, sent = hear_number(0); tag < sent; tag++)
            recv_checked(0, tag % CHANNELS, tag, LENGTH);
        return;
    }
    uint8_t data[LENGTH];
    uint64_t sent = 0;
    int status;
    CHECK_OK(weft_set_deadline(ep, patience_ms() / 2, WEFT_BY_WAKE));
    CHECK_OK(weft_wake(ep));
    do {
        pattern_fill(data, LENGTH, seed_of(sent, LENGTH));
        status = weft_send(ep, 1, sent % CHANNELS, sent, data, LENGTH);
        sent += status == WEFT_OK;
    } while (status == WEFT_OK);
    CHECK_EQ(status, WEFT_ERR_INTERRUPTED);
    CHECK_OK(weft_set_deadline(ep, WEFT_FOREVER, 0));
    tell_number(1, sent);
}

static void closing_aborts_a_frozen_peer_at_the_deadline(void)
{
    exchange_with(other);
    if (me == 1) {
        CHECK_TEXT(hear(0), "closed");
        take_event(WEFT_EVENT_PEER_LOST, 0);
        return;
    }
    uint8_t *const data = pattern_new(LARGE, 1);
    weft_endpoint *const closing = ep;
    CHECK_OK(weft_isend(ep, 1, 0, 1, data, LARGE, NULL, NULL));
    CHECK_OK(weft_set_deadline(ep, 10, 0));
    check_carried();
    ep = NULL;
    CHECK_ERROR(weft_close(closing), WEFT_ERR_TIMEOUT, "aborted 1 of its peers");
    free(data);
    tell(1, "closed");
}

static void a_join_keeps_the_deadline(void)
{
    weft_job job = WEFT_JOB_INIT;
    weft_endpoint *const alone = open_endpoint(
        "rank=0 size=2 " KEY " rendezvous=127.0.0.1:%u join_timeout=1h", share_ports(1));
    CHECK_OK(weft_set_deadline(alone, 20, 0));
    CHECK_STATUS(weft_join(alone, &job), WEFT_ERR_TIMEOUT);
    CHECK_ERROR(weft_set_deadline(alone, 0, 4), WEFT_ERR_ARGUMENT, "WEFT_BY_");
    CHECK_OK(weft_close(alone));
}

const struct test_case deadline_cases[] = {
    CASE(every_blocking_call_keeps_the_deadline, 2, 0, FROZEN),
    CASE(a_receive_that_times_out_halfway_loses_nothing, 2, 0, FROZEN),
    CASE(only_the_calls_that_ask_are_interrupted, 2),
    CASE(a_wake_outlasts_a_send_that_it_came_too_late_for, 2, 0, FROZEN),
    CASE(closing_aborts_a_frozen_peer_at_the_deadline, 2, 0,
         FROZEN " close_timeout=1h refusal_timeout=50ms"),
    CASE(a_join_keeps_the_deadline, 1, CASE_BARE),
    {0},
};
