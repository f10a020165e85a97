#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2154,SC2317 # the harness sets $weft, and calls the cases
# The doctor on one host, checking it for a job of a given shape.
source "$(dirname "$(readlink -f "$0")")/doctor.bash"

# alone STATUS HOSTS RANKS [PREFIX...]
alone() {
  ends_with "$1" ip netns exec h1 "${@:4}" weft doctor --json --hosts "$2" --ranks-per-host "$3"
}

check_ports() {
  alone 1 3 126 env WEFT_PORTS=20000-20099
  expect_findings "ports head"
  expect_words ports '126 ranks.*20000-20099 has 100 free' 'by at least 26'
  alone 0 3 100 env WEFT_PORTS=20000-20099
  expect_words ports 'one more for the rendezvous' 'by 1,'
  alone 0 3 99 env WEFT_PORTS=20000-20099
  expect_findings

  ip netns exec h1 weft gateway --listen 10.77.0.1:20050 2>/dev/null &
  await is_listening
  alone 1 3 100 env WEFT_PORTS=20000-20099
  expect_words ports 'has 99 free' 'by at least 1,'
  alone 1 1 1 env WEFT_PORTS=20050
  expect_words ports 'port 20050 is in use' 'Stop what listens there'

  ip netns exec h1 sysctl -qw net.ipv4.ip_local_port_range='40000 40199'
  alone 1 3 126
  expect_words ports 'need 252 ephemeral ports, but there are 200' ip_local_port_range
  alone 0 3 100
}
is_listening() { [[ $(listeners h1) == 10.77.0.1 ]]; }

check_descriptors() {
  alone 0 3 126 prlimit --nofile=1024:1024
  expect_findings
  alone 0 3 126 prlimit --nofile=256:1024
  expect_findings "descriptors head"
  expect_words descriptors 'has 377 links, but a limit of 256 descriptors allows 1[45].\.' 'ulimit -n 1024'
  alone 0 8 126 prlimit --nofile=1024:1024
  expect_words descriptors 'has 1007 links' 'hard limit from 1024 to 4096'
  alone 0 3 126 env WEFT_MAX_LINKS=100
  expect_words descriptors 'max_links allows 100' WEFT_MAX_LINKS
}

test_ports_and_descriptors_are_judged_for_the_shape() {
  export WEFT_KEY=gateway-and-doctor
  check_descriptors
  check_ports
}

test_the_text_names_the_shape_and_mistakes_are_explained() {
  ends_with 0 netlab-on h1 weft doctor --hosts 3 --ranks-per-host 126
  expect_text "$(report)" '^weft [0-9.]+: 1 rank on h1, checked for a job of 3 hosts with 126 ranks each$'
  expect_text "$(report)" '^Checked: settings, installed parts, ports, '
  expect_text "$(report)" '^No findings\.$'

  ends_with 1 netlab-on h1 env WEFT_IF_INCLUDE=$'no"\e\xff' weft doctor --json
  expect_findings "settings h1"
  expect_words settings 'no usable interface' 'Name one that is up'
  ends_with 1 netlab-on h1 env WEFT_SIZE=2 WEFT_RANK=0 weft doctor
  expect_text "$(report)" '^error: the ranks cannot meet$'
  expect_text "$(report)" '^ +Cure: .*WEFT_KEY'

  local mistake
  for mistake in '--hosts 0' '--ranks-per-host many' '--timeout 0' 'h1'; do
    # shellcheck disable=SC2086 # an option and its value
    ends_with 2 weft doctor $mistake
    expect_text "$(<"$TMPDIR/errors")" "\"${mistake#* }\""
  done
  ends_with 2 weft doctor --hosts node-1.example,node-2.example
  expect_text "$(<"$TMPDIR/errors")" 'needs a number, not "node-1.example,node-2.example"'
  expect_text "$(<"$TMPDIR/errors")" '^ +weft run --hosts HOST,HOST... weft doctor$'
  ends_with 2 weft doctor --hosts /etc/hosts
  expect_text "$(<"$TMPDIR/errors")" '^ +weft run --hostfile FILE weft doctor$'
  ends_with 0 weft doctor --help
  expect_text "$(report | sed -n '/^Example/,$p')" 'weft doctor --hosts'
}

run_side_by_side "$@"
