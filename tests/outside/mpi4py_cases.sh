#!/usr/bin/env bash
# The lab's part of mpi4py.sh: runs the tests under one MPI, and compares weft with the control.
# shellcheck source-path=SCRIPTDIR source=../mpi/mpi.bash
CASE_SECONDS=7200
source "$(dirname "$0")/../mpi/mpi.bash"
readonly CONTROL_ROUNDS=8
thread_level=multiple

# These hang in the lab with or without weft, and each hang would cost minutes.
usable_modules() {
  local hanging=none
  [[ $mpi_package != ompi5 ]] || hanging=test_spawn
  [[ $mpi != impi ]] || hanging=test_io
  basename -s .py "$MPI4PY_TESTS"/test_*.py | grep -vx "$hanging" | xargs
}

# run_suite HOSTS NAME SETUP: a job ends at its first failure, and the next goes on after that test.
# The outcomes gather in $logs/NAME.txt, and the output in $logs/NAME.log.
run_suite() {
  local outcomes=$logs/$2.txt options=() before modules
  "$3"
  read -ra modules <<<"${MPI4PY_MODULES:-$(usable_modules)}"
  uses_hydra || options=(--map-by slot:OVERSUBSCRIBE) # some tests spawn processes
  until grep -q '^MPI_Finalize ' "$outcomes"; do
    before=$(wc -l <"$outcomes")
    launch "$1" "${options[@]}" -- /usr/bin/env MPI4PY_RC_THREAD_LEVEL="$thread_level" \
      "$PEERS/mpi4py/python/bin/python" -B "$here/../outside/mpi4py_rank.py" \
      "$PEERS/mpi4py/$mpi_package" "$MPI4PY_TESTS" "$outcomes" "${modules[@]}" || true
    cat "$TMPDIR/log" >>"$logs/$2.log"
    (($(wc -l <"$outcomes") > before)) || fail "the $2 job ran no test: $(said)"
  done
}

# ended_as OUTCOME NAME: the steps whose last line says so. One that only "started" has failed.
ended_as() {
  awk -v wanted="$1" '{ last[$1] = $2 } END { for (step in last) if (last[step] == wanted) print step }' \
    "$logs/$2.txt" | sort
}

count() { ended_as "$@" | grep -c '\.' || true; }

better_without_weft() {
  comm -13 <(ended_as passed weft) <(ended_as passed control)
  comm -12 <(ended_as started weft) <(ended_as skipped control)
}

# run_control_again HOSTS STEPS
run_control_again() {
  awk 'NR == FNR { again[$1]; next } !($1 in again)' - "$logs/control.txt" \
    <<<"$2"$'\nMPI_Finalize' >"$TMPDIR/kept"
  mv "$TMPDIR/kept" "$logs/control.txt"
  (run_suite "$1" control use_own_tcp)
}

# compare HOSTS: only a test that has not passed on weft needs the control. Some fail by chance in
# an MPI's own races, such as MPICH's MPI_Dist_graph_create, so the control must succeed repeatedly.
compare() {
  local logs=$BUILD/tests/outside/mpi4py/$mpi-${FUNCNAME[1]#test_} worse round
  rm -rf "$logs" && mkdir -p "$logs" && touch "$logs/weft.txt"
  cd "$TMPDIR"
  (run_suite "$1" weft use_weft)
  ended_as passed weft | sed '/^MPI_Finalize$/d; s/$/ passed/' >"$logs/control.txt"
  (run_suite "$1" control use_own_tcp)
  for ((round = 1; round < CONTROL_ROUNDS; round++)); do
    worse=$(better_without_weft)
    [[ -z $worse ]] || run_control_again "$1" "$worse"
  done
  note "on weft $(count passed weft) tests pass, $(count skipped weft) are skipped and" \
    "$(count started weft) fail ($(count started control) without weft)"
  worse=$(better_without_weft)
  [[ -z $worse ]] || fail "$(wc -l <<<"$worse") do better without weft; see $logs:"$'\n'"$worse"
  cp "$logs/weft.log" "$TMPDIR/log"
}

test_one_host() {
  compare h1:2
  uses_hydra || expect_carried 0 1 2 shm # MPICH and Intel MPI keep their own
}

test_two_hosts() {
  compare h1,h2
  expect_carried 0 1 2 'tcp .* via eth0'
}

test_uneven_hosts() {
  compare h1:2,h2
  expect_carried 0 2 2 'tcp .* via eth0'
}

# Open MPI 4's own TCP has more kinds of window at this level.
test_single_thread() {
  thread_level=single
  compare h1,h2
  expect_carried 0 1 2 'tcp .* via eth0'
}

run_tests "$@"
