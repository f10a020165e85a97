#!/usr/bin/env bash
# Joining under a real Slurm, which each case starts in its lab.
# shellcheck source-path=SCRIPTDIR source=launch.bash
source "$(dirname "$0")/launch.bash"
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 # libpmix leaks

start_slurm() {
  need slurmctld && need slurmd && need srun && need munged
  SLURM_CONF=$(slurm-lab printenv SLURM_CONF)
  export SLURM_CONF
}

test_srun_gives_ranks_by_pmix_by_pmi_and_by_the_environment() {
  local job=(-N 2 -n 3 "$member" join all close)
  need_pmix
  start_slurm
  succeeds srun --mpi=pmix "${job[@]}"
  expect_job pmix "${two_and_one[@]}"
  succeeds srun --mpi=pmix -N 3 -n 6 "$member" join ring close
  expect_few_fetched
  succeeds srun --mpi=pmi2 "${job[@]}"
  expect_job pmi "${two_and_one[@]}"
  fails srun --mpi=none "${job[@]}"
  expect_said 'slurm offers no secret.*WEFT_KEY'
  WEFT_KEY=a-key-for-this-test succeeds srun --mpi=none "${job[@]}"
  expect_job slurm "${two_and_one[@]}"
  WEFT_KEY=a-key-for-this-test WEFT_LAUNCHER=slurm succeeds srun --mpi=pmix "${job[@]}"
  expect_job slurm "${two_and_one[@]}"
  succeeds srun --mpi=pmix -n 1 weft run -n 2 "$member" join all close
  expect_job weft "0 of 2" "1 of 2"
}

test_plain_srun_finds_a_node_whose_name_is_no_host() {
  export WEFT_KEY=a-key-for-this-test WEFT_JOIN_TIMEOUT=20s
  SLURM_LAB_PREFIX=node- start_slurm
  succeeds srun --mpi=none -N 2 -n 3 "$member" join all close
  expect_job slurm "${two_and_one[@]}"
  WEFT_JOIN_TIMEOUT=1s fails srun --mpi=none -N 2 env PATH=/nowhere "$member" join close
  expect_said 'node-h1.* is no known host.*WEFT_RENDEZVOUS'
}

test_a_batch_script_is_a_job_of_one_and_launchers_in_it_win() {
  need_pmix && need mpirun.openmpi && need mpiexec.hydra
  start_slurm
  succeeds salloc -N 2 -n 3 mpirun.openmpi --bind-to none "$member" join all close
  expect_job pmix "${two_and_one[@]}"
  succeeds env -u HYDRA_LAUNCHER -u HYDRA_LAUNCHER_EXEC salloc -N 2 -n 3 mpiexec.hydra "$member" join all close
  expect_job pmi "${two_and_one[@]}"
  succeeds sbatch -N 2 -n 3 -o "$TMPDIR/batch" --wrap "$member join close"
  await grep -qsx 'rank 0 of 1, local 0 of 1, by ' "$TMPDIR/batch"
}

all_ranks_printed() { [[ $(grep -sc '^rank [0-3] of 4 heard "hello from' "$TMPDIR/batch") == 4 ]]; }

test_the_example_batch_script_runs_hello() {
  start_slurm
  succeeds sbatch -o "$TMPDIR/batch" "$here/../../docs/examples/slurm-job.sh" "$BUILD/docs/examples/hello"
  await all_ranks_printed
  expect_text "$(<"$TMPDIR/batch")" '^tcp +eth0 +10.77.0.0/24 +ae[a-z0-9-]+ +2/2 '
}

run_tests "$@"
