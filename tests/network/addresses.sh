#!/usr/bin/env bash
# Address families and kinds of address, with no interface settings.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

remove_ipv4() { each_ip '-4 addr flush dev eth0' '-4 addr flush dev lo'; }

# As Calico lays them out: no subnet is shared, and the gateway is on no interface.
test_routed_pod_addresses_connect() {
  local i
  sysctl -qw net.ipv4.ip_forward=1
  each_ip 'addr flush dev eth0' 'addr add 10.244.@.7/32 dev eth0' \
    'route add 10.255.0.1 dev eth0' 'route add default via 10.255.0.1'
  for i in 1 2 3; do
    ip link set "to-h$i" nomaster
    ip route add "10.244.$i.7/32" dev "to-h$i"
    ip -n "h$i" neigh add 10.255.0.1 dev eth0 lladdr "$(<"/sys/class/net/to-h$i/address")"
  done
  expect_text "$(ip -n h1 route get 10.244.2.7)" 'via 10.255.0.1'
  connects_by 10.244.@.7 eth0
}

test_ipv6_only_hosts_connect() {
  add_address eth0 fd77::@/64
  remove_ipv4
  expect_no_text "$(ip -n h1 -4 addr)" inet
  connects_by fd77::@ eth0
}

# Each host also has a link-local network that leads nowhere, at the index that works on another.
use_link_local_only() {
  local i name
  need_ipv6
  remove_eth0
  local orders=(- "wire x y" "x wire y" "x y wire")
  for i in 1 2 3; do
    for name in ${orders[i]}; do
      if [[ $name == wire ]]; then plug "h$i" wire br1; else plug "h$i" "$name" "br$name$i"; fi
    done
  done
  add_address wire fe80::@/64
  add_address x fe80::a:@/64
  add_address y fe80::b:@/64
  (($(index_of h1 wire) != $(index_of h2 wire) && $(index_of h2 wire) != $(index_of h3 wire))) ||
    fail "the indexes are the same"
}

test_link_local_addresses_use_the_diallers_scope() {
  use_link_local_only
  exchange swap "h1 h2 h3"
  expect_route fe80::@ wire
}

test_link_local_rendezvous_connects() {
  use_link_local_only
  exchange join "h1 h2 h3" 'WEFT_RENDEZVOUS=[fe80::1%wire]:7000'
  expect_route fe80::@ wire
}

test_host_with_ipv6_disabled_is_reached_by_ipv4() {
  add_address eth0 fd77::@/64
  ip netns exec h2 sysctl -qw net.ipv6.conf.all.disable_ipv6=1
  expect_no_text "$(ip -n h2 -6 addr)" inet6
  exchange swap "h1 h2"
  expect_route 10.77.0.@ eth0
  exchange join "h2 h1"
  expect_route 10.77.0.@ eth0
}

# refuse_family 4|6 LOOPBACK HOST...: socket() fails there, though the addresses are still listed.
refuse_family() {
  local host
  expect_text "$("$programs/without_family" "$1" bash -c ": </dev/tcp/$2/9" 2>&1)" 'family not supported'
  for host in "${@:3}"; do on_start "$host" "set -- '$programs/without_family' $1 \"\$@\""; done
}

test_kernel_that_refuses_ipv6_uses_ipv4_silently() {
  add_address eth0 fd77::@/64
  refuse_family 6 ::1 h1 h2
  connects_by 10.77.0.@ eth0
}

test_kernel_that_refuses_ipv4_uses_ipv6_silently() {
  add_address eth0 fd77::@/64
  refuse_family 4 127.0.0.1 h1 h2
  connects_by fd77::@ eth0
}

refuse_netlink() {
  local host
  expect_text "$("$programs/without_family" netlink ip link 2>&1)" 'family not supported'
  for host in "${HOSTS[@]}"; do on_start "$host" "set -- '$programs/without_family' netlink \"\$@\""; done
}

test_without_netlink_the_same_addresses_are_found() {
  local info=("$weft" info)
  add_nic eth1 br1 10.78.0.@/20 fd78::@/48 fe80::@/64
  each_ip 'addr add 10.77.0.10@/16 dev eth0' 'addr add 10.79.0.@/24 dev eth0 label eth0:a' \
    'link add docker0 up type bridge' 'addr add 172.17.0.1/16 dev docker0' 'route add default dev eth1' \
    'link add off type veth peer name unplugged' 'link set unplugged up' 'addr add 10.80.0.@/24 dev off' \
    'addr add 10.81.0.@/24 dev unplugged' 'link set docker0 down'
  netlab-on h1 "${info[@]}" | grep '^interface' | sort >"$TMPDIR/with"
  expect_text "$(<"$TMPDIR/with")" 'unplugged.*no carrier'
  netlab-on h1 "$programs/without_family" netlink "${info[@]}" | grep '^interface' | sort | diff "$TMPDIR/with" -
}

test_without_netlink_hosts_connect_and_keep_to_the_selection() {
  add_nic eth1 br1 fd78::@/64
  refuse_netlink
  connects_by 10.77.0.@ eth0 WEFT_IF_EXCLUDE=eth1
  expect_unused eth1
  connects_by fd78::@ eth1 WEFT_IF_INCLUDE=eth1
  expect_unused eth0
  exchange join "h1 h1 h2" WEFT_RENDEZVOUS=h1:7000
}

test_family_that_drops_everything_is_passed_over() {
  add_address eth0 fd77::@/64
  drop_tcp 'meta nfproto ipv4'
  connects_by fd77::@ eth0
  local dropped
  dropped=$(total_packets fault dropped)
  stop_dropping
  drop_tcp 'meta nfproto ipv6'
  connects_by 10.77.0.@ eth0
  # Whichever family ranks first was tried in vain.
  ((dropped + $(total_packets fault dropped) > 0)) || fail "nothing was dropped"
}

test_address_still_being_checked_for_duplicates_is_passed_over() {
  need_ipv6
  each_sysctl net.ipv6.conf.eth0.dad_transmits=100
  each_ip 'addr add fd77::@/64 dev eth0'
  connects_by 10.77.0.@ eth0
  connects_by 10.77.0.@ eth0 WEFT_IF_INCLUDE=eth0
  expect_text "$(ip -n h1 -6 addr show dev eth0)" tentative
}

test_alias_is_used_when_only_it_is_shared() {
  each_ip 'addr flush dev eth0' 'addr add 10.@.0.1/24 dev eth0' 'addr add 10.5.0.@/24 dev eth0 label eth0:1'
  expect_text "$(knock h1 10.2.0.1)" unreachable
  exchange swap "h1 h2 h3"
  expect_paths '10.5.0.@:[0-9]+ via eth0(:1)?'
  expect_sent_by eth0
}

test_secondary_address_is_used_when_the_primary_is_blocked() {
  add_address eth0 10.77.0.10@/24
  drop_tcp 'ip daddr 10.77.0.1-10.77.0.3 tcp flags syn / syn,ack'
  exchange swap "h1 h2 h3"
  expect_route '10.77.0.(10)?@' eth0
  (($(total_packets fault dropped) > 0)) || fail "nobody tried the primary address"
}

run_tests "$@"
