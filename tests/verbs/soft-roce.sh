#!/usr/bin/env bash
# The verbs provider, and ofi over libfabric's verbs, on Soft-RoCE in one boot of a virtual machine.
#
#   soft-roce.sh BUILD                    the short form, which CI runs
#   soft-roce.sh BUILD PATTERN [CASE...]  the tests that match: '*' for all. The long conformance
#                                         tests then run these cases, or the whole suite.
# shellcheck disable=SC2016 # the ranks' shells and jq do the expanding
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "${1:?usage: soft-roce.sh BUILD [PATTERN [CASE...]]}")
pattern=${2:-short_*} chosen=("${@:3}")

if [[ ! ${IN_GUEST:-} ]]; then
    for tool in qemu-system-x86_64 busybox cpio depmod rdma jq; do
        PATH=$PATH:/usr/sbin:/sbin command -v $tool >/dev/null && continue
        echo "1..0 # SKIP $tool is not installed"
        exit 0
    done
    if ! grep -qx ID=debian /etc/os-release; then
        echo "1..0 # SKIP the machine boots Debian's kernel, and this is not Debian"
        exit 0
    fi
    # The guest has a /tmp of its own, so the scripts travel in the directory that it shares.
    mkdir -p "$build/tests/verbs/guest/"{verbs,command} && cd "$build" &&
        cp "$here/soft-roce.sh" tests/verbs/guest/verbs/ &&
        cp "$here/../command/tap.bash" tests/verbs/guest/command/ || exit
    # With two processors on a busy host, each keeps waiting for the other.
    export RDMA_VM_CPUS=${RDMA_VM_CPUS:-1} RDMA_VM_TIMEOUT=${RDMA_VM_TIMEOUT:-3600}
    RDMA_VM_DEVICES=4 exec "$here/../lab/rdma-vm" \
        env IN_GUEST=1 tests/verbs/guest/verbs/soft-roce.sh "$build" "${@:2}"
fi

COMMAND=$build/tools/weft
# shellcheck source=tests/command/tap.bash
source "$here/../command/tap.bash"
PATH=$PATH:/usr/sbin:/sbin
export WEFT_PROVIDERS=verbs WEFT_SPIN=0
wrapper=()

# Root may lock any amount, until it gives up that right.
limit_locked_memory() {
    wrapper=(prlimit "--memlock=$(($1 << 10))" setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock)
}

packets() {
    cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"
}

# expect_packets DEVICE... -- COMMAND...: these devices send packets meanwhile, and no other does.
expect_packets() {
    local device wanted=
    local -A before
    while [[ $1 != -- ]]; do wanted+=" $1" && shift; done
    for device in rxe{0..3}; do before[$device]=$(packets "$device"); done
    "${@:2}"
    for device in rxe{0..3}; do
        local sent=$(($(packets "$device") - ${before[$device]}))
        [[ $wanted == *$device* ]] || expect_equal "$device sent $sent" "$device sent 0"
        [[ $wanted != *$device* ]] || ((sent > 50)) || fail "$device sent only $sent packets"
    done
}

# suite PROGRAM DEVICE DEVICE ARGUMENT...: odd ranks get the second device.
suite() {
    WEFT_VERBS_DEVICE=$2 "$build/tests/$1" "--provider=$WEFT_PROVIDERS" --huge=no \
        --prefix={1,3}":env WEFT_VERBS_DEVICE=$3" "${@:4}" 2>&1 | tee "$build/tests/verbs/${1#*/}-$2.log" >out
    ((PIPESTATUS[0] == 0)) || fail "$(grep -E '^rank|FAILED' out)"
}

# soak SECONDS DEVICES...: a rank for each list of devices, or with none of them for "-". Each has
# its own place to meet local peers, as on different hosts. `wrapper` starts the job.
soak() {
    expect_status 0 "${wrapper[@]}" weft run -n $(($# - 1)) unshare --mount sh -c '
        shift "$WEFT_RANK"
        if [ "$1" = - ]; then
            for hidden in /sys/class/infiniband* /dev/infiniband; do
                mount -t tmpfs none "$hidden" || exit
            done
            set -- ""
        fi
        export WEFT_VERBS_DEVICE="$1" WEFT_SHM_DIRECTORY="$(mktemp -d)"
        exec weft bench soak --seconds "$0" --json' "$@"
}

verbs_soak() {
    soak "$@"
    expect_json '.providers == ["verbs"] and .results[0].rounds >= 2'
}

plain_soak() {
    expect_packets rxe0 -- expect_status 0 weft run -n 2 weft bench soak --seconds 5 --json
    expect_json ".providers == [\"$WEFT_PROVIDERS\"] and .results[0].rounds >= 2"
    expect_equal "$(cat err)" ""
}

use_ofi() {
    [[ -x $build/tests/verbs/rxm ]] || skip "the ofi provider was not built"
    export WEFT_PROVIDERS=ofi WEFT_OFI_PROVIDER='verbs;ofi_rxm'
}

# expect_warnings TEXT: each of two ranks has warned once, and of that.
expect_warnings() {
    expect_equal "$(grep -c "warning.*$1" out) of $(grep -c warning out)" "2 of 2"
}

port_is() {
    grep -q "$2" "/sys/class/infiniband/$1/ports/1/state"
}

has_sent() {
    (($(packets "$1") > $2))
}

test_verbs_keeps_its_contract() {
    trap 'ip link set eth0 up; eventually port_is rxe0 ACTIVE' EXIT
    expect_packets rxe0 rxe1 -- expect_status 0 "$build/tests/verbs/links"
}

test_short_conformance_between_two_devices() {
    expect_packets rxe0 rxe1 -- suite conformance/conformance rxe0 rxe1 \
        'truncation_fills*' 'a_notice_follows*' 'local_buffers*' 'a_stale_key*' \
        'a_connected_peer_killed*' 'the_descriptor_drives_an_event_loop'
}

test_stopped_targets_and_forks() {
    expect_packets rxe0 rxe1 -- suite verbs/ranks rxe0 rxe1 '*is_stopped' '*a_fork'
}

test_short_unmapped_memory_and_regions() {
    expect_packets rxe0 rxe1 -- suite verbs/ranks rxe0 rxe1 'new_pages*' 'messages_in_a_region*'
}

test_a_thousand_sends_register_once() {
    expect_packets rxe0 rxe1 -- suite verbs/ranks rxe0 rxe1 'a_thousand*'
}

test_the_cache_sees_each_change_on_this_kernel() {
    expect_status 0 "$build/tests/rdma/cache"
    ! grep SKIPPED out err || fail "the cache is off"
}

test_stripes_outlive_a_cut_port() {
    trap 'tc qdisc del dev to-eth3 root' EXIT
    suite verbs/ranks rxe0 rxe1 'large_messages_stripe*'
    expect_text out 'warning: verbs does not stripe over rxe2 port 1 to 10.78.0.4'
}

test_stripes_move_to_the_second_port_when_the_first_goes_down() {
    trap 'ip link set eth0 up; eventually port_is rxe0 ACTIVE' EXIT
    suite verbs/ranks rxe0 rxe1 'a_port_that_goes_down*'
    expect_warnings 'is reached by verbs rxe[23] .*instead of verbs'
}

test_short_one_link_stripes_over_four_devices() {
    expect_packets rxe{0..3} -- expect_status 0 \
        weft run -n 2 weft bench bandwidth --sizes 1M --iterations 48 --json
    expect_json '.providers == ["verbs"]'
}

# On one host a link stays within its offerer's device, and one of the ranks offers none.
test_four_ranks_take_four_devices() {
    local device used=0
    local -A before
    for device in rxe{0..3}; do before[$device]=$(packets "$device"); done
    WEFT_MAX_RAILS=0 expect_status 0 weft run -n 4 weft bench soak --seconds 0
    for device in rxe{0..3}; do ! has_sent "$device" "${before[$device]}" || used=$((used + 1)); done
    expect_equal "$used" 3
}

# expect_class BITS: rxe0's packets have these in their IP header.
expect_class() {
    tc qdisc add dev to-eth1 clsact
    tc filter add dev to-eth1 egress protocol ip u32 match ip dport 4791 0xffff \
        match ip tos "$1" 0xfc action pass
    expect_packets rxe0 rxe1 -- verbs_soak 0 rxe0 rxe1
    tc -s filter show dev to-eth1 egress >out
    tc qdisc del dev to-eth1 clsact
    grep -q 'Sent [1-9]' out || fail "no packet had the class $1"
}

test_packets_carry_the_traffic_class_of_the_setting_or_else_of_the_port() {
    port=/sys/kernel/config/rdma_cm/rxe0
    mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
    mkdir $port
    trap 'echo 0 >$port/ports/1/default_roce_tos; rmdir $port' EXIT
    echo 160 >$port/ports/1/default_roce_tos
    expect_class 0xa0
    WEFT_VERBS_TRAFFIC_CLASS=106 expect_class 0x68
}

test_soak_between_two_devices() {
    expect_packets rxe0 rxe1 -- verbs_soak 2 rxe0 rxe1
    expect_equal "$(cat err)" ""
}

test_short_soak_within_one_device() {
    WEFT_VERBS_DEVICE=rxe0 plain_soak
}

test_short_ofi_soak() {
    use_ofi
    plain_soak
}

test_short_ofi_closes_with_packets_unread() {
    use_ofi
    expect_packets rxe0 -- expect_status 0 "$build/tests/verbs/rxm" 'closing*'
}

test_ofi_locks_no_more_for_more_peers() {
    use_ofi
    expect_packets rxe0 -- expect_status 0 "$build/tests/verbs/rxm" 'locked*'
}

test_a_port_that_is_down_warns_once_and_hides_no_other() {
    trap 'ip link set eth2 up; eventually port_is rxe2 ACTIVE' EXIT
    ip link set eth2 down
    eventually port_is rxe2 DOWN
    WEFT_VERBS_DEVICE=rxe2 expect_status 1 weft info
    expect_text err "rxe2 port 1 is down"
    unset WEFT_PROVIDERS
    expect_packets rxe3 -- verbs_soak 0 rxe2,rxe3 rxe3
    expect_equal "$(cat err)" ""
    soak 0 rxe2 rxe3
    expect_json '.providers == ["tcp"]'
    expect_equal "$(grep -c 'warning.*rxe2 port 1 is down' err)" 1
}

test_a_setting_that_matches_nothing_is_named() {
    local setting
    for setting in verbs_device=mlx5_9 verbs_port=2 verbs_gid_index=200; do
        local name=${setting%=*}
        expect_status 1 env "WEFT_${name^^}=${setting#*=}" weft info
        expect_text err "$name"
    done
    WEFT_VERBS_DEVICE=rxe1 WEFT_VERBS_PORT=1 WEFT_VERBS_GID_INDEX=1 expect_packets rxe1 -- \
        expect_status 0 weft run -n 2 weft bench latency --sizes 8 --iterations 100
}

test_too_little_locked_memory_says_how_much_is_needed() {
    limit_locked_memory 64
    local words='at least [0-9]* KiB of locked memory, and the limit is 64 KiB'
    expect_status 1 "${wrapper[@]}" weft info
    grep -q "verbs.*$words" err || fail "the error does not say how much"
    unset WEFT_PROVIDERS
    soak 0 rxe0 rxe1
    expect_json '.providers == ["tcp"]'
    expect_equal "$(grep -c "warning.*$words" err) of $(wc -l <err)" "2 of 2"
}

test_memory_that_cannot_be_locked_is_copied_instead() {
    export WEFT_VERBS_DEVICE=rxe0
    limit_locked_memory 1200
    expect_packets rxe0 -- expect_status 0 "${wrapper[@]}" \
        weft run -n 2 weft bench bandwidth --sizes 256K --iterations 16 --json
    expect_json '.providers == ["verbs"]'
    expect_text err "copies data through its buffers"
}

test_a_job_may_mix_ranks_with_and_without_rdma() {
    unset WEFT_PROVIDERS
    expect_packets rxe0 rxe1 -- soak 0 rxe0 rxe1 -
    expect_json '.providers | sort == ["tcp", "verbs"]'
    expect_equal "$(cat err)" ""
}

test_a_fabric_that_passes_no_packets_warns() {
    trap 'tc qdisc del dev to-eth1 root' EXIT
    tc qdisc add dev to-eth1 root netem loss 100%
    unset WEFT_PROVIDERS
    soak 0 rxe0 rxe1
    expect_json '.providers == ["tcp"]'
    grep -q 'warning.*verbs' err || fail "no warning"
}

test_short_a_cut_rail_gives_way_to_the_second_with_one_warning_and_returns() {
    trap 'tc qdisc del dev to-eth1 root 2>/dev/null || true' EXIT
    expect_packets rxe{0..3} -- suite verbs/ranks rxe0 rxe1 'a_cut_rail*second*'
    expect_warnings 'is reached by verbs rxe[23] .*instead of verbs'
}

test_a_cut_rail_gives_way_to_tcp_with_one_warning_and_returns() {
    trap 'tc qdisc del dev to-eth1 root 2>/dev/null || true' EXIT
    expect_packets rxe0 rxe1 -- suite verbs/ranks rxe0 rxe1 'a_cut_rail*tcp*'
    expect_warnings 'is reached by tcp instead of verbs'
}

# The port stays up, so only silence tells of the cut.
test_a_rail_cut_in_mid_soak_loses_nothing() {
    local first second
    first=$(packets rxe0) second=$(packets rxe2)
    trap 'tc qdisc del dev to-eth1 root' EXIT
    WEFT_MAX_RAILS=0 verbs_soak 4 rxe0,rxe2 rxe1,rxe3 &
    eventually has_sent rxe0 $((first + 1000))
    expect_equal "$(packets rxe2)" "$second"
    tc qdisc add dev to-eth1 root netem loss 100%
    wait $!
    has_sent rxe2 $((second + 50)) || fail "the second port carried nothing"
    tc -s qdisc show dev to-eth1 | grep -q 'dropped [1-9]' || fail "the cut dropped nothing"
}

# examine DEVICES DEVICES: the doctor on two hosts. Their TCP is their own, and the devices shared.
examine() {
    expect_status 0 weft run -n 2 sh -c '
        shift "$WEFT_RANK"
        export WEFT_VERBS_DEVICE="$1" WEFT_IF_INCLUDE=net0 WEFT_RENDEZVOUS=10.78.0.100:7000
        exec nsenter "--net=/run/netns/h$WEFT_RANK" weft doctor --json' sh "$@"
}

test_the_doctor_tries_each_device_and_blames_no_tcp_for_a_dead_fabric() {
    local host
    trap 'tc qdisc del dev to-eth0 root; ip -all netns del' EXIT
    for host in 0 1; do
        ip netns add "h$host"
        ip link add "to-h$host" master br0 up type veth peer name net0 netns "h$host"
        ip -n "h$host" -batch - <<<"addr add 10.78.0.10$host/24 dev net0"$'\nlink set net0 up'
    done
    unset WEFT_PROVIDERS
    expect_packets rxe{0..3} -- examine rxe0,rxe2 rxe1,rxe3
    expect_json '[.paths[] | select(.provider == "verbs" and .bytes_per_s > 0).interface] | sort ==
        ["rxe0", "rxe1", "rxe2", "rxe3"]'
    expect_json '.findings == []'
    tc qdisc add dev to-eth0 root netem loss 100%
    examine rxe0 rxe1,rxe3
    expect_json '[.findings[].kind] - ["untested"] == ["dead_network", "tcp_beside_rdma"]'
    expect_json 'all(.paths[]; (.provider == "tcp") == (.result == "works"))'
}

test_whole_conformance_between_two_devices() {
    expect_packets rxe0 rxe1 -- suite conformance/conformance rxe0 rxe1 "${chosen[@]}"
}

test_whole_conformance_within_one_device() {
    expect_packets rxe2 -- suite conformance/conformance rxe2 rxe2 "${chosen[@]}"
}

test_whole_conformance_over_ofi() {
    use_ofi
    expect_packets rxe0 -- suite conformance/conformance "" "" "${chosen[@]}"
}

for name in $(compgen -A function test_); do
    # shellcheck disable=SC2053 # it is a pattern
    [[ ${name#test_} == $pattern ]] || unset -f "$name"
done
run_tests
