/* A newcomer that an acceptor keeps waiting must learn that, or it would wait for the wrong time.
 */
#include "../unit/unit.h"

#include <stdio.h>
#include <unistd.h>

#include "connect/race.h"
#include "endpoint/endpoint.h"

#define KEY "key=a-key-for-this-test"

static atomic_int asked;

static const char *keep_waiting(const weft_peer_report *newcomer, void *context)
{
    (void)newcomer, (void)context;
    asked++;
    return "";
}

static weft_endpoint *open_with(const char *settings)
{
    weft_endpoint *endpoint;
    assert_int_equal(weft_open(settings, &endpoint), WEFT_OK);
    assert_int_equal(weft_set_deadline(endpoint, 30000, 0), WEFT_OK);
    return endpoint;
}

static weft_endpoint *open_server(const char *settings)
{
    weft_endpoint *const server = open_with(settings);
    asked = 0;
    assert_int_equal(weft_set_acceptor(server, keep_waiting, NULL), WEFT_OK);
    return server;
}

/* By one address, so that the client has one route. The server becomes its peer 0. */
static void send_to(weft_endpoint *client, const weft_endpoint *server)
{
    char name[32];
    weft_peer peer;
    snprintf(name, sizeof name, "127.0.0.1:%u", server->connector->port);
    assert_int_equal(weft_peer_add(client, name, &peer), WEFT_OK);
    assert_int_equal(weft_isend(client, peer, 0, 0, "hello", 6, NULL, NULL), WEFT_OK);
}

static void receive(weft_endpoint *endpoint)
{
    char got[6] = "";
    weft_event status;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    assert_int_equal(weft_recv(endpoint, WEFT_ANY_PEER, 0, 0, got, sizeof got, &status), WEFT_OK);
    assert_string_equal(got, "hello");
    assert_int_equal(weft_peer_info(endpoint, status.peer, &report), WEFT_OK);
    assert_string_equal(report.provider, "tcp");
}

/* The client has keeper=off, so its race changes only in here. */
#define POLL_UNTIL(client, condition)                                                              \
    for (const uint64_t end = clock_now() + 30 * SECOND; !(condition); usleep(200)) {              \
        assert_true(clock_now() < end);                                                            \
        assert_int_equal(weft_poll(client, &(weft_event){0}, 1, 0), 0);                            \
    }

static const struct race *race_of(weft_endpoint *client)
{
    return sessions_connection(client->sessions, 0)->race;
}

static void let_in(weft_endpoint *server, weft_endpoint *client)
{
    weft_event event = {0};
    assert_int_equal(weft_set_acceptor(server, NULL, NULL), WEFT_OK);
    while (event.kind != WEFT_EVENT_SEND)
        assert_int_equal(weft_poll(client, &event, 1, 30000), 1);
    receive(server);
}

TEST(one_that_loses_its_place_to_another_is_told_to_wait)
{
    weft_endpoint *const server = open_server(KEY " keeper=on max_handshakes=1");
    weft_endpoint *const first = open_with(KEY " keeper=off providers=tcp");
    weft_endpoint *const second = open_with(KEY " keeper=on providers=tcp");
    send_to(first, server);
    POLL_UNTIL(first, asked > 0);
    send_to(second, server);
    POLL_UNTIL(first, !race_of(first)->attempts[0].wireup);
    assert_true(race_was_told_to_wait(race_of(first)));
    assert_int_equal(weft_peer_abort(second, 0), WEFT_OK);
    let_in(server, first);
    assert_int_equal(weft_close(second) | weft_close(first) | weft_close(server), WEFT_OK);
}

TEST(it_is_told_before_a_short_handshake_timeout)
{
    weft_endpoint *const server = open_server(KEY " keeper=on handshake_timeout=500ms");
    weft_endpoint *const client =
        open_with(KEY " keeper=off providers=tcp handshake_timeout=500ms");
    send_to(client, server);
    POLL_UNTIL(client, asked > 0 && race_was_told_to_wait(race_of(client)));
    let_in(server, client);
    assert_int_equal(weft_close(client) | weft_close(server), WEFT_OK);
}

/* A server with the lower GUID knows by itself that the session has ended. */
TEST(an_aborted_client_gives_up_instead_of_waiting)
{
    static const char settings[] = KEY " keeper=on providers=tcp peer_timeout=1h "
                                       "handshake_timeout=1s";
    weft_endpoint *const pair[] = {open_with(settings), open_with(settings)};
    const bool in_order =
        guid_compare(&pair[0]->connector->identity.guid, &pair[1]->connector->identity.guid) < 0;
    weft_endpoint *const client = pair[!in_order], *const server = pair[in_order];
    send_to(client, server);
    for (int round = 0; round < 2; round++) {
        receive(server);
        assert_int_equal(weft_send(server, 0, 0, 0, "hello", 6), WEFT_OK);
        receive(client);
        assert_int_equal(weft_send(client, 0, 0, 0, "hello", 6), WEFT_OK);
    }
    asked = 0;
    /* Or the acceptor would be asked about the client's unpolled join. */
    while (weft_poll(server, &(weft_event){0}, 1, 0) > 0)
        continue;
    assert_int_equal(weft_set_acceptor(server, keep_waiting, NULL), WEFT_OK);
    assert_int_equal(weft_peer_abort(server, 0), WEFT_OK);
    assert_int_equal(weft_recv(client, 0, 0, 0, NULL, 0, NULL), WEFT_ERR_PEER_LOST);
    assert_contains(weft_last_error(), "given this endpoint up");
    assert_true(asked > 0);
    weft_close(client);
    assert_int_equal(weft_close(server), WEFT_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_that_loses_its_place_to_another_is_told_to_wait),
        cmocka_unit_test(it_is_told_before_a_short_handshake_timeout),
        cmocka_unit_test(an_aborted_client_gives_up_instead_of_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
