#!/usr/bin/env bash
# Hosts whose addresses change under a running job.
# shellcheck source-path=SCRIPTDIR source=reach.bash
source "$(dirname "$0")/reach.bash"

# gain HOST, lose HOST: its address in 10.77.0.0/24 is replaced by one that is 100 higher.
gain() {
  ip netns exec "$1" sysctl -qw net.ipv4.conf.eth0.promote_secondaries=1
  ip -n "$1" addr add "10.77.0.10${1#h}/24" dev eth0
}
lose() { ip -n "$1" addr del "10.77.0.${1#h}/24" dev eth0; }

# h2 cannot connect to h1, so h1 has to hear of the new address while the old one works.
follow_h2() {
  start_soak "h1 h2" "$@"
  await_soak tcp
  wall h1 drop
  ip netns exec h1 nft add rule inet wall in ip saddr 10.77.0.102 'tcp flags syn / syn,ack' drop
  gain h2
  await has_logged 'rank 1 .* has new addresses'
  lose h2
  await has_logged 'rank 1 .* is reached by tcp 10.77.0.102:'
  end_soak tcp
}

test_a_peer_that_cannot_connect_is_followed_to_its_new_address() { follow_h2; }

test_a_selected_interface_is_listened_on_anew_even_without_netlink() {
  on_start h2 "set -- '$BUILD/tests/network/without_family' netlink \"\$@\""
  follow_h2 WEFT_IF_INCLUDE=eth0
}

# The ranks have joined, but have no link yet.
call_after_moving() {
  hold introduced
  start_caller "h1 h2 h3" "$2" "$3"
  await_stage introduced
  gain "$1" && lose "$1"
  release introduced
  finish
  expect_path "$2" "$3" "tcp 10.77.0.10${1#h}:.*"
}

test_a_rank_that_moved_before_its_first_link_is_reached() { call_after_moving h3 1 2; }

test_rank_0_is_reached_after_it_has_moved() { call_after_moving h1 1 0; }

run_tests "$@"
