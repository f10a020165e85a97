/* Stored addresses and address records are read, and written the same again. */
#include "job/job.h"
#include "stored.h"

#define ADDRESS(name) stored("addresses", name)

static void assert_at(const ip_address *address, const char *text)
{
    assert_string_equal(ip_phrase(address).text, text);
}

static void assert_identity(const struct address *address)
{
    const struct stored full = ADDRESS("full");
    uint8_t secret[SECRET_SIZE];
    count_up(secret, sizeof secret, 0x30);
    assert_memory_equal(address->guid.bytes, full.bytes + 1, GUID_SIZE);
    assert_memory_equal(address->secret, secret, SECRET_SIZE);
    assert_at(&address->candidates[0], "192.0.2.7:20011");
}

TEST(an_address_with_every_item_is_read_and_reproduced)
{
    const struct stored word = ADDRESS("full.word");
    struct address address;
    uint8_t bytes[ADDRESS_BYTES_MAX];
    char text[WEFT_ADDRESS_MAX];
    OK(address_parse((const char *)word.bytes, &address));
    assert_identity(&address);
    assert_int_equal(address.count, 3);
    assert_at(&address.candidates[1], "[2001:db8::7]:20011");
    assert_at(&address.candidates[2], "[fe80::1:2]:20013");
    assert_at(&address.gateway, "192.0.2.9:7000");
    assert_string_equal(address.host, "dialler");
    assert_string_equal(address.name.host, "worker.example");
    assert_int_equal(address.name.port, 20012);
    assert_true(address.rank.known && address.rank.number == 5 && load32(address.rank_mac) == 5);

    assert_stored("addresses", "full", bytes, address_encode(&address, bytes, sizeof bytes));
    address_format(&address, text);
    assert_string_equal(text, (const char *)word.bytes);
}

TEST(a_packed_address_is_read_and_reproduced)
{
    const struct stored packed = ADDRESS("packed");
    struct address address;
    uint8_t bytes[WEFT_PACKED_ADDRESS_SIZE];
    OK(address_decode(packed.bytes, packed.length, &address));
    assert_identity(&address);
    assert_int_equal(address.count, 2);
    assert_at(&address.candidates[1], "198.51.100.7:20011");
    assert_at(&address.gateway, "[::1]:7000");
    assert_true(address.rank.known && address.rank.number == 5);
    address_pack(&address, bytes);
    assert_stored("addresses", "packed", bytes, sizeof bytes);
}

TEST(an_address_record_is_read_and_reproduced)
{
    const struct stored entry = ADDRESS("record");
    struct reader in = {entry.bytes, entry.length, false};
    uint8_t bytes[sizeof(struct address_record)];
    struct writer out = {bytes, sizeof bytes, 0, false};
    struct address_record record;
    struct address address;
    assert_true(address_record_read(&record, &in) && in.left == 0 && record.host[0] == 0xc0);
    OK(address_decode(record.address, record.length, &address));
    assert_identity(&address);
    address_record_write(&record, &out);
    assert_stored("addresses", "record", bytes, out.length);
}

/* Adding a peer does not connect. */
TEST(an_endpoint_takes_version_1_and_names_what_it_cannot_read)
{
    const struct stored full = ADDRESS("full.word"), packed = ADDRESS("packed");
    const struct stored skippable = ADDRESS("skippable.word"), other = ADDRESS("unskippable.word");
    const struct stored later = ADDRESS("later.word"), later_packed = ADDRESS("later.packed");
    static const char both[] = "has format 2, and this weft reads format 1";
    weft_endpoint *ep;
    weft_peer peers[3], peer;
    OK(weft_open("if_include=lo listen=off", &ep));
    OK(weft_peer_add(ep, (const char *)full.bytes, &peers[0]));
    OK(weft_peer_add_packed(ep, packed.bytes, &peers[1]));
    OK(weft_peer_add(ep, (const char *)skippable.bytes, &peers[2]));
    assert_true(peers[0] == 0 && peers[1] == 0 && peers[2] == 0);
    assert_fails(weft_peer_add(ep, (const char *)other.bytes, &peer), WEFT_ERR_ADDRESS, "type 9");
    assert_fails(weft_peer_add(ep, (const char *)later.bytes, &peer), WEFT_ERR_ADDRESS, both);
    assert_fails(weft_peer_add_packed(ep, later_packed.bytes, &peer), WEFT_ERR_ADDRESS, both);
    OK(weft_close(ep));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_with_every_item_is_read_and_reproduced),
        cmocka_unit_test(a_packed_address_is_read_and_reproduced),
        cmocka_unit_test(an_address_record_is_read_and_reproduced),
        cmocka_unit_test(an_endpoint_takes_version_1_and_names_what_it_cannot_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
