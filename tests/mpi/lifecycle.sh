#!/usr/bin/env bash
# Ranks that finalize early, start MPI again, or outlive another job. A case that has a control,
# on the MPI's own TCP, is skipped if that fails.
CASE_SECONDS=${CASE_SECONDS:-90}
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

launch_bounded() {
  scenario+=(timeout -k 1 20)
  launch "$@"
}

has_passed() { grep -qE '^lifecycle_[a-z]+: passed' <<<"$(said)"; }

first_complaint() { said | grep '[a-z]' | grep -vm 1 setpgid | cut -c 1-100; }

# beside_control COMMAND...: it runs a job, first without weft.
beside_control() {
  (use_own_tcp && "$@" && has_passed) ||
    skip "without weft it fails too, with status $?: $(first_complaint)"
  on_weft "$@"
}

on_weft() {
  use_weft
  set_weft close_timeout 200ms
  "$@" || fail "status $? from the job: $(said)"
  has_passed || fail "the job did not pass: $(said)"
  expect_no_text "$(said | sed -n '/ bytes sent, /d; /weft/Ip')" 'lost|fail|ends|gave up|warning'
}

# ---- A send that has returned is not dropped, though its receiver is away past close_timeout ----

arrives_late() {
  on_weft launch_bounded h1,h2 -- lifecycle_late "$@" 2
  expect_text "$(said)" 'weft: rank 1 and rank 0: .* [0-9]{7,} received by tcp .* via eth0'
}

test_many_small_sends_outlast_finalize() { arrives_late send sleep; }
test_many_small_sends_outlast_a_stopped_receiver() { arrives_late send stop; }
test_a_buffered_send_outlasts_finalize() { arrives_late bsend sleep; }
test_a_freed_send_outlasts_finalize() { arrives_late free sleep; }

# ---- MPI starts again in the same process ----

# Open MPI 5.0's launcher now and then never ends the fence of a second start, also without weft.
# No rank has begun its second round then.
run_rounds() {
  local try status
  for try in 1 2 3; do
    launch_bounded h1,h2,h3 -- lifecycle_sessions "$@" && return
    status=$?
    [[ $mpi_package == ompi5 && $status == 124 && $(said) == *'round 1 has begun'* &&
      $(said) != *'round 2 has begun'* ]] || break
    note "try $try hung in the second start"
  done
  return "$status"
}

# Open MPI 5's own TCP passes only if each rank happens to get its old port again.
starts_again() {
  local run=beside_control
  [[ $mpi_package != ompi5 ]] || run=on_weft
  "$run" run_rounds "$@"
  expect_carried 0 1 6 'tcp .* via eth0'
  local bytes
  bytes=$(said | grep -o 'weft: rank 0 and rank 1: [0-9]*' | awk '{ sum += $NF } END { print sum }')
  ((bytes > $# * 200000)) || fail "weft carried only $bytes bytes, so not every round: $(said)"
}

test_a_session_follows_a_session() { starts_again session session; }
test_a_session_follows_finalize() { starts_again world session; }
test_init_follows_a_session() { starts_again session world; }

# ---- A job that was disconnected crashes ----

# By default a launcher ends all its jobs when one crashes. Its status tells of that crash anyway.
spawn_a_victim() {
  local options=(-disable-auto-cleanup) hosts=h1,h2,h3
  [[ $mpi_package != ompi4 ]] || options=(--enable-recovery)
  # Open MPI 5.0's daemons crash in this now and then, so it runs without any.
  [[ $mpi_package != ompi5 ]] || options=(--runtime-options recoverable) hosts=h1:3 scenario=(netlab-on h1)
  launch_bounded "$hosts" -n 2 "${options[@]}" -- lifecycle_crash spawn || (($? != 124))
}

# meet HOSTS accept|connect FOLDER. Open MPI's daemons crash in this, so it runs without any.
meet() {
  local options=()
  uses_hydra || scenario=(netlab-on "${1%:*}") options=(--ompi-server "file:$server_uri")
  launch_bounded "$1" "${options[@]}" -- lifecycle_crash "$2" "$3/port"
}

accept_a_victim() {
  local folder hosts=h1:2
  folder=$(mktemp -d)
  ! uses_hydra || hosts=h1,h2
  (await test -s "$folder/port" && TMPDIR=$folder meet h3 connect "$folder") &
  meet "$hosts" accept "$folder"
}

outlives() {
  beside_control "$1"
  expect_carried 0 1 8 '(tcp|shm)'
  (($(sent h3 eth0) > 2 * 200000)) || fail "the victim's host sent only $(sent h3 eth0) bytes"
}

test_the_crash_of_a_disconnected_child_ends_nothing() {
  if [[ $mpi_package == ompi5 ]]; then # its own TCP ends the job
    on_weft spawn_a_victim
    expect_carried_between_jobs
    expect_carried 0 1 8 shm
  else
    outlives spawn_a_victim
  fi
}

test_the_crash_of_a_disconnected_client_ends_nothing() {
  local server_uri=$TMPDIR/server
  [[ $mpi_package != ompi5 ]] || skip "Open MPI 5 has no ompi-server to join two launchers"
  if [[ $mpi_package == ompi4 ]]; then
    ompi-server --no-daemonize --report-uri "$server_uri" >/dev/null 2>&1 &
    await test -s "$server_uri"
  fi
  outlives accept_a_victim
}

# ---- A rank of this job is killed ----

# The launcher's status tells of the killed rank anyway.
kill_a_rank() { launch_bounded h1,h2,h3 --with-ft ulfm -- lifecycle_ulfm || (($? != 124)); }

test_fault_tolerant_ranks_outlive_a_killed_one() {
  [[ $mpi_package == ompi5 ]] || skip "only Open MPI 5 has ULFM"
  (use_own_tcp && kill_a_rank && has_passed) || skip "without weft it fails too: $(first_complaint)"
  kill_a_rank || fail "the job hung: $(said)"
  has_passed || fail "the job did not pass: $(said)"
  (($(sent h1 eth0) > 2 * 200000)) || fail "h1 sent only $(sent h1 eth0) bytes"
}

run_tests "$@"
