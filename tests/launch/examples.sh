#!/usr/bin/env bash
# The C programs of docs/examples, run as their first lines say.
# shellcheck source-path=SCRIPTDIR source=launch.bash
source "$(dirname "$0")/launch.bash"
examples=$BUILD/docs/examples

test_clients_are_answered_by_a_server_that_starts_later() {
  export WEFT_KEY=a-key-for-this-test
  in_background client netlab-on h2 "$examples/client" h1:7100 'first words'
  in_background server netlab-on h1 env WEFT_PORTS=7100 "$examples/server"
  await grep -qsx 'FIRST WORDS' "$TMPDIR/said.client"
  WEFT_KEY=another-key-altogether fails "$examples/client" h1:7100 quit
  expect_said 'wrong key'
  succeeds "$examples/client" h1:7100 quit
  expect_said '^QUIT$'
  succeeds gather
}

test_the_event_loop_adds_up_its_neighbours_numbers() {
  succeeds weft run -n 3 "$examples/event_loop"
  expect_lines 3 '^rank (0 summed 1015|1 summed 15|2 summed 515)$'
}

run_tests "$@"
