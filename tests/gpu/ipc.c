/* Copies between GPU buffers on one host. On a real card, only the bytes are checked. */
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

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

/* Nothing would tell weft when to close a mapping. */
static void a_buffer_with_no_region_is_staged(void)
{
    uint8_t *const bytes = me == 0 ? pattern_new(LARGE, 1) : blank_new(LARGE);
    uint8_t *const on_gpu = device_allocate(IN_DEVICE, LARGE);
    device_copy(on_gpu, bytes, LARGE);
    CHECK_OK(me == 0 ? weft_send(ep, 1, 0, 0, on_gpu, LARGE)
                     : weft_recv(ep, 0, 0, 0, on_gpu, LARGE, NULL));
    device_copy(bytes, on_gpu, LARGE);
    pattern_check(bytes, LARGE, 1);
    device_free(on_gpu);
    free(bytes);
    check_path(0, LARGE);
    CHECK_COUNT(opens, 0);
}

/* Rank 0 has returned from a call that hands its memory back. */
static void check_unmapped(void)
{
    meet();
    CHECK_COUNT(mappings, 0);
    check_path(LARGE, 0);
}

/* A kernel keeps rank 1 from closing its mapping for a while, and rank 0 must not return sooner. */
static void check_waits(void (*hand_back)(struct buffer *buffer))
{
    struct buffer source = repeat(1);
    if (stand_in)
        stand_in->runs_kernel = me == 1;
    meet_polling();
    if (me == 0) {
        hand_back(&source);
        const int64_t returned = now_ms();
        CHECK_LE((int64_t)hear_number(1), returned);
    } else {
        UNTIL(!stand_in || stand_in->waiting > 0 || stand_in->mappings == 0, sleep_ms(1));
        sleep_ms(20);
        tell_number(0, stand_in && stand_in->waiting > 0 ? (uint64_t)now_ms() : 0);
        if (stand_in)
            stand_in->runs_kernel = false;
    }
    check_unmapped();
    source.key = me == 0 ? 0 : source.key;
    buffer_free(&source);
}

static void by_deregistering(struct buffer *buffer)
{
    CHECK_OK(weft_deregister(ep, buffer->key));
}

static void by_closing(struct buffer *buffer)
{
    (void)buffer;
    close_early();
}

static void deregistering_waits_until_the_mapping_is_closed(void)
{
    check_waits(by_deregistering);
}

static void closing_waits_until_the_mapping_is_closed(void)
{
    check_waits(by_closing);
}

static void a_receiver_that_leaves_closes_its_mappings_first(void)
{
    struct buffer source = repeat(1);
    meet_polling();
    if (me == 1) {
        check_path(LARGE, 0);
        CHECK_OK(weft_peer_remove(ep, 0));
    } else {
        take_event(WEFT_EVENT_PEER_LEFT, 1);
    }
    meet();
    CHECK_COUNT(mappings, 0);
    buffer_free(&source);
    /* The harness would ask for the counts of the removed peer. */
    CHECK_OK(weft_close(ep));
    ep = NULL;
}

/* With keeper=off, rank 1 answers nothing while it waits in meet(). */
static void deregistering_gives_up_on_a_peer_that_does_not_answer(void)
{
    struct buffer source = repeat(1);
    meet_polling();
    meet();
    if (me == 0) {
        CHECK_STATUS(weft_deregister(ep, source.key), WEFT_ERR_TIMEOUT);
        CHECK_TEXT(weft_last_error(), "has not closed its mapping");
        CHECK_STATUS(weft_deregister(ep, source.key), WEFT_ERR_KEY);
        source.key = 0;
    }
    meet();
    UNTIL(!stand_in || stand_in->mappings == 0, poll_events(1));
    meet_polling();
    buffer_free(&source);
}

static void closing_reports_a_mapping_that_stays_open(void)
{
    struct buffer source = repeat(1);
    meet_polling();
    meet();
    if (me == 0) {
        CHECK_STATUS(weft_close(ep), WEFT_ERR_TIMEOUT);
        CHECK_TEXT(weft_last_error(), "has not closed its mapping");
        ep = NULL;
        source.key = 0;
    }
    meet();
    UNTIL(me == 0 || !stand_in || stand_in->mappings == 0, poll_events(1));
    meet();
    buffer_free(&source);
}

static void only_the_last_region_of_an_allocation_waits(void)
{
    weft_memory kind = WEFT_MEMORY_INIT;
    weft_key key;
    kind.kind = WEFT_MEMORY_CUDA;
    struct buffer source = repeat(1);
    CHECK_OK(weft_register(ep, source.at, SMALL, 0, &kind, &key));
    meet_polling();
    meet();
    CHECK_OK(weft_deregister(ep, source.key));
    meet();
    CHECK_OK(weft_deregister(ep, key));
    if (me == 1)
        hear_polling(0);
    else
        tell(1, "deregistered");
    check_unmapped();
    source.key = 0;
    buffer_free(&source);
}

static void deregistering_does_not_wait_for_a_dead_peer(void)
{
    struct buffer source = repeat(1);
    check_path(LARGE, 0);
    meet_polling();
    if (me == 1)
        die();
    await_death(1);
    buffer_free(&source);
    take_event(WEFT_EVENT_PEER_LOST, 1);
}

/* The kernel then lets no peer read this process, as between two containers. Rank 1 drops its
 * capabilities, which only the calling thread loses, so it has no progress thread. */
static void a_peer_that_cannot_read_the_process_gets_no_handle(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};
    exchange_with(other);
    CHECK_TEXT(report_of(ep, other).path, "single copy");
    CHECK_EQ(me == 0 ? prctl(PR_SET_DUMPABLE, 0) : syscall(SYS_capset, &header, rights), 0);
    meet_polling();
    pass(IN_DEVICE, IN_DEVICE, LARGE);
    check_path(0, LARGE);
    CHECK_COUNT(opens, 0);
    meet_polling();
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
}

static void a_new_allocation_at_an_old_address_is_mapped_anew(void)
{
    for (int i = 0; i < 3; i++)
        pass(IN_DEVICE, IN_DEVICE, LARGE);
    check_path(3 * LARGE, 0);
    CHECK_COUNT(opens, me == 1 ? 3 : 0);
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
    weft_key key;
    CHECK_OK(weft_register(sender, source, LARGE, 0, NULL, &key));
    CHECK_OK(weft_isend(sender, peer, 1, 1, source, LARGE, OPTIONS(.region = key), NULL));
    UNTIL(stand_in->shares > 0, poll_events(1));
    deliver(sender, peer, ep);
    deliver(sender, peer, ep); /* the share has been read by now */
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
    CASE(a_buffer_with_no_region_is_staged, 2, 0, "detect_memory=on"),
    CASE(deregistering_waits_until_the_mapping_is_closed, 2),
    CASE(closing_waits_until_the_mapping_is_closed, 2),
    CASE(a_receiver_that_leaves_closes_its_mappings_first, 2),
    CASE(deregistering_gives_up_on_a_peer_that_does_not_answer, 2,
         .only = {"peer_timeout=1s", "keeper=off"}),
    CASE(closing_reports_a_mapping_that_stays_open, 2,
         .only = {"close_timeout=10ms", "keeper=off"}),
    CASE(only_the_last_region_of_an_allocation_waits, 2, .only = {[1] = "keeper=off"}),
    CASE(deregistering_does_not_wait_for_a_dead_peer, 2, CASE_MORTAL),
    CASE(a_peer_that_cannot_read_the_process_gets_no_handle, 2, .only = {[1] = "keeper=off"}),
    CASE(a_new_allocation_at_an_old_address_is_mapped_anew, 2),
    CASE(one_process_copies_without_opening_a_handle, 1),
    CASE(a_waiting_copy_does_not_read_what_its_process_has_freed, 1, 0, "peer_timeout=1s"),
    CASE(what_cannot_be_mapped_is_staged, 2),
    CASE(either_end_can_turn_ipc_off, 2, .only = {[1] = "cuda_ipc=off"}),
    CASE(gets_map_only_steady_regions, 2),
    CASE(a_share_longer_than_its_allocation_is_not_copied_from, 2),
    {0},
};
