/* Evicting links that cannot be fenced, and choosing ofi by peer, and failover, through the public
 * interface. */
#include <fcntl.h>
#include <limits.h>

#include "cases.h"

enum { RANKS = 3, DEPTH = 8, LENGTH = 4096 };

/* No rank has room for both of its peers, and each always has puts under way to both. */
static void eviction_waits_for_offloaded_puts(void)
{
    uint8_t *const memory = blank_new(LENGTH);
    struct op *puts[RANKS][DEPTH] = {{NULL}};
    weft_key own, keys[RANKS] = {0};
    CHECK_OK(weft_register(ep, memory, LENGTH, WEFT_ACCESS_PUT, NULL, &own));
    for (uint32_t step = 1; step < RANKS; step++) {
        const uint32_t from = (me + RANKS - step) % RANKS;
        tell_number((me + step) % RANKS, own);
        keys[from] = hear_number(from);
    }
    const int64_t end = now_ms() + patience_ms();
    for (size_t turn = 0; counter(ep, "evictions") < 12; turn++) {
        CHECK(now_ms() < end);
        for (weft_peer peer = 0; peer < RANKS; peer++) {
            struct op **const put = &puts[peer][turn % DEPTH];
            if (*put && (*put)->done)
                finish_put(*put);
            if (peer != me && (!*put || (*put)->done))
                *put = start_put(peer, keys[peer], 0, LENGTH, NULL);
        }
        poll_events(turn % DEPTH == 0);
    }
    for (size_t i = 0; i < RANKS * DEPTH; i++)
        if (puts[i / DEPTH][i % DEPTH])
            finish_put(puts[i / DEPTH][i % DEPTH]);
    meet_polling();
    pattern_check(memory, LENGTH, LENGTH);
    CHECK_OK(weft_deregister(ep, own));
    free(memory);
}

/* Rank 2 has only tcp. */
static void each_peer_gets_the_best_provider_and_the_report_says_why(void)
{
    for (weft_peer peer = 0; peer < RANKS; peer++) {
        if (peer == me)
            continue;
        exchange_with(peer);
        const weft_peer_report report = report_of(ep, peer);
        CHECK_TEXT(report.provider, me == 2 || peer == 2 ? "tcp" : "ofi");
        CHECK(report.bytes_sent > 0 && report.bytes_received > 0);
        if (me == 2)
            CHECK_TEXT(report.passed_over, "not in the setting providers");
        else if (peer == 2)
            CHECK_TEXT(report.passed_over, "ofi: the peer lacks it");
        else
            CHECK(!report.passed_over[0]);
    }
    meet_polling();
    /* The harness would expect one provider for all peers. */
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

static void fail_the_card_that_carries_packets(void)
{
    char path[PATH_MAX];
    const weft_peer_report report = report_of(ep, other);
    snprintf(path, sizeof path, "%s/%.5s", getenv("EFA_MOCK_FAULTS"), strstr(report.path, "mock"));
    CHECK_EQ(close(open(path, O_CREAT | O_EXCL | O_CLOEXEC, 0600)), 0);
}

/* Only rank 0 has EFA_MOCK_FAULTS. Each round begins on a card that has not failed yet. */
static void traffic_moves_to_the_next_card_and_not_to_tcp(void)
{
    enum { STRIPED = 5 << 20 };
    for (uint32_t failed = 0; failed < 4; failed++) {
        struct op *const send = start_send(other, 0, failed, STRIPED, NULL);
        recv_checked(other, 0, failed, STRIPED);
        finish_send(send);
        meet_polling();
        CHECK_TEXT(report_of(ep, other).provider, "ofi");
        CHECK(report_of(ep, other).epoch > failed);
        if (me == 0 && failed < 3)
            fail_the_card_that_carries_packets();
        meet_polling();
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(eviction_waits_for_offloaded_puts, RANKS, .settings = "max_links=2"),
        CASE(each_peer_gets_the_best_provider_and_the_report_says_why, RANKS,
             .only = {"providers=ofi,tcp", "providers=ofi,tcp", "providers=tcp"}),
        CASE(traffic_moves_to_the_next_card_and_not_to_tcp, 2, .settings = "providers=ofi,tcp"),
        {0},
    };
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
