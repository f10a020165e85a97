/* The matcher against a linear search, with random wildcards and masks. */
#include "unit.h"

#include "message/internal.h"

enum { PEERS = 3, CHANNELS = 2, COUNT = 3000 };

struct query {
    weft_peer peer;
    uint32_t channel;
    uint64_t tag, mask;
};

static struct query random_message(void)
{
    struct query message = {.peer = random_below(PEERS), .mask = UINT64_MAX};
    message.channel = random_below(CHANNELS);
    message.tag = random_below(32);
    return message;
}

static struct query random_query(void)
{
    struct query query = random_message();
    if (random_below(3) == 0)
        query.peer = WEFT_ANY_PEER;
    if (random_below(3) == 0)
        query.mask = random_below(32);
    return query;
}

static bool fits(struct query query, struct query message)
{
    return (query.peer == WEFT_ANY_PEER || query.peer == message.peer) &&
           query.channel == message.channel &&
           (query.tag & query.mask) == (message.tag & query.mask);
}

TEST(a_message_takes_the_oldest_receive_that_fits)
{
    static struct op receives[COUNT];
    static struct query queries[COUNT];
    static bool gone[COUNT];
    struct pool pool = {0};
    struct matcher matcher = {0};
    assert_true(matcher_init(&matcher, &pool));
    for (size_t posted = 0, step = 0; step < (size_t)3 * COUNT; step++) {
        if (posted < COUNT && (posted < 300 || random_below(2))) {
            const struct query query = queries[posted] = random_query();
            receives[posted].event = (weft_event){
                .peer = query.peer, .channel = (uint16_t)query.channel, .tag = query.tag};
            matcher_post(&matcher, &pool, &receives[posted++], query.mask);
            continue;
        }
        const struct query message = random_message();
        size_t i = 0;
        while (i < posted && (gone[i] || !fits(queries[i], message)))
            i++;
        assert_ptr_equal(
            matcher_take_receive(&matcher, &pool, message.peer, message.channel, message.tag),
            i < posted ? &receives[i] : NULL);
        if (i < posted)
            gone[i] = true;
    }
    matcher_destroy(&matcher, &pool);
    assert_int_equal(pool.bytes, 0);
}

TEST(a_receive_finds_the_oldest_message_that_fits)
{
    static struct message unexpected[COUNT];
    static struct query messages[COUNT];
    static struct peer peers[PEERS];
    static struct channel channels[PEERS][CHANNELS];
    static bool gone[COUNT];
    struct pool pool = {0};
    struct matcher matcher = {0};
    assert_true(matcher_init(&matcher, &pool));
    for (size_t peer = 0; peer < PEERS; peer++) {
        for (size_t channel = 0; channel < CHANNELS; channel++) {
            peers[peer].number = (weft_peer)peer;
            channels[peer][channel].peer = &peers[peer];
            channels[peer][channel].flow.channel = (uint32_t)channel;
            list_init(&channels[peer][channel].unexpected);
        }
    }
    for (size_t kept = 0, step = 0; step < (size_t)3 * COUNT; step++) {
        if (kept < COUNT && random_below(2)) {
            const struct query message = messages[kept] = random_message();
            unexpected[kept] = (struct message){.channel = &channels[message.peer][message.channel],
                                                .tag = message.tag};
            matcher_keep(&matcher, &pool, &unexpected[kept++]);
            continue;
        }
        const struct query query = random_query();
        size_t i = 0;
        while (i < kept && (gone[i] || !fits(query, messages[i])))
            i++;
        const struct channel *const named =
            query.peer == WEFT_ANY_PEER ? NULL : &channels[query.peer][query.channel];
        assert_ptr_equal(
            matcher_find_message(&matcher, named, query.channel, query.tag, query.mask),
            i < kept ? &unexpected[i] : NULL);
        if (i < kept) {
            matcher_drop(&matcher, &unexpected[i]);
            gone[i] = true;
        }
    }
    matcher_destroy(&matcher, &pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_takes_the_oldest_receive_that_fits),
        cmocka_unit_test(a_receive_finds_the_oldest_message_that_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
