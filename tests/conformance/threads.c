/* Several of the caller's threads on one endpoint. */
#include "cases.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

enum { THREADS = 4, ROUNDS = 100 };

static void run_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    uint32_t numbers[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        numbers[i] = i;
        CHECK_EQ(pthread_create(&threads[i], NULL, work, &numbers[i]), 0);
    }
    for (uint32_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

static size_t size_of(size_t round)
{
    return round % 10 == 9 ? 150 * KIB : round;
}

static void *ping_pong(void *number)
{
    uint32_t thread = *(uint32_t *)number;
    for (size_t round = 0; round < ROUNDS; round++) {
        if (me == thread % 2)
            send_checked(other, thread / 2, thread, size_of(round));
        recv_checked(other, thread / 2, thread, size_of(round));
        if (me != thread % 2)
            send_checked(other, thread / 2, thread, size_of(round));
    }
    return NULL;
}

static void four_threads_block_on_one_endpoint(void)
{
    run_threads(ping_pong);
}

/* The context of an operation that any thread may see complete. */
struct shared_op {
    uint8_t *buffer;
    atomic_int completions;
};
static struct shared_op shared_ops[THREADS][ROUNDS][2];
static atomic_int completed;

static void poll_shared(int timeout_ms)
{
    weft_event events[4];
    int count = weft_poll(ep, events, COUNT(events), timeout_ms);
    CHECK(count >= 0);
    for (int i = 0; i < count; i++) {
        struct shared_op *op = events[i].context;
        CHECK_OK(events[i].status);
        if (!op)
            continue;
        CHECK_EQ(atomic_fetch_add(&op->completions, 1), 0);
        if (events[i].kind == WEFT_EVENT_RECV) {
            CHECK_EQ(events[i].length, size_of(events[i].tag));
            pattern_check(op->buffer, events[i].length, seed_of(events[i].tag, events[i].channel));
            expect_carried(other, events[i].length, events[i].length);
        }
        free(op->buffer);
        completed++;
    }
}

static void *start_and_poll(void *number)
{
    uint32_t channel = *(uint32_t *)number;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct shared_op *ops = shared_ops[channel][round];
        size_t size = size_of(round);
        ops[0].buffer = blank_new(size);
        ops[1].buffer = pattern_new(size, seed_of(round, channel));
        CHECK_OK(weft_irecv(ep, other, channel, WEFT_ANY_TAG, ops[0].buffer, size, NULL, &ops[0]));
        CHECK_OK(weft_isend(ep, other, channel, round, ops[1].buffer, size, NULL, &ops[1]));
        poll_shared(0);
    }
    UNTIL(completed == 2 * THREADS * ROUNDS, poll_shared(5));
    return NULL;
}

static void four_polling_threads_see_each_event_once(void)
{
    run_threads(start_and_poll);
}

static atomic_int inside_handler, handled;
static uint64_t next_tags[THREADS]; /* needs no lock if handlers take turns */

static void take_turns(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(atomic_fetch_add(&inside_handler, 1), 0);
    CHECK_EQ(message->tag, next_tags[message->channel]++);
    pattern_check(data, size_of(message->tag), message->tag);
    expect_carried(other, message->length, message->length);
    inside_handler--;
    handled++;
}

static void *send_active_and_poll(void *number)
{
    uint32_t channel = *(uint32_t *)number;
    CHECK_OK(weft_set_handler(ep, channel, take_turns, NULL));
    for (size_t round = 0; round < ROUNDS; round++) {
        struct shared_op *op = shared_ops[channel][round];
        op->buffer = pattern_new(size_of(round), round);
        struct iovec part = {op->buffer, size_of(round)};
        CHECK_OK(weft_send_active(ep, other, channel, round, &part, 1, NULL, op));
        poll_shared(0);
    }
    UNTIL(completed + handled == 2 * THREADS * ROUNDS, poll_shared(5));
    return NULL;
}

static void handlers_run_one_at_a_time_among_four_threads(void)
{
    run_threads(send_active_and_poll);
}

static void count_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, handled);
    pattern_check(data, size_of(message->tag), message->tag);
    expect_carried(other, 0, message->length);
    handled++;
}

static void *only_poll(void *number)
{
    (void)number;
    UNTIL(handled == ROUNDS, poll_shared(0));
    return NULL;
}

/* In the pauses the threads poll shared memory without the lock. */
static void threads_that_never_wait_miss_no_message(void)
{
    if (me == 0) {
        CHECK_OK(weft_set_handler(ep, 0, count_message, NULL));
        run_threads(only_poll);
    }
    for (size_t round = 0; round < ROUNDS && me == 1; round++) {
        uint8_t *const data = pattern_new(size_of(round), round);
        CHECK_OK(weft_send_active(ep, 0, 0, round, &(struct iovec){data, size_of(round)}, 1,
                                  OPTIONS(.flags = WEFT_QUIET), NULL));
        free(data);
        poll_events(1);
    }
    meet_polling();
}

static void wake_in_handler(int number)
{
    (void)number;
    weft_wake(ep); /* NOLINT(bugprone-signal-handler,cert-sig30-c): weft.h allows it */
}

static void *wake_soon(void *by_signal)
{
    sleep_ms(10); /* either order is right; this one is the harder */
    if (by_signal)
        CHECK_EQ(raise(SIGUSR1), 0);
    else
        CHECK_OK(weft_wake(ep));
    return NULL;
}

static void sleep_until_woken(void)
{
    CHECK(signal(SIGUSR1, wake_in_handler) != SIG_ERR);
    exchange_with(other);
    take_event(WEFT_EVENT_PEER_JOINED, other);
    for (int by_signal = 0; by_signal < 2; by_signal++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, wake_soon, by_signal ? ep : NULL), 0);
        CHECK_EQ(poll_events(WEFT_FOREVER), 0);
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
}

static void a_thread_or_a_signal_handler_wakes_a_poll(void)
{
    sleep_until_woken();
}

static void *send_to_oneself_soon(void *unused)
{
    sleep_ms(10);
    send_checked(me, 0, 1, LARGE);
    return unused;
}

static void a_send_to_oneself_wakes_the_receiving_thread(void)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, send_to_oneself_soon, NULL), 0);
    recv_checked(me, 0, 1, LARGE);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

const struct test_case thread_cases[] = {
    CASE(four_threads_block_on_one_endpoint, 2, .settings = "keeper=on"),
    CASE(four_polling_threads_see_each_event_once, 2, .settings = "keeper=on"),
    CASE(handlers_run_one_at_a_time_among_four_threads, 2, .settings = "keeper=on"),
    CASE(threads_that_never_wait_miss_no_message, 2, .settings = "keeper=on"),
    CASE(a_thread_or_a_signal_handler_wakes_a_poll, 2, .only = {"keeper=on", "keeper=off"}),
    CASE(a_send_to_oneself_wakes_the_receiving_thread, 1, .settings = "keeper=on"),
    {0},
};
