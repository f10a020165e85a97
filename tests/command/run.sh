#!/usr/bin/env bash
# `weft run`: what the ranks are given, and how a job ends.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
source "$(dirname "$0")/tap.bash"

# A rank that ignores polite signals, with a child in a session of its own that does too.
stubborn='trap "" TERM INT HUP; setsid sleep 60 & echo $$ $! >tmp.$WEFT_RANK
          mv tmp.$WEFT_RANK pids.$WEFT_RANK; wait'

have_started() {
    local rank
    for rank; do
        [[ -f pids.$rank ]] || return
    done
}

# A zombie counts as gone: some containers have nobody to reap orphans.
is_gone() {
    [[ $(ps -o stat= -p "$1") != [^Z]* ]]
}

all_are_gone() {
    local pid pids
    read -ra pids < <(cat pids.* | xargs)
    ((${#pids[@]} > 0)) || fail "no rank recorded itself"
    for pid in "${pids[@]}"; do
        is_gone "$pid" || return
    done
}

milliseconds() {
    date +%s%3N
}

# Sets `job`. A script's background jobs would otherwise ignore SIGINT.
start_stubborn_job() {
    rm -f pids.*
    env --default-signal=INT weft run -n 2 "$@" bash -c "$stubborn" 2>err &
    job=$!
    eventually have_started 0 1
}

expect_job_status() {
    local status=0
    wait "$job" || status=$?
    expect_equal "$status" "$1"
}

test_each_rank_gets_its_number_and_the_size() {
    expect_status 0 weft run -n 3 sh -c 'echo $WEFT_RANK/$WEFT_SIZE'
    expect_equal "$(sort out | xargs)" "0/3 1/3 2/3"
    expect_equal "$(cat err)" ""
}

test_ranks_share_a_key_that_is_new_for_each_job() {
    expect_status 0 env WEFT_KEY=stale weft run -n 2 printenv WEFT_KEY
    mv out first
    expect_status 0 weft run -n 2 printenv WEFT_KEY
    expect_equal "$(sort -u first out | grep -cE '^[0-9a-f]{64}$')" 2
}

test_ranks_may_use_descriptors_up_to_the_hard_limit() {
    expect_status 0 prlimit --nofile=200:700 weft run -n 1 sh -c 'ulimit -Sn'
    expect_equal "$(cat out)" 700
    expect_status 0 prlimit --nofile=200:700 weft run -n 1 --tag-output sh -c 'ulimit -Sn'
    expect_equal "$(cat out)" "[0] 700"
}

test_the_key_is_on_no_command_line() {
    expect_status 0 weft run -n 1 sh -c 'echo $WEFT_KEY >key; ps -eww -o args'
    expect_text out "weft run -n 1"
    ! grep -qFf key out || fail "ps shows the key"
}

test_the_rendezvous_port_is_reserved_yet_open_to_rank_0() {
    expect_status 0 weft run -n 1 python3 -c '
import errno, os, socket
host, port = os.environ["WEFT_RENDEZVOUS"].split(":")
assert host == "127.0.0.1"
try:
    socket.socket().bind((host, int(port)))
except OSError as error:
    print(errno.errorcode[error.errno])
socket.create_server((host, int(port)))'
    expect_equal "$(cat out)" EADDRINUSE
}

test_without_ipv4_the_job_meets_on_ipv6() {
    local setup='ip link set lo up && ip address del 127.0.0.1/8 dev lo &&
                 ip -6 address show dev lo | grep -q ::1'
    unshare -rn sh -c "$setup" || skip "cannot make a network namespace with IPv6"
    expect_status 0 unshare -rn sh -c "$setup"' && exec "$@"' - \
        weft run -n 2 sh -c 'echo $WEFT_RENDEZVOUS; exec weft bench alltoall'
    expect_text out "[::1]:"
    expect_text out "provider tcp"
}

test_a_setting_given_by_x_counts_like_one_in_the_environment() {
    local way
    for way in --ranks=1 --hosts=localhost; do
        expect_status 0 weft run "$way" -x WEFT_IF_EXCLUDE=eth7 -x WEFT_SIZE=9 \
            sh -c 'echo "$WEFT_IF_EXCLUDE $WEFT_SIZE"'
        expect_equal "$(cat out)" "eth7 1"
    done
}

test_ranks_find_weft_even_if_it_is_not_on_the_path() {
    local way
    for way in --ranks=1 --hosts=localhost; do
        expect_status 0 env PATH=/nonexistent "$COMMAND" run "$way" weft --version
        expect_equal "$(cat out)" "weft $VERSION"
    done
}

test_arguments_pass_untouched() {
    expect_status 0 weft run -n 1 printf '<%s>' -n 5 --help '' 'a  b' '$HOME' '*' --
    expect_equal "$(cat out)" '<-n><5><--help><><a  b><$HOME><*><-->'
}

test_only_rank_0_gets_standard_input() {
    echo words | expect_status 0 weft run -n 3 sh -c \
        '[ $WEFT_RANK != 0 ] || sleep 0.2; echo "$WEFT_RANK:$(cat)"'
    expect_equal "$(sort out | xargs)" "0:words 1: 2:"
}

test_rank_0_reads_a_terminal_and_ctrl_c_there_ends_the_job() {
    expect_status 0 python3 -c '
import os, pty, signal
pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execlp("weft", "weft", "run", "-n", "2", "sh", "-c",
              "read line && echo got-$line; exec sleep 60")
os.write(terminal, b"typed\n")
seen = b""
while b"got-typed" not in seen:
    seen += os.read(terminal, 100)
os.write(terminal, b"\x03")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))'
    expect_equal "$(cat out)" -2
}

test_ranks_inherit_no_descriptor_and_no_blocked_signal() {
    expect_equal "$(weft run -n 1 ls /proc/self/fd)" "$(ls /proc/self/fd)"
    expect_equal "$(weft run -n 1 grep SigBlk /proc/self/status)" "$(grep SigBlk /proc/self/status)"
}

test_closed_standard_streams_do_not_become_the_jobs_sockets() {
    local way
    for way in --ranks=2 --hosts=localhost:2; do
        rm -f got.*
        weft run "$way" sh -c 'ls -l /proc/$PPID/fd/[012] >got.$WEFT_RANK; weft bench alltoall >>got.$WEFT_RANK' \
            <&- >&- 2>&-
        expect_text got.0 "provider tcp"
        ! grep socket: got.* || fail "a standard stream is a socket"
    done
}

test_a_rank_that_finishes_early_does_not_end_the_others() {
    expect_status 0 weft run -n 2 sh -c '[ $WEFT_RANK = 0 ] || { sleep 0.3; echo late; }'
    expect_equal "$(cat out)" late
}

test_a_rank_that_exits_without_joining_fails_the_join_at_once() {
    local absent
    for absent in 0 2; do
        expect_status 1 env TMPDIR="$PWD" WEFT_JOIN_TIMEOUT=1h weft run -n 3 sh -c \
            "[ \$WEFT_RANK = $absent ] || exec weft bench alltoall"
        expect_text err "rank $absent has exited without joining"
        expect_equal "$(ls)" $'err\nout'
    done
}

# Nobody exits meanwhile, so only rank 0 can tell rank 2.
test_a_rank_that_comes_after_a_failed_join_fails_at_once() {
    expect_status 0 env WEFT_JOIN_TIMEOUT=1h weft run -n 3 bash -c '
        await() { until [[ -e $1 ]]; do sleep 0.01; done; }
        ((WEFT_RANK != 1)) || export WEFT_SIZE=4
        ((WEFT_RANK != 2)) || { await failed.1; sleep 0.2; }
        weft bench alltoall 2>err.$WEFT_RANK || : >failed.$WEFT_RANK
        await failed.2'
    expect_text err.2 "has size=4, but rank 0 has size=3"
}

test_output_is_tagged_by_whole_lines() {
    expect_status 0 weft run -n 2 --tag-output -x WORD=b sh -c 'printf "a $WORD\n\n"; echo c >&2; seq 20000'
    expect_equal "$(grep -cE '^\[[01]\] a b$' out) $(sort err | xargs)" "2 [0] c [1] c"
    expect_equal "$(sed -n 's/^\[1\] //p' out | cksum)" "$( (printf 'a b\n\n' && seq 20000) | cksum)"
}

test_a_failed_rank_is_named_and_gives_the_job_its_status() {
    expect_status 7 weft run -n 3 sh -c '[ $WEFT_RANK = 2 ] && exit 7; exec sleep 60'
    expect_equal "$(cat err)" "weft run: rank 2 exited with status 7; ending the others"
}

test_a_killed_rank_is_named_with_the_signal() {
    expect_status 137 weft run -n 2 sh -c '[ $WEFT_RANK = 1 ] && kill -KILL $$; exec sleep 60'
    expect_text err "rank 1 was killed by signal 9 (Killed)"
}

test_the_first_failure_is_named_and_not_its_consequence() {
    expect_status 5 weft run -n 2 sh -c '
        [ $WEFT_RANK = 1 ] && echo $$ >first && exit 5
        until [ -s first ] && [ ! -d /proc/$(cat first) ]; do sleep 0.01; done; exit 6'
    expect_text err "rank 1 exited with status 5"
}

test_the_others_get_sigterm_first() {
    expect_status 3 weft run -n 2 bash -c '
        ((WEFT_RANK == 0)) || { until [[ -f ready ]]; do sleep 0.01; done; exit 3; }
        trap "echo tidied; exit" TERM; sleep 60 & : >ready; wait'
    expect_equal "$(cat out)" tidied
}

test_stubborn_ranks_and_their_children_end_within_two_seconds() {
    expect_status 3 weft run -n 3 bash -c '
        if ((WEFT_RANK == 1)); then
            until [[ -f pids.0 && -f pids.2 ]]; do sleep 0.01; done
            sleep 60 & echo $! >pids.1; date +%s%3N >failed_at; exit 3
        fi;'"$stubborn"
    local took=$(($(milliseconds) - $(cat failed_at)))
    ((took < 2000)) || fail "took $took ms"
    all_are_gone || fail "a process was left"
}

test_sigint_leaves_no_rank() {
    start_stubborn_job
    kill -INT "$job"
    expect_job_status 130
    all_are_gone || fail "a process was left"
}

test_sigterm_leaves_no_rank() {
    local way
    for way in --ranks=2 --tag-output; do
        start_stubborn_job "$way" --grace 0.1
        kill -TERM "$job"
        expect_job_status 143
        all_are_gone || fail "a process was left"
    done
}

has_taken_its_signals() {
    grep -q '^ShdPnd:\s0*$' "/proc/$1/status"
}

test_a_second_ctrl_c_cuts_the_grace_short() {
    local way
    for way in --ranks=2 --tag-output; do
        start_stubborn_job "$way" --grace 1000
        kill -INT "$job"
        eventually has_taken_its_signals "$job"
        kill -INT "$job"
        eventually all_are_gone
        expect_job_status 130
    done
}

has_lines() {
    (($(grep -c "$2" out) == $1))
}

test_user_signals_are_forwarded_and_the_job_goes_on() {
    local way
    for way in --ranks=2 --hosts=localhost:2; do
        rm -f go && : >out
        weft run "$way" bash -c 'trap "echo one" USR1; trap "echo two" USR2; echo ready
                                 until [[ -f go ]] || ((SECONDS > 30)); do sleep 0.01; done' >out &
        job=$!
        eventually has_lines 2 ready
        kill -USR1 "$job"
        eventually has_lines 2 one
        kill -USR2 "$job"
        eventually has_lines 2 two
        : >go
        expect_job_status 0
        expect_equal "$(xargs <out)" "ready ready one one two two"
    done
}

# The checkpoint takes longer than the second that follows a failure. Rank 0 dies at once.
test_sigterm_leaves_time_for_a_checkpoint_even_if_it_comes_twice() {
    local way pids=()
    : >out
    for way in --ranks=2 --hosts=localhost:2; do
        weft run "$way" python3 -uc '
import os, signal, time
if os.environ["WEFT_RANK"] == "1":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b"ready\n")
time.sleep(30 if os.environ["WEFT_RANK"] == "0" else 0)
signal.sigtimedwait([signal.SIGTERM], 30)
os.write(1, b"warned\n")
time.sleep(1.5)
os.write(1, b"saved\n")' >>out &
        pids+=($!)
    done
    eventually has_lines 4 ready
    kill -TERM "${pids[@]}"
    eventually has_lines 2 warned
    kill -TERM "${pids[@]}" || true
    for job in "${pids[@]}"; do
        expect_job_status 143
    done
    has_lines 2 saved || fail "a checkpoint was cut short"
}

test_sigkill_leaves_no_rank() {
    start_stubborn_job
    kill -KILL "$job"
    eventually all_are_gone
}

test_ranks_die_with_their_supervisor() {
    weft run -n 2 sh -c 'echo $PPID >supervisor.$WEFT_RANK; echo $$ >tmp.$WEFT_RANK
                         mv tmp.$WEFT_RANK pids.$WEFT_RANK; exec sleep 60' 2>err &
    job=$!
    eventually have_started 0 1
    kill -KILL "$(cat supervisor.0)"
    expect_job_status 137
    eventually all_are_gone
}

test_a_job_under_nohup_survives_a_hangup() {
    nohup weft run -n 1 sh -c ': >pids.0; sleep 0.5; echo survived' >out &
    job=$!
    eventually have_started 0
    kill -HUP "$job"
    expect_job_status 0
    expect_equal "$(cat out)" survived
}

test_a_missing_program_is_one_error() {
    expect_status 127 weft run -n 4 no-such-program
    expect_equal "$(cat err)" 'weft run: cannot start "no-such-program": No such file or directory'
}

test_a_file_that_is_not_executable_is_one_error() {
    : >plain
    expect_status 126 weft run -n 4 ./plain
    expect_equal "$(cat err)" 'weft run: cannot start "./plain": Permission denied'
}

test_four_jobs_at_once_do_not_disturb_each_other() {
    local size pids=()
    for size in 2 3 4 5; do
        weft run -n "$size" weft bench soak --seconds 1 --json >"out.$size" 2>"err.$size" &
        pids[size]=$!
    done
    for size in "${!pids[@]}"; do
        wait "${pids[size]}" || fail "the job of $size failed"
        cp "out.$size" out
        expect_json ".ranks == $size and .providers == [\"tcp\"]"
    done
}

test_a_failing_job_leaves_its_neighbour_alone() {
    weft run -n 1 sh -c ': >pids.0; timeout 20 sh -c "until [ -f go ]; do sleep 0.02; done"' &
    job=$!
    eventually have_started 0
    expect_status 1 weft run -n 2 false
    : >go
    expect_job_status 0
}

run_tests
