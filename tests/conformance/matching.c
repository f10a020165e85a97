/* Which receive gets which message: wildcards, masks, probes, claims and cancelling. */
#include "cases.h"

#define MASKED(bits) OPTIONS(.flags = WEFT_MASKED, .mask = (bits))

static weft_event probe(weft_peer peer, uint64_t tag, const weft_options *options)
{
    weft_event found;
    CHECK_EQ(weft_probe(ep, peer, 0, tag, options, patience_ms(), &found), 1);
    return found;
}

static void wildcards_keep_each_senders_order(void)
{
    enum { EACH = 40 };
    uint64_t next[RANKS_MAX] = {0};
    for (uint64_t tag = 0; me != 0 && tag < EACH; tag++)
        send_checked(0, 0, tag, tag % 8 ? me : 70 * KIB);
    for (uint32_t i = 0; me == 0 && i < EACH * (ranks - 1); i++) {
        struct op *op = start_recv(WEFT_ANY_PEER, 0, WEFT_ANY_TAG, 70 * KIB, NULL);
        weft_peer from = await(op)->peer;
        CHECK(from > 0 && from < ranks);
        uint64_t tag = next[from]++;
        finish_recv(op, from, tag, tag % 8 ? from : 70 * KIB);
    }
}

static void a_receive_takes_only_its_peer_and_channel(void)
{
    static const uint32_t channels[] = {0, 1, 128, WEFT_CHANNELS - 1};
    for (size_t i = 0; me != 0 && i < COUNT(channels); i++)
        send_checked(0, channels[i], 9, 10 * i + me);
    meet_polling();
    for (size_t i = COUNT(channels); me == 0 && i-- > 0;) {
        recv_checked(2, channels[i], 9, 10 * i + 2);
        recv_checked(1, channels[i], 9, 10 * i + 1);
    }
}

static void match_under_masks(bool expected)
{
    static const uint64_t tags[] = {0xab00000000000001, 0xcd00000000000002, UINT64_MAX, 0, 0x77};
    if (me == 0) {
        hear(1);
        for (size_t i = 0; i < COUNT(tags); i++)
            send_checked(1, 0, tags[i], 10 + i);
        return;
    }
    if (!expected) {
        tell(0, "send");
        probe(0, tags[4], NULL);
    }
    /* Under a mask, WEFT_ANY_TAG is a tag like any other; bits outside the mask say nothing. */
    struct op *ops[COUNT(tags)];
    ops[3] = start_recv(0, 0, 0xf0, 64, MASKED(0x0f));
    ops[2] = start_recv(0, 0, WEFT_ANY_TAG, 64, MASKED(UINT64_MAX));
    ops[1] = start_recv(WEFT_ANY_PEER, 0, 0xcd00000000000009, 64, MASKED(0xff00000000000000));
    ops[0] = start_recv(0, 0, 12345, 64, MASKED(0));
    ops[4] = start_recv(0, 0, 0x77, 64, OPTIONS(.mask = 0));
    if (expected)
        tell(0, "send");
    for (size_t i = 0; i < COUNT(tags); i++)
        finish_recv(ops[i], 0, tags[i], 10 + i);
}

static void masks_choose_among_posted_receives(void)
{
    match_under_masks(true);
}

static void masks_choose_among_waiting_messages(void)
{
    match_under_masks(false);
}

enum { SHAPES = 6, SHAPE_TAG = 0x42 };

static struct op *start_recv_shaped(unsigned shape)
{
    weft_peer peer = shape % 2 ? WEFT_ANY_PEER : 0;
    if (shape / 2 == 2)
        return start_recv(peer, 0, SHAPE_TAG, 64, MASKED(0xf0));
    return start_recv(peer, 0, shape / 2 ? WEFT_ANY_TAG : SHAPE_TAG, 64, NULL);
}

static void the_oldest_receive_wins_whatever_its_shape(void)
{
    for (unsigned triple = 0; triple < SHAPES * SHAPES * SHAPES; triple++) {
        struct op *ops[3] = {NULL};
        for (unsigned i = 0, rest = triple; me == 1 && i < COUNT(ops); i++, rest /= SHAPES)
            ops[i] = start_recv_shaped(rest % SHAPES);
        meet();
        for (size_t i = 0; i < COUNT(ops); i++) {
            if (me == 0)
                send_checked(1, 0, SHAPE_TAG, 10 + i);
            else
                finish_recv(ops[i], 0, SHAPE_TAG, 10 + i);
        }
    }
}

static void the_oldest_message_wins_whatever_the_receives_shape(void)
{
    enum { MESSAGES = SHAPES * SHAPES };
    if (me == 0) {
        for (size_t i = 0; i < MESSAGES; i++)
            send_checked(1, 0, SHAPE_TAG, i);
        send_checked(1, 0, 1, 1);
        return;
    }
    recv_checked(0, 0, 1, 1);
    for (unsigned i = 0; i < MESSAGES; i++)
        finish_recv(start_recv_shaped((i + i / SHAPES) % SHAPES), 0, SHAPE_TAG, i);
}

static void thousands_of_posted_receives_each_get_their_own(void)
{
    static struct op *ops[5000];
    for (size_t i = 0; me == 1 && i < COUNT(ops); i++)
        ops[i] = start_recv(0, 0, (uint64_t)i << 32, 16, NULL);
    meet();
    for (size_t i = COUNT(ops); me == 0 && i-- > 0;)
        ops[i] = start_send(1, 0, (uint64_t)i << 32, 16, NULL);
    for (size_t i = 0; i < COUNT(ops); i++) {
        if (me == 0)
            finish_send(ops[i]);
        else
            finish_recv(ops[i], 0, (uint64_t)i << 32, 16);
    }
}

static void a_probe_describes_a_message_and_leaves_it(void)
{
    static const size_t sizes[] = {0, 500, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == 0) {
            hear_polling(1);
            finish_send(start_send(1, 0, 0x50 + i, sizes[i], OPTIONS(WEFT_IMMEDIATE, 0, 99)));
            continue;
        }
        weft_event found;
        CHECK_EQ(weft_probe(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, 0, &found), 0);
        tell(0, "send");
        CHECK_EQ(weft_probe(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, WEFT_FOREVER, &found), 1);
        CHECK(found.peer == 0 && found.channel == 0 && found.tag == 0x50 + i);
        CHECK(found.flags & WEFT_IMMEDIATE && found.value == 99);
        CHECK_EQ(found.full_length, sizes[i]);
        CHECK_EQ(probe(0, 0x5f, MASKED(0xf0)).tag, 0x50 + i);
        CHECK_EQ(weft_probe(ep, 0, 0, 0x60, MASKED(0xf0), 0, &found), 0);
        CHECK_EQ(weft_probe(ep, 0, 1, WEFT_ANY_TAG, NULL, 0, &found), 0);
        recv_checked(0, 0, 0x50 + i, sizes[i]);
    }
}

static void a_probe_waits_out_its_timeout(void)
{
    weft_event found;
    exchange_with(other);
    int64_t start = now_ms();
    CHECK_EQ(weft_probe(ep, other, 0, 1, NULL, 30, &found), 0);
    CHECK_LE(29, now_ms() - start);
}

static void a_claimed_message_goes_only_to_its_claim(void)
{
    static const size_t sizes[] = {100, LARGE, 200};
    if (me == 0) {
        struct op *ops[COUNT(sizes)];
        for (size_t i = 0; i < COUNT(sizes); i++)
            ops[i] = start_send(1, 0, 4, sizes[i], NULL);
        for (size_t i = 0; i < COUNT(sizes); i++)
            finish_send(ops[i]);
        return;
    }
    weft_event small = probe(0, 4, OPTIONS(.flags = WEFT_CLAIM));
    weft_event large = probe(WEFT_ANY_PEER, WEFT_ANY_TAG, OPTIONS(.flags = WEFT_CLAIM));
    CHECK(small.claim && large.claim && small.claim != large.claim);
    CHECK(small.full_length == 100 && large.full_length == LARGE);
    recv_checked(0, 0, 4, 200);
    finish_recv(start_recv(me, 9, 999, LARGE, OPTIONS(.claim = large.claim)), 0, 4, LARGE);
    finish_recv(start_recv(0, 0, 4, 100, OPTIONS(.claim = small.claim)), 0, 4, 100);

    uint8_t buffer[100];
    CHECK(weft_irecv(ep, 0, 0, 4, buffer, 100, OPTIONS(.claim = small.claim), NULL) < 0);
}

static void a_canceled_receive_leaves_the_message_to_the_next(void)
{
    for (unsigned shape = 0; shape < SHAPES; shape++) {
        if (me == 0) {
            hear_polling(1);
            send_checked(1, 0, SHAPE_TAG, 33);
            continue;
        }
        struct op *canceled = start_recv_shaped(shape);
        struct op *next = start_recv_shaped(shape);
        CHECK_OK(weft_cancel(ep, canceled));
        CHECK_STATUS(weft_cancel(ep, canceled), WEFT_ERR_NOT_FOUND);
        tell(0, "send");
        finish_recv(next, 0, SHAPE_TAG, 33);
        finish(canceled, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
        blank_check(canceled->buffer, canceled->length);
    }
}

static void a_matched_receive_cannot_be_canceled(void)
{
    if (me == 0) {
        send_checked(1, 0, 1, LARGE);
    } else {
        probe(0, 1, NULL);
        struct op *op = start_recv(0, 0, 1, LARGE, NULL);
        CHECK_STATUS(weft_cancel(ep, op), WEFT_ERR_NOT_FOUND);
        finish_recv(op, 0, 1, LARGE);
    }
}

const struct test_case matching_cases[] = {
    CASE(wildcards_keep_each_senders_order, 4),
    CASE(a_receive_takes_only_its_peer_and_channel, 3),
    CASE(masks_choose_among_posted_receives, 2),
    CASE(masks_choose_among_waiting_messages, 2),
    CASE(the_oldest_receive_wins_whatever_its_shape, 2),
    CASE(the_oldest_message_wins_whatever_the_receives_shape, 2),
    CASE(thousands_of_posted_receives_each_get_their_own, 2),
    CASE(a_probe_describes_a_message_and_leaves_it, 2),
    CASE(a_probe_waits_out_its_timeout, 2),
    CASE(a_claimed_message_goes_only_to_its_claim, 2),
    CASE(a_canceled_receive_leaves_the_message_to_the_next, 2),
    CASE(a_matched_receive_cannot_be_canceled, 2),
    {0},
};
