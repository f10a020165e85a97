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

static struct pool message_pool;
static struct matcher waiting;
static struct channel channels[PEERS][CHANNELS];

static void open_channels(void)
{
    static struct peer peers[PEERS];
    waiting = (struct matcher){0};
    assert_true(matcher_init(&waiting, &message_pool));
    for (size_t peer = 0; peer < PEERS; peer++) {
        for (size_t channel = 0; channel < CHANNELS; channel++) {
            peers[peer].number = (weft_peer)peer;
            channels[peer][channel].peer = &peers[peer];
            channels[peer][channel].flow.channel = (uint32_t)channel;
            list_init(&channels[peer][channel].unexpected);
        }
    }
}

static void close_channels(void)
{
    for (size_t peer = 0; peer < PEERS; peer++)
        for (size_t channel = 0; channel < CHANNELS; channel++)
            LIST_EACH (node, &channels[peer][channel].unexpected)
                matcher_drop(&waiting, message_at(node));
    assert_int_equal(waiting.unexpected.index.keys, 0);
    matcher_destroy(&waiting, &message_pool);
    pool_trim(&message_pool);
    assert_int_equal(message_pool.bytes, 0);
}

static void keep(struct message *message, struct query what)
{
    *message = (struct message){.channel = &channels[what.peer][what.channel], .tag = what.tag};
    matcher_keep(&waiting, message);
}

static struct message *find(struct query query)
{
    const struct channel *const named =
        query.peer == WEFT_ANY_PEER ? NULL : &channels[query.peer][query.channel];
    return matcher_find_message(&waiting, named, query.channel, query.tag, query.mask);
}

/* `masks` leaves few enough of them to be indexed, or too many. */
static void find_at_random(uint64_t masks)
{
    static struct message unexpected[COUNT];
    static struct query messages[COUNT];
    enum { WAITING, HIDDEN, GONE } states[COUNT] = {WAITING};
    open_channels();
    for (size_t kept = 0, step = 0; step < (size_t)3 * COUNT; step++) {
        if (kept < COUNT && random_below(2)) {
            messages[kept] = random_message();
            keep(&unexpected[kept], messages[kept]);
            const size_t hidden = random_below((uint32_t)++kept);
            if (states[hidden] != GONE && random_below(2)) {
                matcher_hide(&waiting, &unexpected[hidden]);
                states[hidden] = HIDDEN;
            }
            continue;
        }
        struct query query = random_query();
        query.mask |= ~masks;
        size_t i = 0;
        while (i < kept && (states[i] == GONE || !fits(query, messages[i]) ||
                            (states[i] == HIDDEN && query.peer == WEFT_ANY_PEER)))
            i++;
        assert_ptr_equal(find(query), i < kept ? &unexpected[i] : NULL);
        if (i < kept && random_below(8)) {
            matcher_drop(&waiting, &unexpected[i]);
            states[i] = GONE;
        }
    }
    close_channels();
}

TEST(a_receive_finds_the_oldest_message_that_fits)
{
    find_at_random(3);
    find_at_random(UINT64_MAX);
}

static struct query numbered(size_t number)
{
    return (struct query){.peer = (weft_peer)(number % PEERS), .tag = number};
}

/* Each message is looked for in vain and then taken, with one of an MPI's kinds of mask. Before
 * that, so many other masks are used once. */
static uint64_t comparisons_for(size_t count, bool last_first, unsigned other_masks)
{
    static const uint64_t masks[] = {UINT64_MAX, UINT32_MAX, UINT64_MAX >> 1};
    struct message *const messages = calloc(count, sizeof *messages);
    assert_non_null(messages);
    open_channels();
    for (size_t i = 0; i < count; i++)
        keep(&messages[i], numbered(i));
    for (unsigned i = 0; i < other_masks; i++)
        assert_null(find((struct query){.tag = UINT64_MAX, .mask = UINT64_MAX << i << 8}));
    waiting.unexpected.comparisons = 0;
    for (size_t taken = 0; taken < count; taken++) {
        const size_t i = last_first ? count - 1 - taken : taken;
        struct query query = numbered(i);
        query.mask = masks[random_below(COUNT_OF(masks))];
        query.peer = random_below(2) ? query.peer : WEFT_ANY_PEER;
        if (last_first)
            assert_null(find((struct query){query.peer, 0, count, query.mask}));
        assert_ptr_equal(find(query), &messages[i]);
        matcher_drop(&waiting, &messages[i]);
    }
    const uint64_t comparisons = waiting.unexpected.comparisons;
    close_channels();
    free(messages);
    return comparisons;
}

TEST(messages_that_are_taken_in_order_need_no_search)
{
    assert_int_equal(comparisons_for(COUNT, false, 0), 0);
}

TEST(a_message_is_compared_once_for_each_kind_of_search)
{
    enum { KINDS = 6 };
    for (size_t count = COUNT; count <= (size_t)10 * COUNT; count *= 10)
        assert_in_range(comparisons_for(count, true, 0), count, KINDS * count);
}

TEST(masks_that_have_gone_out_of_use_make_way)
{
    const uint64_t few = comparisons_for(COUNT, true, 32);
    assert_in_range(comparisons_for((size_t)10 * COUNT, true, 32), few, 12 * few);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_takes_the_oldest_receive_that_fits),
        cmocka_unit_test(a_receive_finds_the_oldest_message_that_fits),
        cmocka_unit_test(messages_that_are_taken_in_order_need_no_search),
        cmocka_unit_test(a_message_is_compared_once_for_each_kind_of_search),
        cmocka_unit_test(masks_that_have_gone_out_of_use_make_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
