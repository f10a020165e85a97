/* Rank 1 is killed. Whatever waited for it completes once, naming it, and the others carry on. */
#include "cases.h"

enum { KINDS = 7 };

/* One of everything that can wait for a peer. */
static void start_each_kind(struct op *ops[KINDS], weft_key key)
{
    ops[0] = start_recv(1, 5, 1, 8, NULL);
    ops[1] = start_send(1, 5, 2, LARGE, NULL);
    ops[2] = start_send(1, 5, 3, 8, OPTIONS(WEFT_SYNC));
    ops[3] = start_put(1, key, 0, 8, NULL);
    ops[4] = start_get(1, key, 0, 8);
    ops[5] = start_atomic(1, key, 0, WEFT_ADD64, 1, 0);
    ops[6] = op_new();
    CHECK_OK(weft_put(ep, 1, key, 0, "quiet", 5, OPTIONS(WEFT_QUIET), NULL));
    CHECK_OK(weft_iflush(ep, 1, NULL, ops[6]));
}

static void finish_each_kind(struct op *ops[KINDS])
{
    for (size_t i = 0; i < KINDS; i++)
        finish_lost(ops[i], 1);
}

static void check_lost(void)
{
    CHECK(is_peer_error(take_event(WEFT_EVENT_PEER_LOST, 1).status));
    CHECK_EQ(report_of(ep, 1).state, WEFT_PEER_LOST);
    CHECK(is_peer_error(weft_send(ep, 1, 0, 1, "x", 1)));
    CHECK(is_peer_error(weft_recv(ep, 1, 6, 1, NULL, 0, NULL)));
    poll_events(0);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_LOST, 1), 0);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_LEFT, 1), 0);
}

/* Rank 2 stands by, and afterwards satisfies a wildcard receive that rank 0 posted before. */
static struct op *begin_with_bystander(void)
{
    if (me == 2) {
        send_checked(0, 4, 1, 8);
        hear_polling(0);
        send_checked(0, 5, 1, LARGE);
    }
    if (me != 0)
        return NULL;
    finish_recv(start_recv(WEFT_ANY_PEER, 4, 1, 8, NULL), 2, 1, 8);
    return start_recv(WEFT_ANY_PEER, 5, WEFT_ANY_TAG, LARGE, NULL);
}

static void end_with_bystander(struct op *wildcard)
{
    check_lost();
    CHECK(!wildcard->done);
    tell(2, "send");
    finish_recv(wildcard, 2, 1, LARGE);
}

static void a_peer_killed_before_it_connects_fails_each_operation(void)
{
    struct op *ops[KINDS];
    struct op *wildcard = begin_with_bystander();
    if (me == 1)
        die();
    if (me != 0)
        return;
    await_death(1);
    start_each_kind(ops, 1);
    finish_each_kind(ops);
    end_with_bystander(wildcard);
}

static void a_connected_peer_killed_fails_each_operation(void)
{
    struct op *ops[KINDS];
    struct op *wildcard = begin_with_bystander();
    if (me == 2)
        return;
    struct region region = region_share(8, WEFT_ACCESS_ALL);
    exchange_with(other);
    if (me == 1) {
        tell(0, "away"); /* with no progress thread, it answers nothing from here on */
        hear(0);
        die();
    }
    hear(1);
    start_each_kind(ops, region.key);
    poll_for(10);
    for (size_t i = 0; i < KINDS; i++)
        CHECK(!ops[i]->done);
    tell(1, "die");
    finish_each_kind(ops);
    end_with_bystander(wildcard);
    start_each_kind(ops, region.key); /* later ones fail in their events too */
    finish_each_kind(ops);
}

static void a_receiver_killed_halfway_fails_the_send(void)
{
    struct op *wildcard = begin_with_bystander();
    if (me == 2)
        return;
    exchange_with(other);
    if (me == 1) {
        struct op *receive = start_recv(0, 0, 1, BULK, NULL);
        advance_until_landing(receive->buffer, BULK);
        CHECK(!receive->done);
        die();
    }
    struct op *send = start_send(1, 0, 1, BULK, NULL);
    advance_for_peer();
    await_death(1);
    finish_lost(send, 1);
    end_with_bystander(wildcard);
}

static void a_sender_killed_halfway_fails_the_matched_receive(void)
{
    struct op *wildcard = begin_with_bystander();
    if (me == 2)
        return;
    exchange_with(other);
    if (me == 1) {
        struct op *send = start_send(0, 0, 1, BULK, NULL);
        advance_for_peer();
        CHECK(!send->done);
        die();
    }
    struct op *receive = start_recv(WEFT_ANY_PEER, 0, 1, BULK, NULL);
    advance_until_landing(receive->buffer, BULK);
    await_death(1);
    finish_lost(receive, 1);
    end_with_bystander(wildcard);
}

static void a_blocked_receive_sees_its_peer_die(void)
{
    exchange_with(other);
    if (me == 1) {
        send_checked(0, 0, 1, 100);
        hear_polling(0);
        sleep_ms(10);
        die();
    }
    weft_event status;
    CHECK_EQ(weft_probe(ep, 1, 0, 1, NULL, patience_ms(), &status), 1);
    tell(1, "die");
    CHECK_ERROR(weft_recv(ep, 1, 0, 2, NULL, 0, &status), WEFT_ERR_PEER_LOST, "peer 1");
    recv_checked(1, 0, 1, 100); /* what had arrived is kept */
    check_lost();
}

static void a_receive_alone_is_enough_to_notice_a_death(void)
{
    if (me == 1) {
        take_event(WEFT_EVENT_PEER_JOINED, 0);
        hear_polling(0);
        die();
    }
    struct op *receive = start_recv(1, 0, 1, 8, NULL);
    take_event(WEFT_EVENT_PEER_JOINED, 1);
    tell(1, "die");
    finish_lost(receive, 1);
    check_lost();
}

#define QUIET "log=off"

const struct test_case death_cases[] = {
    CASE(a_peer_killed_before_it_connects_fails_each_operation, 3, CASE_MORTAL, QUIET,
         {"connect_timeout=200ms"}),
    CASE(a_connected_peer_killed_fails_each_operation, 3, CASE_MORTAL, QUIET, {[1] = "keeper=off"}),
    CASE(a_receiver_killed_halfway_fails_the_send, 3, CASE_MORTAL, QUIET " keeper=off"),
    CASE(a_sender_killed_halfway_fails_the_matched_receive, 3, CASE_MORTAL, QUIET " keeper=off"),
    CASE(a_blocked_receive_sees_its_peer_die, 2, CASE_MORTAL, QUIET),
    CASE(a_receive_alone_is_enough_to_notice_a_death, 2, CASE_MORTAL, QUIET),
    {0},
};
