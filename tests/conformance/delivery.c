/* WEFT_DELIVERED: a send completes once the peer's endpoint has the message, received or not. */
#include "cases.h"

#define DELIVERED OPTIONS(.flags = WEFT_DELIVERED)

static const size_t sizes[] = {0, 100, 32 * KIB, 32 * KIB + 1, 300 * KIB, LARGE};

static void deliver_each_size(weft_peer peer)
{
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_send(start_send(peer, 0, i, sizes[i], DELIVERED));
}

static void peers_that_deliver_before_they_receive_do_not_hang(void)
{
    const weft_peer peers[] = {other, me};
    for (size_t i = 0; i < COUNT(peers); i++) {
        deliver_each_size(peers[i]);
        meet_polling();
        for (size_t tag = COUNT(sizes); tag-- > 0;)
            recv_checked(peers[i], 0, tag, sizes[tag]);
    }
}

static void early_sends_need_no_receive(void)
{
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_send(start_send(other, 0, i, sizes[i], OPTIONS(.flags = WEFT_EARLY)));
    meet_polling();
    for (size_t tag = COUNT(sizes); tag-- > 0;)
        recv_checked(other, 0, tag, sizes[tag]);
}

static void delivered_messages_meet_receives_that_were_posted_first(void)
{
    struct op *receives[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++)
        receives[i] = start_recv(other, 0, i, sizes[i], NULL);
    meet_polling();
    deliver_each_size(other);
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_recv(receives[i], other, i, sizes[i]);
}

/* Rank 1 makes no call meanwhile. */
static void the_progress_thread_takes_delivered_messages(void)
{
    if (me == 0) {
        deliver_each_size(1);
        tell(1, "delivered");
        return;
    }
    hear(0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        weft_event found;
        CHECK_EQ(weft_probe(ep, 0, 0, WEFT_ANY_TAG, OPTIONS(.flags = WEFT_CLAIM), 0, &found), 1);
        finish_recv(start_recv(0, 0, 0, sizes[i] / 2, OPTIONS(.claim = found.claim)), 0, i,
                    sizes[i]);
    }
}

/* With no progress thread, rank 1 takes nothing while it waits for a note. */
static void a_delivered_send_waits_for_a_stopped_peer(void)
{
    exchange_with(other);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == 1) {
            tell(0, "stopped");
            hear(0);
            hear_polling(0);
            recv_checked(0, 1, i, 8);
            recv_checked(0, 0, i, sizes[i]);
            continue;
        }
        hear_polling(1);
        struct op *plain = start_send(1, 1, i, 8, NULL);
        struct op *delivered = start_send(1, 0, i, sizes[i], DELIVERED);
        finish_send(plain);
        poll_for(20);
        CHECK(!delivered->done);
        CHECK_TEXT(describe(ep), "waiting 1 send of");
        tell(1, "poll");
        finish_send(delivered);
        tell(1, "receive");
    }
}

static void a_delivered_send_with_sync_waits_for_its_receive(void)
{
    weft_event found;
    if (me == 1) {
        CHECK_EQ(weft_probe(ep, 0, 0, 1, NULL, patience_ms(), &found), 1);
        exchange_with(0);
        hear_polling(0);
        recv_checked(0, 0, 1, 100);
        return;
    }
    struct op *send = start_send(1, 0, 1, 100, OPTIONS(.flags = WEFT_DELIVERED | WEFT_SYNC));
    exchange_with(1);
    poll_for(20);
    CHECK(!send->done);
    tell(1, "receive");
    finish_send(send);
}

static void delivered_messages_outlive_their_sender(void)
{
    if (me == 1) {
        deliver_each_size(0);
        die();
    }
    CHECK(is_peer_error(take_event(WEFT_EVENT_PEER_LOST, 1).status));
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_recv(start_recv(i % 2 ? 1 : WEFT_ANY_PEER, 0, WEFT_ANY_TAG, sizes[i], NULL), 1, i,
                    sizes[i]);
}

static void a_delivered_send_fails_if_its_peer_dies_first(void)
{
    struct op *sends[COUNT(sizes)];
    exchange_with(other);
    if (me == 1) {
        tell(0, "stopped");
        hear(0);
        die();
    }
    hear_polling(1);
    for (size_t i = 0; i < COUNT(sizes); i++)
        sends[i] = start_send(1, 0, i, sizes[i], DELIVERED);
    poll_events(0);
    tell(1, "die");
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_lost(sends[i], 1);
}

/* Rank 0 polls only until it has the RTS, and rank 1 then stops, so no data has moved. */
static struct op *begin_buffering(void)
{
    weft_event found;
    exchange_with(other);
    if (me == 1) {
        hear_polling(0);
        struct op *send = start_send(0, 0, 1, BULK, DELIVERED);
        advance_for_peer();
        CHECK(!send->done);
        return send;
    }
    tell(1, "send");
    UNTIL(weft_probe(ep, 1, 0, 1, NULL, 0, &found) == 1, (tell(1, "poll"), hear(1)));
    CHECK_TEXT(describe(ep), "tag 1: for the peer to send its data");
    tell(1, "stop");
    return NULL;
}

static void a_receive_may_match_a_message_that_is_being_buffered(void)
{
    struct op *send = begin_buffering();
    struct op *receive = me == 0 ? start_recv(1, 0, 1, BULK, NULL) : NULL;
    meet();
    if (me == 0)
        finish_recv(receive, 1, 1, BULK);
    else
        finish_send(send);
}

static void a_sender_killed_during_buffering_fails_the_receive(void)
{
    begin_buffering();
    if (me == 1)
        die();
    struct op *receive = start_recv(WEFT_ANY_PEER, 0, 1, BULK, NULL);
    finish_lost(receive, 1);
    CHECK_LE(counter(ep, "memory"), BULK / 2);
}

static void removing_a_peer_frees_what_is_being_buffered(void)
{
    struct op *send = begin_buffering();
    if (me == 0)
        CHECK_OK(weft_peer_remove(ep, 1));
    meet();
    if (me == 1) {
        finish_send(send);
        take_event(WEFT_EVENT_PEER_LEFT, 0);
    }
    meet_polling();
    CHECK_LE(counter(ep, "memory"), BULK / 2);
    deliver_each_size(me); /* which would wait if the room had not come back */
}

/* eager_memory holds two of the small kind. */
static void past_eager_memory_a_delivered_send_waits_for_room_or_its_receive(void)
{
    const size_t small = size_setting(ep, "eager_memory") / 2, large = 4 * small;
    const size_t lengths[] = {large, small, small, small, small};
    const struct {
        size_t receive;
        const char *done_before;
    } steps[] = {{0, "10000"}, {4, "11100"}, {2, "11101"}, {1, "11111"}, {3, "11111"}};
    struct op *sends[COUNT(lengths)];
    const bool is_sender = me == 0;
    for (size_t i = 0; is_sender && i < COUNT(lengths); i++)
        sends[i] = start_send(1, 0, i, lengths[i], DELIVERED);
    for (size_t step = 0; step < COUNT(steps); step++) {
        for (size_t i = 0; is_sender && i < COUNT(lengths); i++)
            if (steps[step].done_before[i] == '1')
                await(sends[i]);
        exchange_with(other);
        poll_for(20);
        for (size_t i = 0; is_sender && i < COUNT(lengths); i++)
            CHECK_EQ(sends[i]->done, steps[step].done_before[i] == '1');
        meet_polling();
        if (!is_sender)
            recv_checked(0, 0, steps[step].receive, lengths[steps[step].receive]);
    }
    for (size_t i = 0; is_sender && i < COUNT(lengths); i++)
        finish_send(sends[i]);
}

/* There are more than the receiver has credit for, so the later ones go by rendezvous. */
static void a_stream_of_small_delivered_messages_needs_no_receives(void)
{
    enum { STREAM = 250, LENGTH = 1000 };
    struct op *sends[STREAM];
    for (size_t i = 0; i < STREAM; i++)
        sends[i] = start_send(other, 0, i, LENGTH,
                              OPTIONS(.flags = WEFT_DELIVERED | WEFT_IMMEDIATE, .immediate = i));
    for (size_t i = 0; i < STREAM; i++)
        finish_send(sends[i]);
    for (size_t i = 0; i < STREAM; i++) {
        struct op *receive = start_recv(other, 0, WEFT_ANY_TAG, LENGTH, NULL);
        finish_recv(receive, other, i, LENGTH);
        CHECK_EQ(receive->event.value, i);
    }
}

const struct test_case delivery_cases[] = {
    CASE(peers_that_deliver_before_they_receive_do_not_hang, 2),
    CASE(early_sends_need_no_receive, 2),
    CASE(delivered_messages_meet_receives_that_were_posted_first, 2),
    CASE(the_progress_thread_takes_delivered_messages, 2, .settings = "keeper=on"),
    CASE(a_delivered_send_waits_for_a_stopped_peer, 2, .only = {[1] = "keeper=off"}),
    CASE(a_delivered_send_with_sync_waits_for_its_receive, 2),
    CASE(delivered_messages_outlive_their_sender, 2, CASE_MORTAL, "log=off"),
    CASE(a_delivered_send_fails_if_its_peer_dies_first, 2, CASE_MORTAL, "log=off",
         {[1] = "keeper=off"}),
    CASE(a_receive_may_match_a_message_that_is_being_buffered, 2, .settings = "keeper=off"),
    CASE(a_sender_killed_during_buffering_fails_the_receive, 2, CASE_MORTAL, "log=off keeper=off"),
    CASE(removing_a_peer_frees_what_is_being_buffered, 2,
         .settings = "keeper=off close_timeout=60s"),
    CASE(past_eager_memory_a_delivered_send_waits_for_room_or_its_receive, 2,
         .settings = "eager_memory=512KiB"),
    CASE(a_stream_of_small_delivered_messages_needs_no_receives, 2,
         .settings = "eager_memory=256KiB"),
    {0},
};
