/* weft_barrier(), with a thread for each rank, and enough ranks for a tree of three levels. */
#include <pthread.h>
#include <stdatomic.h>

#include "control.h"

enum { SIZE = 12, ROUNDS = 50 };

static unsigned port;
static void (*body)(weft_endpoint *endpoint, uint32_t rank);
static atomic_uint next_rank, entered, returned;

static void *run_rank(void *unused)
{
    weft_job job = WEFT_JOB_INIT;
    weft_endpoint *const endpoint =
        open_endpoint(KEY " rank=%u size=%u rendezvous=127.0.0.1:%u refusal_timeout=200ms",
                      next_rank++, SIZE, port);
    CHECK_ERROR(weft_barrier(endpoint), WEFT_ERR_STATE, "weft_join");
    CHECK_OK(weft_join(endpoint, &job));
    body(endpoint, job.rank);
    CHECK_OK(weft_close(endpoint));
    return unused;
}

static void run_job(void (*run)(weft_endpoint *, uint32_t))
{
    pthread_t threads[SIZE];
    port = share_ports(1);
    body = run;
    for (size_t i = 0; i < SIZE; i++)
        CHECK(pthread_create(&threads[i], NULL, run_rank, NULL) == 0);
    for (size_t i = 0; i < SIZE; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

static void pass_many(weft_endpoint *endpoint, uint32_t rank)
{
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        if (round % SIZE == rank)
            sleep_ms(1);
        entered++;
        CHECK_OK(weft_barrier(endpoint));
        CHECK_LE(round * SIZE, entered);
    }
    if (rank == SIZE - 1)
        CHECK_TEXT(report_of(endpoint, 1).provider, getenv("WEFT_PROVIDERS"));
}

static void no_rank_passes_before_all_have_come(void)
{
    run_job(pass_many);
}

static void time_out_first(weft_endpoint *endpoint, uint32_t rank)
{
    if (rank == SIZE - 1) {
        UNTIL(returned == SIZE - 1, sleep_ms(1));
    } else {
        CHECK_OK(weft_set_deadline(endpoint, 20, 0));
        CHECK_STATUS(weft_barrier(endpoint), WEFT_ERR_TIMEOUT);
        CHECK_OK(weft_set_deadline(endpoint, WEFT_FOREVER, 0));
        returned++;
    }
    pass_many(endpoint, rank);
}

static void a_barrier_goes_on_after_a_timeout(void)
{
    run_job(time_out_first);
}

static void miss_the_last_rank(weft_endpoint *endpoint, uint32_t rank)
{
    CHECK_OK(weft_barrier(endpoint));
    if (rank == SIZE - 1)
        return;
    for (int again = 0; again < 2; again++)
        CHECK_ERROR(weft_barrier(endpoint), WEFT_ERR_PEER_LEFT, "rank 11");
}

static void every_rank_learns_who_has_left(void)
{
    run_job(miss_the_last_rank);
}

const struct test_case barrier_cases[] = {
    CASE(no_rank_passes_before_all_have_come, 1, CASE_BARE),
    CASE(a_barrier_goes_on_after_a_timeout, 1, CASE_BARE),
    CASE(every_rank_learns_who_has_left, 1, CASE_BARE),
    {0},
};
