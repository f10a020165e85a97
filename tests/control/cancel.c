/* weft_cancel() returns a buffer at once, and a message arrives whole or not at all. */
#include <sys/socket.h>

#include "control.h"

enum { LAST = 99 };

/* What follows a canceled message shows that the channel goes on, and that nothing came before. */
static void send_last(void)
{
    tell(1, "go");
    send_checked(1, 0, LAST, 10);
}

static void expect_only_last(void)
{
    CHECK_TEXT(hear(0), "go");
    finish_recv(start_recv(0, 0, LAST, 10, NULL), 0, LAST, 10);
    CHECK_EQ(counts_of(ep, 0).unreceived, 0);
}

static void a_send_that_has_no_link_yet_never_leaves(void)
{
    if (me == 1) {
        expect_only_last();
        return;
    }
    struct op *const ops[] = {start_send(1, 0, 1, 10, NULL), start_send(1, 0, 2, LARGE, NULL)};
    CHECK_EQ(cancel_now(ops[1]), WEFT_ERR_CANCELED);
    CHECK_EQ(cancel_now(ops[0]), WEFT_ERR_CANCELED);
    CHECK_TEXT(ops[0]->error, "canceled before it left for peer 1");
    CHECK_STATUS(weft_cancel(ep, ops[0]), WEFT_ERR_NOT_FOUND);
    CHECK_EQ(counts_of(ep, 1).queued_bytes, 0);
    send_last();
}

static void never(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint, (void)data;
    FAIL("the canceled message %" PRIu64 " was handled", message->tag);
}

static void an_announced_message_is_withdrawn(void)
{
    exchange_with(other);
    if (me == 1) {
        CHECK_OK(weft_set_handler(ep, 0, never, NULL));
        expect_only_last();
        return;
    }
    struct op *ops[6] = {start_send(1, 0, 1, LARGE, NULL),
                         start_send(1, 0, 2, 5, OPTIONS(WEFT_SYNC)),
                         start_send(1, 0, 3, LARGE, OPTIONS(WEFT_EARLY))};
    for (size_t i = 3; i < COUNT(ops); i++) {
        ops[i] = op_new();
        ops[i]->buffer = pattern_new(ops[i]->length = 3 * MIB, i);
        const struct iovec part = {ops[i]->buffer, ops[i]->length};
        CHECK_OK(weft_send_active(ep, 1, 0, i, &part, 1, NULL, ops[i]));
    }
    for (size_t i = COUNT(ops); i-- > 0;)
        CHECK_EQ(cancel_now(ops[i]), WEFT_ERR_CANCELED);
    send_last();
}

static void the_receive_of_a_withdrawn_message_fails(void)
{
    weft_event found;
    exchange_with(other);
    if (me == 0) {
        struct op *const ops[] = {start_send(1, 0, 1, LARGE, NULL),
                                  start_send(1, 0, 2, LARGE, NULL)};
        poll_events(0);
        tell(1, "frozen");
        CHECK_TEXT(hear(1), "matched");
        CHECK_EQ(cancel_now(ops[0]), WEFT_ERR_CANCELED);
        CHECK_EQ(cancel_now(ops[1]), WEFT_ERR_CANCELED);
        send_last();
        return;
    }
    CHECK_TEXT(hear(0), "frozen");
    CHECK_EQ(weft_probe(ep, 0, 0, 2, OPTIONS(WEFT_CLAIM), patience_ms(), &found), 1);
    struct op *const matched = start_recv(0, 0, 1, LARGE, NULL);
    tell(0, "matched");
    expect_only_last();
    finish(matched, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
    CHECK_TEXT(matched->error, "has canceled its message");
    finish(start_recv(0, 0, 0, LARGE, OPTIONS(.claim = found.claim)), WEFT_EVENT_RECV,
           WEFT_ERR_CANCELED);
}

static void a_send_is_canceled_halfway(void)
{
    exchange_with(other);
    if (me == 0) {
        struct op *const send = start_send(1, 0, 1, BULK, NULL);
        advance_for_peer();
        const int status = send->done ? WEFT_OK : cancel_now(send);
        tell_number(1, (uint64_t)-status);
        send_last();
        return;
    }
    struct op *const receive = start_recv(0, 0, 1, BULK, NULL);
    advance_until_landing(receive->buffer, BULK);
    const int sent = -(int)hear_number(0);
    expect_only_last();
    /* Shared memory may have copied all of it at once. */
    CHECK(sent == WEFT_ERR_CANCELED || strcmp(report_of(ep, 0).provider, "tcp") != 0);
    if (sent != WEFT_ERR_CANCELED && await(receive)->status == WEFT_OK)
        finish_recv(receive, 0, 1, BULK);
    else
        finish(receive, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
}

/* More than credit, the replay log and the link hold, so they wait in every way that there is. */
static void small_sends_to_a_frozen_peer_arrive_as_their_events_say(void)
{
    enum { SENDS = 1200, LENGTH = 30000, CHANNELS = 200 };
    static struct op *ops[SENDS];
    exchange_with(other);
    if (me == 0) {
        size_t too_late = 0, canceled = 0;
        for (size_t i = 0; i < SENDS; i++)
            ops[i] = start_send(1, i % CHANNELS, i, LENGTH, NULL);
        while (poll_events(0) > 0)
            continue;
        for (size_t i = SENDS; i-- > 0;) {
            const bool waited = !ops[i]->done;
            const int status = waited ? cancel_now(ops[i]) : ops[i]->event.status;
            CHECK(status == WEFT_OK || status == WEFT_ERR_CANCELED);
            too_late += waited && status == WEFT_OK;
            canceled += status == WEFT_ERR_CANCELED;
        }
        CHECK(canceled > 0 && (too_late > 0 || strcmp(report_of(ep, 1).provider, "shm") != 0));
        tell_number(1, SENDS - canceled);
        for (size_t i = 0; i < SENDS; i++)
            if (ops[i]->event.status == WEFT_OK)
                CHECK_OK(weft_send(ep, 1, CHANNELS + 1, i, NULL, 0));
        send_last();
        return;
    }
    for (uint64_t left = hear_number(0); left > 0; left--) {
        weft_event named;
        CHECK_OK(weft_recv(ep, 0, CHANNELS + 1, WEFT_ANY_TAG, NULL, 0, &named));
        recv_checked(0, named.tag % CHANNELS, named.tag, LENGTH);
    }
    expect_only_last();
}

static void one_sided_operations_are_canceled(void)
{
    struct region region = region_share(LARGE + 8, WEFT_ACCESS_ALL);
    exchange_with(other);
    if (me == 0) {
        struct op *const large_put = start_put(1, region.key, 8, LARGE, NULL);
        struct op *const gets[] = {start_get(1, region.key, 8, LARGE),
                                   start_get(1, region.key, 8, 16)};
        struct op *const add = start_atomic(1, region.key, 0, WEFT_ADD64, 0, 0);
        struct op *const flush = op_new();
        CHECK_OK(weft_iflush(ep, WEFT_ANY_PEER, NULL, flush));
        CHECK_EQ(cancel_now(flush), WEFT_ERR_CANCELED);
        CHECK_EQ(cancel_now(large_put), WEFT_ERR_CANCELED);
        CHECK_EQ(cancel_now(add), WEFT_ERR_UNCERTAIN);
        for (size_t i = 0; i < COUNT(gets); i++) {
            CHECK_EQ(cancel_now(gets[i]), WEFT_ERR_CANCELED);
            memset(gets[i]->buffer, 0, gets[i]->length);
        }
        CHECK_OK(weft_flush(ep, 1));
        send_last();
        finish(start_get(1, region.key, 0, 8), WEFT_EVENT_GET, WEFT_OK);
        for (size_t i = 0; i < COUNT(gets); i++)
            CHECK(!memchr(gets[i]->buffer, BLANK, gets[i]->length));
    } else {
        expect_only_last();
        blank_check(region.base, region.length);
        CHECK(!strstr(describe(ep), "incoming"));
    }
    region_end(&region);
}

/* Where the provider copies, canceling one put may cost the link, and the other is then to be
 * repeated. Its first try may have landed. */
static void a_put_that_may_have_landed_says_so(void)
{
    struct region region = region_share(9 * LARGE, WEFT_ACCESS_ALL);
    exchange_with(other);
    if (me == 0) {
        finish_put(start_put(1, region.key, 0, 8, NULL));
        tell(1, "freeze");
        CHECK_TEXT(hear(1), "frozen");
        struct op *const ops[] = {start_put(1, region.key, LARGE, 8 * LARGE, NULL),
                                  start_put(1, region.key, 0, LARGE, NULL)};
        poll_events(0);
        for (size_t i = COUNT(ops); i-- > 0;)
            (void)weft_cancel(ep, ops[i]); /* it may have ended already */
        await(ops[1]);
        tell_number(1, await(ops[0])->status == WEFT_ERR_CANCELED);
        send_last();
    } else {
        CHECK_TEXT(hear_polling(0), "freeze");
        tell(0, "frozen");
        const bool untouched = hear_number(0);
        expect_only_last();
        if (untouched)
            blank_check(region.base + LARGE, 8 * LARGE);
    }
    region_end(&region);
}

static void hand_messages_back(uint32_t send_flags)
{
    exchange_with(other);
    if (me == 0) {
        struct op *const sends[] = {start_send(1, 0, 1, 2 * LARGE, OPTIONS(send_flags)),
                                    start_send(1, 0, 2, LARGE, OPTIONS(send_flags)),
                                    start_send(1, 0, 3, 10, NULL)};
        poll_events(0);
        tell(1, "frozen");
        CHECK_TEXT(hear(1), "canceled");
        for (size_t i = 0; i < COUNT(sends); i++)
            finish_send(sends[i]);
        return;
    }
    weft_event found;
    CHECK_TEXT(hear(0), "frozen");
    CHECK_EQ(weft_probe(ep, 0, 0, 3, NULL, patience_ms(), &found), 1);
    struct op *const first = start_recv(0, 0, WEFT_ANY_TAG, 1000, OPTIONS(WEFT_CANCELABLE));
    struct op *const second = start_recv(0, 0, WEFT_ANY_TAG, LARGE, OPTIONS(WEFT_CANCELABLE));
    CHECK_EQ(cancel_now(first), WEFT_ERR_CANCELED);
    CHECK_EQ(cancel_now(second), WEFT_ERR_CANCELED);
    tell(0, "canceled");
    finish_recv(start_recv(WEFT_ANY_PEER, 0, WEFT_ANY_TAG, 2 * LARGE, NULL), 0, 1, 2 * LARGE);
    finish_recv(start_recv(0, 0, WEFT_ANY_TAG, LARGE, NULL), 0, 2, LARGE);
    finish_recv(start_recv(0, 0, WEFT_ANY_TAG, 10, NULL), 0, 3, 10);
    blank_check(first->buffer, first->length);
    blank_check(second->buffer, second->length);
}

static void canceled_receives_leave_their_messages_in_order(void)
{
    hand_messages_back(0);
}

static void they_leave_buffered_messages_too(void)
{
    hand_messages_back(WEFT_EARLY);
}

static void a_receive_goes_before_a_send_with_its_context(void)
{
    uint8_t byte;
    weft_event event;
    if (me == 1) {
        expect_only_last();
        return;
    }
    CHECK_OK(weft_isend(ep, 1, 0, 1, "x", 1, NULL, &byte));
    CHECK_OK(weft_irecv(ep, 1, 0, 1, &byte, 1, NULL, &byte));
    for (int kind = WEFT_EVENT_RECV; kind >= WEFT_EVENT_SEND; kind--) {
        CHECK_OK(weft_cancel(ep, &byte));
        CHECK_EQ(weft_poll(ep, &event, 1, 0), 1);
        CHECK(event.kind == kind && event.status == WEFT_ERR_CANCELED);
    }
    send_last();
}

/* ---- Both ends cancel at random, while data moves ---- */

enum { ROUNDS = 300 };

static size_t length_in_round(uint64_t round)
{
    static const size_t lengths[] = {0, 100, 40000, 300000, LARGE};
    return lengths[round % COUNT(lengths)];
}

static bool resets;

static void reset_links(void)
{
    for (int descriptor = 3; descriptor < 64; descriptor++) {
        struct sockaddr_storage peer = {0};
        if (getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.ss_family != AF_UNIX)
            (void)connect(descriptor, &(struct sockaddr){.sa_family = AF_UNSPEC},
                          sizeof(struct sockaddr));
    }
}

static void poll_a_little(struct op *op, unsigned *seed)
{
    for (int polls = 1 << rand_r(seed) % 9; polls > 0 && !op->done; polls--)
        poll_events(0);
    if (resets && rand_r(seed) % 8 == 0)
        reset_links();
    if (!op->done && weft_cancel(ep, op) != WEFT_OK)
        CHECK_TEXT(weft_last_error(), "has finished");
    await(op);
}

static void send_and_cancel(void)
{
    static const uint32_t flags[] = {0, WEFT_EARLY, WEFT_SYNC, WEFT_DELIVERED};
    unsigned seed = 1;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        struct op *const send =
            start_send(1, 0, round, length_in_round(round), OPTIONS(flags[round % COUNT(flags)]));
        poll_a_little(send, &seed);
        memset(send->buffer, 0, send->length);
        CHECK_OK(weft_send(ep, 1, 1, (uint64_t)-send->event.status, NULL, 0));
        CHECK_OK(weft_recv(ep, 1, 1, 0, NULL, 0, NULL));
    }
}

static void receive_and_cancel(void)
{
    unsigned seed = 2;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        const size_t length = length_in_round(round);
        weft_event outcome, found;
        struct op *receive = start_recv(0, 0, round, length, OPTIONS(WEFT_CANCELABLE));
        poll_a_little(receive, &seed);
        CHECK_OK(weft_recv(ep, 0, 1, WEFT_ANY_TAG, NULL, 0, &outcome));
        if (receive->event.status != WEFT_OK && weft_probe(ep, 0, 0, round, NULL, 0, &found) == 1)
            await(receive = start_recv(0, 0, round, length, NULL));
        const int sent = -(int)outcome.tag;
        if (sent == WEFT_OK || (sent == WEFT_ERR_UNCERTAIN && receive->event.status == WEFT_OK))
            finish_recv(receive, 0, round, length);
        else
            finish(receive, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
        CHECK_OK(weft_send(ep, 0, 1, 0, NULL, 0));
    }
    CHECK_EQ(counts_of(ep, 0).unreceived, 0);
}

static void messages_arrive_whole_or_not_at_all(void)
{
    exchange_with(other);
    (me == 0 ? send_and_cancel : receive_and_cancel)();
    CHECK_EQ(counts_of(ep, other).queued_operations, 0);
}

static void they_do_so_through_link_resets(void)
{
    resets = true;
    messages_arrive_whole_or_not_at_all();
    CHECK(counts_of(ep, other).resumes > 5 || strcmp(report_of(ep, other).provider, "shm") == 0);
}

const struct test_case cancel_cases[] = {
    CASE(a_send_that_has_no_link_yet_never_leaves, 2, 0, FROZEN),
    CASE(an_announced_message_is_withdrawn, 2, 0, FROZEN),
    CASE(the_receive_of_a_withdrawn_message_fails, 2, 0, FROZEN),
    CASE(a_send_is_canceled_halfway, 2, 0, FROZEN),
    CASE(small_sends_to_a_frozen_peer_arrive_as_their_events_say, 2, 0, FROZEN),
    CASE(one_sided_operations_are_canceled, 2, 0, FROZEN),
    CASE(a_put_that_may_have_landed_says_so, 2, 0, FROZEN),
    CASE(canceled_receives_leave_their_messages_in_order, 2, 0, FROZEN),
    CASE(they_leave_buffered_messages_too, 2, 0, FROZEN),
    CASE(a_receive_goes_before_a_send_with_its_context, 2, 0, FROZEN),
    CASE(messages_arrive_whole_or_not_at_all, 2),
    /* With no progress thread, which could close a descriptor under reset_links(). */
    CASE(they_do_so_through_link_resets, 2, 0, FROZEN),
    {0},
};
