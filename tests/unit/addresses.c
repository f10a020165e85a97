/* Addresses as words, and selection among made-up interfaces. Nothing here opens a socket. */
#include "unit.h"

#include <stdio.h>

#include "net/net.h"

static ip_address ip(const char *text)
{
    ip_address address;
    assert_true(ip_parse(text, &address));
    return address;
}

TEST(an_address_survives_as_a_word_but_not_cut_short)
{
    struct address sent = {.secret = {7},
                           .host = "a",
                           .count = 2,
                           .candidates = {ip("192.0.2.1"), ip("2001:db8::1")}},
                   read;
    char word[WEFT_ADDRESS_MAX];
    memset(&sent.guid, 9, sizeof sent.guid);
    for (size_t i = 0; i < sent.count; i++)
        ip_set_port(&sent.candidates[i], 20000);
    address_format(&sent, word);
    assert_int_equal(address_parse(word, &read), WEFT_OK);
    assert_memory_equal(read.secret, sent.secret, SECRET_SIZE);
    assert_int_equal(read.count, 2);
    assert_string_equal(ip_phrase(&read.candidates[1]).text, "[2001:db8::1]:20000");
    for (size_t length = strlen(word); length-- > 0;) {
        word[length] = '\0';
        assert_int_equal(address_parse(word, &read), WEFT_ERR_ADDRESS);
    }
}

TEST(a_packed_address_has_a_rank_if_there_is_room)
{
    struct address sent = {.rank = {70000, true}, .count = 6}, read;
    uint8_t packed[WEFT_PACKED_ADDRESS_SIZE];
    memset(&sent.guid, 9, sizeof sent.guid);
    for (size_t i = 0; i < sent.count; i++) {
        sent.candidates[i] = ip("192.0.2.1");
        ip_set_port(&sent.candidates[i], 20000);
    }
    address_pack(&sent, packed);
    assert_int_equal(address_decode(packed, sizeof packed, &read), WEFT_OK);
    assert_true(read.rank.known && read.rank.number == 70000 && read.count == 4);
    sent.candidates[1] = ip("2001:db8::1");
    ip_set_port(&sent.candidates[1], 20000);
    address_pack(&sent, packed);
    assert_int_equal(address_decode(packed, sizeof packed, &read), WEFT_OK);
    assert_true(!read.rank.known && read.count == 2);
}

static ip_address ip_at(const char *text, uint16_t port)
{
    ip_address address = ip(text);
    ip_set_port(&address, port);
    return address;
}

static struct address with_detours(const char *name, const char *gateway)
{
    struct address address = {.gateway = ip_at(gateway, 7100),
                              .count = 2,
                              .candidates = {ip_at("192.0.2.1", 30000), ip_at("192.0.2.2", 20000)}};
    memset(&address.guid, 9, sizeof address.guid);
    snprintf(address.name.host, sizeof address.name.host, "%s", name);
    address.name.port = *name ? 30001 : 0;
    return address;
}

static struct address after_packing(struct address sent)
{
    uint8_t packed[WEFT_PACKED_ADDRESS_SIZE];
    struct address read;
    address_pack(&sent, packed);
    assert_int_equal(address_decode(packed, sizeof packed, &read), WEFT_OK);
    return read;
}

TEST(a_word_keeps_the_longest_name_the_gateway_and_each_port)
{
    char name[ADVERTISED_NAME_MAX + 1] = "", word[WEFT_ADDRESS_MAX];
    memset(name, 'n', ADVERTISED_NAME_MAX);
    struct address sent = with_detours(name, "2001:db8::7"), read;
    address_format(&sent, word);
    assert_int_equal(address_parse(word, &read), WEFT_OK);
    assert_string_equal(read.name.host, name);
    assert_int_equal(read.name.port, 30001);
    assert_string_equal(ip_phrase(&read.gateway).text, "[2001:db8::7]:7100");
    assert_string_equal(ip_phrase(&read.candidates[0]).text, "192.0.2.1:30000");
    assert_string_equal(ip_phrase(&read.candidates[1]).text, "192.0.2.2:20000");
}

TEST(a_packed_address_keeps_its_gateway_and_name_before_candidates)
{
    struct address read = after_packing(with_detours("", "192.0.2.7"));
    assert_string_equal(ip_phrase(&read.gateway).text, "192.0.2.7:7100");
    assert_true(read.name.port == 0 && read.count == 2);
    read = after_packing(with_detours("sixteen-letters0", "192.0.2.7"));
    assert_string_equal(ip_phrase(&read.gateway).text, "192.0.2.7:7100");
    assert_string_equal(read.name.host, "sixteen-letters0");
    assert_true(read.name.port == 30001 && read.count == 0);
}

TEST(a_packed_gateway_may_be_implied_or_dropped)
{
    struct address read = after_packing(with_detours("", "127.0.0.1"));
    assert_true(ip_is_loopback(&read.gateway) && ip_port(&read.gateway) == 7100);
    read = after_packing(with_detours("", "2001:db8::7"));
    assert_true(ip_is_loopback(&read.gateway) && ip_port(&read.gateway) == 7100);
    read = after_packing(with_detours("", "224.0.0.1"));
    assert_int_equal(ip_port(&read.gateway), 0);
}

/* `expected` names those selected, the best first; NULL expects a refusal. */
static void check_selection(const char *include, const char *exclude, const char *expected)
{
    struct interface all[] = {
        {ip("127.0.0.1"), .prefix = 8, .index = 1, .name = "lo", .label = "lo",
         .kind = INTERFACE_LOOPBACK},
        {ip("172.17.0.1"), .prefix = 16, .index = 2, .name = "br0", .label = "br0",
         .kind = INTERFACE_VIRTUAL, .speed = 10000},
        {ip("10.0.0.1"), .prefix = 24, .index = 3, .name = "eth0", .label = "eth0",
         .kind = INTERFACE_ORDINARY, .speed = 1000},
        {ip("10.0.1.1"), .prefix = 24, .index = 3, .name = "eth0", .label = "eth0:1",
         .kind = INTERFACE_ORDINARY, .speed = 1000},
        {ip("fd00::1"), .prefix = 64, .index = 4, .name = "eth10", .label = "eth10",
         .kind = INTERFACE_ORDINARY, .speed = 25000},
        {ip("10.0.2.1"), .prefix = 24, .index = 5, .name = "eth1", .label = "eth1",
         .unusable = "down"},
    };
    struct interfaces interfaces = {all, COUNT_OF(all)};
    assert_int_equal(interfaces_select(&interfaces, include, exclude),
                     expected ? WEFT_OK : WEFT_ERR_SETTING);
    char names[128];
    struct text text = text_in(names, sizeof names);
    for (size_t i = 0; i < COUNT_OF(all) && all[i].selected; i++)
        text_add(&text, "%s%s", i ? " " : "", all[i].label);
    if (expected)
        assert_string_equal(names, expected);
    else
        assert_contains(weft_last_error(), include);
}

TEST(interfaces_are_selected_and_ranked)
{
    check_selection("", "", "eth10 eth0 eth0:1 br0 lo");
    check_selection("ETH*", "eth0:1", "eth10 eth0");
    check_selection("10.0.0.0/23 , lo", "", "eth0 eth0:1 lo");
    check_selection("", "0.0.0.0/0", "eth10");
    check_selection("fc00::/7", "", "eth10");
    check_selection("eth1", "", NULL);
    check_selection("10.0.0.0/33", "", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_survives_as_a_word_but_not_cut_short),
        cmocka_unit_test(a_packed_address_has_a_rank_if_there_is_room),
        cmocka_unit_test(a_word_keeps_the_longest_name_the_gateway_and_each_port),
        cmocka_unit_test(a_packed_address_keeps_its_gateway_and_name_before_candidates),
        cmocka_unit_test(a_packed_gateway_may_be_implied_or_dropped),
        cmocka_unit_test(interfaces_are_selected_and_ranked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
