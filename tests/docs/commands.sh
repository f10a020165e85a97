#!/usr/bin/env bash
# The manual's blocks that take little time.
# shellcheck source-path=SCRIPTDIR source=reader.bash
source "$(dirname "$0")/reader.bash"

test_hello_builds_and_greets() {
  prepare_reader
  rm hello
  typed README.md 'hello.c'
  expect_greetings 2
  rm hello
  typed docs/installing.md 'weft run -n 2 ./hello'
  expect_greetings 2
  cd docs/examples
  typed docs/examples/README.md 'hello.c'
  expect_greetings 2
}

test_the_programs_of_the_interface_run() {
  prepare_reader
  saved docs/interface.md '/* greet.c */' greet.c
  typed docs/interface.md 'cc greet.c'
  expect_said '^rank 1 has "hello"$'
  saved docs/interface.md '/* put.c */' put.c
  typed docs/interface.md 'cc put.c'
  expect_lines 3 '^rank (0 got 102|1 got 100|2 got 101)$'
  saved docs/interface.md '/* ask.c */' ask.c
  succeeds cc ask.c "$BUILD/tests/docs/libask_main.a" -o ask -I"$checkout/include" -L"$HOME/weft/lib" -lweft
  succeeds netlab-on h1 ./ask
}

test_the_service_stores_a_value() {
  prepare_reader
  typed docs/service.md './kv-server 7100'
  expect_lines 2 '^(stored|value green)$'
}

test_the_examples_run_as_their_first_lines_say() {
  prepare_reader
  cd docs/examples
  typed docs/examples/hello.c 'cc hello.c'
  expect_greetings 2
  typed docs/examples/event_loop.c 'cc event_loop.c'
  expect_lines 3 '^rank [0-2] summed [1-9][0-9]*$'
  serving docs/examples/server.c 'cc server.c'
  typed docs/examples/client.c 'cc client.c'
  expect_said '^HELLO$'
}

test_the_service_runs_as_its_first_lines_say() {
  prepare_reader
  cd docs/examples/kv
  serving docs/examples/kv/server.c 'cc server.c'
  typed docs/examples/kv/client.c 'cc client.c'
  expect_lines 2 '^(stored|value green)$'
}

test_the_gpu_program_sends_what_its_stream_wrote() {
  prepare_reader
  use_the_cuda_stand_in
  CPATH=$docs/cuda saved docs/gpu.md '/* send_tensor.c */' send_tensor.c
  succeeds cc send_tensor.c "$BUILD/tests/docs/libtensor_main.a" -o tensor -I"$checkout/include" \
    -I"$docs/cuda" -L"$HOME/weft/lib" -lweft -l:libcuda.so.1
  succeeds netlab-on h1 weft run --hosts a,b "$PWD/tensor"
  expect_said '^the tensor came by tcp$'
}

test_the_example_provider_carries_data_and_takes_its_setting() {
  prepare_reader
  cd docs/examples/provider
  typed docs/providers.md 'cc -shared'
  expect_said '^provider packets$'
  typed docs/providers.md 'WEFT_MODULE_PACKETS_SIZE'
  expect_said '^provider packets: in use'
}

test_jobs_start_in_each_way() {
  prepare_reader
  typed docs/command.md '--tag-output'
  expect_lines 4 '^\[([0-3])\] rank \1 of 4 heard'
  WEFT_LOG=info typed docs/command.md '--hostfile'
  expect_greetings 4
  expect_greetings 3
  expect_said 'tcp 10\.77\.0\.2:[0-9]+ via eth0'
  typed docs/launchers.md 'WEFT_RANK=0'
  expect_greetings 2
  typed docs/faults.md 'WEFT_PEER_TIMEOUT'
  expect_greetings 2
}

test_the_benchmark_of_one_host_uses_shared_memory() {
  prepare_reader
  typed docs/shm.md 'weft bench'
  expect_said '^provider shm$'
}

test_hello_starts_under_mpirun() {
  prepare_reader
  prepare_mpirun
  add_part lib/libweft-pmix.so .
  typed docs/launchers.md 'mpirun -n 2'
  expect_lines 4 'rank [01] of 2 heard'
}

test_the_command_describes_itself() {
  prepare_reader
  typed docs/command.md 'weft help run'
  expect_said '--tag-output'
  typed docs/command.md 'weft info'
  expect_said '^setting if_include=eth0 \(environment\)$'
  typed docs/settings.md 'weft info'
  expect_said '^listen 10.77.0.1:200[0-9][0-9]$'
  expect_said $'^peer_timeout\t'
  typed docs/command.md 'weft keygen'
  expect_text "$(stat -c %a job.key) $(<job.key)" '^600 [0-9a-f]{64}$'
  typed docs/compatibility.md 'weft --version'
  expect_said '^weft [0-9]+\.[0-9]+\.[0-9]+$'
  outcome=fails typed docs/limits.md 'WEFT_EAGER_LIMIT'
  expect_said 'eager_limit.* out of range'
}

test_the_doctor_checks_hosts() {
  prepare_reader
  typed docs/reaching.md '--ranks-per-host'
  expect_said '^Checked: '
  typed docs/reaching.md 'weft run --hosts a,b,c'
  expect_said '3 ranks on 3 hosts'
  typed docs/security.md 'weft doctor'
  expect_said '^tcp +eth0 .* (aes-128-gcm|aegis-128l) '
}

test_the_readme_checks_hosts_and_runs_mpi() {
  prepare_reader
  prepare_mpi_program
  OMPI_MCA_btl_base_verbose=1 typed README.md 'weft mpi-env'
  expect_said '3 ranks on 3 hosts'
  expect_mpi_on_weft shm
}

test_mpi_programs_run_on_weft() {
  prepare_reader
  prepare_mpi_program
  OMPI_MCA_btl_base_verbose=1 typed docs/mpi.md 'weft mpi-env'
  expect_mpi_on_weft shm
  OMPI_MCA_btl_base_verbose=1 typed docs/command.md 'weft mpi-env'
  expect_mpi_on_weft shm
  OMPI_MCA_btl_base_verbose=1 typed docs/man/weft.1 'weft mpi-env'
  expect_mpi_on_weft shm
  eval "$(weft mpi-env)"
  typed docs/mpi.md 'mpirun --mca btl_base_verbose'
  expect_mpi_on_weft 'tcp .* via eth0'
  typed docs/mpi.md 'btl_weft_ports'
  expect_said 'received by tcp 10\.77\.0\.[12]:200[0-9][0-9] via eth0'
}

test_libfabric_finds_the_adapter() {
  prepare_reader
  need fi_info
  add_part adapters/libfabric/libweft-fi.so libfabric
  typed docs/libfabric-adapter.md 'fi_info'
  expect_said '^provider: weft$'
}

run_tests "$@"
