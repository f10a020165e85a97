#!/usr/bin/env bash
# A provider from outside the tree, and its own settings. Run it by way of with_example.sh.
# shellcheck source-path=SCRIPTDIR source=../command/tap.bash
source "$(dirname "$0")/../command/tap.bash"
export WEFT_PROVIDERS=${MODULE:?the path of the example provider}

test_it_carries_a_job_even_a_byte_at_a_time() {
    WEFT_MODULE_PACKETS_SIZE=1 expect_status 0 \
        weft run -n 2 weft bench latency --sizes 8,100 --iterations 10 --json
    expect_json '.providers == ["packets"] and (.results | length == 2)'
}

test_info_shows_it_and_its_setting() {
    WEFT_MODULE_PACKETS_SIZE=4096 expect_status 0 weft info
    expect_text out 'provider packets: in use'
    expect_text out 'setting module_packets_size=4096 (environment)'
}

test_it_refuses_a_bad_value_in_its_own_words() {
    WEFT_MODULE_PACKETS_SIZE=65537 expect_status 1 weft info
    expect_text err 'module_packets_size="65537" is not a number from 1 to 65536'
}

test_a_setting_that_it_lacks_is_unknown() {
    export WEFT_MODULE_PACKETS_SZIE=4096
    expect_status 1 weft info
    expect_text err 'unknown setting "module_packets_szie" in the environment'
    WEFT_PROVIDERS=tcp expect_status 0 weft info
}

test_a_library_without_the_table_is_refused() {
    WEFT_PROVIDERS=$LD_LIBRARY_PATH/libweft.so expect_status 1 weft info
    expect_text err 'exports no whole weft_provider table'
}

run_tests
