#!/usr/bin/env bash
# Runs every MPI test under the system's Open MPI 4.1 and conda-forge's Open MPI 5 and MPICH.
#
#   all.sh PEERS BUILD [MPI...]     MPI is ompi4, ompi5 or mpich
#
# PEERS keeps what is fetched, and BUILD is meson's build directory. Needs root and micromamba.
set -euo pipefail
if (($# < 2)) || [[ ! -e $2/tests/mpi/probes || ! -e $2/adapters/libfabric/libweft-fi.so ]]; then
  echo "usage: all.sh PEERS BUILD [MPI...], where BUILD has both adapters and the tests" >&2
  exit 2
fi
here=$(dirname "$(realpath "$0")")
PEERS=$(realpath -m "$1") BUILD=$(realpath "$2")
export PEERS BUILD MPI THOROUGH=1
shift 2
(($#)) || set -- ompi4 ompi5 mpich

die() {
  echo "all.sh: $*" >&2
  exit 1
}

fetch() {
  [[ ! -e $PEERS/$MPI/bin/mpirun ]] || return 0
  command -v micromamba >/dev/null || die "$PEERS/$MPI is missing; install micromamba to fetch it"
  micromamba create -qy -p "$PEERS/$MPI" -c conda-forge "$@"
}

compile() {
  local source program prefix=$PEERS/$MPI
  mkdir -p "$BUILD/tests/mpi/$MPI"
  for source in "$here"/*.c; do
    program=$BUILD/tests/mpi/$MPI/$(basename "$source" .c)
    [[ $program -nt $source && $program -nt $here/check.h ]] ||
      cc -O2 -w -D_GNU_SOURCE -I"$prefix/include" "$source" -pthread -L"$prefix/lib" \
        -Wl,-rpath,"$prefix/lib" -lmpi -o "$program"
  done
}

"$here/../lab/netlab" 1 true || die "cannot make a lab of network namespaces; run this as root"
failed=()
for MPI; do
  case $MPI in
    ompi4) ;;
    ompi5) fetch openmpi=5 ucx libfabric && compile ;;
    mpich) fetch mpich && compile ;;
    *) die "unknown MPI \"$MPI\"; there are ompi4, ompi5 and mpich" ;;
  esac || die "cannot prepare $MPI"
  for script in programs failures scenarios applications; do
    echo "# $MPI: $script"
    "$here/$script.sh" || failed+=("$MPI/$script")
  done
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
echo "# no failures under $*"
