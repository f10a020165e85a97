/* The gateway's stored hellos and frames are read and reproduced. */
#include <errno.h>

#include "../../providers/relay/protocol.h"
#include "stored.h"

enum { GATEWAY_NONCE = 0x80, FRAMES = 7 };

static struct relay_keyring keyring;

static void on_write(void *out, const void *bytes, size_t length)
{
    write_bytes(out, bytes, length);
}

TEST(the_greeting_and_the_refusal_of_version_1_are_reproduced)
{
    const struct stored old = stored("gateway", "hello_of_version_1");
    uint8_t bytes[RELAY_HELLO_SIZE];
    struct writer out = {bytes, sizeof bytes, 0, false};
    struct relay_wire wire = {&keyring, &(struct relay_handlers){on_write}, &out};
    fix_random_bytes(GATEWAY_NONCE);
    relay_greet(&wire);
    assert_stored("gateway", "greeting", bytes, out.length);
    out.length = 0;
    assert_int_equal(relay_parse(&wire, old.bytes, old.length), EPROTONOSUPPORT);
    assert_int_equal(wire.version, 1);
    assert_stored("gateway", "refusal", bytes, out.length);
    relay_wire_end(&wire);
}

static void check_refusal(const char *first, const char *second, int error)
{
    uint8_t bytes[RELAY_HELLO_SIZE + TLS_FLIGHT_MAX];
    struct writer out = {bytes, sizeof bytes, 0, false};
    struct relay_wire wire = {&keyring, &(struct relay_handlers){on_write}, &out};
    const struct stored greeting = stored("gateway", first), refusal = stored("gateway", second);
    assert_int_equal(relay_parse(&wire, greeting.bytes, greeting.length), 0);
    assert_memory_equal(bytes, "weftgate\2", 9);
    assert_int_equal(relay_parse(&wire, refusal.bytes, refusal.length), error);
    relay_wire_end(&wire);
}

TEST(a_client_answers_any_greeting_and_reads_why_it_is_refused)
{
    check_refusal("greeting", "refusal", EKEYREJECTED);
    check_refusal("hello_of_version_1", "hello_of_version_1", EPROTONOSUPPORT);
}

static const struct relay_frame frames[FRAMES] = {
    {0, RELAY_NAME, 0},
    {0x0807060504030201, RELAY_OPEN, 0},
    {0x0807060504030201, RELAY_OPENED, 0},
    {0x0807060504030201, RELAY_DATA, 5},
    {0x0807060504030201, RELAY_CREDIT, 70000},
    {0x0807060504030201, RELAY_YIELD, 300},
    {0x0807060504030201, RELAY_CLOSE, RELAY_NOBODY},
};
static size_t seen;
static struct relay_wire framed;

static bool on_frame(void *again, const struct relay_frame *frame)
{
    uint8_t record[RELAY_RECORD_MAX];
    assert_true(seen < FRAMES && frame->stream == frames[seen].stream &&
                frame->kind == frames[seen].kind && frame->value == frames[seen].value);
    seen++;
    write_bytes(again, record, relay_seal_head(&framed, frame, record));
    return true;
}

static bool on_data(void *again, uint64_t stream, const uint8_t *bytes, size_t length)
{
    on_frame(again, &(struct relay_frame){stream, RELAY_DATA, (uint32_t)length, NULL});
    write_bytes(again, bytes, length);
    return true;
}

TEST(the_frames_are_read_and_reproduced)
{
    const struct stored entry = stored("gateway", "frames");
    const struct relay_handlers handlers = {.frame = on_frame, .data = on_data};
    uint8_t bytes[512];
    struct writer again = {bytes, sizeof bytes, 0, false};
    framed = (struct relay_wire){&keyring, &handlers, &again, .authenticated = true};
    framed.tls.sending.cipher = CIPHER_AES_128_GCM;
    assert_true(traffic_keys_derive(keyring.sealer, &framed.tls.sending));
    framed.tls.receiving = framed.tls.sending;
    assert_int_equal(relay_parse(&framed, entry.bytes, entry.length), 0);
    assert_int_equal(seen, FRAMES);
    assert_stored("gateway", "frames", bytes, again.length);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_greeting_and_the_refusal_of_version_1_are_reproduced),
        cmocka_unit_test(a_client_answers_any_greeting_and_reads_why_it_is_refused),
        cmocka_unit_test(the_frames_are_read_and_reproduced),
    };
    const int failures = relay_keyring_open(&keyring, "a-key-for-this-test")
                             ? cmocka_run_group_tests(tests, NULL, NULL)
                             : 1;
    relay_keyring_close(&keyring);
    return failures;
}
