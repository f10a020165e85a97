#!/usr/bin/env bash
# Jobs whose hosts reach each other only through a gateway.
# shellcheck source-path=SCRIPTDIR source=reach.bash
source "$(dirname "$0")/reach.bash"

# One for all its peers, and the monitor.
has_two_connections() { (($(ss -N "$1" -Htn state established dport = :7100 | wc -l) == 2)); }

# Rank 0 cannot be reached either, so the ranks meet through the gateway too.
test_workers_with_one_address_meet_through_the_gateway() {
  behind_nat 1 && behind_nat 2 && behind_nat 3
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  hold exchanged
  start_exchange join "w1 w2 w3" WEFT_RENDEZVOUS=w1:7000
  await_stage exchanged
  await has_two_connections w2
  release exchanged
  finish
  expect_path 1 0 'relay via the gateway 10.77.0.254:7100'
  expect_path 1 2 'relay via the gateway 10.77.0.254:7100'
  stop_gateway head
  expect_relayed $((6 * LARGE))
}

test_gateway_on_each_host_needs_one_open_port() {
  local host
  wall_all drop 'tcp dport 7100'
  for host in "${HOSTS[@]}"; do start_gateway "$host" 0.0.0.0:7100; done
  use_gateway 127.0.0.1:7100
  exchange join "h1 h1 h2 h2 h3"
  expect_stopped h2
  expect_path 0 1 'tcp .*'
  expect_path 0 2 'relay via the gateway (10.77.0.2|127.0.0.1):7100'
  expect_path 4 3 'relay via the gateway (10.77.0.2|127.0.0.1):7100'
  expect_sent_by eth0
  for host in "${HOSTS[@]}"; do on_start "$host" "export WEFT_GATEWAY=$host:7100"; done
  exchange join "h1 h2 h3"
  expect_path 1 2 'relay via the gateway 10.77.0.[23]:7100'
}

test_weft_run_starts_a_job_that_needs_the_gateways() {
  local host said
  wall_all drop 'tcp dport 7100'
  for host in h1 h2; do start_gateway "$host" 0.0.0.0:7100; done
  said=$(WEFT_KEY=$KEY WEFT_GATEWAY=127.0.0.1:7100 "$weft" run --hosts h1,h2 --ssh netlab-ssh \
    "$weft" bench soak --seconds 0.1)
  expect_text "$said" '^provider relay$'
  expect_stopped h1
}

test_direct_path_is_preferred() {
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  exchange join "h1 h2 h3"
  expect_route '10.77.0.@' eth0
}

test_gateway_passes_the_call_to_connect_back() {
  wall h2 drop
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  hold exchanged
  start_exchange swap "h1 h2" WEFT_LOG=info
  await has_logged 'is reached by tcp' 2
  release exchanged
  finish_logging
  expect_path 0 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

start_relayed_soak() {
  wall_all drop
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  start_soak "h1 h2 h3" "$@"
  await_soak relay
}

test_traffic_moves_to_a_direct_path_when_one_appears() {
  start_relayed_soak
  ! has_logged 'is reached by tcp' || fail "the firewalls did not hold"
  open_wall h1 && open_wall h2
  await have_all_linked tcp
  end_soak tcp
}

test_traffic_moves_to_the_gateway_when_the_direct_path_dies() {
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  start_soak "h1 h2"
  await_soak tcp
  drop_tcp 'ip saddr 10.77.0.1-10.77.0.2'
  await has_logged 'is now reached by relay'
  end_soak relay
}

test_gateway_that_is_killed_and_restarted_loses_nothing() {
  local pause
  start_relayed_soak
  for pause in 0 1 0; do
    kill -KILL "$gateway_pid"
    wait "$gateway_pid" || true
    sleep "$pause"
    forget_sent
    start_gateway head 10.77.0.254:7100
    await_traffic
  done
  end_soak relay
  has_logged 'by relay .* has ended' 6 || fail "weft saw no break"
}

test_gateway_that_starts_late_is_waited_for() {
  wall_all drop
  use_gateway 10.77.0.254:7100
  start_exchange swap "h1 h2"
  await has_stopped h2
  start_gateway head 10.77.0.254:7100
  finish
  expect_path 0 1 'relay .*'
}

test_gateway_whose_name_resolves_late_is_waited_for() {
  wall_all drop
  start_gateway head 10.77.0.254:7100
  use_gateway late:7100
  start_exchange swap "h1 h2"
  await has_stopped h2
  add_name 10.77.0.254 late
  finish
  expect_path 0 1 'relay via the gateway 10.77.0.254:7100'
}

test_packed_addresses_lead_to_a_shared_gateway_or_to_each_hosts() {
  wall_all drop 'tcp dport 7100'
  pack_addresses h1 h2
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  start_caller "h1 h2" 0 1 WEFT_KEEPER=off
  finish
  expect_path 0 1 'relay via the gateway 10.77.0.254:7100'
  start_gateway h1 0.0.0.0:7100 && start_gateway h2 0.0.0.0:7100
  use_gateway 127.0.0.1:7100
  start_caller "h1 h2" 0 1
  finish
  expect_path 0 1 'relay via the gateway 10.77.0.2:7100'
}

test_gateways_on_ipv6() {
  local host
  add_address eth0 'fd77::@/64'
  each_ip '-4 addr flush dev eth0'
  drop_tcp 'iifname eth0 tcp dport != 7100 tcp flags syn / syn,ack'
  use_gateway '[::1]:7100'
  for host in h1 h2; do
    start_gateway "$host" '[::]:7100'
    on_start "$host" "export WEFT_GATEWAY=[fd77::${host#h}]:7100"
  done
  exchange join "h1 h2" 'WEFT_RENDEZVOUS=[fd77::1]:7000'
  expect_path 0 1 'relay via the gateway \[fd77::[12]\]:7100'
  pack_addresses h1 h2
  start_caller "h1 h2" 0 1
  finish
  expect_path 0 1 'relay via the gateway \[fd77::2\]:7100'
}

# Another job uses the gateway meanwhile.
test_stopped_rank_is_waited_for_and_stalls_no_other() {
  start_relayed_soak WEFT_PEER_TIMEOUT=2s
  kill -STOP "$(pid_of 2)"
  local stopped=$folder soak=$job_pid
  sleep 2.5 # past peer_timeout
  start_caller "h1 h2" 0 1 WEFT_RENDEZVOUS=h1:7001
  finish
  expect_path 0 1 'relay .*'
  folder=$stopped job_pid=$soak
  kill -CONT "$(pid_of 2)"
  end_soak relay
}

# The timeouts are longer than the test may take.
test_killed_peer_behind_nat_and_a_gateway_is_lost_at_once() {
  behind_nat 1 && behind_nat 2
  start_gateway head 10.77.0.254:7100
  use_gateway head:7100
  start_soak "w1 w2" WEFT_RENDEZVOUS=w1:7000 WEFT_PEER_TIMEOUT=100s WEFT_REFUSAL_TIMEOUT=100s
  await_soak relay
  await has_two_connections w2
  local killed=${EPOCHREALTIME/./}
  kill -KILL "$(pid_of 1)"
  await has_logged 'lost rank 1 .*: its process has ended, as its gateway reports'
  note "the death was reported within $(((${EPOCHREALTIME/./} - killed) / 1000)) ms"
  finish_failing
}

test_host_that_vanishes_behind_a_gateway_is_lost() {
  start_relayed_soak WEFT_PEER_TIMEOUT=2s
  ip netns exec h3 nft 'add table inet gone
    add chain inet gone in { type filter hook input priority -1; policy drop; }
    add chain inet gone out { type filter hook output priority -1; policy drop; }'
  await has_logged 'lost rank 2 \(h3.*not been reached for 2 s'
}

test_stopped_gateway_is_named() {
  start_relayed_soak WEFT_PEER_TIMEOUT=1s
  kill -STOP "$gateway_pid"
  finish_failing
  has_logged 'relay head:7100 +no answer' || fail "no cause"
  has_logged '^Check that .weft gateway. runs .* is not stopped' || fail "no cure"
}

test_resets_on_the_way_to_the_gateway_prove_nothing() {
  start_relayed_soak WEFT_REFUSAL_TIMEOUT=1ms
  await has_two_connections h3
  reject_tcp h3
  ss -N h3 -HKtn state established >/dev/null
  await has_rejected h3 8
  stop_rejecting h3
  forget_sent
  await_traffic
  end_soak relay
}

test_missing_gateway_and_wrong_key_are_named() {
  wall_all 'reject with tcp reset'
  use_gateway 10.77.0.254:7100
  start_exchange swap "h1 h2" WEFT_CONNECT_TIMEOUT=1s
  finish_failing
  expect_text "$(errors 0)" '^  relay 10.77.0.254:7100 +refused: no gateway listens there'
  expect_text "$(errors 0)" '^Check that .weft gateway. runs'
  start_gateway head 10.77.0.254:7100
  start_exchange swap "h1 h2" WEFT_KEY=another-key-altogether
  finish_failing
  expect_text "$(errors 0)" '^status -10 '
  expect_text "$(errors 0)" '^  relay 10.77.0.254:7100 +wrong key'
  local said
  ! said=$(netlab-on h2 env "${usual_settings[@]}" WEFT_KEY=another-key-altogether \
    WEFT_{RANK=1,SIZE=2,RENDEZVOUS=h1:7000} "$weft" bench alltoall 2>&1) || fail "it joined"
  expect_text "$said" 'it was refused while connecting to rank 0'
  stop_gateway head
  ((relayed == 0)) || fail "it relayed $relayed bytes"
}

run_tests "$@"
