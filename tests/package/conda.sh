#!/usr/bin/env bash
# The conda recipe builds, and its package works in a new environment. This needs micromamba.
source "$(dirname "$0")/package.bash"

prepare micromamba create -qy -p "$work/builder" -c conda-forge rattler-build
prepare copy_tree "$work/source"
prepare env PATH="$work/builder/bin:$PATH" rattler-build build \
    --recipe "$work/source/packaging/conda" --output-dir "$work/channel"
prepare micromamba create -qy -p "$prefix" -c "$work/channel" -c conda-forge weft
rm -rf "$work"/{builder,source,channel}

test_the_package_holds_every_part_but_open_mpis_components() {
    expect_parts verbs ofi cuda pmix libfabric_adapter
}

test_a_job_runs_over_each_provider_that_needs_no_card() {
    runs_over shm
    runs_over tcp
    expect_json '[.ciphers[].cipher] | all(test("aegis"))'
    WEFT_OFI_PROVIDER=tcp FI_TCP_IFACE=lo runs_over ofi
}

test_hello_builds_with_cmake() {
    build_with_cmake -DCMAKE_PREFIX_PATH="$prefix"
    greets weft run -n 2 build/hello
}

test_libfabric_offers_weft_only_on_request() { offers_weft_only_on_request; }

(run_tests)
