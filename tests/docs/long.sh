#!/usr/bin/env bash
# The manual's blocks that take too long for CI. `./dev test docs` runs this.
CASE_SECONDS=${CASE_SECONDS:-900}
# shellcheck source-path=SCRIPTDIR source=reader.bash
source "$(dirname "$0")/reader.bash"

use_the_mock_of_efa() {
  add_part lib/libweft-ofi.so .
  export FI_PROVIDER_PATH=$BUILD/tests/ofi/mock EFA_MOCK='read write' EFA_MOCK_REPORT=$TMPDIR/cards
}

expect_the_card_read_and_wrote() { expect_text "$(<"$EFA_MOCK_REPORT")" 'reads [1-9][0-9]* writes [1-9]'; }

test_the_benchmarks_run_at_full_length() {
  prepare_reader
  typed docs/bench.md 'weft bench sweep'
  expect_said '^provider shm$'
  expect_said '^provider tcp'
  expect_said '^ *16777216 '
  said | sed -n '/^{/,$p' | jq -e '.ranks == 9 and .providers == ["shm"] and (.results | length) == 4'
}

test_the_man_page_measures_and_checks_hosts() {
  prepare_reader
  typed docs/man/weft.1 'weft bench'
  expect_said '^provider shm$'
  expect_said '2 ranks on 2 hosts'
  expect_said '^provider tcp'
}

test_the_example_provider_runs_as_its_first_lines_say() {
  prepare_reader
  cd docs/examples/provider
  WEFT_SPIN=0 typed docs/examples/provider/packets.c 'cc -shared'
  expect_said '^provider packets$'
}

test_the_doctor_starts_under_each_launcher() {
  prepare_reader
  prepare_mpirun
  add_part lib/libweft-pmix.so .
  start_slurm
  printf 'h%s\n' 1 2 3 >"$TMPDIR/hostfile"
  OMPI_MCA_orte_default_hostfile=$TMPDIR/hostfile typed docs/doctor.md 'srun --mpi=pmix'
  expect_lines 3 '^Checked: '
  expect_lines 2 '^tcp +eth0 .* 6/6 '
  expect_text "$(grep -cE '^(shm|tcp) +h[1-3] +h[1-3] +all pass' report.txt)" '^6$'
}

test_hello_starts_under_srun() {
  prepare_reader
  start_slurm
  typed docs/launchers.md 'srun -N 2'
  expect_lines 16 '^rank [0-9]+ of 16 heard "hello from rank [0-9]+"$'
}

test_the_gpu_benchmark_runs_on_the_stand_in() {
  prepare_reader
  use_the_cuda_stand_in
  typed docs/gpu.md '--memory cuda'
  expect_said '^provider shm$'
  expect_said 'stand-in'
  expect_said '^ *67108864 '
}

# The mock reaches only its own network namespace, so the two hosts share one. Their boot ids differ.
test_the_doctor_certifies_the_mock_of_efa() {
  prepare_reader
  use_the_mock_of_efa
  mount --bind /run/netns/h1 /run/netns/h2
  cat >"$HOME/weft/bin/ssh" <<END
#!/usr/bin/env bash
boot_id=\$(mktemp) && cat /proc/sys/kernel/random/uuid >"\$boot_id"
exec unshare --mount sh -c 'mount --bind "\$0" /proc/sys/kernel/random/boot_id && exec "\$@"' \\
  "\$boot_id" "$docs/ssh" "\$@"
END
  typed docs/ofi.md '--certify'
  expect_text "$(<report.txt)" '^ofi +h1 +h2 +all pass +efa-direct'
  expect_text "$(<report.txt)" '^ofi +h2 +h1 +all pass +efa-direct'
  expect_the_card_read_and_wrote
}

# The suite fails a case whose bytes another provider has carried.
test_the_mock_of_efa_passes_the_conformance_suite() {
  prepare_reader
  use_the_mock_of_efa
  typed docs/ofi.md '--provider=ofi'
  expect_the_card_read_and_wrote
}

test_the_instructions_of_ofi_are_counted() {
  prepare_reader
  need valgrind
  add_part lib/libweft-ofi.so .
  typed docs/ofi.md 'instructions.sh'
  expect_lines 3 '^ *[1-9][0-9]+ lib(weft|weft-ofi|fabric)\.so'
}

test_the_simulator_runs_replays_and_catches_a_bug() {
  prepare_reader
  typed docs/architecture.md 'tests/simulator/simulator'
  expect_said '^ok - nothing_is_replayed: '
  expect_no_text "$(said)" '^not ok'
}

run_tests "$@"
