#!/usr/bin/env bash
# The mistakes of someone who starts a first server, and a server or client under `weft run`.
# shellcheck source-path=SCRIPTDIR source=../launch/launch.bash disable=SC2016 # the ranks' shells expand
source "$(dirname "$0")/../launch/launch.bash"
examples=$BUILD/docs/examples
key=a-key-for-this-test

is_listening() { [[ $(listeners h1) ]]; }

# start_server [VARIABLE=VALUE...]: at h1:7100.
start_server() {
  in_background server netlab-on h1 env WEFT_PORTS=7100 "$@" "$examples/server"
  await is_listening
}

test_a_busy_port_is_named_and_no_range_is_blamed() {
  start_server
  fails netlab-on h1 env WEFT_PORTS=7100 "$examples/server"
  expect_said "port 7100 is in use on h1.*ss -ltnp 'sport = 7100'"
  expect_no_text "$(said)" 'Widen|range'
  expect_text "$(netlab-on h1 ss -ltnp 'sport = 7100')" '"server"'
  fails netlab-on h2 env WEFT_PORTS=7100 WEFT_RENDEZVOUS=h1:7100 "$examples/server"
  expect_said 'only the port of the rendezvous'
}

test_a_server_without_a_key_says_so() {
  start_server
  WEFT_KEY=$key fails "$examples/client" h1:7100 quit
  expect_said 'it answered, but has no key'
  expect_said '^Start the server with the same WEFT_KEY'
  expect_no_text "$(said)" 'wrong key'
}

test_a_rank_on_one_host_reaches_a_server_on_another() {
  local way
  start_server WEFT_KEY=$key
  for way in --ranks=1 --hosts=localhost; do
    succeeds netlab-on h2 weft run "$way" env WEFT_KEY=$key "$examples/client" h1:7100 far
    expect_said '^FAR$'
  done
  WEFT_KEY=$key fails netlab-on h2 weft run -n 1 "$examples/client" h1:7100 far
  expect_said 'weft run. replaces WEFT_KEY in its ranks'
}

# listens_at COMMAND...: the addresses of an endpoint that it starts on h1, without their ports.
listens_at() { netlab-on h1 "$@" weft info --json | jq -r '[.listen[] | sub(":[0-9]+$"; "")] | join(" ")'; }

test_a_job_on_one_host_listens_only_on_loopback_unless_interfaces_were_chosen() {
  local way
  for way in --ranks=1 --hosts=localhost; do
    expect_text "$(listens_at weft run "$way")" '^127\.0\.0\.1( \[::1\])?$'
    expect_text "$(listens_at weft run "$way" -x WEFT_IF_INCLUDE=10.77.0.0/24)" '^10\.77\.0\.1$'
  done
  # A job across hosts is not confined by one that started it.
  expect_text "$(listens_at weft run -n 1 weft run --ssh "$lab/netlab-ssh" --hosts h1,h2 \
    sh -c '[ "$WEFT_RANK" = 1 ] || exec "$@"' -)" '^0\.0\.0\.0'
}

run_tests "$@"
