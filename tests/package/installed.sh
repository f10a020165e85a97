#!/usr/bin/env bash
# An installed weft works under any prefix, once its sources and its build are gone.
#
#   installed.sh           a quick build of a copy of this tree
#   installed.sh archive   the default build with gcc, from what `meson dist` makes of HEAD
#   installed.sh clone     the default build with clang, from a git URL
source "$(dirname "$0")/package.bash"

unpack_archive() {
    git clone -q "$checkout" "$work/maintainer" &&
        meson setup "$work/maintainer/build" "$work/maintainer" -Dtests=disabled &&
        meson dist -C "$work/maintainer/build" --no-tests &&
        mkdir "$work/source" &&
        tar -xf "$work"/maintainer/build/meson-dist/weft-*.tar.xz -C "$work/source" --strip-components 1 &&
        rm -r "$work/maintainer"
}

case ${1:-} in
'') prepare copy_tree "$work/source" && options=("${quickly[@]}") ;;
archive) prepare unpack_archive && export CC=gcc && options=(-Dwerror=true) ;;
clone) prepare git clone "file://$checkout" "$work/source" && export CC=clang && options=(-Dwerror=true) ;;
*) fail "usage: $0 [archive | clone]" ;;
esac
prepare meson setup "$work/build" "$work/source" --prefix "$prefix" -Dtests=disabled \
    -Ddefault_library=both "${options[@]}"
prepare meson install -C "$work/build"
rm -rf "$work/build" "$work/source"
unset CC
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}

# shellcheck disable=SC2046
link_static() {
    expect_status 0 cc "$@" -o hello -Wl,-Bstatic $(pkg-config --static --cflags --libs weft) -Wl,-Bdynamic
    expect_linked hello static
}

test_hello_builds_with_pkg_config() {
    link_shared "$hello"
    expect_linked hello shared
    greets weft run -n 2 ./hello
    (($(wc -l <"$hello") < 40)) || fail "hello.c has grown"
}

test_hello_builds_with_cmake_in_a_moved_prefix() {
    cp -a "$prefix" 'moved prefix'
    build_with_cmake -DCMAKE_PREFIX_PATH="$PWD/moved prefix"
    ! grep -F "$prefix" build/build.ninja || fail "it uses the old prefix"
    greets weft run -n 2 build/hello
}

test_cmake_takes_this_release_for_earlier_ones_only() {
    command -v cmake >/dev/null || skip "cmake is not installed"
    local version
    version=$(pkg-config --modversion weft)
    {
        echo 'cmake_minimum_required(VERSION 3.19)'
        echo 'project(versions NONE)'
        # shellcheck disable=SC2016 # CMake expands it
        printf 'find_package(weft %s QUIET)\nmessage("${weft_FOUND}")\n' '' 0.9 "$version EXACT" \
            "0.9...$version" "$version.1" '0.9 EXACT' "0.9...<$version" 0.8...0.9
    } >CMakeLists.txt
    expect_status 0 cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$prefix"
    expect_equal "$(xargs <err)" '1 1 1 1 0 0 0 0'
}

test_the_benchmarks_run_over_each_built_in_provider() {
    runs_over shm
    runs_over tcp
}

test_an_mpi_program_runs_on_weft_between_two_hosts() {
    [[ -e $prefix/lib/openmpi/mca_btl_weft.so ]] || skip "Open MPI 4.1 is not installed"
    carries_an_mpi_program
}

test_info_names_the_parts_that_are_there_and_those_that_are_not() {
    cp -a "$prefix" copy
    rm -rf copy/lib/{libweft-*.so,openmpi*,libfabric}
    mkdir copy/lib/openmpi5
    touch copy/lib/{libweft-pmix.so,openmpi5/mca_btl_weft.so}
    PATH=$PWD/copy/bin:$PATH expect_parts pmix ompi5_adapter
    expect_status 0 copy/bin/weft info
    expect_text out 'built: pmix ompi5_adapter; missing: verbs ofi cuda ompi_adapter libfabric_adapter'
}

test_the_archive_is_machine_code_and_defines_what_the_shared_library_exports() {
    expect_status 0 readelf --sections --wide "$prefix/lib/libweft.a"
    ! grep -q '\.gnu\.lto_' out || fail "it holds code for link-time optimization"
    diff <(nm --extern-only --defined-only "$prefix/lib/libweft.a" | awk 'NF == 3 { print $3 }' | sort) \
        <(nm --dynamic --defined-only "$prefix/lib/libweft.so" | sed -n 's/.* T \(.*\)@@.*/\1/p' | sort)
}

# Each such function aborts, so weft must neither clash with it nor call it.
test_a_static_program_may_use_every_name_that_weft_uses_inside() {
    { nm "$prefix/lib/libweft.a" | awk '$2 ~ /^[tdrb]$/ && $3 ~ /^[a-z][a-z0-9]*_[a-z0-9_]*$/ { print $3 }' &&
        printf '%s\n' session_open list_add; } | sort -u >names
    (($(wc -l <names) > 200)) || fail "too few names were found"
    sed 's/.*/void &(void) { __builtin_abort(); }/' names >names.c
    link_static -fno-lto "$hello" names.c
    for provider in shm tcp; do
        WEFT_PROVIDERS=$provider greets weft run -n 2 ./hello
    done
}

test_a_static_program_finds_the_modules() {
    [[ -e $prefix/lib/libweft-pmix.so ]] || skip "libpmix is not installed"
    link_static "$hello"
    greets_under_mpirun
}

test_the_library_needs_no_libevent() {
    expect_status 0 ldd "$prefix/lib/libweft.so.1"
    expect_text out libsodium
    ! grep libevent out "$prefix/lib/pkgconfig/weft.pc" || fail "libevent is still needed"
}

test_man_finds_both_pages() {
    command -v man >/dev/null || skip "man is not installed"
    expect_status 0 env -u MANPATH man --where 1 weft 7 weft
    expect_equal "$(xargs <out)" "$prefix/share/man/man1/weft.1 $prefix/share/man/man7/weft.7"
}

test_the_prefix_can_be_moved() {
    cp -a "$prefix" moved
    for file in moved/bin/weft moved/lib/{openmpi/mca_btl_weft,libfabric/libweft-fi}.so; do
        [[ $file == */weft || -e $file ]] || continue
        expect_status 0 ldd "$PWD/$file"
        expect_text out "libweft.so.1 => $PWD/moved/"
    done
}

(run_tests)
