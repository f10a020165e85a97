#!/usr/bin/env bash
# Firewalls that let only one side connect, with no settings.
# shellcheck source-path=SCRIPTDIR source=reach.bash
source "$(dirname "$0")/reach.bash"

test_one_way_firewall_scenario_passes_whichever_side_sends_first() {
  local from to
  under one-way-firewall
  bench "h1 h2 h3" soak --seconds 1
  for ranks in '0 1' '1 0' '2 1' '1 2'; do
    read -r from to <<<"$ranks"
    start_caller "h1 h2 h3" "$from" "$to"
    finish
    expect_path "$from" "$to" "tcp 10.77.0.$((to + 1)):[0-9]+ via eth0"
    expect_sent_by eth0 "h$((from + 1))" "h$((to + 1))"
    note "rank $from to rank $to: the first exchange took $(reported "$from" round_1_ms) ms"
  done
}

test_firewall_that_rejects_is_no_different() {
  wall h2 'reject with tcp reset'
  for from in 0 2; do
    start_caller "h1 h2 h3" "$from" 1
    finish
    expect_path "$from" 1 'tcp 10.77.0.2:[0-9]+ via eth0'
  done
  expect_stopped h2
}

test_rank_zero_connects_to_a_rank_that_only_it_may_reach() {
  wall h2 drop 'ip saddr 10.77.0.1'
  start_caller "h1 h2 h3" 2 1
  finish
  expect_stopped h2
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

test_rank_zero_that_nobody_can_reach_links_to_all() {
  wall h1 drop 'tcp dport 7000'
  start_caller "h1 h1 h3" 2 1
  finish
  expect_stopped h1
  expect_path 2 1 'tcp 10.77.0.1:[0-9]+ via eth0'
}

test_rank_behind_nat_connects_back() {
  behind_nat 2
  start_caller "h1 w2 h3" 2 1 WEFT_RENDEZVOUS=10.77.0.1:7000
  finish
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

test_rank_that_does_not_listen_connects_back() {
  on_start h2 'export WEFT_LISTEN=off'
  start_caller "h1 h2 h3" 2 1
  finish
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

# The wait outlasts the first request and its connect.
test_rank_zero_that_answers_late_still_passes_calls() {
  wall h1 drop 'tcp dport 7000' && wall h2 drop
  hold introduced
  start_caller "h1 h2 h3" 2 1
  await has_stopped h1
  sleep 3.5
  open_wall h1
  release introduced
  finish
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

test_name_server_that_is_silent_holds_up_no_connect() {
  replace_file /etc/resolv.conf $'nameserver 10.77.0.254\noptions timeout:30 attempts:5'
  nft 'add table inet dns; add chain inet dns in { type filter hook input priority 0; }
    add rule inet dns in th dport 53 drop'
  wall h2 drop
  start_caller "h1 h2 h3" 2 1 WEFT_ADVERTISE=nowhere.invalid
  finish
  expect_stopped h2
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

# The side that can connect does not see the reset, and has nothing to send.
test_reset_that_only_the_other_side_sees_is_resumed() {
  wall h2 drop
  hold exchanged
  start_caller "h1 h2 h3" 2 1 WEFT_PEER_TIMEOUT=1h
  await_stage exchanged
  ip netns exec h2 nft insert rule inet wall in tcp flags rst drop
  [[ $(ss -N h3 -HKtn state established dst 10.77.0.2) ]] || fail "no connection was reset"
  ip netns exec h2 nft flush chain inet wall in
  wall h2 drop
  release exchanged
  finish
  (($(counter 2 breaks) > 0)) || fail "rank 2 saw no reset"
  expect_path 2 1 'tcp 10.77.0.2:[0-9]+ via eth0'
}

test_soak_outlives_resets_behind_the_firewall() {
  wall h2 drop
  under connection-reset
  start_soak "h1 h2 h3"
  await has_tallied waves 5
  end_soak tcp
  expect_stopped h2
  expect_no_text "$(cat "$folder"/err.*)" warning
}

test_evicted_links_come_back_behind_the_firewall() {
  wall h2 drop
  start_exchange join "h1 h2 h2 h3 h3 h3" WEFT_MAX_LINKS=3
  finish
  expect_stopped h2
  (($(cat "$folder"/out.* | grep -c '^counter evictions=[1-9]') > 0)) || fail "nothing was evicted"
  expect_paths '10.77.0.@:[0-9]+ via eth0'
}

test_two_hidden_ranks_are_told_of_the_gateway() {
  wall h2 drop && wall h3 drop
  start_caller "h1 h2 h3" 2 1 WEFT_CONNECT_TIMEOUT=2s
  await grep -qs 'WEFT_GATEWAY' "$folder/err.2"
  expect_text "$(errors 2)" '^cannot reach rank 1 \(h2, .* after 2'
  expect_text "$(errors 2)" '^  tcp 10.77.0.2:[0-9]+ via eth0 +no answer'
  expect_text "$(errors 2)" 'has not connected back'
}

run_tests "$@"
