/* Tagged messages: sizes, order, gather lists, options and truncation. */
#include "cases.h"

enum { SIZES_MAX = 80 };

/* Limits and chunks are powers of two, give or take a header. */
static size_t boundary_sizes(size_t sizes[SIZES_MAX])
{
    size_t count = 0;
    size_t eager = size_setting(ep, "eager_limit");
    for (size_t power = 1; power <= MIB; power *= 2)
        for (size_t size = power - 1; size <= power + 1; size++)
            sizes[count++] = size;
    for (size_t size = eager ? eager - 1 : 0; size <= eager + 1; size++)
        sizes[count++] = size;
    sizes[count++] = 3 * MIB + 12345;
    return count;
}

static void blocking_messages_of_every_size_arrive(void)
{
    size_t sizes[SIZES_MAX];
    size_t count = boundary_sizes(sizes);
    for (size_t i = 0; i < count; i++) {
        if (me == 0)
            send_checked(1, 3, i, sizes[i]);
        recv_checked(other, 3, i, sizes[i]);
        if (me == 1)
            send_checked(0, 3, i, sizes[i]);
    }
}

static void exchange_every_size(weft_peer peer, bool expected)
{
    size_t sizes[SIZES_MAX];
    struct op *sends[SIZES_MAX];
    struct op *receives[SIZES_MAX];
    size_t count = boundary_sizes(sizes);
    for (size_t i = 0; expected && i < count; i++)
        receives[i] = start_recv(peer, 0, i, sizes[i] + i % 2, NULL);
    meet();
    for (size_t i = 0; i < count; i++)
        sends[i] = start_send(peer, 0, i, sizes[i], NULL);
    if (!expected) {
        weft_event last;
        CHECK_EQ(weft_probe(ep, peer, 0, count - 1, NULL, patience_ms(), &last), 1);
        for (size_t i = 0; i < count; i++)
            receives[i] = start_recv(peer, 0, i, sizes[i] + i % 2, NULL);
    }
    for (size_t i = 0; i < count; i++) {
        finish_send(sends[i]);
        finish_recv(receives[i], peer, i, sizes[i]);
    }
}

static void expected_messages_of_every_size_cross(void)
{
    exchange_every_size(other, true);
}

static void unexpected_messages_of_every_size_cross(void)
{
    exchange_every_size(other, false);
}

static void expected_messages_to_oneself_arrive(void)
{
    exchange_every_size(me, true);
}

static void unexpected_messages_to_oneself_arrive(void)
{
    exchange_every_size(me, false);
    send_checked(me, 1, 7, 100);
    recv_checked(me, 1, 7, 100);
    send_checked(me, 1, 8, 4 * MIB);
    recv_checked(me, 1, 8, 4 * MIB);
}

/* Wherever a frame's head ends, some message here ends just before, at and after it. */
static void a_stream_of_each_small_size_arrives(void)
{
    for (size_t size = 0; size <= 4200; size++) {
        if (me == 0)
            send_checked(1, 0, 1, size);
        else
            recv_checked(0, 0, 1, size);
    }
}

static size_t mixed_size(size_t index)
{
    static const size_t sizes[] = {300 * KIB, 8, 0, 100 * KIB, 1000, 20 * KIB, 1};
    return sizes[index % COUNT(sizes)] + index;
}

static void small_messages_never_overtake_large_ones(void)
{
    struct op *ops[60];
    for (size_t i = 0; i < COUNT(ops); i++) {
        /* One tag for all, or a wildcard: only the order tells the messages apart. */
        if (me == 0)
            ops[i] = start_send(1, i % 2, 5, mixed_size(i), NULL);
        else
            ops[i] = start_recv(0, i % 2, i % 3 ? 5 : WEFT_ANY_TAG, 301 * KIB, NULL);
    }
    for (size_t i = 0; i < COUNT(ops); i++) {
        if (me == 0)
            finish_send(ops[i]);
        else
            finish_recv(ops[i], 0, 5, mixed_size(i));
        CHECK_EQ(ops[i]->event.channel, i % 2);
    }
}

static void peers_with_different_eager_limits_agree(void)
{
    static const size_t sizes[] = {1, 1023, 1024, 1025, 20 * KIB, 64 * KIB, 64 * KIB + 1};
    struct op *sends[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++)
        sends[i] = start_send(other, 0, i, sizes[i], NULL);
    for (size_t i = COUNT(sizes); i-- > 0;)
        recv_checked(other, 0, i, sizes[i]);
    for (size_t i = 0; i < COUNT(sizes); i++)
        finish_send(sends[i]);
}

/* Cuts `length` bytes into uneven parts, some empty, which lie backwards in memory with a gap of
 * one byte between them. The buffer needs length + count bytes. */
static void cut(uint8_t *buffer, size_t length, struct iovec *parts, size_t count)
{
    uint8_t *end = buffer + length + count;
    for (size_t i = 0; i < count; i++) {
        size_t part = i + 1 == count ? length : i % 3 * length / (count - i) / 2;
        end -= part + 1;
        parts[i] = (struct iovec){end + 1, part};
        length -= part;
    }
}

static void pass_in_parts(size_t length, size_t count)
{
    static struct iovec parts[WEFT_GATHER_MAX];
    static struct iovec passed[WEFT_GATHER_MAX];
    struct op *op = op_new();
    uint8_t *whole = me == 0 ? pattern_new(length, length) : blank_new(length);
    op->buffer = blank_new(length + count);
    op->length = length;
    cut(op->buffer, length, parts, count);
    for (size_t i = 0, at = 0; me == 0 && i < count; at += parts[i++].iov_len)
        memcpy(parts[i].iov_base, whole + at, parts[i].iov_len);

    memcpy(passed, parts, sizeof passed);
    CHECK_OK((me == 0 ? weft_isendv : weft_irecvv)(ep, other, 0, 1, passed, count, NULL, op));
    memset(passed, 0xff, sizeof passed); /* the list is copied during the call */

    if (me == 0) {
        finish_send(op);
    } else {
        CHECK_EQ(finish(op, WEFT_EVENT_RECV, WEFT_OK)->length, length);
        for (size_t i = 0, at = 0; i < count; at += parts[i++].iov_len) {
            memcpy(whole + at, parts[i].iov_base, parts[i].iov_len);
            CHECK_EQ(((uint8_t *)parts[i].iov_base)[-1], BLANK);
        }
        pattern_check(whole, length, length);
        blank_check(op->buffer + length + count, GUARD);
    }
    free(whole);
}

static void gather_and_scatter_lists_need_not_match(void)
{
    static const size_t lengths[] = {0, 50, 9000, 30 * KIB, LARGE};
    static const size_t counts[][2] = {{1, 7}, {7, 1}, {3, 20}, {WEFT_GATHER_MAX, WEFT_GATHER_MAX}};
    for (size_t i = 0; i < COUNT(lengths); i++)
        for (size_t j = 0; j < COUNT(counts); j++)
            pass_in_parts(lengths[i], counts[j][me]);
}

static void an_empty_message_needs_no_buffer(void)
{
    if (me == 0) {
        struct op *op = op_new();
        CHECK_OK(weft_send(ep, 1, 0, 1, NULL, 0));
        CHECK_OK(weft_isendv(ep, 1, 0, 2, NULL, 0, NULL, op));
        finish_send(op);
    } else {
        CHECK_OK(weft_recv(ep, 0, 0, 1, NULL, 0, NULL));
        recv_checked(0, 0, 2, 0);
    }
}

static void immediate_data_rides_along(void)
{
    static const size_t sizes[] = {0, 100, 20 * KIB, LARGE};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        uint32_t flags = i % 2 ? WEFT_IMMEDIATE : 0;
        uint64_t value = UINT64_MAX - i;
        if (me == 0) {
            finish_send(start_send(1, 0, i, sizes[i / 2], OPTIONS(flags, .immediate = value)));
            continue;
        }
        struct op *op = start_recv(0, 0, i, sizes[i / 2], NULL);
        finish_recv(op, 0, i, sizes[i / 2]);
        CHECK_EQ(op->event.flags & WEFT_IMMEDIATE, flags);
        if (flags)
            CHECK_EQ(op->event.value, value);
    }
}

static void a_sync_send_waits_for_its_receive(void)
{
    static const size_t sizes[] = {0, 100, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        weft_event found;
        if (me == 0) {
            struct op *op = start_send(1, 0, i, sizes[i], OPTIONS(.flags = WEFT_SYNC));
            hear_polling(1);
            exchange_with(1);
            poll_events(0);
            CHECK(!op->done);
            tell(1, "receive");
            finish_send(op);
        } else {
            CHECK_EQ(weft_probe(ep, 0, 0, i, NULL, patience_ms(), &found), 1);
            tell(0, "arrived");
            exchange_with(0);
            hear_polling(0);
            recv_checked(0, 0, i, sizes[i]);
        }
    }
}

static void truncate_one(size_t length, size_t capacity, bool expected)
{
    weft_event found;
    if (me == 0) {
        hear_polling(1);
        finish(start_send(1, 0, 1, length, NULL), WEFT_EVENT_SEND, WEFT_OK);
        send_checked(1, 0, 2, 64);
        return;
    }
    if (!expected) {
        tell(0, "send");
        CHECK_EQ(weft_probe(ep, 0, 0, 1, NULL, patience_ms(), &found), 1);
    }
    struct op *op = start_recv(0, 0, 1, capacity, NULL);
    if (expected)
        tell(0, "send");
    finish_recv(op, 0, 1, length);
    recv_checked(0, 0, 2, 64); /* the rest did not spill into the next message */
}

static void truncation_fills_the_buffer_and_no_more(void)
{
    static const size_t lengths[] = {2, 100, 20 * KIB, LARGE};
    for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
        size_t length = lengths[i / 2];
        truncate_one(length, 0, i % 2);
        truncate_one(length, length / 2, i % 2);
        truncate_one(length, length - 1, i % 2);
    }
}

static void a_blocking_receive_reports_truncation(void)
{
    if (me == 0) {
        send_checked(1, 0, 1, 777);
        return;
    }
    weft_event status;
    uint8_t *buffer = blank_new(55);
    CHECK_ERROR(weft_recv(ep, 0, 0, 1, buffer, 55, &status), WEFT_ERR_TRUNCATED, "777");
    CHECK_EQ(status.length, 55);
    CHECK_EQ(status.full_length, 777);
    pattern_check(buffer, 55, seed_of(1, 777));
    blank_check(buffer + 55, GUARD);
    free(buffer);
}

/* Zero-copy and copied payloads alternate, and there are enough of them to fill the link. */
static void a_window_of_each_medium_size_arrives(void)
{
    enum { WINDOW = 200 };
    static const size_t sizes[] = {64 * KIB, 64 * KIB + 1, 100000, 64 * KIB,
                                   40000,    128 * KIB,    200000};
    struct op *ops[WINDOW];
    exchange_with(other);
    for (size_t i = 0; i < WINDOW; i++)
        ops[i] = (me == 0 ? start_send : start_recv)(other, 0, i, sizes[i % COUNT(sizes)], NULL);
    for (size_t i = 0; i < WINDOW; i++)
        me == 0 ? finish_send(ops[i]) : finish_recv(ops[i], 0, i, sizes[i % COUNT(sizes)]);
}

const struct test_case message_cases[] = {
    CASE(blocking_messages_of_every_size_arrive, 2),
    CASE(expected_messages_of_every_size_cross, 2),
    CASE(unexpected_messages_of_every_size_cross, 2),
    CASE(expected_messages_to_oneself_arrive, 1),
    CASE(unexpected_messages_to_oneself_arrive, 1),
    CASE(a_stream_of_each_small_size_arrives, 2),
    CASE(small_messages_never_overtake_large_ones, 2),
    CASE(a_window_of_each_medium_size_arrives, 2),
    CASE(peers_with_different_eager_limits_agree, 2,
         .only = {"eager_limit=1KiB", "eager_limit=60KiB"}),
    CASE(gather_and_scatter_lists_need_not_match, 2),
    CASE(an_empty_message_needs_no_buffer, 2),
    CASE(immediate_data_rides_along, 2),
    CASE(a_sync_send_waits_for_its_receive, 2),
    CASE(truncation_fills_the_buffer_and_no_more, 2),
    CASE(a_blocking_receive_reports_truncation, 2),
    {0},
};
