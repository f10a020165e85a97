/* Admitting peers, aborting them, and shutting down from an event loop. */
#include <poll.h>
#include <stdatomic.h>

#include "control.h"

static void aborting_a_frozen_peer_returns_every_buffer(void)
{
    struct region region = region_share(LARGE, WEFT_ACCESS_ALL);
    exchange_with(other);
    if (me == 0) {
        struct op *const ops[] = {
            start_send(1, 0, 1, LARGE, NULL), start_recv(1, 0, 1, LARGE, NULL),
            start_put(1, region.key, 0, LARGE, NULL), start_get(1, region.key, 0, LARGE)};
        check_carried();
        CHECK_OK(weft_peer_remove(ep, 1));
        CHECK_OK(weft_peer_abort(ep, 1));
        CHECK_EQ(counts_of(ep, WEFT_ANY_PEER).peers, 1);
        CHECK_ERROR(weft_peer_abort(ep, 1), WEFT_ERR_ARGUMENT, "removed");
        for (size_t i = 0; i < COUNT(ops); i++) {
            while (!ops[i]->done)
                CHECK(poll_events(0) > 0);
            CHECK_EQ(ops[i]->event.status, WEFT_ERR_CANCELED);
            memset(ops[i]->buffer, 0, LARGE);
        }
        CHECK_TEXT(ops[0]->error, "was aborted");
        tell(1, "aborted");
        CHECK_TEXT(hear_polling(1), "lost");
        CHECK(!memchr(ops[3]->buffer, BLANK, LARGE));
        finish_send(start_send(0, 0, 0, 0, NULL)); /* the harness wants a peer that carried bytes */
    } else {
        CHECK_TEXT(hear(0), "aborted");
        take_event(WEFT_EVENT_PEER_LOST, 0);
        blank_check(region.base, LARGE);
        tell(0, "lost");
    }
    region_end(&region);
}

static atomic_int asked;

static const char *only_odd_ranks(const weft_peer_report *newcomer, void *context)
{
    CHECK(context == &asked && newcomer->host[0] && newcomer->path[0] && newcomer->provider[0]);
    asked++;
    return newcomer->rank % 2 ? NULL : "even ranks are not served";
}

static weft_endpoint *open_client(uint32_t rank, unsigned port)
{
    weft_endpoint *const client = open_endpoint(KEY " launcher=none rank=%u", rank);
    CHECK_EQ(add_server(client, "127.0.0.1", port), 0);
    return client;
}

static void an_acceptor_decides_before_the_first_message(void)
{
    const unsigned port = share_ports(1);
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const clients[] = {open_client(0, port), open_client(1, port),
                                      open_client(2, port), open_client(4, port)};
    CHECK_OK(weft_set_acceptor(server, only_odd_ranks, &asked));
    CHECK_ERROR(weft_send(clients[0], 0, 0, 0, "x", 1), WEFT_ERR_REFUSED,
                "even ranks are not served");
    CHECK_EQ(counts_of(server, WEFT_ANY_PEER).peers, 0);
    CHECK_EQ(deliver(clients[1], 0, server), 0);

    const int before = asked;
    CHECK_EQ(add_endpoint(server, clients[2]), 1);
    CHECK_EQ(deliver(clients[2], 0, server), 1);
    CHECK_OK(weft_set_acceptor(server, NULL, NULL));
    CHECK_EQ(deliver(clients[3], 0, server), 2);
    CHECK_EQ(asked, before);
    for (size_t i = 0; i < COUNT(clients); i++)
        CHECK_OK(weft_close(clients[i]));
    CHECK_OK(weft_close(server));
}

static void it_also_decides_on_those_that_came_before_it(void)
{
    const unsigned port = share_ports(1);
    weft_event event;
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const clients[] = {open_client(0, port), open_client(1, port)};
    for (size_t i = 0; i < COUNT(clients); i++)
        CHECK_OK(weft_send(clients[i], 0, 1, i, NULL, 0));
    UNTIL(counts_of(server, WEFT_ANY_PEER).unreceived == 2, sleep_ms(1));
    CHECK_OK(weft_set_acceptor(server, only_odd_ranks, &asked));
    CHECK_EQ(weft_poll(server, &event, 1, 0), 1);
    CHECK(event.kind == WEFT_EVENT_PEER_JOINED && event.peer == 1);
    CHECK_EQ(counts_of(server, WEFT_ANY_PEER).unreceived, 1);
    CHECK_STATUS(weft_recv(clients[0], 0, 0, 0, NULL, 0, NULL), WEFT_ERR_PEER_LOST);
    CHECK_EQ(deliver(clients[1], 0, server), 1);
    for (size_t i = 0; i < COUNT(clients); i++)
        CHECK_OK(weft_close(clients[i]));
    CHECK_OK(weft_close(server));
}

static const char *keep_waiting(const weft_peer_report *newcomer, void *context)
{
    CHECK(context == &asked && newcomer->host[0]);
    asked++;
    return "";
}

static void a_newcomer_waits_until_it_is_added_or_accepted(void)
{
    weft_endpoint *const server = open_endpoint("launcher=none");
    CHECK_OK(weft_set_acceptor(server, keep_waiting, &asked));
    for (weft_peer i = 0; i < 2; i++) {
        char got = 0;
        weft_event status;
        weft_endpoint *const client = open_endpoint("launcher=none");
        asked = 0;
        CHECK_OK(weft_isend(client, add_endpoint(client, server), 0, 7, "x", 1, NULL, NULL));
        UNTIL(asked > 0, sleep_ms(1));
        CHECK_EQ(counts_of(server, WEFT_ANY_PEER).unreceived, 0);
        CHECK_EQ(report_of(client, 0).state, WEFT_PEER_CONNECTING);
        if (i == 0)
            CHECK_EQ(add_endpoint(server, client), i);
        else
            CHECK_OK(weft_set_acceptor(server, NULL, NULL));
        CHECK_OK(weft_recv(server, WEFT_ANY_PEER, 0, 7, &got, 1, &status));
        CHECK(got == 'x' && status.peer == i);
        CHECK_EQ(deliver(client, 0, server), i);
        CHECK_OK(weft_close(client));
    }
    CHECK_OK(weft_close(server));
}

/* It is refused after a while, and then comes again. */
static void a_newcomer_that_waits_long_is_told_why_and_still_gets_in(void)
{
    weft_endpoint *const server = open_endpoint("launcher=none");
    weft_endpoint *const patient = open_endpoint("launcher=none");
    weft_endpoint *const hasty = open_endpoint("launcher=none connect_timeout=5s");
    CHECK_OK(weft_set_acceptor(server, keep_waiting, &asked));
    CHECK_OK(weft_isend(patient, add_endpoint(patient, server), 0, 7, "x", 1, NULL, NULL));
    CHECK_ERROR(weft_send(hasty, add_endpoint(hasty, server), 0, 0, "x", 1), WEFT_ERR_UNREACHABLE,
                "its program has not added it");
    UNTIL(counter(patient, "connects") > 1, sleep_ms(1));
    CHECK_EQ(counts_of(server, WEFT_ANY_PEER).peers, 0);
    CHECK_EQ(add_endpoint(server, patient), 0);
    CHECK_OK(weft_recv(server, 0, 0, 7, &(char){0}, 1, NULL));
    CHECK_EQ(deliver(patient, 0, server), 0);
    weft_close(hasty);
    CHECK_OK(weft_close(patient));
    CHECK_OK(weft_close(server));
}

/* The lower GUID takes a handshake's last step, so this server has to wait for its client. */
static void open_pair(weft_endpoint **server, weft_endpoint **client)
{
    weft_endpoint *const pair[] = {open_endpoint(FROZEN " launcher=none rank=0"),
                                   open_endpoint(FROZEN " launcher=none rank=0")};
    weft_endpoint *const observer = open_endpoint(FROZEN);
    const weft_peer_report first = report_of(observer, add_endpoint(observer, pair[0])),
                           second = report_of(observer, add_endpoint(observer, pair[1]));
    const bool first_is_lower = memcmp(first.guid, second.guid, sizeof first.guid) < 0;
    *server = pair[first_is_lower];
    *client = pair[!first_is_lower];
    CHECK_OK(weft_close(observer));
}

static void poll_both(weft_endpoint *server, weft_endpoint *client)
{
    CHECK_EQ(weft_poll(server, NULL, 0, 0), 0);
    CHECK_EQ(weft_poll(client, NULL, 0, 0), 0);
}

static void and_on_one_that_is_halfway_in(void)
{
    weft_endpoint *server, *client;
    open_pair(&server, &client);
    CHECK_OK(weft_isend(client, add_endpoint(client, server), 0, 0, "x", 1, NULL, NULL));
    UNTIL(report_of(client, 0).state == WEFT_PEER_CONNECTED, poll_both(server, client));
    CHECK_EQ(counts_of(server, WEFT_ANY_PEER).peers, 0);
    CHECK_OK(weft_set_acceptor(server, only_odd_ranks, &asked));
    UNTIL(report_of(client, 0).state == WEFT_PEER_LOST || counts_of(server, WEFT_ANY_PEER).peers,
          poll_both(server, client));
    CHECK_EQ(counts_of(server, WEFT_ANY_PEER).peers, 0);
    CHECK(asked > 0);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static void a_draining_server_refuses_only_newcomers(void)
{
    const unsigned port = share_ports(1);
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const clients[] = {open_client(0, port), open_client(1, port),
                                      open_client(2, port)};
    CHECK_EQ(deliver(clients[0], 0, server), 0);
    CHECK_EQ(add_endpoint(server, clients[1]), 1);
    CHECK_OK(weft_shutdown(server, WEFT_SHUTDOWN_ACCEPTING));
    CHECK_ERROR(weft_send(clients[2], 0, 0, 0, "x", 1), WEFT_ERR_REFUSED, "it is shutting down");
    CHECK_EQ(deliver(clients[0], 0, server), 0);
    CHECK_EQ(deliver(clients[1], 0, server), 1);
    CHECK_STATUS(weft_shutdown(server, (weft_shutdown_step)3), WEFT_ERR_ARGUMENT);
    for (size_t i = 0; i < COUNT(clients); i++)
        CHECK_OK(weft_close(clients[i]));
    CHECK_OK(weft_close(server));
}

/* The server has forgotten the session, so it takes the returning client for a newcomer. */
static void an_aborted_client_that_is_refused_gives_up(void)
{
    const unsigned port = share_ports(1);
    weft_endpoint *const server = open_endpoint(KEY " ports=%u", port);
    weft_endpoint *const client = open_endpoint(KEY " peer_timeout=1h");
    const weft_peer peer = add_server(client, "127.0.0.1", port);
    for (int round = 0; round < 2; round++) {
        CHECK_EQ(deliver(client, peer, server), 0);
        CHECK_EQ(deliver(server, 0, client), peer);
    }
    CHECK_OK(weft_shutdown(server, WEFT_SHUTDOWN_ACCEPTING));
    CHECK_OK(weft_peer_abort(server, 0));
    CHECK_OK(weft_set_deadline(client, patience_ms(), 0));
    CHECK_STATUS(weft_recv(client, peer, 0, 0, NULL, 0, NULL), WEFT_ERR_PEER_LOST);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

/* Only by the descriptor, and by polls that do not block. */
static int run_loop_until_closed(void)
{
    struct pollfd loop = {weft_descriptor(ep), POLLIN, 0};
    for (;;) {
        CHECK_EQ(poll(&loop, 1, patience_ms()), 1);
        for (weft_event event; weft_poll(ep, &event, 1, 0) > 0; dispatch(&event)) {
            if (event.kind == WEFT_EVENT_CLOSED) {
                CHECK_EQ(weft_poll(ep, &(weft_event){0}, 1, 0), 0);
                return event.status;
            }
        }
    }
}

static void shut_down(int outcome)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    struct op *const send = start_send(1, 0, 1, LARGE, NULL);
    struct op *const receive = start_recv(WEFT_ANY_PEER, 0, 1, 1, NULL);
    check_carried();
    CHECK_OK(weft_shutdown(ep, WEFT_SHUTDOWN_ALL));
    CHECK_OK(weft_shutdown(ep, WEFT_SHUTDOWN_ALL));
    CHECK_OK(weft_address(ep, address));
    CHECK_ERROR(weft_peer_add(ep, address, &peer), WEFT_ERR_STATE, "shutting down");
    tell(1, "shutting down");
    CHECK_EQ(run_loop_until_closed(), outcome);
    CHECK(send->done && send->event.status == outcome);
    CHECK(receive->done && receive->event.status == WEFT_ERR_CANCELED);
    weft_endpoint *const closing = ep;
    ep = NULL;
    CHECK_STATUS(weft_close(closing), outcome);
    tell(1, "closed");
}

static void an_event_loop_drives_closing(void)
{
    exchange_with(other);
    if (me == 0) {
        shut_down(WEFT_OK);
        return;
    }
    CHECK_TEXT(hear(0), "shutting down");
    recv_checked(0, 0, 1, LARGE);
    take_event(WEFT_EVENT_PEER_LEFT, 0);
    CHECK_TEXT(hear(0), "closed");
}

static void it_reports_what_a_frozen_peer_did_not_take(void)
{
    exchange_with(other);
    if (me == 0) {
        shut_down(WEFT_ERR_TIMEOUT);
        return;
    }
    CHECK_TEXT(hear(0), "shutting down");
    CHECK_TEXT(hear(0), "closed");
    take_event(WEFT_EVENT_PEER_LOST, 0);
}

/* Nothing else keeps the peer, so it ends within weft_cancel(). */
static void a_canceled_send_is_reported_before_the_end(void)
{
    weft_event event;
    weft_endpoint *const mute = open_endpoint(FROZEN), *const sender = open_endpoint(FROZEN);
    CHECK_OK(weft_isend(sender, add_endpoint(sender, mute), 0, 0, "x", 1, NULL, &event));
    CHECK_OK(weft_shutdown(sender, WEFT_SHUTDOWN_ALL));
    CHECK_OK(weft_cancel(sender, &event));
    CHECK_EQ(weft_poll(sender, &event, 1, 0), 1);
    CHECK_EQ(event.kind, WEFT_EVENT_SEND);
    CHECK_EQ(weft_poll(sender, &event, 1, 0), 1);
    CHECK_EQ(event.kind, WEFT_EVENT_CLOSED);
    CHECK_STATUS(weft_close(sender), WEFT_ERR_CANCELED);
    CHECK_OK(weft_close(mute));
}

const struct test_case lifecycle_cases[] = {
    CASE(aborting_a_frozen_peer_returns_every_buffer, 2, 0, FROZEN " close_timeout=1h"),
    CASE(an_acceptor_decides_before_the_first_message, 1, CASE_BARE),
    CASE(it_also_decides_on_those_that_came_before_it, 1, CASE_BARE),
    CASE(a_newcomer_waits_until_it_is_added_or_accepted, 1, CASE_BARE),
    CASE(a_newcomer_that_waits_long_is_told_why_and_still_gets_in, 1, CASE_BARE),
    CASE(and_on_one_that_is_halfway_in, 1, CASE_BARE),
    CASE(a_draining_server_refuses_only_newcomers, 1, CASE_BARE),
    CASE(an_aborted_client_that_is_refused_gives_up, 1, CASE_BARE),
    CASE(an_event_loop_drives_closing, 2, 0, FROZEN),
    CASE(it_reports_what_a_frozen_peer_did_not_take, 2, 0,
         FROZEN " close_timeout=30ms refusal_timeout=50ms"),
    CASE(a_canceled_send_is_reported_before_the_end, 1, CASE_BARE),
    {0},
};
