# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2154 # harness.bash sets the rest
# Runs MPI jobs in the lab, set up by `weft mpi-env` alone, and checks that weft carried them.
#
#   MPI         runs on                                       through
#   ompi4       the system's Open MPI 4.1 (the default)       weft's Open MPI components
#   ompi5-btl   $PEERS/ompi5                                  the same, built for Open MPI 5
#   ompi5       $PEERS/ompi5                                  weft's libfabric provider
#   mpich       $PEERS/mpich                                  the same
#   impi        $PEERS/impi, which is Intel MPI               the same
source "$(dirname "${BASH_SOURCE[0]}")/../network/harness.bash"
mpi=${MPI:-ompi4} sources=$here/../mpi forward=()
mpi_package=${mpi%-btl}
if [[ $mpi == ompi4 ]]; then
  mpi_programs=$BUILD/tests/mpi
else
  mpi_programs=$BUILD/tests/mpi/$mpi_package PATH=${PEERS:?}/$mpi_package/bin:$PATH
fi

uses_components() { [[ $mpi == ompi4 || $mpi == ompi5-btl ]]; }
uses_hydra() { [[ $mpi == mpich || $mpi == impi ]]; }

# Ranks inherit nothing, as under ssh. The lab has more ranks than cores, and the launcher's own
# traffic is not under test.
use_launcher() {
  command -v mpirun >/dev/null || skip "mpirun is not installed"
  unset "${!WEFT_@}" "${!FI_@}"
  export {OMPI_MCA_plm_rsh_agent,PRTE_MCA_plm_ssh_agent,HYDRA_LAUNCHER_EXEC}="$sources/bare-ssh"
  export OMPI_MCA_mpi_yield_when_idle=1 {OMPI,PRTE}_MCA_oob_tcp_if_include=10.77.0.0/24
  case $mpi_package in
    ompi4) forward=(--bind-to none -x ASAN_OPTIONS=detect_leaks=0 -x UBSAN_OPTIONS=halt_on_error=1) ;;
    ompi5)
      forward=(--bind-to none --prefix "$PEERS/ompi5")
      # Spawned jobs would be bound, and find too few cores.
      export PRTE_MCA_rmaps_default_{inherit=1,mapping_policy=slot:oversubscribe}
      ;;
    mpich) forward=(-iface br0) ;;
    impi)
      # The first two are what activating its conda environment sets.
      export I_MPI_ROOT=$PEERS/impi FI_PROVIDER_PATH=$PEERS/impi/lib
      export I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1
      forward=(-bootstrap rsh -bootstrap-exec "$sources/bare-ssh" -localhost 10.77.0.254)
      ;;
  esac
}

# The control: the next jobs run on the MPI's own TCP. Call it in a subshell, before use_weft.
use_own_tcp() {
  use_launcher
  case $mpi_package in
    ompi?) export OMPI_MCA_{pml=ob1,btl=self\,tcp,btl_tcp_if_include=eth0,osc=^ucx} ;;
    mpich) export FI_PROVIDER=tcp MPIR_CVAR_CH4_NETMOD=ofi ;;
    impi) export FI_PROVIDER=tcp ;;
  esac
}

# Lays out the build as it would be installed. Its own run paths are relative to the build.
use_weft() {
  local lib=$TMPDIR/lib adapters=("$BUILD/adapters/libfabric/libweft-fi.so") place=libfabric settings
  use_launcher
  case $mpi in
    ompi4) adapters=("$BUILD"/adapters/ompi/ompi4/mca_{btl,osc}_weft.so) place=openmpi ;;
    ompi5-btl) adapters=("$BUILD"/adapters/ompi/ompi5/mca_{btl,osc}_weft.so) place=openmpi5 ;;
  esac
  mkdir -p "$lib/$place"
  cp "$BUILD/lib/libweft.so.1" "$lib"
  cp "${adapters[@]}" "$lib/$place"
  export LD_LIBRARY_PATH=$lib FI_WEFT_REPORT=1
  settings=$("$weft" mpi-env) || fail "weft mpi-env refuses this MPI"
  eval "$settings"
  uses_hydra || forward+=(-x LD_LIBRARY_PATH)
  ! uses_components || forward+=(--mca btl_base_verbose 1)
}

# set_weft NAME VALUE: gives the next jobs a setting, in the way that this MPI forwards.
set_weft() {
  ((${#forward[@]})) || use_weft
  if uses_components; then export "OMPI_MCA_btl_weft_$1=$2"; else export "WEFT_${1^^}=$2"; fi
}

# launch HOSTS [OPTION...] -- PROGRAM [ARGUMENT...]: leaves all output for `said`.
launch() {
  local options=(-H "$1") prefix=("${scenario[@]}") program
  ! uses_hydra || options=(-hosts "$1")
  if [[ $mpi == impi ]]; then # its -hosts ignores the counts
    options=(-machinefile "$(mktemp)")
    tr , '\n' <<<"$1" | sed '/:/!s/$/:1/' >"${options[1]}"
  fi
  [[ " $* " == *' -n '* ]] || options+=(-n "$(($(sed -E 's/h[0-9]://g; s/h[0-9]/1/g; s/,/+/g' <<<"$1")))")
  shift
  while [[ $1 != -- ]]; do options+=("$1") && shift; done
  [[ $2 == /* ]] && program=$2 || program=$mpi_programs/$2
  ((${#forward[@]})) || use_weft
  scenario=()
  forget_sent
  "${prefix[@]}" mpirun "${forward[@]}" "${options[@]}" "$program" "${@:3}" >"$TMPDIR/log" 2>&1
}

said() { tr -d '\0' <"$TMPDIR/log" | grep -av 'mca: bml:'; }
succeeds() { launch "$@" || fail "status $? from the job: $(said)"; }
fails() { ! launch "$@" || fail "the job succeeded: $(said)"; }

# expect_carried FROM TO DIGITS PATH: weft counted that many digits of bytes from rank to rank.
expect_carried() {
  expect_text "$(said)" "weft: rank $1 and rank $2: [0-9]{$3,} bytes sent, [0-9]+ received by $4"
}

# The same between the first ranks of two jobs on one host. Only the components tell jobs apart.
expect_carried_between_jobs() {
  expect_text "$(said)" "weft: rank 0 and (another job's )?rank 0: [0-9]{6,} bytes sent, [0-9]+ received by shm"
}

# passes PROGRAM [OPTION...]: ranks 0 and 1 share a host, and each sends megabytes to the next.
passes() {
  succeeds h1:2,h2,h3 "${@:2}" -- "$1"
  expect_text "$(said)" "^$1: passed on 4 ranks"
  uses_hydra || expect_carried 0 1 4 shm # MPICH and Intel MPI keep their own
  expect_carried 1 2 7 'tcp .* via eth0, cipher aes-128-gcm'
  expect_sent_by eth0 h1 h2 h3
}

# Only Open MPI 4 can drop the repeats of other ranks.
expect_one_explanation() {
  local speakers
  speakers=$(said | grep -aoE 'weft (ends the job|fails) at rank [0-9]+ on h[0-9]') ||
    fail "no explanation in $(said)"
  [[ $mpi != ompi4 ]] || speakers=${speakers//[0-9]/}
  [[ -z $(sort <<<"$speakers" | uniq -d) ]] || fail "a repeated explanation in $(said)"
  expect_text "$(said)" "$1"
}
