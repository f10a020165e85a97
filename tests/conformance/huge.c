/* Lengths and offsets that do not fit in 31 or 32 bits. */
#include "cases.h"

static void pass(size_t length)
{
    if (me == 0)
        send_checked(1, 0, 1, length);
    else
        recv_checked(0, 0, 1, length);
}

static void a_message_of_2_gib_arrives(void)
{
    pass(2 * GIB);
}

static void a_message_of_4_gib_and_a_byte_arrives(void)
{
    pass(4 * GIB + 1);
}

static void offsets_beyond_4_gib_reach_their_place(void)
{
    if (me == 0) {
        weft_key key = hear_number(1);
        finish_put(start_put(1, key, 4 * GIB + 8, LARGE, NULL));
        finish_get(start_get(1, key, 4 * GIB + 8, LARGE), LARGE);
        finish(start_atomic(1, key, 4 * GIB, WEFT_ADD64, 7, 0), WEFT_EVENT_ATOMIC, WEFT_OK);
        tell(1, "done");
        return;
    }
    weft_key key;
    size_t length = 4 * GIB + 8 + LARGE;
    uint8_t *base = calloc(1, length);
    CHECK(base);
    CHECK_OK(weft_register(ep, base, length, WEFT_ACCESS_ALL, NULL, &key));
    tell_number(0, key);
    hear_polling(0);
    CHECK_OK(weft_deregister(ep, key));
    CHECK_EQ(*(uint64_t *)(base + 4 * GIB), 7);
    pattern_check(base + 4 * GIB + 8, LARGE, LARGE);
    free(base);
}

const struct test_case huge_cases[] = {
    CASE(a_message_of_2_gib_arrives, 2, CASE_HUGE),
    CASE(a_message_of_4_gib_and_a_byte_arrives, 2, CASE_HUGE),
    CASE(offsets_beyond_4_gib_reach_their_place, 2, CASE_HUGE),
    {0},
};
