# shellcheck shell=bash source-path=SCRIPTDIR
# Builds weft as its users do, into $prefix. The scripts that source this need no build directory.
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(realpath "$here/../..")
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
