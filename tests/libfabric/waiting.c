/* Waiting on descriptors, and event queues. */
#include "pair.h"

#include <poll.h>

static struct fi_context one;

static bool is_readable(struct fid *fid, int timeout)
{
    struct pollfd watched = {.events = POLLIN};
    OK(fi_control(fid, FI_GETWAIT, &watched.fd));
    return poll(&watched, 1, timeout) == 1;
}

/* Sleeps as fi_poll(3) says, until there is something to read. */
static void await_readable(struct fid *fid)
{
    int result;
    while ((result = fi_trywait(fabric, &fid, 1)) == 0)
        assert_true(is_readable(fid, PATIENCE_MS));
    REFUSES(result, FI_EAGAIN);
}

/* weft's own timers may wake it a few times. */
static void expect_rest(struct fid *fid)
{
    int wakes = 0;
    do
        OK(fi_trywait(fabric, &fid, 1));
    while (is_readable(fid, 0) && ++wakes < 1000);
    assert_true(wakes < 1000);
}

TEST(a_descriptor_wakes_for_a_message_and_then_rests)
{
    struct fi_cq_tagged_entry entry;
    REFUSES(fi_trywait(fabric, &(struct fid *){&b.cq->fid}, 1), FI_EINVAL);
    pair_reopen(hints_for(FI_MSG), FI_WAIT_FD);
    OK(fi_recv(b.ep, sink, LARGE, NULL, FI_ADDR_UNSPEC, &one));
    expect_rest(&b.cq->fid);
    OK(fi_send(a.ep, source, LARGE, NULL, b.address, &one));
    await_readable(&b.cq->fid);
    assert_int_equal(fi_cq_read(b.cq, &entry, 1), 1);
    assert_memory_equal(sink, source, LARGE);
    expect_rest(&b.cq->fid);
}

TEST(a_descriptor_wakes_for_what_another_objects_progress_completes)
{
    pair_reopen(hints_for(FI_MSG), FI_WAIT_FD);
    OK(fi_recv(b.ep, sink, 8, NULL, FI_ADDR_UNSPEC, &one));
    OK(fi_inject(a.ep, source, 8, b.address));
    await_readable(&b.messages->fid);
    assert_int_equal(fi_cntr_read(b.messages), 1);
    expect_rest(&b.messages->fid);
    assert_true(is_readable(&b.cq->fid, 0));
    expect(&b, &one, 0);
    assert_memory_equal(sink, source, 8);
    expect_rest(&b.cq->fid);
    OK(fi_cq_signal(b.cq));
    assert_true(is_readable(&b.cq->fid, 0));
}

/* The successor has the same name only if it took the weft endpoint over. */
TEST(an_endpoint_kept_for_btl_ofi_keeps_its_name_and_leaves_its_old_queue_quiet)
{
    char name[FI_NAME_MAX] = "", next_name[FI_NAME_MAX] = "";
    setenv("FI_WEFT_BTL_OFI", "1", 1);
    pair_reopen(hints_for(FI_MSG), FI_WAIT_FD);
    const struct side old = b;
    OK(fi_getname(&b.ep->fid, name, &(size_t){sizeof name}));
    OK(fi_close(&b.ep->fid));
    side_open(&b);
    unsetenv("FI_WEFT_BTL_OFI");
    OK(fi_getname(&b.ep->fid, next_name, &(size_t){sizeof next_name}));
    assert_memory_equal(name, next_name, sizeof name);

    OK(fi_recvv(b.ep, &(struct iovec){sink, 8}, NULL, 1, FI_ADDR_UNSPEC, &one));
    expect_rest(&b.cq->fid);
    OK(fi_inject(a.ep, source, 8, old.address));
    assert_true(is_readable(&b.cq->fid, PATIENCE_MS));
    assert_false(is_readable(&old.cq->fid, 0));
    assert_false(is_readable(&old.messages->fid, 0));
    expect(&b, &one, 0);
    assert_memory_equal(sink, source, 8);
    OK(fi_close(&old.cq->fid));
    OK(fi_close(&old.messages->fid));
    OK(fi_close(&old.one_sided->fid));
}

TEST(an_event_queue_gives_back_what_is_written)
{
    struct fid_eq *eq;
    uint32_t type = 0;
    OK(fi_eq_open(fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_FD}, &eq,
                  NULL));
    REFUSES(fi_eq_sread(eq, &type, sink, 9, 1, 0), FI_EAGAIN);
    assert_int_equal(fi_eq_write(eq, FI_AV_COMPLETE, source, 9, 0), 9);
    assert_true(is_readable(&eq->fid, 0));
    REFUSES(fi_eq_read(eq, &type, sink, 8, 0), FI_ETOOSMALL);
    assert_int_equal(fi_eq_read(eq, &type, sink, 9, FI_PEEK), 9);
    assert_int_equal(fi_eq_sread(eq, &type, sink + 9, 9, -1, 0), 9);
    assert_int_equal(type, FI_AV_COMPLETE);
    assert_memory_equal(sink + 9, source, 9);
    expect_rest(&eq->fid);
    OK(fi_close(&eq->fid));
}
