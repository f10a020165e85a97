# shellcheck shell=bash
# Runs each function named test_* of the script that sources it, and reports in TAP.
# A script gets the path of the `weft` to test in COMMAND, and ends by calling run_tests.

PATH=$(dirname "${COMMAND:?the path of the weft command}"):$PATH
unset "${!WEFT_@}"
export WEFT_IF_INCLUDE=lo WEFT_PROVIDERS=tcp LC_ALL=C

readonly SKIPPED=77

fail() {
    echo "$*"
    exit 1
}

skip() {
    echo "$*"
    exit $SKIPPED
}

# expect_status STATUS COMMAND...: leaves the command's output in the files out and err.
expect_status() {
    local wanted=$1 status=0
    shift
    timeout --foreground -k 5 120 "$@" >out 2>err || status=$?
    ((status == wanted)) || fail "status $status, not $wanted, from: $*"
}

expect_equal() {
    [[ $1 == "$2" ]] || fail "got \"$1\", not \"$2\""
}

# expect_text FILE TEXT
expect_text() {
    grep -qF -- "$2" "$1" || fail "no \"$2\" in $1"
}

# expect_json FILTER: the jq filter must be true of the one object in the file out.
expect_json() {
    jq -es "length == 1 and (.[0] | $1)" out >/dev/null || fail "not true: $1"
}

# eventually COMMAND...: waits up to ten seconds for it to succeed.
eventually() {
    local tries
    for ((tries = 0; tries < 500; tries++)); do
        "$@" && return
        sleep 0.02
    done
    fail "still false after ten seconds: $*"
}

# Each case has its own shell and its own empty directory, and stops at the first error.
run_tests() {
    local cases name number=0 failures=0
    mapfile -t cases < <(compgen -A function test_)
    scratch=$(mktemp -d) || exit
    trap 'rm -rf "$scratch"' EXIT
    echo "1..${#cases[@]}"
    for name in "${cases[@]}"; do
        number=$((number + 1))
        mkdir "$scratch/$name"
        (
            set -eu
            cd "$scratch/$name"
            "$name"
        ) >"$scratch/log" 2>&1 </dev/null
        case $? in
        0) echo "ok $number - ${name#test_}" ;;
        "$SKIPPED") echo "ok $number - ${name#test_} # SKIP $(tail -n 1 "$scratch/log")" ;;
        *)
            echo "not ok $number - ${name#test_}"
            tail -n 40 "$scratch/log" "$scratch/$name"/{out,err}* 2>/dev/null | sed 's/^/# /'
            failures=$((failures + 1))
            ;;
        esac
    done
    ((failures == 0))
}
