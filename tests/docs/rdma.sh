#!/usr/bin/env bash
# The manual's blocks that need an RDMA card, on Soft-RoCE in one boot of a virtual machine.
# `./dev test docs` runs this.
#
#   BUILD=DIR tests/docs/rdma.sh [PATTERN]
# shellcheck source-path=SCRIPTDIR
set -o pipefail

# saved PAGE WORDS NAME
saved() { "$checkout/tests/docs/blocks.py" "$1" "$2" >"blocks/$3"; }

# The guest has a /tmp and a /var/tmp of its own, so all travels in the directory that it shares.
if [[ $HOSTNAME != rdma-vm ]]; then
    set -e
    checkout=$(realpath "$(dirname "$0")/../..") build=$(realpath "${BUILD:?the build directory}")
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    mkdir blocks build-demo
    (cd "$checkout" && cp --parents tests/{docs/rdma.sh,command/tap.bash,verbs/compare.sh} "$work")
    (cd "$build" && cp -L --parents tools/weft lib/libweft{.so.1,-verbs.so,-ofi.so} \
        tests/ofi/mock/*fi.so "$work/build-demo")
    saved docs/verbs.md 'WEFT_VERBS_TRAFFIC_CLASS' class
    saved docs/verbs.md '--certify' two-hosts
    saved docs/verbs.md 'compare.sh' compare
    saved docs/ofi.md './my_program' fabrics
    RDMA_VM_TIMEOUT=1800 "$checkout/tests/lab/rdma-vm" tests/docs/rdma.sh "$@"
    exit
fi

top=$PWD COMMAND=$PWD/build-demo/tools/weft
source "$(dirname "$0")/../command/tap.bash"
# The caller's start-up files and PATH would be slow to read from here.
HOME=$top PATH=$top/build-demo/tools:/usr/bin:/bin:/usr/sbin:/sbin
unset WEFT_PROVIDERS
export WEFT_SPIN=0
# As on Mellanox's cards, GID 3 is an IPv4 address.
for i in 0 1; do
    rdma dev set "rxe$i" name "mlx5_$i"
    for subnet in 1 2; do ip addr add "10.78.$subnet.$((i + 1))/24" dev "eth$i"; done
done

packets() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"; }

# run_block NAME DEVICE...: each of these devices must send packets meanwhile.
run_block() {
    local device
    local -A before
    for device in "${@:2}"; do before[$device]=$(packets "$device"); done
    ln -s "$top"/{tests,build-demo} .
    bash -e -o pipefail "$top/blocks/$1" >out 2>err || fail "the block failed"
    for device in "${@:2}"; do
        (($(packets "$device") > ${before[$device]} + 50)) || fail "$device sent nothing"
    done
}

expect_lines() { expect_equal "$(grep -cE -- "$2" "${3:-out}") of /$2/" "$1 of /$2/"; }

# Hosts a and b have a name, a card and a network namespace each. Soft-RoCE's packets stay outside those.
add_two_hosts() {
    trap 'ip -all netns del' EXIT
    for i in 0 1; do
        ip netns add "h$i"
        ip link add "to-h$i" master br0 up type veth peer name net0 netns "h$i"
        ip -n "h$i" -batch - <<<"addr add 10.78.0.10$i/24 dev net0"$'\nlink set net0 up\nlink set lo up'
        printf '10.78.0.10%s\n' '0 a' '1 b' >>/etc/hosts
    done
    cat >ssh <<'END'
#!/usr/bin/env bash
while [[ $1 == -* ]]; do shift; done
[[ $1 == a ]] && i=0 || i=1
export WEFT_VERBS_DEVICE=mlx5_$i
exec nsenter "--net=/run/netns/h$i" unshare --uts bash -c "hostname $1 && ${*:2}"
END
    chmod +x ssh
    PATH=$PWD:$PATH
    unset WEFT_IF_INCLUDE
}

test_the_traffic_class_marks_the_packets() {
    add_two_hosts
    trap 'tc qdisc del dev to-eth1 clsact; ip -all netns del' EXIT
    tc qdisc add dev to-eth1 clsact
    tc filter add dev to-eth1 egress protocol ip u32 match ip dport 4791 0xffff \
        match ip tos $((26 << 2)) 0xfc action pass
    eval "$(<"$top/blocks/class")"
    expect_status 0 weft run --hosts a,b weft bench latency --sizes 8 --iterations 100 --json
    expect_json '.providers == ["verbs"]'
    tc -s filter show dev to-eth1 egress >out
    grep -q 'Sent [1-9]' out || fail "no packet had DSCP 26"
}

test_two_hosts_are_certified_and_measured() {
    add_two_hosts
    run_block two-hosts mlx5_0 mlx5_1
    expect_lines 2 '^verbs +[ab] +[ab] +all pass' report.txt
    expect_lines 2 '^provider verbs'
}

test_two_cards_are_compared_with_perftest_and_ucx() {
    ROUNDS=1 run_block compare mlx5_0 mlx5_1
    expect_lines 8 '^[a-z]+_[A-Za-z_]+ (weft|perftest|uncached|ucx) [0-9]'
    expect_lines 5 '^ratio of the best [0-9]'
}

test_ofi_runs_on_the_mock_of_efa_and_on_verbs() {
    export FI_PROVIDER_PATH=$top/build-demo/tests/ofi/mock EFA_MOCK='' EFA_MOCK_REPORT=$PWD/cards
    export WEFT_VERBS_DEVICE=mlx5_0
    printf '#!/bin/sh\nexec weft run -n 2 weft bench latency --sizes 8 --iterations 100\n' >my_program
    chmod +x my_program
    run_block fabrics mlx5_0
    expect_lines 2 '^provider ofi'
    expect_lines 2 ' sends [1-9][0-9]{2}' cards
}

for name in $(compgen -A function test_); do
    # shellcheck disable=SC2053 # it is a pattern
    [[ ${name#test_} == ${1:-*} ]] || unset -f "$name"
done
run_tests
