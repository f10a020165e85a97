/* Which sessions an endpoint takes for ended, however many have. The simulator has the rest. */
#include "unit.h"

#include "connect/wireup.h"
#include "endpoint/endpoint.h"

static weft_endpoint *lower, *higher;

static int start(void **state)
{
    weft_endpoint *pair[2];
    (void)state;
    if (weft_open("keeper=on", &pair[0]) != WEFT_OK || weft_open("keeper=on", &pair[1]) != WEFT_OK)
        return -1;
    const bool in_order =
        guid_compare(&pair[0]->connector->identity.guid, &pair[1]->connector->identity.guid) < 0;
    lower = pair[!in_order];
    higher = pair[in_order];
    return 0;
}

static int end(void **state)
{
    (void)state;
    return weft_close(lower) | weft_close(higher);
}

static struct ended_sessions *ended(void)
{
    return &higher->connector->ended_sessions;
}

static uint64_t new_session(void)
{
    return session_id_choose(&(struct parameters){.sessions_ended = ended()->count});
}

static void end_unacknowledged(uint64_t id)
{
    ended()->ids[ended()->count++ % ENDED_SESSIONS_KEPT] = id;
}

static bool has_ended(uint64_t id)
{
    const struct wireup wireup = {higher->connector,
                                  .handshake.guid = lower->connector->identity.guid};
    return session_has_ended(&wireup, id);
}

TEST(an_ended_session_never_counts_as_new_again)
{
    ended()->count = UINT32_MAX - ENDED_SESSIONS_KEPT;
    const uint64_t first = new_session();
    assert_false(has_ended(first));
    end_unacknowledged(first);
    for (int i = 0; i < 3 * ENDED_SESSIONS_KEPT; i++) {
        const uint64_t next = new_session();
        assert_true(has_ended(first));
        assert_false(has_ended(next));
        end_unacknowledged(next);
    }
}

TEST(a_session_whose_attach_is_late_begins_although_others_have_ended)
{
    const uint64_t late = new_session();
    for (int i = 0; i < ENDED_SESSIONS_KEPT; i++)
        end_unacknowledged(new_session());
    assert_false(has_ended(late));
}

TEST(a_peer_gets_in_after_more_sessions_have_ended_than_are_kept)
{
    char address[WEFT_ADDRESS_MAX], got[6];
    weft_peer peer;
    weft_event status;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    ended()->count = 5 * ENDED_SESSIONS_KEPT;
    assert_int_equal(weft_address(higher, address), WEFT_OK);
    assert_int_equal(weft_peer_add(lower, address, &peer), WEFT_OK);
    assert_int_equal(weft_send(lower, peer, 0, 0, "hello", 6), WEFT_OK);
    assert_int_equal(weft_set_deadline(higher, 60000, 0), WEFT_OK);
    assert_int_equal(weft_recv(higher, WEFT_ANY_PEER, 0, 0, got, sizeof got, &status), WEFT_OK);
    assert_string_equal(got, "hello");
    assert_int_equal(weft_peer_info(higher, status.peer, &report), WEFT_OK);
    assert_string_equal(report.provider, "tcp");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_ended_session_never_counts_as_new_again),
        cmocka_unit_test(a_session_whose_attach_is_late_begins_although_others_have_ended),
        cmocka_unit_test(a_peer_gets_in_after_more_sessions_have_ended_than_are_kept),
    };
    return cmocka_run_group_tests(tests, start, end);
}
