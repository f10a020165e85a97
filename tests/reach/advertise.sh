#!/usr/bin/env bash
# Peers that are reached at an address which they do not have.
# shellcheck source-path=SCRIPTDIR source=reach.bash
source "$(dirname "$0")/reach.bash"

test_published_container_ports() {
  behind_nat 1 && behind_nat 2
  publish 1 7000 7000 && publish 1 30000 20000 && publish 2 30000 20000
  on_start w1 'export WEFT_ADVERTISE=10.77.0.1:30000'
  on_start w2 'export WEFT_ADVERTISE=h2:30000'
  for ranks in '0 1' '1 0'; do
    start_caller "w1 w2" "${ranks% *}" "${ranks#* }" WEFT_PORTS=20000 WEFT_RENDEZVOUS=h1:7000
    finish
    expect_path "${ranks% *}" "${ranks#* }" "tcp 10.77.0.$((${ranks#* } + 1)):30000 via eth0"
  done
  (($(packets h2 nat published) > 0)) || fail "h2 forwarded nothing"
}

test_range_of_ports_serves_several_ranks() {
  behind_nat 2
  publish 2 30000 20000 && publish 2 30001 20001
  on_start w2 'export WEFT_PORTS=20000-20001 WEFT_ADVERTISE=10.77.0.2:30000-30001'
  for rank in 1 2; do
    start_caller "h1 w2 w2" 0 "$rank"
    finish
    expect_path 0 "$rank" "tcp 10.77.0.2:$(($(reported "$rank" listen | sed -n '1s/.*://p') + 10000)) via eth0"
  done
}

# None names a port, and so each keeps the one that is bound.
test_packed_address_has_the_advertised_address_or_name() {
  local name
  behind_nat 2
  publish 2 20000 20000
  pack_addresses h1 w2
  add_name 10.77.0.2 a-name-that-is-too-long-to-pack
  for name in 10.77.0.2 h2 a-name-that-is-too-long-to-pack; do
    on_start w2 "export WEFT_PORTS=20000 WEFT_ADVERTISE=$name"
    start_caller "h1 w2" 0 1
    finish
    expect_path 0 1 'tcp 10.77.0.2:20000 via eth0'
  done
}

test_no_path_at_all_names_the_settings_that_would_help() {
  behind_nat 1 && behind_nat 2
  start_exchange swap "w1 w2" WEFT_CONNECT_TIMEOUT=2s WEFT_PORTS=20000
  finish_failing
  expect_between 0 "$(reported 0 failed_ms)" 10000 "the time to the error"
  expect_text "$(errors 0)" '^  tcp 172.28.0.2:20000 \(local\) +another process answered: this host has that address too'
  expect_text "$(errors 0)" 'WEFT_ADVERTISE.*WEFT_GATEWAY'
}

test_firewall_that_rejects_both_ways_names_them_too() {
  wall_all 'reject with tcp reset'
  start_exchange swap "h1 h2"
  finish_failing
  expect_text "$(errors 0)" '^  tcp 10.77.0.2:[0-9]+ via eth0 +refused'
  expect_text "$(errors 0)" 'WEFT_ADVERTISE.*WEFT_GATEWAY'
}

run_tests "$@"
