#!/usr/bin/env bash
# The manual's blocks that install weft with another libsodium or MPI. They fetch from conda-forge
# and Debian. `./dev test docs` runs this.
# shellcheck source-path=SCRIPTDIR source=../package/package.bash
source "$(dirname "$0")/../package/package.bash"
peers=$(realpath -m "${PEERS:-$checkout/build-peers}")

# typed PAGE WORDS [SED_SCRIPT]: runs that block in the checkout, for a reader with an empty home.
# The script puts real paths in place of the page's.
typed() {
    "$checkout/tests/docs/blocks.py" "$1" "$2" | sed "${3:-}" >block
    export BUILD_ROOT=$PWD PATH=$PWD/weft/bin:$PATH
    HOME=$PWD env -C "$checkout" bash -e "$PWD/block" >out 2>err || fail "the block failed"
}

test_conda_forges_libsodium_brings_aegis() {
    typed docs/installing.md 'micromamba create -y -p ~/sodium'
    runs_over tcp
    expect_json '.ciphers == [{"provider": "tcp", "cipher": "aegis-128l"}]'
}

test_open_mpi_5_runs_on_the_components_built_for_it() {
    need_lab
    "$checkout/tests/mpi/prepare.sh" "$peers" "$PWD" ompi5 synchronous
    options=$("$checkout/tests/mpi/ompi5-options" "$peers")
    prefix_option=$(grep -e -Dompi5_prefix <<<"$options")
    headers_option=$(grep -e -Dompi5_headers <<<"$options")
    typed docs/mpi.md '-Dompi5_prefix' \
        "s|-Dompi5_prefix=[^ ]*|${prefix_option@Q}|; s|-Dompi5_headers=[^ ]*|${headers_option@Q}|"
    PATH=$peers/ompi5/bin:$PATH
    carries_synchronous "$PWD/tests/mpi/ompi5/synchronous"
}

(run_tests)
