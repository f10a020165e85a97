#!/usr/bin/env bash
# The command's JSON keeps the fields of each release, and it has the limits of docs/limits.md.
samples=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=../command/tap.bash
source "$(dirname "${BASH_SOURCE[0]}")/../command/tap.bash"

# Every field's place and type. Of the fields that name a result, the value too.
fields() {
    jq -r 'paths(scalars | . != null) as $path | getpath($path) as $value | [
        ($path | map(if type == "number" then "[]" else . end) | join(".")),
        (if $path[-1] | IN("format", "benchmark", "ranks", "size_bytes") then $value
         else $value | type end)
    ] | @tsv' "$1" | sort -u
}

expect_fields_of() {
    fields "$samples/$1.json" >stored
    expect_text stored format
    expect_equal "$1 lacks: $(fields out | comm -13 - stored)" "$1 lacks: "
}

test_info_and_doctor_still_write_their_stored_fields() {
    expect_status 0 weft info --json
    expect_fields_of v1/info
    expect_fields_of v2/info
    WEFT_PORTS=20000-20001 expect_status 1 weft doctor --ranks-per-host 1000 --json
    expect_fields_of v1/doctor
    expect_fields_of v2/doctor
}

test_every_benchmark_still_writes_its_stored_fields() {
    local release ranks name flags
    for release in v1 v2; do
        while read -r ranks name flags; do
            # shellcheck disable=SC2086 # several words
            expect_status 0 weft run -n "$ranks" weft bench "$name" $flags --json </dev/null
            expect_fields_of "$release/bench/$name"
        done <"$samples/$release/bench/commands"
    done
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
    printf '127.0.1.[1-200]:0\n%.0s' {1..328} >hosts
    refuses 'limit of 65536 names' run --ssh false --hostfile hosts true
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
