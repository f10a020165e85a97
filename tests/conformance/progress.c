/* Polling, the descriptor and wake, and who moves data while the caller is away. */
#include "cases.h"

#include <poll.h>
#include <sys/epoll.h>

static void drain(void)
{
    while (poll_events(0))
        continue;
}

/* Returns once that exchange's events are polled, so that only the case causes more. */
static void connect_and_drain(void)
{
    exchange_with(other);
    take_event(WEFT_EVENT_PEER_JOINED, other);
    meet_polling();
    drain();
}

static bool readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void an_idle_poll_waits_out_its_timeout(void)
{
    connect_and_drain();
    CHECK_EQ(poll_events(0), 0);
    int64_t start = now_ms();
    CHECK_EQ(poll_events(30), 0);
    CHECK_LE(29, now_ms() - start);
}

static void a_sleeping_poll_ends_when_a_message_arrives(void)
{
    connect_and_drain();
    for (uint64_t tag = 0; tag < 4; tag++) {
        if (me == 0) {
            hear_polling(1);
            sleep_ms(2 << tag); /* the receiver goes from spinning to sleeping */
            send_checked(1, 0, tag, 10);
            continue;
        }
        struct op *op = start_recv(0, 0, tag, 10, NULL);
        tell(0, "polling");
        CHECK_EQ(poll_events(WEFT_FOREVER), 1);
        finish_recv(op, 0, tag, 10);
    }
}

static void a_poll_fills_no_more_than_its_capacity(void)
{
    struct op *ops[10];
    connect_and_drain();
    for (size_t i = 0; i < COUNT(ops); i++)
        ops[i] = me == 0 ? start_send(1, 0, i, 10, NULL) : start_recv(0, 0, i, 10, NULL);
    for (size_t seen = 0; seen < COUNT(ops);) {
        weft_event events[4];
        memset(events, BLANK, sizeof events);
        int count = weft_poll(ep, events, 3, patience_ms());
        CHECK(count >= 1 && count <= 3);
        blank_check(&events[3], sizeof events[3]);
        for (int i = 0; i < count; i++, seen++)
            dispatch(&events[i]);
    }
    for (size_t i = 0; me == 1 && i < COUNT(ops); i++)
        finish_recv(ops[i], 0, i, 10);
}

static void each_failed_event_has_its_own_explanation(void)
{
    static const char *const lengths[] = {"701", "702", "703"};
    const bool receives = me == 1;
    struct op *ops[COUNT(lengths)] = {NULL};
    for (size_t i = 0; i < COUNT(ops); i++) {
        if (!receives)
            send_checked(1, 0, i, 701 + i);
        else
            ops[i] = start_recv(0, 0, i, 10, NULL);
    }
    exchange_with(other); /* all three have failed before the first poll */
    for (size_t i = 0; receives && i < COUNT(ops); i++) {
        finish_recv(ops[i], 0, i, 701 + i);
        CHECK_TEXT(ops[i]->error, lengths[i]);
    }
}

static void serve_descriptor(int descriptor)
{
    CHECK(readable(descriptor, patience_ms()));
    drain();
}

static void exchange_in_an_event_loop(void)
{
    static const size_t sizes[] = {10, 20 * KIB, 5 * MIB, 0, 10};
    int descriptor = weft_descriptor(ep);
    CHECK(descriptor >= 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct op *receive = start_recv(other, 0, i, sizes[i], NULL);
        struct op *send = start_send(other, 0, i, sizes[i], NULL);
        UNTIL(send->done && receive->done, serve_descriptor(descriptor));
        finish_send(send);
        finish_recv(receive, other, i, sizes[i]);
    }
    /* Or the caller's loop would spin. A fabric that has no descriptor is polled every 10 ms. */
    UNTIL(!readable(descriptor, 5), drain());
    CHECK_EQ(weft_descriptor(ep), descriptor);
}

static void the_descriptor_drives_an_event_loop(void)
{
    exchange_in_an_event_loop();
}

static void the_descriptor_drives_an_event_loop_without_a_progress_thread(void)
{
    exchange_in_an_event_loop();
}

static void await_edge(int loop)
{
    struct epoll_event edge;
    const bool owed = readable(weft_descriptor(ep), 0);
    CHECK_EQ(epoll_wait(loop, &edge, 1, owed ? 50 : patience_ms()), 1);
    drain();
}

/* One poll takes only some of what has arrived, and may complete nothing with it. */
static void the_descriptor_drives_an_edge_triggered_loop(void)
{
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    int loop = epoll_create1(EPOLL_CLOEXEC);
    CHECK_EQ(epoll_ctl(loop, EPOLL_CTL_ADD, weft_descriptor(ep), &edge), 0);
    for (uint64_t tag = 0; tag < 8; tag++) {
        struct op *op =
            me ? start_recv(0, 0, tag, 16 * MIB, NULL) : start_send(1, 0, tag, 16 * MIB, NULL);
        UNTIL(op->done, await_edge(loop));
        me ? finish_recv(op, 0, tag, 16 * MIB) : finish_send(op);
    }
    CHECK_EQ(close(loop), 0);
}

static void the_descriptor_tells_of_events_that_the_progress_thread_found(void)
{
    struct region region = region_share(8, WEFT_ACCESS_PUT);
    int descriptor = weft_descriptor(ep);
    connect_and_drain();
    meet();
    if (me == 0) {
        finish_put(start_put(1, region.key, 0, 8, OPTIONS(WEFT_NOTIFY)));
        tell(1, "put");
    } else {
        hear(0); /* the link is empty again by now */
        UNTIL(count_events(WEFT_EVENT_NOTICE, 0) == 1, serve_descriptor(descriptor));
        pattern_check(region.base, 8, 8);
    }
    region_end(&region);
}

static void a_wake_ends_the_next_poll_and_only_that(void)
{
    int descriptor = weft_descriptor(ep);
    connect_and_drain();
    CHECK_OK(weft_wake(ep));
    CHECK(readable(descriptor, 0));
    CHECK_EQ(poll_events(WEFT_FOREVER), 0);
    int64_t start = now_ms();
    CHECK_EQ(poll_events(20), 0);
    CHECK_LE(19, now_ms() - start);
}

static void everything_works_without_a_progress_thread(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    exchange_with(other);
    struct op *send = start_send(other, 0, 1, LARGE, NULL);
    recv_checked(other, 0, 1, LARGE);
    finish_send(send);
    if (me == 0) {
        finish_put(start_put(1, region.key, 0, LARGE, NULL));
        finish_get(start_get(1, region.key, 0, LARGE), LARGE);
        finish(start_atomic(1, region.key, 0, WEFT_ADD32, 1, 0), WEFT_EVENT_ATOMIC, WEFT_OK);
    }
    region_end(&region);
}

static void a_computing_rank_accepts_and_serves(void)
{
    struct region region = region_share(LARGE + 8, WEFT_ACCESS_ALL);
    if (me == 0) {
        send_checked(1, 0, 1, 100);
        finish_put(start_put(1, region.key, 8, LARGE, NULL));
        finish_get(start_get(1, region.key, 8, LARGE), LARGE);
        finish(start_atomic(1, region.key, 0, WEFT_SWAP64, 42, 0), WEFT_EVENT_ATOMIC, WEFT_OK);
        tell(1, "done");
    } else {
        hear(0);
        pattern_check(region.base + 8, LARGE, LARGE);
        CHECK_EQ(*(uint64_t *)region.base, 42);
        recv_checked(0, 0, 1, 100);
    }
    region_end(&region);
}

static void sends_arrive_while_the_sender_computes(void)
{
    /* The first burst has to open the link too; the last has a large message in it. */
    for (size_t round = 0; round < 3; round++) {
        struct op *ops[200];
        for (size_t i = 0; i < COUNT(ops); i++) {
            size_t length = round == 2 && i == 100 ? 8 * MIB : 8;
            if (me == 0)
                ops[i] = start_send(1, 0, i, length, NULL);
            else
                recv_checked(0, 0, i, length);
        }
        meet();
        for (size_t i = 0; me == 0 && i < COUNT(ops); i++)
            finish_send(ops[i]);
    }
}

static void a_large_send_completes_while_the_receiver_computes(void)
{
    struct op *op = me == 1 ? start_recv(0, 0, 1, 8 * MIB, NULL) : NULL;
    if (me == 0)
        send_checked(1, 0, 1, 8 * MIB);
    meet();
    if (op)
        finish_recv(op, 0, 1, 8 * MIB);
}

static void a_completed_send_needs_no_further_call(void)
{
    struct op *ops[50] = {NULL};
    exchange_with(other);
    for (size_t i = 0; me == 0 && i < COUNT(ops); i++)
        ops[i] = start_send(1, 0, i, 8, NULL);
    for (size_t i = 0; i < 2 * COUNT(ops); i++) {
        if (me == 1)
            recv_checked(0, 0, i, 8);
        else if (i < COUNT(ops))
            finish_send(ops[i]);
        else
            send_checked(1, 0, i, 8);
    }
    meet(); /* no progress thread will send what was held back */
}

const struct test_case progress_cases[] = {
    CASE(an_idle_poll_waits_out_its_timeout, 2),
    CASE(a_sleeping_poll_ends_when_a_message_arrives, 2),
    CASE(a_poll_fills_no_more_than_its_capacity, 2),
    CASE(each_failed_event_has_its_own_explanation, 2),
    CASE(the_descriptor_drives_an_event_loop, 2, .settings = "keeper=on"),
    CASE(the_descriptor_drives_an_event_loop_without_a_progress_thread, 2,
         .settings = "keeper=off"),
    CASE(the_descriptor_drives_an_edge_triggered_loop, 2, .settings = "keeper=off"),
    CASE(the_descriptor_tells_of_events_that_the_progress_thread_found, 2, .settings = "keeper=on"),
    CASE(a_wake_ends_the_next_poll_and_only_that, 2),
    CASE(everything_works_without_a_progress_thread, 2, .settings = "keeper=off"),
    CASE(a_computing_rank_accepts_and_serves, 2, .settings = "keeper=on"),
    CASE(sends_arrive_while_the_sender_computes, 2, .settings = "keeper=on"),
    CASE(a_large_send_completes_while_the_receiver_computes, 2, .settings = "keeper=on"),
    CASE(a_completed_send_needs_no_further_call, 2, .only = {"keeper=off"}),
    {0},
};
