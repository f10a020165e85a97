#!/usr/bin/env bash
# The lab's scenarios, with no interface settings for weft.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

# survives SCENARIO HOSTS SECONDS
survives() {
  under "$1"
  succeeds "$2" -- mpi_soak "$3"
  expect_text "$(said)" '^soak_messages [1-9]'
  expect_carried 0 2 6 'tcp .* via eth0'
  expect_sent_by eth0 h1 h2 h3
}

test_duplicate_bridges() { survives duplicate-bridge h1:2,h2:2,h3:2 1; }
test_rewritten_source_addresses() { survives source-nat h1,h2,h3 1; }
test_stray_connections() { survives stray-connections h1,h2,h3 3; }
test_connection_resets() { survives connection-reset h1,h2,h3 8; }

# With h2 first, the firewall hides rank 0.
test_one_way_firewall() {
  local hosts
  [[ $mpi != ompi5 ]] || skip "through libfabric, Open MPI needs a gateway"
  for hosts in h1:2,h2:2,h3:5 h2:4,h1:3,h3:2; do
    under one-way-firewall
    succeeds "$hosts" -- any_source
    expect_carried 6 3 7 'tcp .* via eth0'
    ip netns exec h2 nft delete table inet lab
  done
}

test_rail_failure() {
  need_tun
  under rail-failure
  succeeds h1,h2,h3 -- mpi_soak 8
  expect_text "$(said)" '^soak_messages [1-9]'
  expect_carried 0 2 6 tcp
}

test_black_hole_interface() {
  need_tun
  survives black-hole-interface h1,h2,h3 1
}

test_port_exhaustion() {
  local each=${RANKS_PER_HOST:-10}
  export RANKS_PER_HOST=$each
  under port-exhaustion
  succeeds "h1:$each,h2:$each,h3:$each" -- mpi_yardstick alltoall
  expect_carried 0 $((3 * each - 1)) 2 'tcp .* via eth0'
}

run_tests "$@"
