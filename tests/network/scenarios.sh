#!/usr/bin/env bash
# The lab's scenarios, each survived with no interface settings.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

soak() {
  bench "$1" soak --seconds "$2"
  expect_text "$(output 0)" '\btcp\b'
  expect_sent_by eth0
}

# Leaves a scenario's network in place for the jobs that follow.
shape_as() { "$lab/scenarios/$1" true; }

test_duplicate_bridges_do_not_mislead() {
  under duplicate-bridge
  soak "h1 h1 h2 h2 h3 h3" 1
  exchange swap "h1 h1 h2 h2 h3 h3"
  expect_route 10.77.0.@ eth0
}

# SYNs by eth0 are dropped, or they would win before any connect to a bridge's address had begun.
force_wrong_connects() {
  shape_as duplicate-bridge
  await_up docker0
  await_up virbr0
  drop_tcp 'iifname eth0'
  each_nft 'table inet wrong {
    counter answers {}
    chain in {
      type filter hook input priority 0
      iifname lo ip saddr { 172.17.0.1, 192.168.122.1 } tcp sport 20000 tcp flags & (fin | rst) != 0 counter name answers
    }
  }'
}
has_turned_away() { no_rank_complained && (($(packets "$1" wrong answers) > 0)); }

test_wrongly_reached_rank_is_untouched() {
  local rank
  force_wrong_connects
  # Every host uses the same two ports, so every wrong connect finds a rank of this job.
  start_exchange swap "h1 h1 h2 h2" WEFT_PORTS=20000-20001
  await has_turned_away h1
  await has_turned_away h2
  stop_dropping
  finish
  expect_route 10.77.0.@ eth0
  for rank in 0 1 2 3; do expect_between 3 "$(counter "$rank" peers)" 3 "rank $rank's count of peers"; done
}

test_wrongly_reached_job_is_untouched() {
  force_wrong_connects
  hold introduced
  start_exchange swap h1 WEFT_PORTS=20000-20000
  await_stage introduced
  local bystander=("$folder" "$job_pid")

  on_start h1 'export WEFT_PORTS=20001-20001'
  start_exchange swap "h1 h2" WEFT_PORTS=20000-20000
  await has_turned_away h1
  stop_dropping
  finish
  expect_route 10.77.0.@ eth0

  folder=${bystander[0]} job_pid=${bystander[1]}
  release introduced
  finish
  (($(counter 0 accepts) > 0)) || fail "nobody reached the bystander"
  (($(counter 0 peers) == 0 && $(counter 0 handshakes) == 0)) || fail "the bystander gained a peer"
}

slowest_exchange() { for rank in "${!placement[@]}"; do reported "$rank" first_exchange_ms; done | sort -n | tail -n 1; }

test_black_hole_interface_costs_little() {
  local plain raced dropped
  need_tun
  under black-hole-interface
  soak "h1 h2 h3" 1
  exchange swap "h1 h2 h3" WEFT_IF_INCLUDE=eth0
  plain=$(slowest_exchange)
  dropped=$(total_packets lab dropped)
  exchange swap "h1 h2 h3"
  raced=$(slowest_exchange)
  (($(total_packets lab dropped) > dropped)) || fail "nobody tried the black hole"
  expect_route 10.77.0.@ eth0
  note "first exchange: $raced ms past the black hole, $plain ms without it (target: under 300 ms more)"
  # Loose, for busy machines: waiting for the connect to fail would take 30 s.
  expect_between 0 "$raced" 5000 "the time of the first exchange"
}

test_rewritten_source_addresses_are_accepted() {
  under source-nat
  soak "h1 h2 h3" 1
  exchange swap "h1 h2 h3"
  expect_route '10.7[78].0.@' eth0
}

test_all_to_all_fits_in_few_ephemeral_ports() {
  local host ranks=()
  for host in "${HOSTS[@]}"; do
    for _ in {1..24}; do ranks+=("$host"); done
  done
  under port-exhaustion
  bench "${ranks[*]}" alltoall
  for host in "${HOSTS[@]}"; do
    (($(sent "$host" eth0) > 24 * 48 * 100)) || fail "$host sent too little to have met every peer"
  done
}

test_strays_do_not_disturb_a_transfer() {
  under stray-connections
  soak "h1 h2 h3" 3
}

strays_visited() { no_rank_complained && has_tallied visits "$1"; }

test_strays_are_counted_and_never_become_peers() {
  local rank
  under stray-connections
  hold exchanged
  start_exchange swap "h1 h2 h3"
  await strays_visited $((3 * 5 * 2)) # ranks, kinds of stray, rounds
  release exchanged
  finish
  expect_route 10.77.0.@ eth0
  for rank in 0 1 2; do
    expect_between 2 "$(counter "$rank" strays)" 15 "rank $rank's count of strays"
    expect_between 2 "$(counter "$rank" peers)" 2 "rank $rank's count of peers"
  done
}

run_tests "$@"
