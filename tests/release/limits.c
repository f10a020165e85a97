/* The library's limits in docs/limits.md: each can be reached, and going past it is refused at once
 * with words that name it. */

#include "endpoint/endpoint.h"
#include "security/security.h"
#include "session/internal.h"
#include "stand_in.h"

#define QUIET "if_include=lo keeper=off launcher=none "

static int open_alone(void **state)
{
    (void)state;
    OK(weft_open(QUIET "listen=off key=a-key-for-this-test", &ep));
    return weft_join(ep, &(weft_job)WEFT_JOB_INIT);
}

static int close_it(void **state)
{
    (void)state;
    stand_in_end();
    return 0;
}

/* Lasts until the next call. */
static const char *repeated(const char *before, const char *part, size_t times, const char *after)
{
    static char bytes[1 << 16];
    struct text text = text_in(bytes, sizeof bytes);
    text_add(&text, "%s", before);
    for (size_t i = 0; i < times; i++)
        text_add(&text, "%s", part);
    text_add(&text, "%s", after);
    return bytes;
}

TEST(length)
{
    const size_t most = INT64_MAX;
    char got[3] = "";
    weft_key key;
    const struct iovec halves[] = {{got, most / 2 + 1}, {got, most / 2 + 1}};
    OK(weft_register(ep, got, most, WEFT_ACCESS_ALL, NULL, &key));
    assert_fails(weft_register(ep, got, most + 1, 0, NULL, &key), WEFT_ERR_ARGUMENT, "2^63");
    assert_fails(weft_send(ep, 0, 0, 0, got, most + 1), WEFT_ERR_ARGUMENT, "2^63");
    assert_fails(weft_recv(ep, 0, 0, 0, got, most + 1, NULL), WEFT_ERR_ARGUMENT, "2^63");
    assert_fails(weft_send_active(ep, 0, 0, 0, halves, 2, NULL, NULL), WEFT_ERR_ARGUMENT, "2^63");
    assert_fails(weft_put(ep, 0, key, 0, got, most + 1, NULL, NULL), WEFT_ERR_ARGUMENT, "2^63");
    assert_fails(weft_get(ep, 0, key, 0, got, most + 1, NULL, NULL), WEFT_ERR_ARGUMENT, "2^63");
    OK(weft_send(ep, 0, 0, 0, "ok", 2));
    OK(weft_recv(ep, 0, 0, 0, got, most, NULL));
    assert_string_equal(got, "ok");
}

TEST(gather_list)
{
    static struct iovec parts[1025];
    char got[1025] = "";
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = (struct iovec){"a", 1};
    assert_fails(weft_isendv(ep, 0, 0, 0, parts, 1025, NULL, NULL), WEFT_ERR_ARGUMENT, "is 1024");
    assert_fails(weft_irecvv(ep, 0, 0, 0, parts, 1025, NULL, NULL), WEFT_ERR_ARGUMENT, "is 1024");
    OK(weft_isendv(ep, 0, 0, 0, parts, 1024, NULL, NULL));
    OK(weft_recv(ep, 0, 0, 0, got, 1024, NULL));
    assert_string_equal(got, repeated("", "a", 1024, ""));
}

TEST(channels)
{
    char got[3] = "";
    assert_fails(weft_send(ep, 0, 256, 0, "no", 2), WEFT_ERR_ARGUMENT, "0 to 255");
    assert_fails(weft_recv(ep, 0, 256, 0, got, 2, NULL), WEFT_ERR_ARGUMENT, "0 to 255");
    assert_fails(weft_set_handler(ep, 256, NULL, NULL), WEFT_ERR_ARGUMENT, "0 to 255");
    OK(weft_send(ep, 0, 255, 0, "ok", 2));
    OK(weft_recv(ep, 0, 255, 0, got, 2, NULL));
    assert_string_equal(got, "ok");
}

/* To fill either of the next two tables would take tens of GiB, so they are only marked full. */
TEST(peers)
{
    const struct stored address = stored("addresses", "full.word");
    struct sessions *const all = ep->sessions;
    const uint32_t count = all->count, capacity = all->capacity;
    weft_peer peer;
    all->count = all->capacity = 1U << 31;
    const int status = weft_peer_add(ep, (const char *)address.bytes, &peer);
    all->count = count;
    all->capacity = capacity;
    assert_fails(status, WEFT_ERR_MEMORY, "2147483648 peers, which is the most");
    OK(weft_peer_add(ep, (const char *)address.bytes, &peer));
}

TEST(address_length)
{
    struct address address = {.guid = {{1}}, .count = CANDIDATES_MAX, .name.port = 1}, again;
    char text[WEFT_ADDRESS_MAX];
    weft_peer peer;
    memset(address.host, 'h', sizeof address.host - 1);
    memset(address.name.host, 'n', ADVERTISED_NAME_MAX);
    for (size_t i = 0; i < CANDIDATES_MAX; i++) {
        assert_true(ip_parse("2001:db8::1", &address.candidates[i]));
        ip_set_port(&address.candidates[i], (uint16_t)(1 + i));
    }
    address_format(&address, text);
    OK(address_parse(text, &again));
    assert_in_range(again.count, 16, CANDIDATES_MAX - 1);
    assert_int_equal(ip_port(&again.candidates[0]), 1);
    OK(weft_peer_add(ep, text, &peer));
    assert_fails(weft_peer_add(ep, repeated("weft.", "A", 1019, ""), &peer), WEFT_ERR_ADDRESS,
                 "longer than 1023 characters");
}

TEST(server_name)
{
    weft_peer peer;
    OK(weft_peer_add(ep, repeated("", "h", 255, ":65535"), &peer));
    assert_fails(weft_peer_add(ep, "h:65536", &peer), WEFT_ERR_ADDRESS, "65535");
    assert_fails(weft_peer_add(ep, repeated("", "h", 256, ":1"), &peer), WEFT_ERR_ADDRESS, "255");
}

TEST(struct_size)
{
    static weft_options options[4096 / sizeof(weft_options) + 1];
    options->struct_size = 4096;
    OK(weft_iflush(ep, 0, options, NULL));
    options->struct_size++;
    assert_fails(weft_iflush(ep, 0, options, NULL), WEFT_ERR_ARGUMENT, "to 4096");
}

static int open_with(const char *settings)
{
    char whole[1 << 14];
    weft_endpoint *endpoint;
    snprintf(whole, sizeof whole, QUIET "%s", settings);
    const int status = weft_open(whole, &endpoint);
    return status == WEFT_OK ? weft_close(endpoint) : status;
}

TEST(settings)
{
    static const char *const rows[][3] = {
        {"size=16777216", "size=16777217", "to 16777216"},
        {"eager_limit=60KiB", "eager_limit=61441", "to 61440"},
        {"eager_memory=1024GiB", "eager_memory=1025GiB", "to 1099511627776"},
        {"max_envelopes=4294967296", "max_envelopes=4294967297", "to 4294967296"},
        {"max_links=16777216", "max_links=16777217", "to 16777216"},
        {"max_handshakes=1048576", "max_handshakes=1048577", "to 1048576"},
        {"max_rails=16", "max_rails=17", "to 16"},
        {"peer_timeout=24h", "peer_timeout=25h", "out of range"},
        {"spin=24h", "spin=25h", "out of range"},
        {"connect_timeout=8760h", "connect_timeout=8761h", "out of range"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        OK(open_with(rows[i][0]));
        assert_fails(open_with(rows[i][1]), WEFT_ERR_SETTING, rows[i][2]);
    }
}

TEST(advertised_addresses)
{
    OK(open_with(repeated("advertise=", "127.0.0.1,", 8, "localhost")));
    assert_fails(open_with(repeated("advertise=", "127.0.0.1,", 9, "")), WEFT_ERR_SETTING,
                 "limit of 8");
    assert_fails(open_with("advertise=localhost,localhost"), WEFT_ERR_SETTING, "one name at most");
}

TEST(shm_directory)
{
    OK(open_with(repeated("listen=off providers=shm shm_directory=/tmp", "/", 65, "")));
    assert_fails(open_with(repeated("listen=off providers=shm shm_directory=/tmp", "/", 66, "")),
                 WEFT_ERR_SETTING, "at most 69");
}

TEST(providers)
{
    char item[1024];
    struct weft_provider table = stand_in_provider;
    table.name = "fifteen_letters";
    snprintf(item, sizeof item, "%s,", module_with(0, &table, sizeof table));
    OK(open_with(repeated("providers=", item, 6, "")));
    assert_fails(open_with(repeated("providers=", item, 7, "")), WEFT_ERR_SETTING, "most is 6");
    table.name = "sixteen__letters";
    module_with(0, &table, sizeof table);
    assert_fails(open_with(repeated("providers=", item, 1, "")), WEFT_ERR_SETTING, "at most 15");
}

/* The length alone ends the link, before any of the head has come. */
TEST(frame_head)
{
    uint8_t prefix[FRAME_PREFIX] = {[FRAME_KIND_AT] = FRAME_RECORDS};
    stand_in_attach(HIGH, (struct options){0});
    store32(prefix, 65537);
    play_bytes(prefix, sizeof prefix);
    expect_disconnect();

    stand_in_knock();
    prefix[FRAME_KIND_AT] = FRAME_HELLO;
    store32(prefix, 2049);
    play_bytes(prefix, sizeof prefix);
    expect_disconnect();
}

#define ALONE(test) cmocka_unit_test_setup_teardown(test, open_alone, close_it)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ALONE(length),
        ALONE(gather_list),
        ALONE(channels),
        ALONE(peers),
        ALONE(address_length),
        ALONE(server_name),
        ALONE(struct_size),
        cmocka_unit_test(settings),
        cmocka_unit_test(advertised_addresses),
        cmocka_unit_test(shm_directory),
        cmocka_unit_test(providers),
        cmocka_unit_test_teardown(frame_head, close_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
