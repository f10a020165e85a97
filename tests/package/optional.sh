#!/usr/bin/env bash
# Each optional library is hidden in turn. The cases share a build, so that little is compiled twice.
source "$(dirname "$0")/package.bash"
source "$here/absent.bash"
build=$work/build
prepare meson setup "$build" "$checkout" --prefix "$prefix" -Dtests=disabled -Dwerror=true "${quickly[@]}"
prepare meson compile -C "$build"

# build_without LIBRARY OPTION FILE...: only those files are left out, unless OPTION demands them.
build_without() {
    hide_libraries "$1"
    expect_status 1 meson setup demanding "$checkout" "-D$2=enabled"
    grep -qE "ERROR: .*(\"$1\" not found|$2 needs)" out || fail "the error names neither $1 nor $2"

    rm -rf "$prefix"
    expect_status 0 meson configure --clearcache "$build"
    expect_status 0 meson setup --reconfigure "$build" "$checkout"
    expect_status 0 meson install -C "$build"
    local file missing=()
    for file in libweft-{verbs,ofi,pmix}.so libfabric/libweft-fi.so openmpi/mca_btl_weft.so; do
        [[ -e $prefix/lib/$file ]] || missing+=("$file")
    done
    expect_equal "${missing[*]}" "${*:3}"
    greets env -u WEFT_PROVIDERS weft run -n 2 "$build/docs/examples/hello"
    expect_equal "$(<err)" ''

    expect_status 0 meson setup with-tests "$checkout"
}

test_without_libibverbs() {
    build_without libibverbs verbs libweft-verbs.so
    lacks_libibverbs
}

test_without_libfabric() {
    build_without libfabric ofi libweft-ofi.so libfabric/libweft-fi.so
    lacks_libfabric
}

test_without_pmix() {
    build_without pmix pmix libweft-pmix.so
    lacks_pmix
}

test_without_open_mpi() {
    build_without ompi-c ompi_adapter openmpi/mca_btl_weft.so
    lacks_orte
}

test_without_cmocka() {
    build_without cmocka tests
    expect_status 0 meson introspect --tests with-tests
    expect_json 'length == 0'
}

(run_tests)
