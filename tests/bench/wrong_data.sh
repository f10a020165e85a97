#!/usr/bin/env bash
# A transport that is fast and wrong gets no figure.
source "$(dirname "$0")/../command/tap.bash"

test_a_changed_byte_ends_each_benchmark_of_messages() {
    local name
    for name in latency rate bandwidth sweep compute duplex incast rpc ring threads yardstick alltoall soak; do
        # The wrapper hides the status of a rank that only lost the other.
        # shellcheck disable=SC2016 # the ranks' shells do the expanding
        expect_status 3 weft run -n 2 sh -c \
            'LD_PRELOAD=$SPOILER weft bench "$0" --json; [ $? != 3 ] || exit 3' "$name"
        expect_equal "$name: $(cat out)" "$name: "
    done
}

run_tests
