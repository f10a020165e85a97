#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2154,SC2317 # the harness sets $weft, and calls the cases
# The doctor of a weft that lacks parts. The MPIs are made up: the doctor only looks at their files.
source "$(dirname "$(readlink -f "$0")")/doctor.bash"
unset LD_LIBRARY_PATH # meson's would hide the copy of the library

# install_weft FILE...: a copy of the library, with empty files for these parts.
install_weft() {
  local file
  rm -rf "${TMPDIR:?}/weft"
  mkdir -p "$TMPDIR"/weft/{bin,lib/{openmpi,openmpi5,libfabric}}
  cp "$weft" "$TMPDIR/weft/bin"
  cp "$BUILD/lib/libweft.so.1" "$TMPDIR/weft/lib"
  for file; do touch "$TMPDIR/weft/lib/$file"; done
}

# beside_mpi PROGRAM [OTHER...]: the doctor, where mpirun leads to PROGRAM.
beside_mpi() {
  local file
  rm -rf "${TMPDIR:?}/mpi"
  mkdir "$TMPDIR/mpi"
  for file; do install /bin/false "$TMPDIR/mpi/$file"; done
  [[ $1 == mpirun ]] || ln -s "$1" "$TMPDIR/mpi/mpirun"
  ends_with 0 netlab-on h1 env PATH="/nowhere::$TMPDIR/mpi" "$TMPDIR/weft/bin/weft" doctor --json
}

test_each_mpi_needs_its_adapter() {
  install_weft
  beside_mpi orterun ompi_info
  expect_findings "missing_part h1" "missing_part h1"
  expect_words missing_part 'Open MPI 4 .* ompi_adapter ' 'dev install.*libopenmpi-dev'
  expect_words missing_part 'Open MPI 4 .* pmix ' 'dev install.*libpmix-dev'
  beside_mpi mpirun ompi_info
  expect_words missing_part 'Open MPI 5 .* libfabric_adapter ' libfabric-dev
  beside_mpi mpirun mpiexec.hydra
  expect_findings "missing_part h1"
  expect_words missing_part 'Intel MPI .* libfabric_adapter ' libfabric-dev

  install_weft libweft-pmix.so openmpi/mca_btl_weft.so openmpi5/mca_btl_weft.so
  beside_mpi mpiexec.hydra ompi_info
  expect_words missing_part 'MPICH .* libfabric_adapter ' libfabric-dev
  beside_mpi orterun ompi_info
  expect_findings
  beside_mpi mpirun ompi_info
  expect_findings
}

test_a_card_needs_its_provider() {
  install_weft
  add_device h1 mlx5_0 0x1017 '4: ACTIVE'
  add_device h2 efa0 0xefa1 '4: ACTIVE'
  weft=$TMPDIR/weft/bin/weft examine 0 "h1 h2"
  expect '[.findings[] | select(.kind == ("missing_part", "rdma_unusable")).hosts] == [["h1"], ["h2"]]'
  expect_words missing_part 'RDMA device.* verbs ' 'libibverbs-dev.*weft-verbs'
  expect_words missing_part 'EFA card.* ofi ' 'libfabric-dev.*weft-libfabric'
}

run_side_by_side "$@"
