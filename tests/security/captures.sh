#!/usr/bin/env bash
# What a listener beside rank 0 learns from whole jobs.
# shellcheck source-path=SCRIPTDIR source=../launch/launch.bash
source "$(dirname "$0")/../launch/launch.bash"
source "$here/../reach/reach.bash"
talker=$BUILD/tests/security/talker

# overhear COMMAND...: runs it on three hosts, and leaves the listener's findings in $heard.
overhear() {
  local listener line
  coproc ip netns exec h1 "$here/../security/listener.py" "$TMPDIR/said"
  exec {listener}<&"${COPROC[0]}"
  read -r -u "$listener" line
  succeeds weft run --ssh netlab-ssh --hosts h1,h2,h3 "$@"
  line=${COPROC[1]} && exec {line}>&-
  heard=$(xargs <&"$listener")
}

expect_heard() { [[ $heard == "hellos True secrets 0 of $1 payload $2 words False" ]] || fail "$heard"; }

test_a_job_with_no_settings_shows_nothing() {
  unset WEFT_PROVIDERS
  overhear "$talker"
  expect_lines 3 ' by tcp with ae'
  expect_heard 3 False
}

test_with_encryption_off_it_shows_the_payload_and_no_secret() {
  WEFT_ENCRYPTION=off overhear "$talker"
  expect_lines 3 ' by tcp with none$'
  expect_heard 3 True
}

test_a_job_through_a_gateway_shows_nothing() {
  start_gateway head 10.77.0.254:7100
  WEFT_PROVIDERS=relay WEFT_KEY=$KEY WEFT_GATEWAY=10.77.0.254:7100 overhear "$talker"
  expect_lines 3 ' by relay with ae'
  expect_heard 3 False
}

test_the_doctor_shows_nothing_even_with_encryption_off() {
  WEFT_ENCRYPTION=off overhear weft doctor
  expect_said '^tcp +eth0 +10\.77\.0\.0/24 +none +6/6 '
  expect_heard 0 False
}

run_tests "$@"
