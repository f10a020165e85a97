# shellcheck shell=bash source-path=SCRIPTDIR
# Types the manual's blocks into a shell on a lab host, where weft lies in ~/weft as if installed.
source "$(dirname "${BASH_SOURCE[0]}")/../launch/launch.bash"
checkout=$(realpath "$here/../..") docs=$here/../docs

# The reader's machine. Nothing that a block writes outlasts the lab.
prepare_reader() {
  export HOME=$TMPDIR/home
  local prefix=$HOME/weft
  mkdir -p "$prefix"/{bin,lib/{pkgconfig,openmpi,libfabric}} "$HOME/source/docs"
  cp "$BUILD/tools/weft" "$docs/ssh" "$prefix/bin"
  cp -L "$BUILD"/lib/libweft.so{,.1} "$prefix/lib"
  printf 'Name: weft\nDescription: weft\nVersion: 0\nCflags: -I%s\nLibs: -L%s -lweft\n' \
    "$checkout/include" "$prefix/lib" >"$prefix/lib/pkgconfig/weft.pc"
  printf '10.77.0.%s\n' '1 a host-a server-host' '2 b host-b' '3 c' >>/etc/hosts
  export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib
  unset WEFT_PROVIDERS
  cd "$HOME/source"
  cp -r "$checkout/docs/examples" docs
  cp "$BUILD/docs/examples/hello" .
  cp hello my_program
  ln -s "$checkout/tests" tests
  ln -s "$BUILD" build
  ln -s "$BUILD" build-demo
}

# add_part FILE DIRECTORY: installs a file of the build in ~/weft/lib/DIRECTORY.
add_part() {
  [[ -e $BUILD/$1 ]] || skip "${1##*/} was not built"
  cp "$BUILD/$1" "$HOME/weft/lib/$2"
}

use_the_cuda_stand_in() {
  add_part lib/libweft-cuda.so .
  add_part tests/gpu/stand_in/libcuda.so.1 .
}

start_slurm() {
  need slurmctld && need slurmd && need srun && need munged
  SLURM_CONF=$(slurm-lab printenv SLURM_CONF)
  export SLURM_CONF
}

# The lab has more ranks than cores.
prepare_mpirun() {
  need mpirun
  export OMPI_MCA_{rmaps_base_oversubscribe=1,hwloc_base_binding_policy=none,mpi_yield_when_idle=1}
}

prepare_mpi_program() {
  prepare_mpirun
  add_part adapters/ompi/ompi4/mca_btl_weft.so openmpi
  add_part adapters/ompi/ompi4/mca_osc_weft.so openmpi
  cp "$BUILD/tests/mpi/startup" my_program
}

block() { "$docs/blocks.py" "$@"; }

# typed PAGE WORDS: runs that page's block with these words, and waits for what it leaves running.
typed() {
  block "$@" >"$TMPDIR/block"
  echo wait >>"$TMPDIR/block"
  "${outcome:-succeeds}" netlab-on h1 bash -e -o pipefail "$TMPDIR/block"
}

# serving PAGE WORDS: starts a block that ends in a server on port 7100, which ends with the lab.
serving() {
  block "$@" >"$TMPDIR/server"
  netlab-on h1 bash -e "$TMPDIR/server" >&2 &
  await is_serving
}

is_serving() { [[ $(netlab-on h1 ss -Hltn 'sport = 7100') ]]; }

# saved PAGE WORDS FILE: a program, which must compile with no warning.
saved() {
  block "$1" "$2" >"$3"
  succeeds cc -std=c11 -Wall -Wextra -Werror -fsyntax-only -I"$checkout/include" "$3"
}

expect_greetings() { expect_lines "$1" "rank [0-9] of $1 heard \"hello from rank [0-9]\"\$"; }
expect_mpi_on_weft() { expect_said "weft: rank 0 and rank 1: [0-9]+ bytes sent, [0-9]+ received by $1"; }
