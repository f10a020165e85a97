#!/usr/bin/env bash
# The GPU tests and benchmarks on a real card. It needs only a built tree, which may have been
# copied from another machine, and no network.
#
#   real-card.sh BUILD [SET]...     The sets are those of run.sh, and `bench`; by default all.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "${1:?usage: real-card.sh BUILD [SET]...}")
shift
(($#)) || set -- tcp plain resets shm bench conformance-{shm,resets}
weft=$build/tools/weft
unset "${!WEFT_@}"
export WEFT_IF_INCLUDE=lo

die() {
    echo "real-card.sh: $*" >&2
    exit 1
}

# bench PROVIDER SIZES
bench() {
    WEFT_PROVIDERS=$1 "$weft" run -n 2 "$weft" bench bandwidth --memory cuda --sizes "$2"
}

benchmarks() {
    local sizes=64K,1M,64M
    bench shm $sizes && bench tcp $sizes && WEFT_ENCRYPTION=off bench tcp $sizes
}

for file in "$weft" "$build"/tests/gpu/{cases,conformance} "$build/lib/libweft-cuda.so"; do
    [[ -e $file ]] || die "$file is not built. Run ./dev test gpu."
done
probe=$(bench shm 8 2>&1) || die "this needs an NVIDIA GPU and its driver: $probe"
[[ $probe != *stand-in* ]] || die "libcuda.so.1 is the tests' stand-in. Take it out of LD_LIBRARY_PATH."

failed=()
for set; do
    echo "== $set"
    if [[ $set == bench ]]; then
        benchmarks || failed+=("$set")
    else
        # Those cases would call the driver after its own exit handler.
        "$here/run.sh" "$build" "$set" --skip='a_later_exit_handler_*' || failed+=("$set")
    fi
done
((${#failed[@]} == 0)) || die "these sets failed: ${failed[*]}"
