/* The gateway's stored hellos and frames are read and reproduced. */
#include "../../providers/relay/protocol.h"
#include "stored.h"

enum { GATEWAY_NONCE = 0x80, CLIENT_NONCE = 0xa0, FRAMES = 7 };

static struct relay_hello hello(const char *name)
{
    const struct stored entry = stored("gateway", name);
    struct relay_hello result;
    assert_int_equal(entry.length, sizeof result);
    memcpy(&result, entry.bytes, sizeof result);
    return result;
}

TEST(the_hellos_are_read_and_reproduced)
{
    const struct relay_hello challenge = hello("challenge"), answer = hello("answer");
    const struct relay_hello admission = hello("admission");
    uint8_t key[RELAY_KEY_SIZE];
    relay_derive_key("the key", key);
    assert_true(relay_verify(&answer, &challenge, RELAY_CLIENT, key));
    assert_true(relay_verify(&admission, &answer, RELAY_GATEWAY, key));

    fix_random_bytes(GATEWAY_NONCE);
    struct relay_hello own = relay_make_hello();
    assert_stored("gateway", "challenge", &own, sizeof own);
    relay_sign(&own, &answer, RELAY_GATEWAY, key);
    assert_stored("gateway", "admission", &own, sizeof own);
    fix_random_bytes(CLIENT_NONCE);
    own = relay_make_hello();
    relay_sign(&own, &challenge, RELAY_CLIENT, key);
    assert_stored("gateway", "answer", &own, sizeof own);
}

TEST(a_later_gateway_notices_if_its_version_was_lowered_on_the_way)
{
    struct relay_hello sent = hello("challenge");
    const struct relay_hello answer = hello("answer");
    uint8_t key[RELAY_KEY_SIZE];
    relay_derive_key("the key", key);
    sent.version++;
    assert_false(relay_verify(&answer, &sent, RELAY_CLIENT, key));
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

static bool on_frame(void *again, const struct relay_frame *frame)
{
    uint8_t head[RELAY_HEAD_MAX];
    assert_true(seen < FRAMES && frame->stream == frames[seen].stream &&
                frame->kind == frames[seen].kind && frame->value == frames[seen].value);
    seen++;
    write_bytes(again, head, relay_write_head(frame, head));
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
    uint8_t bytes[256];
    struct writer again = {bytes, sizeof bytes, 0, false};
    struct relay_parser parser = {.authenticated = true};
    assert_true(relay_parse(&parser, entry.bytes, entry.length, &handlers, &again));
    assert_stored("gateway", "frames", bytes, again.length);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hellos_are_read_and_reproduced),
        cmocka_unit_test(a_later_gateway_notices_if_its_version_was_lowered_on_the_way),
        cmocka_unit_test(the_frames_are_read_and_reproduced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
