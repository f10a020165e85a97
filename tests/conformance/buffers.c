/* A large buffer that cannot be read or written fails its operation, and nothing else. */
#include <sys/mman.h>

#include "cases.h"

/* Short enough to be pushed behind its RTS, and long enough for zero-copy sends. */
static const size_t sizes[] = {128 * KIB, 8 * MIB};

enum flaw { PAST_ITS_FILE, PROTECTED, FLAWS };

/* Only its last page but one is bad, so that the transfer is under way when it gets there. */
static uint8_t *flawed_new(size_t length, enum flaw flaw, bool for_writing)
{
    const size_t page = (size_t)getpagesize();
    uint8_t *const base =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    uint8_t *const bad = base + length - 2 * page;
    const int empty = memfd_create("empty", MFD_CLOEXEC);
    if (flaw == PAST_ITS_FILE)
        CHECK(mmap(bad, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty, 0) == bad);
    else
        CHECK(mprotect(bad, page, for_writing ? PROT_READ : PROT_NONE) == 0);
    close(empty);
    return base;
}

static void finish_flawed(struct op *op, enum weft_event_kind kind, const char *words)
{
    finish(op, kind, WEFT_ERR_BUFFER);
    CHECK_TEXT(op->error, words);
}

/* A zero-copy send finds the flaw by failing its link, once. */
static void check_the_session_goes_on(uint32_t failures)
{
    struct op *const send = start_send(other, 0, 1, LARGE, NULL);
    recv_checked(other, 0, 1, LARGE);
    finish_send(send);
    CHECK_LE(report_of(ep, other).epoch, 2 + failures);
}

static void for_each_flaw(void (*run)(size_t length, enum flaw flaw))
{
    exchange_with(other);
    /* The kernel may let an RDMA device read a protected page, and then nothing fails. */
    const weft_peer_report report = report_of(ep, other);
    const bool rdma = strcmp(report.provider, "verbs") == 0 || strcmp(report.provider, "ofi") == 0;
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (enum flaw flaw = 0; flaw < (rdma ? PROTECTED : FLAWS); flaw++)
            run(sizes[i], flaw);
    check_the_session_goes_on(COUNT(sizes) * FLAWS);
}

static struct op *send_flawed(size_t length, enum flaw flaw, const weft_options *options)
{
    struct op *const send = op_new();
    CHECK_OK(weft_isend(ep, 1, 0, 1, flawed_new(length, flaw, false), length, options, send));
    return send;
}

static void send_unreadable(size_t length, enum flaw flaw)
{
    if (me == 0) {
        hear_polling(1);
        struct op *const bad = send_flawed(length, flaw, NULL);
        struct op *const good = start_send(1, 0, 2, length, NULL);
        finish_flawed(bad, WEFT_EVENT_SEND, "cannot be read");
        finish_send(good);
        return;
    }
    struct op *const bad = start_recv(0, 0, WEFT_ANY_TAG, length, NULL);
    struct op *const good = start_recv(0, 0, WEFT_ANY_TAG, length, NULL);
    tell(0, "posted");
    finish_flawed(bad, WEFT_EVENT_RECV, "its buffer cannot be read");
    finish_recv(good, 0, 2, length);
}

static void an_unreadable_send_fails_with_its_receive(void)
{
    for_each_flaw(send_unreadable);
}

static void receive_flawed(size_t length, enum flaw flaw)
{
    struct op *const receive = op_new();
    CHECK_OK(weft_irecv(ep, 0, 0, 1, flawed_new(length, flaw, true), length, NULL, receive));
    tell(0, "posted");
    finish_flawed(receive, WEFT_EVENT_RECV, "cannot be written");
}

static void receive_unwritable(size_t length, enum flaw flaw)
{
    if (me == 1) {
        receive_flawed(length, flaw);
        return;
    }
    hear_polling(1);
    finish_flawed(start_send(1, 0, 1, length, NULL), WEFT_EVENT_SEND, "cannot be written");
}

static void an_unwritable_receive_fails_with_its_send(void)
{
    for_each_flaw(receive_unwritable);
}

static void buffer_flawed(size_t length, enum flaw flaw)
{
    if (me == 1) {
        hear_polling(0);
        finish_flawed(start_recv(0, 0, 1, length, NULL), WEFT_EVENT_RECV, "cannot be read");
        receive_flawed(length, flaw);
        return;
    }
    finish_flawed(send_flawed(length, flaw, OPTIONS(WEFT_EARLY)), WEFT_EVENT_SEND,
                  "cannot be read");
    finish_send(start_send(1, 0, 1, length, OPTIONS(WEFT_DELIVERED)));
    tell(1, "sent");
    hear_polling(1);
}

static void buffered_messages_fail_in_their_turn(void)
{
    for_each_flaw(buffer_flawed);
}

static size_t handled;

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, 2);
    pattern_check(data, message->length, 2);
    handled++;
}

static void send_active_unreadable(size_t length, enum flaw flaw)
{
    if (me == 1) {
        const size_t before = handled;
        CHECK_OK(weft_set_handler(ep, 0, on_active, NULL));
        UNTIL(handled > before, poll_events(1));
        tell(0, "handled");
        return;
    }
    struct op *const bad = op_new(), *const good = op_new();
    good->buffer = pattern_new(good->length = length, 2);
    const struct iovec part = {flawed_new(length, flaw, false), length};
    CHECK_ERROR(weft_send_active(ep, 1, 0, 1, &part, 1, OPTIONS(WEFT_QUIET), NULL), WEFT_ERR_BUFFER,
                "cannot be read");
    CHECK_OK(weft_send_active(ep, 1, 0, 1, &part, 1, NULL, bad));
    CHECK_OK(weft_send_active(ep, 1, 0, 2, &(struct iovec){good->buffer, length}, 1, NULL, good));
    finish_flawed(bad, WEFT_EVENT_SEND, "cannot be read");
    finish_send(good);
    hear_polling(1);
}

static void an_unreadable_active_message_holds_up_no_later_one(void)
{
    for_each_flaw(send_active_unreadable);
}

static void put_and_get_flawed(size_t length, enum flaw flaw)
{
    struct region region = region_share(length, WEFT_ACCESS_ALL);
    if (me == 0) {
        struct op *const put = op_new(), *const get = op_new();
        CHECK_OK(
            weft_put(ep, 1, region.key, 0, flawed_new(length, flaw, false), length, NULL, put));
        finish_flawed(put, WEFT_EVENT_PUT, "cannot be read");
        CHECK_OK(weft_get(ep, 1, region.key, 0, flawed_new(length, flaw, true), length, NULL, get));
        finish_flawed(get, WEFT_EVENT_GET, "cannot be written");
    }
    region_end(&region);
}

static void puts_and_gets_with_a_bad_buffer_fail(void)
{
    for_each_flaw(put_and_get_flawed);
}

static void use_flawed_region(size_t length, enum flaw flaw)
{
    if (me == 1) {
        weft_key key;
        CHECK_OK(weft_register(ep, flawed_new(length, flaw, false), length, WEFT_ACCESS_ALL, NULL,
                               &key));
        tell_number(0, key);
        hear_polling(0);
        CHECK_OK(weft_deregister(ep, key));
        return;
    }
    const weft_key key = hear_number(1);
    finish_flawed(start_put(1, key, 0, length, NULL), WEFT_EVENT_PUT, "cannot be written");
    finish_flawed(start_get(1, key, 0, length), WEFT_EVENT_GET, "cannot be read");
    tell(1, "done");
}

static void puts_and_gets_on_a_bad_region_fail(void)
{
    for_each_flaw(use_flawed_region);
}

const struct test_case buffer_cases[] = {
    CASE(an_unreadable_send_fails_with_its_receive, 2),
    CASE(an_unwritable_receive_fails_with_its_send, 2),
    CASE(buffered_messages_fail_in_their_turn, 2),
    CASE(an_unreadable_active_message_holds_up_no_later_one, 2),
    CASE(puts_and_gets_with_a_bad_buffer_fail, 2),
    CASE(puts_and_gets_on_a_bad_region_fail, 2),
    {0},
};
