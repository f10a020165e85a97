/* What it gains somebody to know all that a PMIx launcher has carried. */
#include "../unit/unit.h"

#include "job/job.h"
#include "job/pmix_client.h"

enum { RANKS = 2 };

static const uint8_t job_secret[JOB_SECRET_SIZE] = {1, 2, 3};
static struct address_record published[RANKS];
static struct pmix_request *_Atomic unanswered;
static atomic_bool is_slow;
static weft_endpoint *ranks[RANKS];

static void answer(struct pmix_request *request)
{
    sem_post(&request->done);
    pmix_request_release(request);
}

static struct pmix_request *get(uint32_t rank, const char *key, int seconds)
{
    struct pmix_request *const request = calloc(1, sizeof *request);
    (void)key, (void)seconds;
    if (!request)
        return NULL;
    atomic_init(&request->users, 2);
    sem_init(&request->done, 0, 0);
    request->length = published[rank].length;
    memcpy(request->bytes, published[rank].address, request->length);
    if (rank == 1 && is_slow)
        unanswered = request;
    else
        answer(request);
    return request;
}

static weft_endpoint *join_as(uint32_t rank, struct address_record *record)
{
    static const struct pmix_client client = {.get = get};
    weft_endpoint *endpoint;
    assert_int_equal(weft_open("keeper=on", &endpoint), WEFT_OK);
    const struct bootstrap bootstrap = {endpoint, endpoint_settings(endpoint), .rank = rank,
                                        .size = RANKS, .by_launcher = true};
    assert_int_equal(pmix_directory_install(&bootstrap, &client, job_secret), WEFT_OK);
    address_record_make(&bootstrap, record, sizeof record->address);
    assert_int_equal(weft_set_deadline(endpoint, 60000, 0), WEFT_OK);
    return endpoint;
}

static int start(void **state)
{
    (void)state;
    is_slow = false;
    for (uint32_t rank = 0; rank < RANKS; rank++)
        ranks[rank] = join_as(rank, &published[rank]);
    return 0;
}

static int end(void **state)
{
    (void)state;
    return weft_close(ranks[1]) | weft_close(ranks[0]);
}

/* Returns who rank 0 takes its sender for. */
static weft_peer receive(const char *expected)
{
    char got[16] = "";
    weft_event status;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    assert_int_equal(weft_recv(ranks[0], WEFT_ANY_PEER, 0, 0, got, sizeof got, &status), WEFT_OK);
    assert_string_equal(got, expected);
    assert_int_equal(weft_peer_info(ranks[0], status.peer, &report), WEFT_OK);
    assert_string_equal(report.provider, "tcp");
    return status.peer;
}

TEST(one_that_poses_as_a_rank_is_refused)
{
    weft_endpoint *const impostor = join_as(1, &(struct address_record){0});
    assert_int_equal(weft_send(impostor, 0, 0, 0, "forged", 6), WEFT_ERR_REFUSED);
    assert_contains(weft_last_error(), "only for the job's ranks");
    assert_int_equal(weft_send(ranks[1], 0, 0, 0, "real", 4), WEFT_OK);
    assert_int_equal(receive("real"), 1);
    weft_close(impostor);
}

TEST(an_invited_client_that_poses_as_a_rank_stays_a_client)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    weft_endpoint *const impostor = join_as(1, &(struct address_record){0});
    assert_int_equal(weft_address(ranks[0], address), WEFT_OK);
    assert_int_equal(weft_peer_add(impostor, address, &peer), WEFT_OK);
    assert_int_equal(weft_send(impostor, peer, 0, 0, "forged", 6), WEFT_OK);
    assert_int_equal(receive("forged"), RANKS);
    assert_int_equal(weft_send(ranks[1], 0, 0, 0, "real", 4), WEFT_OK);
    assert_int_equal(receive("real"), 1);
    assert_int_equal(weft_close(impostor), WEFT_OK);
}

TEST(a_rank_waits_until_the_launcher_has_vouched_for_it)
{
    weft_event found;
    is_slow = true;
    assert_int_equal(weft_isend(ranks[1], 0, 0, 0, "real", 4, NULL, NULL), WEFT_OK);
    for (int round = 0; round < 60000 && !unanswered; round++)
        assert_int_equal(weft_probe(ranks[0], WEFT_ANY_PEER, 0, 0, NULL, 1, &found), 0);
    assert_non_null(unanswered);
    assert_int_equal(weft_probe(ranks[0], WEFT_ANY_PEER, 0, 0, NULL, 20, &found), 0);
    answer(unanswered);
    assert_int_equal(receive("real"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(one_that_poses_as_a_rank_is_refused, start, end),
        cmocka_unit_test_setup_teardown(an_invited_client_that_poses_as_a_rank_stays_a_client,
                                        start, end),
        cmocka_unit_test_setup_teardown(a_rank_waits_until_the_launcher_has_vouched_for_it, start,
                                        end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
