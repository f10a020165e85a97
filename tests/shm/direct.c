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

/* Enough for the later polls to skip the lock. Their number varies, so that some round ends at each
 * point between two readings of the clock. */
static void poll_idly(uint64_t round)
{
    for (uint64_t i = 0; i < 500 + round; i++)
        CHECK_EQ(poll_events(0), 0);
}

/* Rank 1 sends through a ring, and rank 2 through the FIFO, since it sends too little for one. */
static void a_poll_after_many_idle_ones_misses_nothing(void)
{
    enum { ROUNDS = 100, FIFO_EVERY = 10 };
    for (size_t i = 0; i < BURST && me < 2; i++)
        exchange_with(other);
    if (me != 1)
        exchange_with(2 - me);
    meet_polling();
    while (poll_events(0) > 0) {
    }
    for (uint64_t round = 0; round < ROUNDS; round++) {
        const weft_peer sender = round % FIFO_EVERY ? 1 : 2;
        if (me == sender) {
            hear(0);
            send_checked(0, 0, round, LENGTH);
            tell(0, "sent");
        } else if (me == 0) {
            struct op *const receive = start_recv(sender, 0, round, LENGTH, NULL);
            struct op *const canceled = start_recv(sender, 1, round, LENGTH, NULL);
            poll_idly(round);
            tell(sender, "send");
            hear(sender);
            CHECK_EQ(poll_events(0), 1);
            finish_recv(receive, sender, round, LENGTH);
            poll_idly(round);
            CHECK_OK(weft_cancel(ep, canceled));
            CHECK_EQ(poll_events(0), 1);
            finish(canceled, WEFT_EVENT_RECV, WEFT_ERR_CANCELED);
        }
    }
    if (me > 0)
        CHECK(strstr(report_of(ep, 0).path, me == 1 ? "private ring" : "shared queue"));
    meet();
}

/* The first message after an idle poll gives the caller nothing, and the second is waiting. */
static void a_poll_or_probe_looks_past_other_messages(void)
{
    weft_event found;
    earn_rings();
    for (uint64_t round = 0; round < BURST; round++) {
        if (me == 1) {
            hear(0);
            send_checked(0, 0, 1, LENGTH);
            send_checked(0, 0, 2, LENGTH);
            tell(0, "sent");
            continue;
        }
        const bool probes = round % 2;
        const uint64_t posted = probes ? 1 : 2, unexpected = probes ? 2 : 1;
        struct op *const receive = start_recv(1, 0, posted, LENGTH, NULL);
        for (size_t i = 0; i < BURST; i++) /* so that no full poll is due */
            poll_events(0);
        tell(1, "send");
        hear(1);
        CHECK_EQ(probes ? weft_probe(ep, 1, 0, unexpected, NULL, 0, &found) : poll_events(0), 1);
        finish_recv(receive, 1, posted, LENGTH);
        recv_checked(1, 0, unexpected, LENGTH);
    }
    meet_polling();
}

/* Every message finds its receive, so only the short path counts it. */
static void credit_keeps_coming_from_a_small_pool(void)
{
    enum { MESSAGES = 400, SIZE = 1000 };
    earn_rings();
    for (uint64_t tag = 0; tag < MESSAGES; tag++) {
        if (me == 0) {
            struct op *const receive = start_recv(1, 0, tag, SIZE, NULL);
            tell(1, "posted");
            hear(1);
            finish_recv(receive, 1, tag, SIZE);
        } else {
            hear(0);
            finish_send(start_send(0, 0, tag, SIZE, NULL));
            tell(0, "sent");
        }
    }
    meet_polling();
}

/* The messages fill the FIFO, so that the goodbye finds no room until after close_timeout. */
static void a_lingering_close_waits_for_room_for_its_goodbye(void)
{
    exchange_with(other);
    exchange_with(other);
    meet_polling();
    if (me == 0) {
        poll_for(5); /* empties the FIFO */
        tell(1, "send");
        hear(1);
        sleep_ms(300);
        for (uint64_t tag = 0; tag < CELLS; tag++)
            recv_checked(1, 0, tag, 1);
        UNTIL(count_events(WEFT_EVENT_PEER_LEFT, 1) + count_events(WEFT_EVENT_PEER_LOST, 1) > 0,
              poll_events(1));
        CHECK_EQ(count_events(WEFT_EVENT_PEER_LEFT, 1), 1);
        return;
    }
    hear(0);
    for (uint64_t tag = 0; tag < CELLS; tag++)
        send_checked(0, 0, tag, 1);
    tell(0, "sent");
    close_early();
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

/* Rank 2 then earns a ring, which must not be the one that the handler still reads. */
static void remove_in_handler(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    if (message->tag == 1) {
        CHECK(lies_in_a_segment(data));
        check_carried();
        CHECK_OK(weft_peer_remove(endpoint, 1));
        poll_events(0);
        tell(1, "removed");
        hear(1);
        for (const int64_t end = now_ms() + 10; now_ms() < end;)
            poll_events(0);
        tell(2, "send");
        for (uint64_t tag = 0; tag < LATER; tag++) {
            struct op *const receive = start_recv(2, 0, tag, LENGTH, NULL);
            UNTIL(receive->done, poll_events(0));
            finish_recv(receive, 2, tag, LENGTH);
        }
    }
    check_next(endpoint, message, data);
}

static void a_handler_keeps_its_data_after_removing_the_sender(void)
{
    if (me == 2) {
        meet();
        hear(0);
        for (uint64_t tag = 0; tag < LATER; tag++)
            send_checked(0, 0, tag, LENGTH);
        hear_polling(0);
        return;
    }
    for (size_t i = 0; i < BURST; i++)
        exchange_with(other);
    meet();
    if (me == 1) {
        send_active(0);
        hear(0);
        send_active(1);
        tell(0, "sent");
        hear(0);
        take_event(WEFT_EVENT_PEER_LEFT, 0);
        close_early();
        tell(0, "closed");
        return;
    }
    CHECK_OK(weft_set_handler(ep, CHANNEL, remove_in_handler, NULL));
    UNTIL(handled == 1, poll_events(0));
    tell(1, "next");
    hear(1);
    UNTIL(handled == 2, poll_events(0));
    tell(2, "done");
}

/* ---- Eviction, which must leave no message behind ---- */

/* Every rank streams to every other, with room for fewer links than that takes. */
static void evictions_under_traffic_lose_nothing(void)
{
    enum { WINDOW = 24, EVICTIONS = 12 };
    struct op *sends[RANKS_MAX][WINDOW] = {0};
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
        CHECK_LE(2, report_of(ep, 1).epoch);
    }
    meet_polling();
}

/* Ranks 1 and 2 take up all of rank 0's links. Rank 3 does not connect by itself. */
static void peers_that_ignore_evictions_hold_up_no_other(void)
{
    if (me == 0) {
        for (uint32_t peer = 1; peer <= 2; peer++) {
            exchange_with(peer);
            hear_polling(peer);
        }
        finish_send(start_send(3, 0, 1, LENGTH, NULL));
        tell(1, "poll");
        tell(2, "poll");
        UNTIL(counter(ep, "evictions") > 0, poll_events(1));
    } else if (me == 3) {
        finish_recv(start_recv(WEFT_ANY_PEER, 0, 1, LENGTH, NULL), 0, 1, LENGTH);
    } else {
        exchange_with(0);
        tell(0, "connected");
        hear(0);
    }
    meet_polling();
}

const struct test_case direct_cases[] = {
    CASE(a_handler_reads_the_ring, 2, 0, "keeper=off"),
    CASE(a_poll_or_probe_looks_past_other_messages, 2, 0, "keeper=off"),
    CASE(a_poll_after_many_idle_ones_misses_nothing, 3, 0, "keeper=off"),
    CASE(credit_keeps_coming_from_a_small_pool, 2, 0, "keeper=off eager_memory=4KiB"),
    CASE(a_lingering_close_waits_for_room_for_its_goodbye, 2, 0, "keeper=off",
         {"", "linger=on close_timeout=50ms"}),
    CASE(a_waiting_handler_keeps_its_data_and_blocks_nothing, 2, 0, "keeper=off"),
    CASE(a_handler_keeps_its_data_after_removing_the_sender, 3, 0, "keeper=off"),
    CASE(evictions_under_traffic_lose_nothing, 5, 0, "max_links=2"),
    CASE(a_peer_that_ignores_an_eviction_loses_nothing, 4, 0, "", {"max_links=2", "keeper=off"}),
    CASE(peers_that_ignore_evictions_hold_up_no_other, 4, 0, "keeper=off", {"max_links=2"}),
    {0},
};
