#!/usr/bin/env bash
# Debian's HPCC and NetPIPE give the same answers on weft as on the MPI's own TCP.
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"

# Debian's programs run under the other MPIs too, which keep the binary interface.
wrap() {
  local library=''
  command -v "$1" >/dev/null || skip "$1 is not installed"
  case $mpi_package in
    ompi5) library=$PEERS/ompi5/lib/libmpi.so.40 ;;
    mpich | impi) library=$TMPDIR/libmpich.so.12 && ln -s "$PEERS/$mpi/lib/libmpi.so.12" "$library" ;;
  esac
  # shellcheck disable=SC2016 # expanded by the ranks
  printf '#!/usr/bin/env bash\nLD_PRELOAD=%q LD_LIBRARY_PATH=$LD_LIBRARY_PATH:%q exec %q "$@"\n' \
    "$library" "$TMPDIR${library:+:$PEERS/$mpi_package/lib}" "$1" >"$TMPDIR/wrapped"
  chmod +x "$TMPDIR/wrapped"
}

# twice FILTER HOSTS ARGUMENT...: FILTER prints the answers of the job that has just run.
twice() {
  cd "$TMPDIR"
  (
    use_own_tcp
    succeeds "$2" -- "$TMPDIR/wrapped" "${@:3}"
    expect_no_text "$(said)" 'weft: '
    "$1" >usual
  )
  succeeds "$2" -- "$TMPDIR/wrapped" "${@:3}"
  "$1" >on-weft
  diff usual on-weft || fail "the answers differ"
  expect_carried 0 1 7 'tcp .* via eth0'
}

hpcc_answers() {
  grep -E '^(Success|HPL_.*norm.*|PTRANS_residual|MPIRandomAccess.*_Errors|MPIFFT_maxErr)=' hpccoutf.txt
  rm hpccoutf.txt
}

test_hpcc() {
  ! uses_hydra || skip "Debian builds it for Open MPI only"
  wrap hpcc
  sed -E 's/^2( +Ps)/1\1/; s/^1000( +Ns)/300\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >"$TMPDIR/hpccinf.txt"
  twice hpcc_answers h1,h2
  expect_text "$(<on-weft)" '^Success=1$'
  note "$(xargs <on-weft)"
}

netpipe_answers() { cat np.out && said | grep -aoE 'Integrity check [a-z]+'; }

test_netpipe() {
  if uses_hydra; then wrap NPmpich2; else wrap NPopenmpi; fi
  twice netpipe_answers h1,h2 -i -n 20 -u 8388608
  expect_no_text "$(<on-weft)" 'failed'
  expect_text "$(<on-weft)" '^ *6291457 '
  expect_between 42 "$(grep -c passed on-weft)" 42 "the number of sizes that passed"
}

run_tests "$@"
