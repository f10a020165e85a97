/* When the hub gives a peer up, and in which words. */
#include "hosts.h"

#define REFUSAL_TIMEOUT (5 * SECOND)

static struct side *connected_peer(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "L");
    deliver(peer, 1, TICK);
    return peer;
}

/* Runs the hub and so many peers until the hub gives one up, which it must do in these words. */
static void expect_loss(const struct side *first, unsigned count, uint64_t after, const char *words)
{
    const uint64_t start = world.now;
    may_lose = true;
    while (!loss[0] && world.now < start + after + SECOND)
        run_tick(first, count, TICK);
    CHECK(world.now >= start + after && strstr(loss, words));
}

static void refuse_briefly(struct side *peer)
{
    run_for(REFUSAL_TIMEOUT - SECOND, peer, 1);
    CHECK(missed > 0 && peer->received != peer->sent);
    peer->ways = "L";
    deliver(peer, 1, TICK);
}

static void a_brief_refusal_is_waited_out_however_the_link_ended(void)
{
    static const int errors[] = {0, ECONNRESET, ETIMEDOUT, EBADMSG};
    struct side *const peer = connected_peer();
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        missed = 0;
        cut(peer, errors[i], "R");
        refuse_briefly(peer);
    }
}

static void a_brief_refusal_of_a_first_link_is_waited_out(void)
{
    open_hub("WEFT_LOG", "warn");
    refuse_briefly(add_peers(1, 1, "R"));
    add_peers(1, 2, "R");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "refused");
}

static void a_lasting_refusal_is_reported_as_no_more_than_that(void)
{
    cut(connected_peer(), ECONNRESET, "R");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "its address has refused connections for 5");
    CHECK(!strstr(loss, ": its process has ended"));
}

static void a_refusal_that_turns_to_silence_is_a_partition(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ECONNRESET, "R");
    run_for(REFUSAL_TIMEOUT - SECOND, NULL, 0);
    peer->ways = "S";
    expect_loss(NULL, 0, 6 * SECOND, "no path to its host has worked");
}

static void a_death_in_an_outage_is_reported_once_the_path_returns(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ETIMEDOUT, "S");
    run_for(SECOND + 20 * TICK, NULL, 0);
    peer->ways = "R";
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "its address has refused connections");
}

static void another_process_at_its_address_is_proof(void)
{
    struct side *const peer = connected_peer(), *const heir = open_peer(1, "L");
    cut(peer, ECONNRESET, "N");
    expect_loss(heir, 1, 0, "its process has ended, and another answers");
}

static void a_peer_whose_old_address_another_has_taken_is_found_at_the_next(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "LL");
    deliver(peer, 1, TICK);
    open_peer(1, "LL");
    cut(peer, ECONNRESET, "NL");
    run_for(SECOND, peer, 2);
    CHECK(missed > 0 && peer->received == peer->sent && link_to(peer)->network == 1);
}

static void a_peer_that_does_not_listen_has_time_to_return(void)
{
    open_hub("WEFT_LOG", "off");
    sides[0].ways = "LL";
    CHECK(setenv("WEFT_LISTEN", "off", 1) == 0);
    struct side *const peer = open_peer(1, "RR");
    CHECK(unsetenv("WEFT_LISTEN") == 0);
    call_hub(peer);
    run_for(SECOND, peer, 1);
    sides[0].ways = "RR";
    cut(peer, ECONNRESET, "RR");
    run_for(REFUSAL_TIMEOUT - SECOND, peer, 1);
    CHECK(missed > 0 && peer->received != peer->sent);
    sides[0].ways = "LL";
    deliver(peer, 1, TICK);
    cut(peer, ECONNRESET, "RR");
    expect_loss(NULL, 0, REFUSAL_TIMEOUT, "it does not listen, and has not reconnected for 5");
}

/* The peer has no other link by which a request to connect back could reach it. */
static void an_evicted_peer_behind_a_firewall_collects_its_messages(void)
{
    CHECK(setenv("WEFT_MAX_LINKS", "2", 1) == 0);
    open_hub("WEFT_PEER_TIMEOUT", "60s");
    CHECK(unsetenv("WEFT_MAX_LINKS") == 0);
    sides[0].ways = "LL";
    struct side *const peer = open_peer(1, "RR");
    call_hub(peer);
    run_for(SECOND, peer, 1);
    add_peers(2, 2, "L");
    run_for(SECOND, peer, 3);
    start_send(peer);
    run_for(REFUSAL_TIMEOUT + 3 * SECOND, peer, 3);
    CHECK(missed > 0 && peer->received != peer->sent);
    run_for(TIMEOUT, peer, 3);
    CHECK(peer->received == peer->sent);
}

static void open_hub_with_default_connect_timeout(void)
{
    open_hub("WEFT_LOG", "off");
    weft_close(sides[--opened].endpoint);
    CHECK(unsetenv("WEFT_CONNECT_TIMEOUT") == 0 && setenv("WEFT_LOG", "off", 1) == 0);
    sides[0].endpoint = open_endpoint(0);
    sides[0].ways = "SS";
    CHECK(unsetenv("WEFT_LOG") == 0);
}

/* It may be a proxy with nothing behind it. */
static void an_address_that_stays_mute_is_given_up_by_default(void)
{
    open_hub_with_default_connect_timeout();
    add_peers(1, 1, "M");
    expect_loss(NULL, 0, 30 * SECOND, "got no answer");
}

static struct side *add_rank(const char *ways)
{
    CHECK(setenv("WEFT_RANK", "1", 1) == 0 && setenv("WEFT_LAUNCHER", "none", 1) == 0);
    struct side *const rank = add_peers(1, 1, ways);
    CHECK(unsetenv("WEFT_RANK") == 0 && unsetenv("WEFT_LAUNCHER") == 0);
    return rank;
}

static void a_rank_that_is_stopped_before_its_first_link_is_waited_for(void)
{
    open_hub_with_default_connect_timeout();
    struct side *const rank = add_rank("L");
    run_for(100 * SECOND, NULL, 0);
    CHECK(connects > 1 && failures == 0);
    deliver(rank, 1, TICK);
}

static void a_rank_that_stays_mute_is_given_up_after_join_timeout(void)
{
    open_hub_with_default_connect_timeout();
    add_rank("M");
    expect_loss(NULL, 0, 120 * SECOND, "got no answer");
}

static void a_mute_address_does_not_stand_in_for_a_rank_that_refuses(void)
{
    open_hub_with_default_connect_timeout();
    add_rank("RM");
    expect_loss(NULL, 0, 30 * SECOND, "got no answer");
}

static void a_connect_timeout_that_is_set_holds_for_a_stopped_peer(void)
{
    open_hub("WEFT_LOG", "off");
    add_rank("L");
    expect_loss(NULL, 0, TIMEOUT, "got no answer");
}

static void stops_count_for_no_part_of_a_timeout(void)
{
    struct side *const peer = connected_peer();
    cut(peer, ECONNRESET, "R");
    for (unsigned i = 0; i < 4; i++) {
        run_for(10 * TICK, NULL, 0);
        world.now += 2 * SECOND;
    }
    run_for(REFUSAL_TIMEOUT / 2, NULL, 0);
    peer->ways = "L";
    CHECK(deliver(peer, 1, TICK) > 0 && missed > 0);
}

const struct test failure_tests[] = {
    TEST(a_brief_refusal_is_waited_out_however_the_link_ended),
    TEST(a_brief_refusal_of_a_first_link_is_waited_out),
    TEST(a_lasting_refusal_is_reported_as_no_more_than_that),
    TEST(a_refusal_that_turns_to_silence_is_a_partition),
    TEST(a_death_in_an_outage_is_reported_once_the_path_returns),
    TEST(another_process_at_its_address_is_proof),
    TEST(a_peer_whose_old_address_another_has_taken_is_found_at_the_next),
    TEST(a_peer_that_does_not_listen_has_time_to_return),
    TEST(an_evicted_peer_behind_a_firewall_collects_its_messages),
    TEST(an_address_that_stays_mute_is_given_up_by_default),
    TEST(a_rank_that_is_stopped_before_its_first_link_is_waited_for),
    TEST(a_rank_that_stays_mute_is_given_up_after_join_timeout),
    TEST(a_mute_address_does_not_stand_in_for_a_rank_that_refuses),
    TEST(a_connect_timeout_that_is_set_holds_for_a_stopped_peer),
    TEST(stops_count_for_no_part_of_a_timeout),
    {0},
};
