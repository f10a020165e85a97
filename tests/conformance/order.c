/* A peer's events come in order: joined, its messages, and then left or lost. So a server that
 * removes a peer on its last event loses nothing, however it receives. */
#include "cases.h"

enum { MESSAGES = 300, LENGTH = 100, SLOW_MS = 500 };

static uint64_t received[RANKS_MAX];
static bool joined[RANKS_MAX], gone[RANKS_MAX];
static uint8_t buffer[LENGTH];

/* Rank 1 is killed, and rank 2 closes, both before the server has received anything. */
static bool clients_send_and_end(bool active)
{
    if (me == 0) {
        UNTIL(report_of(ep, 1).state == WEFT_PEER_LOST && report_of(ep, 2).state == WEFT_PEER_LEFT,
              sleep_ms(1));
        return false;
    }
    for (uint64_t tag = 0; tag < MESSAGES; tag++) {
        struct op *const op = op_new();
        op->buffer = pattern_new(op->length = LENGTH, seed_of(tag, LENGTH));
        CHECK_OK((active ? weft_send_active : weft_isendv)(
            ep, 0, 0, tag, &(struct iovec){op->buffer, LENGTH}, 1, NULL, op));
        finish_send(op);
    }
    finish_send(start_send(0, 1, 0, 0, OPTIONS(WEFT_DELIVERED)));
    if (me == 1)
        die();
    close_early();
    return true;
}

static void take_last_words(void)
{
    recv_checked(1, 1, 0, 0);
    recv_checked(2, 1, 0, 0);
}

static void on_message(const weft_event *event, const void *data)
{
    CHECK(event->status == WEFT_OK && !gone[event->peer]);
    CHECK_EQ(event->tag, received[event->peer]++);
    pattern_check(data, LENGTH, seed_of(event->tag, LENGTH));
    expect_carried(event->peer, 0, LENGTH);
}

static void on_peer_event(const weft_event *event)
{
    if (event->kind == WEFT_EVENT_PEER_JOINED) {
        joined[event->peer] = true;
        return;
    }
    CHECK_EQ(event->kind, event->peer == 1 ? WEFT_EVENT_PEER_LOST : WEFT_EVENT_PEER_LEFT);
    CHECK(joined[event->peer]);
    CHECK_EQ(received[event->peer], MESSAGES);
    if (!gone[1] && !gone[2])
        check_carried();
    gone[event->peer] = true;
    CHECK_OK(weft_peer_remove(ep, event->peer));
}

/* With both peers removed, the harness needs another to find a provider at work. */
static void end_server(void)
{
    CHECK(gone[1] && gone[2]);
    send_checked(0, 0, 0, LENGTH);
    recv_checked(0, 0, 0, LENGTH);
}

static void a_server_that_posts_one_receive_at_a_time_loses_nothing(void)
{
    weft_event events[8];
    if (clients_send_and_end(false))
        return;
    take_last_words();
    CHECK_OK(weft_irecv(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, buffer, LENGTH, NULL, NULL));
    while (!gone[1] || !gone[2]) {
        const int count = weft_poll(ep, events, COUNT(events), patience_ms());
        CHECK(count > 0);
        for (const weft_event *event = events; event < events + count; event++) {
            if (event->kind != WEFT_EVENT_RECV) {
                on_peer_event(event);
                continue;
            }
            CHECK(joined[event->peer]);
            on_message(event, buffer);
            if (received[1] + received[2] < 2 * MESSAGES)
                CHECK_OK(
                    weft_irecv(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, buffer, LENGTH, NULL, NULL));
        }
    }
    end_server();
}

/* As docs/examples/server.c does. */
static void a_slow_server_that_blocks_and_then_polls_loses_nothing(void)
{
    weft_event event;
    if (clients_send_and_end(false))
        return;
    take_last_words();
    for (unsigned i = 0; i < 2 * MESSAGES; i++) {
        CHECK_OK(weft_recv(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, buffer, LENGTH, &event));
        on_message(&event, buffer);
        sleep_ms(i == 1 ? SLOW_MS : 0);
        while (weft_poll(ep, &event, 1, 0) > 0)
            on_peer_event(&event);
    }
    end_server();
}

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    on_message(message, data);
}

static void handlers_run_before_their_peer_is_reported_gone(void)
{
    weft_event event;
    if (clients_send_and_end(true))
        return;
    take_last_words();
    CHECK_OK(weft_set_handler(ep, 0, on_active, NULL));
    UNTIL(gone[1] && gone[2], weft_poll(ep, &event, 1, 0) > 0 ? on_peer_event(&event) : (void)0);
    end_server();
}

/* Rank 2 keeps the server receiving, but only messages that came after rank 1's end. */
static void a_message_that_nobody_receives_does_not_hide_a_death(void)
{
    if (me == 1) {
        finish_send(start_send(0, 0, 1, LENGTH, OPTIONS(WEFT_DELIVERED)));
        die();
    }
    if (me == 2) {
        while (strcmp(hear(0), "send") == 0) {
            finish_send(start_send(0, 0, 2, LENGTH, OPTIONS(WEFT_DELIVERED)));
            tell(0, "sent");
        }
        return;
    }
    for (const int64_t end = now_ms() + patience_ms(); !count_events(WEFT_EVENT_PEER_LOST, 1);) {
        CHECK(now_ms() < end);
        tell(2, "send");
        hear(2);
        finish_recv(start_recv(WEFT_ANY_PEER, 0, 2, LENGTH, NULL), 2, 2, LENGTH);
        poll_events(10);
    }
    tell(2, "stop");
    recv_checked(1, 0, 1, LENGTH);
}

const struct test_case order_cases[] = {
    CASE(a_server_that_posts_one_receive_at_a_time_loses_nothing, 3, CASE_MORTAL, "log=off"),
    CASE(a_slow_server_that_blocks_and_then_polls_loses_nothing, 3, CASE_MORTAL, "log=off"),
    CASE(handlers_run_before_their_peer_is_reported_gone, 3, CASE_MORTAL, "log=off"),
    CASE(a_message_that_nobody_receives_does_not_hide_a_death, 3, CASE_MORTAL, "log=off"),
    {0},
};
