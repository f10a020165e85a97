#!/usr/bin/env bash
# Runs mpi4py's test suite on weft. Whatever passes on the MPI's own TCP must pass, and whatever is
# skipped there must not fail.
#
#   BUILD=DIR tests/outside/mpi4py.sh [MPI...] [PLACEMENT...] [MODULE...]
#
#   MPI         ompi4, ompi5-btl, ompi5, mpich or impi; see tests/mpi/mpi.bash
#   PLACEMENT   one_host, two_hosts, uneven_hosts, or single_thread: two hosts and
#               MPI_THREAD_SINGLE, where the others have MPI_THREAD_MULTIPLE
#   MODULE      one of mpi4py's, such as test_rma
#
# Each defaults to all. This takes a few seconds:  mpi4py.sh mpich two_hosts test_p2p_buf_matched
# DIR is meson's build directory, and the logs go to DIR/tests/outside/mpi4py. The source and the
# builds of mpi4py stay in $PEERS (build-peers). Needs root and micromamba.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source-path=SCRIPTDIR source=outside.bash
source "$here/outside.bash"
cache=$PEERS/mpi4py

die() {
  echo "mpi4py.sh: $*" >&2
  exit 1
}

# Debian's Cython is too old for this mpi4py.
fetch_python() {
  [[ ! -e $cache/python/bin/cython ]] || return 0
  command -v micromamba >/dev/null || die "$cache/python is missing; install micromamba to fetch it"
  micromamba create -qy -p "$cache/python" -c conda-forge python=3.12 cython=3.0 numpy setuptools
}

# build MPI: in one copy of the source, so that Cython runs only once.
build() (
  local compiler=mpicc.openmpi headers=$1
  [[ -d $cache/$1 ]] || { exec 9>"$cache/lock" && flock 9; }
  [[ ! -d $cache/$1 ]] || return 0
  [[ $1 != impi ]] || headers=mpich # Intel's runtime package has none, and keeps MPICH's interface
  [[ $1 == ompi4 ]] ||
    compiler="cc -I$PEERS/$headers/include -L$PEERS/$1/lib -Wl,-rpath,$PEERS/$1/lib,--no-as-needed -lmpi"
  echo "# building mpi4py for $1"
  [[ -d $cache/source ]] || cp -a "$source" "$cache/source"
  cd "$cache/source"
  rm -rf build
  MPICC=$compiler CFLAGS='-O0 -g0 -w' "$cache/python/bin/python" setup.py build --build-lib build/lib \
    >"$cache/$1.log" 2>&1 || die "cannot build mpi4py for $1; see $cache/$1.log"
  mv build/lib "$cache/$1"
)

mpis=() placements=() modules=()
for word; do
  case $word in
    ompi4 | ompi5-btl | ompi5 | mpich | impi) mpis+=("$word") ;;
    one_host | two_hosts | uneven_hosts | single_thread) placements+=("$word") ;;
    test_*) modules+=("${word%.py}") ;;
    *) die "\"$word\" is no MPI, placement or module; the top of $0 lists them" ;;
  esac
done
((${#mpis[@]})) || mpis=(ompi4 ompi5-btl ompi5 mpich impi)
[[ -x ${BUILD:-}/tools/weft ]] || die "set BUILD to meson's build directory"
"$here/../lab/netlab" 1 true || die "cannot make a lab of network namespaces; run this as root"

source=$(trixie_source mpi4py)
for module in "${modules[@]}"; do
  [[ -e $source/test/$module.py ]] || die "there is no $module.py in $source/test"
done
fetch_python
BUILD=$(realpath "$BUILD")
export BUILD PEERS MPI MPI4PY_TESTS=$source/test MPI4PY_MODULES=${modules[*]}
failed=()
for MPI in "${mpis[@]}"; do
  [[ $MPI == ompi4 ]] || "$here/../mpi/prepare.sh" "$PEERS" "$BUILD" "${MPI%-btl}" startup
  build "${MPI%-btl}"
  echo "# mpi4py under $MPI"
  "$here/mpi4py_cases.sh" "${placements[@]}" || failed+=("$MPI")
done
((${#failed[@]} == 0)) || die "failed under: ${failed[*]}"
