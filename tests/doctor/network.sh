#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2034,SC2154,SC2317,SC2016 # the harness shares variables, and calls the cases
# The doctor as a job on three hosts. Each case checks that its faults hit, and that the doctor
# finds them and nothing else.
source "$(dirname "$(readlink -f "$0")")/doctor.bash"

test_a_healthy_lab_has_a_table_and_no_findings() {
  add_nic eth1 br1 fd01::@/64
  # Private to its host, like a bridge for containers, which is no fault.
  ip -n h2 addr add 172.18.0.1/16 dev lo
  ip -n h1 route add 172.18.0.0/16 via 10.77.0.3
  ends_with 0 weft run --ssh netlab-ssh --hosts h1:2,h2:2,h3 weft doctor
  expect_text "$(report)" ': 5 ranks on 3 hosts$'
  expect_text "$(report)" '^tcp +eth0 +10\.77\.0\.0/24 +ae[a-z0-9-]+ +6/6 +[0-6] +[0-9.]+ [um]s( +[0-9.]+ [MG]B/s){2}$'
  expect_text "$(report)" '^tcp +eth1 +fd01::/64 +ae[a-z0-9-]+ +6/6 '
  expect_no_text "$(report)" 'routed'
  expect_text "$(report)" '^Checked between hosts: .* [0-9]+ paths\.$'
  expect_text "$(report)" '^No findings\.$'
  [[ ! -s $TMPDIR/errors ]] || fail "on stderr: $(<"$TMPDIR/errors")"
  expect_sent_by eth0 h1 h2 h3
  expect_sent_by eth1 h1 h2 h3
}

test_duplicate_addresses_and_nat_within_a_range_that_the_ranks_fill() {
  scenario=("$lab/scenarios/duplicate-bridge" "$lab/scenarios/source-nat")
  examine 0 "h1 h2 h3 h1 h2" WEFT_PORTS=20000-20001
  expect_findings "duplicate_address h1 h2 h3" "duplicate_address h1 h2 h3" "nat h1 h2 h3"
  expect_words duplicate_address '172.17.0.1 \(docker0\)' 'WEFT_IF_EXCLUDE=172.17.0.1'
  expect_words nat 'h2 sees h1 as 10.78.0.1' masquerading
  expect '[.hosts[] | [.name, .first_rank, .ranks]] == [["h1", 0, 2], ["h2", 1, 2], ["h3", 2, 1]]'
  expect_paths_where '.result == "works" and .used and .latency_us > 0 and .bytes_per_s > 0' 6
}

test_a_duplicate_on_a_common_subnet_is_taken_for_no_other_fault() {
  add_nic eth1 br1
  ip -n h1 addr add 10.1.0.1/24 dev eth1
  ip -n h2 addr add 10.1.0.2/24 dev eth1
  ip -n h3 addr add 10.1.0.2/24 dev eth1
  examine 0 "h1 h2 h3"
  expect_findings "duplicate_address h2 h3"

  examine 1 "h1 h2" WEFT_IF_INCLUDE=lo
  expect_findings "unreachable h1 h2"
  expect_words unreachable 127.0.0.1 'more than loopback'
}

test_a_dead_subnet_a_one_way_firewall_and_unequal_mtus() {
  add_nic eth1 br1 10.1.0.@/24
  drop_tcp 'iifname eth1'
  drop_on h2 'iifname eth0 ct state new'
  ip -n h3 link set eth0 mtu 1400
  examine 0 "h1 h2 h3"
  (($(packets h1 fault dropped) > 0)) || fail "nothing was dropped"
  expect_findings "dead_network h1 h2 h3" "one_way h2" "mtu h3"
  expect_words dead_network 'Nothing passes over 10.1.0.0/24 \(eth1\)' 'WEFT_IF_EXCLUDE=10.1.0.0/24'
  expect_words one_way 'from h1 and h3 to h2 fail.*Jobs still run' 'WEFT_PORTS'
  expect_words mtu 'than that of h3: 1500 against 1400' 'ip link set eth0 mtu'
  expect_paths_where '.result == "works"' 4
}

# Rank 0's own links to h3 lose large packets too, and the report must still come whole.
test_lost_large_packets_are_an_error_on_the_only_network() {
  ip link set to-h3 mtu 1200
  examine 1 "h1 h2 h3"
  [[ $(ip -s -j link show to-h3 | jq '.[0].stats64.rx.dropped') != 0 ]] || fail "nothing was dropped"
  expect_findings "unreachable h3" "mtu h3"
  expect_words mtu 'between h3 and any other host: .* 1024 bytes. The MTU is 1500' 'ICMP'
  expect_paths_where '.result == "small_only"' 4
}

test_a_pair_that_cannot_talk_is_an_error_unless_it_has_a_gateway() {
  drop_nothing_yet
  drop_on h2 'ip saddr 10.77.0.3'
  drop_on h3 'ip saddr 10.77.0.2'
  examine 1 "h1 h2 h3"
  expect_dropped
  expect_findings "unreachable h2 h3" "dead_network h2 h3"
  expect_words unreachable 'no way between h2 and h3' 'Open the ports'

  export WEFT_KEY=gateway-and-doctor
  weft gateway --listen 10.77.0.254:7100 2>/dev/null &
  examine 0 "h1 h2 h3" "WEFT_KEY=$WEFT_KEY" WEFT_GATEWAY=10.77.0.254:7100
  expect_findings "dead_network h2 h3"
  expect_paths_where '.provider == "relay" and .used and .bytes_per_s > 0' 2
}

cut_off_h3() {
  drop_nothing_yet
  drop_on h3 'ip saddr != 10.77.0.254 iifname eth0'
}

test_a_host_that_misses_the_rendezvous_is_reported() {
  cut_off_h3
  ends_with 1 weft run --ssh netlab-ssh --hosts h1,h2,h3 weft doctor --json --timeout "${TIMEOUT:-2}"
  expect_dropped
  expect_findings join
  expect_words join '\b2\b' .
}

# Here the launcher brings the ranks together, and would end them all at the first failure.
test_under_mpirun_the_rest_are_examined_without_a_host_that_is_cut_off() {
  command -v mpirun.openmpi >/dev/null || skip "Open MPI is not installed"
  [[ -e $BUILD/lib/libweft-pmix.so ]] || skip "the PMIx module was not built"
  cut_off_h3
  ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 \
    ends_with 1 mpirun.openmpi -x ASAN_OPTIONS -H h1:2,h2,h3:2 "$weft" doctor --json --timeout "${TIMEOUT:-2}"
  expect_dropped
  expect_findings "unreachable h1 h3"
  expect_words unreachable 'Rank 3 has not reported(.|\n)*10.77.0.3.*no answer' 'Open the ports'
  expect_paths_where '.result == "works"' 2
}

test_a_host_behind_nat_is_not_taken_for_a_firewall() {
  ip -n h3 addr del 10.77.0.3/24 dev eth0
  ip -n h3 addr add 192.168.7.3/24 dev eth0
  ip addr add 192.168.7.1/24 dev br0
  ip -n h3 route add default via 192.168.7.1
  sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.{all,br0}.send_redirects=0
  nft 'table ip lab { chain out { type nat hook postrouting priority 100; ip saddr 192.168.7.3 counter masquerade; }; }'
  examine 0 "h1 h2 h3"
  expect_no_text "$(nft list table ip lab)" 'packets 0 '
  expect_findings "nat h3"
  expect_words nat 'h1 sees h3 as 10.77.0.254.*Nobody can connect to it' WEFT_ADVERTISE
}

test_a_host_that_dies_is_told_from_a_broken_path_even_among_equal_names() {
  preload h3 "$BUILD/tests/doctor/libodd-host.so SIGNAL=9"
  on_start h2 'hostname h1'
  on_start h1 'export WEFT_REFUSAL_TIMEOUT=500ms'
  examine 1 "h1 h2 h3"
  expect_findings "unreachable h1 h3" "mixed_versions h1 h1#1 h3"
  expect_words unreachable 'h3 dropped out.*its address has refused connections' 'look at its output'
  expect '[.paths[] | [.from, .to, .result]] == [["h1", "h1#1", "works"], ["h1#1", "h1", "works"]]'
}

test_a_host_that_stops_is_left_out() {
  preload h3 "$BUILD/tests/doctor/libodd-host.so SIGNAL=$(kill -l STOP) AT_PUT=1"
  ends_with 1 weft run --ssh netlab-ssh --hosts h1,h2,h3 \
    bash -c '[[ $HOSTNAME != h3 ]] || source "$0"; exec "$@"' "$TMPDIR/setup-h3" \
    weft doctor --json --timeout "${TIMEOUT:-2}"
  expect 'any(.findings[]; .kind == "unreachable" and .hosts == ["h1", "h3"])'
  expect 'all(.findings[]; .kind | IN("unreachable", "mixed_versions", "slow_host"))'
  expect_words unreachable 'h3 dropped out.*stopped answering' 'raise --timeout'
  expect_paths_where '.from != "h3" and .to != "h3" and .bytes_per_s > 0' 2
}

test_when_rank_0_stops_or_leaves_the_others_end_and_say_so() {
  local run=(weft run --ssh netlab-ssh --hosts 'h1,h2' bash -c)
  preload h1 "$BUILD/tests/doctor/libodd-host.so SIGNAL=$(kill -l STOP)"
  ends_with 1 "${run[@]}" '[[ $HOSTNAME != h1 ]] || source "$0"; exec "$@"' "$TMPDIR/setup-h1" \
    weft doctor --timeout "${TIMEOUT:-2}"
  expect_text "$(<"$TMPDIR/errors")" 'on h2: rank 0 has not finished.*stopped answering'
  ends_with 1 "${run[@]}" '[[ $HOSTNAME != h1 ]] || exec "$0" join hear close; exec weft doctor' \
    "$BUILD/tests/launch/member"
  expect_text "$(<"$TMPDIR/errors")" 'on h2: rank 0 has not finished.*(left|closed)'
}

# Its shell hides the kill from the launcher, which would end the others before they could tell.
test_when_rank_0_is_killed_the_others_end_and_say_so() {
  preload h1 "$BUILD/tests/doctor/libodd-host.so SIGNAL=$(kill -l KILL)"
  WEFT_REFUSAL_TIMEOUT=500ms ends_with 0 weft run --ssh netlab-ssh --hosts h1,h2 bash -c \
    '[[ $HOSTNAME == h1 ]] || exec "$@"; source "$0"; ! "$@"' "$TMPDIR/setup-h1" \
    weft doctor --timeout "${TIMEOUT:-2}"
  expect_text "$(<"$TMPDIR/errors")" 'on h2: rank 0 has not finished.*lost rank 0'
}

# From now on each host notes where it listens, and `listened HOST` prints that.
note_listening() {
  local host
  for host in h1 h2 h3; do
    preload "$host" "$BUILD/tests/doctor/liblistens.so LISTENS=$TMPDIR/listens-$host"
    : >"$TMPDIR/listens-$host"
  done
}
listened() { sort -u "$TMPDIR/listens-$1" | paste -sd ' '; }

test_ranks_without_a_port_still_report_and_take_none_outside_the_range() {
  note_listening
  examine 1 "h1 h2 h2 h2 h2 h3" WEFT_PORTS=20000-20001
  expect_findings "ports h2"
  expect_words ports 'has 4 ranks.*has 2 free' 'by at least 2,'
  expect_paths_where '.result == "works"' 6
  [[ $(listened h2) == '20000 20001' ]] || fail "h2 listened on $(listened h2)"
}

test_ranks_with_a_bad_setting_still_make_one_report() {
  examine 1 "h1 h2 h3 h3" WEFT_SPIN=many
  expect_findings "settings h1 h2 h3"
  expect_words settings 'many' .
}

test_a_rank_whose_restriction_is_wrong_reports_without_listening() {
  local mistake
  note_listening
  on_start h2 "export \$(<$TMPDIR/mistake)"
  for mistake in IF_INCLUDE=eth9 IF_INCLUDES=eth0 IF_EXCLUDE=10.0.0.0/99 PORTS=9-1 LISTEN=never ENCRYPTION=maybe; do
    echo "WEFT_$mistake" >"$TMPDIR/mistake"
    examine 1 "h1 h2 h3 h2"
    expect_findings "settings h2"
    expect ".findings[0].text | test(\"${mistake%=*}\"; \"i\")"
    expect '[.paths[] | [.from, .to]] == [["h1", "h3"], ["h3", "h1"]]'
    [[ $(listened h1) && ! $(listened h2) ]] || fail "with $mistake, h2 listened on $(listened h2)"
  done
}

test_a_rank_0_whose_restriction_is_wrong_reports_alone() {
  note_listening
  examine 1 "h1 h2" WEFT_IF_INCLUDE=eth9 WEFT_JOIN_TIMEOUT=500ms
  expect_findings "settings h1"
  expect_words settings 'eth9' 'Name one that is up'
  [[ ! $(listened h1)$(listened h2) ]] || fail "it listened on $(listened h1) and $(listened h2)"
}

test_a_rank_with_a_bad_key_does_not_listen_or_show_the_key() {
  note_listening
  on_start h2 'export WEFT_KEY=hunter2'
  examine 1 "h1 h2" WEFT_JOIN_TIMEOUT=500ms
  expect_findings join
  expect_text "$(<"$TMPDIR/errors")" 'on h2: the key .* fewer than 16 characters'
  ! grep hunter2 "$TMPDIR"/{report,errors} || fail "it showed the key"

  : >"$TMPDIR/listens-h1"
  examine 1 "h1" WEFT_KEY=hunter2
  expect_findings "settings h1"
  expect_words settings 'fewer than 16 characters' 'weft keygen'
  ! grep hunter2 "$TMPDIR"/{report,errors} || fail "rank 0 showed the key"
  [[ ! $(listened h1)$(listened h2) ]] || fail "it listened on $(listened h1) and $(listened h2)"
}

test_a_range_of_one_port_serves_a_rank_but_not_the_probes_or_a_rendezvous() {
  examine 0 "h1 h2" WEFT_PORTS=20000 --timeout "${TIMEOUT:-2}"
  expect_findings "untested h1 h2"
  expect_words untested 'needs two ports.*besides that of any rendezvous' Widen
  note_listening
  on_start h2 'export WEFT_PORTS=20000-20001'
  examine 1 "h1 h2 h1 h3" WEFT_PORTS=7000 --timeout "${TIMEOUT:-2}"
  expect_findings "ports h1" "untested h1 h3" "untested h1"
  expect_words untested 'Rank 0 found no free port' Widen
  expect_text "$(<"$TMPDIR/errors")" 'on h3: .*could not listen: ports=7000'
  expect_words ports 'has 2 ranks,.*0 free besides that of the rendezvous' 'by at least 2,'
  expect '[.hosts[].name] == ["h1", "h2"]'
  [[ $(listened h1) == 7000 && ! $(listened h3) ]] || fail "it listened on $(listened h1) and $(listened h3)"
}

run_side_by_side "$@"
