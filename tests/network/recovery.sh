#!/usr/bin/env bash
# Jobs that go on through resets, dead rails, partitions and a lack of descriptors.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

test_connection_reset_scenario_passes() {
  under connection-reset
  start_soak "h1 h2 h3"
  await has_tallied waves 5
  end_soak tcp
  has_logged 'has ended' 5 || fail "weft saw no resets"
}

test_rail_failure_scenario_passes() {
  under rail-failure
  start_soak "h1 h2 h3"
  await has_logged 'has ended: Connection timed out'
  end_soak tcp
}

# RESETS=1000 makes it the long form. Only connections that carried a session are counted, once.
test_soak_outlives_many_resets() {
  local wanted=${RESETS:-100} host
  start_soak "h1 h2 h3"
  await_soak tcp
  until has_logged 'is reached by' $((2 * wanted + 6)); do
    kill -0 "$job_pid" || fail "the job ended after $(($(logged 'is reached by') / 2)) links"
    for host in "${HOSTS[@]}"; do ss -N "$host" -HKtn state established >/dev/null; done
  done
  end_soak tcp
  note "$(($(logged 'is reached by') / 2 - 3)) sessions were resumed"
}

# forget_idle_flows SECONDS: like a balancer, h2 drops what belongs to no flow that it remembers.
forget_idle_flows() {
  ip netns exec h2 nft -f - <<<'table inet box {
    counter dropped {}
    chain in { type filter hook input priority 0; ct state invalid counter name dropped drop; }
    chain out { type filter hook output priority 0; ct state invalid counter name dropped drop; }
  }' || skip "the kernel does not track connections"
  ip netns exec h2 sysctl -qw net.netfilter.nf_conntrack_tcp_{loose=0,timeout_established="$1"}
}

# idle_for SECONDS [WEFT_NAME=VALUE...]
idle_for() {
  hold exchanged
  start_exchange swap "h1 h2" "${@:2}"
  await_stage exchanged
  sleep "$1"
  release exchanged
  finish
}

test_a_flow_that_a_middlebox_forgot_is_reconnected() {
  forget_idle_flows 1
  idle_for 1.5
  (($(packets h2 box dropped) > 0)) || fail "nothing was dropped"
  expect_between 1 $(($(counter 0 breaks) + $(counter 1 breaks))) 4 "the count of breaks"
}

test_probes_keep_a_middlebox_from_forgetting() {
  forget_idle_flows 2
  idle_for 2.5 WEFT_PEER_TIMEOUT=5s
  expect_between 0 $(($(counter 0 breaks) + $(counter 1 breaks))) 0 "the count of breaks"
}

test_traffic_leaves_a_dark_rail_and_returns_to_it() {
  add_nic eth1 br1 10.1.0.@/24
  start_soak "h1 h2" WEFT_MAX_RAILS=0
  await have_all_linked tcp
  local first second
  first=$(sed -n 's/.*is reached by tcp .* via \(eth.\)$/\1/p' "$folder/err.0" | tail -n 1)
  second=eth$((1 - ${first#eth}))
  await_traffic "$first"
  drop_tcp "iifname $first"
  await_traffic "$second"
  (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"
  stop_dropping
  forget_sent
  await_traffic "$first"
  end_soak tcp
  expect_between 1 "$(logged 'warning: .* went silent')" 2 "the count of warnings"
}

has_streamed() { (($(sent h1 "$1") + $(sent h2 "$1") >= 8 * LARGE)); }

test_a_stream_takes_each_dark_rail_up_again() {
  local name
  add_nic eth1 br1 10.1.0.@/24
  new_folder
  start "h1 h2" WEFT_LOG=info "$weft" bench mixed --seconds 55
  for name in eth1 eth0; do
    await has_streamed eth0
    await has_streamed eth1
    local ended=$(($(logged 'has ended') + 1))
    drop_tcp "iifname $name"
    await has_logged 'has ended' "$ended"
    stop_dropping
    forget_sent
  done
  await has_streamed eth0
  await has_streamed eth1
  kill -0 "$job_pid" || fail "the stream has failed"
}

drop_large_packets() { drop_tcp "iifname $1 meta length > 1000"; }

test_a_path_that_drops_large_packets_is_left_and_its_mtu_blamed() {
  add_nic eth1 br1 10.1.0.@/24
  drop_large_packets eth0
  start_soak "h1 h2" WEFT_MAX_RAILS=0
  await has_logged 'warning: .*10\.77\.0\.[12].*MTU is the suspect'
  await_traffic eth1
  end_soak tcp
  (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"
  expect_sent_by eth1
}

test_with_no_other_path_the_error_blames_the_mtu() {
  drop_large_packets eth0
  start_exchange swap "h1 h2" WEFT_PEER_TIMEOUT=3s
  finish_failing
  expect_text "$(errors 0 && errors 1)" 'MTU is the suspect'
}

test_a_partition_of_seconds_is_waited_out() {
  start_soak "h1 h2"
  await_soak tcp
  drop_tcp 'iifname eth0'
  await has_logged 'has ended: Connection timed out'
  sleep 2
  stop_dropping
  end_soak tcp
}

test_a_stopped_peer_is_waited_for_past_peer_timeout_even_after_a_reset() {
  start_soak "h1 h2" WEFT_PEER_TIMEOUT=1s
  await_soak tcp
  kill -STOP "$(pid_of 1)"
  sleep 1.5
  (($(ss -N h1 -HKtn state established | wc -l) > 0)) || fail "nothing was reset"
  await has_logged 'has ended'
  sleep 2.5
  kill -CONT "$(pid_of 1)"
  end_soak tcp
}

test_a_firewall_that_rejects_for_a_while_is_waited_out() {
  start_soak "h1 h2"
  await_soak tcp
  reject_tcp h1
  await has_logged 'has ended'
  sleep 1
  has_rejected h1 5 || fail "nothing was rejected"
  stop_rejecting h1
  end_soak tcp
}

# Only the listener's end is reset, and the other side has nothing to send.
test_an_idle_peer_that_does_not_listen_returns_within_refusal_timeout() {
  on_start h2 'export WEFT_LISTEN=off'
  hold exchanged
  start_exchange swap "h1 h2" WEFT_PEER_TIMEOUT=100s WEFT_REFUSAL_TIMEOUT=2400ms
  await_stage exchanged
  drop_tcp 'tcp flags rst'
  (($(ss -N h1 -HKtn state established | wc -l) > 0)) || fail "nothing was reset"
  await has_dropped_a_reset
  stop_dropping
  sleep 2.6
  release exchanged
  finish
  (($(counter 1 breaks) > 0)) || fail "the peer saw no break"
}

has_dropped_a_reset() { (($(total_packets fault dropped) > 0)); }

test_a_peer_killed_in_an_outage_is_reported_when_the_path_returns() {
  start_soak "h1 h2" WEFT_PEER_TIMEOUT=100s WEFT_REFUSAL_TIMEOUT=300ms
  await_soak tcp
  drop_tcp 'iifname eth0'
  ss -N h2 -HKtn state established >/dev/null
  kill -KILL "$(pid_of 1)"
  await has_logged 'has ended: Connection timed out'
  stop_dropping
  await has_logged 'lost rank 1 .*: its address has refused connections for 3'
  finish_failing
}

test_a_killed_peer_is_told_from_a_silent_one() {
  start_soak "h1 h2" WEFT_REFUSAL_TIMEOUT=300ms
  await_soak tcp
  kill -KILL "$(pid_of 1)"
  await has_logged 'lost rank 1 .*: its address has refused connections for 3'
  finish_failing
  has_logged '^Either its process has ended, or a firewall' || fail "no cure"

  start_soak "h1 h1" WEFT_PEER_TIMEOUT=100s WEFT_REFUSAL_TIMEOUT=100s
  await have_all_linked tcp
  local killed=${EPOCHREALTIME/./}
  kill -KILL "$(pid_of 1)"
  await has_logged 'lost rank 1 .*: its process has ended'
  note "a death on the same host was reported within $(((${EPOCHREALTIME/./} - killed) / 1000)) ms"
  finish_failing

  start_soak "h1 h2" WEFT_PEER_TIMEOUT=2s
  await_soak tcp
  drop_tcp 'iifname eth0'
  await has_logged 'lost rank . .*: no path to its host has worked for 2 s'
  finish_failing
}

# stream_over_rails MBIT MBIT MESSAGES: sets `share` to the percentage that eth1 carried.
stream_over_rails() {
  add_nic eth1 br1 10.1.0.@/24
  tc -n h1 qdisc add dev eth0 root tbf rate "$1mbit" burst 128k latency 10ms
  tc -n h1 qdisc add dev eth1 root tbf rate "$2mbit" burst 128k latency 10ms
  bench "h1 h2" bandwidth --sizes 1M --iterations "$3"
  expect_text "$(output 0)" '^provider tcp$'
  share=$((100 * $(sent h1 eth1) / ($(sent h1 eth0) + $(sent h1 eth1))))
  note "eth1 carried $share%"
}

test_equal_rails_share_large_transfers_equally() {
  stream_over_rails 400 400 160
  expect_between 35 "$share" 65 "the share of eth1"
}

test_unequal_rails_share_in_proportion() {
  stream_over_rails 600 200 160
  expect_between 15 "$share" 38 "the share of eth1"
}

test_more_peers_than_links_lose_nothing() {
  start_soak "h1 h1 h2 h2 h3 h3" WEFT_MAX_LINKS=2 WEFT_LOG=debug
  await_soak tcp
  await has_logged 'is reached by' 60 # twice as many as there are ends
  end_soak tcp
}

test_more_peers_than_descriptors_meet() {
  local host crowd=
  for host in h1 h2 h3; do
    on_start "$host" 'ulimit -n 32'
    crowd+=$(printf "$host %.0s" {1..14})
  done
  new_folder
  start "$crowd" WEFT_PROVIDERS=tcp "$weft" bench alltoall
  finish
  expect_text "$(output 0)" '^provider tcp$'
}

run_tests "$@"
