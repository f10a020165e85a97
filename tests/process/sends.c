/* Data that leaves before the receiver asks or the sender polls: pushes, and bursts. */
#include "cases.h"

enum { PUSHED = 40 * KIB, SHORT = 35 * KIB };

static uint64_t bytes_sent(void)
{
    return report_of(ep, other).bytes_sent;
}

/* Neither rank has a progress thread, so the data arrives with no answer from the receiver, or not
 * at all.
 */
static void a_posted_receive_is_filled_without_a_round_trip(void)
{
    exchange_with(other);
    struct op *op = me == 1 ? start_recv(0, 0, 1, PUSHED, NULL) : NULL;
    meet();
    if (me == 0) {
        op = start_send(1, 0, 1, PUSHED, NULL);
        poll_events(0);
        hear(1);
        finish_send(op);
    } else {
        finish_recv(op, 0, 1, PUSHED);
        tell(0, "received");
    }
}

/* Returns whether the data left before it was asked for. */
static bool send_before_its_receive(uint64_t tag)
{
    weft_event found;
    if (me == 1) {
        hear(0);
        CHECK_EQ(weft_probe(ep, 0, 0, tag, NULL, patience_ms(), &found), 1);
        recv_checked(0, 0, tag, PUSHED);
        return false;
    }
    const uint64_t before = bytes_sent();
    struct op *send = start_send(1, 0, tag, PUSHED, NULL);
    poll_events(0);
    const bool pushed = bytes_sent() - before >= PUSHED;
    tell(1, "sent");
    finish_send(send);
    return pushed;
}

static void a_receiver_that_probes_first_seldom_gets_the_data_twice(void)
{
    enum { MESSAGES = 20 };
    unsigned pushes = 0;
    exchange_with(other);
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        pushes += send_before_its_receive(tag);
    CHECK(me == 1 || (pushes > 0 && pushes < MESSAGES / 2));
}

static void a_push_into_a_short_buffer_is_cut(void)
{
    exchange_with(other);
    struct op *op = me == 1 ? start_recv(0, 0, 1, SHORT, NULL) : NULL;
    meet();
    if (me == 0)
        send_checked(1, 0, 1, PUSHED);
    else
        finish_recv(op, 0, 1, PUSHED);
}

/* The progress thread sends what is held, and learns from that if the caller stays away. */
static void bursts_through_shared_memory_stop_waiting_for_a_caller_that_computes(void)
{
    enum { BURST = 10, TRIES = 50 };
    weft_endpoint *from = open_endpoint("providers=shm"), *to = open_endpoint("providers=shm");
    const weft_peer peer = add_endpoint(from, to);
    uint64_t words[BURST], word = 0, first = 0;
    bool held = true;
    CHECK_OK(weft_send(from, peer, 0, 0, &word, sizeof word));
    CHECK_OK(weft_recv(to, WEFT_ANY_PEER, 0, 0, &word, sizeof word, NULL));
    for (; held && first < TRIES * BURST; first += BURST) {
        weft_event events[2 * BURST];
        held = false;
        for (uint64_t i = 0; i < BURST; i++) {
            const uint64_t before = report_of(from, peer).bytes_sent;
            words[i] = first + i;
            CHECK_OK(weft_isend(from, peer, 0, 1, &words[i], sizeof word, NULL, NULL));
            held |= report_of(from, peer).bytes_sent == before;
        }
        sleep_ms(30);
        for (uint64_t i = 0; i < BURST; i++) {
            CHECK_OK(weft_recv(to, WEFT_ANY_PEER, 0, 1, &word, sizeof word, NULL));
            CHECK_EQ(word, first + i);
        }
        CHECK_LE(BURST, weft_poll(from, events, COUNT(events), 0));
    }
    CHECK(!held);
    CHECK_TEXT(report_of(from, peer).provider, "shm");
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

const struct test_case send_cases[] = {
    CASE(a_posted_receive_is_filled_without_a_round_trip, 2, .settings = "keeper=off"),
    CASE(a_receiver_that_probes_first_seldom_gets_the_data_twice, 2, .settings = "keeper=off"),
    CASE(a_push_into_a_short_buffer_is_cut, 2),
    CASE(bursts_through_shared_memory_stop_waiting_for_a_caller_that_computes, 1, CASE_BARE),
    {0},
};
