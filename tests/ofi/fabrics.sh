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
test_efa_with_reads_and_writes() { over_mock 'read write lavish' efa; }
test_efa_with_reads_only() { over_mock read efa; }
test_efa_with_neither() { over_mock '' efa; }

test_no_thread_polls_the_card_while_libfabric_closes_it_at_exit() {
  use_mock unload
  WEFT_PROVIDERS=ofi WEFT_IF_INCLUDE=lo WEFT_SPIN=1s "$conformance" --provider=ofi '*beside_a_blocked_thread'
}

test_eviction_failover_and_the_choice_for_each_peer() {
  local ranks=("$BUILD/tests/ofi/ranks" --provider=ofi --patience=20)
  export WEFT_PROVIDERS=ofi WEFT_IF_INCLUDE=lo
  use_mock 'read write'
  "${ranks[@]}" --skip='*next_card*'
  (($(counted writes) > 0)) || fail "the card wrote nothing"
  use_mock 'read write six'
  "${ranks[@]}" --prefix="0:env EFA_MOCK_FAULTS=$TMPDIR" '*next_card*'
}

# cards_that WORD LEAST: those of the report whose counter is that high, once for each endpoint.
cards_that() {
  awk -v word="$1" -v least="$2" '{ for (i = 3; i < NF; i++) if ($i == word && $(i + 1) >= least) print $2 }' \
    "$EFA_MOCK_REPORT" | sort | paste -sd ' '
}

test_large_puts_stripe_over_as_many_cards_as_max_rails_allows() {
  local rails
  use_mock 'read write six'
  for rails in 0:1 1:2 4:4; do
    rm -f "$EFA_MOCK_REPORT"
    job "h1 h1" WEFT_PROVIDERS=ofi "WEFT_MAX_RAILS=${rails%:*}" put --sizes 4M --iterations 4
    expect_provider ofi
    expect_between "${rails#*:}" "$(cards_that writes 2 | wc -w)" "${rails#*:}" "cards that wrote"
  done
}

# Cards 3 and 4 are on the node that has the CPUs.
test_ranks_spread_over_the_nearest_cards() {
  local card nodes=/sys/devices/system/node
  use_mock six
  mount -t tmpfs tmpfs "$nodes"
  mkdir -p "$TMPDIR/class" "$nodes"/node{0,1}
  echo 0-1 >"$nodes/online"
  echo 0-1023 >"$nodes/node1/cpulist"
  echo 10 32 >"$nodes/node0/distance"
  echo 32 10 >"$nodes/node1/distance"
  for card in {0..5}; do
    mkdir -p "$TMPDIR/class/infiniband/mock$card/device"
    echo $((card == 3 || card == 4)) >"$TMPDIR/class/infiniband/mock$card/device/numa_node"
  done
  cp -a /sys/class/net "$TMPDIR/class"
  mount --bind "$TMPDIR/class" /sys/class
  WEFT_PROVIDERS=ofi "$weft" run -n 4 "$weft" bench alltoall >/dev/null
  expect_text "$(cards_that sends 1)" '^mock3 mock3 mock4 mock4$'
}

# most_locked: the KiB of the endpoints of the report, each amount once.
most_locked() { awk '{ print int($NF / 1024) }' "$EFA_MOCK_REPORT" | sort -nu | paste -sd ' '; }

# Of the efa fabric's 5,580 KiB for each card, the mock has libfabric's formula.
test_locked_memory_is_as_documented_whatever_the_peers() {
  use_mock 'read write six deep'
  job "h1 h1" WEFT_PROVIDERS=ofi alltoall
  job "h1 h1 h1 h1 h1 h1" WEFT_PROVIDERS=ofi alltoall
  expect_provider ofi
  expect_text "$(most_locked)" '^0 5120$'
  rm "$EFA_MOCK_REPORT"
  job "h1 h1" WEFT_PROVIDERS=ofi WEFT_OFI_FABRIC=efa alltoall
  expect_text "$(most_locked)" '^5580 10700$'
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

# The efa fabric locks its receive pool at the first poll, and aborts if it cannot tell of a failure.
test_any_limit_on_locked_memory_gives_a_warning_or_efa() {
  local limit
  use_mock 'memlock deep'
  for limit in 2048 4096 8192; do
    (ulimit -Sl "$limit" && job "h1 h2" WEFT_OFI_PROVIDER=efa WEFT_OFI_FABRIC=efa alltoall &&
      expect_provider tcp &&
      expect_between 1 "$(grep -c "limited to $limit KiB" <<<"$err")" 2 "warnings from two ranks")
  done
}

test_a_fork_on_an_old_kernel_does_not_abort() {
  use_mock fork
  few=('*fork*')
  FULL='' FI_EFA_USE_HUGE_PAGE=0 conform h1 h1 h1 h1
  FI_EFA_USE_HUGE_PAGE=1 WEFT_PROVIDERS=ofi "$weft" info >/dev/null 2>"$TMPDIR/err"
  expect_text "$(<"$TMPDIR/err")" 'fork.*FI_EFA_USE_HUGE_PAGE'
}

test_bad_settings_are_explained() {
  use_mock ''
  expect_text "$(WEFT_OFI_PROVIDER=weft "$weft" info 2>&1)" 'weft over itself'
  export WEFT_PROVIDERS=ofi
  expect_text "$(WEFT_OFI_PROVIDER=nonesuch "$weft" info 2>&1)" '"nonesuch" has no .*fi_info'
  expect_text "$(WEFT_OFI_DEVICE='other*' "$weft" info 2>&1)" 'nothing that matches .*other\*'
}

run_tests "$@"
