#!/usr/bin/env bash
# The total that ./dev test prints must never hide a failure.
source "$(dirname "$0")/tap.bash"

# program RESULT OUTPUT: adds what meson would log.
program() {
    jq -cn --arg result "$1" --arg stdout "$2" '{name: "weft:suite / program", $result, $stdout}' >>log.json
}

# expect_total STATUS LAST_LINE [OPTION...]
expect_total() {
    expect_status "$1" python3 "$SOURCE/tools/count_tests.py" log.json "${@:3}"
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
    expect_equal "$(head -n -1 out)" $'weft:suite / program: not ok 2 - b\n# the reason'
}

test_a_missing_log_is_a_failure() {
    expect_total 1 "0 passed, 1 failed, 0 skipped"
}

test_with_a_list_only_the_listed_cases_may_be_skipped() {
    printf '%s\n' '# a comment' '' 'program / a: no card' 'other / b: no card' >allowed
    program OK $'1..2\nok 1 - a # SKIP no card\nok 2 - c'
    expect_total 0 "1 passed, 0 failed, 1 skipped" --allowed-skips allowed
    program OK $'1..3\nok 1 a # SKIP no card\nok 2 b # SKIP no rights\nok 3 ab # skip'
    expect_total 1 "1 passed, 2 failed, 2 skipped" --allowed-skips allowed
    expect_text out 'program / b: skipped (no rights)'
}

test_a_skipped_program_or_group_needs_its_own_entry() {
    program SKIP '1..0 # SKIP no rights'
    program SKIP ''
    program OK $'# SKIP the cases that need a card\n1..1\nok 1 - a'
    program OK $'1..1\nnot ok 1 # SKIP as_cmocka_writes_it'
    echo 'program / a: no card' >allowed
    expect_total 1 "1 passed, 4 failed, 0 skipped" --allowed-skips allowed
    echo 'program: no card' >allowed
    expect_total 0 "1 passed, 0 failed, 4 skipped" --allowed-skips allowed
}

test_an_entry_excuses_no_failure() {
    printf '%s\n' 'program: no card' 'program / a: no card' >allowed
    program FAIL $'1..1\nnot ok 1 - a'
    program TIMEOUT $'1..2\nok 1 - a # SKIP no card'
    expect_total 1 "0 passed, 2 failed, 1 skipped" --allowed-skips allowed
}

test_an_entry_without_a_reason_is_refused() {
    program OK $'1..1\nok 1 - a'
    echo 'program / a' >allowed
    expect_total 1 "" --allowed-skips allowed
    expect_text err 'allowed:1: no reason'
}

run_tests
