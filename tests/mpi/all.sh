#!/usr/bin/env bash
# Runs every MPI test under the system's Open MPI 4.1 and conda-forge's other MPIs.
#
#   all.sh PEERS BUILD [MPI...]     mpi.bash lists the names of the MPIs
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
(($#)) || set -- ompi4 ompi5-btl ompi5 mpich impi

die() {
  echo "all.sh: $*" >&2
  exit 1
}

"$here/../lab/netlab" 1 true || die "cannot make a lab of network namespaces; run this as root"
failed=()
for MPI; do
  case $MPI in
    ompi4) ;;
    ompi5-btl | ompi5 | mpich | impi) "$here/prepare.sh" "$PEERS" "$BUILD" "${MPI%-btl}" ;;
    *) die "unknown MPI \"$MPI\"; there are ompi4, ompi5-btl, ompi5, mpich and impi" ;;
  esac || die "cannot prepare $MPI"
  for script in programs generated lifecycle failures scenarios applications; do
    echo "# $MPI: $script"
    "$here/$script.sh" || failed+=("$MPI/$script")
  done
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
echo "# no failures under $*"
