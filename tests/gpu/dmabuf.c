/* What the core registers with a one-sided provider, and which way the data then takes. */
#include <dlfcn.h>

#include "buffer.h"
#include "card.h"

static struct card *find_card(void)
{
    struct card *const card = dlsym(dlopen(getenv("WEFT_PROVIDERS"), RTLD_NOW), "card");
    CHECK(card);
    return card;
}

static void check_staged(size_t bytes)
{
    CHECK_EQ(stand_in->to_host + stand_in->from_host, bytes);
}

static void send_often(enum memory memory, size_t times, size_t length)
{
    const struct card *const card = find_card();
    struct buffer buffer =
        me == 0 ? buffer_with(memory, length, 0, 1) : buffer_new(memory, length, 0);
    for (size_t i = 0; i < times; i++)
        CHECK_OK(await(me == 0 ? send_from(&buffer, i) : receive_into(&buffer, i))->status);
    buffer_check(&buffer, length, 1);
    CHECK_EQ(card->bytes, me == 0 ? times * length : 0);
    CHECK_EQ(card->local_registrations, 1);
    CHECK_EQ(card->unregistered_copies, 0);
    check_staged(0);
    buffer_free(&buffer);
}

static void a_thousand_sends_register_their_host_region_once(void)
{
    send_often(IN_HOST, 1000, 64 * KIB + 1);
}

static void the_card_moves_gpu_messages_itself(void)
{
    send_often(IN_DEVICE, 3, LARGE);
}

/* The target's CPU takes part in the first put only. */
static void the_card_moves_puts_and_gets_itself(void)
{
    struct buffer buffer = me == 0 ? buffer_with(IN_DEVICE, LARGE, 0, 1)
                                   : buffer_new(IN_DEVICE, LARGE, WEFT_ACCESS_ALL);
    const weft_key key = key_of_rank_1(&buffer);
    if (me == 0)
        finish(put_from(&buffer, key), WEFT_EVENT_PUT, WEFT_OK);
    meet_polling();
    if (me == 0) {
        struct buffer sink = buffer_new(IN_DEVICE, SMALL, 0);
        finish(put_from(&buffer, key), WEFT_EVENT_PUT, WEFT_OK);
        finish(get_into(&sink, key), WEFT_EVENT_GET, WEFT_OK);
        buffer_check(&sink, SMALL, 1);
        CHECK_EQ(find_card()->bytes, 2 * LARGE + SMALL);
        buffer_free(&sink);
    }
    meet();
    buffer_check(&buffer, LARGE, 1);
    check_staged(0);
    buffer_free(&buffer);
}

static void without_a_dmabuf_the_data_is_staged(void)
{
    struct card *const card = find_card();
    pass(IN_MANAGED, IN_MANAGED, LARGE);
    stand_in->lacks_dmabuf = me == 0;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    stand_in->lacks_dmabuf = false;
    card->refuses_dmabuf = me == 1;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    CHECK_EQ(card->refusals, me == 1);
    CHECK_EQ(card->bytes, 0);
    check_staged(3 * LARGE);
}

static void a_send_outlasts_its_region(void)
{
    struct card *const card = find_card();
    struct buffer buffer =
        me == 0 ? buffer_with(IN_DEVICE, LARGE, 0, 1) : buffer_new(IN_HOST, LARGE, 0);
    card->holds_copies = me == 0;
    struct op *const op = me == 0 ? send_from(&buffer, 1) : receive_into(&buffer, 1);
    if (me == 0) {
        UNTIL(card->waiting > 0, poll_events(1));
        CHECK_OK(weft_deregister(ep, buffer.key));
        buffer.key = 0;
        card->holds_copies = false;
    }
    CHECK_OK(await(op)->status);
    buffer_check(&buffer, LARGE, 1);
    check_staged(me == 0 ? LARGE : 0);
    buffer_free(&buffer);
}

const struct test_case card_cases[] = {
    CASE(a_thousand_sends_register_their_host_region_once, 2),
    CASE(the_card_moves_gpu_messages_itself, 2),
    CASE(the_card_moves_puts_and_gets_itself, 2, .only = {[1] = "keeper=off"}),
    CASE(without_a_dmabuf_the_data_is_staged, 2),
    CASE(a_send_outlasts_its_region, 2),
    {0},
};
