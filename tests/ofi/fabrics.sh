#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2154,SC2317 # the harness sets $weft, and calls the cases
# Whole jobs over the ofi provider between lab hosts: on libfabric's tcp and udp, and on the mock of
# EFA. With FULL=1 each fabric gets the whole conformance suite, and not only a few cases.
source "$(dirname "$(readlink -f "$0")")/../network/harness.bash"
readonly conformance=$BUILD/tests/conformance/conformance
unset "${!WEFT_@}" "${!FI_@}"

few=('expected_messages_of_every_size_cross' 'gets_of_every_size*' 'a_connected_peer_killed*'
  'a_completed_put*' 'a_computing_rank*' '*loop_without_a_progress_thread')

# conform HOST...: rank i runs on the i-th host.
conform() {
  local options=() hosts=("$@") rank
  for rank in "${!hosts[@]}"; do options+=("--prefix=$rank:netlab-on ${hosts[rank]}"); done
  [[ ${FULL:-} ]] || options+=("${few[@]}")
  WEFT_PROVIDERS=ofi "$conformance" --provider=ofi --huge=no --patience=20 "${options[@]}"
}

# job "HOST..." [WEFT_NAME=VALUE...] BENCHMARK...: leaves its output in $out and $err.
job() {
  local settings=() places=$1 status=0
  shift
  while [[ $1 == WEFT_*=* ]]; do settings+=("$1") && shift; done
  out=$(netlab-job "${settings[@]}" "$places" "$weft" bench "$@" --json 2>"$TMPDIR/err") || status=$?
  err=$(<"$TMPDIR/err")
  echo "$err"
  return "$status"
}

expect_provider() { jq -e ".providers == [\"$1\"]" <<<"$out" >/dev/null || fail "not by $1: $out"; }

soak() {
  job "$1" WEFT_PROVIDERS=ofi "${@:2}" soak --seconds "$([[ ${FULL:-} ]] && echo 5 || echo 1)"
  expect_provider ofi
}

over_sockets() {
  WEFT_OFI_PROVIDER=$1 conform h1 h2 h3 h1
  soak "h1 h2" "WEFT_OFI_PROVIDER=$1"
}

test_tcp_carries_the_suite_and_the_soak() { over_sockets 'tcp;ofi_rxm'; }

test_shm_carries_the_suite_and_the_soak() {
  WEFT_OFI_PROVIDER=shm conform h1 h1 h1 h1
  soak "h1 h1" WEFT_OFI_PROVIDER=shm
}

test_udp_carries_the_suite_and_the_soak() {
  each_nft 'table inet udp_watch {
    counter seen {}
    chain in { type filter hook input priority 0; iifname eth0 meta l4proto udp counter name seen; }
  }'
  over_sockets 'udp;ofi_rxd'
  (($(packets h2 udp_watch seen) > 1000)) || fail "UDP did not carry the data"
}

use_mock() {
  export EFA_MOCK=$1 EFA_MOCK_REPORT=$TMPDIR/report FI_PROVIDER=weft # which must not hide efa
  export FI_PROVIDER_PATH=$BUILD/tests/ofi/mock
}

# counted WORD: that counter of the mock, over all endpoints.
counted() { grep -oE " $1 [0-9]+" "$EFA_MOCK_REPORT" | awk '{ sum += $2 } END { print sum + 0 }'; }

# over_mock CARD FABRIC: the mock reaches only its own host.
over_mock() {
  local counter
  use_mock "$1"
  WEFT_OFI_FABRIC=$2 conform h1 h1 h1 h1
  soak "h1 h1 h1" "WEFT_OFI_FABRIC=$2"
  [[ $(cut -d ' ' -f 1 "$EFA_MOCK_REPORT" | sort -u) == "$2" ]] || fail "not only $2 was used"
  for counter in sends reordered pushed_back not_ready reads writes; do
    note "$counter $(counted "$counter")"
  done
  (($(counted reordered) > 0 && $(counted pushed_back) > 0)) || fail "the mock was too kind"
  [[ $1 != *read* ]] || (($(counted reads) > 0)) || fail "the card read nothing"
  [[ $1 != *write* ]] || (($(counted writes) > 0)) || fail "the card wrote nothing"
}

test_efa_direct_with_reads_and_writes() { over_mock 'read write' efa-direct; }
test_efa_direct_with_neither() { over_mock '' efa-direct; }
test_efa_with_reads_and_writes() { over_mock 'read write' efa; }
test_efa_with_reads_only() { over_mock read efa; }
test_efa_with_neither() { over_mock '' efa; }

test_eviction_and_the_choice_for_each_peer() {
  use_mock 'read write'
  WEFT_PROVIDERS=ofi WEFT_IF_INCLUDE=lo "$BUILD/tests/ofi/ranks" --provider=ofi --patience=20
  (($(counted writes) > 0)) || fail "the card wrote nothing"
}

test_registered_memory_does_not_grow_with_the_peers() {
  use_mock ''
  job "h1 h1" WEFT_PROVIDERS=ofi alltoall
  job "h1 h1 h1 h1 h1 h1" WEFT_PROVIDERS=ofi alltoall
  expect_provider ofi
  expect_between 1 "$(awk '{ print $NF }' "$EFA_MOCK_REPORT" | sort -u | paste -sd +)" \
    $((5 << 20)) "the sum of the distinct amounts"
}

# with_card COMMAND...: runs it where /sys shows an EFA card, and /dev has no RDMA device.
with_card() {
  # shellcheck disable=SC2016 # expanded inside
  unshare --mount bash -ec 'card=/sys/bus/pci/devices/0000:00:06.0
    mount -t tmpfs tmpfs /sys/bus && mkdir -p $card
    echo 0x1d0f >$card/vendor && echo 0xefa1 >$card/device
    [[ ! -d /dev/infiniband ]] || mount -t tmpfs tmpfs /dev/infiniband
    exec "$@"' with_card "$@"
}

# unasked [WRAPPER...]: two ranks that demand nothing and cannot share memory, as on two hosts.
unasked() {
  [[ ! $(compgen -G '/sys/class/infiniband/*') ]] || skip "this host has an RDMA device"
  # shellcheck disable=SC2016 # expanded inside
  out=$(WEFT_IF_INCLUDE=lo "$@" "$weft" run -n 2 sh -c \
    'WEFT_SHM_DIRECTORY=$(mktemp -d) exec "$0" bench alltoall --json' "$weft" 2>"$TMPDIR/err")
  err=$(<"$TMPDIR/err")
}

test_unasked_only_a_card_loads_libfabric_and_only_efa_beats_tcp() {
  use_mock ''
  unset FI_PROVIDER
  unasked env LD_DEBUG=files
  expect_provider tcp
  expect_text "$err" 'file=libweft\.so'
  expect_no_text "$err" 'libfabric|libibverbs|warning'
  unasked with_card
  expect_provider ofi
  expect_no_text "$err" .
  EFA_MOCK=absent unasked with_card
  expect_provider tcp
}

test_a_withheld_card_gives_one_warning_or_fails_a_demand() {
  use_mock absent
  with_card "$weft" info >/dev/null 2>"$TMPDIR/err"
  expect_between 1 "$(grep -c '0000:00:06.0.*vpc.amazonaws.com/efa' "$TMPDIR/err")" 1 warnings
  ! WEFT_PROVIDERS=ofi with_card "$weft" info >/dev/null 2>"$TMPDIR/err" || fail "it opened"
  expect_text "$(<"$TMPDIR/err")" 'vpc.amazonaws.com/efa'
}

test_a_fabric_that_passes_nothing_gives_one_warning_or_fails_a_demand() {
  local settings=(WEFT_OFI_FABRIC=efa WEFT_HANDSHAKE_TIMEOUT=2s)
  use_mock silent
  job "h1 h2" WEFT_OFI_PROVIDER=efa "${settings[@]}" alltoall
  expect_provider tcp
  expect_between 1 "$(grep -c 'security group' <<<"$err")" 2 "warnings from two ranks"
  ! job "h1 h2" WEFT_PROVIDERS=ofi "${settings[@]}" alltoall || fail "the demand was ignored"
  expect_text "$err" 'security group'
}

test_too_little_locked_memory_says_how_much_is_needed() {
  use_mock memlock
  ulimit -Sl 64
  ! WEFT_PROVIDERS=ofi "$weft" info >/dev/null 2>"$TMPDIR/err" || fail "it opened"
  expect_text "$(<"$TMPDIR/err")" 'limited to 64 KiB, and weft needs 5120 KiB.*ulimit -l'
}

test_bad_settings_are_explained() {
  use_mock ''
  expect_text "$(WEFT_OFI_PROVIDER=weft "$weft" info 2>&1)" 'weft over itself'
  export WEFT_PROVIDERS=ofi
  expect_text "$(WEFT_OFI_PROVIDER=nonesuch "$weft" info 2>&1)" '"nonesuch" has no .*fi_info'
  expect_text "$(WEFT_OFI_DEVICE='other*' "$weft" info 2>&1)" 'nothing that matches .*other\*'
}

run_tests "$@"
