/* Messages, puts and gets with GPU memory at either end or both. */
#include "buffer.h"

static const enum memory ends[][2] = {
    {IN_DEVICE, IN_DEVICE}, {IN_DEVICE, IN_HOST}, {IN_HOST, IN_DEVICE}};

static void messages_cross_between_all_kinds_of_memory(void)
{
    const size_t eager = size_setting(ep, "eager_limit");
    const size_t lengths[] = {0, 1, eager, eager + 1, 300 * KIB, LARGE};
    for (size_t end = 0; end < COUNT(ends); end++)
        for (size_t i = 0; i < COUNT(lengths); i++)
            pass(ends[end][0], ends[end][1], lengths[i]);
    pass(IN_MANAGED, IN_POOL, LARGE);
    pass(IN_POOL, IN_MANAGED, LARGE);
    CHECK_COUNT(waits, 0);
}

static void messages_to_oneself_do_too(void)
{
    messages_cross_between_all_kinds_of_memory();
}

/* Far more are in flight than there are pinned buffers. */
static void the_smallest_ring_carries_many_messages_both_ways(void)
{
    enum { MESSAGES = 48 };
    struct buffer sources[MESSAGES], sinks[MESSAGES];
    struct op *sends[MESSAGES], *receives[MESSAGES];
    for (size_t i = 0; i < MESSAGES; i++) {
        const size_t length = i % 3 ? SMALL + i : 70 * KIB + i;
        sources[i] = buffer_with(i % 2 ? IN_DEVICE : IN_HOST, length, 0, i);
        sinks[i] = buffer_new(IN_DEVICE, length, 0);
        receives[i] = receive_into(&sinks[i], i);
    }
    meet_polling();
    for (size_t i = 0; i < MESSAGES; i++)
        sends[i] = send_from(&sources[i], i);
    for (size_t i = 0; i < MESSAGES; i++) {
        finish(receives[i], WEFT_EVENT_RECV, WEFT_OK);
        finish(sends[i], WEFT_EVENT_SEND, WEFT_OK);
        buffer_check(&sinks[i], sinks[i].length, i);
        buffer_free(&sources[i]);
        buffer_free(&sinks[i]);
    }
}

/* The last message is buffered at the receiver, and the others are too or come eagerly. */
static void small_and_early_sends_need_no_receive(void)
{
    static const size_t lengths[] = {SMALL, SMALL, LARGE};
    for (size_t i = 0; me == 0 && i < COUNT(lengths); i++) {
        struct buffer source = buffer_with(i ? IN_DEVICE : IN_HOST, lengths[i], 0, i);
        source.options.flags = lengths[i] == LARGE ? WEFT_EARLY : 0;
        finish(send_from(&source, i), WEFT_EVENT_SEND, WEFT_OK);
        buffer_free(&source);
    }
    meet_polling();
    for (size_t i = 0; me == 1 && i < COUNT(lengths); i++) {
        struct buffer sink = buffer_new(IN_DEVICE, lengths[i] + 1, 0);
        CHECK_EQ(finish(receive_into(&sink, i), WEFT_EVENT_RECV, WEFT_OK)->length, lengths[i]);
        buffer_check(&sink, lengths[i], i);
        buffer_free(&sink);
    }
}

static void truncation_fills_a_gpu_buffer_and_no_more(void)
{
    for (size_t i = 0; i < 4; i++) {
        const size_t length = i % 2 ? SMALL : LARGE;
        struct buffer buffer = me == 0 ? buffer_with(i < 2 ? IN_HOST : IN_DEVICE, length, 0, i)
                                       : buffer_new(IN_DEVICE, length / 2, 0);
        if (me == 0) {
            finish(send_from(&buffer, i), WEFT_EVENT_SEND, WEFT_OK);
        } else {
            const weft_event *const event =
                finish(receive_into(&buffer, i), WEFT_EVENT_RECV, WEFT_ERR_TRUNCATED);
            CHECK(event->length == length / 2 && event->full_length == length);
            buffer_check(&buffer, length / 2, i);
        }
        buffer_free(&buffer);
    }
}

/* Every fifth part is in host memory, and the two ends cut the message differently. */
static void gather_lists_may_mix_host_and_gpu_memory(void)
{
    struct iovec parts[WEFT_GATHER_MAX];
    const size_t count = me == 0 ? WEFT_GATHER_MAX : 7, step = LARGE / count;
    struct buffer on_gpu =
        me == 0 ? buffer_with(IN_DEVICE, LARGE, 0, 1) : buffer_new(IN_DEVICE, LARGE, 0);
    uint8_t *const on_host = me == 0 ? pattern_new(LARGE, 1) : blank_new(LARGE);
    struct op *const op = op_new();
    for (size_t i = 0; i < count; i++)
        parts[i] = (struct iovec){(i % 5 ? on_gpu.at : on_host) + i * step,
                                  i + 1 < count ? step : LARGE - i * step};
    CHECK_OK(
        (me == 0 ? weft_isendv : weft_irecvv)(ep, other, 0, 1, parts, count, &on_gpu.options, op));
    CHECK_EQ(finish(op, me == 0 ? WEFT_EVENT_SEND : WEFT_EVENT_RECV, WEFT_OK)->length, LARGE);
    for (size_t i = 0; me == 1 && i < count; i += 5)
        device_copy(on_gpu.at + i * step, parts[i].iov_base, parts[i].iov_len);
    buffer_check(&on_gpu, LARGE, 1);
    buffer_free(&on_gpu);
    free(on_host);
}

static void check_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK_EQ(message->tag, (*(uint64_t *)message->context)++);
    CHECK_EQ(message->length, message->tag % 2 ? LARGE : SMALL);
    pattern_check(data, message->length, message->tag);
}

static void active_messages_leave_gpu_memory_in_order(void)
{
    uint64_t handled = 0;
    CHECK_OK(weft_set_handler(ep, 0, check_active, &handled));
    exchange_with(other);
    for (uint64_t tag = 0; me == 0 && tag < 4; tag++) {
        struct buffer source = buffer_with(IN_DEVICE, tag % 2 ? LARGE : SMALL, 0, tag);
        const struct iovec part = {source.at, source.length};
        struct op *const op = tag < 2 ? op_new() : NULL;
        source.options.flags = WEFT_TRY;
        CHECK_EQ(weft_send_active(ep, 1, 0, tag, &part, 1, &source.options, NULL), 0);
        source.options.flags = op ? 0 : WEFT_QUIET;
        CHECK_OK(weft_send_active(ep, 1, 0, tag, &part, 1, &source.options, op));
        if (op)
            finish(op, WEFT_EVENT_SEND, WEFT_OK);
        buffer_free(&source);
    }
    UNTIL(me == 0 || handled == 4, poll_events(patience_ms()));
}

/* The first put may bring a remote key, which the get and the second put then use. */
static void put_and_get(enum memory local, enum memory remote, size_t length)
{
    struct buffer buffer = buffer_new(me == 0 ? local : remote, length, WEFT_ACCESS_ALL);
    const weft_key key = key_of_rank_1(&buffer);
    for (uint64_t seed = 0; seed < 2; seed++) {
        if (me == 0) {
            struct buffer source = buffer_with(local, length, 0, seed);
            source.options.flags = seed ? 0 : WEFT_NOTIFY;
            finish(put_from(&source, key), WEFT_EVENT_PUT, WEFT_OK);
            buffer_free(&source);
            finish(get_into(&buffer, key), WEFT_EVENT_GET, WEFT_OK);
        }
        if (me == 1 && seed == 0)
            CHECK_EQ(take_event(WEFT_EVENT_NOTICE, 0).length, length);
        else if (seed == 1)
            meet_polling();
        buffer_check(&buffer, length, seed);
        meet_polling();
    }
    buffer_free(&buffer);
}

static void puts_and_gets_reach_all_kinds_of_memory(void)
{
    static const size_t lengths[] = {SMALL, 4 * KIB, 4 * KIB + 1, LARGE};
    for (size_t end = 0; end < COUNT(ends); end++)
        for (size_t i = 0; i < COUNT(lengths); i++)
            put_and_get(ends[end][0], ends[end][1], lengths[i]);
    CHECK_COUNT(waits, 0);
}

static void a_flush_covers_quiet_puts_and_gets(void)
{
    struct buffer region = me == 1 ? buffer_new(IN_DEVICE, SMALL, WEFT_ACCESS_ALL)
                                   : buffer_with(IN_DEVICE, SMALL, 0, 5);
    const weft_key key = key_of_rank_1(&region);
    if (me == 0) {
        struct buffer sink = buffer_new(IN_DEVICE, SMALL, 0);
        region.options.flags = sink.options.flags = WEFT_QUIET;
        CHECK_OK(weft_put(ep, 1, key, 0, region.at, SMALL, &region.options, NULL));
        CHECK_OK(weft_flush(ep, 1));
        CHECK_OK(weft_get(ep, 1, key, 0, sink.at, SMALL, &sink.options, NULL));
        CHECK_OK(weft_flush(ep, 1));
        buffer_check(&sink, SMALL, 5);
        buffer_free(&sink);
    }
    meet_polling();
    buffer_free(&region);
}

static void atomics_are_refused_by_name(void)
{
    struct buffer region = buffer_new(IN_DEVICE, SMALL, WEFT_ACCESS_ALL);
    const weft_key key = key_of_rank_1(&region);
    if (me == 0) {
        struct op *const op = op_new();
        const size_t aligned = -(uintptr_t)region.at % sizeof(uint64_t);
        CHECK_OK(weft_atomic(ep, 1, key, aligned, WEFT_ADD64, 1, 0, NULL, NULL, op));
        finish(op, WEFT_EVENT_ATOMIC, WEFT_ERR_UNSUPPORTED);
        CHECK_TEXT(op->error, "GPU memory, which takes no atomics");
        CHECK_ERROR(weft_atomic(ep, 1, key, aligned, WEFT_ADD64, 1, 0,
                                (uint64_t *)(void *)(region.at + aligned), &region.options, NULL),
                    WEFT_ERR_UNSUPPORTED, "GPU memory");
    }
    meet_polling();
    buffer_check(&region, 0, 0);
    buffer_free(&region);
}

static void wrong_memory_and_wrong_regions_are_refused(void)
{
    const weft_memory cuda_memory = {sizeof cuda_memory, WEFT_MEMORY_CUDA};
    struct buffer one = buffer_new(IN_DEVICE, SMALL, 0), host = buffer_new(IN_HOST, SMALL, 0);
    weft_key key;
    CHECK_ERROR(weft_register(ep, host.at, SMALL, 0, &cuda_memory, &key), WEFT_ERR_ARGUMENT,
                "WEFT_MEMORY_HOST");
    CHECK_ERROR(weft_register(ep, one.at, GIB, 0, &cuda_memory, &key), WEFT_ERR_ARGUMENT,
                "its allocation ends");
    CHECK_ERROR(weft_isend(ep, 0, 0, 0, one.at, SMALL + 1, &one.options, NULL), WEFT_ERR_ARGUMENT,
                "not within the region");
    CHECK_ERROR(weft_irecv(ep, 0, 0, 0, one.at, SMALL, &host.options, NULL), WEFT_ERR_ARGUMENT,
                "not within the region");
    buffer_free(&one);
    buffer_free(&host);
    pass(IN_DEVICE, IN_DEVICE, SMALL);
}

/* Rank 0 has a context of its own, and rank 1 has none. */
static void the_current_context_is_left_as_it_was(void)
{
    const weft_memory cuda_memory = {sizeof cuda_memory, WEFT_MEMORY_CUDA};
    CUcontext own = NULL, current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    struct buffer buffer = buffer_with(IN_DEVICE, LARGE, 0, me);
    if (me == 0) {
        struct buffer moved = buffer;
        CUdeviceptr address;
        CHECK_CUDA(cuCtxCreate(&own, 0, device_of_rank()));
        CHECK_CUDA(cuMemAlloc(&address, LARGE));
        moved.at = (uint8_t *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
        device_copy(moved.at, buffer.at, LARGE);
        CHECK_OK(weft_register(ep, moved.at, LARGE, 0, &cuda_memory, &moved.options.region));
        finish(send_from(&moved, 0), WEFT_EVENT_SEND, WEFT_OK);
    } else {
        finish(receive_into(&buffer, 0), WEFT_EVENT_RECV, WEFT_OK);
    }
    buffer_check(&buffer, LARGE, 0);
    buffer_free(&buffer);
    meet_polling();
    close_early();
    CHECK_CUDA(cuCtxGetCurrent(&current));
    CHECK_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(current == own && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_COUNT(objects, 1); /* the test's own retain */
    CHECK_COUNT(mappings, 0);
}

/* The target makes no call, so its progress thread drives the GPU. */
static void a_computing_rank_serves_its_gpu_region(void)
{
    struct buffer buffer = me == 0 ? buffer_with(IN_DEVICE, LARGE, 0, 9)
                                   : buffer_new(IN_DEVICE, LARGE, WEFT_ACCESS_PUT);
    const weft_key key = key_of_rank_1(&buffer);
    if (me == 0)
        finish(put_from(&buffer, key), WEFT_EVENT_PUT, WEFT_OK);
    meet();
    buffer_check(&buffer, LARGE, 9);
    buffer_free(&buffer);
}

/* Blocking calls have no options. */
static void detected_memory_needs_no_region(void)
{
    struct buffer buffer =
        me == 0 ? buffer_with(IN_DEVICE, LARGE, 0, 3) : buffer_new(IN_DEVICE, LARGE, 0);
    CHECK_OK(me == 0 ? weft_send(ep, 1, 0, 0, buffer.at, LARGE)
                     : weft_recv(ep, 0, 0, 0, buffer.at, LARGE, NULL));
    buffer_check(&buffer, LARGE, 3);
    buffer_free(&buffer);
    exchange_with(other);
}

const struct test_case transfer_cases[] = {
    CASE(messages_cross_between_all_kinds_of_memory, 2),
    CASE(messages_to_oneself_do_too, 1),
    CASE(the_smallest_ring_carries_many_messages_both_ways, 2, 0,
         "pinned_memory=64KiB cuda_ipc=off"),
    CASE(small_and_early_sends_need_no_receive, 2),
    CASE(truncation_fills_a_gpu_buffer_and_no_more, 2),
    CASE(gather_lists_may_mix_host_and_gpu_memory, 2),
    CASE(active_messages_leave_gpu_memory_in_order, 2),
    CASE(puts_and_gets_reach_all_kinds_of_memory, 2),
    CASE(a_flush_covers_quiet_puts_and_gets, 2),
    CASE(atomics_are_refused_by_name, 2),
    CASE(wrong_memory_and_wrong_regions_are_refused, 1),
    CASE(the_current_context_is_left_as_it_was, 2),
    CASE(a_computing_rank_serves_its_gpu_region, 2),
    CASE(detected_memory_needs_no_region, 2, 0, "detect_memory=on"),
    {0},
};

/* The other cases run with resets too. This one shows that they hit. */
static void transfers_resume_where_their_links_were_reset(void)
{
    pass(IN_DEVICE, IN_DEVICE, 8 * LARGE);
    put_and_get(IN_DEVICE, IN_DEVICE, 2 * LARGE);
    CHECK_LE(5, report_of(ep, other).epoch);
}

const struct test_case reset_cases[] = {
    CASE(transfers_resume_where_their_links_were_reset, 2),
    {0},
};
