#!/usr/bin/env bash
# Hosts with too few, too many or useless interfaces.
# shellcheck source-path=SCRIPTDIR source=harness.bash
source "$(dirname "$0")/harness.bash"

test_ranks_connect_when_only_loopback_exists() {
  local mode
  remove_eth0
  expect_no_text "$(ip -n h1 -o link)" '^[0-9]+: [^l]'
  for mode in swap join; do
    exchange "$mode" "h1 h1 h1" WEFT_RENDEZVOUS=localhost:7000
    expect_paths -
    expect_text "$(reported 1 'path 2')" '^tcp (127\.0\.0\.1|\[::1\]):'
    expect_sent_by lo
  done
}

# A tunnel that takes the default route and answers nothing. It has a carrier while its file is open.
add_vpn() {
  local host
  need_tun
  for host in "${HOSTS[@]}"; do
    read -r _ < <(exec ip netns exec "$host" python3 -c '
import fcntl, os, signal, struct
TUNSETIFF, TUN_NO_PI = 0x400454CA, 0x1001
fcntl.ioctl(os.open("/dev/net/tun", os.O_RDWR), TUNSETIFF, struct.pack("16sH22x", b"tun0", TUN_NO_PI))
print("ready", flush=True)
signal.pause()')
  done
  each_ip 'addr add 10.8.0.@ peer 10.8.0.254 dev tun0' 'link set tun0 up' 'route add default dev tun0'
  expect_text "$(ip -n h1 link show tun0)" 'POINTOPOINT.*LOWER_UP'
}

test_local_ranks_connect_when_a_vpn_is_the_only_interface() {
  local mode
  remove_eth0
  add_vpn
  # As VPN clients do: nothing may be sent from the tunnel's address except into the tunnel.
  drop_tcp 'ip daddr 10.8.0.0/24 iifname != tun0'
  for mode in swap join; do
    exchange "$mode" "h1 h1 h1" WEFT_RENDEZVOUS=localhost:7000
    expect_paths -
    expect_sent_by lo
  done
}

test_hosts_connect_when_a_vpn_is_the_first_interface() {
  remove_eth0
  add_vpn
  add_nic eth0 br0 10.77.0.@/24
  (($(index_of h1 tun0) < $(index_of h1 eth0))) || fail "the tunnel is not first"
  exchange swap "h1 h1 h2 h3"
  expect_route 10.77.0.@ eth0
  exchange join "h1 h1 h2 h3"
  expect_route 10.77.0.@ eth0
}

has_no_carrier() { [[ $(ip -n "$1" link show dev "$2") == *NO-CARRIER* ]]; }

test_interfaces_that_are_down_or_unplugged_are_not_tried() {
  local host
  remove_eth0
  add_nic down0 br1 10.1.0.@/24
  add_nic unplugged0 br2 10.2.0.@/24
  add_nic eth0 br0 10.77.0.@/24
  each_ip 'link set down0 down' 'link set unplugged0 mtu 9000'
  for host in "${HOSTS[@]}"; do
    ip link set "$host-unplugged0" down
    await has_no_carrier "$host" unplugged0
  done
  exchange swap "h1 h2 h3"
  expect_route 10.77.0.@ eth0
  expect_unused down0 unplugged0
}

test_subnets_that_drop_everything_are_passed_over_though_ranked_first() {
  local n
  remove_eth0
  for n in 1 2 3; do
    add_nic "ib$n" "br$n" "10.$n.0.@/24"
    each_ip "link set ib$n mtu 9000"
  done
  each_ip 'route add default via 10.1.0.254'
  add_nic eth0 br0 10.77.0.@/24
  drop_tcp 'iifname "ib*"'
  exchange swap "h1 h2 h3"
  expect_route 10.77.0.@ eth0
  (($(total_packets fault dropped) > 0)) || fail "nobody tried the dead subnets"
  note "first exchange past three dead subnets: $(reported 0 first_exchange_ms) ms"
  expect_between 0 "$(reported 0 first_exchange_ms)" 5000 "the time of the first exchange"
}

# The connection opens, as through a proxy or a broken offload, but no byte of the hello arrives.
test_subnet_that_connects_but_carries_nothing_is_passed_over() {
  remove_eth0
  add_nic ib0 br1 10.1.0.@/24
  each_ip 'link set ib0 mtu 9000' 'route add default via 10.1.0.254'
  add_nic eth0 br0 10.77.0.@/24
  drop_tcp 'iifname ib0 tcp flags psh'
  exchange swap "h1 h2 h3"
  expect_route 10.77.0.@ eth0
  (($(total_packets fault dropped) > 0)) || fail "nobody tried the dead subnet"
}

add_second_nic_on_the_subnet() { add_nic eth1 br0 10.77.0.10@/24; }
filter_reverse_paths() { each_sysctl net.ipv4.conf.all.rp_filter=1; }

test_two_nics_on_one_subnet_connect() {
  local filter
  add_second_nic_on_the_subnet
  for filter in true filter_reverse_paths; do
    "$filter"
    each_ip 'neigh flush all'
    exchange swap "h1 h2 h3"
    expect_paths '10.77.0.(10)?@:[0-9]+ via eth[01]'
  done
}

# Without source routing the kernel sends by eth0, so only eth1's addresses can be honoured.
test_second_nic_on_one_subnet_serves_as_source_when_selected() {
  local filter
  add_second_nic_on_the_subnet
  expect_text "$(ip -n h1 route get 10.77.0.102)" 'dev eth0'
  for filter in true filter_reverse_paths; do
    "$filter"
    each_ip 'neigh flush all'
    exchange swap "h1 h2 h3" WEFT_IF_INCLUDE=eth1
    expect_paths '10.77.0.10@:[0-9]+ via eth[01]'
  done
}

# As cloud images set up a second NIC: the source address picks the route.
test_second_nic_on_one_subnet_follows_source_routing() {
  add_second_nic_on_the_subnet
  filter_reverse_paths
  each_ip 'route add 10.77.0.0/24 dev eth1 table 101' 'rule add from 10.77.0.10@ table 101'
  exchange swap "h1 h2 h3" WEFT_IF_INCLUDE=eth1
  expect_route 10.77.0.10@ eth1
  expect_unused eth0
}

# add_clutter HOST BATCH: over a hundred interfaces that are up, have addresses and lead nowhere.
# Bridges are few because the kernel takes long to delete them, and holds up other labs meanwhile.
add_clutter() {
  local n net=$((${1#h} * 10 + $2))
  for n in {1..50}; do
    echo "link add veth$2-$n up type veth peer name peer$2-$n"
    echo "link set peer$2-$n up"
    echo "addr add 10.$net.$n.1/24 dev veth$2-$n"
    if ((n <= 8)); then
      echo "link add br$2-$n up type bridge"
      echo "link set peer$2-$n master br$2-$n"
      echo "addr add 172.$((16 + $2)).$n.1/24 dev br$2-$n"
    elif [[ $dummies ]]; then
      echo "link add dummy$2-$n up type dummy"
      echo "addr add 10.1$net.$n.1/32 dev dummy$2-$n"
    fi
  done | ip -n "$1" -batch -
}

test_the_good_interface_is_found_among_hundreds() {
  local host dummies=''
  ! ip link add probe type dummy 2>/dev/null || dummies=yes
  remove_eth0
  each_sysctl net.ipv6.conf.default.addr_gen_mode=0
  for host in h1 h2; do add_clutter "$host" 1; done
  add_nic eth0 br0 10.77.0.@/24
  for host in h1 h2; do
    add_clutter "$host" 2
    expect_between 200 "$(ip -n "$host" -o link show up | wc -l)" 1000 "the count of interfaces"
  done
  local route='(10.77.0.@|\[fe80:.*\]):[0-9]+ via eth0' mode
  for mode in join swap; do
    exchange "$mode" "h1 h2 h2"
    expect_paths "$route"
    expect_sent_by eth0
  done
  note "first exchange among hundreds of interfaces: $(reported 0 first_exchange_ms) ms"
}

run_tests "$@"
