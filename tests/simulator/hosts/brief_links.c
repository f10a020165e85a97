/* Links that break again and again. */
#include "hosts.h"

/* Each part is encrypted by itself, so that some of them fit a brief link. */
enum { PART = 8192, LONG_MESSAGE = WEFT_GATHER_MAX * PART };
static uint8_t long_sent[LONG_MESSAGE], long_received[LONG_MESSAGE];

/* Returns the status of the hub's send. */
static int send_over_brief_links(struct side *peer, size_t length)
{
    weft_event events[2] = {{0}};
    weft_endpoint *const ends[] = {sides[0].endpoint, peer->endpoint};
    struct iovec parts[LONG_MESSAGE / PART];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = (struct iovec){long_sent + i * PART, PART};
    randombytes_buf(long_sent, length);
    CHECK(weft_irecv(ends[1], WEFT_ANY_PEER, 1, 0, long_received, length, NULL, peer) == WEFT_OK);
    CHECK(weft_isendv(ends[0], peer->peer, 1, 0, parts, length / PART,
                      &(weft_options){sizeof(weft_options), WEFT_DELIVERED}, peer) == WEFT_OK);
    for (const uint64_t end = world.now + 10 * TIMEOUT; !events[0].context; world.now += TICK) {
        CHECK(world.now < end);
        for (size_t i = COUNT_OF(ends); i-- > 0;)
            CHECK(weft_poll(ends[i], &events[i], !events[i].context, 0) >= 0);
    }
    CHECK(events[0].status != WEFT_OK || memcmp(long_sent, long_received, length) == 0);
    return events[0].status;
}

static struct side *connect_for_brief_links(void)
{
    open_hub("WEFT_LOG", "off");
    struct side *const peer = add_peers(1, 1, "L");
    link_life = WIRE_SIZE;
    deliver(peer, 1, TICK);
    return peer;
}

static void a_transfer_that_gains_on_each_link_goes_on(void)
{
    struct side *const peer = connect_for_brief_links();
    CHECK(send_over_brief_links(peer, LONG_MESSAGE) == WEFT_OK && connects > 400);
}

static void a_transfer_that_always_breaks_its_link_at_one_byte_fails_alone(void)
{
    struct side *const peer = connect_for_brief_links();
    fatal_send = PART;
    CHECK(send_over_brief_links(peer, LONG_MESSAGE) == WEFT_ERR_SYSTEM);
    CHECK(strstr(weft_last_error(), "broke at byte 0") && connects > 10 && connects < 1000);
    start_send(peer);
    for (const uint64_t end = world.now + SECOND; peer->received != peer->sent; world.now += TICK)
        CHECK(world.now < end && weft_poll(sides[0].endpoint, NULL, 0, 0) == 0 &&
              weft_poll(peer->endpoint, NULL, 0, 0) == 0);
}

static void a_short_message_that_always_breaks_its_link_costs_the_peer(void)
{
    struct side *const peer = connect_for_brief_links();
    const uint64_t start = world.now;
    fatal_send = PART;
    CHECK(send_over_brief_links(peer, PART) == WEFT_ERR_PEER_LOST);
    CHECK(strstr(weft_last_error(), "links in a row") && world.now - start >= TIMEOUT / 2);
}

const struct test brief_link_tests[] = {
    TEST(a_transfer_that_gains_on_each_link_goes_on),
    TEST(a_transfer_that_always_breaks_its_link_at_one_byte_fails_alone),
    TEST(a_short_message_that_always_breaks_its_link_costs_the_peer),
    {0},
};
