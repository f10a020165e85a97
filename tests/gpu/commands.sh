#!/usr/bin/env bash
# The commands that use the GPU, on the stand-in: commands.sh BUILD
set -uo pipefail
here=$(dirname "$(readlink -f "$0")")
build=${1:?usage: commands.sh BUILD}
weft=$build/tools/weft
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

bench() {
    "$weft" run -n 2 "$weft" bench bandwidth --memory cuda --sizes 0,100K --window 2 --iterations 1 "$@"
}

the_benchmark_compares_four_ways() {
    local out field
    out=$(WEFT_PROVIDERS=shm bench --json) || return
    for field in '"device": "stand-in"' '"shm"' '"bytes_per_s"' '"'{host,plain,device_copy}'_bytes_per_s"'; do
        [[ $out == *"$field"* ]] || return
    done
}

# An empty file comes before any real driver, and cannot be loaded.
a_missing_driver_is_a_clear_error() {
    : >"$scratch/libcuda.so.1"
    ! LD_LIBRARY_PATH=$scratch WEFT_DETECT_MEMORY=on bench 2>"$scratch/err" &&
        grep -q "detect_memory=on: NVIDIA's driver cannot be loaded" "$scratch/err"
}

the_real_card_script_needs_a_card() {
    ! STAND_IN_DEVICES=0 "$here/real-card.sh" "$build" 2>"$scratch/err" &&
        grep -q 'needs an NVIDIA GPU' "$scratch/err" &&
        ! "$here/real-card.sh" "$build" 2>"$scratch/err" && grep -q stand-in "$scratch/err"
}

a_program_without_gpus_loads_nothing_for_them() {
    LD_DEBUG=files "$weft" bench alltoall >/dev/null 2>"$scratch/err" &&
        grep -q libweft "$scratch/err" && ! grep -q 'file=.*cuda' "$scratch/err"
}

echo 1..4
number=0
for name in the_benchmark_compares_four_ways a_missing_driver_is_a_clear_error \
    the_real_card_script_needs_a_card a_program_without_gpus_loads_nothing_for_them; do
    "$name" || printf 'not '
    echo "ok $((++number)) - $name"
done
