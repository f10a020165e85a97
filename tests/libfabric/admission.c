/* Who may connect to a rank of MPICH or Intel MPI. Side b is the rank, and a the outsider. */
#include <unistd.h>

#include "pair.h"

static struct fi_context contexts[2];
static struct fid_av *ranks_av, *outsiders_av;
static fi_addr_t rank; /* in the outsider's address vector */

static fi_addr_t insert(struct fid_av *into, const struct side *side)
{
    char name[FI_NAME_MAX];
    fi_addr_t address;
    OK(fi_getname(&side->ep->fid, name, &(size_t){sizeof name}));
    assert_int_equal(fi_av_insert(into, name, 1, &address, 0, NULL), 1);
    return address;
}

static void open_apart(void)
{
    outsiders_av = av;
    side_close(&b);
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &ranks_av, NULL));
    av = ranks_av;
    setenv("FI_WEFT_MPICH", "1", 1);
    setenv("PMI_RANK", "0", 1);
    side_open(&b);
    unsetenv("FI_WEFT_MPICH");
    unsetenv("PMI_RANK");
    av = outsiders_av;
    rank = insert(outsiders_av, &b);
}

static void close_apart(void)
{
    side_close(&a);
    side_close(&b);
    OK(fi_close(&ranks_av->fid));
}

static void send_in_vain(uint64_t tag)
{
    OK(fi_tinject(a.ep, source, 8, rank, tag));
    for (int round = 0; round < 5; round++) {
        expect_nothing(&a);
        expect_nothing(&b);
    }
}

static void receive(uint64_t tag, void *context)
{
    memset(sink, 0, 8);
    OK(fi_trecv(b.ep, sink, 8, NULL, FI_ADDR_UNSPEC, tag, 0, context));
}

static void expect_message(const void *context)
{
    assert_int_equal(expect(&b, context, 0).len, 8);
    assert_memory_equal(sink, source, 8);
}

TEST(a_message_to_a_rank_waits_until_its_sender_is_inserted)
{
    open_apart();
    receive(5, &contexts[0]);
    send_in_vain(5);
    insert(ranks_av, &a);
    expect_message(&contexts[0]);
    close_apart();
}

TEST(an_accept_lets_an_outsider_in_only_while_it_lasts)
{
    const uint64_t accepts[] = {1ULL << 52, 1ULL << 63};
    open_apart();
    for (size_t i = 0; i < count_of(accepts); i++) {
        receive(5, &contexts[0]);
        send_in_vain(5);
        OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, accepts[i], 0, &contexts[1]));
        expect_message(&contexts[0]);
        OK(fi_tinject(a.ep, NULL, 0, rank, accepts[i]));
        expect(&b, &contexts[1], 0);
        side_close(&a);
        side_open(&a);
    }
    close_apart();
}

static void peek(uint64_t tag)
{
    const struct fi_msg_tagged wanted = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = contexts};
    OK(fi_trecvmsg(b.ep, &wanted, FI_PEEK | FI_COMPLETION));
}

/* No call says that such an accept has timed out. */
TEST(an_accept_that_peeks_lets_an_outsider_in_only_while_it_peeks)
{
    const uint64_t accept = 1ULL << 63;
    open_apart();
    peek(accept);
    expect(&b, contexts, FI_ENOMSG);
    receive(5, &contexts[1]);
    send_in_vain(5);
    struct fi_cq_err_entry entry = {0};
    for (int round = 0; round < PATIENCE_MS && entry.op_context != &contexts[1]; round++) {
        peek(accept);
        usleep(1000);
        while (entry.op_context != &contexts[1] &&
               (fi_cq_read(b.cq, &entry, 1) == 1 || fi_cq_readerr(b.cq, &entry, 0) == 1))
            continue;
    }
    assert_ptr_equal(entry.op_context, &contexts[1]);
    assert_memory_equal(sink, source, 8);
    close_apart();
}
