#!/usr/bin/env bash
# `weft run` on several hosts: over netlab-ssh, and over a real sshd on each host.
# shellcheck source-path=SCRIPTDIR source=launch.bash disable=SC2016 # the ranks' shells expand
source "$(dirname "$0")/launch.bash"
source "$here/../lab/sshd.bash"
# Like a real ssh, it passes no variables on.
run=(weft run --ssh "env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin ASAN_OPTIONS=detect_leaks=0 '$lab/netlab-ssh'")
# A rank that ignores polite signals, with a child in a session of its own that does too.
stubborn='trap "" TERM INT HUP; setsid sleep 987 & : >"up.$WEFT_RANK"; wait'

are_up() { [[ -e up.0 && -e up.1 ]]; }
# The lab has its own processes, so these are the job's.
none_is_left() { ! pgrep -f '^sleep 987|weft run --agent$' >/dev/null; }
expect_status() { ((status == $1)) || fail "status $status, not $1: $(said)"; }
ends_with() { status=0 && { "${@:2}" >"$TMPDIR/said" 2>&1 || status=$?; } && expect_status "$1"; }
job_ends_with() { status=0 && { wait "$job" || status=$?; } && expect_status "$1"; }

start_stubborn_job() {
  cd "$TMPDIR" && rm -f up.*
  env --default-signal=INT setsid "${run[@]}" --hosts h1,h2 "$@" bash -c "$stubborn" >said 2>&1 &
  job=$!
  await are_up
}

# The hosts become the aliases far1 and far2, which only ssh knows.
start_sshds() {
  prepare_ssh $'Host far1\n HostName h1\nHost far2\n HostName h2'
  start_sshd h1 10.77.0.1
  start_sshd h2 10.77.0.2
  run=(weft run --ssh "ssh -F $TMPDIR/ssh")
}

# expect_placed TEXT HOST...: a host file with this text puts the ranks there.
expect_placed() {
  printf '%b' "$1" >"$TMPDIR/file"
  succeeds weft run --hostfile "$TMPDIR/file" "${options[@]}" --ssh 'sh -c '\''AT=$0; export AT; eval "$1"'\' \
    sh -c 'echo $WEFT_RANK $AT'
  [[ $(said | sort -n | cut -d ' ' -f 2 | xargs) == "${*:2}" ]] || fail "for $1: $(said)"
}

test_host_files_are_read_as_launchers_write_and_people_type_them() {
  local options=() line
  expect_placed 'j-worker-0.j.ns.svc slots=2\nb slots=1 max_slots=4\n' j-worker-0.j.ns.svc{,} b
  expect_placed 'a:2 ifhn=a-ib\nb:1 user=me\n' a a me@b
  expect_placed '\xef\xbb\xbf# two\r\n\r\n a\t# first\r\nb\tSlots = 2 \r\nA\r\nc:0\rme@d 1' a a b b me@d
  expect_placed '[fd00::1]:2\nfd00::2 slots=1\n' fd00::1 fd00::1 fd00::2
  options=(-n 5 --oversubscribe)
  expect_placed 'a slots=1 max_slots=2\nb\n' a a b b b
  for line in 'b slots=two' 'b:' 'b:-1' 'b c' 'b:2 slots=2' '-oProxyJump=x' 'b;id' 'b:2:3' 4 'b slots=3 max_slots=2'; do
    printf 'a\r\n\r\n%s\r\n' "$line" >"$TMPDIR/file"
    ends_with 2 weft run --hostfile "$TMPDIR/file" true
    expect_said "file, line 3: \"$line\" "
  done
  ends_with 2 weft run --hosts a:2,b,a -n 5 true
  expect_said '5 ranks were asked for, but the hosts have 4 slots'
  expect_lines 3 '^  a +3$|^  b +1$|--oversubscribe'
}

test_slurms_host_ranges_are_expanded() {
  local options=() line
  expect_placed 'n[08-10,3],login,m[9-10]\n' n08 n09 n10 n3 login m9 m10
  expect_placed 'r[1-2]n[1,5].ib\n10.0.0.[1-2] x\n' r1n1.ib r1n5.ib r2n1.ib r2n5.ib 10.0.0.1 10.0.0.2 x
  expect_placed 'me@a[1-2]:2,b*2\nc[1] slots=2 user=u\n' me@a1 me@a1 me@a2 me@a2 b b u@c1 u@c1
  expect_placed 'a:2 binding=user:0,1\n[10.0.0.1]:1,[fd00::1],fd00::2\n' a a 10.0.0.1 fd00::1 fd00::2
  succeeds "${run[@]}" --hosts 'h[1,2]:2 h3,h1' hostname
  [[ $(said | sort | xargs) == 'h1 h1 h1 h2 h2 h3' ]] || fail "$(said)"
  for line in 'n[3-1]' 'n[]' 'n[1,,2]' 'n[1-' 'n[1-]' 'n[a-c]' 'n[1[2]]' 'n[1-9999999999999999999999]'; do
    ends_with 2 weft run --hosts "a,$line" true
    expect_said 'item 2: .* has a range that is not like'
  done
  for line in 'n[0-256]' 'n[1-200],m[1-200]' 'n[0-999999999999999999]' 'n[1-65536][1-65536][1-65536][1-65536]'; do
    ends_with 2 weft run --hosts "$line" true
    expect_said 'past the limit of 256 hosts'
  done
  ends_with 2 weft run --hosts "$(printf 'n[1-256]:0,%.0s' {1..257})" true
  expect_said 'item 257: .* 65536 names'
  ends_with 2 weft run --hosts 'n[1-2];id' true
  expect_said "not a host's"
}

test_ranks_join_within_the_open_ports_and_their_output_is_tagged() {
  drop_tcp 'tcp flags == syn tcp dport != 20000-20009'
  WEFT_PORTS=20000-20009 succeeds "${run[@]}" --hosts h1:2,h2 "$member" join all close
  expect_job weft "${two_and_one[@]}"
  stop_dropping
  succeeds "${run[@]}" --hosts h2,h3 --tag-output --rendezvous h2:7000 "$member" join close
  expect_lines 2 '^(\[0\] rank 0|\[1\] rank 1) of 2'
}

test_a_bad_setting_is_not_blamed_on_the_rendezvous() {
  WEFT_ENCRYPTION=maybe ends_with 255 "${run[@]}" --hosts h1,h2 "$member" join close
  expect_lines 1 '^weft run: encryption="maybe"'
}

test_streams_arrive_whole_past_a_slow_reader() {
  head -c 3M /dev/urandom >"$TMPDIR/data"
  # shellcheck disable=SC2094 # both only read
  "${run[@]}" --hosts h1,h2 --host-timeout 2 cat <"$TMPDIR/data" | { sleep 2.5 && cmp - "$TMPDIR/data"; }
}

test_over_sshd_arguments_and_settings_arrive_and_the_key_stays_hidden() {
  local words=('' 'a  b' "it's" '"' '$(id)' '`id`' '*' $'two\nlines' "\\" '; exit' $'\xff' -n '~')
  start_sshds
  mkdir "$TMPDIR/a b" && cd "$TMPDIR/a b"
  WEFT_SPIN='1 us' succeeds "${run[@]}" --hosts far1,far2 -x 'WORD=a b' sh -c \
    'printf "<%s>" "$WEFT_SPIN" "$WORD" "$@" >got.$WEFT_RANK; echo $WEFT_KEY >key.$WEFT_RANK; ps -eww -o args' - "${words[@]}"
  printf '<%s>' '1 us' 'a b' "${words[@]}" | cmp - got.1
  expect_said 'run --agent'
  expect_text "$(<key.1)" '^[0-9a-f]{64}$'
  expect_no_text "$(said)" "$(<key.1)"
  succeeds "${run[@]}" --hosts far1:2,far2 "$member" join all close
  expect_job weft "${two_and_one[@]}"
}

# Only ssh's connection tells the others where this host is, whose name they cannot resolve.
test_plain_ssh_is_run_for_every_host_but_this_one() {
  start_sshds
  mkdir "$TMPDIR/bin"
  printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$TMPDIR/ssh" >"$TMPDIR/bin/ssh"
  chmod +x "$TMPDIR/bin/ssh"
  hostname laptop
  PATH=$TMPDIR/bin:$PATH WEFT_JOIN_TIMEOUT=20s succeeds weft run --hosts $'localhost,laptop\nfar1' "$member" join all close
  expect_job weft "${two_and_one[@]}"
}

test_over_sshd_a_host_that_vanishes_ends_the_job_on_both_sides() {
  start_sshds
  start_stubborn_job --host-timeout 2
  ip link set to-h2 nomaster # its carrier stays, and no reset gets out
  job_ends_with 255
  expect_said '^weft run: lost h2: no answer for 2 s'
  await none_is_left
}

test_a_lost_host_is_the_cause_even_if_a_rank_fails_over_it_first() {
  cd "$TMPDIR"
  ends_with 255 "${run[@]}" --hosts h1,h2 --host-timeout 2 bash -c '
    ((WEFT_RANK == 0)) || { kill -STOP $(ps -o ppid= $PPID); : >stopped; exec sleep 50; }
    until [[ -e stopped ]]; do sleep 0.01; done; sleep 0.5; exit 5'
  expect_said '^weft run: rank 0 on h1 exited with status 5'
  expect_text "$(said | tail -n 1)" '^weft run: lost h2: no answer'
}

test_the_first_failure_is_named_and_nothing_is_left() {
  cd "$TMPDIR"
  ends_with 5 "${run[@]}" --hosts h1:2,h2 bash -c '((WEFT_RANK < 2)) || {
      until [[ -e up.0 && -e up.1 ]]; do sleep 0.01; done; echo last words; exit 5; }; '"$stubborn"
  [[ $(said) == $'last words\nweft run: rank 2 on h2 exited with status 5; ending the others' ]] || fail "$(said)"
  none_is_left || fail "a process was left"
  ends_with 1 "${run[@]}" --hosts h1,h2 sh -c '[ $WEFT_RANK = 0 ] || exec "$0" join' "$member"
  expect_said 'rank 0 has exited without joining'
}

test_ctrl_c_and_sigkill_leave_nothing() {
  start_stubborn_job
  kill -INT -- "-$job" # the whole group, as a terminal does
  job_ends_with 130
  none_is_left || fail "a process was left"
  start_stubborn_job
  kill -KILL "$job"
  await none_is_left
}

start_waiting_job() {
  cd "$TMPDIR"
  set -m # a group of its own, which a shell could resume
  "${run[@]}" --hosts h1,h2 --host-timeout 2 bash -c 'trap "echo warned" USR1
    trap "until sleep 1.2; do :; done; echo saved; exit" TERM
    echo $$ >"pid.$WEFT_RANK"; : >"up.$WEFT_RANK"; until [[ -e go ]]; do sleep 0.02; done' >said 2>&1 &
  job=$!
  set +m
  await are_up
}

# A shell that waits for vfork() does not show as stopped, but its child does.
is_stopped() { ps -o stat= -p "$1" --ppid "$1" | grep -q '^T'; }
has_said() { (($(said | grep -c "$2") == $1)); }
family() {
  local child
  echo "$1"
  for child in $(pgrep -P "$1"); do family "$child"; done
}

test_a_job_that_is_stopped_for_longer_than_the_host_timeout_goes_on() {
  local pids
  start_waiting_job
  mapfile -t pids < <(family "$job")
  kill -STOP "${pids[@]}" 2>/dev/null || true
  await is_stopped "$(<pid.1)"
  sleep 2.5
  kill -CONT "${pids[@]}" 2>/dev/null || true
  sleep 0.3
  : >go
  job_ends_with 0
}

test_over_sshd_ctrl_z_and_a_schedulers_signals_to_the_group_reach_the_ranks() {
  start_sshds
  start_waiting_job
  kill -TSTP -- "-$job"
  await is_stopped "$job"
  await is_stopped "$(<pid.1)"
  sleep 2.5
  kill -CONT -- "-$job"
  kill -USR1 -- "-$job"
  await has_said 2 warned
  kill -TERM -- "-$job"
  job_ends_with 143
  expect_lines 2 '^saved$'
}

test_what_keeps_a_job_from_starting_is_named() {
  ends_with 255 "${run[@]}" --hosts h1,h9 touch "$TMPDIR/started"
  expect_said 'cannot start the ranks on h9: the connection ended with status'
  [[ ! -e $TMPDIR/started ]] || fail "a rank was started"
  ends_with 255 "${run[@]}" --hosts h1 --weft "/no/it's here" true
  expect_said "/no/it's here: No such file"
  expect_said 'name it with --weft'
  ends_with 127 "${run[@]}" --hosts h1,h2 no-such-program
  expect_lines 1 'cannot start "no-such-program" on h[12]: No such file'
  succeeds weft run --ssh "sh -c 'printf \"Welcome\nback\"; exec netlab-ssh \"\$@\"' -" --hosts h1 echo ran
  expect_lines 2 '^(Welcome|ran)$'
}

run_tests "$@"
