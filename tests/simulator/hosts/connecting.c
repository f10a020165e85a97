/* Which addresses the hub tries, in which order, and how often. */
#include "hosts.h"

static void routes_are_looked_up_once_for_a_host(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(PEERS, 1, "LR"), PEERS, TICK);
    CHECK(route_lookups == 1);
}

static void later_peers_take_the_address_that_won(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(1, 1, "SML"), 1, TICK);
    CHECK(missed == 2);
    deliver(add_peers(PEERS - 1, 1, "SML"), PEERS - 1, TICK);
    CHECK(missed == 2);
}

static void slow_peers_are_not_connected_to_over_and_over(void)
{
    open_hub("WEFT_LOG", "warn");
    deliver(add_peers(PEERS, 1, "LR"), PEERS, SECOND);
    CHECK(connects - missed == PEERS && missed < PEERS / 2);
}

static void the_last_of_many_addresses_is_tried_in_time(void)
{
    open_hub("WEFT_LOG", "warn");
    CHECK(deliver(add_peers(1, 1, "MRSRSRSRSRSRSRSL"), 1, TICK) < TIMEOUT / 4 && missed >= 15);
}

static void a_dead_host_holds_up_no_other(void)
{
    open_hub("WEFT_LOG", "warn");
    add_peers(PEERS - 1, 1, "S");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 2, "L"), 1, TICK) < 10 * TICK && missed > 0);
}

static void stopped_peers_do_not_keep_their_neighbour_from_being_reached(void)
{
    open_hub("WEFT_LOG", "warn");
    add_peers(PEERS - 1, 1, "L");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 1, "L"), 1, TICK) < TIMEOUT / 2 && connects >= PEERS);
}

static void silent_hosts_share_the_descriptors_with_others(void)
{
    open_hub("WEFT_MAX_LINKS", "8");
    for (unsigned host = 1; host <= 32; host++)
        add_peers(1, host, "S");
    run_for(TICK, NULL, 0);
    CHECK(deliver(add_peers(1, 33, "L"), 1, TICK) < TIMEOUT / 2 && missed >= 32);
}

static void a_queued_connect_ends_within_connect_timeout(void)
{
    open_hub("WEFT_MAX_LINKS", "2");
    add_peers(PEERS, 1, "S");
    run_for(TIMEOUT - TICK, NULL, 0);
    CHECK(failures == 0);
    run_for(3 * TICK, NULL, 0);
    CHECK(failures == PEERS && connects < PEERS);
}

static void a_broken_link_does_not_wait_behind_first_connects(void)
{
    open_hub("WEFT_LISTEN", "off");
    struct side *const old = add_peers(1, 1, "LML");
    deliver(old, 1, TICK);
    add_peers(PEERS - 1, 1, "LML");
    run_for(SECOND, old, 1);
    cut(old, ECONNRESET, "LML");
    CHECK(deliver(old, 1, TICK) < 10 * TICK);
}

static void a_peer_that_has_left_its_address_is_found_at_another(void)
{
    open_hub("WEFT_LOG", "warn");
    struct side *const peer = add_peers(1, 1, "LML");
    deliver(peer, 1, TICK);
    cut(peer, ECONNRESET, "MRL");
    CHECK(deliver(peer, 1, TICK) < SECOND && link_to(peer)->network == 2);
}

static void one_connection_tries_to_fail_back_for_its_whole_host(void)
{
    enum { COUNT = 100 };
    open_hub("WEFT_LOG", "off");
    struct side *const first = add_peers(COUNT, 1, "LL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        cut(&first[i], ETIMEDOUT, "SL");
    deliver(first, COUNT, TICK);
    missed = 0;
    run_for(TIMEOUT, first, COUNT);
    CHECK(missed > 0 && missed < COUNT / 4);
    for (unsigned i = 0; i < COUNT; i++) {
        CHECK(link_to(&first[i])->network == 1);
        first[i].ways = "LL";
    }
    run_for(TIMEOUT, first, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        CHECK(link_to(&first[i])->network == 0);
}

static void peers_that_cannot_fail_back_try_once_when_others_do(void)
{
    enum { COUNT = 600 };
    open_hub("WEFT_LOG", "off");
    struct side *const first = add_peers(COUNT, 1, "LL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        cut(&first[i], ETIMEDOUT, "RL");
    deliver(first, COUNT, TICK);
    for (unsigned i = 0; i < COUNT; i++)
        first[i].ways = i % 10 ? "LL" : "RL";
    missed = 0;
    run_for(TIMEOUT, first, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        CHECK(link_to(&first[i])->network == (i % 10 ? 0 : 1));
    CHECK(missed < 2 * COUNT / 10);
}

static void later_peers_take_a_route_that_a_peer_has_failed_back_to(void)
{
    open_hub("WEFT_LOG", "off");
    CHECK(setenv("WEFT_LOG", "off", 1) == 0);
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    struct plug *const near = link_to(peer);
    peer->ways = "SL";
    peer->core->link_down(&near->other->link, ETIMEDOUT);
    sides[0].core->link_down(&near->link, ETIMEDOUT);
    run_for(SECOND, peer, 1);
    CHECK(link_to(peer)->network == 1);
    sides[0].ways = "LL";
    run_for(TIMEOUT, peer, 1);
    const struct plug *const accepted = link_to(peer);
    CHECK(accepted->from.any.sa_family == AF_INET && accepted->other->network == 0);
    struct side *const later = add_peers(1, 1, "LL");
    deliver(later, 1, TICK);
    CHECK(link_to(later)->network == 0 && unsetenv("WEFT_LOG") == 0);
}

static void stop_while_connecting(uint64_t time)
{
    open_hub("WEFT_LOG", "warn");
    struct side *const first = add_peers(PEERS, 1, "L");
    run_for(3 * TICK, NULL, 0);
    CHECK(connects > 0);
    world.now += time;
    deliver(first, PEERS, TICK);
    CHECK(failures == 0);
}

static void a_process_that_is_stopped_past_connect_timeout_loses_no_peer(void)
{
    stop_while_connecting(2 * TIMEOUT);
}

static void a_process_that_is_stopped_for_most_of_connect_timeout_loses_no_peer(void)
{
    stop_while_connecting(TIMEOUT - 10 * TICK);
}

/* The hub has a session with it, but no link, and room for two. */
static struct side *evicted_peer(void)
{
    open_hub("WEFT_MAX_LINKS", "2");
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    /* Once it has been reached, the hub leaves evicted peers alone. */
    sides[0].ways = "LL";
    call_hub(open_peer(2, "L"));
    run_for(SECOND, peer, 2);
    add_peers(3, 2, "L");
    run_for(TIMEOUT, peer, 5);
    LIST_EACH (node, &peer->plugs)
        CHECK(!CONTAINER_OF(node, struct plug, node)->other);
    return peer;
}

static void an_evicted_peer_is_found_when_its_last_address_is_mute(void)
{
    struct side *const peer = evicted_peer();
    peer->ways = "ML";
    start_send(peer);
    run_for(TIMEOUT, peer, 5);
    CHECK(missed > 0 && peer->received == peer->sent);
}

static void add_silent_hosts(void)
{
    for (unsigned host = 10; host < 50; host++)
        add_peers(1, host, "S");
}

static void an_evicted_peer_that_hangs_up_is_not_lost_in_the_queue(void)
{
    struct side *const peer = evicted_peer();
    start_send(peer);
    run_for(3 * SECOND, peer + 1, 4);
    add_silent_hosts();
    run_for(TICK, NULL, 0);
    sides[0].core->link_down(&link_to(peer)->link, ECONNRESET);
    run_for(TIMEOUT + SECOND, peer, 5);
    CHECK(missed > 0 && peer->received == peer->sent);
}

/* The hub cannot be connected to, so the caller has a third ask it to connect back. */
static void a_connect_back_keeps_its_place_in_the_queue(void)
{
    uint64_t sent = random_bits(), got = 0;
    open_hub("WEFT_MAX_LINKS", "4");
    struct side *const third = add_peers(1, 1, "L"), *const caller = open_peer(2, "L");
    CHECK(weft_isend(caller->endpoint, add(caller->endpoint, third->endpoint), 1, 0, &sent, 8, NULL,
                     NULL) == WEFT_OK);
    run_for(SECOND, third, 2);
    CHECK(weft_isend(caller->endpoint, add(caller->endpoint, sides[0].endpoint), 0, 0, &sent, 8,
                     NULL, NULL) == WEFT_OK);
    CHECK(weft_irecv(sides[0].endpoint, WEFT_ANY_PEER, 0, 0, &got, 8, NULL, NULL) == WEFT_OK);
    for (const uint64_t end = world.now + SECOND / 4; world.now < end; world.now += TICK)
        CHECK(take_events(third->endpoint) + take_events(caller->endpoint) == 0);
    add_silent_hosts();
    world.now += TICK;
    run_for(TIMEOUT / 4, third, 2);
    CHECK(got == 0);
    run_for(TIMEOUT * 2 / 3, third, 2);
    CHECK(got == sent);
}

/* Each side receives from the other by name. The hub sends, and the peer may too. */
static void exchange(bool both_send)
{
    uint64_t reply = random_bits(), got = 0;
    open_hub("WEFT_LOG", "warn");
    sides[0].ways = "LL";
    struct side *const peer = open_peer(1, "LL");
    const weft_peer hub = add(peer->endpoint, sides[0].endpoint);
    peer->sent = random_bits();
    CHECK(weft_irecv(peer->endpoint, hub, 0, 0, &peer->received, 8, NULL, NULL) == WEFT_OK);
    take_events(peer->endpoint);
    CHECK(weft_irecv(sides[0].endpoint, peer->peer, 0, 0, &got, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_isend(sides[0].endpoint, peer->peer, 0, 0, &peer->sent, 8, NULL, NULL) == WEFT_OK);
    for (unsigned i = 0; i < 2; i++)
        take_events(sides[0].endpoint);
    if (both_send)
        CHECK(weft_isend(peer->endpoint, hub, 0, 0, &reply, 8, NULL, NULL) == WEFT_OK);
    deliver(peer, 1, TICK);
    run_for(SECOND, peer, 1);
    CHECK(connects == 1 && got == (both_send ? reply : 0));
}

static void a_sender_and_its_receiver_connect_once(void)
{
    exchange(false);
}

static void two_senders_connect_once(void)
{
    exchange(true);
}

/* The lower GUID sends right behind its attach frame, so it may not have heard from the hub yet. */
static struct side *deliver_unanswered(uint64_t *got)
{
    weft_endpoint *const hub = sides[0].endpoint;
    weft_peer_report own = WEFT_PEER_REPORT_INIT, theirs = own;
    struct side *sender;
    CHECK(weft_peer_info(hub, add(hub, hub), &own) == WEFT_OK);
    do {
        CHECK(opened < PEERS);
        sender = open_peer(1, "L");
        CHECK(weft_peer_info(hub, sender->peer, &theirs) == WEFT_OK);
    } while (memcmp(theirs.guid, own.guid, sizeof own.guid) > 0);
    sender->sent = random_bits();
    CHECK(weft_irecv(hub, sender->peer, 1, 0, got, 8, NULL, NULL) == WEFT_OK);
    CHECK(weft_isend(sender->endpoint, add(sender->endpoint, hub), 1, 0, &sender->sent, 8, NULL,
                     NULL) == WEFT_OK);
    for (unsigned rounds = 0; *got != sender->sent; rounds++) {
        CHECK(rounds < 100);
        take_events(sender->endpoint);
        world.now += MICROSECOND * 100;
        take_events(hub);
    }
    struct plug *const far = link_to(sender)->other;
    far->length = 0;
    far->other->other = NULL;
    far->other = NULL;
    sender->core->link_down(&far->link, ECONNRESET);
    return sender;
}

static void a_session_is_not_replayed_however_many_have_ended_since(void)
{
    enum { OTHERS = PEERS / 2 };
    uint64_t got = 0;
    weft_event event = {0};
    open_hub("WEFT_LOG", "off");
    sides[0].ways = "LL";
    struct side *const sender = deliver_unanswered(&got);
    sender->ways = "R";
    CHECK(weft_peer_remove(sides[0].endpoint, sender->peer) == WEFT_OK);
    struct side *const others = add_peers(OTHERS, 2, "L");
    deliver(others, OTHERS, TICK);
    for (unsigned i = 0; i < OTHERS; i++)
        CHECK(weft_peer_remove(sides[0].endpoint, others[i].peer) == WEFT_OK);
    run_for(SECOND, NULL, 0);
    for (unsigned i = 0; event.kind != WEFT_EVENT_PEER_LOST; i++) {
        CHECK(i < 100 && weft_poll(sender->endpoint, &event, 1, 0) >= 0);
        run_for(TICK, NULL, 0);
        CHECK(weft_probe(sides[0].endpoint, WEFT_ANY_PEER, 1, 0, NULL, 0, &(weft_event){0}) == 0);
    }
    CHECK(strstr(weft_last_error(), "aborted this endpoint, removed it"));
}

const struct test connecting_tests[] = {
    TEST(routes_are_looked_up_once_for_a_host),
    TEST(later_peers_take_the_address_that_won),
    TEST(slow_peers_are_not_connected_to_over_and_over),
    TEST(the_last_of_many_addresses_is_tried_in_time),
    TEST(a_dead_host_holds_up_no_other),
    TEST(stopped_peers_do_not_keep_their_neighbour_from_being_reached),
    TEST(silent_hosts_share_the_descriptors_with_others),
    TEST(a_queued_connect_ends_within_connect_timeout),
    TEST(a_broken_link_does_not_wait_behind_first_connects),
    TEST(a_peer_that_has_left_its_address_is_found_at_another),
    TEST(one_connection_tries_to_fail_back_for_its_whole_host),
    TEST(peers_that_cannot_fail_back_try_once_when_others_do),
    TEST(later_peers_take_a_route_that_a_peer_has_failed_back_to),
    TEST(a_process_that_is_stopped_past_connect_timeout_loses_no_peer),
    TEST(a_process_that_is_stopped_for_most_of_connect_timeout_loses_no_peer),
    TEST(an_evicted_peer_is_found_when_its_last_address_is_mute),
    TEST(an_evicted_peer_that_hangs_up_is_not_lost_in_the_queue),
    TEST(a_connect_back_keeps_its_place_in_the_queue),
    TEST(a_sender_and_its_receiver_connect_once),
    TEST(two_senders_connect_once),
    TEST(a_session_is_not_replayed_however_many_have_ended_since),
    {0},
};
