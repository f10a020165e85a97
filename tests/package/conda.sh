#!/usr/bin/env bash
# The conda recipe builds, and its package works in a new environment. This needs micromamba.
source "$(dirname "$0")/package.bash"

# A mirror of conda-forge may lack these two.
fabric=enabled pmix=enabled
is_offered() { micromamba create -qy --dry-run -p "$prefix" -c conda-forge "$1" >/dev/null 2>&1; }
is_offered libfabric-devel || fabric=disabled
is_offered libpmix-devel || pmix=disabled

prepare micromamba create -qy -p "$work/builder" -c conda-forge rattler-build
prepare copy_tree "$work/source"
prepare env PATH="$work/builder/bin:$PATH" rattler-build build \
    --recipe "$work/source/packaging/conda" --output-dir "$work/channel" \
    --variant with_libfabric=$fabric --variant with_pmix=$pmix
prepare micromamba create -qy -p "$prefix" -c "$work/channel" -c conda-forge weft
rm -rf "$work"/{builder,source,channel}

test_the_package_holds_every_part_but_open_mpis_components() {
    if [[ $fabric$pmix == *disabled* ]]; then
        expect_status 0 weft info --json
        expect_json '.built.verbs and .built.cuda'
        skip "the channel lacks libfabric-devel or libpmix-devel"
    fi
    expect_parts verbs ofi cuda pmix libfabric_adapter
}

test_a_job_runs_over_each_provider_that_needs_no_card() {
    runs_over shm
    runs_over tcp
    expect_json '[.ciphers[].cipher] | all(test("aegis"))'
    [[ $fabric == disabled ]] || WEFT_OFI_PROVIDER=tcp FI_TCP_IFACE=lo runs_over ofi
}

test_hello_builds_with_cmake() {
    build_with_cmake -DCMAKE_PREFIX_PATH="$prefix"
    greets weft run -n 2 build/hello
}

(run_tests)
