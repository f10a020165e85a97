#!/usr/bin/env bash
# The portable MPI programs under Open MPI 4.1, on one host and across three.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

# passes PROGRAM [OPTION...]: ranks 0 and 1 share a host, and each sends megabytes to the next.
passes() {
  succeeds h1:2,h2,h3 "${@:2}" -- "$1"
  expect_text "$(said)" "^$1: passed on 4 ranks"
  expect_carried 0 1 4 '(shm|tcp)'
  expect_carried 1 2 7 'tcp .* via eth0'
  expect_sent_by eth0 h1 h2 h3
}

test_collectives() { passes collectives; }
test_datatypes() { passes datatypes; }
test_probes() { passes probes; }
test_send_modes() { passes synchronous; }
test_threads() { passes threads; }
test_windows_on_uneven_hosts() { passes one_sided; }
test_large_messages_by_put() { passes synchronous --mca btl_weft_flags send,put; }

test_windows_by_put_get_and_atomics() {
  succeeds h1:3,h2 -- one_sided
  expect_carried 2 3 7 'tcp .* via eth0'
}

test_windows_on_one_host() {
  succeeds h1:3 --mca osc rdma -- one_sided
  expect_carried 0 1 4 '(shm|tcp)'
}

test_soak() {
  succeeds h1:2,h2,h3 -- mpi_soak 1
  expect_carried 3 0 6 'tcp .* via eth0'
  expect_sent_by eth0 h1 h2 h3
}

test_spawned_processes_reach_their_parents() {
  succeeds h1:2,h2:4 -n 2 -- spawn
  expect_text "$(said)" '^spawn: passed on 2 ranks'
  expect_between 2 "$(said | grep -c '^spawned: passed')" 2 "the number of jobs spawned"
  (($(sent h2 eth0) > 8 * 200000)) || fail "the children sent only $(sent h2 eth0) bytes"
}

test_sends_leave_while_the_sender_computes() {
  succeeds h1,h2 -- compute "$TMPDIR/answer"
  expect_carried 0 1 4 'tcp .* via eth0'
}

run_tests "$@"
