/* What the provider does for Open MPI's btl/ofi. tests/mpi runs the real one. */
#include "pair.h"

/* The provider takes this process for an Open MPI, of a layout that it does not know. */
__attribute__((visibility("default"))) int mca_btl_ofi_component;

static struct fi_context contexts[4];

static void reopen_for_btl_ofi(void)
{
    setenv("FI_WEFT_BTL_OFI", "1", 1);
    pair_reopen(hints_for(FI_MSG), FI_WAIT_UNSPEC);
    unsetenv("FI_WEFT_BTL_OFI");
}

static void post(uint8_t *buffer, size_t length, void *context)
{
    OK(fi_recvv(b.ep, &(struct iovec){buffer, length}, NULL, 1, FI_ADDR_UNSPEC, context));
}

TEST(an_unknown_open_mpi_is_refused)
{
    reopen_for_btl_ofi();
    capture_start();
    assert_int_equal(fi_recv(b.ep, sink, 100, NULL, FI_ADDR_UNSPEC, contexts), -FI_EOPNOTSUPP);
    assert_non_null(strstr(capture_end(), "btl/ofi is not laid out as in 5.0"));
}

TEST(a_short_message_for_btl_ofi_does_not_overtake_a_long_one)
{
    enum { PART = LARGE / count_of(contexts) };
    reopen_for_btl_ofi();
    for (size_t i = 0; i < count_of(contexts); i++)
        OK(fi_senddata(a.ep, source + i, i % 2 ? 8 : PART, NULL, i, b.address, NULL));
    for (size_t i = 0; i < count_of(contexts); i++)
        post(sink + i * PART, PART, &contexts[i]);
    for (size_t i = 0; i < count_of(contexts); i++) {
        const struct fi_cq_err_entry entry = expect(&b, &contexts[i], 0);
        assert_int_equal(entry.len, i % 2 ? 8 : PART);
        assert_int_equal(entry.data, i);
        assert_memory_equal(sink + i * PART, source + i, entry.len);
    }
}

/* Only one of two programs may have been started from the shell that ran `weft mpi-env`. */
TEST(an_endpoint_for_btl_ofi_exchanges_messages_with_a_plain_one)
{
    reopen_for_btl_ofi();
    side_close(&a);
    side_open(&a);
    for (size_t i = 0; i < 2; i++) {
        post(sink + i, 1, &contexts[0]);
        OK(fi_inject(a.ep, source + i, 1, b.address));
        expect(&b, &contexts[0], 0);
        OK(fi_recv(a.ep, sink + 2 + i, 1, NULL, FI_ADDR_UNSPEC, &contexts[1]));
        OK(fi_inject(b.ep, source + 2 + i, 1, a.address));
        expect(&a, &contexts[1], 0);
    }
    assert_memory_equal(sink, source, 4);
}
