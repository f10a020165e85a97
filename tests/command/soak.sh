#!/usr/bin/env bash
# `weft bench soak`: every kind of operation at once, with the progress thread threads running.
# shellcheck disable=SC2016 # the ranks' shells and jq do the expanding
source "$(dirname "$0")/tap.bash"

# soak RANKS PAIRS PROVIDER: in each round, each ordered pair does a fixed amount of work.
soak() {
    expect_status 0 weft run -n "$1" weft bench soak --seconds 1 --json
    expect_equal "$(cat err)" ""
    expect_json ".format == 1 and .ranks == $1 and .providers == [\"$3\"]"
    expect_json ".results[0] | (.rounds * $2)"' as $turns | .rounds >= 2 and
        .messages == 4 * $turns and .puts == $turns and .gets == $turns and .atomics == 3 * $turns'
    expect_json '.results[0] | .message_bytes > 0 and .one_sided_bytes > 0 and .longest_stall_s > 0'
}

test_a_lone_rank_works_with_itself() {
    soak 1 1 self
}

test_two_ranks_check_every_operation() {
    soak 2 2 tcp
}

test_five_ranks_check_every_operation() {
    soak 5 20 tcp
}

test_zero_seconds_is_two_rounds() {
    expect_status 0 weft run -n 2 weft bench soak --seconds 0
    expect_text out "soak_messages 16 msg"
    expect_text out "soak_atomics 12 op"
    expect_text out "provider tcp"
}

test_the_death_of_a_rank_fails_the_soak_by_itself() {
    # Both wrappers succeed, so that it is not the launcher that ends rank 0.
    expect_status 0 weft run -n 2 sh -c '
        [ $WEFT_RANK = 0 ] || set -- timeout --foreground -s KILL 3
        "$@" weft bench soak --seconds 100; echo $WEFT_RANK:$?'
    expect_equal "$(sort out | xargs)" "0:1 1:137"
    grep -q "^weft bench: rank 0: .*rank 1" err || fail "rank 0 does not name rank 1"
}

run_tests
