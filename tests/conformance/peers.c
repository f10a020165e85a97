/* How peers come and go in good order: events, reports, removing and closing. */
#include "cases.h"

static void check_left(weft_peer peer)
{
    CHECK_OK(take_event(WEFT_EVENT_PEER_LEFT, peer).status);
    CHECK_EQ(report_of(ep, peer).state, WEFT_PEER_LEFT);
    poll_events(0);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_LEFT, peer), 0);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_LOST, peer), 0);
}

static void a_peer_is_idle_until_used_and_joins_once(void)
{
    weft_peer_report idle = report_of(ep, other);
    CHECK(idle.state == WEFT_PEER_IDLE && idle.links == 0 && idle.epoch == 0);
    CHECK(!idle.provider[0] && idle.bytes_sent == 0 && idle.bytes_received == 0);
    meet();
    exchange_with(other);
    exchange_with(other);
    CHECK_OK(take_event(WEFT_EVENT_PEER_JOINED, other).status);
    poll_events(0);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_JOINED, other), 0);

    weft_peer_report used = report_of(ep, other);
    CHECK(used.state == WEFT_PEER_CONNECTED && used.links >= 1 && used.epoch >= 1);
    CHECK(used.host[0] && used.path[0]);
    CHECK(memcmp(used.guid, idle.guid, sizeof used.guid) == 0);
    CHECK(memcmp(used.guid, report_of(ep, me).guid, sizeof used.guid) != 0);
}

static void a_known_address_gives_the_same_peer_in_either_form(void)
{
    char address[WEFT_ADDRESS_MAX];
    uint8_t packed[WEFT_PACKED_ADDRESS_SIZE];
    weft_peer peer;
    CHECK_OK(weft_address(ep, address));
    tell(other, address);
    exchange_with(other);
    CHECK_OK(weft_peer_add(ep, hear(other), &peer));
    CHECK_EQ(peer, other);

    CHECK_OK(weft_address_packed(ep, packed));
    CHECK_OK(weft_peer_add_packed(ep, packed, &peer));
    CHECK_EQ(peer, me);
    CHECK_OK(weft_send(ep, other, 0, 1, packed, sizeof packed));
    CHECK_OK(weft_recv(ep, other, 0, 1, packed, sizeof packed, NULL));
    CHECK_OK(weft_peer_add_packed(ep, packed, &peer));
    CHECK_EQ(peer, other);
}

static void an_unknown_endpoint_with_the_packed_address_becomes_a_peer(void)
{
    uint64_t words[WEFT_PACKED_ADDRESS_SIZE / 8];
    ep = open_endpoint("%s", "");
    if (me == 0) {
        CHECK_EQ(add_endpoint(ep, ep), 0);
        CHECK_OK(weft_address_packed(ep, (uint8_t *)words));
        for (size_t i = 0; i < COUNT(words); i++)
            tell_number(1, words[i]);
        finish_recv(start_recv(WEFT_ANY_PEER, 0, 1, 100, NULL), 1, 1, 100);
        take_event(WEFT_EVENT_PEER_JOINED, 1);
        send_checked(1, 0, 2, LARGE);
    } else {
        weft_peer peer;
        for (size_t i = 0; i < COUNT(words); i++)
            words[i] = hear_number(0);
        CHECK_OK(weft_peer_add_packed(ep, (uint8_t *)words, &peer));
        CHECK_EQ(add_endpoint(ep, ep), 1);
        send_checked(peer, 0, 1, 100);
        recv_checked(peer, 0, 2, LARGE);
    }
}

static void messages_outlast_the_peer_that_sent_them(void)
{
    if (me == 1) {
        for (uint64_t tag = 0; tag < 10; tag++)
            send_checked(0, 0, tag, 100);
        close_early();
        return;
    }
    weft_event found;
    struct op *named = start_recv(1, 1, 1, 8, NULL);
    struct op *wild = start_recv(WEFT_ANY_PEER, 1, 1, 8, NULL);
    check_left(1);
    CHECK_EQ(finish(named, WEFT_EVENT_RECV, WEFT_ERR_PEER_LEFT)->peer, 1);
    for (uint64_t tag = 0; tag < 10; tag++)
        recv_checked(1, 0, tag, 100);
    CHECK_ERROR(weft_recv(ep, 1, 0, WEFT_ANY_TAG, NULL, 0, NULL), WEFT_ERR_PEER_LEFT, "peer 1");
    CHECK_STATUS(weft_probe(ep, 1, 0, 1, NULL, WEFT_FOREVER, &found), WEFT_ERR_PEER_LEFT);
    CHECK_STATUS(weft_send(ep, 1, 0, 1, "x", 1), WEFT_ERR_PEER_LEFT);
    finish(start_send(1, 0, 1, 8, NULL), WEFT_EVENT_SEND, WEFT_ERR_PEER_LEFT);
    CHECK_OK(weft_cancel(ep, wild));
    finish(wild, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
}

/* Rank 1 has no progress thread, so what rank 0 sends it here is still unread when it closes. */
static void close_after_8_mib(size_t pieces)
{
    size_t piece = 8 * MIB / pieces;
    exchange_with(other);
    if (me == 1) {
        uint8_t *data = blank_new(8 * MIB);
        hear(0);
        for (size_t i = 0; i < pieces; i++) {
            pattern_fill(data + i * piece, piece, seed_of(i, piece));
            CHECK_OK(weft_isend(ep, 0, 0, i, data + i * piece, piece, NULL, NULL));
        }
        close_early();
        explicit_bzero(data, 8 * MIB);
        free(data);
        return;
    }
    for (uint64_t tag = 0; tag < 20; tag++)
        send_checked(1, 0, tag, 100);
    tell(1, "close");
    for (size_t i = 0; i < pieces; i++)
        recv_checked(1, 0, i, piece);
    check_left(1);
}

static void closing_finishes_a_large_send_despite_unread_input(void)
{
    close_after_8_mib(1);
}

static void closing_finishes_many_small_sends_despite_unread_input(void)
{
    close_after_8_mib(8192);
}

static void closing_finishes_a_put_to_a_peer_never_connected(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_PUT);
    if (me == 0) {
        weft_endpoint *closing = ep;
        uint8_t *data = pattern_new(LARGE, 1);
        CHECK_OK(weft_put(ep, 1, region.key, 0, data, LARGE, OPTIONS(WEFT_QUIET), NULL));
        ep = NULL;
        CHECK_OK(weft_close(closing));
        free(data);
    } else {
        check_left(0);
        pattern_check(region.base, LARGE, 1);
        expect_carried(0, 0, LARGE);
    }
    region_end(&region);
}

static void closing_gives_up_a_send_that_nobody_receives(void)
{
    exchange_with(other);
    if (me == 1) {
        weft_endpoint *closing = ep;
        uint8_t *data = pattern_new(LARGE, 1);
        CHECK_OK(weft_isend(ep, 0, 0, 1, data, LARGE, NULL, NULL));
        check_carried();
        hear_polling(0);
        ep = NULL;
        CHECK_STATUS(weft_close(closing), WEFT_ERR_TIMEOUT);
        free(data);
        tell(0, "closed");
        return;
    }
    weft_event found;
    CHECK_EQ(weft_probe(ep, 1, 0, 1, NULL, patience_ms(), &found), 1);
    tell(1, "close");
    hear_polling(1);
    CHECK(is_peer_error(await(start_recv(1, 0, 1, LARGE, NULL))->status));
}

/* Rank 0 has no progress thread, so it takes nothing until close_timeout is long past. More is sent
 * than has credit, so some sends are waiting at each side. */
static void lingering_outwaits_close_timeout_and_needs_no_receive(void)
{
    enum { SMALL = 4000, COUNT = 2000 };
    exchange_with(other);
    if (me == 1) {
        uint8_t *data = blank_new(LARGE + COUNT * SMALL);
        pattern_fill(data, LARGE, seed_of(COUNT, LARGE));
        CHECK_OK(weft_isend(ep, 0, 0, COUNT, data, LARGE, NULL, NULL));
        hear_polling(0);
        for (size_t tag = 0; tag < COUNT; tag++) {
            pattern_fill(data + LARGE + tag * SMALL, SMALL, seed_of(tag, SMALL));
            CHECK_OK(weft_isend(ep, 0, 0, tag, data + LARGE + tag * SMALL, SMALL, NULL, NULL));
        }
        tell(0, "closing");
        close_early();
        free(data);
        tell(0, "closed");
        return;
    }
    weft_event found;
    CHECK_EQ(weft_probe(ep, 1, 0, COUNT, NULL, patience_ms(), &found), 1);
    tell(1, "go on");
    hear(1);
    sleep_ms(100);
    hear_polling(1);
    recv_checked(1, 0, COUNT, LARGE);
    for (size_t tag = 0; tag < COUNT; tag++)
        recv_checked(1, 0, tag, SMALL);
    check_left(1);
}

/* The later message shows when rank 1 has buffered what it was asked to. */
static void lingering_leaves_a_synchronous_send_to_its_receive(void)
{
    exchange_with(other);
    if (me == 1) {
        hear_polling(0);
        recv_checked(0, 0, 1, 100);
        recv_checked(0, 0, 2, LARGE);
        return;
    }
    check_carried();
    send_checked(me, 0, 0, 1); /* the harness wants a peer with traffic at the end */
    struct op *synchronous = start_send(1, 0, 1, 100, OPTIONS(.flags = WEFT_SYNC));
    struct op *plain = start_send(1, 0, 2, LARGE, NULL);
    CHECK_OK(weft_peer_remove(ep, 1));
    finish(plain, WEFT_EVENT_SEND, WEFT_OK);
    CHECK(!synchronous->done);
    tell(1, "receive");
    finish(synchronous, WEFT_EVENT_SEND, WEFT_OK);
}

static void lingering_ends_when_the_receiver_dies(void)
{
    exchange_with(other);
    meet_polling();
    if (me == 1) {
        hear(0);
        die();
    }
    weft_endpoint *closing = ep;
    uint8_t *data = pattern_new(LARGE, 1);
    CHECK_OK(weft_isend(ep, 1, 0, 1, data, LARGE, NULL, NULL));
    tell(1, "die");
    ep = NULL;
    const int status = weft_close(closing);
    CHECK(status == WEFT_OK || is_peer_error(status));
    await_death(1);
    free(data);
}

static void removing_a_peer_cancels_receives_and_finishes_sends(void)
{
    if (me == 2) {
        hear_polling(0);
        send_checked(0, 0, 2, 50);
    } else if (me == 1) {
        send_checked(0, 0, 2, 100);
        hear_polling(0);
        recv_checked(0, 0, 1, LARGE);
        check_left(0);
    } else {
        weft_event found;
        CHECK_EQ(weft_probe(ep, 1, 0, 2, NULL, patience_ms(), &found), 1);
        struct op *receive = start_recv(1, 0, 3, 8, NULL);
        struct op *send = start_send(1, 0, 1, LARGE, NULL);
        CHECK_OK(weft_peer_remove(ep, 1));
        finish(receive, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
        tell(1, "removed");
        finish_send(send);
        tell(2, "send");
        finish_recv(start_recv(WEFT_ANY_PEER, 0, 2, 100, NULL), 2, 2, 50); /* not rank 1's */
    }
}

const struct test_case peer_cases[] = {
    CASE(a_peer_is_idle_until_used_and_joins_once, 2),
    CASE(a_known_address_gives_the_same_peer_in_either_form, 2),
    CASE(an_unknown_endpoint_with_the_packed_address_becomes_a_peer, 2, CASE_BARE),
    CASE(messages_outlast_the_peer_that_sent_them, 2, CASE_MORTAL),
    CASE(closing_finishes_a_large_send_despite_unread_input, 2, .only = {[1] = "keeper=off"}),
    CASE(closing_finishes_many_small_sends_despite_unread_input, 2, .only = {[1] = "keeper=off"}),
    CASE(closing_finishes_a_put_to_a_peer_never_connected, 2),
    CASE(closing_gives_up_a_send_that_nobody_receives, 2, CASE_MORTAL, "log=off",
         .only = {[1] = "close_timeout=100ms"}),
    CASE(lingering_outwaits_close_timeout_and_needs_no_receive, 2,
         .only = {"keeper=off", "linger=on close_timeout=10ms"}),
    CASE(lingering_leaves_a_synchronous_send_to_its_receive, 2, .only = {"linger=on"}),
    CASE(lingering_ends_when_the_receiver_dies, 2, CASE_MORTAL, "log=off",
         .only = {"linger=on", "keeper=off"}),
    CASE(removing_a_peer_cancels_receives_and_finishes_sends, 3),
    {0},
};
