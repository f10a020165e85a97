/* Processes that name each other by host:port, in either direction and under several names. */
#include "control.h"

enum { MESSAGES = 20 };

static size_t length_of(uint64_t tag)
{
    return tag % 5 == 4 ? 100000 : 100;
}

/* Every rank has the same list of all ranks, its own included. With `in_turn` each starts only once
 * those before it have connected to it. */
static void run_mesh(bool in_turn)
{
    const unsigned port = share_ports(ranks);
    struct op *sends[RANKS_MAX][MESSAGES], *receives[RANKS_MAX][MESSAGES];
    weft_peer named[RANKS_MAX];
    ep = open_endpoint(KEY " ports=%u launcher=none rank=%u", port + me, me);
    meet();
    if (in_turn)
        UNTIL(counts_of(ep, WEFT_ANY_PEER).unreceived >= (uint64_t)me * MESSAGES, poll_events(1));
    for (uint32_t rank = 0; rank < ranks; rank++) {
        named[rank] = add_server(ep, "127.0.0.1", port + rank);
        for (uint64_t tag = 0; tag < MESSAGES; tag++) {
            sends[rank][tag] = start_send(named[rank], 0, tag, length_of(tag), NULL);
            receives[rank][tag] = start_recv(named[rank], 0, WEFT_ANY_TAG, length_of(tag), NULL);
        }
    }
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const weft_peer first = await(receives[rank][0])->peer;
        CHECK_EQ(report_of(ep, first).rank, rank);
        CHECK_EQ(report_of(ep, named[rank]).rank, rank);
        CHECK_TEXT(report_of(ep, first).provider, rank == me ? "self" : getenv("WEFT_PROVIDERS"));
        CHECK(!in_turn || (first != named[rank]) == (rank < me));
        if (first != named[rank])
            CHECK_EQ(take_event(WEFT_EVENT_PEER_MERGED, first).value, named[rank]);
        for (uint64_t tag = 0; tag < MESSAGES; tag++) {
            CHECK_EQ(finish(sends[rank][tag], WEFT_EVENT_SEND, WEFT_OK)->peer, first);
            finish_recv(receives[rank][tag], first, tag, length_of(tag));
        }
        CHECK_EQ(add_server(ep, "127.0.0.1", port + rank), named[rank]);
    }
    CHECK_EQ(counts_of(ep, WEFT_ANY_PEER).peers, ranks);
    meet_polling();
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

static void nodes_name_each_other_in_turn(void)
{
    run_mesh(true);
}

static void nodes_name_each_other_at_once(void)
{
    run_mesh(false);
}

static void all_names_of_a_process_are_one_peer(void)
{
    const unsigned port = share_ports(1);
    uint64_t word = 0, found;
    weft_key key;
    weft_event event;
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const client = open_endpoint(KEY);
    CHECK_OK(weft_register(server, &word, sizeof word, WEFT_ACCESS_ATOMIC, NULL, &key));
    const weft_peer names[] = {add_endpoint(client, server), add_server(client, "127.0.0.1", port),
                               add_server(client, "localhost", port)};
    CHECK_OK(weft_peer_set_context(client, names[2], &word));
    for (size_t i = COUNT(names); i-- > 0;) {
        CHECK_OK(weft_atomic(client, names[i], key, 0, WEFT_ADD64, 1, 0, &found,
                             OPTIONS(WEFT_QUIET), NULL));
        CHECK_OK(weft_flush(client, names[i]));
        CHECK_EQ(found, COUNT(names) - 1 - i);
    }
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        CHECK_OK(weft_send(client, names[tag % COUNT(names)], 0, tag, NULL, 0));
    for (uint64_t tag = 0; tag < MESSAGES; tag++) {
        CHECK_OK(weft_recv(server, 0, 0, WEFT_ANY_TAG, NULL, 0, &event));
        CHECK_EQ(event.tag, tag);
        CHECK_OK(weft_send(server, 0, 0, tag, NULL, 0));
        CHECK_OK(weft_recv(client, names[tag % COUNT(names)], 0, tag, NULL, 0, &event));
        CHECK(event.peer == names[0] && event.peer_context == &word);
    }
    CHECK_EQ(deliver(client, names[1], server), 0);
    CHECK_TEXT(describe(client), "peer 2 is peer 0");

    CHECK_OK(weft_peer_remove(client, names[1]));
    for (size_t i = 0; i < COUNT(names); i++)
        CHECK_ERROR(weft_send(client, names[i], 0, 0, NULL, 0), WEFT_ERR_ARGUMENT, "removed");
    CHECK_EQ(add_server(client, "localhost", port), 3);
    CHECK_EQ(deliver(client, 3, server), 1);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static void a_removed_name_still_delivers_its_sends(void)
{
    const unsigned port = share_ports(1);
    char byte;
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const client = open_endpoint(KEY " " FROZEN);
    const weft_peer known = add_endpoint(client, server),
                    named = add_server(client, "127.0.0.1", port);
    CHECK_OK(weft_isend(client, named, 0, 0, "x", 1, NULL, NULL));
    CHECK_OK(weft_peer_remove(client, named));
    for (weft_event event = {0}; event.kind != WEFT_EVENT_SEND; CHECK_OK(event.status))
        CHECK_EQ(weft_poll(client, &event, 1, patience_ms()), 1);
    CHECK_OK(weft_recv(server, WEFT_ANY_PEER, 0, 0, &byte, 1, NULL));
    CHECK_EQ(byte, 'x');
    CHECK_EQ(deliver(client, known, server), 0);
    CHECK_STATUS(weft_send(client, named, 0, 0, NULL, 0), WEFT_ERR_ARGUMENT);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

const struct test_case mesh_cases[] = {
    CASE(nodes_name_each_other_in_turn, 3, CASE_BARE),
    CASE(nodes_name_each_other_at_once, 4, CASE_BARE),
    CASE(all_names_of_a_process_are_one_peer, 1, CASE_BARE),
    CASE(a_removed_name_still_delivers_its_sends, 1, CASE_BARE),
    {0},
};
