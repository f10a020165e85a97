#!/usr/bin/env bash
# The portable MPI programs, on one host and across three.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

test_collectives() { passes collectives; }
test_datatypes() { passes datatypes; }
test_probes() { passes probes; }
test_send_modes() { passes synchronous; }
test_threads() { passes threads; }
test_windows_on_uneven_hosts() { passes one_sided; }

test_naming_ob1_again_changes_nothing() {
  ! uses_hydra || skip "only Open MPI has ob1"
  passes synchronous --mca pml ob1
}

test_windows_of_every_kind_under_threads() {
  succeeds h1:2,h2 -- threaded_windows
  expect_text "$(said)" '^threaded_windows: passed on 3 ranks'
  expect_carried 1 2 6 'tcp .* via eth0'
}

# The column has 1000 elements. The count is of both directions, with the epoch's own packets.
test_a_strided_call_takes_a_handful_of_packets() {
  local call sync packets
  [[ $mpi != ompi5 ]] || skip "osc/rdma moves each element by itself, also on its own TCP"
  succeeds h1,h2 -- strided eth0
  expect_text "$(said)" '^strided: passed'
  expect_carried 0 1 5 'tcp .* via eth0'
  note "$(said | sed -n 's/^packets //p' | paste -sd ,)"
  for call in put get accumulate get_accumulate; do
    for sync in fence lock; do
      packets=$(said | sed -n "s/^packets $call $sync //p")
      expect_between 1 "${packets:-0}" 40 "the number of packets for a $call under a $sync"
    done
  done
}

test_passive_epochs_complete_while_the_target_computes() {
  uses_components || skip "this MPI serves a window only inside its calls"
  succeeds h1:2,h2 -- busy_target "$TMPDIR"
  expect_text "$(said)" '^busy_target: passed on 3 ranks'
  expect_carried 0 2 7 'tcp .* via eth0'
}

test_corners_of_windows() {
  uses_components || skip "these are for weft's own one-sided component"
  succeeds h1,h2 -- window_corners
  expect_text "$(said)" '^window_corners: passed on 2 ranks'
  expect_carried 1 0 3 'tcp .* via eth0'
}

test_padded_pairs_in_windows_of_every_kind() {
  ! uses_hydra || skip "this is for weft's corrections to Open MPI"
  succeeds h1:2,h2 -- padded_pairs
  expect_text "$(said)" '^padded_pairs: passed on 3 ranks'
  expect_carried 0 2 4 'tcp .* via eth0'
}

test_overlapping_idups_are_paired_in_order() {
  ! uses_hydra || skip "this is for weft's corrections to Open MPI"
  succeeds h1:2,h2:2 -- duplicates
  expect_text "$(said)" '^duplicates: passed on 4 ranks'
  expect_carried 1 2 3 'tcp .* via eth0'
}

test_partitions_of_a_type_with_gaps() {
  [[ $mpi_package == ompi5 ]] || skip "this is for weft's corrections to Open MPI 5"
  succeeds h1:2,h2 -- partitions
  expect_text "$(said)" '^partitions: passed on 3 ranks'
  expect_carried 1 2 6 'tcp .* via eth0'
}

test_sends_are_buffered_as_far_as_without_weft() {
  local length
  length=$(use_own_tcp && succeeds h1,h2 -- buffering && said | sed -n 's/^buffered //p')
  expect_between 1000 "${length:-0}" $((1 << 20)) "what the MPI's own TCP buffers"
  note "$length bytes"
  succeeds h1,h2 -- buffering "$length"
  expect_carried 0 1 ${#length} 'tcp .* via eth0'
}

test_soak() {
  succeeds h1:2,h2,h3 -- mpi_soak 1
  expect_text "$(said)" '^soak_messages [1-9]'
  expect_carried 3 0 6 'tcp .* via eth0'
  expect_sent_by eth0 h1 h2 h3
}

test_yardstick() {
  [[ ${THOROUGH:-} ]] || skip "slow on a busy machine; ./dev test mpi runs it"
  succeeds h1,h2 -- mpi_yardstick pair
  expect_text "$(said)" '^bandwidth_1MiB '
  expect_carried 0 1 10 'tcp .* via eth0'
}

test_all_to_all() {
  succeeds h1:2,h2:2,h3:2 -- mpi_yardstick alltoall
  expect_text "$(said)" '^alltoall_warm '
  expect_carried 1 5 2 'tcp .* via eth0'
}

test_spawned_processes_reach_their_parents() {
  local hosts=h1:2,h2:4
  ! uses_hydra || hosts=h1,h2 # it spawns round the hosts
  # Open MPI 5.0's daemons hang in this now and then, also without weft, so it runs without any.
  [[ $mpi_package != ompi5 ]] || hosts=h1:6 scenario=(netlab-on h1)
  succeeds "$hosts" -n 2 -- spawn
  expect_text "$(said)" '^spawn: passed on 2 ranks'
  expect_between 2 "$(said | grep -c '^spawned: passed')" 2 "the number of jobs spawned"
  if [[ $hosts == *h2* ]]; then
    (($(sent h2 eth0) > 8 * 200000)) || fail "h2 sent only $(sent h2 eth0) bytes"
  else
    expect_carried_between_jobs
  fi
}

test_sends_leave_while_the_sender_computes() {
  succeeds h1,h2 -- compute "$TMPDIR/answer"
  expect_text "$(said)" '^compute: passed'
  expect_carried 0 1 4 'tcp .* via eth0'
}

run_tests "$@"
