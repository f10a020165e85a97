#!/usr/bin/env bash
# The component's parameters, and how it ends a job that cannot go on.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

test_ompi_info_shows_the_settings() {
  [[ ${SANITIZERS:-none} == none ]] || skip "ompi_info cannot load a sanitized component"
  local shown name preset
  use_weft
  shown=$(LD_LIBRARY_PATH=$TMPDIR/lib ompi_info --param btl weft --parsable)
  while IFS=: read -r name preset _; do
    [[ $name =~ ^(rank|size|rendezvous|join_timeout|key|eager_limit)$ ]] ||
      expect_text "$shown" ":btl_weft_$name:value:$preset\$"
  done < <("$weft" info --settings | tr '\t' :)
}

# goes_by NAME OPTION...
goes_by() {
  succeeds h1,h2 "${@:2}" -- synchronous
  expect_carried 0 1 7 "tcp .* via $1"
  expect_sent_by "$1" h1 h2
}

test_tcp_interface_parameters_keep_their_meaning() {
  add_nic eth1 br1 10.88.0.@/24
  goes_by eth1 --mca btl_tcp_if_include 10.88.0.0/24
  goes_by eth1 --mca btl_tcp_if_exclude lo,eth0
  goes_by eth1 --mca btl_tcp_if_include eth1 --mca btl self,weft,tcp
  goes_by eth0 --mca btl_tcp_if_include eth1 --mca btl_weft_if_include eth0
  expect_unused eth1
}

test_tcp_port_parameters_keep_their_meaning() {
  drop_tcp 'ip saddr != 10.77.0.254 iifname eth0 tcp flags == syn tcp dport != 20100-20101'
  goes_by eth0 --mca btl_tcp_port_min_v4 20100 --mca btl_tcp_port_range_v4 2
  fails h1:3 --mca btl_tcp_port_min_v4 20100 --mca btl_tcp_port_range_v4 2 -- synchronous
  expect_text "$(said)" '20100-20101'
}

expect_one_explanation() {
  expect_between 1 "$(said | grep -c '^weft ends the job at rank')" 1 "explanations in $(said)"
  expect_text "$(said)" "$1"
}

test_a_bad_setting_is_explained_once() {
  fails h1:2,h2:2 --mca btl_weft_peer_timeout soon -- probes
  expect_one_explanation 'peer_timeout="soon"'
}

test_threads_are_refused_without_locking() {
  fails h1,h2 --mca btl_weft_keeper off -- threads
  expect_one_explanation 'MPI_THREAD_MULTIPLE needs'
}

test_an_unreachable_peer_is_explained_once() {
  drop_tcp 'ip saddr != 10.77.0.254 iifname eth0'
  fails h1:2,h2:2 --mca btl_weft_connect_timeout 1s -- mpi_soak 1
  expect_one_explanation 'tcp 10\.77\.0\.[12]:[0-9]+ via eth0'
}

has_traffic() { (($(sent h2 eth0) > LARGE)); }

# mpirun still reaches every rank, so only weft can notice.
test_a_lost_peer_ends_the_job_and_is_explained_once() {
  (await has_traffic && drop_tcp 'ip saddr != 10.77.0.254 iifname eth0') &
  fails h1:2,h2:2 --mca btl_weft_peer_timeout 1s --mca btl_weft_connect_timeout 1s -- mpi_soak 100
  (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"
  expect_one_explanation '^lost peer [0-9]+ \(h[12], '
}

run_tests "$@"
