/* Rank 1 exits without weft_close(), and every send that had completed arrives all the same. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "cases.h"

/* Quiet active sends complete at once. These are more than rank 0 has credit or sockets for. */
enum { MESSAGES = 400, LENGTH = 30000, DEAD_LENGTH = 256 << 10 };

static size_t handled;

static size_t length_of(uint64_t tag)
{
    return tag % 100 == 99 ? LARGE : LENGTH;
}

static void on_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, handled++);
    CHECK_EQ(message->length, length_of(message->tag));
    pattern_check(data, message->length, message->tag);
    expect_carried(1, 0, message->length);
}

static void send_all(void)
{
    for (uint64_t tag = 0; tag < MESSAGES; tag++) {
        const struct iovec part = {pattern_new(length_of(tag), tag), length_of(tag)};
        CHECK_OK(weft_send_active(ep, 0, 0, tag, &part, 1, OPTIONS(WEFT_QUIET), NULL));
        free(part.iov_base);
    }
    tell(0, "sent");
}

/* It takes nothing before the sender is on its way out. */
static void receive_all(enum weft_event_kind last)
{
    CHECK_TEXT(hear(1), "sent");
    CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
    take_event(last, 1);
    CHECK_EQ(handled, MESSAGES);
}

static _Noreturn void leave(void)
{
    exit(0); /* NOLINT(concurrency-mt-unsafe) */
}

static void completed_sends_outlast_an_exit(void)
{
    if (me == 0) {
        receive_all(WEFT_EVENT_PEER_LOST);
        return;
    }
    send_all();
    leave();
}

static void send_and_exit(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint, (void)message, (void)data;
    send_all();
    leave();
}

static void exit_from_a_handler(bool async)
{
    if (me == 0) {
        finish_send(start_send(1, 2, 0, 0, NULL));
        CHECK_OK(weft_send_active(ep, 1, 1, 0, NULL, 0, OPTIONS(WEFT_QUIET), NULL));
        poll_events(0);
        receive_all(WEFT_EVENT_PEER_LOST);
        return;
    }
    CHECK_OK((async ? weft_set_async_handler : weft_set_handler)(ep, 1, send_and_exit, NULL));
    if (async)
        sleep_ms(patience_ms());
    else
        weft_recv(ep, 0, 3, 0, NULL, 0, NULL);
    FAIL("the handler has not ended the process");
}

static void they_outlast_an_exit_from_a_handler(void)
{
    exit_from_a_handler(false);
}

static void they_outlast_an_exit_on_the_progress_thread(void)
{
    exit_from_a_handler(true);
}

static void *wait_for_ever(void *unused)
{
    uint8_t byte;
    weft_recv(ep, 0, 3, 0, &byte, 1, NULL);
    _exit(3); /* nothing may disturb its call */
    return unused;
}

static void they_outlast_an_exit_beside_a_blocked_thread(void)
{
    pthread_t thread;
    exchange_with(other);
    if (me == 0) {
        receive_all(WEFT_EVENT_PEER_LOST);
        return;
    }
    send_all();
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
    CHECK(pthread_detach(thread) == 0);
    sleep_ms(20);
    leave();
}

/* ---- Unfinished operations ---- */

static uint8_t *dead; /* as main's variables are, once it has returned */

static void kill_buffers(void)
{
    memset(dead, BLANK, DEAD_LENGTH);
}

enum { HELD_CHANNEL = 9, HELD_LENGTH = 5 << 20 };

/* Rank 0 takes the second of these only once it has handled the first. */
static void hold_the_drain(void)
{
    const struct iovec part = {pattern_new(HELD_LENGTH, 0), HELD_LENGTH};
    for (int i = 0; i < 2; i++)
        CHECK_OK(weft_send_active(ep, 0, HELD_CHANNEL, 0, &part, 1, OPTIONS(WEFT_QUIET), NULL));
    free(part.iov_base);
}

static void ignore_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint, (void)message, (void)data;
}

/* Rank 0 aims at the dead memory in every way, once the drain has begun. */
static void use_the_buffers_of_an_exiting_peer(void)
{
    const weft_key key = hear_number(1);
    CHECK_TEXT(hear(1), "sent");
    CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
    UNTIL(handled == MESSAGES, poll_events(1));
    struct op *const ops[] = {start_send(1, 4, 1, DEAD_LENGTH, NULL),
                              start_recv(1, 5, 1, DEAD_LENGTH, NULL),
                              start_put(1, key, 0, DEAD_LENGTH, NULL), start_get(1, key, 0, 8)};
    CHECK(await(ops[3])->status == WEFT_ERR_PEER_LEFT);
    CHECK_OK(weft_set_handler(ep, HELD_CHANNEL, ignore_message, NULL));
    for (size_t i = 0; i < COUNT(ops); i++)
        CHECK(is_peer_error(await(ops[i])->status));
    take_event(WEFT_EVENT_PEER_LOST, 1);
}

static void the_buffers_of_unfinished_operations_are_left_alone(void)
{
    weft_key key;
    exchange_with(other);
    if (me == 0) {
        use_the_buffers_of_an_exiting_peer();
        return;
    }
    dead = pattern_new(DEAD_LENGTH, 1);
    CHECK_OK(weft_register(ep, dead, DEAD_LENGTH, WEFT_ACCESS_ALL, NULL, &key));
    CHECK_OK(weft_irecv(ep, 0, 4, 1, dead, DEAD_LENGTH, NULL, NULL));
    CHECK_OK(weft_isend(ep, 0, 5, 1, dead, DEAD_LENGTH, NULL, NULL));
    tell_number(0, key);
    hold_the_drain();
    send_all();
    CHECK(atexit(kill_buffers) == 0);
    leave();
}

/* ---- The program's own, later, handlers ---- */

static struct op *unfinished;

static void finish_and_close(void)
{
    tell(0, "still here");
    finish_recv(unfinished, 0, 1, LARGE);
    close_early();
}

static void open_by_hand(void)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    ep = open_endpoint("%s", "log=off refusal_timeout=100ms");
    CHECK_OK(weft_address(ep, address));
    for (uint32_t rank = 0; rank < ranks; rank++)
        tell(rank, address);
    for (uint32_t rank = 0; rank < ranks; rank++)
        CHECK_OK(weft_peer_add(ep, hear(rank), &peer));
    meet();
}

static void a_later_exit_handler_can_finish_operations_and_close(void)
{
    CHECK(me == 0 || atexit(finish_and_close) == 0);
    open_by_hand();
    if (me == 0) {
        CHECK_TEXT(hear(1), "sent");
        CHECK_TEXT(hear(1), "still here");
        CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
        send_checked(1, 4, 1, LARGE);
        take_event(WEFT_EVENT_PEER_LEFT, 1);
        CHECK_EQ(handled, MESSAGES);
        return;
    }
    unfinished = start_recv(0, 4, 1, LARGE, NULL);
    send_all();
    leave();
}

static void a_later_exit_handler_can_send_without_closing(void)
{
    CHECK(me == 0 || atexit(send_all) == 0);
    open_by_hand();
    if (me == 1)
        leave();
    receive_all(WEFT_EVENT_PEER_LOST);
}

/* ---- Exits that must not wait for long ---- */

static void a_forked_child_leaves_the_draining_to_its_parent(void)
{
    int status;
    exchange_with(other);
    if (me == 0) {
        CHECK_TEXT(hear(1), "sent");
        CHECK_TEXT(hear(1), "reaped");
        CHECK_OK(weft_set_handler(ep, 0, on_message, NULL));
        UNTIL(handled == MESSAGES, poll_events(1));
        return;
    }
    send_all();
    const pid_t child = fork();
    if (child == 0)
        leave();
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    tell(0, "reaped");
}

/* Rank 0 has no handler, so it never takes them. */
static void an_exit_waits_no_longer_than_close_timeout(void)
{
    exchange_with(other);
    if (me == 1) {
        send_all();
        leave();
    }
    CHECK_TEXT(hear(1), "sent");
    take_event(WEFT_EVENT_PEER_LOST, 1);
}

#define QUIET "log=off refusal_timeout=100ms"
#define PATIENT QUIET " close_timeout=1h"

const struct test_case exit_cases[] = {
    CASE(completed_sends_outlast_an_exit, 2, CASE_MORTAL, PATIENT),
    CASE(they_outlast_an_exit_from_a_handler, 2, CASE_MORTAL, PATIENT, {[1] = "keeper=off"}),
    CASE(they_outlast_an_exit_on_the_progress_thread, 2, CASE_MORTAL, PATIENT),
    CASE(they_outlast_an_exit_beside_a_blocked_thread, 2, CASE_MORTAL, PATIENT),
    CASE(the_buffers_of_unfinished_operations_are_left_alone, 2, CASE_MORTAL, PATIENT,
         {[1] = "keeper=off"}),
    CASE(a_later_exit_handler_can_finish_operations_and_close, 2, CASE_BARE),
    CASE(a_later_exit_handler_can_send_without_closing, 2, CASE_BARE),
    CASE(a_forked_child_leaves_the_draining_to_its_parent, 2, 0, PATIENT),
    CASE(an_exit_waits_no_longer_than_close_timeout, 2, CASE_MORTAL, QUIET " close_timeout=50ms"),
    {0},
};
