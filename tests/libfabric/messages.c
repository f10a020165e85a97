/* Tagged and untagged messages. */
#include "pair.h"

#include <unistd.h>

#include <pthread.h>

static struct fi_context one, two, three;

static ssize_t look(struct fi_context *context, uint64_t tag, size_t room, uint64_t flags)
{
    const struct iovec part = {sink, room};
    const struct fi_msg_tagged message = {&part, NULL, 1, a.address, tag, 0, context, 0};
    return fi_trecvmsg(b.ep, &message, flags | FI_COMPLETION);
}

static ssize_t send_between(const struct side *from, const struct side *to, size_t length,
                            uint64_t flags)
{
    const struct iovec part = {source, length};
    return fi_tsendmsg(from->ep,
                       &(struct fi_msg_tagged){&part, NULL, 1, to->address, 1, 0, &one, 0}, flags);
}

static ssize_t send_with(uint64_t flags)
{
    return send_between(&a, &b, 8, flags);
}

static ssize_t post_multi(uint8_t *buffer, size_t length, fi_addr_t from, void *context)
{
    const struct iovec part = {buffer, length};
    return fi_recvmsg(b.ep, &(struct fi_msg){&part, NULL, 1, from, context, 0},
                      FI_MULTI_RECV | FI_COMPLETION);
}

/* Messages arrive in order, so all that were sent before this one are there too. */
static void await_messages(void)
{
    OK(fi_tinject(a.ep, NULL, 0, b.address, 999));
    OK(fi_trecv(b.ep, NULL, 0, NULL, a.address, 999, 0, &three));
    expect(&b, &three, 0);
}

TEST(tagged_messages_carry_bytes_tag_and_data)
{
    const size_t lengths[] = {0, 1, 1025, LARGE};
    for (size_t i = 0; i < count_of(lengths); i++) {
        OK(fi_trecv(b.ep, sink, LARGE, NULL, FI_ADDR_UNSPEC, 0x100, 0xff, &two));
        OK(fi_tsenddata(a.ep, source, lengths[i], NULL, UINT64_MAX - i, b.address, 0x100 + i,
                        &one));
        const struct fi_cq_err_entry entry = expect(&b, &two, 0);
        assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        assert_int_equal(entry.len, lengths[i]);
        assert_int_equal(entry.tag, 0x100 + i);
        assert_int_equal(entry.data, UINT64_MAX - i);
        assert_memory_equal(sink, source, lengths[i]);
        assert_int_equal(expect(&a, &one, 0).flags, FI_TAGGED | FI_SEND);
    }
    assert_int_equal(fi_cntr_read(a.messages), count_of(lengths));
    assert_int_equal(fi_cntr_read(b.messages), count_of(lengths));
}

TEST(a_tag_of_all_ones_is_no_wildcard_and_untagged_messages_are_apart)
{
    OK(fi_trecv(b.ep, sink, 8, NULL, FI_ADDR_UNSPEC, UINT64_MAX, 0, &one));
    OK(fi_recv(b.ep, sink + 8, 8, NULL, FI_ADDR_UNSPEC, &two));
    OK(fi_tinject(a.ep, "tag zero", 8, b.address, 0));
    OK(fi_injectdata(a.ep, "untagged", 8, 7, b.address));
    OK(fi_tinject(a.ep, "all ones", 8, b.address, UINT64_MAX));
    assert_int_equal(expect(&b, &two, 0).flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
    assert_int_equal(expect(&b, &one, 0).flags, FI_TAGGED | FI_RECV);
    assert_memory_equal(sink, "all onesuntagged", 16);
}

TEST(lists_are_gathered_and_scattered)
{
    const struct iovec from[] = {{source, 5}, {NULL, 0}, {source + 5, 99995}};
    const struct iovec to[] = {{sink + 70000, 30000}, {sink, 70000}};
    OK(fi_recvv(b.ep, to, NULL, 2, a.address, &two));
    OK(fi_sendv(a.ep, from, NULL, 3, b.address, &one));
    assert_int_equal(expect(&b, &two, 0).len, 100000);
    assert_memory_equal(sink + 70000, source, 30000);
    assert_memory_equal(sink, source + 30000, 70000);
    expect(&a, &one, 0);
}

TEST(a_directed_receive_passes_over_other_senders)
{
    OK(fi_trecv(b.ep, sink, 4, NULL, a.address, 1, 0, &one));
    OK(fi_trecv(b.ep, sink + 4, 4, NULL, FI_ADDR_UNSPEC, 1, 0, &two));
    OK(fi_tinject(b.ep, "self", 4, b.address, 1));
    expect(&b, &two, 0);
    OK(fi_tinject(a.ep, "peer", 4, b.address, 1));
    expect(&b, &one, 0);
    assert_memory_equal(sink, "peerself", 8);
}

TEST(truncation_is_an_error_entry_with_an_explanation)
{
    OK(fi_trecv(b.ep, sink, 10, NULL, a.address, 1, 0, &two));
    OK(fi_tinject(a.ep, source, 25, b.address, 1));
    const struct fi_cq_err_entry entry = expect(&b, &two, FI_ETRUNC);
    assert_int_equal(entry.len, 10);
    assert_int_equal(entry.olen, 15);
    assert_memory_equal(sink, source, 10);
    assert_int_equal(sink[10], 0);
    assert_non_null(
        strstr(fi_cq_strerror(b.cq, entry.prov_errno, entry.err_data, NULL, 0), "25 bytes"));
    assert_int_equal(fi_cntr_readerr(b.messages), 1);
}

TEST(peek_leaves_claim_reserves_and_discard_drops)
{
    OK(look(&one, 1, 0, FI_PEEK));
    expect(&b, &one, FI_ENOMSG);
    for (size_t i = 0; i < 4; i++)
        OK(fi_tinjectdata(a.ep, source + i, 10 + i, i, b.address, 1));
    await_messages();
    OK(look(&one, 1, 0, FI_PEEK));
    assert_int_equal(expect(&b, &one, 0).len, 10);
    OK(look(&one, 1, 0, FI_PEEK | FI_CLAIM));
    assert_int_equal(expect(&b, &one, 0).len, 10);
    OK(look(&two, 1, 0, FI_PEEK | FI_DISCARD));
    assert_int_equal(expect(&b, &two, 0).len, 11);
    OK(look(&two, 1, 0, FI_PEEK | FI_CLAIM));
    assert_int_equal(expect(&b, &two, 0).data, 2);
    OK(look(&two, 1, 0, FI_CLAIM | FI_DISCARD));
    expect(&b, &two, 0);
    OK(look(&two, 1, 99, 0));
    assert_int_equal(expect(&b, &two, 0).len, 13);
    OK(look(&one, 1, 99, FI_CLAIM));
    assert_int_equal(expect(&b, &one, 0).len, 10);
    assert_memory_equal(sink, source, 10);
    REFUSES(look(&one, 1, 99, FI_CLAIM), FI_EINVAL);
}

TEST(a_canceled_receive_takes_no_message)
{
    OK(fi_trecv(b.ep, sink, 8, NULL, a.address, 1, 0, &one));
    OK(fi_trecv(b.ep, sink + 8, 8, NULL, a.address, 1, 0, &two));
    OK(fi_cancel(&b.ep->fid, &one));
    expect(&b, &one, FI_ECANCELED);
    REFUSES(fi_cancel(&b.ep->fid, &one), FI_ENOENT);
    OK(fi_tinject(a.ep, source, 8, b.address, 1));
    expect(&b, &two, 0);
    assert_memory_equal(sink + 8, source, 8);
    assert_int_equal(sink[0], 0);
}

TEST(a_receive_that_is_canceled_too_late_has_its_data_on_return)
{
    OK(send_between(&a, &b, LARGE, FI_MATCH_COMPLETE));
    await_messages();
    OK(look(&two, 1, LARGE, 0));
    OK(fi_cancel(&b.ep->fid, &two));
    assert_memory_equal(sink, source, LARGE);
    expect(&b, &two, 0);
}

TEST(the_entry_of_a_canceled_receive_is_read_first)
{
    for (uint64_t i = 0; i < 2; i++) {
        OK(fi_trecv(b.ep, sink + 8 * i, 4 + 4 * i, NULL, a.address, i, 0, i ? &one : &two));
        OK(fi_tinject(a.ep, source, 8, b.address, i));
    }
    OK(fi_trecv(b.ep, sink + 16, 8, NULL, a.address, 2, 0, &three));
    for (int i = 0; i < PATIENCE_MS && fi_cntr_read(b.messages) == 0; i++) {
        fi_cq_read(a.cq, NULL, 0);
        usleep(1000);
    }
    REFUSES(fi_cancel(&b.ep->fid, &one), FI_ENOENT);
    expect(&b, &one, 0);
    assert_memory_equal(sink + 8, source, 8);
    OK(fi_cancel(&b.ep->fid, &three));
    expect(&b, &three, FI_ECANCELED);
    expect(&b, &two, FI_ETRUNC);
}

TEST(a_receive_outlasts_its_peers_goodbye_until_canceled)
{
    await_messages();
    OK(fi_trecv(b.ep, sink, 8, NULL, a.address, 1, 0, &one));
    side_close(&a);
    expect_nothing(&b);
    OK(look(&two, 1, 0, FI_PEEK));
    expect(&b, &two, FI_ENOMSG);
    OK(fi_cancel(&b.ep->fid, &one));
    expect(&b, &one, FI_ECANCELED);
}

TEST(multi_receive_packs_messages_and_releases_each_buffer_in_turn)
{
    const size_t least = 100;
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    OK(post_multi(sink, 350, FI_ADDR_UNSPEC, &one));
    OK(post_multi(sink + 300, 350, FI_ADDR_UNSPEC, &two));
    OK(fi_recv(b.ep, sink + 600, 100, NULL, FI_ADDR_UNSPEC, &three));
    for (size_t i = 0; i < 7; i++)
        OK(fi_inject(a.ep, source + 100 * i, 100, b.address));
    for (size_t i = 0; i < 6; i++) {
        const struct fi_cq_err_entry entry = expect(&b, i < 3 ? &one : &two, 0);
        assert_ptr_equal(entry.buf, sink + 100 * i);
        assert_int_equal(entry.flags, FI_MSG | FI_RECV | (i % 3 == 2 ? FI_MULTI_RECV : 0));
    }
    expect(&b, &three, 0);
    assert_memory_equal(sink, source, 700);
}

TEST(multi_receive_buffers_can_be_canceled_but_not_directed)
{
    REFUSES(post_multi(sink, 500, a.address, &one), FI_EOPNOTSUPP);
    OK(post_multi(sink, 500, FI_ADDR_UNSPEC, &one));
    OK(post_multi(sink + 500, 500, FI_ADDR_UNSPEC, &two));
    OK(fi_cancel(&b.ep->fid, &two));
    assert_true(expect(&b, &two, FI_ECANCELED).flags & FI_MULTI_RECV);
    OK(fi_cancel(&b.ep->fid, &one));
    assert_true(expect(&b, &one, FI_ECANCELED).flags & FI_MULTI_RECV);
}

TEST(injects_are_copied_keep_their_order_and_survive_closing)
{
    enum { COUNT = 3000 };
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t words[256] = {i};
        OK(fi_tinject(a.ep, words, i % 2 ? sizeof words : sizeof i, b.address, 1));
    }
    REFUSES(fi_tinject(a.ep, source, info->tx_attr->inject_size + 1, b.address, 1), FI_EMSGSIZE);
    side_close(&a);
    for (uint32_t i = 0; i < COUNT; i++) {
        OK(fi_trecv(b.ep, sink, 1024, NULL, FI_ADDR_UNSPEC, 1, 0, &one));
        assert_int_equal(expect(&b, &one, 0).len, i % 2 ? 1024 : sizeof i);
        assert_memory_equal(sink, &i, sizeof i);
    }
}

TEST(endpoints_with_unreceived_messages_close_one_after_the_other)
{
    OK(send_between(&a, &b, LARGE, FI_MATCH_COMPLETE));
    OK(send_between(&b, &a, LARGE, FI_MATCH_COMPLETE));
    await_messages();
    capture_start();
    side_close(&a);
    expect(&b, &one, FI_ESHUTDOWN);
    OK(look(&two, 1, LARGE, 0));
    expect(&b, &two, 0);
    capture_end();
    assert_memory_equal(sink, source, LARGE);
}

TEST(injects_that_nobody_receives_are_pushed_back)
{
    size_t sent = 0;
    ssize_t result = 0;
    for (; sent < 1000000 && result == 0; sent += result == 0)
        result = fi_tinject(a.ep, source, 1024, b.address, 1);
    REFUSES(result, FI_EAGAIN);
    for (size_t i = 0; i < sent; i++)
        OK(look(&one, 1, 1024, 0));
    OK(fi_cntr_wait(b.messages, sent, PATIENCE_MS));
    OK(fi_cntr_wait(a.messages, sent, PATIENCE_MS));
    OK(fi_tinject(a.ep, source, 1024, b.address, 1));
    assert_memory_equal(sink, source, 1024);
}

TEST(a_selective_send_is_only_counted)
{
    OK(send_with(0));
    OK(fi_cntr_wait(a.messages, 1, PATIENCE_MS));
    expect_nothing(&a);
    REFUSES(send_with(FI_FENCE), FI_EBADFLAGS);
}

TEST(match_completion_waits_for_the_receive)
{
    OK(send_with(FI_MATCH_COMPLETE | FI_COMPLETION));
    await_messages();
    expect_nothing(&a);
    OK(look(&two, 1, 8, 0));
    expect(&a, &one, 0);
    expect(&b, &two, 0);
    assert_memory_equal(sink, source, 8);
}

TEST(peers_that_wait_for_their_sends_before_they_receive_do_not_hang)
{
    const uint64_t levels[] = {0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    const size_t lengths[] = {0, 8, 20000, LARGE};
    struct side *const sides[] = {&a, &b};
    for (size_t i = 0; i < count_of(levels) * count_of(lengths); i++) {
        const struct iovec part = {source, lengths[i / count_of(levels)]};
        for (size_t from = 0; from < 2; from++)
            OK(fi_sendmsg(sides[from]->ep,
                          &(struct fi_msg){&part, NULL, 1, sides[!from]->address, &one, 0},
                          levels[i % count_of(levels)] | FI_COMPLETION));
        expect(&a, &one, 0);
        expect(&b, &one, 0);
        for (size_t to = 0; to < 2; to++) {
            memset(sink, 0, LARGE);
            OK(fi_recv(sides[to]->ep, sink, LARGE, NULL, FI_ADDR_UNSPEC, &two));
            assert_int_equal(expect(sides[to], &two, 0).len, part.iov_len);
            assert_memory_equal(sink, source, part.iov_len);
        }
    }
}

static void reopen_asking_for_delivery(void)
{
    struct fi_info *const hints = hints_for(FI_TAGGED);
    hints->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
    pair_reopen(hints, FI_WAIT_UNSPEC);
}

TEST(a_default_level_is_kept_unless_the_environment_lowers_it)
{
    reopen_asking_for_delivery();
    assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    setenv("FI_WEFT_INJECT_COMPLETE", "1", 1);
    reopen_asking_for_delivery();
    unsetenv("FI_WEFT_INJECT_COMPLETE");
    assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION | FI_INJECT_COMPLETE);
}

enum { THREADS = 4, EACH = 500 };

static void *exchange(void *argument)
{
    const size_t first = (size_t)((uint8_t *)argument - sink);
    for (size_t i = first; i < first + EACH; i++) {
        fi_trecv(b.ep, sink + i, 1, NULL, a.address, first, 0, NULL);
        fi_tsend(a.ep, source + i, 1, NULL, b.address, first, NULL);
        fi_cntr_read(b.messages);
    }
    return NULL;
}

TEST(threads_share_endpoints)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, exchange, sink + i * EACH));
    for (size_t i = 0; i < THREADS * EACH; i++)
        expect(&b, NULL, 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_memory_equal(sink, source, THREADS * EACH);
}
