/* Links: when they open, how many there are, who may open one, and what a flood costs. */
#include "cases.h"

static void one_connection_opens_on_first_use_and_carries_all_channels(void)
{
    poll_for(20);
    CHECK(counter(ep, "connects") == 0 && counter(ep, "accepts") == 0 && counter(ep, "links") == 0);
    meet();
    if (me == 2) {
        hear(0);
        CHECK(counter(ep, "accepts") == 0 && counter(ep, "links") == 0);
        send_checked(me, 0, 1, 8);
        recv_checked(me, 0, 1, 8);
        return;
    }
    if (me == 1)
        take_event(WEFT_EVENT_PEER_JOINED, 0); /* a receive would connect too */
    for (uint32_t channel = 0; channel < WEFT_CHANNELS; channel++) {
        struct op *send = start_send(other, channel, 1, 100, NULL);
        recv_checked(other, channel, 1, 100);
        finish_send(send);
    }
    CHECK_EQ(counter(ep, "connects"), me == 0);
    CHECK_EQ(counter(ep, "accepts"), me == 1);
    CHECK_EQ(counter(ep, "links"), 1);
    if (me == 0)
        tell(2, "done");
}

/* Returns whether this rank connected. */
static bool cross_once(uint64_t round)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    /* Without a progress thread, neither reads a hello before it has connected too. */
    ep = open_endpoint("keeper=%s", round >> me & 1 ? "on" : "off");
    CHECK_OK(weft_address(ep, address));
    tell(other, address);
    CHECK_OK(weft_peer_add(ep, hear(other), &peer));
    meet();
    struct op *sends[] = {start_send(peer, 0, round, 10, NULL),
                          start_send(peer, 0, round, 50 * KIB, NULL)};
    CHECK_EQ(weft_poll(ep, NULL, 0, 0), 0);
    meet();
    recv_checked(peer, 0, round, 10);
    recv_checked(peer, 0, round, 50 * KIB);
    finish_send(sends[0]);
    finish_send(sends[1]);

    UNTIL(counter(ep, "links") == 1 && counter(ep, "handshakes") == 0, poll_events(1));
    meet_polling();
    struct op *last = start_send(peer, 0, round, 20, NULL);
    finish_recv(start_recv(peer, 0, WEFT_ANY_TAG, 20, NULL), peer, round, 20);
    finish_send(last);
    UNTIL(report_of(ep, peer).links == 1, poll_events(1));
    CHECK_TEXT(report_of(ep, peer).provider, "tcp");
    CHECK_EQ(counter(ep, "peers"), 1);
    take_event(WEFT_EVENT_PEER_JOINED, peer);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_JOINED, peer), 0);
    bool connected = counter(ep, "connects") > 0;
    meet_polling();

    weft_endpoint *closing = ep;
    ep = NULL;
    CHECK_OK(weft_close(closing));
    return connected;
}

static void crossed_connects_leave_one_link(void)
{
    unsigned crossings = 0;
    for (uint64_t round = 0; round < 100; round++) {
        bool connected = cross_once(round);
        tell_number(other, connected);
        crossings += hear_number(other) && connected;
    }
    CHECK_LE(25, crossings);
}

static void a_server_with_a_key_serves_clients_that_do_not_listen(void)
{
    weft_endpoint *clients[3];
    unsigned port = share_ports(1);
    weft_endpoint *server = open_endpoint("ports=%u key=a-key-for-this-test", port);
    for (weft_peer i = 0; i < COUNT(clients); i++) {
        clients[i] = open_endpoint("listen=off key=a-key-for-this-test");
        CHECK_EQ(deliver(clients[i], add_server(clients[i], port), server), i);
    }
    for (weft_peer i = 0; i < COUNT(clients); i++) {
        CHECK_EQ(deliver(server, i, clients[i]), 0);
        CHECK_EQ(add_server(clients[i], port), 0);
        CHECK_OK(weft_close(clients[i]));
        UNTIL(report_of(server, i).state == WEFT_PEER_LEFT, sleep_ms(1));
    }
    UNTIL(counter(server, "links") == 0, sleep_ms(1));
    CHECK_OK(weft_close(server));
}

static void check_wrong_key(const char *server_key)
{
    char address[32];
    weft_event event;
    unsigned port = share_ports(1);
    weft_endpoint *server = open_endpoint("ports=%u log=off %s", port, server_key);
    weft_endpoint *client = open_endpoint("key=another-key-altogether log=off");
    (void)snprintf(address, sizeof address, "127.0.0.1:%u", port);
    CHECK_ERROR(weft_send(client, add_server(client, port), 0, 1, "x", 1), WEFT_ERR_REFUSED,
                address);
    CHECK(strcasestr(weft_last_error(), "key") && !strstr(weft_last_error(), "secret-of-server"));
    UNTIL(counter(server, "strays") > 0, sleep_ms(1));
    CHECK_EQ(counter(server, "peers"), 0);
    CHECK_EQ(weft_poll(server, &event, 1, 0), 0);

    deliver(client, add_endpoint(client, server), server); /* the address admits by itself */
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static void a_wrong_key_is_refused_and_harms_nothing(void)
{
    check_wrong_key("key=secret-of-server");
}

static void a_server_without_a_key_admits_nobody_by_its_port(void)
{
    check_wrong_key("");
}

static void connecting_by_port_needs_a_key(void)
{
    char address[32];
    weft_peer peer;
    weft_endpoint *client = open_endpoint("%s", "");
    (void)snprintf(address, sizeof address, "127.0.0.1:%u", share_ports(1));
    CHECK_ERROR(weft_peer_add(client, address, &peer), WEFT_ERR_SETTING, "key");
    CHECK_OK(weft_close(client));
}

static void eight_senders_flooding_leave_memory_bounded(void)
{
    /* 64 MiB are offered, against 2 MiB of eager memory and the RTS records of the rest. */
    enum { EACH = 512, SIZE = 16 * KIB, BOUND = 8 * MIB };
    if (me != 0) {
        struct op *ops[EACH];
        for (size_t i = 0; i < EACH; i++)
            ops[i] = start_send(0, 0, i, SIZE, NULL);
        for (size_t i = 0; i < EACH; i++)
            finish_send(ops[i]);
        return;
    }
    weft_event last;
    uint64_t idle = counter(ep, "memory");
    for (weft_peer peer = 1; peer < ranks; peer++)
        CHECK_EQ(weft_probe(ep, peer, 0, EACH - 1, NULL, patience_ms(), &last), 1);
    CHECK(counter(ep, "memory") > idle);
    for (size_t i = 0; i < EACH; i++) {
        CHECK_LE(counter(ep, "memory"), idle + BOUND);
        for (weft_peer peer = 1; peer < ranks; peer++)
            recv_checked(peer, 0, i, SIZE);
    }
}

const struct test_case link_cases[] = {
    CASE(one_connection_opens_on_first_use_and_carries_all_channels, 3,
         .settings = "if_include=127.0.0.1/32"),
    CASE(crossed_connects_leave_one_link, 2, CASE_BARE),
    CASE(a_server_with_a_key_serves_clients_that_do_not_listen, 1, CASE_BARE),
    CASE(a_wrong_key_is_refused_and_harms_nothing, 1, CASE_BARE),
    CASE(a_server_without_a_key_admits_nobody_by_its_port, 1, CASE_BARE),
    CASE(connecting_by_port_needs_a_key, 1, CASE_BARE),
    CASE(eight_senders_flooding_leave_memory_bounded, 9, .only = {"eager_memory=2MiB"}),
    {0},
};
