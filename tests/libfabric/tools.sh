#!/usr/bin/env bash
# libfabric's own programs, on the provider.
here=$(dirname "$(realpath "$0")")
# shellcheck source=../command/tap.bash
source "$here/../command/tap.bash"

test_fi_info_lists_it_once_for_rdm_only() {
    command -v fi_info >/dev/null || skip "needs libfabric-bin"
    unset FI_PROVIDER
    expect_status 0 fi_info -p weft
    expect_equal "$(grep provider: out)" "provider: weft"
    expect_text out "type: FI_EP_RDM"
    expect_status 61 fi_info -p weft -t FI_EP_MSG
}

test_fi_pingpong_checks_its_data_between_hosts() {
    command -v fi_pingpong >/dev/null || skip "needs libfabric-bin"
    "$here/../lab/netlab" 1 true || skip "cannot make a lab"
    unset WEFT_IF_INCLUDE
    for mode in msg tagged; do
        # shellcheck disable=SC2016 # expanded in the lab
        FI_WEFT_REPORT=1 expect_status 0 "$here/../lab/netlab" 2 timeout 50 bash -c '
            netlab-on h1 "$@" &
            until [[ $(ss -N h1 -Hltn sport 47592) ]]; do sleep 0.05; done
            netlab-on h2 "$@" 10.77.0.1 && wait $!' - fi_pingpong -p weft -e rdm -m $mode -c -I 5
        grep -qE '^1m +5 +=5 ' out || fail "no row for 1 MiB"
        expect_equal "$(grep -cE '^weft: process [0-9]+ and peer 0: .* [0-9]{7,} received by tcp' err)" 2
    done
}

run_tests
