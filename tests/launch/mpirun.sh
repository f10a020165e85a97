#!/usr/bin/env bash
# Joining under the launchers of Open MPI and MPICH: Debian's, or else those in $PEERS/ompi5 and
# $PEERS/mpich.
# shellcheck source-path=SCRIPTDIR source=launch.bash disable=SC2016 # the ranks' shells expand
source "$(dirname "$0")/launch.bash"
export OMPI_MCA_oob_tcp_if_include=10.77.0.0/24 PRTE_MCA_oob_tcp_if_include=10.77.0.0/24
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_osc=^ucx
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 # libpmix leaks
mpirun=${PEERS:+$PEERS/ompi5/bin/mpirun}
mpirun=${mpirun:-mpirun.openmpi}
mpiexec=${PEERS:+$PEERS/mpich/bin/}mpiexec.hydra

need_mpirun() { need "$mpirun" && need_pmix; }

# with_mpi ompi5|mpich: sets `member` to one that has that MPI's library too.
with_mpi() {
  member=$BUILD/tests/launch/member_with_mpi
  if [[ ${PEERS:-} ]]; then
    member=$TMPDIR/member
    cc -DWITH_MPI -I"$here/../../include" -I"$PEERS/$1/include" "$here/../launch/member.c" \
      -L"$PEERS/$1/lib" -L"$BUILD/lib" -Wl,-rpath,"$PEERS/$1/lib:$BUILD/lib" -lmpi -lweft -o "$member"
  elif [[ $1 == mpich || ! -e $member ]]; then
    skip "there is no such MPI library to build with"
  fi
}

# coexists "STEP..." LAUNCHER COMMAND...
coexists() {
  local steps
  read -ra steps <<<"$1"
  succeeds "${@:3}" "$member" "${steps[@]}"
  expect_job "$2" "${two_and_one[@]}"
  expect_lines 3 '^MPI rank [0-2] of 3 summed 3$'
}
mpi_first=("mpi-init mpi-sum join mpi-finalize all close" "mpi-init join all mpi-sum close mpi-finalize")
weft_first=("join mpi-init all mpi-sum close mpi-finalize" "join all close mpi-init mpi-sum mpi-finalize")

test_open_mpi_gives_ranks_whose_addresses_are_fetched_on_first_use() {
  need_mpirun
  succeeds "$mpirun" -H h1:3,h2:2,h3 "$member" join ring close
  expect_lines 6 '^rank ([0-2] of 6, local [0-2] of 3|[34] of 6, local [01] of 2|5 of 6, local 0 of 1), by pmix$'
  expect_few_fetched
}

test_open_mpi_ranks_join_again_and_keep_their_numbers_when_added_by_address() {
  need_mpirun
  succeeds "$mpirun" -H h1:2,h2:2 "$member" join re-add all close join all close
  expect_lines 8 '^rank [0-3] of 4, local [01] of 2, by pmix$'
  expect_lines 8 '^rank [0-3] reached 3 by tcp$'
}

test_a_pmix_rank_behind_a_firewall_connects_back_to_one_whose_address_it_has_not_fetched() {
  need_mpirun
  source "$here/../reach/reach.bash"
  wall h2 drop
  succeeds "$mpirun" -H h1,h2,h3 "$member" join call close
  expect_stopped h2
  expect_said '^rank 1 heard rank 2$'
}

test_prterun_gives_ranks() {
  [[ ${PEERS:-} ]] || skip "Debian has no prterun"
  succeeds "$PEERS/ompi5/bin/prterun" --allow-run-as-root -H h1:2,h2 "$member" join all close
  expect_job pmix "${two_and_one[@]}"
}

test_weft_coexists_with_open_mpi() {
  local order
  need_mpirun
  with_mpi ompi5
  for order in "${mpi_first[@]}"; do coexists "$order" pmix "$mpirun" -H h1:2,h2; done
  if [[ ${PEERS:-} ]]; then
    fails "$mpirun" -H h1:2,h2 "$member" join mpi-init
    expect_said 'Call MPI_Init before weft_join'
  else
    for order in "${weft_first[@]}"; do coexists "$order" pmix "$mpirun" -H h1:2,h2; done
    expect_no_text "$(said)" warning
  fi
}

test_a_rank_that_never_joins_under_open_mpi_meets_the_deadline() {
  need_mpirun
  fails "$mpirun" -H h1,h2 sh -c '[ $PMIX_RANK = 0 ] || exec sleep 50; WEFT_JOIN_TIMEOUT=300ms exec "$0" join' "$member"
  expect_said 'the launcher \(pmix\) did not bring all ranks together within join_timeout \(300 ?ms\)'
}

test_mpich_gives_ranks_by_descriptor_or_by_port() {
  need "$mpiexec"
  succeeds "$mpiexec" -hosts h1:2,h2:1 -n 3 "$member" join all close
  expect_job pmi "${two_and_one[@]}"
  succeeds "$mpiexec" -pmi-port -hosts h1,h2 -n 3 "$member" join all close
  expect_job pmi "0 of 2" "0 of 1" "1 of 2"
  succeeds "$mpiexec" -hosts h1,h2 -n 2 "$member" join all close join all close
  expect_lines 4 '^rank [01] reached 1 by tcp$'
}

test_weft_coexists_with_mpich() {
  local order
  with_mpi mpich
  for order in "${mpi_first[@]}" "${weft_first[@]}"; do
    coexists "$order" pmi "$mpiexec" -hosts h1:2,h2:1 -n 3 -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER tcp
  done
}

test_the_innermost_launcher_wins() {
  need_mpirun && need "$mpiexec"
  succeeds "$mpirun" -H head weft run -n 2 "$member" join all close
  expect_job weft "0 of 2" "1 of 2"
  succeeds weft run -n 1 "$mpirun" -H head:2 "$member" join all close
  expect_job pmix "0 of 2" "1 of 2"
  succeeds weft run -n 1 "$mpiexec" -n 2 "$member" join all close
  expect_job pmi "0 of 2" "1 of 2"
  succeeds "$mpiexec" -n 1 "$mpirun" -H head:2 "$member" join all close
  expect_job pmix "0 of 2" "1 of 2"
  succeeds "$mpirun" -H head "$mpiexec" -n 2 "$member" join all close
  expect_job pmi "0 of 2" "1 of 2"
}

test_the_setting_overrides_the_innermost_launcher() {
  need "$mpiexec"
  WEFT_LAUNCHER=pmi succeeds "$mpiexec" -n 2 weft run -n 1 "$member" join close
  expect_joined pmi "0 of 2" "1 of 2"
  WEFT_LAUNCHER=none succeeds "$mpiexec" -n 2 "$member" join close
  expect_lines 2 '^rank 0 of 1, local 0 of 1, by none$'
}

run_tests "$@"
