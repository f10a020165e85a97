#!/usr/bin/env bash
# Joining under launchers that are not run here, from the environments that they document.
# shellcheck source-path=SCRIPTDIR source=launch.bash disable=SC2016 # the ranks' shells expand
source "$(dirname "$0")/launch.bash"
flux=("$here/../launch/pmi_server.py")
step=(SLURM_JOB_ID=4711 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 WEFT_KEY=a-key-for-this-test)
worker=(TORCHELASTIC_RUN_ID=none RANK=1 WORLD_SIZE=2 MASTER_ADDR=h1 MASTER_PORT=29500)

# expect_setting REGEX VARIABLE...: what `weft info` shows in that environment.
expect_setting() { expect_text "$(env "${@:2}" weft info)" "^setting $1"; }

test_torchrun_workers_meet_beside_its_store_and_within_the_open_ports() {
  local rank hosts=(h1 h1 h2)
  drop_tcp 'tcp flags == syn tcp dport != 29499-29502'
  for rank in 0 1 2; do
    in_background "$rank" netlab-on "${hosts[rank]}" env "${worker[@]}" RANK=$rank WORLD_SIZE=3 \
      WEFT_KEY=a-key-for-this-test WEFT_PORTS=29499-29502 "$member" join all close
  done
  succeeds gather
  expect_job torchrun "${two_and_one[@]}"
  expect_setting 'rendezvous=\[fd00::1\]:[0-9]+ ' "${worker[@]}" MASTER_ADDR=fd00::1 WEFT_KEY=a-key-for-this-test
  for rank in 29500 29501; do
    expect_setting "rendezvous=h1:$((59001 - rank)) " "${worker[@]}" MASTER_PORT=$rank WEFT_KEY=a-key-for-this-test \
      WEFT_PORTS=29500-29501
  done
  fails env "${worker[@]}" "$member" join
  expect_said 'torchrun offers no secret.*WEFT_KEY'
}

has_asked() { (($(packets "$1" dns queries) > 0)); }

test_pods_of_an_indexed_job_wait_for_a_name_that_does_not_resolve_yet() {
  local index pod=(WEFT_SIZE=3 WEFT_RENDEZVOUS=job-0.service:7000 WEFT_KEY=a-key-for-this-test
    WEFT_SERVICE_HOST=10.96.0.7 WEFT_PORT=tcp://10.96.0.7:7000)
  each_nft 'table inet dns {
    counter queries {}
    chain out { type filter hook output priority 0; udp dport 53 counter name queries; }
  }'
  for index in 0 1 2; do
    in_background "$index" netlab-on "h$((index + 1))" env "${pod[@]}" JOB_COMPLETION_INDEX=$index \
      "$member" join all close
  done
  await has_asked h1 && await has_asked h2 && await has_asked h3
  echo '10.77.0.1 job-0.service' >>/etc/hosts
  succeeds gather
  expect_job kubernetes "0 of 1" "0 of 1" "0 of 1"
  fails env JOB_COMPLETION_INDEX=1 "$member" join
  expect_said 'no size.*WEFT_SIZE.*WEFT_RENDEZVOUS.*WEFT_KEY'
}

# A quick rank connects to the rendezvous again while rank 0 still sees the slow ones off.
test_ranks_join_one_job_after_another() {
  local steps=(join close join close join close join close join close)
  WEFT_JOIN_TIMEOUT=20s succeeds weft run -n 8 sh -c '"$@" && "$@"' - "$member" "${steps[@]}"
  expect_lines 80 '^rank [0-7] of 8, '
}

# Rank 2 of three stays away, so that the join goes on.
start_unfinished_join() {
  export WEFT_SIZE=3 WEFT_KEY=the-key-of-this-job WEFT_RENDEZVOUS=10.77.0.254:7000
  WEFT_RANK=0 in_background 0 "$member" join close
  WEFT_RANK=1 in_background 1 "$@" "$member" join close
  await is_at_rendezvous
  sleep 0.3 # lets rank 1 hear that the join is open
}
is_at_rendezvous() { [[ $(ss -Htn state established '( sport = 7000 )') ]]; }

test_when_rank_0_stops_or_dies_in_a_join_the_others_say_so() {
  local fault
  for fault in 'STOP/rank 0, at .* stopped answering' 'KILL/rank 0 went away'; do
    start_unfinished_join env WEFT_JOIN_TIMEOUT=2s
    kill "-${fault%/*}" "${started[0]}"
    wait "${started[1]}" || true
    kill -KILL "${started[0]}" 2>/dev/null || true
    fails gather
    expect_said "${fault#*/}"
  done
}

test_a_join_that_is_suspended_for_longer_than_its_timeout_goes_on() {
  export WEFT_JOIN_TIMEOUT=3s
  start_unfinished_join
  kill -STOP "${started[@]}"
  sleep 3.2
  kill -CONT "${started[@]}"
  WEFT_RANK=2 in_background 2 "$member" join close
  succeeds gather
  expect_joined weft "0 of 3" "1 of 3" "2 of 3"
}

test_flux_serves_pmi_even_with_short_values() {
  local i
  need python3 && need_ipv6
  for i in {1..30}; do ip addr add "fd00::$i/64" dev br0 nodad; done # more than a value holds
  succeeds "${flux[@]}" 3 256 -- "$member" join all close
  expect_job pmi "0 of 3" "1 of 3" "2 of 3"
  expect_said '^3 finalized$'
}

test_an_address_from_the_launchers_traffic_lets_no_outsider_in() {
  need python3
  in_background job "${flux[@]}" 1 1024 -- "$member" join invite hear close
  await grep -qs '^invites' "$TMPDIR/said.job"
  VISIT=$(sed -n 's/^carried //p' "$TMPDIR/said.job") fails "$member" visit close
  expect_said "that address is only for the job's ranks"
  VISIT=$(sed -n 's/^invites //p' "$TMPDIR/said.job") succeeds "$member" visit close
  expect_said '^visited by tcp$'
  succeeds gather
}

test_a_pmi_server_that_misbehaves_is_named() {
  local fault
  need python3
  for fault in 'barrier_in=silence/within join_timeout' 'put=close/PMI server: Connection reset' \
    'put=cmd=put_result rc=1 msg=full/answered .*msg=full' 'init=hello/answered "hello"' \
    'get=cmd=get_result rc=0 value=!/damaged address for rank 0' \
    'get=cmd=get_result rc=0 value=AgAA/address of rank 0 is damaged' \
    'get=cmd=get_result rc=0 value=AwAA/rank 0 joins by version 3, and this weft by version 2' \
    'get_maxes=cmd=maxes vallen_max=64/64 bytes'; do
    [[ $fault != *silence* ]] || export WEFT_JOIN_TIMEOUT=500ms
    fails "${flux[@]}" 1 1024 "${fault%/*}" -- "$member" join
    unset WEFT_JOIN_TIMEOUT
    expect_said "${fault#*/}"
    expect_said '^0 finalized$'
  done
  fails env PMI_FD=99 PMI_RANK=0 PMI_SIZE=2 "$member" join
  expect_said 'PMI_FD is not an open socket.*launcher=none'
}

test_jsrun_needs_only_its_pmix_server() {
  need mpirun.openmpi && need_pmix
  ASAN_OPTIONS=detect_leaks=0 succeeds mpirun.openmpi --bind-to none -H head:2 bash -c '
    unset "${!OMPI_@}"
    export JSM_NAMESPACE_RANK=$PMIX_RANK JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_RANK=$PMIX_RANK LSB_JOBID=7
    exec "$0" join all close' "$member"
  expect_job pmix "0 of 2" "1 of 2"
}

test_pmix_without_its_server_or_its_module_says_so() {
  local rank=(PMIX_NAMESPACE=gone PMIX_RANK=0 ASAN_OPTIONS=detect_leaks=0)
  need_pmix
  fails env "${rank[@]}" "$member" join
  expect_said "cannot use the launcher's PMIx server: .*launcher=none"
  expect_no_text "$(ldd "$BUILD/lib/libweft.so")" 'pmi|slurm|mpi'
  mount --bind /dev/null "$BUILD/lib/libweft-pmix.so"
  fails env "${rank[@]}" "$member" join
  expect_said 'module for it cannot be loaded: .*libweft-pmix.so.*dev install'
}

test_the_first_host_is_read_from_any_slurm_node_list() {
  local pair
  for pair in h1/h1 h1,h2/h1 'n[01-04]/n01' 'n[7,9-10],m3/n7' 'rack[2-3]-n[08,11].ib,x/rack2-n08.ib' \
    'gpu-a,gpu-[1-2]/gpu-a' 'n[3/n3'; do
    expect_setting "rendezvous=${pair#*/}:2[0-9]{4} \(launcher\)" "${step[@]}" "SLURM_STEP_NODELIST=${pair%/*}"
  done
  expect_setting 'rendezvous=x:9 \(environment\)' "${step[@]}" SLURM_STEP_NODELIST=h1 WEFT_RENDEZVOUS=x:9
}

test_nested_environments_are_told_apart_by_ancestry() {
  local inner='"$@" weft info; true' # the shell stays, as a launcher would
  expect_text "$(env "${step[@]}" bash -c "$inner" - env "${worker[@]}")" '^setting launcher=torchrun '
  expect_text "$(env "${worker[@]}" bash -c "$inner" - env "${step[@]}")" '^setting launcher=slurm '
  expect_text "$(env JOB_COMPLETION_INDEX=0 PMIX_NAMESPACE=n PMIX_RANK=0 bash -c "$inner" - \
    env "${worker[@]}")" '^setting rank=1 \(launcher\)'
}

test_info_says_why_each_rdma_port_is_not_used() {
  local port
  mount -t tmpfs tmpfs /sys/class
  for port in mlx5_0/ports/1 mlx5_0/ports/2 mlx5_1/ports/1; do
    mkdir -p "/sys/class/infiniband/$port" && echo '4: ACTIVE' >"/sys/class/infiniband/$port/state"
  done
  echo '1: DOWN' >/sys/class/infiniband/mlx5_0/ports/2/state
  WEFT_VERBS_DEVICE='x, *_0' succeeds weft info
  expect_said '^device mlx5_0 port 1: not used: the provider verbs is not used$'
  expect_said '^device mlx5_0 port 2: not used: .*DOWN$'
  expect_said '^device mlx5_1 port 1: not used: left out by verbs_device$'
}

test_bad_names_and_variables_are_quoted() {
  fails env WEFT_LAUNCHER=pbs "$member" join
  expect_said 'launcher="pbs" is unknown.*slurm'
  fails env WEFT_LAUNCHER=slurm "$member" join
  expect_said 'no size: launcher=slurm, but its variables do not give one'
  fails env "${worker[@]}" WORLD_SIZE=many "$member" join
  expect_said 'WORLD_SIZE.*"many"'
}

run_tests "$@"
