#!/usr/bin/env bash
# Help, the version, `weft info`, and mistakes on the command line.
source "$(dirname "$0")/tap.bash"

# refused TEXT ARGUMENT...: a usage error that holds TEXT and points to the help.
refused() {
    expect_status 2 weft "${@:2}"
    expect_text err "$1"
    expect_text err "--help"
    expect_equal "$(cat out)" ""
}

test_version_is_the_projects() {
    expect_status 0 weft --version
    expect_equal "$(cat out)" "weft $VERSION"
}

test_every_help_has_an_example() {
    local name
    for name in run doctor bench info gateway keygen mpi-env; do
        expect_status 0 weft --help
        expect_text out "  $name "
        expect_status 0 weft help "$name"
        expect_equal "$(<out)" "$(weft "$name" --help)"
        sed -n '/^Example/,$p' out | grep -q "weft $name" || fail "no example of $name"
    done
    expect_equal "$(weft help help)" "$(weft help)"
    refused 'unknown command "fly"' help fly
}

test_output_that_cannot_be_written_is_an_error() {
    expect_status 1 sh -c 'weft --help >/dev/full'
    expect_text err "cannot write"
}

test_keygen_prints_a_new_key_that_is_accepted() {
    local first
    first=$(weft keygen)
    [[ $first =~ ^[0-9a-f]{64}$ && $first != "$(weft keygen)" ]] || fail "it printed $first"
    expect_status 0 env WEFT_KEY="$first" weft info
}

test_a_short_key_is_refused_with_the_cure() {
    export WEFT_KEY=fifteen-letters
    expect_status 1 weft info
    expect_text err 'the key (from WEFT_KEY) has fewer than 16 characters'
    expect_text err 'weft keygen'
    refused 'weft keygen' gateway --listen 127.0.0.1:0
    expect_status 0 env WEFT_KEY=sixteen-letters. weft info
}

test_info_describes_an_endpoint() {
    expect_status 0 weft info
    expect_text out "setting if_include=lo"
    expect_text out "listen 127.0.0.1:"
    expect_equal "$(grep -c '^setting ' out)" 2
    expect_equal "$(grep -oE '^built:|in use$|not used|^setting' out | uniq | xargs)" \
        'built: in use not used setting'
    expect_status 0 weft info --json
    expect_json ".settings | length == $(weft info --settings | wc -l)"
}

test_info_in_json_says_what_is_used_and_where_settings_came_from() {
    expect_status 0 env WEFT_KEY=a-key-for-this-test WEFT_OFI_FABRIC=$'a"b (c)\xff' JOB_COMPLETION_INDEX=3 weft info --json
    expect_json '.launcher == "kubernetes" and .settings.rank == {value: "3", source: "launcher"}'
    expect_json '.settings.ofi_fabric == {value: "a\"b (c)?", source: "environment"}'
    expect_json '[.providers[] | select(.used).name] == ["tcp"]'
    expect_json '.providers[] | select(.name == "shm").why_not | test("setting providers")'
    expect_json 'any(.interfaces[]; .used and .address == "127.0.0.1/8")'
    expect_json '.settings.key.value == "<hidden>" and any(.listen[]; test("^127.0.0.1:[0-9]+$"))'
}

test_info_says_why_there_is_no_relay() {
    expect_status 0 env -u WEFT_PROVIDERS weft info
    expect_text out "provider relay: not used: the setting gateway is empty"
}

test_info_lists_the_settings_in_three_columns() {
    expect_status 0 weft info --settings
    expect_text out $'ports\t'
    expect_equal "$(awk -F '\t' '{ print NF }' out | sort -u)" 3
}

test_info_explains_a_bad_setting() {
    expect_status 1 env WEFT_IF_INCLUDE=nothing0 weft info
    expect_text err nothing0
}

test_unknown_words_are_quoted() {
    refused Usage:
    refused '"fly"' fly
    refused '"--fly"' --fly
    refused '"--fly"' run --fly true
    refused '"-yz"' run -yz true
    refused '"-hostfile"' run -hostfile hosts true
    refused '"--tag"' run -n 1 --tag true
    refused '"--rank=1"' run --rank=1 true
    refused "write -n for mpirun's -np" run -np 2 true
    refused '"--fly"' bench latency --fly
    refused '"fly"; there are latency, rate' bench fly
    refused '"rate"' bench latency rate
    refused '"fly"' info fly
}

test_what_is_missing_is_named() {
    refused "how many ranks" run true
    refused "name a program" run -n 2
    refused '"-n" needs a value' run -n
    refused "name one of latency" bench
    refused '"--seconds" needs a value' bench soak --seconds
}

test_bad_counts_are_quoted() {
    local count
    for count in 0 -1 two 2x 1.5 '' 100000001; do
        refused "\"$count\"" run -n "$count" true
        refused "\"$count\"" bench rate --iterations "$count"
        refused "\"$count\"" bench memory --peers "$count"
    done
}

test_a_number_that_would_wrap_is_refused() {
    refused 'needs a whole number' run -n 18446744073709551617 true
    refused 'needs a size' bench put --max 18014398509481984K
}

# conceals SECRET ARGUMENT...: weft fails, and prints no eight characters of the secret.
conceals() {
    local at
    ! timeout 20 weft "${@:2}" >out 2>&1 || fail "no error from: ${*:2}"
    for ((at = 0; at + 8 <= ${#1}; at++)); do echo "${1:at:8}"; done >pieces
    ! grep -iFf pieces out || fail "shown by: ${*:2}"
    expect_text out '<hidden>'
}

test_no_mistake_shows_a_key_or_an_address() {
    local secret name option
    export WEFT_KEY=a-key-for-this-test
    for secret in "$(weft keygen)" qT3vXk9Zb/0mR7cYw+HdN5s/f8GaPe1U correct-horse-battery-staple \
        weft.AQ3kZ1r-b7Yw0cT9xLm2_PqHs8VdN4uJe6AiK5oGfRzBXy1EAmgxASBOAn8AAAGq3w; do
        conceals "$secret" "$secret"
        conceals "$secret" "--key=$secret"
        for name in doctor bench info gateway keygen mpi-env; do
            conceals "$secret" "$name" "$secret"
            conceals "$secret" "$name" "--key=$secret"
            conceals "$secret" "$name" "-k$secret"
        done
        for option in 'run -n' 'run -x' 'run -n 1' 'run --hostfile' 'run --host-timeout' 'bench rate' \
            'bench rate --sizes' 'bench put --max' 'doctor --timeout' 'gateway --listen' 'gateway --memory'; do
            # shellcheck disable=SC2086 # several words
            conceals "$secret" $option "$secret"
        done
        conceals "$secret" run -n 1 "WEFT_KEY=$secret" true
        conceals "$secret" run --ssh false --hosts "localhost slots=$secret" true
        [[ $secret == correct* ]] || conceals "$secret" run --ssh false --hosts "$secret" true
    done
}

test_bad_sizes_are_quoted() {
    local size
    for size in -8 8Q 1.5M 1KBB '' 65G 17179869184G; do
        refused "\"$size\"" bench latency --sizes "8,$size"
        refused "\"$size\"" bench put --max "$size"
    done
    refused '--min "1M" is above --max "1K"' bench get --min 1M --max 1K
    refused "64 sizes at most" bench rate --sizes "$(seq -s , 65)"
}

test_bad_seconds_are_quoted() {
    local seconds
    for seconds in -1 nan inf soon 5m 5ms s ''; do
        refused "\"$seconds\"" bench soak --seconds "$seconds"
        refused "from 0.1 to 600, not \"$seconds\"" doctor --timeout "$seconds"
        refused "from 1 to 1000000, not \"$seconds\"" run --hosts localhost --host-timeout "$seconds" true
    done
}

test_options_that_would_be_ignored_are_refused() {
    refused '"--seconds" does not apply to latency' bench latency --seconds 1
    refused '"--sizes" does not apply to yardstick' bench yardstick --sizes 8
    refused either bench rate --sizes 8 --max 16
}

run_tests
