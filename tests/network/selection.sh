#!/usr/bin/env bash
# if_include and if_exclude: what they match, and that weft keeps to it.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

# Four working networks. The names and the subnets are prefixes of one another on purpose.
add_networks() {
  add_nic eno10 br10 10.1.10.@/24
  add_nic eno1 br1 10.1.1.@/24
  add_nic ib0 br2 10.2.0.@/24
}

# selects "ADDRESS..." WEFT_NAME=VALUE...: h2 listens on these addresses alone, as does h1 with its
# own. Leaves the finished job for more checks.
selects() {
  local host
  hold reported
  start_exchange swap "h1 h2" "${@:2}"
  await_stage reported
  for host in h1 h2; do
    [[ $(listeners "$host") == "${1//@/${host#h}}" ]] || fail "$host listens on $(listeners "$host"), not $1"
  done
  release reported
  finish
}

# selects_only ADDRESS NAME WEFT_NAME=VALUE...: and nothing leaves by any other interface.
selects_only() {
  local name
  selects "$1" "${@:3}"
  expect_route "$1" "$2"
  for name in eth0 eno1 eno10 ib0; do [[ $name == "$2" ]] || expect_unused "$name"; done
}

# is_refused WEFT_NAME=VALUE...: opening fails with WEFT_ERR_SETTING.
is_refused() {
  start_exchange swap h1 "$@"
  finish_failing
  expect_text "$(errors 0)" '^status -6 '
}

test_names_match_exactly() {
  add_networks
  selects_only 10.1.1.@ eno1 WEFT_IF_INCLUDE=eno1
  selects_only 10.1.10.@ eno10 WEFT_IF_INCLUDE=eno10
  selects_only 10.1.10.@ eno10 WEFT_IF_EXCLUDE=lo,eth0,eno1,ib0
}

test_one_list_serves_hosts_whose_nics_differ() {
  local i names=(- eno1 enp3s0 ens5)
  add_nic eno10 br10 10.1.10.@/24
  for i in 1 2 3; do
    plug "h$i" "${names[i]}" br1
    ip -n "h$i" addr add "10.1.1.$i/24" dev "${names[i]}"
  done
  exchange join "h1 h2 h3" WEFT_IF_INCLUDE=eno1,enp3s0,ens5 WEFT_RENDEZVOUS=10.1.1.1:7000
  expect_paths '10.1.1.@:[0-9]+ via (eno1|enp3s0|ens5)'
  for i in 1 2 3; do expect_sent_by "${names[i]}" "h$i"; done
  expect_unused eth0 eno10
}

test_globs_match_whole_names() {
  add_networks
  selects_only 10.2.0.@ ib0 'WEFT_IF_INCLUDE=ib*'
  selects_only 10.1.1.@ eno1 'WEFT_IF_INCLUDE=eno?'
  selects "10.1.1.@ 10.1.10.@" 'WEFT_IF_INCLUDE=en[a-z]1*'
  expect_paths '10.1.10?.@:[0-9]+ via eno10?'
  expect_unused eth0 ib0
}

test_ipv4_cidrs_select_addresses() {
  add_networks
  selects_only 10.1.1.@ eno1 WEFT_IF_INCLUDE=10.1.1.0/24
  selects_only 10.1.10.@ eno10 WEFT_IF_INCLUDE=10.1.8.0/21
  selects_only 10.2.0.@ ib0 WEFT_IF_EXCLUDE=127.0.0.0/8,::1/128,10.1.0.0/16,10.64.0.0/10
}

test_ipv6_cidrs_select_addresses() {
  add_networks
  add_address eno1 fd00:a::@/64
  add_address ib0 fd00:b::@/64
  selects_only fd00:b::@ ib0 WEFT_IF_INCLUDE=fd00:b::/64
  selects_only fd00:a::@ eno1 WEFT_IF_INCLUDE=fd00:8::/30 WEFT_IF_EXCLUDE=fd00:b::/32
  selects "10.2.0.@ fd00:a::@" WEFT_IF_INCLUDE=fd00:a::/64,10.2.0.0/24
  expect_unused eth0 eno10
}

test_exclude_narrows_include() {
  add_networks
  add_address ib0 10.3.0.@/24
  selects_only 10.1.10.@ eno10 'WEFT_IF_INCLUDE=eno*' WEFT_IF_EXCLUDE=eno1
  selects_only 10.1.1.@ eno1 WEFT_IF_INCLUDE=10.1.0.0/16 WEFT_IF_EXCLUDE=eno10
  selects_only 10.3.0.@ ib0 WEFT_IF_INCLUDE=ib0 WEFT_IF_EXCLUDE=10.2.0.0/24
}

test_spaces_and_case_are_tolerated() {
  add_networks
  add_address ib0 fd00:b::@/64
  selects_only 10.1.1.@ eno1 'WEFT_IF_INCLUDE= ENO1 , wlan0 '
  selects_only fd00:b::@ ib0 'WEFT_IF_INCLUDE=FD00:B::/64, Eno*' 'WEFT_IF_EXCLUDE=eno1, ENO10'
}

test_exact_case_decides_between_names_that_differ_only_in_case() {
  add_nic eno1 br1 10.1.1.@/24
  add_nic ENO1 br2 10.2.0.@/24
  selects_only 10.1.1.@ eno1 WEFT_IF_INCLUDE=eno1
  selects_only 10.2.0.@ ENO1 WEFT_IF_INCLUDE=ENO1
}

test_alias_is_selected_by_its_label() {
  each_ip 'addr add 10.5.0.@/24 dev eth0 label eth0:1'
  selects 10.5.0.@ WEFT_IF_INCLUDE=eth0:1
  expect_paths '10.5.0.@:[0-9]+ via eth0(:1)?'
  expect_sent_by eth0
  selects "10.5.0.@ 10.77.0.@" WEFT_IF_INCLUDE=eth0
}

test_joined_job_keeps_to_the_selection() {
  local host
  add_networks
  hold reported
  start_exchange join "h1 h2 h3" WEFT_IF_INCLUDE=ib0 WEFT_RENDEZVOUS=10.2.0.1:7000
  await_stage reported
  for host in "${HOSTS[@]}"; do expect_text "$(listeners "$host")" "^10.2.0.${host#h}\$"; done
  release reported
  finish
  expect_route 10.2.0.@ ib0
  expect_unused eth0 eno1 eno10
}

# The usual cluster: names resolve to the management network, and the data should take the fast one.
test_data_keeps_to_the_selection_when_the_rendezvous_is_elsewhere() {
  add_networks
  exchange join "h1 h2 h3" WEFT_IF_INCLUDE=ib0 WEFT_RENDEZVOUS=h1:7000
  expect_route 10.2.0.@ ib0
}

test_selection_holds_when_the_peer_offers_more() {
  add_networks
  on_start h1 'export WEFT_IF_INCLUDE=ib0'
  exchange swap "h1 h2"
  expect_route 10.2.0.@ ib0
  expect_unused eth0 eno1 eno10
}

test_list_that_matches_nothing_names_the_interfaces() {
  local name
  add_networks
  is_refused WEFT_IF_INCLUDE=eno
  for name in if_include '\beno\b' eth0 '\beno1\b' eno10 ib0; do expect_text "$(errors 0)" "$name"; done
  is_refused WEFT_IF_INCLUDE=10.9.0.0/16
  expect_text "$(errors 0)" '10\.9\.0\.0/16'
  is_refused WEFT_IF_INCLUDE=ib0 'WEFT_IF_EXCLUDE=ib*'
  expect_text "$(errors 0)" 'ib\*'
}

test_selecting_only_a_dead_interface_says_so() {
  add_nic ib0 br2 10.2.0.@/24
  each_ip 'link set ib0 down'
  is_refused WEFT_IF_INCLUDE=ib0
  expect_text "$(errors 0)" 'ib0.*down'
}

run_tests "$@"
