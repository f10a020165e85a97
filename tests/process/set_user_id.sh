#!/usr/bin/env bash
# set_user_id.sh OPENER: a set-user-ID program takes nothing from its caller's environment.
# shellcheck source-path=SCRIPTDIR source=../command/tap.bash
source "$(dirname "$0")/../command/tap.bash"
opener=$(realpath "$1")

make_set_user_id() {
    ((EUID == 0)) || skip "it needs root"
    install -o nobody -m 4755 "$opener" secure
    expect_status 0 ./secure if_include=lo
    grep -qx 'secure 1' out || skip "this file system or process ignores set-user-ID"
}

test_settings_come_only_from_the_string() {
    make_set_user_id
    export WEFT_SPIN=7ms
    expect_status 0 "$opener" 'if_include=lo max_rails=2'
    expect_text out 'setting spin=7ms (environment)'
    WEFT_MISSPELT=1 expect_status 0 ./secure 'if_include=lo max_rails=2'
    expect_text out 'setting max_rails=2 (weft_open)'
    ! grep -F '(environment)' out || fail "it took a setting"
}

test_the_environment_names_no_module() {
    make_set_user_id
    export WEFT_PROVIDERS=$PWD/module.so
    expect_status 1 "$opener" if_include=lo
    expect_text out 'its module cannot be loaded'
    expect_status 0 ./secure if_include=lo
}

test_the_environment_names_no_launcher() {
    make_set_user_id
    export PMI_RANK=1 PMI_SIZE=2 PMI_FD=99
    expect_status 1 "$opener" if_include=lo
    expect_text out PMI
    expect_status 0 ./secure if_include=lo
    expect_text out 'setting launcher= (default)'
}

test_libraries_that_trust_the_environment_are_not_loaded() {
    make_set_user_id
    expect_status 1 ./secure 'if_include=lo providers=ofi ofi_provider=tcp'
    expect_text out 'set-user-ID, and libfabric'
    expect_status 1 ./secure 'if_include=lo launcher=pmix'
    expect_text out 'set-user-ID, and PMIx'
}

run_tests
