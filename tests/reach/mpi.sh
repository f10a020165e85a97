#!/usr/bin/env bash
# Open MPI on weft, where its ranks cannot all connect to each other, or crowd a host.
# shellcheck source-path=SCRIPTDIR source=../mpi/mpi.bash
source "$(dirname "$0")/../mpi/mpi.bash"
source "$here/../reach/tunnels.bash"

give_ranks_the_gateway() {
  use_weft
  export WEFT_KEY=$KEY WEFT_GATEWAY=$1
  forward+=(-x WEFT_KEY -x WEFT_GATEWAY)
}

test_one_way_firewall_scenario_passes_with_a_gateway() {
  start_gateway head 10.77.0.254:7100
  give_ranks_the_gateway head:7100
  under one-way-firewall
  succeeds h1,h2,h3 -- mpi_soak 2
  expect_carried 0 1 6 'tcp .* via eth0'
  expect_sent_by eth0 h1 h2 h3
}

# mpirun's own daemons need a tunnel too.
test_workers_behind_nat_and_ssh_tunnels() {
  tunnel_gateway
  tunnel w1 7200 && tunnel w2 7200
  give_ranks_the_gateway 127.0.0.1:7100
  export OMPI_MCA_plm_rsh_agent="ssh -F $TMPDIR/ssh" OMPI_MCA_routed=direct
  export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_oob_tcp_dynamic_ipv4_ports=7200-7209
  succeeds w1,w2 -n 2 -- mpi_soak 1
  expect_carried 0 1 6 'relay via the gateway 127.0.0.1:7100'
  stop_gateway head
  expect_relayed "$LARGE"
}

# Left to itself, Open MPI wakes each several times a millisecond.
test_ranks_that_crowd_a_host_wake_seldom_in_mpi_init() {
  local ranks=$((6 * $(getconf _NPROCESSORS_ONLN)))
  ((ranks <= 96)) || skip "this host has too many CPUs to crowd"
  succeeds "h1:$ranks" -- "$BUILD/tests/reach/crowded_start"
  note "$(said | grep wakeups)"
  expect_text "$(said)" '^wakeups 0\.'
  expect_carried 0 1 1 shm
}

run_tests "$@"
