/* A driver that is absent or fails. */
#include "buffer.h"

static int register_on_gpu(void *address)
{
    const weft_memory memory = {sizeof memory, WEFT_MEMORY_CUDA};
    weft_key key;
    return weft_register(ep, address, SMALL, 0, &memory, &key);
}

static void no_device_is_a_clear_error(void)
{
    uint8_t bytes[SMALL];
    weft_endpoint *endpoint;
    CHECK(setenv("STAND_IN_DEVICES", "0", 1) == 0);
    CHECK_ERROR(weft_open("detect_memory=on", &endpoint), WEFT_ERR_SETTING, "finds no GPU");
    ep = open_endpoint("%s", "");
    CHECK_ERROR(register_on_gpu(bytes), WEFT_ERR_UNSUPPORTED, "CUDA_VISIBLE_DEVICES");
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

static void too_little_pinned_memory_is_a_clear_error(void)
{
    uint8_t *const on_gpu = device_allocate(IN_DEVICE, SMALL);
    stand_in->refuses_pinning = true;
    CHECK_ERROR(register_on_gpu(on_gpu), WEFT_ERR_MEMORY, "Lower pinned_memory");
    CHECK_COUNT(objects, 1);
    stand_in->refuses_pinning = false;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
}

static void reserved_addresses_are_no_memory(void)
{
    const weft_memory memory = {sizeof memory, WEFT_MEMORY_CUDA};
    uint8_t *const on_gpu = device_allocate(IN_POOL, MIB);
    weft_key key;
    stand_in->unmapped = MIB;
    CHECK_ERROR(weft_register(ep, on_gpu, MIB + 1, 0, &memory, &key), WEFT_ERR_ARGUMENT,
                "is not mapped");
    CHECK_OK(weft_register(ep, on_gpu, MIB, 0, &memory, &key));
    pass(IN_POOL, IN_HOST, LARGE);
}

/* A small message has left its sender by then. */
static void a_failed_copy_fails_both_ends_and_no_more(void)
{
    for (uint32_t i = 0; i < 3; i++) {
        const uint32_t failing = i > 0;
        const size_t length = i < 2 ? LARGE : SMALL;
        struct buffer buffer = buffer_new(me == failing || i == 1 ? IN_DEVICE : IN_HOST, length, 0);
        stand_in->fails_copies = me == failing;
        struct op *const op = me == 0 ? send_from(&buffer, i) : receive_into(&buffer, i);
        CHECK_STATUS(await(op)->status, me == 0 && length == SMALL ? WEFT_OK : WEFT_ERR_BUFFER);
        if (me == failing)
            CHECK_TEXT(op->error, "CUDA_ERROR_ILLEGAL_ADDRESS");
        buffer_free(&buffer);
    }
    stand_in->fails_copies = false;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
}

static void a_failed_copy_fails_a_put_or_get(void)
{
    for (size_t i = 0; i < 4; i++) {
        struct buffer buffer =
            buffer_new(me == 0 ? IN_HOST : IN_DEVICE, i % 2 ? LARGE : SMALL, WEFT_ACCESS_ALL);
        stand_in->fails_copies = true;
        const weft_key key = key_of_rank_1(&buffer);
        if (me == 0)
            CHECK_STATUS(await((i < 2 ? put_from : get_into)(&buffer, key))->status,
                         WEFT_ERR_BUFFER);
        meet_polling();
        buffer_free(&buffer);
    }
}

const struct test_case failure_cases[] = {
    CASE(no_device_is_a_clear_error, 1, CASE_BARE),
    CASE(too_little_pinned_memory_is_a_clear_error, 1),
    CASE(reserved_addresses_are_no_memory, 1),
    CASE(a_failed_copy_fails_both_ends_and_no_more, 2),
    CASE(a_failed_copy_fails_a_put_or_get, 2),
    {0},
};
