# shellcheck shell=bash source-path=SCRIPTDIR
# Builds weft as its users do, into $prefix. The scripts that source this need no build directory.
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(realpath "$here/../..")
hello=$checkout/docs/examples/hello.c
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
prefix=$work/prefix
COMMAND=$prefix/bin/weft
source "$here/../command/tap.bash"
unset LD_LIBRARY_PATH "${!OMPI_@}" "${!FI_@}"

# For a build whose code generation is not under test.
# shellcheck disable=SC2034
quickly=(-Doptimization=0 -Ddebug=false -Db_lto=false)

# prepare COMMAND...: a step that every case needs. Nothing runs if it fails.
prepare() {
    "$@" >"$work/log" 2>&1 && return
    printf '1..1\nnot ok 1 - %s\n' "$*"
    tail -n 40 "$work/log" | sed 's/^/# /'
    exit 1
}

# hide_libraries NAME...: from now on pkg-config finds all that it did, except these.
hide_libraries() {
    local directories directory name
    IFS=: read -ra directories <<<"${PKG_CONFIG_PATH:-}:$(pkg-config --variable pc_path pkg-config)"
    rm -rf "$work/pkgconfig"
    mkdir "$work/pkgconfig"
    for directory in "${directories[@]}"; do
        [[ ! -d $directory ]] ||
            find "$directory/" -name '*.pc' -exec cp -sn -t "$work/pkgconfig" {} +
    done
    unset PKG_CONFIG_PATH
    export PKG_CONFIG_LIBDIR=$work/pkgconfig CMAKE=false # meson would ask cmake next
    for name; do
        rm -f "$work/pkgconfig/$name.pc"
        ! pkg-config --exists "$name" || fail "$name is still found"
    done
}

need_lab() {
    "$checkout/tests/lab/netlab" 1 true >/dev/null 2>&1 || skip "no right to make a lab"
}

# greets LAUNCHER...: it starts two ranks of hello.c.
greets() {
    expect_status 0 "$@"
    expect_equal "$(sort out)" 'rank 0 of 2 heard "hello from rank 1"
rank 1 of 2 heard "hello from rank 0"'
}

# expect_linked PROGRAM shared|static
expect_linked() {
    local found=static
    ! readelf --dynamic "$1" | grep -F '[libweft.so.1]' >/dev/null || found=shared
    expect_equal "$found" "$2"
}

# copy_tree DIRECTORY: the checkout as it is now, without its builds.
copy_tree() {
    mkdir "$1"
    tar -c -C "$checkout" --anchored --exclude=./.git --exclude='./build*' . | tar -x -C "$1"
}

# expect_parts NAME...: the weft on the PATH has these optional parts, and no others.
expect_parts() {
    expect_status 0 weft info --json
    expect_equal "$(jq -r '.built | map_values(select(.)) | keys_unsorted | join(" ")' out)" "$*"
}

# The Open MPI 4.1 of this system runs a program on the weft that is on the PATH.
carries_an_mpi_program() {
    need_lab
    expect_status 0 mpicc -D_GNU_SOURCE "$checkout/tests/mpi/synchronous.c" -o program
    carries_synchronous "$PWD/program"
}

# carries_synchronous PROGRAM: tests/mpi/synchronous.c, built for the Open MPI that is on the PATH.
carries_synchronous() {
    unset "${!WEFT_@}"
    eval "$(weft mpi-env)"
    expect_status 0 "$checkout/tests/lab/netlab" 2 mpirun -H h1,h2 --bind-to none \
        --mca mpi_yield_when_idle 1 --mca btl_base_verbose 1 "$1"
    expect_text out 'synchronous: passed on 2 ranks'
    grep -aqE 'weft: rank 0 and rank 1: [0-9]{7,} bytes sent.* by tcp .* via eth0' err ||
        fail "weft did not carry it"
}

# The command of docs/installing.md.
# shellcheck disable=SC2046
link_shared() { expect_status 0 cc "$@" -o hello $(pkg-config --cflags --libs weft); }

# build_with_cmake CMAKE_OPTION...: makes build/hello.
build_with_cmake() {
    command -v cmake >/dev/null || skip "cmake is not installed"
    cp "$hello" "$here/CMakeLists.txt" .
    expect_status 0 env -u PKG_CONFIG_PATH cmake -G Ninja -B build "$@"
    expect_status 0 cmake --build build
}

# The module for PMIx is found and works.
greets_under_mpirun() {
    command -v mpirun >/dev/null || skip "mpirun is not installed"
    need_lab
    greets "$checkout/tests/lab/netlab" 1 mpirun -n 2 --oversubscribe "$PWD/hello"
}

# runs_over PROVIDER: the benchmark checks the bytes.
runs_over() {
    WEFT_PROVIDERS=$1 expect_status 0 weft run -n 2 weft bench latency --sizes 8,1M --iterations 10 --json
    expect_json ".providers == [\"$1\"] and (.results | length == 2)"
}
