/* Memory regions, reads, writes and atomics. */
#include "pair.h"

static struct fi_context one;
static struct fid_mr *region;

static uint64_t expose(void *memory, size_t length, uint64_t access)
{
    OK(fi_mr_reg(domain, memory, length, access, 0, 0, 0, &region, NULL));
    return fi_mr_key(region);
}

TEST(a_write_is_visible_when_it_completes)
{
    const uint64_t key = expose(sink, LARGE, FI_REMOTE_WRITE);
    OK(fi_write(a.ep, source, LARGE - 8, NULL, b.address, 8, key, &one));
    assert_int_equal(expect(&a, &one, 0).flags, FI_RMA | FI_WRITE);
    assert_memory_equal(sink + 8, source, LARGE - 8);
    char word[] = "injected";
    OK(fi_inject_write(a.ep, word, 8, b.address, 0, key));
    memset(word, 0, sizeof word);
    OK(fi_cntr_wait(a.one_sided, 2, PATIENCE_MS));
    expect_nothing(&a);
    expect_nothing(&b);
    assert_memory_equal(sink, "injected", 8);
    OK(fi_close(&region->fid));
}

TEST(one_key_does_not_reveal_another)
{
    uint64_t keys[3];
    for (size_t i = 0; i < 3; i++) {
        keys[i] = expose(sink, 8, FI_REMOTE_READ);
        OK(fi_close(&region->fid));
    }
    assert_int_not_equal(keys[2] - keys[1], keys[1] - keys[0]);
}

TEST(a_write_with_data_notifies_the_target)
{
    const uint64_t key = expose(sink, LARGE, FI_REMOTE_WRITE);
    OK(fi_writedata(a.ep, source, 70000, NULL, 42, b.address, 0, key, &one));
    const struct fi_cq_err_entry entry = expect(&b, NULL, 0);
    assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    assert_int_equal(entry.data, 42);
    assert_memory_equal(sink, source, 70000);
    expect(&a, &one, 0);
    OK(fi_close(&region->fid));
}

TEST(reads_and_writes_take_lists)
{
    const uint64_t key = expose(sink, 5000, FI_REMOTE_READ | FI_REMOTE_WRITE);
    const struct iovec from[] = {{source, 1}, {source + 1, 4999}};
    const struct iovec to[] = {{sink + 20000, 3000}, {sink + 10000, 1000}};
    OK(fi_writev(a.ep, from, NULL, 2, b.address, 0, key, &one));
    expect(&a, &one, 0);
    OK(fi_readv(a.ep, to, NULL, 2, b.address, 1000, key, &one));
    assert_int_equal(expect(&a, &one, 0).flags, FI_RMA | FI_READ);
    assert_memory_equal(sink + 20000, source + 1000, 3000);
    assert_memory_equal(sink + 10000, source + 4000, 1000);
    OK(fi_read(a.ep, sink + 30000, 5000, NULL, b.address, 0, key, &one));
    expect(&a, &one, 0);
    assert_memory_equal(sink + 30000, source, 5000);
    OK(fi_close(&region->fid));
}

TEST(the_target_checks_rights_range_and_key)
{
    const uint64_t key = expose(sink, 100, FI_REMOTE_READ);
    capture_start();
    OK(fi_inject_write(a.ep, source, 8, b.address, 0, key));
    expect(&a, NULL, FI_EACCES);
    OK(fi_read(a.ep, sink + 200, 8, NULL, b.address, 93, key, &one));
    expect(&a, &one, FI_EFAULT);
    OK(fi_close(&region->fid));
    OK(fi_read(a.ep, sink + 200, 8, NULL, b.address, 0, key, &one));
    REFUSES(fi_cntr_wait(a.one_sided, 1, PATIENCE_MS), FI_EAVAIL);
    expect(&a, &one, FI_EKEYREJECTED);
    assert_non_null(strstr(capture_end(), "weft fails at process "));
    assert_int_equal(fi_cntr_readerr(a.one_sided), 3);
    assert_int_equal(sink[0], 0);
}

static void read_from(const struct side *side, uint64_t key, int error)
{
    memset(sink, 0, 100);
    OK(fi_read(a.ep, sink, 100, NULL, side->address, 0, key, &one));
    expect(&a, &one, error);
    if (error == 0)
        assert_memory_equal(sink, source, 100);
}

TEST(a_region_is_on_every_endpoint_of_its_domain_while_it_is_open)
{
    const uint64_t key = expose(source, 100, FI_REMOTE_READ);
    assert_false(info->domain_attr->mr_mode & FI_MR_ENDPOINT);
    read_from(&a, key, 0);
    read_from(&b, key, 0);
    side_close(&b);
    side_open(&b);
    read_from(&b, key, 0);
    OK(fi_close(&region->fid));
    capture_start();
    read_from(&a, key, FI_EKEYREJECTED);
    read_from(&b, key, FI_EKEYREJECTED);
    capture_end();
}

TEST(a_region_may_be_bound_and_enabled_and_outlive_its_endpoint)
{
    expose(source, 100, FI_REMOTE_READ);
    OK(fi_mr_bind(region, &b.ep->fid, 0));
    OK(fi_mr_enable(region));
    read_from(&b, fi_mr_key(region), 0);
    side_close(&b);
    OK(fi_close(&region->fid));
}

TEST(atomics_add_swap_read_and_compare)
{
    static uint64_t word;
    const uint64_t key = expose(&word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE);
    const uint64_t big = 1ULL << 40, twice = 2 * big, five = 5;
    uint64_t found = 0;
    OK(fi_atomic(a.ep, &big, 1, NULL, b.address, 0, key, FI_UINT64, FI_ATOMIC_WRITE, &one));
    assert_int_equal(expect(&a, &one, 0).flags, FI_ATOMIC | FI_WRITE);
    OK(fi_inject_atomic(a.ep, &big, 1, b.address, 0, key, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(a.one_sided, 2, PATIENCE_MS));
    OK(fi_compare_atomic(a.ep, &five, 1, NULL, &big, NULL, &found, NULL, b.address, 0, key,
                         FI_UINT64, FI_CSWAP, &one));
    assert_int_equal(expect(&a, &one, 0).flags, FI_ATOMIC | FI_READ);
    assert_int_equal(found, twice);
    OK(fi_compare_atomic(a.ep, &five, 1, NULL, &twice, NULL, &found, NULL, b.address, 0, key,
                         FI_UINT64, FI_CSWAP, &one));
    expect(&a, &one, 0);
    OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, &found, NULL, b.address, 0, key, FI_UINT64,
                       FI_ATOMIC_READ, &one));
    expect(&a, &one, 0);
    assert_int_equal(found, five);
    OK(fi_close(&region->fid));
}

TEST(narrow_atomics_leave_their_neighbours_alone)
{
    static int32_t words[] = {3, 77};
    const uint64_t key = expose(words, sizeof words, FI_REMOTE_READ | FI_REMOTE_WRITE);
    const int32_t less = -5;
    int32_t found[] = {0, 88};
    OK(fi_fetch_atomic(a.ep, &less, 1, NULL, found, NULL, b.address, 0, key, FI_INT32, FI_SUM,
                       &one));
    expect(&a, &one, 0);
    OK(fi_close(&region->fid));
    assert_memory_equal(words, ((int32_t[]){-2, 77}), sizeof words);
    assert_memory_equal(found, ((int32_t[]){3, 88}), sizeof found);
}

TEST(the_other_integer_operations_are_built_from_compare_swap)
{
    static int32_t word = 6;
    const uint64_t key = expose(&word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE);
    const struct {
        enum fi_op op;
        int32_t operand, before;
    } steps[] = {{FI_MIN, -3, 6},  {FI_PROD, 4, -3}, {FI_MAX, 12, -12}, {FI_BOR, 5, 12},
                 {FI_BAND, 7, 13}, {FI_BXOR, 6, 5},  {FI_LAND, 8, 3},   {FI_LXOR, 2, 1},
                 {FI_LOR, 9, 0},   {FI_SUM, 0, 1}};
    for (size_t i = 0; i < count_of(steps); i++) {
        int32_t found = 99;
        OK(fi_fetch_atomic(a.ep, &steps[i].operand, 1, NULL, &found, NULL, b.address, 0, key,
                           FI_INT32, steps[i].op, &one));
        expect(&a, &one, 0);
        assert_int_equal(found, steps[i].before);
    }
    OK(fi_close(&region->fid));
}

TEST(atomics_take_effect_in_the_order_started)
{
    enum { COUNT = 300 };
    static uint64_t word = 1;
    static const enum fi_op ops[] = {FI_PROD, FI_SUM, FI_SUM, FI_BXOR, FI_PROD};
    const uint64_t key = expose(&word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE);
    uint64_t found[COUNT], wanted[COUNT], value = word;
    assert_true(info->tx_attr->msg_order & FI_ORDER_ATOMIC_RAW);
    for (size_t i = 0; i < COUNT; i++) {
        const enum fi_op op = ops[i % count_of(ops)];
        const uint64_t operand = 2 * i + 3;
        OK(fi_fetch_atomic(a.ep, &operand, 1, NULL, &found[i], NULL, b.address, 0, key, FI_UINT64,
                           op, &one));
        wanted[i] = value;
        value = op == FI_PROD ? value * operand : op == FI_SUM ? value + operand : value ^ operand;
    }
    OK(fi_cntr_wait(a.one_sided, COUNT, PATIENCE_MS));
    OK(fi_close(&region->fid));
    assert_memory_equal(found, wanted, sizeof found);
    assert_int_equal(word, value);
}

TEST(other_atomics_are_refused)
{
    struct fi_atomic_attr attr;
    size_t count;
    OK(fi_query_atomic(domain, FI_INT32, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    assert_int_equal(attr.count, 1);
    assert_int_equal(attr.size, 4);
    OK(fi_fetch_atomicvalid(a.ep, FI_INT64, FI_ATOMIC_READ, &count));
    REFUSES(fi_atomicvalid(a.ep, FI_DOUBLE, FI_SUM, &count), FI_EOPNOTSUPP);
    REFUSES(fi_compare_atomicvalid(a.ep, FI_INT64, FI_CSWAP_LE, &count), FI_EOPNOTSUPP);
    REFUSES(fi_atomic(a.ep, source, 1, NULL, b.address, 0, 1, FI_INT16, FI_MAX, NULL),
            FI_EOPNOTSUPP);
    REFUSES(fi_atomic(a.ep, source, 2, NULL, b.address, 0, 1, FI_INT64, FI_SUM, NULL), FI_EMSGSIZE);
}
