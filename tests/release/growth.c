/* Programs, modules and peers of other releases meet this one. */
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/net.h"
#include "security/security.h"
#include "stand_in.h"

#define QUIET "if_include=lo keeper=off "
#define LATER(type)                                                                                \
    struct {                                                                                       \
        type known;                                                                                \
        uint64_t later[2];                                                                         \
    }

static weft_endpoint *open_alone(void)
{
    weft_endpoint *endpoint;
    OK(weft_open(QUIET "listen=off launcher=none", &endpoint));
    OK(weft_join(endpoint, &(weft_job)WEFT_JOB_INIT));
    return endpoint;
}

TEST(a_field_beyond_an_earlier_size_is_not_read)
{
    const weft_memory memory = {offsetof(weft_memory, requested_key), .requested_key = 7};
    weft_endpoint *const endpoint = open_alone();
    weft_key key;
    OK(weft_register(endpoint, NULL, 0, WEFT_ACCESS_GET, &memory, &key));
    assert_int_not_equal(key, 7);
    OK(weft_close(endpoint));
}

TEST(a_later_field_is_accepted_only_while_it_is_zero)
{
    LATER(weft_options) options = {{sizeof options}};
    LATER(weft_memory) memory = {{sizeof memory}};
    weft_endpoint *const endpoint = open_alone();
    weft_event event;
    weft_key key;
    char got[3] = "";
    OK(weft_register(endpoint, got, 2, WEFT_ACCESS_ALL, &memory.known, &key));
    options.later[1] = memory.later[0] = 1;
    assert_fails(weft_register(endpoint, got, 2, WEFT_ACCESS_ALL, &memory.known, &(weft_key){0}),
                 WEFT_ERR_ARGUMENT, "weft_memory sets a field");
    const int results[] = {
        weft_isend(endpoint, 0, 0, 0, "no", 2, &options.known, NULL),
        weft_irecv(endpoint, 0, 0, 0, got, 2, &options.known, NULL),
        weft_probe(endpoint, 0, 0, 0, &options.known, 0, &event),
        weft_send_active(endpoint, 0, 0, 0, NULL, 0, &options.known, NULL),
        weft_put(endpoint, 0, key, 0, "no", 2, &options.known, NULL),
        weft_get(endpoint, 0, key, 0, got, 2, &options.known, NULL),
        weft_atomic(endpoint, 0, key, 0, WEFT_ADD32, 1, 0, NULL, &options.known, NULL),
        weft_iflush(endpoint, 0, &options.known, NULL),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++)
        assert_fails(results[i], WEFT_ERR_ARGUMENT, "weft_options sets a field");

    options.later[1] = 0;
    options.known.flags = 1U << 31;
    assert_fails(weft_iflush(endpoint, 0, &options.known, NULL), WEFT_ERR_ARGUMENT, "0x80000000");
    options.known.flags = 0;
    OK(weft_isend(endpoint, 0, 0, 0, "ok", 2, &options.known, NULL));
    OK(weft_recv(endpoint, 0, 0, 0, got, 2, NULL));
    assert_string_equal(got, "ok");
    OK(weft_close(endpoint));
}

TEST(a_later_field_is_not_written)
{
    LATER(weft_job) job = {{sizeof job}, {7, 7}};
    LATER(weft_peer_report) report = {{sizeof report}, {7, 7}};
    weft_endpoint *endpoint;
    OK(weft_open(QUIET "listen=off launcher=none", &endpoint));
    OK(weft_join(endpoint, &job.known));
    OK(weft_peer_info(endpoint, 0, &report.known));
    assert_true(job.known.struct_size == sizeof job && job.known.size == 1);
    assert_true(report.known.struct_size == sizeof report && report.known.reserved == 0);
    assert_true(job.later[0] == 7 && job.later[1] == 7);
    assert_true(report.later[0] == 7 && report.later[1] == 7);
    OK(weft_close(endpoint));
}

static int open_with(const void *table, size_t size)
{
    char settings[2048];
    weft_endpoint *endpoint;
    snprintf(settings, sizeof settings, QUIET "listen=off providers='%s'",
             module_with(0, table, size));
    const int status = weft_open(settings, &endpoint);
    return status == WEFT_OK ? weft_close(endpoint) : status;
}

static void must_not_be_called(void *self)
{
    (void)self;
    _exit(1);
}

TEST(a_module_may_have_a_shorter_or_a_longer_table)
{
    LATER(struct weft_provider) table = {stand_in_provider, {UINT64_MAX, UINT64_MAX}};
    table.known.struct_size = sizeof table;
    OK(open_with(&table, sizeof table));

    char settings[2048];
    weft_endpoint *endpoint;
    int status;
    table.known.struct_size = offsetof(struct weft_provider, forked);
    table.known.forked = must_not_be_called;
    snprintf(settings, sizeof settings, QUIET "listen=off providers='%s'",
             module_with(0, &table, sizeof table));
    OK(weft_open(settings, &endpoint));
    const pid_t child = fork();
    if (child == 0)
        _exit(0);
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    OK(weft_close(endpoint));

    table.known.struct_size = offsetof(struct weft_provider, progress);
    assert_fails(open_with(&table, sizeof table), WEFT_ERR_SETTING, "weft_provider");
    table.known = stand_in_provider;
    table.known.reach = WEFT_BY_GATEWAY + 100;
    assert_fails(open_with(&table, sizeof table), WEFT_ERR_SETTING, "weft_provider");
}

TEST(an_ability_of_a_later_release_is_ignored)
{
    char data[20];
    memset(data, 'a', sizeof data);
    stand_in_attach(HIGH, (struct options){.abilities = 1U << 20});
    OK(weft_irecv(ep, PEER, 3, 7, data, sizeof data, NULL, NULL));
    pass(LOW, "large.rts");
    pass(HIGH, "large.cts");
    pass(LOW, "large.chunk");
    expect_event(WEFT_EVENT_RECV, WEFT_OK);
    stand_in_end();
}

/* ---- A peer that speaks only other versions, on loopback ---- */

static const char both_versions[] = "speaks wire versions 1 to 1, and this weft speaks version 2";

static void await_input(int descriptor)
{
    assert_int_equal(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 10000), 1);
}

static void say(int descriptor, const char *name)
{
    const struct stored frame = stored("handshakes", name);
    assert_int_equal(send(descriptor, frame.bytes, frame.length, MSG_NOSIGNAL), frame.length);
}

TEST(a_connect_that_is_refused_for_its_version_names_both)
{
    union weft_socket_address address = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    socklen_t size = sizeof address.v4;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(bind(listener, &address.any, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, &address.any, &size) == 0);
    char server[32];
    weft_endpoint *endpoint;
    weft_peer peer;
    weft_event event;
    snprintf(server, sizeof server, "127.0.0.1:%u", ntohs(address.v4.sin_port));
    OK(weft_open("if_include=lo listen=off key=a-key-for-this-test connect_timeout=1h log=off",
                 &endpoint));
    OK(weft_peer_add(endpoint, server, &peer));
    OK(weft_isend(endpoint, peer, 0, 0, NULL, 0, NULL, NULL));
    await_input(listener);
    const int link = accept(listener, NULL, NULL);
    await_input(link);
    say(link, "version_1.refusal");
    assert_int_equal(weft_poll(endpoint, &event, 1, 10000), 1);
    assert_fails(event.status, WEFT_ERR_REFUSED, both_versions);
    OK(weft_close(endpoint));
    close(link);
    close(listener);
}

TEST(a_hello_of_another_version_is_told_ours_and_both_are_logged)
{
    char text[4096] = "";
    struct address own;
    weft_endpoint *endpoint;
    FILE *const log = tmpfile();
    const int saved = dup(STDERR_FILENO), link = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(log && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    OK(weft_open("if_include=127.0.0.1/32 log=info", &endpoint));
    OK(weft_address(endpoint, text));
    OK(address_parse(text, &own));
    assert_int_equal(connect(link, &own.candidates[0].any, sizeof own.candidates[0].v4), 0);
    say(link, "version_1.hello");
    await_input(link);
    const ssize_t length = recv(link, text, sizeof text, 0);
    OK(weft_close(endpoint));
    dup2(saved, STDERR_FILENO);
    assert_stored("handshakes", "version.refusal", text, (size_t)length);
    memset(text, 0, sizeof text);
    assert_true(pread(fileno(log), text, sizeof text - 1, 0) > 0);
    assert_contains(text, both_versions);
    fclose(log);
    close(saved);
    close(link);
}

static int refusal_of_the_stored_hello(const char *key)
{
    const struct stored hello = stored("handshakes", "hello");
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct identity server;
    struct handshake handshake = {&server, sealer_create()};
    OK(identity_create(&server, key));
    assert_int_equal(hello_read(&handshake, hello.bytes, hello.length).reason, REFUSAL_NONE);
    const struct refusal refusal = hello_answer(&handshake, &out);
    tls_end(&handshake.tls);
    sealer_destroy(handshake.sealer);
    return refusal.reason;
}

TEST(the_stored_hello_proves_its_key_and_no_other)
{
    assert_int_equal(refusal_of_the_stored_hello("a-key-for-this-test"), REFUSAL_NONE);
    assert_int_equal(refusal_of_the_stored_hello("a-key-for-another-test"), REFUSAL_KEY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_field_beyond_an_earlier_size_is_not_read),
        cmocka_unit_test(a_later_field_is_accepted_only_while_it_is_zero),
        cmocka_unit_test(a_later_field_is_not_written),
        cmocka_unit_test(a_module_may_have_a_shorter_or_a_longer_table),
        cmocka_unit_test(an_ability_of_a_later_release_is_ignored),
        cmocka_unit_test(a_connect_that_is_refused_for_its_version_names_both),
        cmocka_unit_test(a_hello_of_another_version_is_told_ours_and_both_are_logged),
        cmocka_unit_test(the_stored_hello_proves_its_key_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
