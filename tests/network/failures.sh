#!/usr/bin/env bash
# Peers that cannot be reached, vanish, or are slow to accept.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

test_unreachable_peer_fails_at_the_deadline_listing_what_was_tried() {
  local error
  "$lab/scenarios/duplicate-bridge" true
  await_up virbr0
  add_nic eth1 br1 10.1.0.@/24
  drop_tcp 'iifname eth0'
  each_nft 'add rule inet fault in iifname eth1 tcp dport 20011 reject with tcp reset'
  start_exchange swap "h1 h2" WEFT_CONNECT_TIMEOUT=1500ms WEFT_PORTS=20011-20011
  finish_failing
  (($(packets h2 fault dropped) > 0)) || fail "nothing was dropped"
  expect_between 1400 "$(reported 0 failed_ms)" 10000 "the time to the error"
  error=$(errors 0)
  expect_text "$error" '^status -9 '
  expect_text "$error" '^cannot reach .*[0-9a-f]{4}\.\.[0-9a-f]{2}.* after 1\.?5'
  expect_text "$error" '^  tcp 10\.77\.0\.2:20011 via eth0 +no answer.*firewall'
  expect_text "$error" '^  tcp 10\.1\.0\.2:20011 via eth1 .*refused'
  expect_text "$error" '^  tcp 192\.168\.122\.1:20011 \(local\) +another process answered.*virbr0'
  expect_text "${error##*$'\n'}" '^[A-Z].*\.$' # what to do next
}

test_unreachable_rank_is_named_with_its_host() {
  drop_tcp 'ip saddr 10.77.0.2-10.77.0.3 ip daddr 10.77.0.2-10.77.0.3'
  start_exchange join "h1 h2 h3" WEFT_CONNECT_TIMEOUT=2s
  await grep -qs 'cannot reach' "$folder/err.1" "$folder/err.2"
  (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"
  expect_text "$(errors 1 && errors 2)" '^cannot reach rank (1 \(h2|2 \(h3), '
}

test_host_that_vanishes_silently_is_lost_after_peer_timeout() {
  local rank
  hold exchanged
  new_folder
  start "h1 h2 h3" WEFT_PEER_TIMEOUT=2s "$programs/exchange" "$folder" join 2
  await_stage exchanged
  ip link set to-h3 nomaster # its carrier stays, and no reset gets out
  release exchanged
  finish
  for rank in 0 1; do
    expect_text "$(reported "$rank" loss)" 'rank 2 \(h3'
    expect_text "$(reported "$rank" "path $((1 - rank))")" "^tcp 10.77.0.$((2 - rank)):[0-9]+ via eth0\$"
    note "rank $rank lost it after $(reported "$rank" lost_ms) ms, with peer_timeout=2s"
    # The silence began before the wait did, and the default would be 30 s.
    expect_between 500 "$(reported "$rank" lost_ms)" 15000 "rank $rank's wait"
  done
}

listen_overflows() {
  ip netns exec "$1" cat /proc/net/netstat | awk '$1 == "TcpExt:" {
    for (i = 2; i <= NF; i++) if ($i == "ListenOverflows") column = i; else if (i == column) print $i
  }'
}
has_overflowed() { no_rank_complained && (($(listen_overflows h1) >= $1)); }

test_many_endpoints_all_connect_to_a_paused_listener() {
  ulimit -n 8192 || skip "too few descriptors are allowed"
  ip netns exec h1 sysctl -qw net.core.somaxconn=8
  hold introduced
  new_folder
  start "h1 h2" "$programs/crowd" "$folder" 200
  await_stage introduced
  kill -STOP "$(pid_of 0)"
  release introduced
  await has_overflowed 150
  kill -CONT "$(pid_of 0)"
  finish
  expect_between 200 "$(output 1 | grep -cE '^path 0 tcp 10.77.0.1:[0-9]+ via eth0$')" 200 "the count connected"
  expect_between 200 "$(counter 0 peers)" 200 "the listener's count of peers"
}

run_tests "$@"
