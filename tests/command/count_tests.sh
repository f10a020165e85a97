#!/usr/bin/env bash
# The total that ./dev test prints must never hide a failure.
source "$(dirname "$0")/tap.bash"

# program RESULT OUTPUT: adds what meson would log.
program() {
    jq -cn --arg result "$1" --arg stdout "$2" '{name: "suite", $result, $stdout}' >>log.json
}

expect_total() {
    expect_status "$1" python3 "$SOURCE/tools/count_tests.py" log.json
    expect_equal "$(tail -n 1 out)" "$2"
}

test_cases_are_counted_and_not_programs() {
    program OK $'1..3\nok 1 - a\n# ok - summary\nok 2 - b\nok 3 - c # SKIP no rights'
    program SKIP '1..0 # SKIP no rights'
    expect_total 0 "2 passed, 0 failed, 2 skipped"
    program FAIL $'1..2\nnot ok 1 - a\nnot ok 2 - b'
    expect_total 1 "2 passed, 2 failed, 2 skipped"
}

test_a_crash_a_timeout_and_silence_are_failures() {
    program ERROR $'1..2\nok 1 - a'
    program TIMEOUT ''
    program OK ''
    expect_total 1 "1 passed, 3 failed, 0 skipped"
}

test_a_failed_case_is_shown_with_its_reason() {
    program FAIL $'1..3\nok 1 - a\n# a remark\nnot ok 2 - b\n# the reason\nok 3 - c'
    expect_total 1 "2 passed, 1 failed, 0 skipped"
    expect_equal "$(head -n -1 out)" $'suite: not ok 2 - b\n# the reason'
}

test_a_missing_log_is_a_failure() {
    expect_total 1 "0 passed, 1 failed, 0 skipped"
}

run_tests
