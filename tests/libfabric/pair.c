/* The fixture, and main(). */
#include "pair.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct fi_info *info;
struct fid_fabric *fabric;
struct fid_domain *domain;
struct fid_av *av;
struct side a, b;
_Alignas(16) uint8_t source[LARGE], sink[LARGE];

static struct CMUnitTest tests[128];
static enum fi_wait_obj wait_kind;
static size_t test_count;
static int captured = -1, real_stderr = -1;

struct fi_info *hints_for(uint64_t caps)
{
    struct fi_info *const hints = fi_allocinfo();
    if (!hints)
        abort();
    hints->caps = caps;
    hints->fabric_attr->prov_name = strdup("weft");
    hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
    return hints;
}

void side_open(struct side *side)
{
    struct fi_cq_attr queue = {.size = 4, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait_kind};
    struct fi_cntr_attr counter = {.wait_obj = wait_kind};
    char name[FI_NAME_MAX];
    size_t length = sizeof name;
    OK(fi_endpoint(domain, info, &side->ep, NULL));
    OK(fi_cq_open(domain, &queue, &side->cq, NULL));
    OK(fi_cntr_open(domain, &counter, &side->messages, NULL));
    OK(fi_cntr_open(domain, &counter, &side->one_sided, NULL));
    OK(fi_ep_bind(side->ep, &av->fid, 0));
    OK(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
    OK(fi_ep_bind(side->ep, &side->messages->fid, FI_SEND | FI_RECV));
    OK(fi_ep_bind(side->ep, &side->one_sided->fid, FI_READ | FI_WRITE));
    OK(fi_enable(side->ep));
    OK(fi_getname(&side->ep->fid, name, &length));
    assert_int_equal(fi_av_insert(av, name, 1, &side->address, 0, NULL), 1);
}

void side_close(struct side *side)
{
    if (!side->ep)
        return;
    OK(fi_close(&side->ep->fid));
    OK(fi_close(&side->cq->fid));
    OK(fi_close(&side->messages->fid));
    OK(fi_close(&side->one_sided->fid));
    side->ep = NULL;
}

struct fi_cq_err_entry expect(const struct side *side, const void *context, int error)
{
    const struct side *const other = side == &a ? &b : &a;
    struct fi_cq_err_entry entry = {0};
    ssize_t result = -FI_EAGAIN;
    for (int waited = 0; waited < PATIENCE_MS && result == -FI_EAGAIN; waited++) {
        if (other->ep)
            fi_cq_read(other->cq, NULL, 0);
        result = fi_cq_sread(side->cq, &entry, 1, NULL, 1);
    }
    if (result == -FI_EAVAIL)
        result = fi_cq_readerr(side->cq, &entry, 0);
    assert_int_equal(result, 1);
    assert_int_equal(entry.err, error);
    assert_ptr_equal(entry.op_context, context);
    return entry;
}

void expect_nothing(const struct side *side)
{
    struct fi_cq_tagged_entry entry;
    REFUSES(fi_cq_sread(side->cq, &entry, 1, NULL, 30), FI_EAGAIN);
}

void capture_start(void)
{
    captured = memfd_create("stderr", 0);
    real_stderr = dup(STDERR_FILENO);
    assert_int_equal(dup2(captured, STDERR_FILENO), STDERR_FILENO);
}

const char *capture_end(void)
{
    static char text[8192];
    dup2(real_stderr, STDERR_FILENO);
    const ssize_t length = pread(captured, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    close(captured);
    close(real_stderr);
    captured = -1;
    return text;
}

static void pair_open(struct fi_info *hints, enum fi_wait_obj kind)
{
    wait_kind = kind;
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    assert_string_equal(info->fabric_attr->prov_name, "weft");
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    side_open(&a);
    side_open(&b);
}

static void pair_close(void)
{
    side_close(&a);
    side_close(&b);
    OK(fi_close(&av->fid));
    OK(fi_close(&domain->fid));
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
}

void pair_reopen(struct fi_info *hints, enum fi_wait_obj kind)
{
    pair_close();
    pair_open(hints, kind);
}

static int set_up(void **state)
{
    (void)state;
    pair_open(hints_for(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV),
              FI_WAIT_UNSPEC);
    memset(sink, 0, sizeof sink);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (captured >= 0)
        fputs(capture_end(), stderr);
    pair_close();
    unsetenv("WEFT_KEY");
    return 0;
}

void add_test(const char *name, CMUnitTestFunction test)
{
    if (test_count == count_of(tests))
        abort();
    tests[test_count++] = (struct CMUnitTest){name, test, set_up, tear_down, NULL};
}

int main(void)
{
    setenv("FI_LOG_LEVEL", "warn", 1);
    for (size_t i = 0; i < LARGE; i++)
        source[i] = (uint8_t)(1 + i % 251);
    return _cmocka_run_group_tests("libfabric", tests, test_count, NULL, NULL);
}
