/* Active messages, and what their handlers may do. */
#include "cases.h"

#include <pthread.h>

enum { CHANNEL = 7, ROUND = 16 };

/* The context of a handler. Messages are tagged 0, 1, 2 and so on. */
struct inbox {
    weft_peer from;
    uint64_t handled;
    pthread_t thread;
};

static size_t size_of(uint64_t tag)
{
    static const size_t sizes[] = {0, 1, LARGE, 15, 3000, 32 * KIB, 32 * KIB + 1, 100};
    return sizes[tag % COUNT(sizes)];
}

static struct op *start_active(weft_peer peer, uint64_t tag)
{
    struct op *op = op_new();
    op->length = size_of(tag);
    op->buffer = pattern_new(op->length, tag);
    size_t cut = op->length / 3;
    struct iovec parts[] = {{op->buffer, cut}, {op->buffer + cut, op->length - cut}};
    CHECK_OK(weft_send_active(ep, peer, CHANNEL, tag, parts, COUNT(parts),
                              OPTIONS(.flags = tag % 2 ? WEFT_IMMEDIATE : 0, .immediate = ~tag),
                              op));
    return op;
}

static void check_next(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    struct inbox *inbox = message->context;
    CHECK(endpoint == ep && pthread_equal(inbox->thread, pthread_self()));
    CHECK(message->kind == WEFT_EVENT_ACTIVE && message->channel == CHANNEL);
    CHECK_EQ(message->peer, inbox->from);
    CHECK_EQ(message->tag, inbox->handled);
    CHECK_EQ(message->length, size_of(message->tag));
    CHECK_EQ(message->flags & WEFT_IMMEDIATE, message->tag % 2 ? WEFT_IMMEDIATE : 0);
    CHECK(message->tag % 2 == 0 || message->value == ~message->tag);
    CHECK_EQ((uintptr_t)data % 16, 0);
    pattern_check(data, message->length, message->tag);
    expect_carried(message->peer, 0, message->length);
    inbox->handled++;
}

static struct inbox *listen_with(weft_handler *handler, weft_peer from)
{
    static struct inbox inbox;
    inbox.from = from;
    inbox.thread = pthread_self();
    CHECK_OK(weft_set_handler(ep, CHANNEL, handler, &inbox));
    return &inbox;
}

static void exchange_a_round(weft_peer peer)
{
    struct op *ops[ROUND];
    struct inbox *inbox = listen_with(check_next, peer);
    for (uint64_t tag = 0; tag < ROUND; tag++)
        ops[tag] = start_active(peer, tag);
    for (uint64_t tag = 0; tag < ROUND; tag++)
        finish_send(ops[tag]);
    UNTIL(inbox->handled == ROUND, poll_events(patience_ms()));
}

static void active_messages_of_any_size_are_handled_in_order(void)
{
    exchange_a_round(other);
}

static void active_messages_to_oneself_are_handled_in_order(void)
{
    exchange_a_round(me);
}

static void active_messages_beyond_the_eager_memory_are_handled(void)
{
    exchange_a_round(other);
}

/* A rally: rank 0 serves each tag, and rank 1 returns it. */
static struct op *rally[ROUND];

static void answer(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    check_next(endpoint, message, data);
    uint64_t tag = message->tag + (me == 0);
    if (tag < ROUND)
        rally[tag] = start_active(other, tag);
}

static void finish_answers(void)
{
    for (size_t tag = 0; tag < ROUND; tag++)
        finish_send(rally[tag]);
}

static void a_handler_may_send(void)
{
    struct inbox *inbox = listen_with(answer, other);
    if (me == 0)
        rally[0] = start_active(1, 0);
    UNTIL(inbox->handled == ROUND, poll_events(patience_ms()));
    finish_answers();
}

static void try_to_block(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    static bool inside;
    static uint8_t buffer[LARGE];
    weft_event event;
    CHECK(!inside);
    inside = true;
    CHECK_ERROR(weft_recv(ep, 0, 0, 1, buffer, 8, NULL), WEFT_ERR_STATE, "handler");
    CHECK_STATUS(weft_send(ep, 0, 0, 1, buffer, sizeof buffer), WEFT_ERR_STATE);
    CHECK_STATUS(weft_probe(ep, 0, 0, 1, NULL, WEFT_FOREVER, &event), WEFT_ERR_STATE);
    CHECK_STATUS(weft_poll(ep, &event, 1, WEFT_FOREVER), WEFT_ERR_STATE);
    CHECK_STATUS(weft_flush(ep, 0), WEFT_ERR_STATE);
    poll_events(0); /* allowed, and runs no second handler inside this one */
    check_next(endpoint, message, data);
    inside = false;
}

static void a_handler_may_poll_but_not_block(void)
{
    if (me == 0) {
        struct op *first = start_active(1, 0);
        finish_send(start_active(1, 1));
        finish_send(first);
    } else {
        struct inbox *inbox = listen_with(try_to_block, 0);
        UNTIL(inbox->handled == 2, poll_events(patience_ms()));
    }
    exchange_with(other);
}

static void active_messages_wait_for_a_handler(void)
{
    for (uint64_t first = 0; first < 2 * (uint64_t)ROUND; first += ROUND) {
        if (me == 0) {
            struct op *ops[ROUND];
            hear_polling(1);
            for (size_t i = 0; i < ROUND; i++)
                ops[i] = start_active(1, first + i);
            exchange_with(1);
            for (size_t i = 0; i < ROUND; i++)
                finish_send(ops[i]);
            continue;
        }
        weft_event found;
        tell(0, "send");
        exchange_with(0);
        poll_for(10);
        CHECK_EQ(weft_probe(ep, 0, CHANNEL, WEFT_ANY_TAG, NULL, 0, &found), 0);
        struct inbox *inbox = listen_with(check_next, 0);
        CHECK_EQ(inbox->handled, first);
        UNTIL(inbox->handled == first + ROUND, poll_events(patience_ms()));
        CHECK_OK(weft_set_handler(ep, CHANNEL, NULL, NULL));
    }
}

static void handlers_run_inside_a_blocking_receive(void)
{
    struct inbox *inbox = listen_with(answer, other);
    if (me == 0) {
        rally[0] = start_active(1, 0);
        UNTIL(inbox->handled == ROUND, poll_events(patience_ms()));
    }
    exchange_with(other); /* rank 1 makes no other call */
    CHECK_EQ(inbox->handled, ROUND);
    finish_answers();
}

static void the_progress_thread_runs_no_handler(void)
{
    struct inbox *inbox = listen_with(check_next, other);
    struct region region = region_share(8, WEFT_ACCESS_PUT);
    if (me == 0) {
        finish_send(start_active(1, 0));
        finish_send(start_active(1, 1));
        finish_put(
            start_put(1, region.key, 0, 8, NULL)); /* the progress thread has read this far */
        tell(1, "sent");
    } else {
        hear(0);
        CHECK_EQ(inbox->handled, 0);
        UNTIL(inbox->handled == 2, poll_events(patience_ms()));
    }
    region_end(&region);
}

static int try_active(weft_peer peer, uint64_t tag)
{
    const struct iovec part = {pattern_new(size_of(tag), tag), size_of(tag)};
    const int sent = weft_send_active(
        ep, peer, CHANNEL, tag, &part, 1,
        OPTIONS(.flags = WEFT_TRY | (tag % 2 ? WEFT_IMMEDIATE : 0), .immediate = ~tag), NULL);
    free(part.iov_base);
    CHECK(sent == 0 || sent == 1);
    return sent;
}

static void a_tried_send_leaves_at_once_or_not_at_all(void)
{
    if (me == 1) {
        struct inbox *inbox = listen_with(check_next, 0);
        UNTIL(inbox->handled == 2, poll_events(patience_ms()));
        tell(0, "handled");
        UNTIL(inbox->handled == 3, poll_events(patience_ms()));
        return;
    }
    CHECK_EQ(try_active(1, 0), 0); /* there is no link */
    finish_send(start_active(1, 0));
    UNTIL(try_active(1, 1), poll_events(0));
    hear(1);
    poll_events(0);
    CHECK_EQ(try_active(1, 2), 0); /* it is above the eager limit */
    finish_send(start_active(1, 2));
}

/* Overwrites the buffer at once, which only a copy survives. */
static void send_quietly(weft_peer peer, uint32_t channel, uint64_t tag)
{
    size_t length = size_of(tag), cut = length / 3;
    uint8_t *buffer = pattern_new(length, tag);
    struct iovec parts[] = {{buffer, cut}, {buffer + cut, length - cut}};
    uint32_t flags = WEFT_QUIET | (tag % 2 ? WEFT_IMMEDIATE : 0);
    CHECK_OK(weft_send_active(ep, peer, channel, tag, parts, COUNT(parts),
                              OPTIONS(.flags = flags, .immediate = ~tag), NULL));
    explicit_bzero(buffer, length);
    free(buffer);
}

/* An event for any of them would fail dispatch(). The first round waits for the link. */
static void quiet_sends_are_copied_and_have_no_event(void)
{
    struct inbox *inbox = listen_with(check_next, other);
    for (uint64_t tag = 0; tag < 2 * ROUND; tag++) {
        send_quietly(other, CHANNEL, tag);
        if (tag % ROUND == ROUND - 1)
            UNTIL(inbox->handled > tag, poll_events(patience_ms()));
    }
    meet_polling();
}

static void an_empty_quiet_send_needs_no_list(void)
{
    struct inbox *inbox = listen_with(check_next, other);
    CHECK_OK(weft_send_active(ep, other, CHANNEL, 0, NULL, 0, OPTIONS(.flags = WEFT_QUIET), NULL));
    UNTIL(inbox->handled == 1, poll_events(patience_ms()));
    meet_polling();
}

static void a_quiet_send_that_fails_has_an_event(void)
{
    exchange_with(other);
    meet_polling();
    if (me == 1)
        die();
    await_death(1);
    struct op *op = op_new();
    op->buffer = pattern_new(LARGE, 0);
    int status = weft_send_active(ep, 1, CHANNEL, 0, &(struct iovec){op->buffer, LARGE}, 1,
                                  OPTIONS(.flags = WEFT_QUIET), op);
    CHECK_OK(status);
    finish_lost(op, 1);
}

static void echo_off_the_main_thread(weft_endpoint *endpoint, const weft_event *message,
                                     const void *data)
{
    (void)endpoint;
    CHECK(gettid() != getpid());
    CHECK_EQ(message->length, size_of(message->tag));
    pattern_check(data, message->length, message->tag);
    send_quietly(message->peer, CHANNEL, message->tag);
}

/* The ordinary handler's message comes first, and still waits for the program. */
static void the_progress_thread_runs_async_handlers(void)
{
    struct inbox *inbox = listen_with(check_next, other);
    if (me == 0) {
        finish_send(start_active(1, 0));
        for (uint64_t tag = 0; tag < ROUND; tag++)
            send_quietly(1, CHANNEL + 1, tag);
        tell(1, "sent");
        UNTIL(inbox->handled == ROUND, poll_events(patience_ms()));
        tell(1, "answered");
    } else {
        hear(0);
        CHECK_OK(weft_set_async_handler(ep, CHANNEL + 1, echo_off_the_main_thread, NULL));
        hear(0);
        CHECK_EQ(inbox->handled, 0);
        UNTIL(inbox->handled == 1, poll_events(patience_ms()));
    }
}

const struct test_case active_cases[] = {
    CASE(active_messages_of_any_size_are_handled_in_order, 2),
    CASE(active_messages_to_oneself_are_handled_in_order, 1),
    CASE(active_messages_beyond_the_eager_memory_are_handled, 2, .settings = "eager_memory=64KiB"),
    CASE(a_tried_send_leaves_at_once_or_not_at_all, 2),
    CASE(a_handler_may_send, 2),
    CASE(a_handler_may_poll_but_not_block, 2),
    CASE(active_messages_wait_for_a_handler, 2),
    CASE(handlers_run_inside_a_blocking_receive, 2),
    CASE(the_progress_thread_runs_no_handler, 2, .settings = "keeper=on"),
    CASE(the_progress_thread_runs_async_handlers, 2, .settings = "keeper=on"),
    CASE(quiet_sends_are_copied_and_have_no_event, 2),
    CASE(an_empty_quiet_send_needs_no_list, 2),
    CASE(a_quiet_send_that_fails_has_an_event, 2, CASE_MORTAL),
    {0},
};
