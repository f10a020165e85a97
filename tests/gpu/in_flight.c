/* What ends while the GPU has a copy in flight. Only the stand-in can hold one there, and it aborts
 * if a buffer is freed under it. */
#include <pthread.h>

#include "buffer.h"

static void await_copy(void)
{
    UNTIL(stand_in->in_flight > 0, poll_events(1));
}

/* Many more queries show that weft has had its chances to report too early. */
static void await_queries(bool polling)
{
    const long before = stand_in->queries;
    UNTIL(stand_in->queries > before + 50, polling ? (void)poll_events(1) : sleep_ms(1));
}

/* The report needs the endpoint's lock, so whoever waits for the copy does not hold that. */
static void *release_later(void *endpoint)
{
    UNTIL(stand_in->in_flight > 0, sleep_ms(1));
    await_queries(false);
    if (endpoint)
        CHECK(report_of(endpoint, me).struct_size > 0);
    stand_in->holds_copies = false;
    return NULL;
}

static pthread_t start_releaser(weft_endpoint *endpoint)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, release_later, endpoint), 0);
    return thread;
}

static void check_released(pthread_t releaser)
{
    CHECK(!stand_in->holds_copies);
    CHECK_EQ(stand_in->in_flight, 0);
    CHECK_EQ(pthread_join(releaser, NULL), 0);
}

/* Rank 0 sends, and the copy of rank `held` does not end. */
static struct op *start_held(struct buffer *buffer, uint32_t held, size_t length, uint32_t flags)
{
    exchange_with(other);
    *buffer = me == 0
                  ? buffer_with(held == 0 || length == LARGE ? IN_DEVICE : IN_HOST, length, 0, 1)
                  : buffer_new(held == 1 ? IN_DEVICE : IN_HOST, length, 0);
    buffer->options.flags = me == held ? flags : 0;
    stand_in->holds_copies = me == held;
    struct op *const op = me == 0 ? send_from(buffer, 1) : receive_into(buffer, 1);
    if (me == held)
        await_copy();
    meet_polling();
    return op;
}

static void a_sleeping_poll_wakes_when_the_copy_ends(void)
{
    struct buffer buffer;
    struct op *const op = start_held(&buffer, 1, SMALL, 0);
    if (me == 1) {
        const pthread_t releaser = start_releaser(ep);
        finish(op, WEFT_EVENT_RECV, WEFT_OK);
        check_released(releaser);
    }
    await(op);
    buffer_check(&buffer, SMALL, 1);
    buffer_free(&buffer);
}

static void other_traffic_goes_on_beside_a_stuck_copy(void)
{
    for (uint32_t held = 0; held < 2; held++) {
        struct buffer buffer;
        struct op *const op = start_held(&buffer, held, LARGE, 0);
        if (me == 0)
            send_checked(1, 1, 2, LARGE);
        else
            recv_checked(0, 1, 2, LARGE);
        CHECK(!op->done);
        meet_polling();
        stand_in->holds_copies = false;
        CHECK_OK(await(op)->status);
        buffer_check(&buffer, LARGE, 1);
        buffer_free(&buffer);
    }
}

static void lose_peer_of(uint32_t sender)
{
    const bool sends = me == sender;
    struct buffer buffer = sends ? buffer_with(IN_DEVICE, LARGE, 0, 1)
                                 : buffer_new(me == 0 ? IN_DEVICE : IN_HOST, LARGE, 0);
    stand_in->holds_copies = me == 0;
    struct op *const op = sends ? send_from(&buffer, 1) : receive_into(&buffer, 1);
    if (me == 0)
        await_copy();
    meet_polling();
    if (me == 1)
        die();
    await_death(1);
    UNTIL(report_of(ep, 1).state == WEFT_PEER_LOST, poll_events(1));
    await_queries(true);
    CHECK(!op->done);
    stand_in->holds_copies = false;
    CHECK_EQ(await(op)->peer, 1);
    CHECK(is_peer_error(op->event.status) || (!sends && op->event.status == WEFT_OK));
    if (op->event.status == WEFT_OK)
        buffer_check(&buffer, LARGE, 1);
    buffer_free(&buffer);
    take_event(WEFT_EVENT_PEER_LOST, 1);
}

static void a_send_to_a_lost_peer_fails_after_its_copy(void)
{
    lose_peer_of(0);
}

static void a_receive_from_a_lost_peer_ends_after_its_copy(void)
{
    lose_peer_of(1);
}

static void canceling_waits_for_the_copy(void)
{
    struct buffer buffer;
    struct op *const op = start_held(&buffer, 0, LARGE, WEFT_CANCELABLE);
    if (me == 0) {
        const pthread_t releaser = start_releaser(ep);
        CHECK_OK(weft_cancel(ep, op));
        check_released(releaser);
    }
    CHECK_STATUS(await(op)->status, WEFT_ERR_CANCELED);
    buffer_free(&buffer);
}

static void a_canceled_receive_leaves_its_message_whole(void)
{
    struct buffer buffer;
    struct op *op = start_held(&buffer, 1, LARGE, WEFT_CANCELABLE);
    if (me == 1) {
        const pthread_t releaser = start_releaser(ep);
        CHECK_OK(weft_cancel(ep, op));
        check_released(releaser);
        finish(op, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
        buffer_free(&buffer);
        buffer = buffer_new(IN_DEVICE, LARGE, 0);
        op = receive_into(&buffer, 1);
    }
    CHECK_OK(await(op)->status);
    buffer_check(&buffer, LARGE, 1);
    buffer_free(&buffer);
}

/* The second get waits behind the first, and nothing but the cancel comes to start it. */
static void a_canceled_get_holds_up_no_other(void)
{
    struct buffer buffer =
        me == 0 ? buffer_new(IN_HOST, LARGE, 0) : buffer_with(IN_DEVICE, LARGE, WEFT_ACCESS_GET, 1);
    stand_in->holds_copies = true;
    const weft_key key = key_of_rank_1(&buffer);
    struct op *const first = me == 0 ? get_into(&buffer, key) : NULL;
    struct op *const second = me == 0 ? get_into(&buffer, key) : NULL;
    exchange_with(other);
    if (me == 1)
        await_copy();
    meet_polling();
    if (first) {
        CHECK_OK(weft_cancel(ep, first));
        finish(first, WEFT_EVENT_GET, WEFT_ERR_CANCELED);
        send_checked(1, 0, 2, SMALL);
        finish(second, WEFT_EVENT_GET, WEFT_OK);
    } else {
        recv_checked(0, 0, 2, SMALL);
        stand_in->holds_copies = false;
    }
    meet_polling();
    buffer_check(&buffer, LARGE, 1);
    buffer_free(&buffer);
}

/* The message has been taken, so the deadline comes too late. */
static void a_deadline_waits_for_the_copy_of_a_small_message(void)
{
    struct buffer buffer = buffer_new(IN_DEVICE, SMALL, 0);
    send_checked(0, 0, 1, SMALL);
    CHECK_EQ(weft_probe(ep, 0, 0, 1, NULL, WEFT_FOREVER, &(weft_event){0}), 1);
    stand_in->holds_copies = true;
    const pthread_t releaser = start_releaser(ep);
    CHECK_OK(weft_set_deadline(ep, 0, 0));
    CHECK_OK(weft_recv(ep, 0, 0, 1, buffer.at, SMALL, NULL));
    CHECK_OK(weft_set_deadline(ep, WEFT_FOREVER, 0));
    check_released(releaser);
    buffer_check(&buffer, SMALL, seed_of(1, SMALL));
    buffer_free(&buffer);
}

static void aborting_a_peer_waits_for_the_copy(void)
{
    struct buffer buffer;
    struct op *const op = start_held(&buffer, 1, LARGE, 0);
    if (me == 1) {
        const pthread_t releaser = start_releaser(ep);
        CHECK_OK(weft_peer_abort(ep, 0));
        check_released(releaser);
        send_checked(me, 0, 2, SMALL);
        recv_checked(me, 0, 2, SMALL);
    }
    CHECK(await(op)->status != WEFT_OK || me == 1);
    buffer_free(&buffer);
}

static void deregistering_waits_for_the_copy(void)
{
    for (size_t i = 0; i < 4; i++) {
        const bool puts = i < 2;
        struct buffer buffer =
            buffer_new(me == 0 ? IN_HOST : IN_DEVICE, i % 2 ? LARGE : SMALL, WEFT_ACCESS_ALL);
        stand_in->holds_copies = true;
        const weft_key key = key_of_rank_1(&buffer);
        if (me == 0) {
            finish((puts ? put_from : get_into)(&buffer, key),
                   puts ? WEFT_EVENT_PUT : WEFT_EVENT_GET, WEFT_ERR_KEY);
        } else {
            await_copy();
            const pthread_t releaser = start_releaser(ep);
            CHECK_OK(weft_deregister(ep, key));
            check_released(releaser);
            buffer.key = 0;
        }
        buffer_free(&buffer);
    }
}

/* Once with a session that must wait for the copy, and once with one that has ended before. */
static void close_under_copy(struct buffer *buffer, struct op *op)
{
    const pthread_t releaser = start_releaser(NULL);
    weft_endpoint *const closing = ep;
    ep = NULL;
    op->done = true;
    const int status = weft_close(closing);
    CHECK(status == WEFT_OK || status == WEFT_ERR_TIMEOUT);
    check_released(releaser);
    CHECK_EQ(stand_in->objects, 1);
    buffer->key = 0;
}

static void closing_waits_for_the_copy(void)
{
    struct buffer buffer;
    struct op *const op = start_held(&buffer, 1, LARGE, 0);
    if (me == 1)
        close_under_copy(&buffer, op);
    else
        await(op);
    buffer_free(&buffer);
}

/* Rank 0 sends a small message and leaves. Rank 1 then starts to receive it. */
static struct op *receive_after_sender_left(struct buffer *buffer)
{
    if (me == 0) {
        send_checked(1, 0, 1, SMALL);
        close_early();
        return NULL;
    }
    *buffer = buffer_new(IN_DEVICE, SMALL, 0);
    UNTIL(report_of(ep, 0).state == WEFT_PEER_LEFT, sleep_ms(1));
    stand_in->holds_copies = true;
    return receive_into(buffer, 1);
}

static void closing_waits_for_the_copy_of_a_departed_peers_message(void)
{
    struct buffer buffer;
    struct op *const op = receive_after_sender_left(&buffer);
    if (!op)
        return;
    close_under_copy(&buffer, op);
    buffer_free(&buffer);
}

static void a_peers_leaving_is_reported_after_the_copy_of_its_message(void)
{
    struct buffer buffer;
    struct op *const op = receive_after_sender_left(&buffer);
    if (!op)
        return;
    await_queries(true);
    CHECK(!op->done && count_events(WEFT_EVENT_PEER_LEFT, 0) == 0);
    stand_in->holds_copies = false;
    take_event(WEFT_EVENT_PEER_LEFT, 0);
    CHECK(op->done);
    buffer_check(&buffer, SMALL, seed_of(1, SMALL));
    buffer_free(&buffer);
}

/* The completed send makes the exit drain the endpoint, and give the stuck receives up. */
static void an_exit_does_not_wait_for_a_stuck_copy(void)
{
    struct buffer large, small;
    struct op *const op = start_held(&large, 1, LARGE, 0);
    if (me == 1) {
        small = buffer_new(IN_DEVICE, SMALL, 0);
        CHECK_EQ(weft_probe(ep, 0, 0, 2, NULL, WEFT_FOREVER, &(weft_event){0}), 1);
        receive_into(&small, 2);
        send_checked(0, 0, 3, SMALL);
        exit(0); /* NOLINT(concurrency-mt-unsafe): that is the case */
    }
    send_checked(1, 0, 2, SMALL);
    recv_checked(1, 0, 3, SMALL);
    CHECK(await(op)->status != WEFT_OK);
    buffer_free(&large);
}

/* Rank 2 is stopped with its receives matched, so those sends keep the pinned buffers that they
 * may. */
static void a_stalled_peer_holds_up_no_other(void)
{
    enum { CHANNELS = 8 };
    struct op *ops[CHANNELS];
    struct buffer buffer = buffer_with(me == 2 ? IN_HOST : IN_DEVICE, 8 * LARGE, 0, 1);
    for (uint32_t channel = 0; channel < CHANNELS; channel++) {
        ops[channel] = op_new();
        ops[channel]->done = me == 1;
        if (me == 1)
            continue;
        CHECK_OK(me == 0
                     ? weft_isend(ep, 2, channel, 0, buffer.at, buffer.length, &buffer.options,
                                  ops[channel])
                     : weft_irecv(ep, 0, channel, 0, buffer.at, buffer.length, NULL, ops[channel]));
    }
    stand_in->holds_copies = true;
    UNTIL(me != 0 || stand_in->in_flight > CHANNELS, poll_events(1));
    meet_polling();
    meet();
    stand_in->holds_copies = false;
    if (me < 2) {
        CHECK_OK(await(me == 0 ? send_from(&buffer, 1) : receive_into(&buffer, 1))->status);
        buffer_check(&buffer, buffer.length, 1);
    }
    CHECK(me != 0 || !ops[CHANNELS - 1]->done);
    meet();
    if (me == 2)
        die();
    await_death(2);
    for (uint32_t channel = 0; me == 0 && channel < CHANNELS; channel++)
        CHECK(is_peer_error(await(ops[channel])->status));
    buffer_free(&buffer);
}

static void *register_memory(void *buffer)
{
    *(struct buffer *)buffer = buffer_new(IN_DEVICE, LARGE, 0);
    return NULL;
}

/* Pinning and mapping both wait for the kernel. Over TCP nothing is mapped. */
static void a_running_kernel_holds_up_no_other_traffic(void)
{
    struct buffer buffer;
    pthread_t thread;
    stand_in->runs_kernel = true;
    CHECK_EQ(pthread_create(&thread, NULL, register_memory, &buffer), 0);
    UNTIL(stand_in->waiting > 0, sleep_ms(1));
    exchange_with(other);
    stand_in->runs_kernel = false;
    CHECK_EQ(pthread_join(thread, NULL), 0);
    stand_in->runs_kernel = true;
    struct op *const op = me == 0 ? send_from(&buffer, 1) : receive_into(&buffer, 1);
    UNTIL(me == 0 || op->done || stand_in->waiting > 0, poll_events(1));
    exchange_with(other);
    stand_in->runs_kernel = false;
    CHECK_OK(await(op)->status);
    buffer_free(&buffer);
}

const struct test_case in_flight_cases[] = {
    CASE(a_sleeping_poll_wakes_when_the_copy_ends, 2, 0, "spin=0 keeper=on"),
    CASE(other_traffic_goes_on_beside_a_stuck_copy, 2),
    CASE(a_send_to_a_lost_peer_fails_after_its_copy, 2, CASE_MORTAL, "peer_timeout=1s"),
    CASE(a_receive_from_a_lost_peer_ends_after_its_copy, 2, CASE_MORTAL, "peer_timeout=1s"),
    CASE(canceling_waits_for_the_copy, 2),
    CASE(a_canceled_receive_leaves_its_message_whole, 2),
    CASE(a_canceled_get_holds_up_no_other, 2),
    CASE(a_deadline_waits_for_the_copy_of_a_small_message, 1, 0, "detect_memory=on"),
    CASE(aborting_a_peer_waits_for_the_copy, 2),
    CASE(deregistering_waits_for_the_copy, 2),
    CASE(closing_waits_for_the_copy, 2, .only = {[1] = "close_timeout=1ms"}),
    CASE(closing_waits_for_the_copy_of_a_departed_peers_message, 2),
    CASE(a_peers_leaving_is_reported_after_the_copy_of_its_message, 2),
    CASE(an_exit_does_not_wait_for_a_stuck_copy, 2, CASE_MORTAL),
    CASE(a_stalled_peer_holds_up_no_other, 3, 0, "cuda_ipc=off", .only = {[2] = "keeper=off"}),
    CASE(a_running_kernel_holds_up_no_other_traffic, 2),
    {0},
};
