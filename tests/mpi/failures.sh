#!/usr/bin/env bash
# A job that cannot go on ends, and says why.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

# mpirun still reaches every rank, so only weft can notice.
part_the_hosts() { drop_tcp 'ip saddr != 10.77.0.254 iifname eth0'; }

test_a_bad_setting_is_explained_once() {
  set_weft peer_timeout soon
  fails h1:2,h2:2 -- probes
  expect_one_explanation 'peer_timeout="soon"|WEFT_PEER_TIMEOUT="soon"'
}

test_an_unreachable_rank_is_explained_once() {
  set_weft connect_timeout 1s
  part_the_hosts
  fails h1,h2 -- mpi_soak 1
  expect_one_explanation 'cannot reach rank [01] \('
  expect_text "$(said)" 'tcp 10\.77\.0\.[12]:[0-9]+ via eth0'
}

has_traffic() { (($(sent h2 eth0) > 8 * LARGE)); }

test_a_lost_rank_ends_the_job_and_is_explained_once() {
  set_weft peer_timeout 1s
  (await has_traffic && part_the_hosts) &
  fails h1:2,h2:2 -- mpi_soak 100
  (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"
  expect_one_explanation 'lost (rank [01] \(h1|rank [23] \(h2), '
}

test_an_unreadable_buffer_ends_the_job_and_is_explained() {
  [[ $mpi != ompi5 ]] || skip "btl/ofi copies the buffer itself, and gets the signal"
  fails h1,h2 -- unreadable
  expect_one_explanation 'cannot be read'
}

# The key lets it in, as an address from the launcher's traffic would. It claims to be rank 1.
test_a_process_that_the_launcher_does_not_know_gets_no_message_delivered() {
  uses_components || skip "the libfabric adapter does not let it in"
  local key=a-key-for-this-test
  set_weft ports 20000
  (await has_traffic && netlab-on h3 timeout 60 "$BUILD/tests/ompi/outsider" \
    "key=$key launcher=none rank=1 refusal_timeout=1ms" 10.77.0.1:20000) &
  fails h1,h2 -x WEFT_KEY=$key -- mpi_soak 100
  expect_one_explanation 'tcp 10\.77\.0\.3:.* a process that the launcher does not know'
}

# The job is ended from outside, by the loss of its network.
test_a_process_that_is_in_no_address_vector_is_not_let_in() {
  ! uses_components || skip "weft's components use no address vector"
  local key=a-key-for-this-test
  set_weft ports 20000
  set_weft peer_timeout 1s
  set_weft key $key
  (
    await has_traffic
    netlab-on h3 timeout 60 "$BUILD/tests/ompi/outsider" \
      "key=$key launcher=none rank=1 connect_timeout=5s" 10.77.0.1:20000 2>"$TMPDIR/outsider" || true
    part_the_hosts
  ) &
  fails h1,h2 -- mpi_soak 100
  expect_text "$(cat "$TMPDIR/outsider")" 'tcp 10\.77\.0\.1:20000 .* its program has not added it'
  expect_one_explanation 'lost rank [01] '
}

# The job would otherwise run on some other transport.
test_a_missing_adapter_fails_the_job() {
  use_weft
  rm "$TMPDIR"/lib/*/*.so
  fails h1,h2 -- probes
  # Open MPI 5 can end the job before it has printed which component it missed.
  expect_text "$(said)" 'Component: weft|BTLs attempted: self$|OFI.*(getinfo|provider)|occurred in MPI_Init'
}

run_tests "$@"
