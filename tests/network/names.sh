#!/usr/bin/env bash
# Host names that mislead, repeat, or resolve late or never.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

# as_rank HOST COMMAND...: its output, when run as a rank on that host would be.
as_rank() {
  new_folder
  netlab-job "$1" "$here/start-rank" "$folder" "${@:2}" 2>/dev/null || true
  output 0
}

# Debian's installer writes this line, so each host takes its own name for a loopback address.
resolve_own_name_to_loopback() {
  local host
  for host in "${HOSTS[@]}"; do
    sed "s/.* $host\$/127.0.1.1 $host/" /etc/hosts >"$TMPDIR/hosts-$host"
    on_start "$host" "mount --bind $TMPDIR/hosts-$host /etc/hosts"
    expect_text "$(as_rank "$host" getent hosts "$host")" '^127\.0\.1\.1 '
  done
}

# expect_local_ranks "RANK of SIZE"...: one for each rank.
expect_local_ranks() {
  local rank=0 expected
  for expected; do
    expect_text "$(reported "$rank" local)" "^$expected\$"
    rank=$((rank + 1))
  done
}

test_own_name_resolving_to_loopback_has_no_effect() {
  resolve_own_name_to_loopback
  connects_by 10.77.0.@ eth0
}

test_rendezvous_name_resolving_to_loopback_on_rank_0_is_reachable() {
  resolve_own_name_to_loopback
  exchange join "h1 h2 h1 h3" WEFT_RENDEZVOUS=h1:7000
  expect_route 10.77.0.@ eth0
  expect_local_ranks "0 of 2" "0 of 1" "1 of 2" "0 of 1"
}

test_own_name_resolving_to_nothing_has_no_effect() {
  local host
  # The name server is silent, so a lookup would outlast the case.
  replace_file /etc/resolv.conf $'nameserver 10.77.0.254\noptions timeout:30 attempts:5'
  nft 'add table inet dns; add chain inet dns in { type filter hook input priority 0; }
    add rule inet dns in th dport 53 drop'
  for host in "${HOSTS[@]}"; do on_start "$host" "hostname nameless-$host"; done
  expect_text "$(as_rank h2 hostname)" '^nameless-h2$'
  expect_no_text "$(as_rank h2 timeout 0.2 getent hosts nameless-h2)" .
  connects_by 10.77.0.@ eth0
}

test_hosts_with_one_name_keep_their_local_ranks() {
  local host
  for host in "${HOSTS[@]}"; do
    on_start "$host" 'hostname localhost'
    expect_text "$(as_rank "$host" hostname)" '^localhost$'
  done
  exchange join "h1 h2 h1 h3 h2 h1"
  expect_route 10.77.0.@ eth0
  expect_local_ranks "0 of 3" "0 of 2" "1 of 3" "0 of 1" "1 of 2" "2 of 3"
  exchange swap "h1 h2 h1 h3"
  expect_route 10.77.0.@ eth0
}

has_asked_in_vain() { no_rank_complained && (($(packets "$1" dns queries) > 0)); }

test_rendezvous_name_may_resolve_later() {
  each_nft 'table inet dns {
    counter queries {}
    chain out { type filter hook output priority 0; udp dport 53 counter name queries; }
  }'
  start_exchange join "h1 h2 h3" WEFT_RENDEZVOUS=leader:7000
  await has_asked_in_vain h2
  await has_asked_in_vain h3
  echo '10.77.0.1 leader' >>/etc/hosts
  finish
  expect_route 10.77.0.@ eth0
}

test_rendezvous_name_that_never_resolves_is_quoted() {
  start_exchange join "h1 h2" WEFT_RENDEZVOUS=leader:7000 WEFT_JOIN_TIMEOUT=500ms
  finish_failing
  expect_text "$(errors 1)" leader
  expect_text "$(errors 1)" 'resolve|look'
}

run_tests "$@"
