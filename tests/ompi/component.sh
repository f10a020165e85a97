#!/usr/bin/env bash
# The component's parameters, and the ways in which only it moves data.
# shellcheck source-path=SCRIPTDIR source=../mpi/mpi.bash
source "$(dirname "$0")/../mpi/mpi.bash"

test_ompi_info_shows_the_settings() {
  [[ ${SANITIZERS:-none} == none ]] || skip "ompi_info cannot load a sanitized component"
  local shown name preset
  use_weft
  shown=$(ompi_info --param btl weft --parsable)
  while IFS=: read -r name preset _; do
    [[ $name =~ ^(rank|size|rendezvous|launcher|join_timeout|key|eager_limit|linger)$ ]] ||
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

test_threads_are_refused_without_locking() {
  fails h1,h2 --mca btl_weft_keeper off -- threads
  expect_one_explanation 'MPI_THREAD_MULTIPLE needs'
}

test_windows_and_messages_need_no_progress_thread() {
  passes synchronous --mca btl_weft_keeper off
  passes one_sided --mca btl_weft_keeper off
}

test_a_value_cannot_become_another_setting() {
  fails h1,h2 --mca btl_weft_peer_timeout '1s log=off' -- probes
  expect_one_explanation 'peer_timeout="1s log=off"'
}

test_an_unknown_parameter_is_refused() {
  fails h1,h2 --mca btl_weft_encrypton all -- probes
  expect_one_explanation 'no MCA parameter btl_weft_encrypton'
}

test_components_for_another_layout_are_refused() {
  use_weft
  cp "$BUILD/tests/ompi/other_layout.so" "$TMPDIR/lib/openmpi/mca_btl_weft.so"
  fails h1,h2 -- probes
  expect_one_explanation 'built for another Open MPI than this one: OPAL_CUDA_GDR_SUPPORT differs'
}

test_windows_are_open_mpis_own_without_the_btl() {
  succeeds h1,h2 --mca btl self,tcp --mca btl_tcp_if_include eth0 -- one_sided
  expect_text "$(said)" '^one_sided: passed'
  expect_no_text "$(said)" 'weft: '
}

test_windows_beside_open_mpis_shared_memory() {
  succeeds h1:2,h2 --mca btl self,vader,weft -- one_sided
  expect_carried 0 1 7 shm
}

test_large_messages_by_put() { passes synchronous --mca btl_weft_flags send,put; }

test_windows_on_hosts_with_unequal_ranks() {
  succeeds h1:3,h2 -- one_sided
  expect_carried 2 3 7 'tcp .* via eth0'
}

test_windows_on_one_host() {
  succeeds h1:3 --mca osc weft -- one_sided
  expect_carried 0 1 4 shm
}

run_tests "$@"
