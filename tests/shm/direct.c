/* The direct path: messages with no frame and no replay, and handlers that read them in place. */
#include "harness.h"
#include "own_segment.h"

enum { CHANNEL = 3, LENGTH = 200, BURST = 40 /* messages that earn a ring */ };

static bool lies_in_a_segment(const void *data)
{
    char line[512];
    bool found = false;
    FILE *const maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        char *end;
        const uintptr_t start = strtoul(line, &end, 16);
        found |= (uintptr_t)data - start < strtoul(end + 1, NULL, 16) - start &&
                 strstr(line, "weft-segment");
    }
    (void)fclose(maps);
    return found;
}

static void send_active(uint64_t tag)
{
    uint8_t *const data = pattern_new(LENGTH, tag);
    CHECK_OK(weft_send_active(ep, other, CHANNEL, tag, &(struct iovec){data, LENGTH}, 1,
                              OPTIONS(.flags = WEFT_QUIET), NULL));
    free(data);
}

static uint64_t handled, in_place;

static void check_next(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, handled++);
    CHECK_EQ(message->length, LENGTH);
    CHECK_EQ((uintptr_t)data % 16, 0);
    pattern_check(data, LENGTH, message->tag);
    in_place += lies_in_a_segment(data);
}

static void earn_rings(void)
{
    for (size_t i = 0; i < BURST; i++)
        exchange_with(other);
    meet_polling();
    meet();
}

static void a_handler_reads_the_ring(void)
{
    earn_rings();
    if (me == 1) {
        for (uint64_t tag = 0; tag < BURST; tag++)
            send_active(tag);
        tell(0, "sent"); /* with no poll: nothing is held back */
        hear(0);
        return;
    }
    CHECK_OK(weft_set_handler(ep, CHANNEL, check_next, NULL));
    hear(1);
    UNTIL(handled == BURST, poll_events(0));
    CHECK(in_place > 0); /* a full poll copies those that it finds */
    tell(1, "handled");
}

/* ---- A handler that waits for what comes many laps of the ring later ---- */

enum { LATER = 8 * RING_SIZE / LENGTH };

static void wait_in_handler(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    if (message->tag == 1) {
        CHECK(lies_in_a_segment(data));
        tell(1, "waiting");
        for (uint64_t tag = 0; tag < LATER; tag++) {
            struct op *const receive = start_recv(1, 0, tag, LENGTH, NULL);
            UNTIL(receive->done, poll_events(0));
            finish_recv(receive, 1, tag, LENGTH);
        }
    }
    check_next(endpoint, message, data);
}

static void a_waiting_handler_keeps_its_data_and_blocks_nothing(void)
{
    earn_rings();
    if (me == 1) {
        send_active(0);
        hear(0);
        send_active(1);
        tell(0, "sent");
        hear(0);
        send_active(2);
        for (uint64_t tag = 0; tag < LATER; tag++)
            send_checked(0, 0, tag, LENGTH);
    } else {
        CHECK_OK(weft_set_handler(ep, CHANNEL, wait_in_handler, NULL));
        UNTIL(handled == 1, poll_events(0));
        tell(1, "next");
        hear(1);
        UNTIL(handled == 3, poll_events(0));
    }
    earn_rings();
    const weft_peer_report report = report_of(ep, other);
    CHECK_TEXT(report.path, "private ring");
    CHECK_EQ(report.epoch, 1);
}

/* ---- Eviction, which must leave no message behind ---- */

/* Every rank streams to every other, with room for fewer links than that takes. */
static void evictions_under_traffic_lose_nothing(void)
{
    enum { WINDOW = 24, EVICTIONS = 12 };
    struct op *sends[RANKS_MAX][WINDOW];
    const int64_t end = now_ms() + patience_ms();
    for (uint64_t round = 0, go_on = true; go_on; round++) {
        for (uint32_t peer = 0; peer < ranks; peer++)
            for (size_t i = 0; i < WINDOW && peer != me; i++)
                sends[peer][i] = start_send(peer, 0, round * WINDOW + i, i * i * 9, NULL);
        for (uint32_t peer = 0; peer < ranks; peer++) {
            for (size_t i = 0; i < WINDOW && peer != me; i++) {
                finish_recv(start_recv(peer, 0, WEFT_ANY_TAG, i * i * 9, NULL), peer,
                            round * WINDOW + i, i * i * 9);
                finish_send(sends[peer][i]);
            }
        }
        CHECK_LE(now_ms(), end);
        go_on = me == 0 ? counter(ep, "evictions") < EVICTIONS : *hear_polling(0) == 'y';
        for (uint32_t peer = 1; peer < ranks && me == 0; peer++)
            tell(peer, go_on ? "yes" : "no");
    }
    meet_polling();
}

/* Rank 1 makes no progress, so it sends without having seen rank 0's request to close the link. */
static void a_peer_that_ignores_an_eviction_loses_nothing(void)
{
    if (me == 1) {
        exchange_with(0);
        tell(0, "connected");
        hear(0);
        send_checked(0, 0, 1, LENGTH);
        tell(0, "sent");
        hear(0);
        exchange_with(0);
    } else if (me > 1) {
        hear_polling(0);
        exchange_with(0);
    } else {
        exchange_with(1);
        hear_polling(1);
        for (uint32_t peer = 2; peer < ranks; peer++) {
            tell(peer, "connect");
            exchange_with(peer);
        }
        poll_for(2500); /* longer than an eviction of any other link waits */
        tell(1, "send");
        hear(1);
        recv_checked(1, 0, 1, LENGTH);
        CHECK_EQ(report_of(ep, 1).epoch, 1);
        tell(1, "poll");
        exchange_with(1);
        CHECK_EQ(report_of(ep, 1).epoch, 2);
    }
    meet_polling();
}

const struct test_case direct_cases[] = {
    CASE(a_handler_reads_the_ring, 2, 0, "keeper=off"),
    CASE(a_waiting_handler_keeps_its_data_and_blocks_nothing, 2, 0, "keeper=off"),
    CASE(evictions_under_traffic_lose_nothing, 5, 0, "max_links=2"),
    CASE(a_peer_that_ignores_an_eviction_loses_nothing, 4, 0, "", {"max_links=2", "keeper=off"}),
    {0},
};
