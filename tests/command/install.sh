#!/usr/bin/env bash
# An installed weft works under any prefix, with no help from the checkout.
source "$(dirname "$0")/tap.bash"

test_hello_builds_with_pkg_config_and_runs_under_the_installed_command() {
    [[ $SANITIZERS == none ]] || skip "the same in every build, so done in the plain one"
    local prefix=$PWD/prefix file flags
    expect_status 0 meson setup build "$SOURCE" --prefix "$prefix" -Dtests=disabled -Doptimization=0
    expect_status 0 meson install -C build
    rm -r build
    for file in bin/weft lib/libweft.so include/weft.h lib/pkgconfig/weft.pc; do
        [[ -f $prefix/$file ]] || fail "$file was not installed"
    done

    cp "$SOURCE/docs/examples/hello.c" .
    read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs weft)
    expect_status 0 cc hello.c "${flags[@]}"
    expect_status 0 env -u LD_LIBRARY_PATH "$prefix/bin/weft" run -n 2 ./a.out
    expect_equal "$(sort out)" 'rank 0 of 2 heard "hello from rank 1"
rank 1 of 2 heard "hello from rank 0"'

    mv "$prefix" moved
    expect_status 0 env -u LD_LIBRARY_PATH moved/bin/weft --version
    for file in moved/lib/{openmpi/mca_btl_weft,libfabric/libweft-fi}.so; do
        [[ -e $file ]] || continue
        expect_status 0 env -u LD_LIBRARY_PATH ldd "$PWD/$file"
        expect_text out "libweft.so.1 => $PWD/moved/lib/"
    done
}

test_adapters_are_skipped_with_a_message_where_their_headers_are_missing() {
    [[ $SANITIZERS == none ]] || skip "the same in every build, so done in the plain one"
    cat >pkg-config <<'END'
#!/bin/sh
case $* in *ompi-c* | *orte* | *libfabric*) exit 1 ;; *) exec pkg-config "$@" ;; esac
END
    chmod +x pkg-config
    expect_status 0 env "PKG_CONFIG=$PWD/pkg-config" meson setup build "$SOURCE" -Dtests=disabled
    expect_text out 'Skipping the Open MPI component'
    expect_text out 'Skipping the libfabric adapter'
}

test_hello_is_under_40_lines() {
    (($(wc -l <"$SOURCE/docs/examples/hello.c") < 40)) || fail "hello.c has grown"
}

run_tests
