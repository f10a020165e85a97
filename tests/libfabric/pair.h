/* Two libfabric endpoints in one process, made anew for each test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define API FI_VERSION(1, 17)
#define OK(call) assert_int_equal(call, 0)
#define REFUSES(call, error) assert_int_equal(call, -(error))

/* Defines a test, and adds it to those that main() runs. */
#define TEST(name)                                                                                 \
    static void name(void **state __attribute__((unused)));                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_test(#name, name);                                                                     \
    }                                                                                              \
    static void name(void **state __attribute__((unused)))

enum { LARGE = 1 << 20, PATIENCE_MS = 20000 };

/* Completions are selective, and asked for by default. */
struct side {
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_cntr *messages, *one_sided;
    fi_addr_t address;
};

extern struct fi_info *info;
extern struct fid_fabric *fabric;
extern struct fid_domain *domain;
extern struct fid_av *av;
extern struct side a, b;
extern uint8_t source[LARGE], sink[LARGE]; /* a pattern, and zeros */

void add_test(const char *name, CMUnitTestFunction test);
struct fi_info *hints_for(uint64_t caps);
/* Makes everything anew, with that wait object for queues and counters. Frees the hints. */
void pair_reopen(struct fi_info *hints, enum fi_wait_obj kind);
void side_open(struct side *side);
void side_close(struct side *side);

/* The side's next entry, which must have this context and error. Both sides make progress. */
struct fi_cq_err_entry expect(const struct side *side, const void *context, int error);
void expect_nothing(const struct side *side);

/* Collects what is written to stderr between the two. */
void capture_start(void);
const char *capture_end(void);
