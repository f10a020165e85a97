/* What somebody between a client and a server can read, alter and replay. */
#include <netinet/in.h>
#include <sodium.h>
#include <sys/socket.h>

#include "proxy.h"

#define COMMON "key=a-key-for-this-test log=off "

enum { SMALL = 100, LARGE = 1000000, SAMPLE = 32 };

static weft_endpoint *client, *server;
static weft_peer to_server;

static void open_both(const char *client_settings, const char *server_settings)
{
    char name[32];
    server = open_endpoint(COMMON "%s", server_settings);
    client = open_endpoint(COMMON "listen=off %s", client_settings);
    (void)snprintf(name, sizeof name, "127.0.0.1:%u", proxy_start(port_of(server)));
    CHECK_OK(weft_peer_add(client, name, &to_server));
}

static void close_both(void)
{
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
    proxy_stop();
}

static void await_event(weft_endpoint *endpoint, enum weft_event_kind kind)
{
    weft_event event = {0};
    UNTIL(event.kind == kind, weft_poll(endpoint, &event, 1, 10));
    CHECK_OK(event.status);
}

/* Returns whether the proxy has seen its bytes. */
static bool send_message(size_t length, uint64_t seed)
{
    uint8_t *const data = pattern_new(length, seed), *const buffer = blank_new(length);
    CHECK_OK(weft_irecv(server, WEFT_ANY_PEER, 0, seed, buffer, length, NULL, NULL));
    CHECK_OK(weft_isend(client, to_server, 0, seed, data, length, NULL, NULL));
    await_event(client, WEFT_EVENT_SEND);
    await_event(server, WEFT_EVENT_RECV);
    pattern_check(buffer, length, seed);
    const bool seen = proxy_saw(data, SAMPLE) || proxy_saw(data + length - SAMPLE, SAMPLE);
    free(data);
    free(buffer);
    return seen;
}

/* The same for a put and a get. */
static bool put_and_get(size_t length, uint64_t seed)
{
    uint8_t *const data = pattern_new(length, seed), *const region = blank_new(length);
    weft_key key;
    CHECK_OK(weft_register(server, region, length, WEFT_ACCESS_ALL, NULL, &key));
    CHECK_OK(weft_put(client, to_server, key, 0, data, length, NULL, NULL));
    await_event(client, WEFT_EVENT_PUT);
    memset(data, 0, length);
    CHECK_OK(weft_get(client, to_server, key, 0, data, length, NULL, NULL));
    await_event(client, WEFT_EVENT_GET);
    CHECK_OK(weft_deregister(server, key));
    pattern_check(data, length, seed);
    const bool seen = proxy_saw(data, SAMPLE) || proxy_saw(&key, sizeof key);
    free(data);
    free(region);
    return seen;
}

static void check_secret_is_hidden(weft_endpoint *endpoint)
{
    enum { SECRET_AT = 17, SECRET_SIZE = 16 };
    char text[WEFT_ADDRESS_MAX];
    uint8_t bytes[WEFT_ADDRESS_MAX];
    CHECK_OK(weft_address(endpoint, text));
    const char *const encoded = strchr(text, '.') + 1;
    CHECK_EQ(sodium_base642bin(bytes, sizeof bytes, encoded, strlen(encoded), NULL, NULL, NULL,
                               sodium_base64_VARIANT_URLSAFE_NO_PADDING),
             0);
    CHECK(!proxy_saw(bytes + SECRET_AT, SECRET_SIZE));
}

static void data_is_plain_only_if_both_ends_say_off_and_secrets_never_are(void)
{
    static const char *const settings[] = {"", "encryption=off", "encryption=all"};
    for (size_t i = 0; i < 9; i++) {
        const bool plain = i / 3 == 1 && i % 3 == 1;
        open_both(settings[i / 3], settings[i % 3]);
        CHECK_EQ(send_message(SMALL, 1), plain);
        CHECK_EQ(send_message(LARGE, 2), plain);
        CHECK_EQ(put_and_get(SMALL, 3), plain);
        CHECK_EQ(put_and_get(LARGE, 4), plain);
        check_secret_is_hidden(client);
        check_secret_is_hidden(server);
        const weft_peer_report near = report_of(client, to_server), far = report_of(server, 0);
        CHECK(strcmp(near.provider, "tcp") == 0 && strcmp(near.cipher, far.cipher) == 0);
        CHECK(plain ? strcmp(near.cipher, "none") == 0 : strstr(near.cipher, "-128") != NULL);
        close_both();
    }
}

static void check_survived(uint64_t times)
{
    CHECK(proxy_has_altered());
    UNTIL(counter(server, "bad_records") == times && report_of(client, to_server).epoch > times,
          sleep_ms(1));
}

static void altered_bulk_data_costs_only_the_link(void)
{
    open_both("", "");
    send_message(SMALL, 0);
    for (enum alteration how = FLIP_A_BIT; how <= REPLAY_A_READ; how++) {
        proxy_alter(how, LARGE / 2);
        send_message(LARGE, 1 + how);
        check_survived(1 + how);
    }
    close_both();
}

/* No later bytes follow by themselves, so weft has to notice the stall. */
static void alter_the_last_record(enum alteration how)
{
    open_both("", "");
    send_message(SMALL, 0);
    sleep_ms(500); /* for the acks */
    proxy_alter(how, 20);
    send_message(SMALL, 1);
    check_survived(1);
    close_both();
}

static void a_dropped_last_record_is_sent_again(void)
{
    alter_the_last_record(DROP_A_READ);
}

static void a_lengthened_last_record_is_sent_again(void)
{
    alter_the_last_record(LENGTHEN_A_RECORD);
}

static void an_altered_handshake_is_tried_again(void)
{
    for (size_t skip = 10; skip < 500; skip += 35) {
        open_both("handshake_timeout=200ms", "");
        proxy_alter(FLIP_A_BIT, skip);
        send_message(SMALL, 0);
        CHECK(proxy_has_altered());
        CHECK_LE(2, counter(server, "accepts"));
        close_both();
    }
}

/* The client has seen the first server's GUID, and then its finished frame is dropped. */
static void a_server_that_is_replaced_during_the_handshake_is_not_insisted_on(void)
{
    enum { PAST_THE_HELLO = 300 };
    char port[32];
    (void)snprintf(port, sizeof port, "ports=%u", reserve_ports(1));
    open_both("keeper=off", port);
    proxy_alter(DROP_A_READ, PAST_THE_HELLO);
    CHECK_OK(weft_isend(client, to_server, 0, 1, "hello", 6, NULL, NULL));
    UNTIL(proxy_has_altered(), weft_poll(client, NULL, 0, 0));
    CHECK_OK(weft_close(server));
    server = open_endpoint(COMMON "%s", port);
    await_event(client, WEFT_EVENT_SEND);
    char heard[6];
    CHECK_OK(weft_recv(server, WEFT_ANY_PEER, 0, 1, heard, sizeof heard, NULL));
    CHECK(strcmp(heard, "hello") == 0 && strcmp(report_of(client, to_server).provider, "tcp") == 0);
    close_both();
}

/* The program may read a region at any time. Only this thread moves the server's data. */
static void a_region_never_holds_altered_bytes(void)
{
    uint8_t *const data = pattern_new(LARGE, 1), *const region = blank_new(LARGE);
    weft_key key;
    weft_event event = {0};
    open_both("", "keeper=off");
    CHECK_OK(weft_register(server, region, LARGE, WEFT_ACCESS_PUT, NULL, &key));
    proxy_alter(FLIP_A_BIT, LARGE / 2);
    CHECK_OK(weft_put(client, to_server, key, 0, data, LARGE, OPTIONS(.flags = WEFT_NOTIFY), NULL));
    UNTIL(counter(server, "bad_records") == 1, weft_poll(server, &event, 1, 0));
    for (size_t i = 0; i < LARGE; i++)
        CHECK(region[i] == data[i] || region[i] == BLANK);
    await_event(server, WEFT_EVENT_NOTICE);
    pattern_check(region, LARGE, 1);
    CHECK_OK(weft_peer_remove(client, to_server));
    await_event(server, WEFT_EVENT_PEER_LEFT);
    close_both();
    free(data);
    free(region);
}

/* Has a client say hello to a listener, and passes just that on. Returns the answered connection.
 */
static int record_hello(const struct sockaddr_in *to)
{
    weft_endpoint *const from = open_endpoint(COMMON "listen=off close_timeout=1ms");
    struct sockaddr_in own = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof own;
    char bytes[2048];
    weft_peer peer;
    const int listener = socket(AF_INET, SOCK_STREAM, 0), replay = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&own, size) == 0 && listen(listener, 1) == 0 &&
          getsockname(listener, (struct sockaddr *)&own, &size) == 0);
    (void)snprintf(bytes, sizeof bytes, "127.0.0.1:%u", ntohs(own.sin_port));
    CHECK_OK(weft_peer_add(from, bytes, &peer));
    CHECK_OK(weft_isend(from, peer, 0, 0, NULL, 0, NULL, NULL));
    const int original = accept(listener, NULL, NULL);
    const ssize_t length = recv(original, bytes, sizeof bytes, 0);
    CHECK(length > 0 && connect(replay, (const struct sockaddr *)to, sizeof *to) == 0);
    CHECK_EQ(send(replay, bytes, (size_t)length, 0), length);
    CHECK_LE(1, recv(replay, bytes, sizeof bytes, 0));
    weft_close(from);
    close(original);
    close(listener);
    return replay;
}

static void replayed_hellos_keep_no_peer_out(void)
{
    enum { REPLAYS = 4 };
    uint8_t hello[2048], answer[2048];
    int replays[REPLAYS];
    open_both("", "max_handshakes=2 handshake_timeout=1h");
    send_message(SMALL, 0);
    const size_t length = proxy_first_read(hello, sizeof hello);
    const struct sockaddr_in address = {AF_INET, htons(port_of(server)), {htonl(INADDR_LOOPBACK)}};
    for (size_t i = 0; i < REPLAYS; i++) {
        replays[i] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK_EQ(connect(replays[i], (const struct sockaddr *)&address, sizeof address), 0);
        CHECK_EQ(send(replays[i], hello, length, 0), length);
        CHECK_EQ(recv(replays[i], answer, sizeof answer, 0) > 0, i == 0);
    }
    CHECK_EQ(counter(server, "handshakes"), 1);
    /* Another recorded hello takes the last place. */
    const int second = record_hello(&address);
    CHECK_EQ(counter(server, "handshakes"), 2);
    weft_endpoint *const late = open_endpoint("log=off");
    deliver(late, add_endpoint(late, server), server);
    CHECK_LE(REPLAYS, counter(server, "strays"));
    close(second);
    CHECK_OK(weft_close(late));
    for (size_t i = 0; i < REPLAYS; i++)
        close(replays[i]);
    close_both();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(data_is_plain_only_if_both_ends_say_off_and_secrets_never_are, 1, CASE_BARE),
        CASE(altered_bulk_data_costs_only_the_link, 1, CASE_BARE),
        CASE(a_dropped_last_record_is_sent_again, 1, CASE_BARE),
        CASE(a_lengthened_last_record_is_sent_again, 1, CASE_BARE),
        CASE(an_altered_handshake_is_tried_again, 1, CASE_BARE),
        CASE(a_server_that_is_replaced_during_the_handshake_is_not_insisted_on, 1, CASE_BARE),
        CASE(a_region_never_holds_altered_bytes, 1, CASE_BARE),
        CASE(replayed_hellos_keep_no_peer_out, 1, CASE_BARE),
        {0},
    };
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
