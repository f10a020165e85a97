/* Copies between GPU buffers on one host. On a real card, only the bytes are checked. */
#include "buffer.h"

static void check_path(long between, long staged)
{
    CHECK_COUNT(between, me == ranks - 1 ? between : 0);
    CHECK_COUNT(from_host, me == ranks - 1 ? staged : 0);
}

/* Sends the same allocation again and again. The sender keeps it. */
static struct buffer repeat(size_t times)
{
    struct buffer source = buffer_with(IN_DEVICE, LARGE, 0, me);
    for (size_t i = 0; i < times; i++) {
        if (me == 0) {
            finish(send_from(&source, i), WEFT_EVENT_SEND, WEFT_OK);
            continue;
        }
        struct buffer sink = buffer_new(IN_DEVICE, LARGE, 0);
        finish(receive_into(&sink, i), WEFT_EVENT_RECV, WEFT_OK);
        buffer_check(&sink, LARGE, 0);
        buffer_free(&sink);
    }
    return source;
}

/* A mapping that is idle for a second is closed, so a stalled test may open it again. */
static void handles_and_mappings_are_cached(void)
{
    const int64_t start = now_ms();
    struct buffer source = repeat(4);
    check_path(4 * LARGE, 0);
    CHECK_COUNT(shares, me == 0);
    if (stand_in)
        CHECK_LE(stand_in->opens, 1 + (now_ms() - start) / 1000);
    buffer_free(&source);
    UNTIL(!stand_in || stand_in->mappings == 0, poll_events(1));
}

static void an_idle_mapping_is_closed(void)
{
    struct buffer source = repeat(1);
    UNTIL(!stand_in || stand_in->mappings == 0, sleep_ms(10));
    check_path(LARGE, 0);
    meet_polling();
    buffer_free(&source);
}

/* Nothing is registered, so only the buffer id shows that the memory is new. */
static void a_new_allocation_at_an_old_address_is_mapped_anew(void)
{
    uint8_t *first = NULL;
    for (uint64_t seed = 0; seed < 3; seed++) {
        uint8_t *const bytes = me == 0 ? pattern_new(LARGE, seed) : blank_new(LARGE);
        uint8_t *const on_gpu = device_allocate(IN_DEVICE, LARGE);
        first = first ? first : on_gpu;
        CHECK(on_gpu == first || !stand_in);
        device_copy(on_gpu, bytes, LARGE);
        CHECK_OK(me == 0 ? weft_send(ep, 1, 0, 0, on_gpu, LARGE)
                         : weft_recv(ep, 0, 0, 0, on_gpu, LARGE, NULL));
        device_copy(bytes, on_gpu, LARGE);
        pattern_check(bytes, LARGE, seed);
        device_free(on_gpu);
        free(bytes);
    }
    check_path(3 * LARGE, 0);
}

static void one_process_copies_without_opening_a_handle(void)
{
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    check_path(LARGE, 0);
    CHECK_COUNT(opens, 0);
}

/* Short messages take every pinned buffer, so the copy has not started when its sender, another
 * endpoint here, gives up. The stand-in aborts at a copy from freed memory. */
static void a_waiting_copy_does_not_read_what_its_process_has_freed(void)
{
    enum { MESSAGES = 32 };
    if (!stand_in)
        return;
    struct op *receives[MESSAGES], *const receive = op_new();
    weft_endpoint *const sender = open_endpoint("%s", "detect_memory=on");
    const weft_peer peer = add_endpoint(sender, ep);
    struct buffer small = buffer_new(IN_DEVICE, SMALL, 0), sink = buffer_new(IN_DEVICE, LARGE, 0);
    uint8_t *const source = device_allocate(IN_DEVICE, LARGE);
    const weft_peer from = deliver(sender, peer, ep);
    stand_in->holds_copies = true;
    for (size_t i = 0; i < MESSAGES; i++) {
        receives[i] = receive_into(&small, 1);
        send_checked(me, 0, 1, SMALL);
    }
    send_checked(me, 0, 2, SMALL);
    recv_checked(me, 0, 2, SMALL);
    CHECK_OK(weft_irecv(ep, from, 1, 1, sink.at, LARGE, &sink.options, receive));
    CHECK_OK(weft_isend(sender, peer, 1, 1, source, LARGE, NULL, NULL));
    UNTIL(stand_in->shares > 0, poll_events(1));
    deliver(sender, peer, ep);
    CHECK_OK(weft_peer_abort(sender, peer));
    CHECK_OK(weft_close(sender));
    device_free(source);
    stand_in->holds_copies = false;
    CHECK(is_peer_error(await(receive)->status));
    for (size_t i = 0; i < MESSAGES; i++)
        finish(receives[i], WEFT_EVENT_RECV, WEFT_OK);
    buffer_check(&sink, 0, 0);
    buffer_free(&sink);
    buffer_free(&small);
}

static void what_cannot_be_mapped_is_staged(void)
{
    pass(IN_MANAGED, IN_DEVICE, LARGE);
    pass(IN_POOL, IN_DEVICE, LARGE);
    if (!stand_in)
        return;
    CHECK_COUNT(shares, 0);
    stand_in->refuses_sharing = true;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    CHECK(stand_in->shares == (me == 0) && stand_in->opens == 0);
    meet_polling();
    stand_in->refuses_sharing = false;
    stand_in->refuses_mapping = true;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    CHECK_COUNT(opens, me == 1);
    check_path(0, 4 * LARGE);
}

static void either_end_can_turn_ipc_off(void)
{
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    check_path(0, LARGE);
    CHECK_COUNT(shares, 0);
}

/* Otherwise the sender could name any address in the receiver as the source. */
static void a_share_longer_than_its_allocation_is_not_copied_from(void)
{
    if (!stand_in)
        return;
    stand_in->unmapped = me == 0 ? GIB : 0;
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    CHECK_COUNT(opens, me == 1);
    check_path(0, LARGE);
    UNTIL(stand_in->mappings == 0, poll_events(1));
}

/* A region that is not steady must be untouched after weft_deregister(), so it is never mapped. */
static void gets_map_only_steady_regions(void)
{
    for (long steady = 0; steady < 2; steady++) {
        struct buffer buffer =
            me == 0 ? buffer_new(IN_DEVICE, LARGE, 0)
                    : buffer_with(IN_DEVICE, LARGE,
                                  WEFT_ACCESS_GET | (steady ? WEFT_ACCESS_STEADY : 0), 1);
        const weft_key key = key_of_rank_1(&buffer);
        if (me == 0) {
            finish(get_into(&buffer, key), WEFT_EVENT_GET, WEFT_OK);
            CHECK_COUNT(between, steady * (long)LARGE);
        }
        buffer_check(&buffer, LARGE, 1);
        meet_polling();
        buffer_free(&buffer);
    }
}

const struct test_case ipc_cases[] = {
    CASE(handles_and_mappings_are_cached, 2),
    CASE(an_idle_mapping_is_closed, 2),
    CASE(a_new_allocation_at_an_old_address_is_mapped_anew, 2, 0, "detect_memory=on"),
    CASE(one_process_copies_without_opening_a_handle, 1),
    CASE(a_waiting_copy_does_not_read_what_its_process_has_freed, 1, 0, "peer_timeout=1s"),
    CASE(what_cannot_be_mapped_is_staged, 2),
    CASE(either_end_can_turn_ipc_off, 2, .only = {[1] = "cuda_ipc=off"}),
    CASE(gets_map_only_steady_regions, 2),
    CASE(a_share_longer_than_its_allocation_is_not_copied_from, 2),
    {0},
};
