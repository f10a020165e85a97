/* Hints, the life of objects, failures, and what the provider does not offer. */
#include "pair.h"

#include <rdma/fi_collective.h>

static struct fi_context one;

/* The capabilities on offer, or 0. Frees the hints. */
static uint64_t offered(struct fi_info *hints)
{
    struct fi_info *found = NULL;
    const int result = fi_getinfo(API, NULL, NULL, 0, hints, &found);
    const uint64_t caps = found ? found->caps : 0;
    assert_int_equal(result, found ? 0 : -FI_ENODATA);
    fi_freeinfo(found);
    fi_freeinfo(hints);
    return caps;
}

/* libfabric's log must name the field, what was wanted and what is offered. */
#define REFUSES_HINT(field, value, logged)                                                         \
    do {                                                                                           \
        struct fi_info *const hints = hints_for(FI_MSG | FI_RMA);                                  \
        hints->field = (value);                                                                    \
        capture_start();                                                                           \
        assert_int_equal(offered(hints), 0);                                                       \
        assert_non_null(strstr(capture_end(), "declined " #field ": wanted " logged));             \
    } while (0)

TEST(only_what_is_asked_for_and_implemented_is_offered)
{
    const uint64_t missing[] = {FI_HMEM,   FI_COLLECTIVE, FI_MULTICAST, FI_TRIGGER,     FI_FENCE,
                                FI_SOURCE, FI_RMA_EVENT,  FI_SHARED_AV, FI_NAMED_RX_CTX};
    assert_int_equal(offered(hints_for(FI_TAGGED | FI_SEND)),
                     FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM);
    for (size_t i = 0; i < count_of(missing); i++)
        assert_int_equal(offered(hints_for(FI_MSG | missing[i])), 0);
}

TEST(a_declined_hint_is_logged)
{
    REFUSES_HINT(caps, FI_MSG | FI_FENCE, "[FI_FENCE]");
    REFUSES_HINT(ep_attr->type, FI_EP_MSG, "FI_EP_MSG, offered FI_EP_RDM");
    REFUSES_HINT(ep_attr->type, FI_EP_DGRAM, "FI_EP_DGRAM");
    REFUSES_HINT(addr_format, FI_SOCKADDR_IB, "FI_SOCKADDR_IB");
    REFUSES_HINT(tx_attr->msg_order, FI_ORDER_WAW, "[FI_ORDER_WAW]");
    REFUSES_HINT(tx_attr->inject_size, 1025, "1025, offered at most 1024");
    REFUSES_HINT(domain_attr->mr_mode, FI_MR_PROV_KEY, "FI_MR_PROV_KEY, offered");
    REFUSES_HINT(domain_attr->data_progress, FI_PROGRESS_AUTO, "FI_PROGRESS_AUTO");
}

TEST(what_is_missing_has_libfabrics_error_codes)
{
    struct fid_ep *ep;
    struct fid_pep *passive;
    struct fid_stx *shared;
    struct fid_cq *cq;
    struct fid_av *named;
    size_t size = 1;
    REFUSES(fi_passive_ep(fabric, info, &passive, NULL), FI_ENOSYS);
    REFUSES(fi_scalable_ep(domain, info, &ep, NULL), FI_ENOSYS);
    REFUSES(fi_srx_context(domain, info->rx_attr, &ep, NULL), FI_ENOSYS);
    REFUSES(fi_stx_context(domain, info->tx_attr, &shared, NULL), FI_ENOSYS);
    REFUSES(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_SET}, &cq, NULL),
            FI_ENOSYS);
    REFUSES(fi_av_open(domain, &(struct fi_av_attr){.name = "shared"}, &named, NULL), FI_ENOSYS);
    REFUSES(fi_connect(a.ep, source, NULL, 0), FI_ENOSYS);
    REFUSES(fi_barrier(a.ep, b.address, NULL), FI_ENOSYS);
    REFUSES(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &size, sizeof size),
            FI_ENOPROTOOPT);
}

TEST(objects_insist_on_their_order)
{
    struct fid_ep *ep;
    OK(fi_endpoint(domain, info, &ep, NULL));
    REFUSES(fi_inject(ep, source, 1, b.address), FI_EOPBADSTATE);
    REFUSES(fi_enable(ep), FI_ENOAV);
    OK(fi_ep_bind(ep, &av->fid, 0));
    REFUSES(fi_enable(ep), FI_ENOCQ);
    REFUSES(fi_ep_bind(ep, &a.messages->fid, FI_REMOTE_WRITE), FI_EBADFLAGS);
    OK(fi_close(&ep->fid));
    REFUSES(fi_ep_bind(a.ep, &b.cq->fid, FI_RECV), FI_EOPBADSTATE);
    struct fid *const in_use[] = {&a.cq->fid, &a.messages->fid, &av->fid, &domain->fid,
                                  &fabric->fid};
    for (size_t i = 0; i < count_of(in_use); i++)
        REFUSES(fi_close(in_use[i]), FI_EBUSY);
}

TEST(injects_leave_with_no_further_call_even_if_the_progress_thread_is_turned_off)
{
    struct fi_cq_tagged_entry entry;
    side_close(&a);
    setenv("WEFT_KEEPER", "off", 1);
    side_open(&a);
    unsetenv("WEFT_KEEPER");
    for (size_t i = 0; i < 3; i++)
        OK(fi_inject(a.ep, source + i, 1, b.address));
    for (size_t i = 0; i < 3; i++) {
        OK(fi_recv(b.ep, sink + i, 1, NULL, FI_ADDR_UNSPEC, &one));
        assert_int_equal(fi_cq_sread(b.cq, &entry, 1, NULL, PATIENCE_MS), 1);
    }
    assert_memory_equal(sink, source, 3);
}

TEST(a_bad_setting_is_explained)
{
    struct fid_ep *ep;
    setenv("WEFT_PORTS", "many", 1);
    capture_start();
    const int result = fi_endpoint(domain, info, &ep, NULL);
    unsetenv("WEFT_PORTS");
    REFUSES(result, FI_EINVAL);
    assert_non_null(strstr(capture_end(), "many"));
}

TEST(an_unreachable_peer_fails_each_send_and_is_explained_once)
{
    side_close(&a);
    setenv("WEFT_CONNECT_TIMEOUT", "200ms", 1);
    side_open(&a);
    unsetenv("WEFT_CONNECT_TIMEOUT");
    side_close(&b);
    capture_start();
    OK(fi_send(a.ep, source, 1, NULL, b.address, &one));
    OK(fi_inject(a.ep, source, 1, b.address));
    assert_non_null(strstr(expect(&a, &one, FI_EHOSTUNREACH).err_data, "cannot reach"));
    expect(&a, NULL, FI_EHOSTUNREACH);
    expect_nothing(&a);
    const char *const printed = strstr(capture_end(), "weft fails at");
    assert_true(printed && strstr(printed, "cannot reach") &&
                !strstr(printed + 1, "weft fails at"));
}

TEST(waits_end_by_signal_and_by_timeout)
{
    struct fi_cq_tagged_entry entry;
    OK(fi_cq_signal(a.cq));
    REFUSES(fi_cq_sread(a.cq, &entry, 1, NULL, -1), FI_EAGAIN);
    OK(fi_cntr_set(a.messages, 4));
    OK(fi_cntr_add(a.messages, 1));
    OK(fi_cntr_wait(a.messages, 5, -1));
    REFUSES(fi_cntr_wait(a.messages, 6, 5), FI_ETIMEDOUT);
}

TEST(the_report_names_what_carried_the_data)
{
    OK(fi_recv(b.ep, sink, LARGE, NULL, a.address, &one));
    OK(fi_send(a.ep, source, LARGE, NULL, b.address, &one));
    expect(&b, &one, 0);
    assert_memory_equal(sink, source, LARGE);
    setenv("FI_WEFT_REPORT", "1", 1);
    capture_start();
    side_close(&b);
    unsetenv("FI_WEFT_REPORT");
    const char *const report = capture_end(), *const received = strstr(report, "sent, ");
    assert_non_null(strstr(report, " by tcp "));
    assert_true(received && strtoul(received + strlen("sent, "), NULL, 10) >= LARGE);
}
