#!/usr/bin/env bash
# The benchmarks' JSON keeps the fields of version 1, and the command has the limits of
# docs/limits.md.
samples=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/v1/bench
# shellcheck source=../command/tap.bash
source "$(dirname "${BASH_SOURCE[0]}")/../command/tap.bash"

# Every field's place and type. Of the fields that name a result, the value too.
fields() {
    jq -r 'paths(scalars) as $path | getpath($path) as $value | [
        ($path | map(if type == "number" then "[]" else . end) | join(".")),
        (if $path[-1] | IN("format", "benchmark", "ranks", "size_bytes") then $value
         else $value | type end)
    ] | @tsv' "$1" | sort -u
}

test_every_benchmark_still_writes_its_stored_fields() {
    local ranks name flags
    while read -r ranks name flags; do
        # shellcheck disable=SC2086 # several words
        expect_status 0 weft run -n "$ranks" weft bench "$name" $flags --json </dev/null
        [[ $(fields "$samples/$name.json") == *results* ]] || fail "$name.json has no results"
        expect_equal "$name lacks: $(comm -13 <(fields out) <(fields "$samples/$name.json"))" \
            "$name lacks: "
    done <"$samples/commands"
}

# refuses WORDS ARGUMENT...
refuses() {
    expect_status 2 weft "${@:2}"
    expect_text err "$1"
}

test_run_refuses_what_is_past_its_limits() {
    refuses 4096 run -n 4097 true
    printf '127.0.1.%d\n' {1..254} >hosts
    printf '127.0.2.%d\n' {1..3} >>hosts
    refuses 'limit of 256 hosts' run --ssh false --hostfile hosts true
    yes '# a remark' | head -c 1048577 >hosts
    refuses '1 MiB' run --ssh false --hostfile hosts true
}

test_bench_refuses_what_is_past_its_limits() {
    refuses '64 sizes at most' bench latency --sizes "$(seq -s , 65)"
    refuses 64G bench latency --sizes 65G
    refuses 100000000 bench latency --iterations 100000001
    refuses 65536 bench rate --window 65537
    refuses 4096 bench memory --peers 4097
}

run_tests
