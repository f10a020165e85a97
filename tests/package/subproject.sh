#!/usr/bin/env bash
# weft as a meson subproject.
#
#   subproject.sh          this tree, with no optional library
#   subproject.sh static   HEAD, by a wrap file with a git URL, linked statically
source "$(dirname "$0")/package.bash"
linked=${1:-shared} parent=$work/parent build=$work/parent/build

mkdir -p "$parent/subprojects"
cp "$here/parent/meson.build" "$checkout/docs/examples/hello.c" "$parent"
cat >"$parent/careless.c" <<'END'
#ifdef _GNU_SOURCE
#error "weft's options have reached its parent"
#endif
int main(void) { int unused; }
END
if [[ $linked == shared ]]; then
    ln -s "$checkout" "$parent/subprojects/weft"
    hide_libraries libibverbs libfabric pmix ompi-c orte
else
    printf '%s\n' '[wrap-git]' "url = file://$checkout" 'revision = HEAD' '[provide]' \
        'dependency_names = weft' >"$parent/subprojects/weft.wrap"
fi
prepare meson setup "$build" "$parent" --prefix "$prefix" --libdir lib --force-fallback-for weft \
    -Dweft:default_library="$linked" -Dweft:werror=true "${quickly[@]}"
prepare meson install -C "$build"

test_the_parent_links_and_runs() {
    expect_linked "$build/hello" "$linked"
    greets "$build/subprojects/weft/tools/weft" run -n 2 "$build/hello"
}

test_the_parent_has_its_own_tests_alone() {
    expect_status 0 meson introspect --tests "$build"
    expect_json 'map(.name) == ["hello"]'
    expect_status 0 meson test -C "$build"
}

test_the_parent_keeps_its_own_options() {
    expect_status 0 jq -r '.[] | select(.file | endswith("careless.c")) | .command' \
        "$build/compile_commands.json"
    expect_text out -Wall
    ! grep -E -- '-Werror|-Wshadow|-std=|-flto' out || fail "weft's options have reached its parent"
}

if [[ $linked == shared ]]; then
    source "$here/absent.bash"
    test_without_libibverbs() { lacks_libibverbs; }
    test_without_libfabric() { lacks_libfabric; }
    test_without_pmix() { lacks_pmix; }
    test_without_open_mpi() { lacks_orte; }
fi

(run_tests)
