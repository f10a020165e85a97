/* Connections that never finish a handshake: port scanners, health probes and dying peers. */
#include "cases.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

static struct sockaddr_in loopback(unsigned port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static int visit(weft_endpoint *server, const void *words, size_t length)
{
    struct sockaddr_in address = loopback(port_of(server));
    int visitor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(visitor >= 0);
    CHECK_EQ(connect(visitor, (struct sockaddr *)&address, sizeof address), 0);
    if (length)
        CHECK(send(visitor, words, length, MSG_NOSIGNAL) > 0);
    return visitor;
}

static void await_input(int descriptor)
{
    CHECK_EQ(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, patience_ms()), 1);
}

static bool is_dropped(int visitor)
{
    char buffer[4096];
    await_input(visitor);
    return recv(visitor, buffer, sizeof buffer, 0) <= 0;
}

static void await_drop(int visitor)
{
    UNTIL(is_dropped(visitor), (void)0);
    close(visitor);
}

static void check_unharmed_and_close(weft_endpoint *server, uint64_t strays)
{
    weft_event event;
    UNTIL(counter(server, "strays") >= strays && counter(server, "handshakes") == 0, sleep_ms(1));
    CHECK_EQ(counter(server, "strays"), strays);
    CHECK_EQ(counter(server, "peers"), 0);
    CHECK_EQ(weft_poll(server, &event, 1, 0), 0);
    weft_endpoint *client = open_endpoint("%s", "");
    deliver(client, add_endpoint(client, server), server);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static void scanners_are_dropped_and_counted(void)
{
    static const char request[] = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    enum { NOISES = 20 };
    uint8_t noise[5000];
    /* With this timeout, it is their bytes that get them dropped. */
    weft_endpoint *server = open_endpoint("handshake_timeout=3600s log=off");
    close(visit(server, NULL, 0));
    await_drop(visit(server, request, sizeof request - 1));
    for (uint64_t seed = 0; seed < NOISES; seed++) {
        pattern_fill(noise, sizeof noise, seed);
        await_drop(visit(server, noise, sizeof noise));
    }
    memset(noise, 0, sizeof noise);
    await_drop(visit(server, noise, sizeof noise));
    check_unharmed_and_close(server, NOISES + 3);
}

static void silent_and_slow_visitors_are_timed_out(void)
{
    weft_endpoint *server = open_endpoint("handshake_timeout=300ms log=off");
    int64_t start = now_ms();
    int silent = visit(server, NULL, 0);
    int slow = visit(server, "\x40\0\0", 3);
    await_drop(silent);
    CHECK_LE(250, now_ms() - start);
    await_drop(slow);
    check_unharmed_and_close(server, 2);
}

static void pending_handshakes_are_capped_and_keep_no_peer_out(void)
{
    enum { CAP = 8 };
    int visitors[5 * CAP];
    weft_endpoint *server = open_endpoint("max_handshakes=%d handshake_timeout=3600s log=off", CAP);
    for (size_t i = 0; i < COUNT(visitors); i++) {
        visitors[i] = visit(server, "\x40\0\0", i % 2 * 3);
        CHECK_LE(counter(server, "handshakes"), CAP);
    }
    UNTIL(counter(server, "strays") == COUNT(visitors) - CAP, sleep_ms(1));
    CHECK_EQ(counter(server, "handshakes"), CAP);

    weft_endpoint *client = open_endpoint("%s", "");
    deliver(client, add_endpoint(client, server), server);
    for (size_t i = 0; i < COUNT(visitors); i++)
        close(visitors[i]);
    UNTIL(counter(server, "handshakes") == 0, sleep_ms(1));
    CHECK_LE(COUNT(visitors), counter(server, "strays"));
    deliver(server, 0, client);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static int listen_at(unsigned port)
{
    struct sockaddr_in address = loopback(port);
    int on = 1;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(listener >= 0);
    CHECK_EQ(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    CHECK_EQ(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(listener, 8), 0);
    return listener;
}

/* A relay passes on the first words of a real handshake and vanishes, so that to each side the
 * other dies halfway through. */
static void a_peer_that_dies_mid_handshake_leaves_nothing_behind(void)
{
    uint8_t hello[4096];
    unsigned port = share_ports(1);
    int listener = listen_at(port);
    weft_endpoint *server = open_endpoint("key=a-key-for-this-test log=off");
    ep = open_endpoint("key=a-key-for-this-test connect_timeout=1s log=off");
    weft_peer peer = add_server(ep, port);
    struct op *send = start_send(peer, 0, 1, 100, NULL);

    await_input(listener);
    int near = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    await_input(near);
    ssize_t length = recv(near, hello, sizeof hello, 0);
    CHECK(length > 0);
    int far = visit(server, hello, (size_t)length);
    CHECK(!is_dropped(far)); /* the server has answered, and waits for the finished frame */
    CHECK_EQ(counter(server, "handshakes"), 1);
    close(listener);
    close(near);
    close(far);

    finish_lost(send, peer);
    take_event(WEFT_EVENT_PEER_LOST, peer);
    CHECK_EQ(count_events(WEFT_EVENT_PEER_JOINED, peer), 0);
    UNTIL(counter(ep, "links") == 0, sleep_ms(1));
    check_unharmed_and_close(server, 1);
    weft_endpoint *closing = ep;
    ep = NULL;
    CHECK_OK(weft_close(closing));
}

const struct test_case unauthenticated_cases[] = {
    CASE(scanners_are_dropped_and_counted, 1, CASE_BARE),
    CASE(silent_and_slow_visitors_are_timed_out, 1, CASE_BARE),
    CASE(pending_handshakes_are_capped_and_keep_no_peer_out, 1, CASE_BARE),
    CASE(a_peer_that_dies_mid_handshake_leaves_nothing_behind, 1, CASE_BARE),
    {0},
};
