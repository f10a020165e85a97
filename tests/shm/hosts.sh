#!/usr/bin/env bash
# Which ranks share memory, in a lab of hosts and container-like namespaces.
# shellcheck disable=SC2016,SC2154 # the ranks do the expanding, and the harness sets the rest
# shellcheck source-path=SCRIPTDIR source=../network/harness.bash
source "$(dirname "$0")/../network/harness.bash"
# shellcheck disable=SC2034 # the harness reads it
usual_settings=() # so that weft chooses the providers

# expect_path RANK OTHER REGEX, both ways.
expect_path() {
  expect_text "$(reported "$1" "path $2")" "^$3"
  expect_text "$(reported "$2" "path $1")" "^$3"
}

connections() { ss -N "$1" -Htn state connected "${@:2}" | wc -l; }

expect_nothing_in() { [[ -z $(ls -A "$1") ]] || fail "$1 holds $(ls -A "$1")"; }

test_local_pairs_use_no_tcp_connection() {
  hold reported
  start_exchange swap "h1 h1 h1 h2 h2"
  await_stage reported
  expect_between 0 "$(connections h1 not dst 10.77.0.2)" 0 "the number of connections within h1"
  expect_between 0 "$(connections h2 not dst 10.77.0.1)" 0 "the number of connections within h2"
  expect_between 6 "$(connections h1 dst 10.77.0.2)" 24 "the number of connections between hosts"
  release reported
  finish
  expect_unused lo
  expect_path 0 1 shm
  expect_path 0 2 shm
  expect_path 1 2 shm
  expect_path 3 4 shm
  expect_path 0 3 tcp
  expect_path 2 4 tcp
}

test_the_soak_passes_on_one_host() {
  bench "h1 h1 h1 h1 h1" soak --seconds 2
  expect_text "$(output 0)" '^provider shm$'
}

test_the_soak_passes_in_a_mixed_job() {
  bench "h1 h1 h2 h2" soak --seconds 2
  expect_text "$(output 0)" '^provider.* shm'
  expect_text "$(output 0)" '^provider.*tcp'
}

test_the_soak_passes_with_more_busy_peers_than_rings() {
  on_start h1 'export WEFT_SHM_SINGLE_COPY=off'
  bench "h1 h1 h1 h1 h1 h1 h1 h1 h1 h1 h1" soak --seconds 0
  expect_text "$(output 0)" '^provider shm$'
}

test_five_waiting_ranks_each_take_under_a_hundredth_of_a_core() {
  bench "h1 h1 h1 h1 h1" idle --seconds 2
  expect_text "$(output 0)" '^provider shm$'
  expect_text "$(output 0)" '^idle_cpu 0\.'
}

test_a_tiny_read_only_dev_shm_does_not_matter() {
  on_start h1 'mount -t tmpfs -o ro,size=4k tmpfs /dev/shm; [[ ! -w /dev/shm ]] || exit 1'
  exchange join "h1 h1"
  expect_path 0 1 shm
}

test_killed_ranks_leave_nothing_behind() {
  hold reported
  start_exchange swap "h1 h1"
  await_stage reported
  expect_text "$(ss -N h1 -Hxa)" '@weft-'
  expect_text "$(grep memfd "/proc/$(pid_of 0)/maps")" 'weft-segment'
  kill -9 "$(pid_of 0)" "$(pid_of 1)"
  finish_failing
  [[ $(ss -N h1 -Hxa) != *@weft-* ]] || fail "a socket is left"
  expect_nothing_in /run/netlab/shm-h1
}

test_a_shared_directory_joins_network_namespaces() {
  mkdir "$TMPDIR/volume"
  exchange swap "h1 h2" "WEFT_SHM_DIRECTORY=$TMPDIR/volume"
  expect_path 0 1 shm
  expect_unused eth0 lo
  expect_nothing_in "$TMPDIR/volume"
}

test_the_sockets_of_killed_ranks_are_swept_and_live_ones_kept() {
  local setting=WEFT_SHM_DIRECTORY=$TMPDIR/volume sockets
  mkdir "$TMPDIR/volume"
  hold introduced
  start_exchange swap "h1 h2" "$setting"
  await_stage introduced
  kill -9 "$(pid_of 0)" "$(pid_of 1)"
  finish_failing
  hold introduced
  start_exchange swap "h1 h2" "$setting"
  await_stage introduced
  touch -d '1 minute ago' "$TMPDIR"/volume/*
  env "$setting" "$weft" info >/dev/null
  sockets=("$TMPDIR"/volume/*)
  expect_between 2 "${#sockets[@]}" 2 "the number of sockets"
  release introduced
  finish
  expect_path 0 1 shm
  expect_nothing_in "$TMPDIR/volume"
}

# Each is process 1, so a copy by the pid that a peer claims would reach oneself.
test_separate_pid_namespaces_share_memory_but_do_not_copy() {
  on_start h1 'set -- unshare --pid --fork --mount-proc "$@"'
  exchange join "h1 h1"
  expect_path 0 1 'shm .*two copies'
}

test_a_pid_namespace_inside_the_other_works() {
  on_start h1 '((WEFT_RANK == 0)) || set -- unshare --pid --fork --mount-proc "$@"'
  exchange join "h1 h1"
  expect_text "$(reported 1 "path 0")" '^shm .*two copies'
}

test_another_user_gets_tcp() {
  command -v setpriv >/dev/null || skip "setpriv is not installed"
  on_start h1 'chmod a+x "$folder"'
  on_start h1 '((WEFT_RANK != 2)) || set -- setpriv --reuid 12345 \
    --inh-caps +dac_override --ambient-caps +dac_override "$@"'
  exchange join "h1 h1 h1"
  expect_path 0 1 shm
  expect_path 0 2 tcp
  expect_path 1 2 tcp
}

run_tests "$@"
