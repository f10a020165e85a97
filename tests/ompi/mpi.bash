# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2154 # harness.bash sets the rest
# Runs MPI jobs in the lab, set up by `weft mpi-env` alone, and checks that weft carried them.
source "$(dirname "${BASH_SOURCE[0]}")/../network/harness.bash"
log=''

# Lays out the build as it would be installed.
use_weft() {
  local lib=$TMPDIR/lib
  command -v mpirun >/dev/null || skip "mpirun is not installed"
  mkdir -p "$lib/openmpi"
  cp "$BUILD/lib/libweft.so.0" "$lib"
  cp "$BUILD/adapters/ompi/mca_btl_weft.so" "$lib/openmpi"
  unset "${!WEFT_@}"
  eval "$(LD_LIBRARY_PATH=$lib "$weft" mpi-env)"
  # The build's own run path is relative, and ranks inherit nothing, as under ssh.
  forward=(-x "LD_LIBRARY_PATH=$lib" -x ASAN_OPTIONS=detect_leaks=0 -x UBSAN_OPTIONS=halt_on_error=1)
  export OMPI_MCA_plm_rsh_agent=$here/../ompi/bare-ssh
  # The lab has more ranks than cores, and the launcher's own traffic is not under test.
  export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_oob_tcp_if_include=10.77.0.0/24
}

# launch HOSTS [OPTION...] -- PROGRAM [ARGUMENT...]: leaves all output in the file $log.
launch() {
  local options=(-H "$1") prefix=("${scenario[@]}")
  shift
  while [[ $1 != -- ]]; do options+=("$1") && shift; done
  [[ $log ]] || use_weft
  log=$TMPDIR/log scenario=()
  forget_sent
  "${prefix[@]}" mpirun --bind-to none --mca btl_base_verbose 1 "${forward[@]}" "${options[@]}" \
    "$BUILD/tests/mpi/$2" "${@:3}" >"$TMPDIR/log" 2>&1
}

said() { grep -v 'mca: bml:' "$TMPDIR/log"; }
succeeds() { launch "$@" || fail "status $? from the job: $(said)"; }
fails() { ! launch "$@" || fail "the job succeeded: $(said)"; }

# expect_carried FROM TO DIGITS PATH: weft counted that many digits of bytes from rank to rank.
expect_carried() {
  expect_text "$(said)" "weft: rank $1 and rank $2: [0-9]{$3,} bytes sent, [0-9]+ received by $4"
}
