#!/usr/bin/env bash
# The key-value store of docs/service.md, with clients and a server that freeze, die and return.
# shellcheck source-path=SCRIPTDIR source=../launch/launch.bash
source "$(dirname "$0")/../launch/launch.bash"
examples=$BUILD/docs/examples
export WEFT_KEY=a-key-for-this-test
# Unlike netlab-on, these leave $! as the program's own process.
on_h1=(ip netns exec h1) on_h2=(ip netns exec h2)

has_logged() { grep -qsE -- "$1" "$TMPDIR/log"; }
is_stopped() { [[ $(ps -o state= -p "$1") == T ]]; }
freeze() { kill -STOP "$1" && await is_stopped "$1"; }

# start_server [CLIENTS_MAX [PATIENCE_SECONDS]]
start_server() {
  rm -f "$TMPDIR/log"
  "${on_h1[@]}" "${launcher[@]}" "$examples/kv-server" 7100 "$@" 2>>"$TMPDIR/log" &
  server=$!
  await has_logged ready
}
launcher=()

stop_server() {
  kill -TERM "$server"
  wait "$server" || fail "the server's status is $?: $(cat "$TMPDIR/log")"
}

# counters_are REGEX
counters_are() {
  : >"$TMPDIR/log"
  kill -USR1 "$server"
  await has_logged 'clients='
  has_logged "$1"
}

# once LINE: a client of its own, which prints the answer.
once() { "${on_h2[@]}" "$examples/kv-client" h1:7100 60000 <<<"$1"; }

# start_client TIMEOUT_MS: one that stays, for `ask` and `expect_answer`.
start_client() {
  mkfifo "$TMPDIR"/{questions,answers}
  "${on_h2[@]}" "$examples/kv-client" h1:7100 "$1" <"$TMPDIR/questions" >"$TMPDIR/answers" 2>"$TMPDIR/complaints" &
  client=$!
  exec 3>"$TMPDIR/questions" 4<"$TMPDIR/answers"
  ask 'set first one' && expect_answer stored
}

ask() { echo "$1" >&3; }

expect_answer() {
  local answer
  read -ru 4 answer || fail "the client has ended: $(cat "$TMPDIR/complaints")"
  [[ $answer == "$1" ]] || fail "the answer is \"${answer:0:80}\", not \"${1:0:80}\""
}

# unread: bytes that wait in the server's sockets.
unread() { "${on_h1[@]}" ss -Htn state established | awk '{ sum += $1 } END { print sum + 0 }'; }
has_unread_request() { (($(unread) > 80)); } # an acknowledgement is shorter

# Leaves the server waiting for the value of a client that is frozen.
freeze_client_in_a_set() {
  freeze "$server"
  ask 'set slow value'
  await has_unread_request
  freeze "$client"
  kill -CONT "$server"
  await counters_are ' transfers=1 '
}

test_values_of_any_size_are_shared_between_clients() {
  local large
  large=$(head -c 3M /dev/urandom | base64 -w 0)
  WEFT_LOG=info start_server
  [[ $(once $'get a\nset a \nget a\nset a two words\n'"set b $large") == $'missing\nstored\nvalue \nstored\nstored' ]]
  [[ $(once $'get a\nget b') == $'value two words\n'"value $large" ]]
  fails once "set b $large."
  expect_said 'of up to 63 and 4194304 bytes'
  has_logged '^kv-server: note: .* tcp 10\.77\.0\.2' || fail "$(cat "$TMPDIR/log")"
  await counters_are 'clients=0 transfers=0 sent=4[0-9]{6} received=4[0-9]{6} '
  stop_server
}

test_a_frozen_client_is_dropped_while_others_are_served_and_then_comes_back() {
  start_server 10 8
  start_client 60000
  freeze_client_in_a_set
  [[ $(once 'get first') == 'value one' ]]
  await has_logged 'dropped client [0-9]+: its value is overdue'
  [[ $(once 'get slow') == missing ]]
  await counters_are 'clients=0 transfers=0 .* stored=83$'
  kill -CONT "$client"
  expect_answer stored
  [[ $(once 'get slow') == 'value value' ]]
  stop_server
}

test_a_killed_client_leaves_neither_its_value_nor_its_place() {
  WEFT_REFUSAL_TIMEOUT=0.2 start_server 1
  start_client 60000
  fails once 'get first'
  expect_said 'too many clients'
  freeze_client_in_a_set
  kill -KILL "$client"
  await counters_are 'clients=0 transfers=0 .* stored=83$'
  [[ $(once 'get slow') == missing ]]
  stop_server
}

test_a_client_outlasts_a_frozen_server_and_a_restart() {
  start_server
  start_client 2000
  freeze "$server"
  ask 'get first'
  await grep -q deadline "$TMPDIR/complaints"
  kill -CONT "$server"
  expect_answer 'value one'
  kill -KILL "$server"
  wait "$server" || true
  start_server 3>&- 4<&-
  ask 'get first' && expect_answer missing
  stop_server
}

test_a_stopping_server_refuses_newcomers_and_finishes_what_it_has_begun() {
  start_server
  start_client 60000
  freeze_client_in_a_set
  kill -TERM "$server"
  await has_logged 'stopping, with 1 busy'
  fails once 'get first'
  expect_said 'shutting down'
  kill -CONT "$client"
  expect_answer stored
  wait "$server"
  [[ ! -s $TMPDIR/complaints ]] || fail "the client had to try again: $(cat "$TMPDIR/complaints")"
}

test_a_server_under_weft_run_is_reached_from_another_host() {
  launcher=(weft run -n 1 env "WEFT_KEY=$WEFT_KEY")
  start_server
  [[ $(once 'get first') == missing ]]
}

run_tests "$@"
