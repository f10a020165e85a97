#!/usr/bin/env bash
# Fetches one of conda-forge's MPIs if it is missing, and compiles the test programs for it.
#
#   prepare.sh PEERS BUILD MPI [PROGRAM...]     MPI is ompi5, mpich or impi
set -euo pipefail
here=$(dirname "$(realpath "$0")")

die() {
  echo "prepare.sh: $*" >&2
  exit 1
}

# fetch NAME PACKAGE...
fetch() {
  [[ ! -e $peers/$1/bin/mpirun ]] || return 0
  command -v micromamba >/dev/null || die "$peers/$1 is missing; install micromamba to fetch it"
  micromamba create -qy -p "$peers/$1" -c conda-forge "${@:2}"
}

# compile PROGRAM: it is one file, or a directory of them.
compile() {
  local program=$output/$1 files=("$here/$1.c")
  [[ ! -d $here/$1 ]] || files=("$here/$1"/*.c)
  [[ ! -e $program || $(find "$here" -newer "$program" \
    \( -name "*.h" -o -path "$here/$1*.c" \)) ]] || return 0
  cc -O2 -g -w -D_GNU_SOURCE -I"$peers/$headers/include" "${files[@]}" -pthread \
    -L"$peers/$mpi/lib" -Wl,-rpath,"$peers/$mpi/lib" -lmpi -o "$program"
}

(($# >= 3)) || die "usage: prepare.sh PEERS BUILD MPI [PROGRAM...]"
peers=$(realpath -m "$1") output=$2/tests/mpi/$3 mpi=$3 headers=$3
shift 3
case $mpi in
  ompi5) fetch ompi5 openmpi=5 ucx libfabric ;;
  mpich) fetch mpich mpich ;;
  impi) # Its runtime package has no headers, and keeps MPICH's binary interface.
    fetch impi impi_rt
    fetch mpich mpich
    headers=mpich
    ;;
  *) die "unknown MPI \"$mpi\"; there are ompi5, mpich and impi" ;;
esac
if (($# == 0)); then
  mapfile -t programs < <(cd "$here" && find . -name '*.c' | cut -d / -f 2 | sed 's/\.c$//' | sort -u)
  set -- "${programs[@]}"
fi
mkdir -p "$output"
for name; do compile "$name"; done
